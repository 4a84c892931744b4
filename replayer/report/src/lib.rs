//! What is done with a report once there is one: set findings aside, and render it. No renderer reads a
//! file, so a report looks the same on a machine that has none of the sources.

pub mod baseline;
mod effect;
pub mod html;
pub mod invariants;
mod junit;
mod lanes;
pub mod markdown;
pub mod merge;
mod printable;
mod sarif;
pub mod saved;
mod stack;
mod story;
mod summary;
pub mod suppressions;
pub mod text;
pub mod words;

use racewit_findings::Report;

pub use printable::{printable, printable_with_tabs};
pub use story::{shell_path, spelling, title};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
    Sarif,
    Junit,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Format::Text => "txt",
            Format::Json => "json",
            Format::Markdown => "md",
            Format::Html => "html",
            Format::Sarif => "sarif",
            Format::Junit => "xml",
        }
    }
}

/// The whole report, ending in a newline. Only text has `colour`.
pub fn render(report: &Report, format: Format, colour: bool) -> String {
    match format {
        Format::Text => text::report(report, colour),
        Format::Json => json(report),
        Format::Markdown => markdown::report(report),
        Format::Html => html::page(report),
        Format::Sarif => json(&sarif::Log::of(report)),
        Format::Junit => junit::suites(report),
    }
}

/// A JSON document that is safe on a terminal, ending in a newline.
pub fn json(value: &impl serde::Serialize) -> String {
    let document = serde_json::to_string_pretty(value).expect("every key is text");
    printable::escape_in_json(&document) + "\n"
}

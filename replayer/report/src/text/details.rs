//! The rest of a finding: stacks, thread origins, the schedule and how to replay it.

use racewit_findings::Finding;

use super::page::Page;
use crate::stack::{self, Section};
use crate::{effect, story};

pub(super) fn write(page: &mut Page, finding: &Finding) {
    for Section { heading, lines, nested } in stack::sections(finding) {
        let write = |page: &mut Page| {
            lines
                .iter()
                .for_each(|line| if line.is_aside { page.aside(&line.text) } else { page.item(&line.text) })
        };
        if nested {
            page.item(&format!("{heading}:"));
            page.nested(write);
        } else {
            page.heading(&format!("{heading}:"));
            write(page);
        }
    }
    if !finding.schedule.is_empty() {
        page.heading("The schedule that shows it:");
        for (index, step) in finding.schedule.iter().enumerate() {
            page.item(&format!("{}. {step}", index + 1));
        }
    }
    if !finding.assumptions.is_empty() {
        page.heading("Unlike the recorded run, it assumes:");
        for assumption in &finding.assumptions {
            page.item(&format!("- {assumption}"));
        }
    }
    if let Some(command) = story::replay_command(finding) {
        match finding.program.as_str() {
            "" => page.heading("To replay it:"),
            program => page.heading(&format!("To replay this run of {program}:")),
        }
        page.item(&command);
    }
    for (heading, command) in effect::replays(finding) {
        page.heading(&heading);
        page.item(&command);
    }
}

//! The `racewit` binary.

mod arguments;
mod commands;
mod compiler;
mod crew;
mod draft;
mod exemptions;
mod failure;
mod gdb;
mod help;
mod inquiry;
mod limits;
mod pair;
mod proofs;
mod recording;
mod terminal;
mod verification;
mod worker;

use std::process::ExitCode;

use clap::FromArgMatches;

use commands::Arguments;
use failure::Status;

fn main() -> ExitCode {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("racewit: internal error: {panic}");
        std::process::exit(Status::FAILED.0.into());
    }));
    racewit_recorder::shield();
    let arguments =
        Arguments::from_arg_matches(&help::commands().get_matches()).unwrap_or_else(|error| error.exit());
    let status = arguments.perform().unwrap_or_else(|failure| {
        terminal::tell(&failure.message);
        failure.status
    });
    ExitCode::from(status.0)
}

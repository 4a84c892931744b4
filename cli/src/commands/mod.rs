//! The commands. Each parses, calls and prints.

mod cc;
mod confirm;
mod daemon;
mod determinism;
mod dump;
mod explore;
mod invariants;
mod job;
mod manual;
mod record;
mod replay;
mod report;
mod run;
mod show;
mod submit;
mod triage;
mod verify;

use clap::{Parser, Subcommand};

use crate::failure::{Failure, Status};
use crate::worker;

/// Finds data races in Linux programs and proves each one with a witness that anyone can replay.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program and write a trace of the run; ends as the program ends
    Record(record::Record),
    /// List the lockset pass's candidates, unconfirmed
    Detect(confirm::Detect),
    /// Find the races in a trace and write a witness for each; exits 66 if there is one
    Confirm(confirm::Confirm),
    /// Search other schedules for races, crashes and deadlocks that the recorded run did not show
    Explore(explore::Explore),
    /// Infer likely invariants over many schedules, and show what sets failing runs apart
    Invariants(invariants::Invariants),
    /// Record a program and confirm its races; reports on standard error
    Run(run::Run),
    /// Replay a trace or a witness, and print the program's output; or open it in gdb
    Replay(replay::Replay),
    /// Print a witness's report, and list what the file holds
    Show(show::Show),
    /// Record a new build repeatedly, and tell whether a witness's finding is still there (66), fixed (0) or undecided (3)
    Verify(verify::Verify),
    /// List the lock and access events of a trace or a witness
    Dump(dump::Dump),
    /// Merge saved JSON reports, and print them in any format
    Report(report::Merge),
    /// Look for two schedules that give different results; exits 66 if there are
    Determinism(determinism::Determinism),
    /// Compile and link with gcc or clang so that atomics keep their memory orders
    Cc(cc::Cc),
    /// Check every trace that a folder or the network brings, and keep one finding for each race
    Daemon(daemon::Daemon),
    /// List, show and accept the daemon's findings, and print the morning's digest
    Triage(triage::Triage),
    /// Send traces to a daemon
    Submit(submit::Submit),
    /// Run a daemon's jobs on this machine, taking them from NATS
    Worker(daemon::Worker),
    #[command(hide = true)]
    Job(job::Assigned),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Print the man page, or write one for each command
    Manual(manual::Manual),
    #[command(hide = true)]
    Sealed,
}

impl Arguments {
    pub fn perform(self) -> Result<Status, Failure> {
        match self.command {
            Command::Record(options) => record::record(&options),
            Command::Detect(options) => confirm::detect(&options),
            Command::Confirm(options) => confirm::confirm(&options),
            Command::Explore(options) => explore::explore(&options),
            Command::Invariants(options) => invariants::invariants(&options),
            Command::Run(options) => run::run(&options),
            Command::Replay(options) => replay::replay(&options),
            Command::Show(options) => show::show(&options),
            Command::Dump(options) => dump::dump(&options),
            Command::Determinism(options) => determinism::determinism(&options),
            Command::Cc(options) => cc::cc(&options),
            Command::Report(options) => report::report(&options),
            Command::Daemon(options) => daemon::daemon(options),
            Command::Triage(options) => triage::triage(options),
            Command::Submit(options) => submit::submit(&options),
            Command::Worker(options) => daemon::worker(&options),
            Command::Job(options) => job::job(&options),
            Command::Verify(options) => verify::verify(&options),
            Command::Completions(options) => manual::completions(&options),
            Command::Manual(options) => manual::manual(&options),
            Command::Sealed => worker::serve(),
        }
    }
}

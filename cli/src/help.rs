//! The command line with its examples, which help, completions and man pages all show.

use clap::builder::styling::Style;
use clap::{Command, CommandFactory};

use crate::commands::Arguments;

const FIRST_STEPS: &[&str] =
    &["run ./app", "record ./app", "confirm trace.bin", "replay witnesses/ID.witness"];

/// Each is shown with the command that it starts with.
const EXAMPLES: &[&str] = &[
    "record ./app --port 8080",
    "record -o soak.bin --max-size 200M -- ./server",
    "record --timeout 5m ./test",
    "detect trace.bin",
    "confirm trace.bin",
    "confirm trace.bin --format html > report.html",
    "confirm trace.bin --budget 5m --baseline known.json",
    "explore trace.bin --budget 2m",
    "explore trace.bin --strategy pcb --bound 3 --stop-on crash,deadlock",
    "invariants trace.bin",
    "determinism trace.bin",
    "determinism trace.bin --finding ID",
    "run ./app",
    "run --timeout 30s ./test",
    "run --format json --report reports/ -- ./test --verbose",
    "replay witnesses/ID.witness",
    "replay witnesses/ID.witness --gdb",
    "show witnesses/ID.witness",
    "show witnesses/ID.witness --format markdown",
    "verify witnesses/ID.witness -- ./new-build",
    "verify witnesses/ID.witness --recordings 300 --timeout 1m -- ./new-build",
    "dump trace.bin | grep timeout_ms",
    "report reports/ --format sarif > racewit.sarif",
    "cc gcc -g -O2 -pthread app.c -o app",
    "daemon --dir races",
    "daemon --dir races --quota 100G --nats nats://127.0.0.1:4222",
    "triage list --dir races --state new,regressed --label job=soak",
    "triage show ID --dir races --format markdown",
    "triage traces --dir races --status set-aside",
    "triage digest --dir races --wait 1h --format markdown",
    "triage accept ID --dir races --note benign --expires 30d",
    "triage reopen ID --dir races",
    "submit soak.bin --dir races --label job=soak --label commit=3fa9c2d",
    "worker --nats nats://127.0.0.1:4222",
    "completions bash > ~/.local/share/bash-completion/completions/racewit",
    "manual ~/.local/share/man/man1",
];

/// Help for the arguments that mean the same in every command.
const SHARED_ARGUMENTS: [(&str, &str); 7] = [
    ("id", "A finding's id, as `racewit triage list` shows it"),
    ("shell", "The shell that is to load the script"),
    ("traces", "Files that `racewit record` wrote"),
    ("trace", "A file that `racewit record` wrote"),
    ("witness", "A file that `racewit confirm` or `explore` wrote"),
    ("file", "A trace or a witness"),
    ("format", "How to print the result"),
];

const STATUSES: &str = "  0    nothing confirmed, and nothing left undecided
  66   a finding is confirmed
  3    a finding is undecided, or part of the run went unchecked
  2    bad usage or bad input
  125  racewit itself failed";

pub fn commands() -> Command {
    let top = Arguments::command();
    let header = *top.get_styles().get_header();
    let closing = format!("{}\n\n{header}Exit status:{header:#}\n{STATUSES}", examples(FIRST_STEPS, header));
    top.after_help(closing).mut_subcommands(|command| explain(command, "", header))
}

/// `before` is what leads to the command, such as `triage `.
fn explain(command: Command, before: &str, header: Style) -> Command {
    let path = format!("{before}{} ", command.get_name());
    let own: Vec<&str> = EXAMPLES.iter().copied().filter(|line| line.starts_with(&path)).collect();
    let command = command.mut_subcommands(|inner| explain(inner, &path, header)).mut_args(|argument| {
        let shared =
            SHARED_ARGUMENTS.iter().find(|(id, _)| argument.get_id() == id && argument.get_help().is_none());
        if let Some((_, help)) = shared { argument.help(help) } else { argument }
    });
    command.after_help(examples(&own, header))
}

fn examples(lines: &[&str], header: Style) -> String {
    let lines: String = lines.iter().map(|line| format!("\n  racewit {line}")).collect();
    format!("{header}Examples:{header:#}{lines}")
}

/// Without the commands that racewit only gives itself, which completions would otherwise offer.
pub fn public_commands() -> Command {
    let all = commands();
    Command::new("racewit")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

//! What every format says about a race's effect, and about the two sides of a nondeterminism.

use racewit_findings::{Effect, Finding};

use crate::story::{replay_of, shell_path};

/// What follows the title.
pub(crate) fn tag(effect: Effect) -> &'static str {
    match effect {
        Effect::Crash => "can crash",
        Effect::Deadlock => "can deadlock",
        Effect::OutputDiffers => "changes the output",
        Effect::LostUpdate => "loses an update",
        Effect::InvariantBroken => "breaks an invariant",
        Effect::NoneSeen => "no effect seen",
    }
}

pub(crate) fn notes(finding: &Finding) -> impl Iterator<Item = String> {
    let effects = finding.consequences.iter().map(|seen| format!("{}: {}", tag(seen.effect), seen.evidence));
    let values = (1..).zip(&finding.executions).map(|(number, execution)| {
        let of = execution.trace.as_ref().map(|trace| format!(", of {},", shell_path(trace)));
        format!("execution {number}{} gives {}", of.unwrap_or_default(), execution.value)
    });
    effects.chain(values).chain(finding.parting.clone())
}

/// The heading and the command for each witness but the finding's own.
pub(crate) fn replays(finding: &Finding) -> impl Iterator<Item = (String, String)> {
    let effects =
        finding.consequences.iter().map(|seen| (crate::story::spelling(seen.effect), &seen.witness));
    let effects = effects.map(|(effect, witness)| (format!("To replay the {effect}:"), witness));
    let others = (1..).zip(&finding.executions).filter(|(_, execution)| execution.witness != finding.witness);
    let others =
        others.map(|(number, execution)| (format!("To replay execution {number}:"), &execution.witness));
    effects.chain(others).filter_map(|(heading, witness)| Some((heading, replay_of(witness.as_ref()?))))
}

//! What is known of each candidate, and the verdict that follows from it.
//!
//! A candidate is `ordered` only if every mandatory task of each of its instances has ended with a reason, and no
//! other planned task was skipped. Whatever else is not confirmed is `undecided`.

use racewit_findings::{Finding, Verdict};
use racewit_witness::witness::Proof;

use super::reason::OrderReason;

const OUT_OF_TIME: &str = "time ran out before every instance of this candidate was tried; raise --budget";

#[derive(Clone, Debug, Default)]
pub struct InstanceState {
    /// The mandatory tasks of the instance that have not ended, and in the end all that were skipped.
    pub pending_task_count: u32,
    /// Its accesses have been adjacent, so it needs no more schedules.
    pub is_settled: bool,
    /// Why a mandatory schedule showed nothing.
    pub failure: Option<String>,
}

#[derive(Default)]
pub struct CandidateState {
    pub is_confirmed: bool,
    /// A witness of a race that unknown atomicity leaves undecided.
    pub undecided_proof: Option<Proof>,
    /// The reason for one of its instances, with the index of that instance.
    pub reason: Option<(usize, OrderReason)>,
}

/// Gives `finding` the verdict of a candidate that has no witness.
pub fn decide_verdict(finding: Finding, reason: Option<OrderReason>, instances: &[InstanceState]) -> Finding {
    let mut open = instances.iter().filter(|instance| !instance.is_settled);
    let failure = open.clone().find_map(|instance| instance.failure.as_ref());
    let has_pending_task = open.any(|instance| instance.pending_task_count > 0);
    let (verdict, ordered_by, reason) = match (failure, reason) {
        (None, Some(OrderReason { kind, sentence })) if !has_pending_task => {
            (Verdict::Ordered, Some(kind), sentence)
        }
        (Some(failure), _) => {
            (Verdict::Undecided, None, format!("a schedule that would tell was abandoned: {failure}"))
        }
        (None, _) => (Verdict::Undecided, None, OUT_OF_TIME.into()),
    };
    Finding { verdict, ordered_by, reason: Some(reason), ..finding }
}

#[cfg(test)]
mod tests {
    use racewit_findings::OrderKind;

    use super::*;

    fn get_verdict(has_reason: bool, instances: &[InstanceState]) -> Verdict {
        let reason = has_reason.then(|| OrderReason { kind: OrderKind::Lock, sentence: "T1 blocks".into() });
        let finding = decide_verdict(Finding::default(), reason, instances);
        assert!(finding.reason.is_some());
        finding.verdict
    }

    #[test]
    fn ordered_needs_a_reason_and_every_instance_finished() {
        let finished = InstanceState::default();
        let pending = InstanceState { pending_task_count: 1, ..Default::default() };
        let abandoned = InstanceState { failure: Some("no result".into()), ..Default::default() };
        assert_eq!(get_verdict(true, &[finished.clone(), finished.clone()]), Verdict::Ordered);
        assert_eq!(get_verdict(false, &[finished.clone(), finished.clone()]), Verdict::Undecided);
        assert_eq!(get_verdict(true, &[finished.clone(), pending]), Verdict::Undecided);
        assert_eq!(get_verdict(true, &[abandoned, finished]), Verdict::Undecided);
    }
}

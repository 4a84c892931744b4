//! Confirms with two workers: the first reads the trace, and hands the second half of what it suspects.

use std::path::Path;
use std::sync::Mutex;

use racewit_findings::Report;
use racewit_worker::{Confirmation, Job, Message, ShardAssignment};

use crate::failure::Failure;
use crate::proofs::Witnesses;
use crate::{inquiry, worker};

pub fn confirm(task: Confirmation, trace: &Path, witnesses: &Witnesses) -> Result<Report, Failure> {
    let job = |part| Job::Confirm(Confirmation { part, ..task.clone() });
    inquiry::gather_from(&[trace], witnesses, |listen| {
        let (listen, mut last, mut tallies) = (Mutex::new(listen), None, Vec::new());
        let pass_on = |message| listen.lock().expect("a panic ends the process")(message);
        let (dockets, queue) = crossbeam_channel::unbounded();
        std::thread::scope(|scope| {
            let second = scope.spawn(|| {
                queue.iter().try_for_each(|docket| {
                    worker::run(job(ShardAssignment::CandidateShard(docket)), trace, |message| {
                        match message {
                            Message::Done { stats, .. } => tallies.push(stats),
                            Message::Progress(_) => {}
                            other => pass_on(other),
                        }
                        Ok(())
                    })
                })
            });
            let first = worker::run(job(ShardAssignment::Rest), trace, |message| {
                match message {
                    Message::CandidateShard(docket) => _ = dockets.send(docket),
                    Message::Done { stats, program } => last = Some((stats, program)),
                    other => pass_on(other),
                }
                Ok(())
            });
            drop(dockets);
            first.and(second.join().expect("a panic ends the process"))
        })?;
        let (mut stats, program) = last.unwrap_or_default();
        for tally in tallies {
            stats.executions += tally.executions;
            stats.abandoned += tally.abandoned;
            stats.complete &= tally.complete;
        }
        pass_on(Message::Done { stats, program });
        Ok(())
    })
}

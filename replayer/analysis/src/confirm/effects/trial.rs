//! The runs from one meeting.

use std::ops::Range;

use racewit_format::Addr;
use racewit_guest::Checkpoint;
use racewit_kernel::RecordedInputs;
use racewit_machine::Probe;
use racewit_replay::observe::{Action, Site};
use racewit_replay::replay::Replay;
use racewit_replay::sampling::Sampler;
use racewit_replay::trace_files::{View, unwind};
use racewit_witness::output::schedule::Schedule;
use racewit_witness::output::{Encoding, Results};

use super::invariants::{Samples, Watch};
use super::{RaceContext, Seen, verdict};
use crate::confirm::schedule::{Continuation, ContinuationResult, insert_probes};
use crate::race::PendingAccess;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// The side that goes on first makes its access before the other's, or after it.
    Before,
    After,
    /// Its instruction reads before the other's access, and writes after it.
    Around,
    /// The other side never makes its access.
    Alone,
}

/// The raced bytes in one run: at the meeting, after the other side's access, and as the side that goes on
/// first leaves them with its next write.
#[derive(Default)]
pub struct Values {
    pub old: Vec<u8>,
    pub theirs: Vec<u8>,
    pub own: Option<Vec<u8>>,
}

pub struct Run {
    pub order: Order,
    pub results: Results,
    pub schedule: Schedule,
    pub values: Values,
    pub samples: Samples,
    /// What a crash was, and where.
    pub crash: String,
}

/// What a meeting is about.
pub struct Cast {
    pub sides: [PendingAccess; 2],
    pub sites: [Site; 2],
    pub name: String,
    pub encoding: Encoding,
}

pub struct Trial<'a, 'l> {
    replay: &'a mut Replay<'l>,
    context: RaceContext<'a>,
    inputs: &'a RecordedInputs,
    /// At the meeting.
    checkpoint: &'a Checkpoint,
    cast: &'a Cast,
    notes: &'a [Addr],
    bound: u64,
    watch: Watch<'a>,
    seen: &'a mut Seen,
    cost: u64,
}

impl Trial<'_, '_> {
    /// Each run may cost `bound`. `writes` are the other sites at which a thread may write the bytes.
    /// Returns what all have cost, with the guest at the meeting again.
    pub fn run_all(
        replay: &mut Replay<'_>,
        (context, inputs): (RaceContext<'_>, &RecordedInputs),
        writes: &[Site],
        notes: &[Addr],
        sampler: &mut Sampler,
        bound: u64,
        seen: &mut Seen,
    ) -> u64 {
        let (cast, nest) = (Cast::new(replay, context), replay.guest.nest());
        let follows = cast.only_reads(cast.leader());
        let writes =
            writes.iter().filter(|site| follows && context.lead.sites.iter().all(|own| own.pc != site.pc));
        let probes = writes.map(|site| (site.pc, Probe::Watching));
        let probes: Vec<_> = probes.chain(notes.iter().map(|pc| (*pc, Probe::Always))).collect();
        probes.iter().for_each(|(pc, probe)| replay.guest.machine.set_probe(*pc, Some(*probe)));

        let watch = Watch::new(sampler, &replay.space, context.lead);
        let mut trial = Trial {
            replay,
            context,
            inputs,
            checkpoint: &nest.0,
            cast: &cast,
            notes,
            bound,
            watch,
            seen,
            cost: 0,
        };
        let runs: Vec<_> =
            [cast.leader(), 1 - cast.leader()].into_iter().flat_map(|side| trial.run_pair(side)).collect();
        verdict::of_free(&cast, trial.seen);
        verdict::of_samples(&cast, &runs, trial.seen);
        let cost = trial.cost;
        probes.iter().for_each(|(pc, _)| replay.guest.machine.set_probe(*pc, None));
        replay.guest.unnest(nest);
        cost
    }

    /// Returns the samples of the runs, each with the side whose access came first.
    fn run_pair(&mut self, side: usize) -> [(usize, Samples); 2] {
        let cast = self.cast;
        let [before, after] = [Order::Before, Order::After].map(|order| self.run(side, order));
        let around = cast.is_divisible(side).then(|| self.run(side, Order::Around));
        let alone = match &around {
            Some(around) => around.values.own.clone(),
            None if cast.only_reads(side) && verdict::is_changed_by_order(&before.values, &after.values) => {
                self.run(side, Order::Alone).values.own
            }
            None => None,
        };
        verdict::of_values(
            cast,
            side,
            &around.as_ref().unwrap_or(&before).values,
            &after.values,
            alone,
            self.seen,
        );
        for run in [&before].into_iter().chain(&around) {
            verdict::of_results(
                &mut self.replay.guest,
                cast,
                side,
                [run, &after],
                !self.notes.is_empty(),
                self.seen,
            );
        }
        self.replay.guest.rollback(self.checkpoint);
        [(side, before.samples), (1 - side, after.samples)]
    }

    fn run(&mut self, side: usize, order: Order) -> Run {
        let RaceContext { summary, lead, race } = self.context;
        let bytes = &lead.instance.bytes;
        insert_probes(&mut self.replay.guest, &[lead]);
        self.watch.begin(&mut self.replay.guest);
        let mut follow = |guest: &mut _, thread| self.watch.follow(guest, thread);
        let mut continuation = Continuation::new(
            self.replay,
            (self.inputs, summary),
            (lead, race.clone()),
            self.notes,
            &mut follow,
            self.bound,
        );
        let mut values = make_accesses(&mut continuation, side, order, bytes);
        if self.cast.only_reads(side) {
            values.own = continuation.run_to_next_write(side, bytes);
        }
        if order != Order::Alone {
            continuation.run_to_end(side);
        }
        let ContinuationResult { results, events, branch_count, cost } = continuation.finish();
        let samples = self.watch.end(&mut self.replay.guest);
        let crash = verdict::crash(self.replay);
        self.replay.guest.rollback(self.checkpoint);
        self.cost = self.cost.saturating_add(cost);
        if order != Order::Alone {
            self.seen.runs += 1;
            self.seen.assertions += results.assertions.len() as u64;
            if results.ending.is_none() {
                self.seen.unfinished += 1;
                self.seen.reach = Some(self.seen.reach.map_or(branch_count, |reach| reach.min(branch_count)));
            }
        }
        Run { order, results, schedule: Schedule::from_cut(self.replay, events), values, samples, crash }
    }
}

fn make_accesses(
    continuation: &mut Continuation<'_, '_>,
    side: usize,
    order: Order,
    bytes: &Range<Addr>,
) -> Values {
    let whole = continuation.accesses[side].access.range.clone();
    let (mut values, unchanged) = (
        Values { old: continuation.read_memory(bytes), ..Values::default() },
        continuation.read_memory(&whole),
    );
    let other = 1 - side;
    for next in if matches!(order, Order::Before | Order::Alone) { [side, other] } else { [other, side] } {
        match order {
            Order::Alone if next == other => continuation.postpone_access(other),
            Order::Around if next == side => {
                continuation.restore_memory(side, whole.start, unchanged.clone());
                continuation.execute_access(side);
            }
            _ => continuation.execute_access(next),
        }
        if next == other {
            values.theirs = continuation.read_memory(bytes);
        } else if continuation.accesses[side].access.writes {
            values.own = Some(continuation.read_memory(bytes));
        }
    }
    values
}

impl Cast {
    fn new(replay: &Replay<'_>, RaceContext { lead, race, .. }: RaceContext<'_>) -> Cast {
        let (Replay { guest, space, .. }, sides, bytes) =
            (replay, race.accesses.clone(), &lead.instance.bytes);
        let variable = sides.iter().find_map(|side| {
            let stack = unwind(space, guest, side.thread);
            space.variable(bytes.start, bytes.end - bytes.start, &stack, &View(guest, lead.lookout().block))
        });
        Cast {
            sites: sides.each_ref().map(|side| lead.sites[side.site]),
            sides,
            encoding: variable
                .as_ref()
                .and_then(|variable| variable.number)
                .map_or(Encoding::Bytes, Into::into),
            name: variable.map_or("the memory".into(), |variable| format!("`{}`", variable.name)),
        }
    }

    /// The side that goes on first in the first pair. One that reads has most to tell.
    fn leader(&self) -> usize {
        let reads = |side: usize| self.sides[side].access.reads && self.sides[1 - side].access.writes;
        usize::from(!reads(0) && reads(1))
    }

    fn only_reads(&self, side: usize) -> bool {
        !self.sides[side].access.writes
    }

    /// Whether the other side's write can fall between the read and the write of this side's instruction.
    fn is_divisible(&self, side: usize) -> bool {
        let [own, other] = [side, 1 - side].map(|side| &self.sides[side].access);
        own.reads
            && own.writes
            && other.writes
            && self.sites[side].action == (Action::Instruction { locked: false })
    }
}

//! Shows a race in the recorded run itself: nothing there orders the two accesses, so some schedule
//! has them adjacent (Mathur et al., 2018), although the recorded inputs do not reach it.

use racewit_detector::Moment;
use racewit_findings::Evidence;
use racewit_format::{Event, StreamId};
use racewit_guest::Stop;
use racewit_replay::Error;
use racewit_replay::observe::{Author, Lookout};
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::Library;

use super::happens_before_check;
use super::schedule::{insert_probes, remove_probes};
use crate::executor::{Assumptions, RecordingSummary};
use crate::race::CandidateInstance;
use crate::race::PendingAccess;
use crate::race::classification::{self, RaceClassification};

/// The order leaves out what the allocator and the hooked functions do within, so it is only trusted
/// for accesses that the user's code makes or asks for.
pub fn qualifies(lead: &CandidateInstance) -> bool {
    lead.instance.ordered_by.is_none()
        && lead.sites.iter().all(|site| matches!(site.author, Author::User | Author::Called))
}

/// Whether atomics that do not synchronise may keep the accesses apart in every schedule. A relaxed
/// decrement after a release fence is not held against the thread that frees the count.
pub fn needs_weak_memory(lead: &CandidateInstance) -> bool {
    let [first, second] = lead.sites;
    lead.instance.relaxed.is_some() && !(first.is_atomic() && first.writes && second.frees())
}

pub fn show(
    library: &Library,
    stream: StreamId,
    summary: &RecordingSummary,
    lead: &CandidateInstance,
) -> Result<Option<RaceClassification>, Error> {
    let start =
        || Replay::start(library, stream, summary.get_seek_points_before(lead.instance.first.after).last());
    let (mut replay, mut moments) = (start()?, [Moment::default(); 2]);
    let mut lookout = lead.lookout();
    let (mut sides, mut stacks, mut insertions) = (Vec::new(), Vec::new(), Vec::new());
    for (site, moment) in moments.iter_mut().enumerate() {
        let Some(side) = reach(&mut replay, lead, &mut lookout, site)? else { return Ok(None) };
        *moment = replay.now();
        let cpu = replay.guest.cpu(side.thread);
        insertions.push((
            replay.done(),
            vec![
                Event::Pause { position: cpu.position(), checksum: cpu.checksum() },
                Event::Mark(side.thread),
            ],
        ));
        stacks.push(classification::get_stack(&replay, &side));
        let checkpoint = replay.guest.checkpoint();
        let harmless = classification::is_benign(&mut replay, lead, &side);
        replay.guest.restore(checkpoint);
        if harmless {
            return Ok(Some(RaceClassification::Benign));
        }
        sides.push(side);
    }
    let (Ok(sides), Ok(stacks)) = (<[PendingAccess; 2]>::try_from(sides), stacks.try_into()) else {
        return Ok(None);
    };
    let judgement = classification::classify_race(
        &replay,
        lead,
        &sides,
        stacks,
        Evidence::Unordered,
        insertions,
        Assumptions::default(),
    );
    // A process holds one machine at a time.
    drop(replay);
    // What relaxed atomics pass on does not count.
    let is_sure = lead.instance.relaxed.is_some() || happens_before_check::are_unordered(start()?, moments)?;
    Ok(is_sure.then_some(judgement))
}

/// Replays up to one of the lead's accesses.
fn reach(
    replay: &mut Replay<'_>,
    lead: &CandidateInstance,
    lookout: &mut Lookout,
    site: usize,
) -> Result<Option<PendingAccess>, Error> {
    let sighting = [&lead.instance.first, &lead.instance.second][site];
    remove_probes(&mut replay.guest, &[lead]);
    replay.seek(sighting.after)?;
    insert_probes(&mut replay.guest, &[lead]);
    while replay.now().turn == sighting.after.turn {
        match replay.step()? {
            Step::Ended => break,
            Step::Ran(Stop::Probe) if replay.now().position >= sighting.after.position => {
                if let Some(access) = lookout.access(&mut replay.guest, sighting.thread, &lead.sites[site])
                    && !replay.library.overlooks(&replay.space, &replay.guest, sighting.thread)
                {
                    return Ok(Some(PendingAccess { thread: sighting.thread, site, access }));
                }
            }
            _ => {}
        }
    }
    Ok(None)
}

//! Replays to the branch point of a search, and collects the heap blocks there.

use racewit_detector::{Block, Owner, Sync};
use racewit_format::StreamId;
use racewit_replay::Error;
use racewit_replay::observe::{Listener, Observer, Watch};
use racewit_replay::replay::{Replay, Step};
use racewit_replay::trace_files::Library;

use super::Monitor;
use super::heap::Blocks;

#[derive(Default)]
pub(super) struct Allocations(pub Blocks);

impl Listener for Allocations {
    const WATCH: Watch = Watch::Never;

    fn sync(&mut self, event: Sync) {
        match event {
            Sync::Allocate(block @ Block { owner: Owner::User | Owner::Runtime, .. }) => {
                self.0.insert(block.range.start, block);
            }
            Sync::Free(start, _) => _ = self.0.remove(&start),
            _ => {}
        }
    }
}

/// Replays up to the first moment from `time` on at which the process has several threads. Returns the
/// heap blocks there.
pub fn reach<'l>(
    library: &'l Library,
    stream: StreamId,
    time: u64,
    monitor: &mut dyn Monitor,
) -> Result<Option<(Replay<'l>, Blocks)>, Error> {
    let mut replay = Replay::new(library, stream)?;
    let mut observer = Observer::new(&mut replay, Allocations::default());
    monitor.replaying(&mut replay);
    while !(replay.now().time >= time && replay.is_threaded()) {
        let step = replay.step()?;
        if let Step::Ended = step {
            return Ok(None);
        }
        monitor.recorded(&mut replay, &step);
        observer.follow(&mut replay, &step);
    }
    Ok(Some((replay, observer.listener.0)))
}

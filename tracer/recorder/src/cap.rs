//! Keeps a trace within `--max-size`: says when a snapshot is due, and drops the oldest segments.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use racewit_format::{Trace, Writer};

/// A witness starts at a snapshot, so segments are kept short to replay: this many bytes of events,
/// or this long, unless the snapshots would then crowd the events out.
const SEGMENT_BYTES: u64 = 1 << 20;
const SEGMENT_TIME: Duration = Duration::from_secs(10);

pub struct Cap {
    limit: u64,
    /// The size at which to trim. It is above the limit only if the last trim could not get below.
    trim_at: u64,
    last_size: u64,
    /// How much all processes have added since this one's last snapshot.
    growth: u64,
    /// What this process had written, and the time, at the start and at the end of that snapshot.
    before_snapshot: u64,
    after_snapshot: (u64, Instant),
    /// A snapshot has been asked for and is not whole yet.
    awaiting: bool,
}

impl Cap {
    pub fn new(limit: u64) -> Cap {
        Cap {
            limit,
            trim_at: limit,
            last_size: u64::MAX,
            growth: 0,
            before_snapshot: 0,
            after_snapshot: (0, Instant::now()),
            awaiting: false,
        }
    }

    pub fn await_snapshot(&mut self) {
        self.awaiting = true;
    }

    pub fn begin_snapshot(&mut self, writer: &Writer) {
        self.before_snapshot = writer.events_written();
    }

    pub fn end_snapshot(&mut self, writer: &Writer) {
        (self.growth, self.awaiting, self.after_snapshot) =
            (0, false, (writer.events_written(), Instant::now()));
    }

    pub fn snapshot_is_due(&self, writer: &Writer) -> bool {
        if self.awaiting {
            return false;
        }
        let (end, time) = self.after_snapshot;
        let (snapshot, events) = (end.saturating_sub(self.before_snapshot), writer.events_written() - end);
        events >= SEGMENT_BYTES.min(self.limit / 8).max(snapshot)
            || self.growth >= (self.limit / 4).max(2 * snapshot)
            || time.elapsed() >= SEGMENT_TIME && snapshot <= self.limit / 32
    }

    /// Appends about `wanted` bytes at most with `write`, having made room, while no other process writes.
    pub fn append<T>(
        &mut self,
        file: &File,
        writer: &mut Writer,
        wanted: u64,
        write: impl FnOnce(&mut Writer) -> io::Result<T>,
    ) -> io::Result<T> {
        lock(file, libc::F_WRLCK)?;
        let result = self.make_room(file, writer, wanted).and_then(|_trimmed| write(writer));
        lock(file, libc::F_UNLCK)?;
        result
    }

    /// Returns the trace that it has trimmed, since closing any descriptor of the file gives up the lock.
    fn make_room(&mut self, file: &File, writer: &mut Writer, wanted: u64) -> io::Result<Option<Trace>> {
        let size = file.metadata()?.len();
        self.growth += size.saturating_sub(std::mem::replace(&mut self.last_size, size));
        if size + wanted <= self.trim_at || writer.events_written() == 0 {
            return Ok(None);
        }
        let trace = Trace::open(file.try_clone()?).map_err(io::Error::other)?;
        fcntl(file, FcntlArg::F_SETFL(OFlag::empty()))?;
        let dropped = racewit_format::trim(&trace, (self.limit / 4 * 3).saturating_sub(wanted));
        fcntl(file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        if let bytes @ 1.. = dropped.map_err(io::Error::other)? {
            writer.note_dropped(bytes)?;
        }
        self.last_size = file.metadata()?.len();
        self.trim_at = self.limit.max(self.last_size + self.last_size / 8);
        Ok(Some(trace))
    }
}

/// Record locks belong to a descriptor table, and each process's writer has its own.
fn lock(file: &File, kind: i32) -> io::Result<()> {
    let whole =
        libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start: 0, l_len: 0, l_pid: 0 };
    Ok(fcntl(file, FcntlArg::F_SETLKW(&whole)).map(drop)?)
}

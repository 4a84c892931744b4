//! Takes up the traces that appear in the inbox, but none that is still being written.
//!
//! The recorder locks its file until the last process has ended. A copying program does not, so a
//! file that is not a whole trace waits until nothing has it open and it has lain unchanged a while.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use racewit_format::Trace;
use walkdir::{DirEntry, WalkDir};

use crate::daemon::Daemon;
use crate::intake::Origin;
use crate::{Error, Labels, Result, Time, folder};

const SCAN_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// What copying programs add to the name of a file that they have not finished.
const UNFINISHED: [&str; 4] = ["part", "partial", "tmp", "filepart"];

/// Changes whenever the file does.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    file: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Stamp {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Stamp { file: (metadata.dev(), metadata.ino()), size: metadata.len(), changed }
    }
}

struct Watched {
    stamp: Stamp,
    since: Instant,
    /// When to look at it next.
    due: Instant,
    /// The daemon has its copy, and only the file's removal is left.
    admitted: bool,
    complaint: Option<String>,
}

pub fn watch(daemon: &Daemon) {
    let mut files: HashMap<PathBuf, Watched> = HashMap::new();
    while daemon.pause(SCAN_INTERVAL) {
        let mut earlier = std::mem::take(&mut files);
        for (path, metadata) in list(&daemon.folder().inbox()) {
            let (stamp, now) = (Stamp::of(&metadata), Instant::now());
            let fresh =
                Watched { stamp, since: now, due: now + SCAN_INTERVAL, admitted: false, complaint: None };
            let mut watched = earlier.remove(&path).filter(|watched| watched.stamp == stamp).unwrap_or(fresh);
            if watched.due <= now && !daemon.is_stopping() {
                let error = take(daemon, &path, &mut watched).err();
                watched.complaint = error.map(|error| format!("a trace waits in the inbox: {error}"));
                if watched.complaint.is_some() {
                    watched.due = now + RETRY_INTERVAL;
                }
            }
            files.insert(path, watched);
        }
        daemon.report("inbox", files.values().filter_map(|watched| watched.complaint.clone()).min());
    }
}

/// The files that might be traces, oldest first.
pub fn list(inbox: &Path) -> Vec<(PathBuf, Metadata)> {
    let is_meant = |entry: &DirEntry| {
        let unfinished = UNFINISHED.iter().any(|ending| entry.path().extension() == Some(ending.as_ref()));
        !(entry.file_name().as_encoded_bytes().starts_with(b".") || unfinished)
    };
    let entries = WalkDir::new(inbox).into_iter().filter_entry(is_meant).flatten();
    let mut files: Vec<_> = entries
        .filter_map(|entry| fs::metadata(entry.path()).ok().map(|metadata| (entry.into_path(), metadata)))
        .filter(|(_, metadata)| metadata.is_file())
        .collect();
    files.sort_by_key(|(_, metadata)| (metadata.mtime(), metadata.mtime_nsec()));
    files
}

fn take(daemon: &Daemon, path: &Path, watched: &mut Watched) -> Result<()> {
    let is_unchanged = |stamp| fs::metadata(path).is_ok_and(|metadata| Stamp::of(&metadata) == stamp);
    if !watched.admitted {
        if !is_unchanged(watched.stamp) {
            return Ok(());
        }
        let options = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).clone();
        let file = options.open(path).map_err(Error::at(path))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Ok(());
        }
        daemon.make_room(watched.stamp.size)?;
        if !Trace::open(file.try_clone()?).is_ok_and(|trace| trace.gaps().is_empty()) {
            let settled = watched.since + daemon.settings.settle;
            if Instant::now() < settled || has_writer(watched.stamp) {
                watched.due = settled.max(Instant::now() + RETRY_INTERVAL.min(daemon.settings.settle));
                return Ok(());
            }
        }
        let name = path.strip_prefix(daemon.folder().inbox()).unwrap_or(path);
        let folders = name.parent().into_iter().flatten();
        let origin = Origin {
            name: path.file_name().unwrap_or_default().to_string_lossy().into(),
            labels: Labels::new(folders.filter_map(|folder| folder.to_string_lossy().parse().ok()))?,
            recorded: Time::from(file.metadata()?.modified()?),
        };
        if !is_unchanged(watched.stamp) {
            return Ok(());
        }
        daemon.admit(&file, watched.stamp.size, origin)?;
        watched.admitted = true;
    }
    // A newer file may have taken the name.
    if is_unchanged(watched.stamp) { folder::remove(path) } else { Ok(()) }
}

/// Sees only this machine's processes, and of those the ones that the daemon may inspect.
fn has_writer(stamp: Stamp) -> bool {
    let entries = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
    let mut descriptors = entries("/proc".into()).flat_map(|process| entries(process.path().join("fd")));
    descriptors.any(|link| {
        // The mode of the link is that of the descriptor.
        link.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
            && fs::metadata(link.path()).is_ok_and(|file| Stamp::of(&file).file == stamp.file)
    })
}

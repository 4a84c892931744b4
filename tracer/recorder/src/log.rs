//! Carries events and files to the thread that compresses and writes them.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use nix::sys::stat::fstat;
use racewit_format::{Ending, Event, EventBuffer, FileId, FileInfo, Start, StreamId, Writer};
use racewit_guest::{Guest, Sink, StoredFile};
use racewit_machine::host::{self, FileMap};

use crate::Options;
use crate::cap::Cap;

/// The most that a killed recorder loses.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);
/// With buffers of half a megabyte, this bounds memory while the disk lags.
const QUEUE_LENGTH: usize = 32;

/// Given an ELF file's path and contents, names the files to store with it.
pub type Companions = fn(&Path, &[u8]) -> Vec<PathBuf>;

#[derive(Clone)]
pub struct CapturedFile {
    pub stored: StoredFile,
    pub path: PathBuf,
    modified: i64,
    pub map: Option<FileMap>,
}

fn file_id(identity: impl Hash) -> FileId {
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    FileId(hasher.finish())
}

impl CapturedFile {
    /// A file that is not expected to change while it is in use.
    pub fn whole(file: impl AsFd, path: PathBuf) -> io::Result<CapturedFile> {
        let status = fstat(&file)?;
        let id = file_id((
            &path,
            status.st_dev,
            status.st_ino,
            status.st_size,
            status.st_ctime,
            status.st_ctime_nsec,
        ));
        let map = FileMap::new(file.as_fd())?;
        let stored = StoredFile { id, start: 0, contents: map.bytes() };
        Ok(CapturedFile { stored, path, modified: status.st_mtime, map: Some(map) })
    }

    /// Bytes that were read from a file at offset `start`.
    pub fn part(contents: Bytes, start: u64, path: PathBuf) -> CapturedFile {
        let id = file_id((&path, start, contents.len(), crc32fast::hash(&contents)));
        CapturedFile { stored: StoredFile { id, start, contents }, path, modified: 0, map: None }
    }
}

enum Message {
    Start(StreamId, Start),
    Events(EventBuffer),
    File(CapturedFile),
    /// What follows, up to the next of these, is a snapshot or is not.
    Snapshot(bool),
    End(Ending),
    /// Is answered once every earlier message has been written.
    Flush(Sender<()>),
}

#[derive(Default)]
struct Shared {
    buffer: Mutex<EventBuffer>,
    failure: OnceLock<io::Error>,
    snapshot_due: AtomicBool,
    /// Set once the first message has been dealt with.
    begun: OnceLock<()>,
}

impl Shared {
    fn buffer(&self) -> MutexGuard<'_, EventBuffer> {
        self.buffer.lock().expect("neither thread panics while it holds the buffer")
    }
}

pub struct Log {
    shared: Arc<Shared>,
    sender: Sender<Message>,
    writer: JoinHandle<()>,
    pub options: Options,
    sent: HashSet<FileId>,
}

impl Log {
    pub fn new(trace: RawFd, options: Options) -> io::Result<Log> {
        let (sender, receiver) = crossbeam_channel::bounded(QUEUE_LENGTH);
        let (ready, started) = crossbeam_channel::bounded(1);
        let shared = Arc::<Shared>::default();
        let (theirs, writer_options) = (Arc::clone(&shared), options.clone());
        let writer = host::signals::spawn(8 << 20, move || {
            // The thread opens files, which must not take numbers from the guest.
            match host::isolate_descriptors(trace).and_then(|file| Scribe::new(file, writer_options)) {
                Ok(scribe) => {
                    ready.send(Ok(())).ok();
                    scribe.run(&receiver, &theirs);
                }
                Err(error) => drop(ready.send(Err(error))),
            }
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Log { shared, sender, writer, options, sent: HashSet::new() })
    }

    /// In the child of a fork, where the writing thread is gone and may have left its locks held.
    pub fn restart(&mut self, trace: RawFd) -> io::Result<()> {
        let new = Log { sent: std::mem::take(&mut self.sent), ..Log::new(trace, self.options.clone())? };
        std::mem::forget(std::mem::replace(self, new));
        Ok(())
    }

    pub fn start(&self, stream: StreamId, start: Start) {
        self.send(Message::Start(stream, start));
    }

    pub fn await_first_start(&self) {
        self.shared.begun.wait();
    }

    pub fn store(&mut self, file: &CapturedFile) {
        if self.sent.insert(file.stored.id) {
            self.send(Message::File(file.clone()));
        }
    }

    pub fn end(&self, ending: Ending) {
        let mut buffer = self.shared.buffer();
        self.send(Message::Events(std::mem::take(&mut buffer)));
        self.send(Message::End(ending));
    }

    /// Returns a channel that receives once the trace holds every event so far, and closes if writing fails.
    pub fn flush(&self) -> Receiver<()> {
        let (sender, flushed) = crossbeam_channel::bounded(1);
        let mut buffer = self.shared.buffer();
        self.send(Message::Events(std::mem::take(&mut buffer)));
        self.send(Message::Flush(sender));
        flushed
    }

    pub fn snapshot_is_due(&self) -> bool {
        self.shared.snapshot_due.load(Relaxed)
    }

    /// Starts a segment.
    pub fn snapshot(&mut self, guest: &mut Guest) {
        self.mark_snapshot(true);
        guest.snapshot(self);
        self.mark_snapshot(false);
        self.shared.snapshot_due.store(false, Relaxed);
    }

    fn mark_snapshot(&self, begins: bool) {
        let mut buffer = self.shared.buffer();
        self.send(Message::Events(std::mem::take(&mut buffer)));
        self.send(Message::Snapshot(begins));
    }

    /// Why nothing more is being written.
    pub fn failure(&self) -> Option<&io::Error> {
        self.shared.failure.get()
    }

    /// Waits until everything is written, and says why not if it is not.
    pub fn close(self) -> Option<String> {
        drop(self.sender);
        self.writer.join().ok();
        self.shared.failure.get().map(io::Error::to_string)
    }

    fn send(&self, message: Message) {
        self.sender.send(message).ok();
    }
}

impl Sink for Log {
    fn push(&mut self, event: Event) {
        let mut buffer = self.shared.buffer();
        buffer.push(&event);
        if buffer.is_full() {
            self.send(Message::Events(std::mem::take(&mut buffer)));
        }
    }
}

struct Scribe {
    writer: Writer,
    disk: File,
    cap: Option<Cap>,
    options: Options,
}

impl Scribe {
    fn new(file: File, options: Options) -> io::Result<Scribe> {
        Ok(Scribe {
            disk: file.try_clone()?,
            writer: Writer::append(file)?,
            cap: options.max_size.map(Cap::new),
            options,
        })
    }

    fn run(mut self, receiver: &Receiver<Message>, shared: &Shared) {
        loop {
            let message = match receiver.recv_timeout(FLUSH_INTERVAL) {
                Ok(message) => message,
                Err(RecvTimeoutError::Disconnected) => return,
                // Buffers are sent under the lock, so with it and an empty queue this one is next.
                Err(RecvTimeoutError::Timeout) => match shared.buffer.try_lock() {
                    Ok(mut buffer) if receiver.is_empty() => Message::Events(std::mem::take(&mut buffer)),
                    _ => continue,
                },
            };
            let has_events = matches!(&message, Message::Events(events) if !events.is_empty());
            if shared.failure.get().is_none()
                && let Err(error) = self.write(message)
            {
                shared.failure.set(error).ok();
            }
            if has_events && self.cap.as_ref().is_some_and(|cap| cap.snapshot_is_due(&self.writer)) {
                self.cap.iter_mut().for_each(Cap::await_snapshot);
                shared.snapshot_due.store(true, Relaxed);
            }
            shared.begun.set(()).ok();
        }
    }

    fn write(&mut self, message: Message) -> io::Result<()> {
        match message {
            Message::Start(stream, start) => self.append(0, |writer| writer.start(stream, &start)),
            Message::Events(events) if events.is_empty() => Ok(()),
            Message::Events(events) => self.append(events.size(), |writer| writer.events(&events)),
            Message::Snapshot(begins) => {
                let mark = if begins { Cap::begin_snapshot } else { Cap::end_snapshot };
                self.cap.iter_mut().for_each(|cap| mark(cap, &self.writer));
                Ok(())
            }
            Message::End(ending) => self.append(0, |writer| writer.end(&ending)),
            Message::Flush(sender) => {
                sender.send(()).ok();
                Ok(())
            }
            Message::File(file) => {
                let contents = &file.stored.contents;
                if self.store(&file, false)? && file.stored.start == 0 && contents.starts_with(b"\x7fELF") {
                    for path in (self.options.companions)(&file.path, contents) {
                        if let Ok(companion) =
                            File::open(&path).and_then(|opened| CapturedFile::whole(opened, path))
                        {
                            self.store(&companion, true)?;
                        }
                    }
                }
                Ok(())
            }
        }
    }

    /// Returns false if the trace has the file already.
    fn store(&mut self, file: &CapturedFile, companion: bool) -> io::Result<bool> {
        let StoredFile { id, start, contents } = &file.stored;
        if self.writer.has_file(*id)? {
            return Ok(false);
        }

        let (path, length) = (file.path.as_os_str().as_bytes().to_vec(), contents.len() as u64);
        let info = FileInfo { path, start: *start, length, modified: file.modified, companion };
        let release = || file.map.iter().for_each(FileMap::release);
        self.append(contents.len(), |writer| writer.file_in_pieces(*id, &info, contents, release))
            .map(|()| true)
    }

    /// Writes what takes up to `size` bytes.
    fn append(&mut self, size: usize, write: impl FnOnce(&mut Writer) -> io::Result<()>) -> io::Result<()> {
        if size > 0 {
            self.check_room(size)?;
        }
        match &mut self.cap {
            Some(cap) => cap.append(&self.disk, &mut self.writer, size as u64, write),
            None => write(&mut self.writer),
        }
    }

    /// Leaves the program and its neighbours the last 1% of the disk, up to 128 MB.
    fn check_room(&self, wanted: usize) -> io::Result<()> {
        let Ok(disk) = nix::sys::statvfs::fstatvfs(&self.disk) else { return Ok(()) };
        let reserve = (disk.blocks() / 100).min((128 << 20) / disk.fragment_size().max(1));
        // A device or pipe has no blocks to run out of.
        if disk.blocks() > 0
            && disk.blocks_available() < reserve + (wanted as u64).div_ceil(disk.fragment_size().max(1))
        {
            Err(io::Error::other("the disk is almost full"))
        } else {
            Ok(())
        }
    }
}

//! Gives each of several recordings the same standard input.

use std::io::{self, PipeWriter, Read, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender, select};
use nix::libc;
use nix::unistd::{Whence, lseek};

use crate::worker::with_signals_blocked;

/// The capacity of a pipe, in bytes.
const CHUNK_SIZE: usize = 1 << 16;

pub enum RepeatableStdin {
    /// A terminal or another device, which cannot be repeated.
    Device,
    File {
        start_offset: i64,
    },
    /// A pipe or socket. It is read only as fast as the program reads, since it may never end.
    Stream(SavedStream),
}

#[derive(Clone)]
pub struct SavedStream {
    saved_chunks: Arc<Mutex<Vec<Vec<u8>>>>,
    new_chunks: Receiver<Vec<u8>>,
}

impl RepeatableStdin {
    pub fn new() -> RepeatableStdin {
        match nix::sys::stat::fstat(io::stdin()).map(|status| status.st_mode & libc::S_IFMT) {
            Ok(libc::S_IFIFO | libc::S_IFSOCK) => RepeatableStdin::Stream(SavedStream::start_reading()),
            Ok(libc::S_IFREG) if let Ok(start_offset) = lseek(io::stdin(), 0, Whence::SeekCur) => {
                RepeatableStdin::File { start_offset }
            }
            _ => RepeatableStdin::Device,
        }
    }

    /// Returns the input from its start. A stream is copied to it until the returned sender is dropped.
    pub fn open(&self) -> io::Result<(Stdio, Option<Sender<()>>)> {
        match self {
            RepeatableStdin::Device => Ok((Stdio::inherit(), None)),
            RepeatableStdin::File { start_offset } => {
                lseek(io::stdin(), *start_offset, Whence::SeekSet)?;
                Ok((Stdio::inherit(), None))
            }
            RepeatableStdin::Stream(stream) => {
                let ((reader, writer), stream) = (io::pipe()?, stream.clone());
                let (stop_sender, stop) = crossbeam_channel::bounded(0);
                with_signals_blocked(|| std::thread::spawn(move || stream.copy_to(writer, &stop)));
                Ok((reader.into(), Some(stop_sender)))
            }
        }
    }
}

impl SavedStream {
    fn start_reading() -> SavedStream {
        let (sender, new_chunks) = crossbeam_channel::bounded(0);
        let read_chunks = move || {
            let mut buffer = vec![0; CHUNK_SIZE];
            while let Ok(length @ 1..) = io::stdin().read(&mut buffer)
                && sender.send(buffer[..length].to_vec()).is_ok()
            {}
        };
        with_signals_blocked(|| std::thread::spawn(read_chunks));
        SavedStream { saved_chunks: Arc::default(), new_chunks }
    }

    /// Ends at the end of the stream, when `pipe` has no reader, or when `stop` is closed.
    fn copy_to(&self, mut pipe: PipeWriter, stop: &Receiver<()>) -> Option<()> {
        let mut index = 0;
        loop {
            let saved_chunk = self.saved_chunks.lock().ok()?.get(index).cloned();
            match saved_chunk {
                Some(chunk) => {
                    pipe.write_all(&chunk).ok()?;
                    index += 1;
                }
                None => select! {
                    recv(self.new_chunks) -> chunk => self.saved_chunks.lock().ok()?.push(chunk.ok()?),
                    recv(stop) -> _ => return None,
                },
            }
        }
    }
}

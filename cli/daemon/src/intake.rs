//! Takes in the bytes of a trace, from the inbox or an upload, and keeps the disk within its quota.

use std::io::{Read, Write};

use indicatif::DecimalBytes;
use racewit_format::{Outcome, Trace};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::builds::Build;
use crate::daemon::Daemon;
use crate::store::{Arrival, Store};
use crate::{Error, Labels, Result, Time, folder, log};

/// What the sender says of a trace.
pub struct Origin {
    pub name: String,
    pub labels: Labels,
    pub recorded: Time,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Receipt {
    Queued,
    /// The daemon has had these bytes before.
    Duplicate,
    SetAside {
        reason: String,
    },
}

impl Daemon {
    /// Reads exactly `size` bytes. Once this succeeds, the trace survives a crash.
    pub fn admit(&self, bytes: impl Read, size: u64, origin: Origin) -> Result<Receipt> {
        self.make_room(size)?;
        let mut draft = self.folder().draft()?;
        let digest = copy(bytes, size, &mut draft)?;
        draft.as_file().sync_all()?;
        let build = match Trace::open(draft.reopen()?) {
            Ok(trace) if trace.outcome() == Some(&Outcome::Shown) => Err(racewit_format::Error::Witness),
            Err(racewit_format::Error::Io(error)) => return Err(error.into()),
            trace => trace.map(|trace| Build::of(&trace)),
        };
        let arrival = Arrival { digest, size, origin, build: build.map_err(|error| error.to_string()) };

        let mut store = self.store();
        if store.has_trace(&arrival.digest)? {
            return Ok(Receipt::Duplicate);
        }
        folder::install(draft.path(), &self.folder().traces().join(&arrival.digest))?;
        store.add_trace(&arrival)?;
        self.wake();
        while store.stored_bytes()? > self.settings.quota && self.evict(&store)? {}
        Ok(match arrival.build {
            Ok(_) => Receipt::Queued,
            Err(reason) => {
                log(format_args!("{} is set aside: {reason}", arrival.origin.name));
                Receipt::SetAside { reason }
            }
        })
    }

    /// Evicts traces until `size` more bytes fit on the disk.
    pub fn make_room(&self, size: u64) -> Result<()> {
        let (store, quota) = (self.store(), self.settings.quota);
        // A trace that is larger than the quota gets its turn alone.
        if let waiting @ 1.. = store.queued_bytes()?
            && size > 0
            && waiting.saturating_add(size) > quota
        {
            return Err(Error::NotNow(format!("waiting traces fill the quota of {}", DecimalBytes(quota))));
        }
        loop {
            let spare = folder::spare_bytes(self.folder().path())?;
            if spare > size {
                return Ok(());
            }
            if size > spare + store.stored_bytes()? || !self.evict(&store)? {
                return Err(Error::NotNow(format!("the disk of {} is full", self.folder().path().display())));
            }
        }
    }

    /// Removes the oldest trace that is not waiting for a job, and says whether there was one.
    fn evict(&self, store: &Store) -> Result<bool> {
        let Some(digest) = store.oldest_evictable(&self.board().running())? else { return Ok(false) };
        // The file goes first, since on a full disk that is what lets the database write.
        folder::remove(&self.folder().traces().join(&digest))?;
        store.forget_file(&digest)?;
        Ok(true)
    }
}

/// Gives the SHA-256 of what was copied.
fn copy(mut from: impl Read, size: u64, mut to: impl Write) -> Result<String> {
    let (mut digest, mut buffer) = (Context::new(&SHA256), vec![0; 1 << 18]);
    let mut left = size;
    while left > 0 {
        let piece = &mut buffer[..left.min(1 << 18) as usize];
        from.read_exact(piece)?;
        to.write_all(piece)?;
        digest.update(piece);
        left -= piece.len() as u64;
    }
    Ok(hex::encode(digest.finish()))
}

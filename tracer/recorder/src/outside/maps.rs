//! The program's own `/proc/self/maps`, which runtimes read to find their files and their stack.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::sys::stat::{major, minor};
use racewit_guest::Guest;
use racewit_machine::{Sharing, WINDOW};
use rustc_hash::FxHashMap;

use crate::log::CapturedFile;

/// The kernel pads a line to this column before a name.
const NAME_COLUMN: usize = 73;

/// The path and first offset of each mapped file, by the address of the copy that backs its regions.
#[derive(Default)]
pub struct MappedFiles(FxHashMap<usize, (PathBuf, u64)>);

impl MappedFiles {
    pub fn add(&mut self, file: &CapturedFile) {
        self.0.insert(file.stored.contents.as_ptr().addr(), (file.path.clone(), file.stored.start));
    }

    pub fn list(&self, guest: &Guest) -> Vec<u8> {
        let (process, mut text) = (&guest.process, Vec::new());
        for (range, region) in guest.memory().regions(WINDOW) {
            let file = region.backing.as_ref().and_then(|backing| {
                let (path, start) = self.0.get(&backing.contents.as_ptr().addr())?;
                Some((path, start + (range.start - backing.base)))
            });
            let name = match file {
                Some((path, _)) => path.as_os_str().as_bytes(),
                None if range.contains(&(process.stack.end - 1)) => b"[stack]",
                None if process.heap.contains(&range.start) => b"[heap]",
                None => b"",
            };
            let status = file.and_then(|(path, _)| path.metadata().ok());
            let (device, inode) = status.map_or((0, 0), |status| (status.dev(), status.ino()));
            let flag = |bit: u8, letter| if region.protection.0 & bit != 0 { letter } else { '-' };
            let line = format!(
                "{:08x}-{:08x} {}{}{}{} {:08x} {:02x}:{:02x} {inode} ",
                range.start.0,
                range.end.0,
                flag(1, 'r'),
                flag(2, 'w'),
                flag(4, 'x'),
                if region.sharing == Sharing::Private { 'p' } else { 's' },
                file.map_or(0, |(_, offset)| offset),
                major(device),
                minor(device),
            );
            let width = if name.is_empty() { 0 } else { NAME_COLUMN };
            write!(text, "{line:width$}").expect("writing to a vector cannot fail");
            text.extend([name, b"\n"].concat());
        }
        text
    }
}

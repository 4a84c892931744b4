//! Cuts a snapshot, and the files that it maps, down to what a stretch needs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use racewit_format::{Addr, Event, FileId, ThreadId, Writer};
use racewit_machine::{PAGE, Region, Sharing, WINDOW, overlap, span};
use racewit_replay::Error;
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::Library;
use rangemap::RangeSet;

use super::FILLER;
use super::follow::Needs;

/// Kept bytes this close together share an event.
const NEAR: u64 = 256;
/// A program's data is compared with its file a word at a time, so that no number is half withheld.
const WORD: usize = 8;

/// The programs, libraries and sources that a witness holds.
#[derive(Default)]
pub struct Files {
    /// With the parts of each that are left out.
    modules: BTreeMap<FileId, RangeSet<u64>>,
    pub sources: BTreeSet<PathBuf>,
}

impl Files {
    /// Takes in the modules whose code a stretch runs or returns to, and the sources of that code.
    pub fn add(&mut self, replay: &Replay<'_>, executable: FileId, needs: &Needs) {
        let (library, memory) = (replay.library, replay.guest.memory());
        let file_at = |pc: &Addr| Some(memory.region(*pc)?.1.backing.as_ref()?.file);
        // A line has a few instructions, so every sixteenth byte finds nearly every file.
        let samples: BTreeMap<u64, Addr> = needs.code.iter().map(|pc| (pc.0 / 16, *pc)).collect();
        let linker =
            replay.guest.process.code().filter(|(at, _)| replay.space.is_loader(*at)).map(|(_, id)| id);
        for id in samples.values().filter_map(file_at).chain([executable]).chain(linker) {
            if let Some(module) = library.module(id) {
                let whole_pages =
                    |part: Range<u64>| part.start.next_multiple_of(PAGE)..part.end / PAGE * PAGE;
                let bulk =
                    || module.bulk().into_iter().map(whole_pages).filter(|part| !part.is_empty()).collect();
                self.modules.entry(id).or_insert_with(bulk);
            }
        }
        let users = samples.values().filter(|pc| replay.space.origin(**pc) == racewit_symbols::Origin::User);
        let frames = users.flat_map(|pc| replay.space.frames(*pc));
        self.sources.extend(frames.filter_map(|frame| frame.file).map(PathBuf::from));
    }

    /// The events that bring back the guest as it stands, as far as the stretch needs it.
    pub fn excerpt(&mut self, replay: &mut Replay<'_>, cast: &[ThreadId], needs: &Needs) -> Vec<Event> {
        let guest = &mut replay.guest;
        let (needed, handled) = (&needs.footprint.needed, &needs.footprint.handled);
        let regions: Vec<(Range<Addr>, Region)> =
            guest.memory().regions(WINDOW).map(|(range, region)| (range, region.clone())).collect();
        let (mut pages, mut withheld) = (Vec::new(), RangeSet::new());
        for (range, region) in regions.iter().filter(|(_, region)| !region.is_pristine()) {
            let mut kept: RangeSet<Addr> =
                needed.overlapping(range).filter_map(|part| overlap(part, range)).collect();
            let module = region.backing.as_ref().filter(|backing| self.modules.contains_key(&backing.file));
            if module.is_none() {
                withheld.extend(kept.gaps(range));
                if kept.is_empty() && !handled.overlaps(range) || region.sharing == Sharing::Shared {
                    continue;
                }
            }
            guest.machine.memory.inspect(range, |contents| {
                let mut stored: &[u8] = &[];
                if let Some(backing) = module {
                    stored =
                        backing.contents.get((range.start - backing.base) as usize..).unwrap_or_default();
                    let changed = changed(range.start, contents, stored);
                    let omitted = self.modules.entry(backing.file).or_default();
                    for part in kept.iter().chain(changed.iter()) {
                        omitted.remove(
                            part.start.align_down(PAGE) - backing.base
                                ..part.end.align_up(PAGE) - backing.base,
                        );
                    }
                    let mapped =
                        omitted.iter().map(|part| backing.base + part.start..backing.base + part.end);
                    withheld.extend(mapped.filter_map(|part| overlap(&part, range)));
                    // What has changed and is read-only again has been relocated, and holds only addresses.
                    kept = match region.protection.writable() {
                        true => kept.intersection(&changed).collect(),
                        false => changed.clone(),
                    };
                    withheld.extend(changed.iter().flat_map(|part| kept.gaps(part)));
                }
                pages.extend(runs(range.start, contents, stored, &kept));
                let handled = handled.overlapping(range).filter_map(|part| overlap(part, range));
                for part in handled.flat_map(|part| {
                    withheld.overlapping(part.clone()).filter_map(move |other| overlap(other, &part))
                }) {
                    pages.push(Event::Pages(
                        part.start,
                        vec![FILLER; (part.end - part.start) as usize].into(),
                    ));
                }
            });
        }
        let untouched = Default::default();
        let (files, state) = guest.excerpt(
            |id| self.modules.contains_key(&id),
            |thread, cpu| {
                let registers = needs.registers.get(&thread).unwrap_or(&untouched);
                registers.unused(cast.contains(&thread)).fill(cpu, FILLER);
            },
        );
        pages.insert(0, Event::Excerpt { files, state, withheld: withheld.into_iter().collect() });
        pages
    }

    pub fn write(&self, library: &Library, writer: &mut Writer<impl Write>) -> Result<(), Error> {
        let trace = library.trace();
        for (&id, omitted) in &self.modules {
            if omitted.is_empty() {
                writer.copy_file(trace, id)?;
                continue;
            }
            let whole = library.file(id)?.contents;
            let mut contents = vec![0; whole.len()];
            for part in omitted.gaps(&(0..whole.len() as u64)) {
                let part = part.start as usize..part.end as usize;
                contents[part.clone()].copy_from_slice(&whole[part]);
            }
            writer.file(id, trace.file_info(id)?, &contents)?;
        }
        let paths: BTreeSet<PathBuf> =
            library.debug_files().into_iter().chain(self.sources.clone()).collect();
        paths.iter().try_for_each(|path| library.copy_companion(path, writer))
    }
}

/// The words of `contents`, which lie at `start`, that are not as the file has them.
fn changed(start: Addr, contents: &[u8], stored: &[u8]) -> RangeSet<Addr> {
    let mut changed = RangeSet::new();
    for (offset, page) in (0..).step_by(PAGE as usize).zip(contents.chunks(PAGE as usize)) {
        let original = stored.get(offset..).unwrap_or_default();
        if original.starts_with(page) {
            continue;
        }
        let mut padded = [0; PAGE as usize];
        let length = original.len().min(page.len());
        padded[..length].copy_from_slice(&original[..length]);
        let words = (offset..).step_by(WORD).zip(page.chunks(WORD).zip(padded.chunks(WORD)));
        let differing = words.filter(|(_, (word, original))| word != original);
        changed.extend(differing.map(|(at, _)| span(start + at as u64, WORD as u64)));
    }
    changed
}

/// The `kept` parts of `contents`, which lie at `start`, with what is `stored` between close ones.
fn runs(start: Addr, contents: &[u8], stored: &[u8], kept: &RangeSet<Addr>) -> Vec<Event> {
    let mut runs: Vec<(usize, Vec<u8>)> = Vec::new();
    for part in kept.iter().map(|part| (part.start - start) as usize..(part.end - start) as usize) {
        match runs.last_mut() {
            Some((at, run)) if part.start - (*at + run.len()) <= NEAR as usize => {
                let gap = *at + run.len()..part.start;
                run.extend(gap.map(|offset| stored.get(offset).copied().unwrap_or(0)));
                run.extend(&contents[part]);
            }
            _ => runs.push((part.start, contents[part].to_vec())),
        }
    }
    runs.into_iter().map(|(at, run)| Event::Pages(start + at as u64, run.into())).collect()
}

//! The memory that a debugger reads to show a thread's variables, short of text and bulk data.

use racewit_format::Addr;
use rustc_hash::FxHashSet;

use super::Scope;
use super::descend::MAX_NESTING;
use crate::dwarf::{Shape, Storage, Type};
use crate::{AddressSpace, Memory, Stack};

/// A larger array is data, and says little of the program's state.
const LARGEST_ARRAY: u64 = 256;
/// Of an array of records, this many are shown.
const MOST_RECORDS: u64 = 8;
/// The members and elements shown for one call.
const BUDGET: usize = 2000;
/// A function is taken to go on for this many lines after the present one.
const LINES_AHEAD: u32 = 10;

impl AddressSpace {
    /// Reads the numbers, pointers and locks in the variables of the user's calls on `stack`, and in the
    /// static variables that those functions mention. To go `deep` is to read what these point to as well,
    /// and the single numbers among the other static variables of the same files. Arrays of bytes are
    /// never read, and pointers to bytes never followed.
    pub fn read_variables(&self, stack: &Stack, memory: &dyn Memory, deep: bool) {
        let mut seen = FxHashSet::default();
        for scope in self.scopes(stack) {
            let mut reader = Reader { memory, budget: BUDGET, arrays: true };
            let words = scope.words();
            let (mentioned, others): (Vec<_>, Vec<_>) =
                scope.statics().into_iter().partition(|object| words.contains(&object.path.finish()));
            let objects: Vec<_> = scope.locals(memory).into_iter().chain(mentioned).collect();
            // The variables themselves come first, whatever the budget.
            for pointers in 0..=usize::from(deep) {
                objects
                    .iter()
                    .for_each(|object| reader.read(&object.of, &object.storage, 0, pointers, MAX_NESTING));
            }
            reader.arrays = false;
            for object in others.iter().filter(|object| deep && seen.insert(object.storage.word())) {
                reader.read(&object.of, &object.storage, 0, 0, MAX_NESTING);
            }
        }
    }
}

impl Scope<'_> {
    /// The words of the function's source, up to a little past the present line.
    fn words(&self) -> FxHashSet<String> {
        let lines = || {
            let at = self.call.position.as_ref()?;
            let first = self.call.function.as_ref()?.declared_line()?.min(at.line.into()) as u32;
            let source = self.module.find_source(&at.file)?;
            Some((first..=at.line.saturating_add(LINES_AHEAD)).map_while(move |line| source.line_text(line)))
        };
        let text = lines().into_iter().flatten().collect::<Vec<_>>().join("\n");
        text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').map(str::to_owned).collect()
    }
}

struct Reader<'m> {
    memory: &'m dyn Memory,
    budget: usize,
    arrays: bool,
}

impl Reader<'_> {
    fn read(&mut self, of: &Type, storage: &Storage, offset: u64, pointers: usize, nesting: usize) {
        if self.budget == 0 || nesting == 0 {
            return;
        }
        self.budget -= 1;
        match of.shape() {
            Shape::Scalar => self.whole(of, storage, offset),
            Shape::Record if of.is_lock() && !of.is_rust() => self.whole(of, storage, offset),
            Shape::Pointer { target, .. } => {
                let address = storage.integer(offset, 8, self.memory).filter(|&address| address != 0);
                if let (Some(address), Some(target), 1..) = (address, target, pointers)
                    && !is_byte(&target)
                {
                    self.read(&target, &Storage::Memory(address), 0, pointers - 1, MAX_NESTING);
                }
            }
            Shape::Array { element, .. } if !self.arrays || is_byte(&element) => {}
            Shape::Array { element, .. }
                if matches!(element.shape(), Shape::Scalar | Shape::Pointer { .. }) =>
            {
                self.whole(of, storage, offset);
            }
            Shape::Array { element, .. } => {
                let (Some(size @ 1..), Some(total)) = (element.size(), of.size()) else { return };
                for index in 0..(total / size).min(MOST_RECORDS) {
                    self.read(&element, storage, offset.wrapping_add(index * size), pointers, nesting - 1);
                }
            }
            Shape::Record => {
                let memory = self.memory;
                let members = of.members(&|at, size| storage.integer(offset.wrapping_add(at), size, memory));
                let is_text =
                    |of: &Type| matches!(of.shape(), Shape::Array { element, .. } if is_byte(&element));
                if of.is_union() && members.iter().any(|member| is_text(&member.of)) {
                    return;
                }
                for member in members {
                    let at = offset.wrapping_add(member.offset);
                    match member.bit_field {
                        Some(size) => _ = storage.integer(at, size as usize, memory),
                        None => self.read(&member.of, storage, at, pointers, nesting - 1),
                    }
                }
            }
        }
    }

    fn whole(&self, of: &Type, storage: &Storage, offset: u64) {
        match (storage, of.size().filter(|&size| size <= LARGEST_ARRAY)) {
            (Storage::Memory(start), Some(size)) => {
                self.memory.read(Addr(*start) + offset, &mut [0; LARGEST_ARRAY as usize][..size as usize]);
            }
            (_, size) => _ = size.and_then(|size| storage.integer(offset, size as usize, self.memory)),
        }
    }
}

/// Rust wraps the bytes of a buffer in records such as `MaybeUninit`.
fn is_byte(of: &Type) -> bool {
    of.size() == Some(1)
}

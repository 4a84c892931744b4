//! Looks for a chain of pointers from some variables to an address, shortest first.

use std::collections::VecDeque;

use racewit_format::Addr;
use rustc_hash::FxHashSet;

use super::Variable;
use super::descend::{MAX_NESTING, Target};
use super::path::Path;
use super::sequences::Sequence;
use crate::Memory;
use crate::dwarf::{Shape, Storage, Type};

/// A name with more pointers in it than this helps nobody.
const MAX_POINTERS: usize = 4;
/// Elements of an array whose pointers are followed.
const MAX_ELEMENTS: u64 = 64;
/// Members and elements that one search may look at, which keeps it to some milliseconds.
const BUDGET: usize = 20_000;

#[derive(Clone)]
pub struct Object {
    pub path: Path,
    pub of: Type,
    pub storage: Storage,
}

pub struct Search<'a> {
    target: Target<'a>,
    memory: &'a dyn Memory,
    /// Each with the number of pointers that lead to it.
    queue: VecDeque<(Object, usize)>,
    seen: FxHashSet<(u64, (usize, usize))>,
    /// A match through a pointer taken for an array, which an exact one at the same distance beats.
    indexed: Option<(Variable, usize)>,
    budget: usize,
}

impl<'a> Search<'a> {
    pub fn run(target: Target<'a>, roots: Vec<Object>) -> Option<Variable> {
        let queue = roots.into_iter().map(|root| (root, 0)).collect();
        let seen = FxHashSet::default();
        let mut search =
            Search { target, memory: target.memory?, queue, seen, indexed: None, budget: BUDGET };
        while let Some((object, distance)) = search.queue.pop_front() {
            if search.indexed.as_ref().is_some_and(|(_, found_at)| distance > *found_at) {
                break;
            }
            if let Some(offset) = search.offset_in(&object) {
                let found = target.within(object.path, object.of, offset);
                return Some(found).filter(|found| !matches!(&*found.name, "" | "*"));
            }
            if distance < MAX_POINTERS {
                search.follow(&object, 0, distance + 1, MAX_NESTING);
            }
        }
        search.indexed.map(|(variable, _)| variable)
    }

    fn offset_in(&self, object: &Object) -> Option<u64> {
        let Storage::Memory(start) = object.storage else { return None };
        let offset = self.target.address.checked_sub(start)?;
        let in_flexible_array = || {
            let last = object.of.members(&|_, _| None).pop().filter(|last| last.of.size().is_none())?;
            let Shape::Array { element, .. } = last.of.shape() else { return None };
            let block = self.memory.block(Addr(start)).map(|block| block.end.0.wrapping_sub(start));
            Some(offset < block.or_else(|| Some(Sequence::on_heap(start, &element, self.memory)?.bytes))?)
        };
        (offset < object.of.size()? || in_flexible_array() == Some(true)).then_some(offset)
    }

    /// Queues what the pointers in `part` lead to. It lies `offset` bytes into its storage.
    fn follow(&mut self, part: &Object, offset: u64, distance: usize, nesting: usize) {
        if self.budget == 0 || nesting == 0 {
            return;
        }
        self.budget -= 1;
        let Object { path, of, storage } = part;
        let inner = |path, of| Object { path, of, storage: storage.clone() };
        match of.shape() {
            Shape::Pointer { target: Some(target), is_reference } => {
                let Some(address) = storage.integer(offset, 8, self.memory).filter(|&address| address != 0)
                else {
                    return;
                };
                if !is_reference && !path.is_this() && !path.is_closed() && !of.is_rust_reference() {
                    self.try_as_array(path, address, &target, distance);
                }
                self.enqueue(
                    if is_reference { path.clone() } else { path.dereference() },
                    target,
                    address,
                    distance,
                );
            }
            Shape::Array { element, lengths } if !matches!(element.shape(), Shape::Scalar) => {
                let (Some(size), &[Some(length)]) = (element.size(), &lengths[..]) else { return };
                for index in 0..length.min(MAX_ELEMENTS) {
                    let at = offset.wrapping_add(index.wrapping_mul(size));
                    self.follow(&inner(path.element(index), element.clone()), at, distance, nesting - 1);
                }
            }
            // A lock is better known by its own name than by that of its guard.
            Shape::Record if of.is_guard() && (self.target.size == 0 || !of.is_rust()) => {}
            Shape::Record if of.is_lock() && !of.is_rust() => {}
            Shape::Record => {
                if let Some(sequence) = Sequence::of(of, storage, offset, self.memory) {
                    return self.enqueue_elements(path, &sequence, distance);
                }
                let memory = self.memory;
                for member in of.members(&|at, size| storage.integer(offset.wrapping_add(at), size, memory)) {
                    if !matches!(member.of.shape(), Shape::Scalar) {
                        let at = offset.wrapping_add(member.offset);
                        self.follow(&inner(path.member(of, &member), member.of), at, distance, nesting - 1);
                    }
                }
            }
            _ => {}
        }
    }

    fn try_as_array(&mut self, path: &Path, address: u64, element: &Type, distance: usize) {
        let Some(sequence) =
            Sequence::on_heap(address, element, self.memory).filter(|_| !element.is_open_ended())
        else {
            return;
        };
        let is_known_block = self.memory.block(Addr(address)).is_some();
        match self.index_in(&sequence) {
            Some((index, offset)) if index > 0 && self.indexed.is_none() => {
                self.indexed = Some((self.name_element(path, &sequence, index, offset), distance));
            }
            // A chunk header is too weak evidence to follow the pointers in later elements.
            None if is_known_block && Some(sequence.bytes) > element.size() => {
                self.enqueue_elements(path, &sequence, distance);
            }
            _ => {}
        }
    }

    /// The element that holds the target, and the offset within it.
    fn index_in(&self, sequence: &Sequence) -> Option<(u64, u64)> {
        let offset =
            self.target.address.checked_sub(sequence.start).filter(|&offset| offset < sequence.bytes)?;
        let size = sequence.element.size()?;
        Some((offset.checked_div(size)?, offset % size))
    }

    fn name_element(&self, path: &Path, sequence: &Sequence, index: u64, offset: u64) -> Variable {
        self.target.within(path.element(index), sequence.element.clone(), offset)
    }

    fn enqueue_elements(&mut self, path: &Path, sequence: &Sequence, distance: usize) {
        let Some(size) = sequence.element.size().filter(|&size| size > 0) else { return };
        let indices = match self.index_in(sequence) {
            Some((index, _)) => index..index + 1,
            None if matches!(sequence.element.shape(), Shape::Scalar) => return,
            None => 0..MAX_ELEMENTS.min(sequence.bytes / size),
        };
        for index in indices {
            self.enqueue(
                path.element(index),
                sequence.element.clone(),
                sequence.start.wrapping_add(index * size),
                distance,
            );
        }
    }

    fn enqueue(&mut self, path: Path, of: Type, address: u64, distance: usize) {
        if self.seen.len() < BUDGET && self.seen.insert((address, of.identity())) {
            self.queue.push_back((Object { path, of, storage: Storage::Memory(address) }, distance));
        }
    }
}

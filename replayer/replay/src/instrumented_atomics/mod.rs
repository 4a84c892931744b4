//! Marks: the atomic operations of a program that `racewit cc` built, with their memory orders.
//!
//! Such a program makes each atomic operation by calling a [`Stub`]. The stubs lie in a section of
//! their own, one to a slot, and each slot ends with bytes that say what its stub does, so stripping
//! the symbols loses nothing.
//!
//! A stub is a leaf function. If no other thread runs between its entry and its return, it takes no
//! backward branch, and so the recorder never preempts it before its access. It accesses the object
//! with one instruction, except that `fetch_and` and its like, and updates of 16 bytes, load it first.
//! After a load stub returns, clang repeats the load inline and discards the value.

mod library;

use racewit_format::Addr;
use racewit_machine::{Access, Cpu, Memory, span};
use racewit_symbols::AddressSpace;
use serde::{Deserialize, Serialize};

pub use library::assembly;

const SLOT: usize = 64;
/// Begins the description at the end of a slot.
const MAGIC: [u8; 4] = *b"mark";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    Load,
    Store,
    /// An exchange, or a `fetch_add` or its like.
    Update,
    CompareExchange,
    Fence,
}

/// `consume` counts as `Acquire`, as it does for the compilers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryOrder {
    Relaxed,
    Acquire,
    Release,
    AcqRel,
    SeqCst,
}

impl MemoryOrder {
    /// From `__ATOMIC_RELAXED` and its like. gcc keeps flags in the higher bits.
    fn of(argument: u64) -> MemoryOrder {
        match argument as u8 {
            0 => MemoryOrder::Relaxed,
            1 | 2 => MemoryOrder::Acquire,
            3 => MemoryOrder::Release,
            4 => MemoryOrder::AcqRel,
            _ => MemoryOrder::SeqCst,
        }
    }

    pub fn acquires(self) -> bool {
        !matches!(self, MemoryOrder::Relaxed | MemoryOrder::Release)
    }

    pub fn releases(self) -> bool {
        !matches!(self, MemoryOrder::Relaxed | MemoryOrder::Acquire)
    }
}

/// The operation that a thread is about to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub operation: Operation,
    /// Null for a fence, whose size is 0.
    pub address: Addr,
    pub size: u8,
    pub order: MemoryOrder,
    /// The same as `order`, except in a compare-exchange.
    pub failure_order: MemoryOrder,
    /// What a compare-exchange expects. None fails spuriously.
    pub expected: Option<u128>,
}

impl Mark {
    /// The operation as it goes if it is made now: a compare-exchange is an update or a load.
    pub fn resolved(self, memory: &Memory) -> Mark {
        match self.operation {
            Operation::CompareExchange if integer(memory, self.address, self.size) == self.expected => {
                Mark { operation: Operation::Update, ..self }
            }
            Operation::CompareExchange => {
                Mark { operation: Operation::Load, order: self.failure_order, ..self }
            }
            _ => self,
        }
    }

    pub fn access(self) -> Option<Access> {
        (self.operation != Operation::Fence).then(|| Access {
            range: span(self.address, self.size.into()),
            reads: self.operation != Operation::Store,
            writes: self.operation != Operation::Load,
        })
    }
}

fn integer(memory: &Memory, address: Addr, size: u8) -> Option<u128> {
    let mut bytes = [0; 16];
    memory.read(address, bytes.get_mut(..size.into())?).ok()?;
    Some(u128::from_le_bytes(bytes))
}

/// What one stub does, and where its arguments are. The first is the object's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stub {
    pub operation: Operation,
    pub size: u8,
    /// The index of the argument that is the order. A failure order follows it.
    pub order: u8,
    /// The second argument of a compare-exchange points at the expected value.
    pub by_reference: bool,
}

impl Stub {
    fn description(self) -> Vec<u8> {
        [MAGIC, [self.operation as u8, self.size, self.order, self.by_reference.into()]].concat()
    }

    fn described_by(slot: &[u8]) -> Option<Stub> {
        use Operation::*;
        let (rest, &[operation, size, order, by_reference]) = slot.split_last_chunk()?;
        let operation = *[Load, Store, Update, CompareExchange, Fence].get(usize::from(operation))?;
        let is_valid =
            rest.ends_with(&MAGIC) && size <= 16 && order < 6 && (size == 0) == (operation == Fence);
        is_valid.then_some(Stub { operation, size, order, by_reference: by_reference != 0 })
    }

    /// Reads the arguments of a thread that stands at the stub's entry.
    pub fn decode(self, cpu: &Cpu, memory: &Memory) -> Mark {
        let order_in = |index: u8| {
            MemoryOrder::of(match index {
                ..6 => cpu.argument(index.into()),
                _ => memory.get(cpu.stack_pointer() + 8).unwrap_or(u64::MAX),
            })
        };
        let compares = self.operation == Operation::CompareExchange;
        let expected = || match self.by_reference {
            true => integer(memory, Addr(cpu.argument(1)), self.size),
            false => {
                let both = u128::from(cpu.argument(2)) << 64 | u128::from(cpu.argument(1));
                Some(both & u128::MAX >> (128 - 8 * u32::from(self.size)))
            }
        };
        Mark {
            operation: self.operation,
            address: if self.size == 0 { Addr::NULL } else { Addr(cpu.argument(0)) },
            size: self.size,
            order: order_in(self.order),
            failure_order: order_in(self.order + u8::from(compares)),
            expected: compares.then(expected).flatten(),
        }
    }
}

/// The entry points of the stubs in the module at `within`: none unless `racewit cc` linked it.
/// [`AddressSpace::is_mark_stub`] tells the code behind them.
pub fn stubs(space: &AddressSpace, within: Addr) -> Vec<(Addr, Stub)> {
    let Some((start, code)) = space.mark_stubs(within) else { return Vec::new() };
    let slots = (0..).step_by(SLOT).zip(code.as_chunks::<SLOT>().0);
    slots.filter_map(|(offset, slot)| Some((start + offset, Stub::described_by(slot)?))).collect()
}

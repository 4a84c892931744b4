//! Evaluates DWARF expressions: where a variable is, or a caller's register.

use gimli::{AttributeValue, Encoding, EvaluationResult, Expression, Location, Piece, Value};

use super::{Die, Reader, Unit};
use crate::Memory;

/// Real expressions have a few dozen operations and no loops.
const MAX_OPERATIONS: u32 = 1000;
/// Aggregates that the optimiser scatters over registers are small.
const MAX_SCATTERED: usize = 256;

/// What an expression may ask about one frame.
#[derive(Clone, Copy, Default)]
pub struct Machine<'a> {
    /// By DWARF register number.
    pub registers: &'a [Option<u64>],
    pub memory: Option<&'a dyn Memory>,
    pub cfa: Option<u64>,
    pub frame_base: Option<u64>,
    pub bias: u64,
}

impl Machine<'_> {
    fn register(&self, register: gimli::Register) -> Option<u64> {
        *self.registers.get(usize::from(register.0))?
    }
}

#[derive(Clone, Debug)]
pub enum Storage {
    Memory(u64),
    /// Pieces of a value that lives in registers or nowhere, by their offsets within it.
    Scattered(Vec<(u64, Fragment)>),
}

#[derive(Clone, Copy, Debug)]
pub enum Fragment {
    Word { word: u64, size: u64 },
    Memory { address: u64, size: u64 },
}

impl Storage {
    /// The integer of `size` bytes at `offset` within the value.
    pub fn integer(&self, offset: u64, size: usize, memory: &dyn Memory) -> Option<u64> {
        match self {
            Storage::Memory(address) => memory.integer(address.wrapping_add(offset), size),
            Storage::Scattered(pieces) => pieces.iter().find_map(|&(start, fragment)| match fragment {
                Fragment::Word { word, .. } if start == offset && (1..=8).contains(&size) => {
                    Some(word & (u64::MAX >> (64 - 8 * size)))
                }
                Fragment::Memory { address, size: length } if offset.wrapping_sub(start) < length => {
                    memory.integer(address.wrapping_add(offset.wrapping_sub(start)), size)
                }
                _ => None,
            }),
        }
    }

    /// The address or the value, for an expression that computes one.
    pub fn word(&self) -> Option<u64> {
        match self {
            Storage::Memory(address) => Some(*address),
            Storage::Scattered(pieces) => match pieces.first()? {
                (0, Fragment::Word { word, .. }) => Some(*word),
                _ => None,
            },
        }
    }
}

/// `initial` starts on the stack. `unit` resolves indexed addresses.
pub fn evaluate(
    expression: Expression<Reader>,
    encoding: Encoding,
    unit: Option<&Unit>,
    machine: Machine,
    initial: Option<u64>,
) -> Option<Storage> {
    let mut evaluation = expression.evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(value) = initial {
        evaluation.set_initial_value(value);
    }
    let mut step = evaluation.evaluate();
    loop {
        step = match step.ok()? {
            EvaluationResult::Complete => return storage(&evaluation.result(), machine),
            EvaluationResult::RequiresMemory { address, size, .. } => {
                evaluation.resume_with_memory(Value::Generic(machine.memory?.integer(address, size.into())?))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(machine.register(register)?))
            }
            EvaluationResult::RequiresFrameBase => evaluation.resume_with_frame_base(machine.frame_base?),
            EvaluationResult::RequiresCallFrameCfa => evaluation.resume_with_call_frame_cfa(machine.cfa?),
            EvaluationResult::RequiresRelocatedAddress(address) => {
                evaluation.resume_with_relocated_address(address.wrapping_add(machine.bias))
            }
            EvaluationResult::RequiresIndexedAddress { index, relocate } => {
                let address = unit?.raw().address(index).ok()?;
                evaluation.resume_with_indexed_address(address.wrapping_add(if relocate {
                    machine.bias
                } else {
                    0
                }))
            }
            _ => return None,
        };
    }
}

fn storage(pieces: &[Piece<Reader>], machine: Machine) -> Option<Storage> {
    if let [Piece { location: Location::Address { address }, size_in_bits: None, .. }] = pieces {
        return Some(Storage::Memory(*address));
    }
    let mut offset = 0u64;
    let mut fragments = Vec::new();
    for piece in pieces.iter().take(MAX_SCATTERED) {
        let bits = piece.size_in_bits.unwrap_or(64);
        if bits % 8 != 0 || piece.bit_offset.is_some_and(|offset| offset != 0) {
            break;
        }
        let size = bits / 8;
        let word = |word| Fragment::Word { word, size };
        let fragment = match piece.location {
            Location::Register { register } => machine.register(register).map(word),
            Location::Value { value } => value.to_u64(u64::MAX).ok().map(word),
            Location::Address { address } => Some(Fragment::Memory { address, size }),
            _ => None,
        };
        fragments.extend(fragment.map(|fragment| (offset, fragment)));
        offset = offset.checked_add(size)?;
    }
    Some(Storage::Scattered(fragments))
}

impl Die {
    /// Evaluates a location attribute, which may be a list, at `pc`.
    pub fn location(&self, name: gimli::DwAt, pc: u64, machine: Machine) -> Option<Storage> {
        let unit = self.unit.raw();
        let run = |expression| evaluate(expression, unit.encoding(), Some(&self.unit), machine, None);
        match self.attribute(name)? {
            AttributeValue::Exprloc(expression) => run(expression),
            list => (unit.attr_locations(list).ok()??.map_while(Result::ok))
                .filter(|entry| (entry.range.begin..entry.range.end).contains(&pc))
                .find_map(|entry| run(entry.data)),
        }
    }
}

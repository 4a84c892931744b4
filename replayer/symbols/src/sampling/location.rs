//! Where a variable is at one instruction, and its bytes once they have been fetched.

use gimli::{AttributeValue, Expression, Operation, RawLocListEntry};
use racewit_format::Addr;

use super::code::Code;
use crate::dwarf::{Die, Fragment, Machine, Reader, Storage, Unit, evaluate};
use crate::space::Loaded;
use crate::unwind::{FROM_DWARF, RBP, RSP};
use crate::{Memory, Module};

/// The most bytes of a variable that are copied, one for each bit of a mask.
pub const HELD: usize = 64;
/// DWARF's number for xmm0, and how many registers it numbers up to xmm15.
const FIRST_VECTOR: usize = 17;
const REGISTERS: usize = FIRST_VECTOR + 16;

/// A mask of the first `count` bytes.
pub fn bytes_mask(count: u64) -> u64 {
    if count >= HELD as u64 { u64::MAX } else { (1 << count) - 1 }
}

/// A thread's registers.
#[derive(Clone, Copy)]
pub struct Processor<'a> {
    /// In the order of their encoding.
    pub general: &'a [u64; 16],
    pub vectors: &'a [[u8; 32]; 16],
}

impl Processor<'_> {
    /// By DWARF number. Of a vector register, the low half.
    #[inline]
    fn register(&self, number: usize) -> Option<u64> {
        match FROM_DWARF.get(number) {
            Some(index) => Some(self.general[*index]),
            None => self
                .vectors
                .get(number.checked_sub(FIRST_VECTOR)?)?
                .first_chunk()
                .copied()
                .map(u64::from_le_bytes),
        }
    }
}

/// An address as a register and an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackRule {
    pub(super) register: usize,
    pub(super) offset: i64,
}

impl StackRule {
    /// The rule for the frame's address at a function's first instruction, and at a `ret`.
    pub const AT_CALL: StackRule = StackRule { register: RSP, offset: 8 };

    /// The rule for the canonical frame address, which tells one call from all others that are open.
    pub(super) fn at(module: &Module, pc: u64) -> Option<StackRule> {
        let (register, offset) = module.call_frames()?.frame_address(module, pc)?;
        (register < FROM_DWARF.len()).then_some(StackRule { register, offset })
    }

    #[inline]
    pub fn address(&self, processor: Processor) -> Addr {
        Addr(processor.register(self.register).unwrap_or(0).wrapping_add_signed(self.offset))
    }

    fn plus(self, offset: i64) -> StackRule {
        StackRule { offset: self.offset.wrapping_add(offset), ..self }
    }
}

/// A place in a frame.
#[derive(Clone, Copy)]
pub enum Slot {
    FromFrameAddress(i64),
    FromRegister(StackRule),
}

impl Slot {
    pub fn at(self, module: &Module, pc: u64) -> Option<StackRule> {
        match self {
            Slot::FromFrameAddress(offset) => Some(StackRule::at(module, pc)?.plus(offset)),
            Slot::FromRegister(rule) => Some(rule),
        }
    }

    fn frame_base(function: &Die, offset: i64) -> Option<Slot> {
        match operations(&function.attribute(gimli::DW_AT_frame_base)?.exprloc_value()?, &function.unit)[..] {
            [Operation::CallFrameCFA] => Some(Slot::FromFrameAddress(offset)),
            [Operation::Register { register }] => {
                Some(Slot::FromRegister(StackRule { register: register.0.into(), offset }))
            }
            _ => None,
        }
    }

    /// The slot that holds a variable of this size, or the pointer to it, and the slot's own size.
    fn read_by(function: &Die, operations: &[Operation<Reader>], size: u64) -> Option<(Slot, u64)> {
        let slot = match *operations.first()? {
            Operation::FrameOffset { offset } => Slot::frame_base(function, offset)?,
            Operation::RegisterOffset { register, offset, .. } if matches!(register.0.into(), RBP | RSP) => {
                Slot::FromRegister(StackRule { register: register.0.into(), offset })
            }
            _ => return None,
        };
        match operations.get(1) {
            None => Some((slot, size)),
            Some(Operation::Deref { size, .. }) => Some((slot, u64::from(*size))),
            Some(_) => None,
        }
    }
}

fn operations(expression: &Expression<Reader>, unit: &Unit) -> Vec<Operation<Reader>> {
    expression.clone().operations(unit.raw().encoding()).map_while(Result::ok).collect()
}

/// The stack slot in which a parameter is first found, and from which instruction, if a list says.
pub fn first_slot(function: &Die, parameter: &Die) -> Option<((Slot, u64), Option<u64>)> {
    let (expression, from) = match parameter.attribute(gimli::DW_AT_location)? {
        AttributeValue::Exprloc(expression) => (expression, None),
        list => {
            let first = parameter.unit.raw().attr_locations(list).ok()??.next().ok()??;
            (first.data, Some(first.range.begin))
        }
    };
    let size = parameter.declared_type()?.size()?;
    Some((Slot::read_by(function, &operations(&expression, &parameter.unit), size)?, from))
}

/// The expression for `pc`, and whether it comes from a list.
fn expression_at(variable: &Die, pc: u64, at_start: bool) -> Option<(Expression<Reader>, bool)> {
    let list = match variable.attribute(gimli::DW_AT_location)? {
        AttributeValue::Exprloc(expression) => return Some((expression, false)),
        list => list,
    };
    let unit = variable.unit.raw();
    // If the body changes a parameter before any instruction has run, gcc gives the argument an empty range.
    let offset = unit.attr_locations_offset(list.clone()).ok()??;
    let argument = unit.raw_locations(offset).ok()?.map_while(Result::ok).find_map(|entry| match entry {
        RawLocListEntry::BaseAddress { .. } | RawLocListEntry::BaseAddressx { .. } => None,
        RawLocListEntry::OffsetPair { begin, end, data }
        | RawLocListEntry::AddressOrOffsetPair { begin, end, data }
        | RawLocListEntry::StartEnd { begin, end, data } => Some((begin == end).then_some(data)),
        RawLocListEntry::StartLength { length, data, .. }
        | RawLocListEntry::StartxLength { length, data, .. } => Some((length == 0).then_some(data)),
        _ => Some(None),
    });
    let covering = || {
        let mut entries = unit.attr_locations(list).ok()??.map_while(Result::ok);
        Some(entries.find(|entry| (entry.range.begin..entry.range.end).contains(&pc))?.data)
    };
    Some((argument.flatten().filter(|_| at_start).or_else(covering)?, true))
}

#[derive(Clone)]
pub enum Location {
    Missing,
    Constant(u64),
    Register(usize),
    Relative(StackRule),
    Static(u64),
    Computed {
        expression: Expression<Reader>,
        unit: Unit,
        frame: Option<StackRule>,
        base: Option<StackRule>,
        bias: u64,
    },
}

#[derive(Clone)]
pub struct Source {
    location: Location,
    size: u64,
    /// The bytes that have been given a value.
    assigned: u64,
    /// The bytes are wanted after the frame has gone.
    outlives_frame: bool,
}

/// The value of a variable, or where it lies.
#[derive(Clone, Copy)]
pub struct Held(pub(super) Contents);

#[derive(Clone, Copy)]
pub(super) enum Contents {
    Copy { bytes: [u8; HELD], known: u64 },
    At(u64),
}

impl Source {
    pub fn word(location: Location) -> Source {
        Source { location, size: 8, assigned: u64::MAX, outlives_frame: false }
    }

    pub fn of_static(loaded: &Loaded, variable: &Die, size: u64) -> Source {
        let expression = variable.attribute(gimli::DW_AT_location).and_then(|value| value.exprloc_value());
        let location = expression
            .map_or(Location::Missing, |expression| compile(loaded, variable, expression, None, None));
        Source { size, ..Source::word(location) }
    }

    pub fn of(
        loaded: &Loaded,
        function: &Die,
        code: &Code,
        variable: &Die,
        size: u64,
        pc: u64,
        at_entry: bool,
    ) -> Source {
        let module = &loaded.module;
        let source = |location, assigned| Source { location, size, assigned, outlives_frame: at_entry };
        let at_start = at_entry && code.instructions.first().is_some_and(|first| first.ip() == pc);
        let Some((expression, is_listed)) = expression_at(variable, pc, at_start) else {
            return source(variable.constant().map_or(Location::Missing, Location::Constant), u64::MAX);
        };
        let operations = operations(&expression, &variable.unit);
        // What is computed from a register at the entry is a parameter after the body has changed it.
        let is_computed =
            matches!(operations[..], [Operation::RegisterOffset { .. }, .., Operation::StackValue]);
        if at_entry && is_computed {
            return source(Location::Missing, u64::MAX);
        }
        let frame = StackRule::at(module, pc);
        let is_callers = |slot: Slot| {
            slot.at(module, pc)
                .zip(frame)
                .is_some_and(|(slot, frame)| slot.register == frame.register && slot.offset >= frame.offset)
        };
        // A list says from where on a slot holds the variable. Otherwise the code has to.
        let assigned = match Slot::read_by(function, &operations, size)
            .filter(|(slot, _)| !is_listed && !is_callers(*slot))
        {
            Some((slot, size)) if operations.len() == 1 => code.assigned(module, slot, size, pc),
            Some((slot, size))
                if code.assigned(module, slot, size, pc) & bytes_mask(size) != bytes_mask(size) =>
            {
                0
            }
            _ => u64::MAX,
        };
        let base = Slot::frame_base(function, 0).and_then(|base| base.at(module, pc));
        source(compile(loaded, variable, expression, frame, base), assigned)
    }

    /// Whether the variable has been given a value, even if that cannot be read.
    pub fn has_begun(&self) -> bool {
        self.assigned != 0
    }

    pub fn is_static(&self) -> bool {
        matches!(self.location, Location::Static(_))
    }

    #[inline]
    pub fn fetch(&self, processor: Processor, memory: &dyn Memory) -> Held {
        let (mut bytes, mut known) = ([0; HELD], 0);
        let mut put = |offset: u64, fragment: Fragment| {
            let (Fragment::Word { size, .. } | Fragment::Memory { size, .. }) = fragment;
            let room = bytes.get_mut(offset as usize..).unwrap_or_default();
            let size = size.min(room.len() as u64) as usize;
            let size = match fragment {
                Fragment::Word { word, .. } => {
                    room[..size.min(8)].copy_from_slice(&word.to_le_bytes()[..size.min(8)]);
                    size.min(8)
                }
                Fragment::Memory { address, .. } if memory.read(Addr(address), &mut room[..size]) => size,
                Fragment::Memory { .. } => 0,
            };
            known |= bytes_mask(size as u64).checked_shl(offset as u32).unwrap_or(0);
        };
        let address = match &self.location {
            Location::Static(address) => return Held(Contents::At(*address)),
            Location::Relative(rule) => Some(rule.address(processor).0),
            Location::Missing => None,
            Location::Constant(word) => {
                put(0, Fragment::Word { word: *word, size: 8 });
                None
            }
            Location::Register(number) => {
                processor
                    .register(*number)
                    .into_iter()
                    .for_each(|word| put(0, Fragment::Word { word, size: 8 }));
                None
            }
            Location::Computed { expression, unit, frame, base, bias } => {
                let registers: [_; REGISTERS] = std::array::from_fn(|number| processor.register(number));
                let [cfa, frame_base] = [frame, base].map(|rule| rule.map(|rule| rule.address(processor).0));
                let machine =
                    Machine { registers: &registers, memory: Some(memory), cfa, frame_base, bias: *bias };
                match evaluate(expression.clone(), unit.raw().encoding(), Some(unit), machine, None) {
                    Some(Storage::Memory(address)) => Some(address),
                    Some(Storage::Scattered(pieces)) => {
                        pieces.into_iter().for_each(|(offset, fragment)| put(offset, fragment));
                        None
                    }
                    None => None,
                }
            }
        };
        match address {
            Some(address) if self.size > HELD as u64 && self.assigned == u64::MAX && !self.outlives_frame => {
                return Held(Contents::At(address));
            }
            Some(address) => put(0, Fragment::Memory { address, size: self.size }),
            None => {}
        }
        Held(Contents::Copy { bytes, known: known & self.assigned })
    }
}

/// All but a few expressions are one operation, which needs no evaluator.
fn compile(
    loaded: &Loaded,
    variable: &Die,
    expression: Expression<Reader>,
    frame: Option<StackRule>,
    base: Option<StackRule>,
) -> Location {
    let (unit, bias) = (variable.unit.clone(), loaded.bias);
    let fixed = Machine { bias, ..Machine::default() };
    match operations(&expression, &unit)[..] {
        [] => Location::Missing,
        [Operation::Register { register }] => Location::Register(register.0.into()),
        [Operation::FrameOffset { offset }] => {
            base.map_or(Location::Missing, |base| Location::Relative(base.plus(offset)))
        }
        [Operation::RegisterOffset { register, offset, .. }]
            if usize::from(register.0) < FROM_DWARF.len() =>
        {
            Location::Relative(StackRule { register: register.0.into(), offset })
        }
        _ => match evaluate(expression.clone(), unit.raw().encoding(), Some(&unit), fixed, None) {
            Some(Storage::Memory(address)) => Location::Static(address),
            _ => Location::Computed { expression, unit, frame, base, bias },
        },
    }
}

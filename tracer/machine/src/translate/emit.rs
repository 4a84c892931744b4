//! A small assembler for the fixed sequences that translation adds. None of them touches the flags
//! unless it says so.

use std::mem::offset_of;

use iced_x86::{Code, Encoder, Instruction, MemoryOperand, Register};

use crate::arena::Context;

/// A field of the context, by its offset in the arena.
#[derive(Clone, Copy)]
pub struct Slot(usize);

impl Slot {
    pub const BASE: Slot = Slot(0);
    pub const RAX: Slot = Slot(offset_of!(Context, cpu.general));
    pub const BUDGET: Slot = Slot(offset_of!(Context, budget));
    pub const TARGET: Slot = Slot(offset_of!(Context, target));
    pub const LOG_CURSOR: Slot = Slot(offset_of!(Context, log_cursor));
    pub const FS_BASE: Slot = Slot(offset_of!(Context, cpu.fs_base));
    pub const CELL_VALUE: Slot = Slot(offset_of!(Context, cell_value));
    pub const STOPS_AT_ATOMICS: Slot = Slot(offset_of!(Context, stops_at_atomics));
    pub const HOST_PC: Slot = Slot(offset_of!(Context, host_pc));
    pub const EXIT: Slot = Slot(offset_of!(Context, exit));
    pub const LEAVE: Slot = Slot(offset_of!(Context, leave));

    /// Returns the start and the end of the watched range with this index.
    pub const fn watched(index: usize) -> [Slot; 2] {
        let start = offset_of!(Context, watched) + 16 * index;
        [Slot(start), Slot(start + 8)]
    }

    pub const fn for_plane(size_log2: usize, writes: bool) -> Slot {
        Slot(offset_of!(Context, planes) + 16 * size_log2 + 8 * writes as usize)
    }

    pub const fn for_uncached_address_bits(size_log2: usize) -> Slot {
        Slot(offset_of!(Context, uncached_address_bits) + 8 * size_log2)
    }

    pub const fn spill(index: usize) -> Slot {
        Slot(offset_of!(Context, spills) + 8 * index)
    }
}

/// A displacement that is still to be filled in, by its offset in the arena.
#[derive(Clone, Copy, Debug)]
pub struct Rel32(pub u32);

#[derive(Clone, Copy)]
pub struct Rel8(pub u32);

impl Rel32 {
    pub fn bytes_for(self, target: u32) -> [u8; 4] {
        target.wrapping_sub(self.0 + 4).to_le_bytes()
    }
}

/// The low four bits of a conditional jump's opcode.
#[derive(Clone, Copy)]
pub struct Condition(pub u8);

impl Condition {
    pub const ABOVE_OR_EQUAL: Condition = Condition(3);
    pub const ZERO: Condition = Condition(4);
    pub const NOT_ZERO: Condition = Condition(5);
    pub const BELOW_OR_EQUAL: Condition = Condition(6);

    pub fn inverse(self) -> Condition {
        Condition(self.0 ^ 1)
    }
}

pub struct Emitter {
    /// The arena offset of the first byte.
    pub origin: u32,
    pub code: Vec<u8>,
    encoder: Encoder,
}

impl Emitter {
    pub fn new(origin: u32) -> Emitter {
        Emitter { origin, code: Vec::with_capacity(1024), encoder: Encoder::new(64) }
    }

    pub fn here(&self) -> u32 {
        self.origin + self.code.len() as u32
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.code.extend_from_slice(bytes);
    }

    /// Encodes an instruction that does not depend on its own address.
    pub fn encode(&mut self, instruction: &Instruction) {
        self.encoder.set_buffer(std::mem::take(&mut self.code));
        let result = self.encoder.encode(instruction, 0);
        self.code = self.encoder.take_buffer();
        result.expect("a decoded instruction encodes");
    }

    pub fn with_memory(&mut self, code: Code, register: Register, memory: MemoryOperand) {
        self.encode(&Instruction::with2(code, register, memory).expect("the operands fit the opcode"));
    }

    /// `opcode` with `field` in ModRM and a slot as the operand, and then `immediate`.
    fn on_slot(&mut self, rex: u8, opcode: u8, field: usize, slot: Slot, immediate: &[u8]) {
        self.bytes(&[rex | (field as u8 >> 3) << 2, opcode, (field as u8 & 7) << 3 | 5]);
        let end = self.here() + 4 + immediate.len() as u32;
        self.bytes(&(slot.0 as u32).wrapping_sub(end).to_le_bytes());
        self.bytes(immediate);
    }

    /// `opcode` with `field` in ModRM and `[base + displacement]` as the operand.
    fn on_base(&mut self, rex: u8, opcode: u8, field: usize, base: Register, displacement: i32) {
        let (field, base) = (field as u8, base.number() as u8);
        let short = i8::try_from(displacement).is_ok();
        let mode = if short { 0x40 } else { 0x80 };
        self.bytes(&[rex | (field >> 3) << 2 | base >> 3, opcode, mode | (field & 7) << 3 | base & 7]);
        if base & 7 == 4 {
            self.bytes(&[0x24]);
        }
        self.bytes(&displacement.to_le_bytes()[..if short { 1 } else { 4 }]);
    }

    pub fn store(&mut self, slot: Slot, register: Register) {
        self.on_slot(0x48, 0x89, register.number(), slot, &[]);
    }

    pub fn load(&mut self, register: Register, slot: Slot) {
        self.on_slot(0x48, 0x8b, register.number(), slot, &[]);
    }

    pub fn address_of(&mut self, register: Register, slot: Slot) {
        self.on_slot(0x48, 0x8d, register.number(), slot, &[]);
    }

    pub fn store_u32(&mut self, slot: Slot, value: u32) {
        self.on_slot(0x40, 0xc7, 0, slot, &value.to_le_bytes());
    }

    pub fn jump_through(&mut self, slot: Slot) {
        self.on_slot(0x40, 0xff, 4, slot, &[]);
    }

    /// Sets every status flag but CF.
    pub fn decrement(&mut self, slot: Slot) {
        self.on_slot(0x48, 0xff, 1, slot, &[]);
    }

    /// Sets the status flags.
    pub fn compare(&mut self, register: Register, slot: Slot) {
        self.on_slot(0x48, 0x3b, register.number(), slot, &[]);
    }

    /// Sets the status flags.
    pub fn add_slot(&mut self, register: Register, slot: Slot) {
        self.on_slot(0x48, 0x03, register.number(), slot, &[]);
    }

    /// Sets the status flags.
    pub fn test_slot(&mut self, register: Register, slot: Slot) {
        self.on_slot(0x48, 0x85, register.number(), slot, &[]);
    }

    /// `opcode` with `field` in ModRM, on a register and a byte.
    fn on_register(&mut self, rex: u8, opcode: u8, field: u8, register: Register, immediate: u8) {
        let number = register.number() as u8;
        self.bytes(&[rex | number >> 3, opcode, 0xc0 | field << 3 | number & 7, immediate]);
    }

    /// Sets the status flags.
    pub fn shift_left(&mut self, register: Register, bits: u8) {
        self.on_register(0x48, 0xc1, 4, register, bits);
    }

    /// Sets the status flags.
    pub fn compare_u16_at(&mut self, base: Register, displacement: i32, register: Register) {
        self.bytes(&[0x66]);
        self.on_base(0x40, 0x39, register.number(), base, displacement);
    }

    pub fn flags_to_rax(&mut self) {
        self.bytes(&[0x9f, 0x0f, 0x90, 0xc0]); // lahf; seto al
    }

    /// Sets the status flags.
    pub fn flags_from_rax(&mut self) {
        self.bytes(&[0x04, 0x7f, 0x9e]); // add al, 0x7f; sahf
    }

    pub fn load_at(&mut self, register: Register, base: Register, displacement: i32) {
        self.on_base(0x48, 0x8b, register.number(), base, displacement);
    }

    pub fn add(&mut self, register: Register, amount: i32) {
        self.on_base(0x48, 0x8d, register.number(), register, amount);
    }

    pub fn store_at(&mut self, base: Register, displacement: i32, register: Register) {
        self.on_base(0x48, 0x89, register.number(), base, displacement);
    }

    pub fn store_u32_at(&mut self, base: Register, displacement: i32, value: u32) {
        self.on_base(0x40, 0xc7, 0, base, displacement);
        self.bytes(&value.to_le_bytes());
    }

    /// Stores eight bytes at `[rsp + displacement]`, in one piece so that a later load is quick.
    pub fn store_on_stack(&mut self, displacement: i32, value: u64) {
        match i32::try_from(value) {
            Ok(value) => {
                self.on_base(0x48, 0xc7, 0, Register::RSP, displacement);
                self.bytes(&value.to_le_bytes());
            }
            Err(_) => {
                self.with_constant(value, |code| code.store_at(Register::RSP, displacement, Register::RAX))
            }
        }
    }

    /// Emits `body` with `value` in RAX. It must not fault.
    pub fn with_constant(&mut self, value: u64, body: impl FnOnce(&mut Emitter)) {
        self.store(Slot::spill(2), Register::RAX);
        self.constant(Register::RAX, value);
        body(self);
        self.load(Register::RAX, Slot::spill(2));
    }

    pub fn constant(&mut self, register: Register, value: u64) {
        let (number, wide) = (register.number() as u8, u32::try_from(value).is_err());
        self.bytes(&[0x40 | u8::from(wide) << 3 | number >> 3, 0xb8 | number & 7]);
        self.bytes(&value.to_le_bytes()[..if wide { 8 } else { 4 }]);
    }

    fn rel32(&mut self, opcode: &[u8]) -> Rel32 {
        self.bytes(opcode);
        self.bytes(&[0; 4]);
        Rel32(self.here() - 4)
    }

    pub fn jump(&mut self) -> Rel32 {
        self.rel32(&[0xe9])
    }

    pub fn call(&mut self) -> Rel32 {
        self.rel32(&[0xe8])
    }

    pub fn jump_if(&mut self, condition: Condition) -> Rel32 {
        self.rel32(&[0x0f, 0x80 | condition.0])
    }

    /// A forward jump of at most 127 bytes.
    pub fn short(&mut self, opcode: &[u8]) -> Rel8 {
        self.bytes(opcode);
        self.bytes(&[0]);
        Rel8(self.here() - 1)
    }

    pub fn short_jump(&mut self) -> Rel8 {
        self.short(&[0xeb])
    }

    pub fn short_jump_if(&mut self, condition: Condition) -> Rel8 {
        self.short(&[0x70 | condition.0])
    }

    pub fn jump_if_rcx_zero(&mut self) -> Rel8 {
        self.short(&[0xe3])
    }

    pub fn land(&mut self, jump: Rel8) {
        let distance = i8::try_from(self.here() - jump.0 - 1).expect("a short jump is short");
        self.code[(jump.0 - self.origin) as usize] = distance as u8;
    }

    pub fn aim(&mut self, jump: Rel32, target: u32) {
        self.code[(jump.0 - self.origin) as usize..][..4].copy_from_slice(&jump.bytes_for(target));
    }

    pub fn jump_to(&mut self, target: u32) {
        let jump = self.jump();
        self.aim(jump, target);
    }
}

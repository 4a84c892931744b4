//! Reads a region of guest code, and tells what kind each instruction is.

use iced_x86::{
    Code, Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, Mnemonic, Register, RflagsBits,
};
use racewit_format::Addr;

use crate::memory::Memory;

pub const LONGEST_INSTRUCTION: u64 = 15;

/// An instruction that the machine's user has to carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    Syscall,
    Cpuid,
    /// `rdtsc`, or `rdtscp` if it also reads the processor's number.
    Timestamp {
        with_cpu: bool,
    },
    /// `rdrand` or `rdseed`, into this many bytes of the register with this number.
    Random {
        register: u8,
        size: u8,
    },
    Pause,
    Breakpoint,
    Unsupported(Mnemonic),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Runs as it is, apart from its memory operand.
    Plain,
    /// Never completes.
    Faults,
    Jump,
    Branch,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    Trap(Trap),
    /// Saves or describes processor state in ways that would show the host's.
    Emulated,
    Invalid,
    /// Runs off the end of executable memory.
    Truncated,
}

impl Class {
    pub fn falls_through(self) -> bool {
        matches!(self, Class::Plain | Class::Branch | Class::Call | Class::IndirectCall)
    }
}

pub fn decode_one(memory: &Memory, pc: Addr) -> (Instruction, Class) {
    next(&mut Decoder::with_ip(64, memory.fetch(pc, LONGEST_INSTRUCTION), pc.0, DecoderOptions::NONE))
}

pub fn next(decoder: &mut Decoder<'_>) -> (Instruction, Class) {
    let instruction = decoder.decode();
    let class = match decoder.last_error() {
        DecoderError::None => classify(&instruction),
        DecoderError::NoMoreBytes => Class::Truncated,
        _ => Class::Invalid,
    };
    (instruction, class)
}

fn classify(instruction: &Instruction) -> Class {
    use Mnemonic::*;
    let unsupported = Class::Trap(Trap::Unsupported(instruction.mnemonic()));
    if instruction.segment_prefix() == Register::GS || instruction.op0_register().is_segment_register() {
        return unsupported;
    }
    match instruction.mnemonic() {
        Syscall => return Class::Trap(Trap::Syscall),
        Cpuid => return Class::Trap(Trap::Cpuid),
        Rdtsc | Rdtscp => return Class::Trap(Trap::Timestamp { with_cpu: instruction.mnemonic() == Rdtscp }),
        Rdrand | Rdseed => {
            let register = instruction.op0_register();
            let (register, size) = (register.full_register().number() as u8, register.size() as u8);
            return Class::Trap(Trap::Random { register, size });
        }
        Pause => return Class::Trap(Trap::Pause),
        Int3 => return Class::Trap(Trap::Breakpoint),
        Xgetbv | Xsave | Xsave64 | Xsavec | Xsavec64 | Xsaveopt | Xsaveopt64 | Xrstor | Xrstor64 | Fxsave
        | Fxsave64 | Rdfsbase | Wrfsbase | Rdpid => return Class::Emulated,
        Rdgsbase | Wrgsbase | Wrpkru | Rdpmc | Rdpru | Lfs | Lgs | Lss | Lsl => return unsupported,
        Hlt | Ud0 | Ud1 | Ud2 => return Class::Faults,
        _ => {}
    }
    match (instruction.flow_control(), instruction.code()) {
        (FlowControl::Next, _) => Class::Plain,
        (FlowControl::ConditionalBranch, _) => Class::Branch,
        (_, Code::Jmp_rel8_64 | Code::Jmp_rel32_64) => Class::Jump,
        (_, Code::Call_rel32_64) => Class::Call,
        (_, Code::Jmp_rm64) => Class::IndirectJump,
        (_, Code::Call_rm64) => Class::IndirectCall,
        (_, Code::Retnq | Code::Retnq_imm16) => Class::Return,
        _ => unsupported,
    }
}

/// The status flags that `dec` changes, in iced's encoding.
pub const COUNTER_FLAGS: u32 =
    RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::PF;

pub const STATUS_FLAGS: u32 = COUNTER_FLAGS | RflagsBits::CF;

/// The flags among `wanted` that the code at `pc` overwrites before it reads them, as far as a short
/// look shows. `read` is told of each instruction that the answer depends on.
pub fn dead_flags(memory: &Memory, mut pc: Addr, wanted: u32, mut read: impl FnMut(&Instruction)) -> u32 {
    const LOOK_AHEAD: usize = 40;
    let (mut dead, mut open, mut seen) = (0, wanted, 0);
    'jumps: loop {
        let mut decoder = Decoder::with_ip(64, memory.fetch(pc, 256), pc.0, DecoderOptions::NONE);
        while open != 0 && seen < LOOK_AHEAD {
            seen += 1;
            let (instruction, class) = next(&mut decoder);
            if !matches!(class, Class::Plain | Class::Jump | Class::Call) {
                break;
            }
            read(&instruction);
            open &= !instruction.rflags_read();
            dead |= open & overwritten(&instruction);
            open &= !dead;
            if class != Class::Plain {
                pc = Addr(instruction.near_branch_target());
                continue 'jumps;
            }
        }
        return dead;
    }
}

fn overwritten(instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    // A shift by zero and a repeat of zero leave the flags alone.
    let shifts =
        matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd);
    let by_register = shifts && instruction.op_register(instruction.op_count() - 1) == Register::CL;
    if by_register || instruction.is_string_instruction() {
        return 0;
    }
    // Some processors keep a flag that the manual calls undefined, as after `imul`. They do set AF
    // and OF wherever they set the flags of a result.
    let defined = instruction.rflags_modified() & !instruction.rflags_undefined();
    let result = RflagsBits::SF | RflagsBits::ZF | RflagsBits::PF;
    if defined & result == result { instruction.rflags_modified() } else { defined }
}

//! Where one instruction takes tainted bits.
//!
//! The processor is asked: the instruction runs once as it is and once with those bits inverted. That
//! is exact for whatever only moves or masks bits, shuffles included. Arithmetic can swallow a change,
//! as a maximum does, so it also taints all that its operands could reach.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};
use racewit_format::Addr;
use racewit_machine::{Cpu, Exit, Machine, span};
use smallvec::SmallVec;

use super::Used;
use super::taint::{Bits, NONE, Taint, bytes_of};

/// Parts of the names of vector instructions whose results do not stay in their operands' lanes.
const REARRANGING: &str =
    "mov shuf unpck perm blend insert extr insr align broadcast pack psll psrl psra cvt hadd hsub zero";

pub struct Flow<'i> {
    instruction: &'i Instruction,
    info: &'i InstructionInfo,
    loads: Option<Range<Addr>>,
    stores: Option<Range<Addr>>,
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

impl<'i> Flow<'i> {
    pub fn new(instruction: &'i Instruction, info: &'i InstructionInfo, cpu: &Cpu) -> Flow<'i> {
        let value = |register: Register, _, _| match register {
            Register::FS => Some(cpu.fs_base),
            _ if register.is_gpr() => Some(cpu.general[register.full_register().number()]),
            _ => Some(0),
        };
        let range = |wanted: fn(OpAccess) -> bool| {
            let used = info.used_memory().iter().find(|used| wanted(used.access()))?;
            Some(span(Addr(used.virtual_address(0, value)?), used.memory_size().size() as u64))
        };
        let loads = range(|access| !matches!(access, OpAccess::Write | OpAccess::CondWrite));
        Flow { instruction, info, loads, stores: range(writes) }
    }

    /// Whether the instruction does no more than put all of `bytes`, and nothing else, in a register.
    pub fn copies_all(&self, bytes: &Range<Addr>) -> bool {
        use Mnemonic::*;
        self.loads.as_ref() == Some(bytes)
            && matches!(
                self.instruction.mnemonic(),
                Mov | Movzx | Movsx | Movsxd | Movss | Movsd | Vmovss | Vmovsd
            )
    }

    /// Whether it only saves a register on the stack. Anything less than a whole vector that the
    /// user's code stores there may be one of its variables.
    pub fn saves_register(&self, by_user: bool) -> bool {
        let is_save = |size| !by_user || size >= 16 || self.instruction.mnemonic() == Mnemonic::Push;
        let mut stores = self.info.used_memory().iter().filter(|used| writes(used.access()));
        stores.any(|used| used.base() == Register::RSP && is_save(used.memory_size().size()))
    }

    /// The tainted bits of all that the instruction reads, laid over each other, and those of them
    /// that are tainted in several operands.
    fn sources(&self, taint: &mut Taint) -> (Bits, Bits) {
        let (mut any, mut several) = (self.loads.as_ref().map_or(NONE, |range| taint.in_memory(range)), NONE);
        for used in self.info.used_registers().iter().filter(|used| used.access() != OpAccess::Write) {
            for (index, own) in taint.in_register(used.register()).into_iter().enumerate() {
                several[index] |= any[index] & own;
                any[index] |= own;
            }
        }
        (any, several)
    }

    fn reads_tainted_flags(&self, taint: &Taint) -> bool {
        taint.flags && self.instruction.rflags_read() != 0
    }

    pub fn is_fed(&self, taint: &mut Taint) -> bool {
        // A string instruction has no size to look up, so it is taken to copy what there is.
        let copies_string = self.instruction.is_string_instruction() && !taint.memory.is_empty();
        !self.instruction.is_save_restore_instruction()
            && (copies_string || self.reads_tainted_flags(taint) || self.sources(taint).0 != NONE)
    }

    /// Follows an instruction that reads nothing tainted.
    pub fn overwrite(&self, taint: &mut Taint) {
        if self.instruction.is_save_restore_instruction() {
            match self.info.op0_access() {
                OpAccess::Read => taint.vector = std::mem::take(&mut taint.saved_vectors),
                _ => taint.saved_vectors = taint.vector,
            }
            return;
        }
        for used in self.info.used_registers().iter().filter(|used| writes(used.access())) {
            taint.register(used.register()).into_iter().for_each(|bits| bits.fill(0));
        }
        if let Some(range) = &self.stores {
            taint.memory.retain(|address, _| !range.contains(address));
        }
        taint.flags &= self.instruction.rflags_modified() == 0;
    }

    /// Follows an instruction that reads tainted bits. If it `saves`, its store is no use of them.
    pub fn carry(&self, machine: &mut Machine, taint: &mut Taint, saves: bool) -> Result<(), Used> {
        let addresses = self.info.used_memory().iter().flat_map(|used| [used.base(), used.index()]);
        if self.instruction.flow_control() != FlowControl::Next
            || self.instruction.is_string_instruction()
            || addresses.into_iter().any(|register| taint.in_register(register) != NONE)
        {
            return Err(Used);
        }
        let ((sources, shared), by_flags) = (self.sources(taint), self.reads_tainted_flags(taint));
        let loaded = self.loads.as_ref().map_or(NONE, |range| taint.in_memory(range));
        let masked_out = self.is_test_of_other_bits(machine.cpu(), taint, loaded);
        let (plain, stored) = self.try_out(machine, &Taint::default(), NONE)?;
        let (inverted, stored_instead) = self.try_out(machine, taint, loaded)?;
        taint.set_to_difference(&plain, &inverted);

        let reach = if by_flags { [0xff; 32] } else { self.reach(sources, shared) };
        let mut changes = false;
        for used in self.info.used_registers().iter().filter(|used| writes(used.access())) {
            let is_stack = used.register() == Register::RSP;
            let bits = taint.register(used.register()).ok_or(Used)?;
            if !is_stack {
                bits.iter_mut().zip(reach).for_each(|(bits, reached)| *bits |= reached);
            }
            changes |= bits.iter().any(|bits| *bits != 0);
        }
        if let Some(range) = &self.stores {
            for (index, address) in bytes_of(range).take(stored.len()).enumerate() {
                match stored[index] ^ stored_instead[index] | reach[index] {
                    0 => _ = taint.memory.remove(&address),
                    bits if saves => _ = taint.memory.insert(address, bits),
                    _ => return Err(Used),
                }
            }
        }
        if self.instruction.rflags_modified() != 0 {
            taint.flags = match self.instruction.mnemonic() {
                Mnemonic::And | Mnemonic::Andn => changes,
                _ if self.is_vector() => sources[..self.operand_size()].iter().any(|bits| *bits != 0),
                _ => !masked_out,
            };
        }
        Ok(())
    }

    /// Whether this is a `test` against a mask that leaves out the tainted bits.
    fn is_test_of_other_bits(&self, cpu: &Cpu, taint: &mut Taint, loaded: Bits) -> bool {
        let instruction = self.instruction;
        let low = |bits: Bits| u64::from_le_bytes(bits.as_chunks().0[0]);
        // The tainted bits of an operand, and the bits that may be set in it.
        let mut operand = |index| match instruction.op_kind(index) {
            OpKind::Register => {
                let register = instruction.op_register(index);
                let shift = if (Register::AH..=Register::BH).contains(&register) { 8 } else { 0 };
                let bits = low(taint.in_register(register));
                (bits, bits | cpu.general[register.full_register().number()] >> shift)
            }
            OpKind::Memory => (low(loaded), u64::MAX),
            _ => (0, instruction.immediate(index)),
        };
        instruction.mnemonic() == Mnemonic::Test && {
            let [(one, one_set), (other, other_set)] = [operand(0), operand(1)];
            one & other_set | other & one_set == 0
        }
    }

    /// Runs the instruction with some bits inverted and undoes it. Gives the registers that it leaves
    /// and the bytes that it stores.
    fn try_out(&self, machine: &mut Machine, taint: &Taint, loaded: Bits) -> Result<(Cpu, Bits), Used> {
        let read = |machine: &Machine, range: &Range<Addr>| {
            let mut bytes = NONE;
            let into = bytes.get_mut(..(range.end - range.start) as usize).ok_or(Used)?;
            machine.memory.read(range.start, into).map(|()| bytes).map_err(|_| Used)
        };
        let write = |machine: &mut Machine, range: &Range<Addr>, bytes: &Bits| {
            machine.memory.put(range.start, &bytes[..(range.end - range.start) as usize]).map_err(|_| Used)
        };
        let loads = self.loads.as_ref().filter(|_| loaded != NONE);
        let mut originals = SmallVec::<[_; 2]>::new();
        for range in loads.into_iter().chain(&self.stores) {
            originals.push((range, read(machine, range)?));
        }
        if let Some(range) = loads {
            write(machine, range, &std::array::from_fn(|index| originals[0].1[index] ^ loaded[index]))?;
        }
        let before = machine.save_cpu();
        taint.invert(machine.cpu_mut());
        let exit = machine.step();
        let after = machine.save_cpu();
        let stored = self.stores.as_ref().map_or(Ok(NONE), |range| read(machine, range));
        machine.load_cpu(&before);
        originals.iter().try_for_each(|(range, bytes)| write(machine, range, bytes))?;
        if matches!(exit, Exit::Paused) { Ok((after, stored?)) } else { Err(Used) }
    }

    fn is_vector(&self) -> bool {
        self.info.used_registers().iter().any(|used| used.register().is_vector_register())
    }

    /// How many bytes of each vector operand count.
    fn operand_size(&self) -> usize {
        match self.instruction.memory_size().size() {
            size @ 1..=32 => size,
            _ => size_of::<Bits>(),
        }
    }

    /// The bits of the result that may depend on `sources`, although inverting them changes nothing.
    fn reach(&self, sources: Bits, shared: Bits) -> Bits {
        use Mnemonic::*;
        let mnemonic = self.instruction.mnemonic();
        let mut reach = NONE;
        match mnemonic {
            Or | Xor | Por | Pxor | Orps | Xorps | Orpd | Xorpd | Vpor | Vpxor | Vorps | Vxorps | Vorpd
            | Vxorpd => return sources,
            _ if self.is_vector() => {
                let name = format!("{mnemonic:?}").to_ascii_lowercase();
                if name.contains("and") || name.contains("blendv") {
                    return shared;
                }
                if !REARRANGING.split(' ').any(|part| name.contains(part)) {
                    let lane = self.instruction.memory_size().element_size().max(1);
                    for (reach, source) in
                        reach.chunks_mut(lane).zip(sources[..self.operand_size()].chunks(lane))
                    {
                        reach.fill(if source.iter().any(|bits| *bits != 0) { 0xff } else { 0 });
                    }
                }
            }
            And | Andn => return shared,
            Mov | Movzx | Movsx | Movsxd | Movbe | Xchg | Push | Pop | Cbw | Cwde | Cdqe | Cdq | Cqo
            | Not | Shl | Shr | Sar | Shlx | Shrx | Sarx | Shld | Shrd | Rol | Ror | Rorx | Bswap | Bextr
            | Bzhi | Pext | Pdep => {}
            // A conditional move whose condition is not tainted.
            _ if self.instruction.rflags_read() != 0 && self.instruction.rflags_modified() == 0 => {}
            // Carries only go upwards.
            Add | Sub | Inc | Dec | Neg | Lea | Imul
                if self.instruction.op_count() > 1 || mnemonic != Imul =>
            {
                let bits = u64::from_le_bytes(sources.as_chunks().0[0]);
                reach[..8].copy_from_slice(&(bits | bits.wrapping_neg()).to_le_bytes());
            }
            _ => reach.fill(0xff),
        }
        reach
    }
}

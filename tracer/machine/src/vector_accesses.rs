//! The bytes that masked vector instructions, gathers and scatters access, which depend on vector registers.

use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

use iced_x86::{Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};
use racewit_format::Addr;
use smallvec::SmallVec;

use crate::cpu::{Cpu, LEGACY_SIZE, WIDE_SIZE};
use crate::effects::Access;
use crate::memory::span;

/// The `xsave` components of AVX-512: mask registers, the upper halves of ZMM0 to ZMM15, and ZMM16 to ZMM31.
const MASK_COMPONENT: usize = 5;
const UPPER_HALF_COMPONENT: usize = 6;
const HIGH_REGISTER_COMPONENT: usize = 7;

/// The offset of each component in this processor's standard `xsave` area.
static COMPONENT_OFFSETS: LazyLock<[usize; 8]> =
    LazyLock::new(|| std::array::from_fn(|component| __cpuid_count(0xd, component as u32).ebx as usize));

pub fn is_masked(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq | Maskmovdqu | Vmaskmovdqu
    ) || instruction.is_vsib()
        || instruction.op_mask() != Register::None
            && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

pub struct VectorRegisters<'a> {
    pub cpu: &'a Cpu,
    pub wide_state: &'a [u8; WIDE_SIZE],
}

impl VectorRegisters<'_> {
    /// Copies register `index` of an AVX-512 component, unless the component is in its initial state of all zeros.
    fn copy_wide_register(&self, component: usize, index: usize, target: &mut [u8]) {
        if self.wide_state[LEGACY_SIZE] >> component & 1 != 0 {
            target.copy_from_slice(
                &self.wide_state[COMPONENT_OFFSETS[component] + index * target.len()..][..target.len()],
            );
        }
    }

    /// Returns element `index` of a vector register, whose elements have `size` bytes.
    fn get_element(&self, register: Register, index: usize, size: usize) -> u64 {
        let (mut vector, mut element) = ([0; 64], [0; 8]);
        match self.cpu.ymm.get(register.number()) {
            Some(lower_half) => {
                vector[..32].copy_from_slice(lower_half);
                self.copy_wide_register(UPPER_HALF_COMPONENT, register.number(), &mut vector[32..]);
            }
            None => self.copy_wide_register(HIGH_REGISTER_COMPONENT, register.number() - 16, &mut vector),
        }
        element[..size].copy_from_slice(&vector[index * size..][..size]);
        u64::from_le_bytes(element)
    }

    /// Returns a bit for each of the first `count` elements that the instruction's mask selects.
    fn get_mask(&self, instruction: &Instruction, count: usize, element_size: usize) -> u64 {
        if instruction.op_mask() != Register::None {
            let mut mask = [0; 8];
            self.copy_wide_register(MASK_COMPONENT, instruction.op_mask().number(), &mut mask);
            return u64::from_le_bytes(mask) & (u64::MAX >> (64 - count));
        }
        let is_last_operand = instruction.is_vsib()
            || instruction.op0_kind() != OpKind::Register && instruction.op0_kind() != OpKind::Memory;
        let register = instruction.op_register(if is_last_operand { 2 } else { 1 });
        (0..count)
            .map(|index| self.get_element(register, index, element_size) >> (8 * element_size - 1) << index)
            .sum()
    }

    /// Returns the accesses of an instruction for which [`is_masked`] holds. Adjacent elements form one access.
    pub fn list_accesses(&self, instruction: &Instruction, info: &InstructionInfo) -> SmallVec<[Access; 2]> {
        use Mnemonic::*;
        let mut accesses = SmallVec::<[Access; 2]>::new();
        let Some(memory) = info.used_memory().iter().find(|memory| memory.access() != OpAccess::NoMemAccess)
        else {
            return accesses;
        };
        let writes = matches!(memory.access(), OpAccess::Write | OpAccess::CondWrite);
        let mut size = match instruction.mnemonic() {
            Maskmovdqu | Vmaskmovdqu => 1,
            _ => memory.memory_size().element_size().max(1),
        };
        let mut count = match memory.vsib_size() {
            0 => (memory.memory_size().size() / size).max(1),
            index_size => {
                let data = instruction.op_register(u32::from(writes));
                (memory.index().size() / index_size as usize).min(data.size() / size)
            }
        };
        let mut mask = self.get_mask(instruction, count, size);
        if matches!(
            instruction.mnemonic(),
            Vcompressps
                | Vcompresspd
                | Vpcompressb
                | Vpcompressw
                | Vpcompressd
                | Vpcompressq
                | Vexpandps
                | Vexpandpd
                | Vpexpandb
                | Vpexpandw
                | Vpexpandd
                | Vpexpandq
        ) {
            mask = u64::MAX.unbounded_shr(64 - mask.count_ones());
        } else if !writes && !instruction.is_vsib() && !maps_mask_to_memory(instruction) {
            (size, count, mask) = (memory.memory_size().size(), 1, 1);
        }
        let get_register = |register: Register, index: usize, size: usize| match register {
            Register::FS => Some(self.cpu.fs_base),
            _ if register.is_gpr() => Some(self.cpu.general[register.full_register().number()]),
            _ if register.is_vector_register() => Some(self.get_element(register, index, size)),
            _ => Some(0),
        };
        for index in (0..count).filter(|index| mask >> index & 1 != 0) {
            let (element, offset) = if instruction.is_vsib() { (index, 0) } else { (0, index * size) };
            let Some(address) = memory.try_virtual_address(element, get_register) else { continue };
            let range = span(Addr(address) + offset as u64, size as u64);
            match accesses.last_mut() {
                Some(last) if last.range.end == range.start => last.range.end = range.end,
                _ => accesses.push(Access { range, reads: !writes, writes }),
            }
        }
        accesses
    }
}

/// Returns whether bit i of a load's mask stands for element i in memory. It does not in a broadcast, nor in an
/// instruction that rearranges its elements; these count as reading all of their operand.
fn maps_mask_to_memory(instruction: &Instruction) -> bool {
    const REARRANGING_STEMS: [&str; 11] =
        ["perm", "shuf", "unpck", "pack", "align", "insert", "broadcast", "dup", "conflict", "pmadd", "sad"];
    instruction.op_mask() == Register::None || {
        let name = format!("{:?}", instruction.mnemonic());
        !instruction.is_broadcast() && !REARRANGING_STEMS.iter().any(|stem| name.contains(stem))
    }
}

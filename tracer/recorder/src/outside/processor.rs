//! The processor's own inputs: `cpuid`, the timestamp counter and random numbers.

use std::arch::x86_64::__cpuid_count;

use racewit_guest::Call;
use racewit_guest::calls::Instruction;
use racewit_machine::XSAVE_SIZE;
use racewit_machine::host::{self, Request};
use zerocopy::IntoBytes;

use super::Reply;

pub(super) fn execute(instruction: Instruction, call: &Call) -> Reply {
    match instruction {
        Instruction::Cpuid => {
            (0, Some(cpuid(call.arguments[0] as u32, call.arguments[1] as u32).as_bytes().to_vec()))
        }
        Instruction::Timestamp => (host::timestamp() as i64, None),
        _ => (i64::from_le_bytes(random()), None),
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut request = Request::new(libc::SYS_getrandom, [0, N as u64, 0, 0, 0, 0]);
    request.arguments[0] = request.attach(vec![0; N]).1;
    request.execute();
    std::array::from_fn(|index| request.buffer(0)[index])
}

pub fn cpu_vendor() -> String {
    let [_, first, third, second] = cpuid(0, 0);
    String::from_utf8_lossy([first, second, third].as_bytes()).into()
}

/// The processor's answer, less every feature beyond x86-64-v3, so that a witness runs elsewhere.
fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    let bits = |bits: &[u32]| bits.iter().map(|bit| 1 << bit).sum::<u32>();
    let kept = match (leaf, subleaf) {
        // SSE3, SSSE3, FMA, CX16, SSE4.1, SSE4.2, MOVBE, POPCNT, XSAVE, OSXSAVE, AVX, F16C, hypervisor
        (1, _) => [!0, !0, bits(&[0, 9, 12, 13, 19, 20, 22, 23, 26, 27, 28, 29, 31]), !0],
        // BMI1, AVX2, BMI2, and two hints that string instructions are fast
        (7, 0) => [0, bits(&[3, 5, 8, 9]), 0, bits(&[4])],
        (0xd, 0) => return [0b111, XSAVE_SIZE as u32, XSAVE_SIZE as u32, 0],
        (0xd, 2) => return [256, 576, 0, 0],
        // LAHF, LZCNT, PREFETCHW and topology; everything in EDX but 3DNow!
        (0x8000_0001, _) => [!0, !0, bits(&[0, 1, 5, 8, 22]), !bits(&[30, 31])],
        (0x8000_0008, _) => [!0, 0, !0, 0],
        // Names, caches, frequencies and topology
        (0 | 2 | 4 | 0xb | 0x15 | 0x16 | 0x1f | 0x8000_0000..=0x8000_0007 | 0x8000_001d | 0x8000_001e, _) => {
            [!0; 4]
        }
        _ => return [0; 4],
    };
    let real = __cpuid_count(leaf, subleaf);
    [real.eax & kept[0], real.ebx & kept[1], real.ecx & kept[2], real.edx & kept[3]]
}

//! A thread's registers, and their layout in memory as `xsave` writes it.

use racewit_format::{Addr, Position};

/// The general registers, in the order of their encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Reg { Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15 }

impl Reg {
    /// Those that a call leaves as they were.
    pub const PRESERVED: [Reg; 7] = [Reg::Rbx, Reg::Rsp, Reg::Rbp, Reg::R12, Reg::R13, Reg::R14, Reg::R15];
}

/// The `fxsave` area: x87 and SSE state.
pub const LEGACY_SIZE: usize = 512;
/// The `xsave` area of the state that the guest is told of: x87, SSE and AVX.
pub const XSAVE_SIZE: usize = 832;
/// The end of the AVX-512 state in a standard `xsave` area, on any processor.
pub(crate) const WIDE_SIZE: usize = 2688;
pub(crate) const DEFAULT_MXCSR: u32 = 0x1f80;
/// The flags that a program can change: the six status flags, DF and ID.
pub const USER_FLAGS: u64 = 0x20_0cd5;

const X87_SIZE: usize = 160;
const YMM_HIGH_OFFSET: usize = 576;

#[derive(Clone)]
#[repr(C, align(32))]
pub struct Cpu {
    pub ymm: [[u8; 32]; 16],
    pub general: [u64; 16],
    /// Status flags that the code at `pc` never reads hold any value.
    pub flags: u64,
    pub pc: Addr,
    /// Backward and indirect transfers so far, with signal entries and returns.
    pub count: u64,
    pub fs_base: u64,
    pub mxcsr: u32,
    /// The start of the `fxsave` area. The live thread's is in the processor.
    pub x87: [u8; X87_SIZE],
    /// The AVX-512 state, for programs that use it without asking `cpuid`.
    pub wide: Option<Box<[u8; WIDE_SIZE]>>,
    /// The probe that has been reported and must not fire again.
    pub probed: Option<Position>,
}

impl Default for Cpu {
    fn default() -> Cpu {
        let mut x87 = [0; X87_SIZE];
        x87[..2].copy_from_slice(&0x37f_u16.to_le_bytes());
        Cpu {
            ymm: [[0; 32]; 16],
            general: [0; 16],
            flags: 0,
            pc: Addr::NULL,
            count: 0,
            fs_base: 0,
            mxcsr: DEFAULT_MXCSR,
            x87,
            wide: None,
            probed: None,
        }
    }
}

impl std::ops::Index<Reg> for Cpu {
    type Output = u64;

    #[inline]
    fn index(&self, reg: Reg) -> &u64 {
        &self.general[reg as usize]
    }
}

impl std::ops::IndexMut<Reg> for Cpu {
    #[inline]
    fn index_mut(&mut self, reg: Reg) -> &mut u64 {
        &mut self.general[reg as usize]
    }
}

impl Cpu {
    #[inline]
    pub fn position(&self) -> Position {
        Position { count: self.count, pc: self.pc }
    }

    #[inline]
    pub fn stack_pointer(&self) -> Addr {
        Addr(self[Reg::Rsp])
    }

    /// The `index`th integer argument, at the entry of a function.
    #[inline]
    pub fn argument(&self, index: usize) -> u64 {
        self[[Reg::Rdi, Reg::Rsi, Reg::Rdx, Reg::Rcx, Reg::R8, Reg::R9][index]]
    }

    /// A hash of the general registers and `pc`. It is part of the trace format.
    pub fn checksum(&self) -> u32 {
        self.hash(&self.general)
    }

    /// The same of [`Reg::PRESERVED`], which seldom hold anything that a program does not use.
    pub fn preserved_checksum(&self) -> u32 {
        self.hash(&Reg::PRESERVED.map(|register| self[register]))
    }

    #[inline]
    fn hash(&self, values: &[u64]) -> u32 {
        let mix = |hash: u64, value: &u64| (hash.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (values.iter().fold(self.pc.0, mix) >> 32) as u32
    }

    /// Makes a probe at the present position fire again.
    pub fn forget_probe(&mut self) {
        self.probed = None;
    }

    /// The floating-point and vector state as a standard `xsave` area.
    pub fn vector_image(&self) -> [u8; XSAVE_SIZE] {
        let mut image = [0; XSAVE_SIZE];
        image[..X87_SIZE].copy_from_slice(&self.x87);
        image[24..28].copy_from_slice(&self.mxcsr.to_le_bytes());
        image[28..32].copy_from_slice(&0xffff_u32.to_le_bytes());
        image[LEGACY_SIZE] = 0b111;
        for (index, ymm) in self.ymm.iter().enumerate() {
            image[X87_SIZE + 16 * index..][..16].copy_from_slice(&ymm[..16]);
            image[YMM_HIGH_OFFSET + 16 * index..][..16].copy_from_slice(&ymm[16..]);
        }
        image
    }

    /// Loads the `components` (x87, SSE, AVX as bits 0 to 2) as `xrstor` does.
    pub fn set_vector_image(&mut self, image: &[u8; XSAVE_SIZE], components: u8) {
        let initial = Cpu::default().vector_image();
        let source = |bit: u8| if image[LEGACY_SIZE] & bit != 0 { image } else { &initial };
        if components & 1 != 0 {
            self.x87.copy_from_slice(&source(1)[..X87_SIZE]);
        }
        if components & 6 != 0 {
            self.mxcsr = u16::from_le_bytes([image[24], image[25]]).into();
        }
        for (bit, offset, half) in [(2, X87_SIZE, 0..16), (4, YMM_HIGH_OFFSET, 16..32)] {
            if components & bit != 0 {
                for (ymm, bytes) in self.ymm.iter_mut().zip(source(bit)[offset..].chunks(16)) {
                    ymm[half.clone()].copy_from_slice(bytes);
                }
            }
        }
    }

    /// Takes the AVX-512 state of `other`, for which a signal frame has no room.
    pub fn copy_wide_state(&mut self, other: &Cpu) {
        self.wide.clone_from(&other.wide);
    }

    pub fn has_wide_state(&self) -> bool {
        self.wide.is_some()
    }
}

//! The one mapping that translated code can reach, and the switch between host and guest.
//!
//! ```text
//! | context | jump table | return table | code ... | access log ... | guard page |
//! ```
//!
//! Code reaches the context relative to RIP, and the tables relative to the host's FS base, which
//! saves a register in every lookup.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Error;
use crate::cpu::{Cpu, DEFAULT_MXCSR, LEGACY_SIZE, WIDE_SIZE};

/// A prime, so that probes at regular distances seldom share a range.
const WATCH_COUNT: usize = 61;

/// Returns the index of the range for which a watching probe at `pc` fires.
pub fn get_watch_index(pc: racewit_format::Addr) -> usize {
    pc.0 as usize % WATCH_COUNT
}

pub const TABLE_ENTRIES: usize = 1 << 16;
const TABLES: usize = 1 << 16;
pub const CODE: usize = TABLES + 2 * 8 * TABLE_ENTRIES;
pub const LOG: usize = CODE + (512 << 20);
/// Room for 16,000 accesses between two counted transfers, on average over a slice.
const SIZE: usize = LOG + (256 << 20);
/// The most transfers that run between two readings of the access log.
pub const LOG_SLICE: u64 = 2048;

/// In RFLAGS: the six status flags, and the two that are always set in user mode.
const STATUS_FLAGS: u32 = 0x8d5;
const CONSTANT_FLAGS: u32 = 0x202;

/// The arena's address while a machine exists, for the fault handler.
pub static BASE: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Table {
    Jumps,
    Returns,
}

#[repr(C, align(64))]
pub struct Context {
    pub cpu: Cpu,
    /// Counted transfers left before the guest must stop.
    pub budget: u64,
    /// The guest target of the indirect transfer under way.
    pub target: u64,
    /// Guest registers that translated code has borrowed.
    pub spills: [u64; 3],
    pub log_cursor: u64,
    /// What a checked access compares its shadow cell with, and then stores there.
    pub cell_value: u64,
    /// The addresses of the shadow planes for reads and writes, by the base-2 logarithm of the access size.
    pub planes: [[u64; 2]; 4],
    /// By the same index: the bits that are clear in every address that has a cell.
    pub uncached_address_bits: [u64; 4],
    /// The host address at which to enter translated code; after a fault, where it happened.
    pub host_pc: u64,
    /// Which way out the guest took.
    pub exit: u32,
    pub fault: RawFault,
    /// The addresses of [`leave`] and of the stubs that begin the code area.
    pub leave: u64,
    pub leave_stub: u64,
    pub enter_stub: u64,
    /// The half-open ranges that watching probes fire for, by [`get_watch_index`].
    pub watched: [[u64; 2]; WATCH_COUNT],
    /// 0 while the probes of locked instructions let them pass.
    pub stops_at_atomics: u64,
    host_rsp: u64,
    host_mxcsr: u32,
    pub wide_in_use: bool,
    wide: Aligned<WIDE_SIZE>,
}

#[derive(Clone, Copy, Default)]
pub struct RawFault {
    pub signal: i32,
    pub code: i32,
    pub address: u64,
    pub error: u64,
}

#[repr(C, align(64))]
struct Aligned<const N: usize>([u8; N]);

pub struct Arena {
    base: NonNull<u8>,
    /// The distance from the host's FS base to the arena.
    from_fs: i32,
    gs_base: u64,
}

impl Arena {
    pub fn new() -> Result<Arena, Error> {
        const HWCAP2_FSGSBASE: u64 = 2;
        // SAFETY: `getauxval` only reads the auxiliary vector.
        if unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE == 0
            || !is_x86_feature_detected!("avx")
        {
            return Err(Error::OldHost);
        }
        let fs_base: usize;
        // SAFETY: the kernel has enabled the instruction, as checked above.
        unsafe { asm!("rdfsbase {}", out(reg) fs_base, options(nomem, nostack)) };
        // The arena outlives each machine, so the first placement, near the thread's TLS, is kept.
        static MAPPED: AtomicUsize = AtomicUsize::new(0);
        if MAPPED.load(Ordering::Relaxed) == 0 {
            MAPPED.store(map()?, Ordering::Relaxed);
        }
        let base = MAPPED.load(Ordering::Relaxed);
        let from_fs = i32::try_from(base.wrapping_sub(fs_base) as isize).map_err(|_| Error::Placement)?;
        from_fs.checked_add(CODE as i32).ok_or(Error::Placement)?;
        assert_eq!(BASE.swap(base, Ordering::SeqCst), 0, "a process holds one machine at a time");
        let context = Context {
            cpu: Cpu::default(),
            budget: 0,
            target: 0,
            spills: [0; 3],
            log_cursor: (base + LOG) as u64,
            cell_value: 0,
            planes: [[0; 2]; 4],
            uncached_address_bits: [0, 1, 3, 7]
                .map(|alignment_bits| !(crate::WINDOW.end.0 - 1) | alignment_bits),
            host_pc: 0,
            exit: 0,
            fault: RawFault::default(),
            leave: leave as *const () as u64,
            leave_stub: 0,
            enter_stub: 0,
            watched: [[0; 2]; WATCH_COUNT],
            stops_at_atomics: 1,
            host_rsp: 0,
            host_mxcsr: DEFAULT_MXCSR,
            wide_in_use: false,
            wide: Aligned([0; WIDE_SIZE]),
        };
        // SAFETY: the mapping is writable and page-aligned, and the swap above made it ours alone.
        unsafe { (base as *mut Context).write(context) };
        let base = NonNull::new(base as *mut u8).ok_or(Error::Placement)?;
        Ok(Arena { base, from_fs, gs_base: u64::MAX })
    }

    #[inline]
    pub fn base(&self) -> u64 {
        self.base.as_ptr() as u64
    }

    #[inline]
    pub fn context(&self) -> &Context {
        // SAFETY: `new` put a context there, and the guest only runs while `self` is borrowed mutably.
        unsafe { self.base.cast().as_ref() }
    }

    #[inline]
    pub fn context_mut(&mut self) -> &mut Context {
        // SAFETY: as in `context`.
        unsafe { self.base.cast().as_mut() }
    }

    fn table_offset(table: Table) -> usize {
        TABLES + table as usize * 8 * TABLE_ENTRIES
    }

    pub fn table_from_fs(&self, table: Table) -> i32 {
        self.from_fs + Self::table_offset(table) as i32
    }

    pub fn table(&mut self, table: Table) -> &mut [u64; TABLE_ENTRIES] {
        // SAFETY: the table lies within the mapping, is aligned, and any bits are a valid `u64`.
        unsafe { self.base.add(Self::table_offset(table)).cast().as_mut() }
    }

    pub fn write_code(&mut self, offset: u32, code: &[u8]) {
        assert!(offset as usize >= CODE && offset as usize + code.len() <= LOG);
        // SAFETY: the range lies within the code area, which no reference covers.
        unsafe {
            self.base.add(offset as usize).copy_from_nonoverlapping(NonNull::from(code).cast(), code.len())
        };
    }

    /// Returns the entries logged since the last call.
    #[inline]
    pub fn take_log(&mut self) -> &[u64] {
        let start = self.base() + LOG as u64;
        let end = std::mem::replace(&mut self.context_mut().log_cursor, start);
        // SAFETY: translated code only moves the cursor over entries that it has written.
        unsafe { std::slice::from_raw_parts(start as *const u64, (end - start) as usize / 8) }
    }

    /// Runs translated code from `host_pc` until it takes an exit.
    ///
    /// It jumps there and back, and is inlined, so that a loop around it makes no return that the guest's
    /// calls would have the processor mispredict, nor the other way round.
    #[inline(always)]
    pub fn enter(&mut self, host_pc: u64) {
        let fs_base = self.context().cpu.fs_base;
        if self.gs_base != fs_base {
            self.gs_base = fs_base;
            // SAFETY: the host does not use GS. The base is made canonical, so this cannot fault.
            unsafe { asm!("wrgsbase {}", in(reg) (fs_base << 17) >> 17, options(nomem, nostack)) };
        }
        self.context_mut().host_pc = host_pc;
        // SAFETY: `host_pc` is translated code, which keeps to the crate's ground rules and comes
        // back through `leave`.
        unsafe {
            asm!(
                "lea rax, [rip + 2f]",
                "push rax",
                "jmp {enter}",
                "2:",
                enter = sym enter,
                in("rdi") self.base.as_ptr(),
                clobber_abi("sysv64"),
            )
        }
    }

    /// The live thread's whole state.
    pub fn save_cpu(&self) -> Cpu {
        let context = self.context();
        let mut cpu = context.cpu.clone();
        let mut area = Aligned([0; LEGACY_SIZE]);
        // SAFETY: the area is aligned and large enough.
        unsafe { asm!("fxsave64 [{}]", in(reg) &raw mut area, options(nostack)) };
        // Bytes 6 to 32 hold the host address of the last x87 instruction, and MXCSR.
        cpu.x87[..6].copy_from_slice(&area.0[..6]);
        cpu.x87[6..32].fill(0);
        cpu.x87[32..].copy_from_slice(&area.0[32..160]);
        cpu.wide = context.wide_in_use.then(|| Box::new(context.wide.0));
        cpu
    }

    /// Returns the live thread's AVX-512 state as a standard `xsave` area.
    pub fn get_wide_state(&self) -> &[u8; WIDE_SIZE] {
        &self.context().wide.0
    }

    pub fn load_cpu(&mut self, cpu: &Cpu) {
        let context = self.context_mut();
        context.cpu.clone_from(cpu);
        context.wide_in_use |= cpu.wide.is_some();
        match context.cpu.wide.take() {
            Some(wide) => context.wide.0 = *wide,
            None => context.wide.0[LEGACY_SIZE] = 0,
        }
        let mut area = Aligned([0; LEGACY_SIZE]);
        area.0[..160].copy_from_slice(&cpu.x87);
        area.0[24..28].copy_from_slice(&DEFAULT_MXCSR.to_le_bytes());
        // SAFETY: the area is aligned and its MXCSR is the host's. The host never uses x87 state,
        // and the vector registers are declared clobbered.
        unsafe { asm!("fxrstor64 [{}]", in(reg) &raw const area, clobber_abi("sysv64"), options(nostack)) };
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the context is not used again, and nothing borrows the mapping any more.
        unsafe {
            self.base.cast::<Context>().drop_in_place();
            libc::madvise(self.base.as_ptr().cast(), SIZE, libc::MADV_DONTNEED);
        }
        BASE.store(0, Ordering::SeqCst);
    }
}

fn map() -> Result<usize, Error> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let data = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: this makes a fresh mapping and changes protections within it.
    unsafe {
        let base = libc::mmap(std::ptr::null_mut(), SIZE + 4096, data, flags, -1, 0);
        if base == libc::MAP_FAILED
            || libc::mprotect(base.add(CODE), LOG - CODE, data | libc::PROT_EXEC) != 0
            || libc::mprotect(base.add(SIZE), 4096, libc::PROT_NONE) != 0
        {
            return Err(Error::Memory(std::io::Error::last_os_error()));
        }
        Ok(base as usize)
    }
}

/// Saves the host's registers and loads the guest's, except RAX, which the entry stub loads.
#[unsafe(naked)]
unsafe extern "sysv64" fn enter(context: *mut Context) {
    naked_asm!(
        ".irp r, rbx, rbp, r12, r13, r14, r15", "push \\r", ".endr",
        "mov [rdi + {host_rsp}], rsp",
        "mov ecx, [rdi + {mxcsr}]",
        "cmp ecx, [rdi + {host_mxcsr}]",
        "je 2f",
        "ldmxcsr [rdi + {mxcsr}]",
        "2:",
        // Dirty upper halves slow down SSE code on Intel processors, so zero ones are loaded clean.
        "vmovups xmm0, [rdi + 16]",
        ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vorps xmm0, xmm0, [rdi + 32 * \\n + 16]", ".endr",
        "vptest xmm0, xmm0",
        "jnz 3f",
        "vzeroupper",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovups xmm\\n, [rdi + 32 * \\n]", ".endr",
        "jmp 4f",
        "3:",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovups ymm\\n, [rdi + 32 * \\n]", ".endr",
        "4:",
        "cmp byte ptr [rdi + {wide_in_use}], 0",
        "je 5f",
        "mov eax, 0xe0",
        "xor edx, edx",
        "xrstor64 [rdi + {wide}]",
        "5:",
        // Only `popfq` sets the flags other than the status flags, and it is slow.
        "mov eax, [rdi + {flags}]",
        "test eax, {user_flags} & ~{status_flags}",
        "jz 6f",
        "and eax, {user_flags}",
        "push rax",
        "popfq",
        "jmp 7f",
        "6:",
        "bt eax, 11",
        "mov ah, al",
        "setc al",
        "add al, 0x7f",
        "sahf",
        "7:",
        "mov rax, rdi",
        ".set slot, {general} + 8",
        ".irp r, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15",
        "mov \\r, [rax + slot]",
        ".set slot, slot + 8",
        ".endr",
        "jmp [rax + {enter_stub}]",
        host_rsp = const offset_of!(Context, host_rsp),
        host_mxcsr = const offset_of!(Context, host_mxcsr),
        mxcsr = const offset_of!(Context, cpu.mxcsr),
        flags = const offset_of!(Context, cpu.flags),
        general = const offset_of!(Context, cpu.general),
        wide_in_use = const offset_of!(Context, wide_in_use),
        wide = const offset_of!(Context, wide),
        enter_stub = const offset_of!(Context, enter_stub),
        user_flags = const crate::cpu::USER_FLAGS,
        status_flags = const STATUS_FLAGS,
    )
}

/// The reverse of [`enter`], to whose caller it returns. RAX is saved and points to the context.
#[unsafe(naked)]
unsafe extern "sysv64" fn leave() {
    naked_asm!(
        ".set slot, {general} + 8",
        ".irp r, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15",
        "mov [rax + slot], \\r",
        ".set slot, slot + 8",
        ".endr",
        "mov rdi, rax",
        "mov rsp, [rdi + {host_rsp}]",
        "pushfq",
        "pop rcx",
        "mov [rdi + {flags}], rcx",
        "test ecx, ~({status_flags} | {constant_flags})",
        "jz 4f",
        "push {constant_flags}",
        "popfq",
        "4:",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "vmovups [rdi + 32 * \\n], ymm\\n", ".endr",
        "cmp byte ptr [rdi + {wide_in_use}], 0",
        "je 2f",
        "mov eax, 0xe0",
        "xor edx, edx",
        "xsave64 [rdi + {wide}]",
        "2:",
        "vzeroupper",
        "stmxcsr [rdi + {mxcsr}]",
        "mov ecx, [rdi + {mxcsr}]",
        "cmp ecx, [rdi + {host_mxcsr}]",
        "je 3f",
        "ldmxcsr [rdi + {host_mxcsr}]",
        "3:",
        ".irp r, r15, r14, r13, r12, rbp, rbx", "pop \\r", ".endr",
        "pop rax",
        "jmp rax",
        status_flags = const STATUS_FLAGS,
        constant_flags = const CONSTANT_FLAGS,
        host_rsp = const offset_of!(Context, host_rsp),
        host_mxcsr = const offset_of!(Context, host_mxcsr),
        mxcsr = const offset_of!(Context, cpu.mxcsr),
        flags = const offset_of!(Context, cpu.flags),
        general = const offset_of!(Context, cpu.general),
        wide_in_use = const offset_of!(Context, wide_in_use),
        wide = const offset_of!(Context, wide),
    )
}

const _: () = assert!(offset_of!(Context, cpu.ymm) == 0 && size_of::<Context>() <= TABLES);

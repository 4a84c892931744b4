//! Signal frames, laid out as the kernel's `rt_sigframe` on x86-64.

use std::mem::offset_of;

use racewit_format::Addr;
use racewit_machine::Reg::{self, *};
use racewit_machine::{BadAddress, Cpu, Fault, USER_FLAGS, XSAVE_SIZE};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::signals::{Action, AlternateStack, SignalInfo, signal_bit};
use super::{Handled, Reply};
use crate::Guest;

const SAVED: [Reg; 16] = [R8, R9, R10, R11, R12, R13, R14, R15, Rdi, Rsi, Rbp, Rbx, Rdx, Rax, Rcx, Rsp];
const RED_ZONE: u64 = 128;
const SS_AUTODISARM: u64 = 1 << 31;
/// Tell unwinders and debuggers that the floating-point area is an `xsave` area.
const XSTATE_MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    restorer: u64,
    context_flags: u64,
    link: u64,
    stack: AlternateStack,
    general: [u64; 16],
    pc: u64,
    flags: u64,
    selectors: [u16; 4],
    error: u64,
    trap: u64,
    old_mask: u64,
    fault_address: u64,
    vectors: u64,
    reserved: [u64; 8],
    mask: u64,
    info: SignalInfo,
}

const _: () = assert!(size_of::<Frame>() == 440);

impl Guest {
    /// The live thread's alternate stack, as `sigaltstack` reports it.
    pub(super) fn describe_alternate_stack(&mut self) -> AlternateStack {
        let (stack, pointer) = (self.thread().alternate_stack, self.machine.cpu()[Rsp]);
        let state = match stack.size {
            0 => libc::SS_DISABLE,
            size if pointer.wrapping_sub(stack.start).wrapping_sub(1) < size => libc::SS_ONSTACK,
            _ => 0,
        };
        AlternateStack { flags: stack.flags & SS_AUTODISARM | state as u64, ..stack }
    }

    pub(super) fn enter_handler(&mut self, info: SignalInfo, fault: Option<Fault>) {
        let action = self.action(info.signal);
        self.machine.settle_flags();
        let interrupted = self.machine.save_cpu();
        let Ok(frame) = self.push_frame(&interrupted, action, info, fault) else {
            return self.die(self.live, SignalInfo::new(libc::SIGSEGV, libc::SI_KERNEL, 0));
        };
        let mut cpu = Cpu::default();
        (cpu.general, cpu.fs_base, cpu.count) =
            (interrupted.general, interrupted.fs_base, interrupted.count + 1);
        (cpu.pc, cpu[Rsp], cpu[Rax], cpu[Rdi]) = (Addr(action.handler), frame.0, 0, info.signal as u64);
        cpu[Rsi] = frame.0 + offset_of!(Frame, info) as u64;
        cpu[Rdx] = frame.0 + offset_of!(Frame, context_flags) as u64;
        self.machine.load_cpu(&cpu);

        let thread = self.thread();
        thread.interrupted.retain(|(other, _)| *other != frame);
        if interrupted.has_wide_state() {
            thread.interrupted.push((frame, interrupted));
        }
        if thread.alternate_stack.flags & SS_AUTODISARM != 0 {
            thread.alternate_stack = AlternateStack::default();
        }
        let own = if action.has(libc::SA_NODEFER) { 0 } else { signal_bit(info.signal) };
        let mask = thread.mask | action.mask | own;
        self.set_mask(mask);
        if action.has(libc::SA_RESETHAND) {
            self.process.actions[info.signal as usize - 1].handler = 0;
        }
    }

    fn push_frame(
        &mut self,
        cpu: &Cpu,
        action: Action,
        info: SignalInfo,
        fault: Option<Fault>,
    ) -> Result<Addr, BadAddress> {
        const PAGE_FAULT: u64 = 14;
        let stack = self.describe_alternate_stack();
        let switches = action.has(libc::SA_ONSTACK) && stack.flags & !SS_AUTODISARM == 0;
        let top = if switches { Addr(stack.start) + stack.size } else { cpu.stack_pointer() - RED_ZONE };
        let vectors = (top - (XSAVE_SIZE as u64 + 4)).align_down(64);
        let address = (vectors - size_of::<Frame>() as u64).align_down(16) - 8;
        let thread = self.thread();
        let mask = thread.saved_mask.take().unwrap_or(thread.mask);
        let frame = Frame {
            restorer: action.restorer,
            context_flags: 7,
            stack,
            general: SAVED.map(|register| cpu[register]),
            pc: cpu.pc.0,
            flags: cpu.flags & USER_FLAGS | 0x202,
            selectors: [0x33, 0, 0, 0x2b],
            error: fault.map_or(0, |fault| fault.error),
            trap: fault.filter(|fault| fault.signal == libc::SIGSEGV).map_or(0, |_| PAGE_FAULT),
            old_mask: mask,
            fault_address: fault.map_or(0, |fault| fault.address.0),
            vectors: vectors.0,
            mask,
            info,
            ..Frame::new_zeroed()
        };
        let memory = &mut self.machine.memory;
        memory.put(vectors, &cpu.vector_image())?;
        memory.put(vectors + 464, &[XSTATE_MAGIC[0], XSAVE_SIZE as u32 + 4, 0b111, 0, XSAVE_SIZE as u32])?;
        memory.put(vectors + XSAVE_SIZE as u64, &XSTATE_MAGIC[1])?;
        memory.put(address, &frame)?;
        Ok(address)
    }

    pub(super) fn sigreturn(&mut self) -> Handled {
        if self.pop_frame().is_err() {
            self.die(self.live, SignalInfo::new(libc::SIGSEGV, libc::SI_KERNEL, 0));
        }
        Ok(Reply::Nothing)
    }

    fn pop_frame(&mut self) -> Result<(), BadAddress> {
        let mut cpu = self.machine.save_cpu();
        let address = cpu.stack_pointer() - 8;
        let frame: Frame = self.memory().get(address)?;
        SAVED.into_iter().zip(frame.general).for_each(|(register, value)| cpu[register] = value);
        (cpu.pc, cpu.flags, cpu.count) = (Addr(frame.pc), frame.flags, cpu.count + 1);
        if frame.vectors != 0 {
            cpu.set_vector_image(&self.memory().get(Addr(frame.vectors))?, 0b111);
        }
        let thread = self.thread();
        for (_, interrupted) in thread.interrupted.extract_if(.., |(other, _)| *other == address) {
            cpu.copy_wide_state(&interrupted);
        }
        if frame.stack.flags & SS_AUTODISARM != 0 {
            thread.alternate_stack = frame.stack;
        }
        self.machine.load_cpu(&cpu);
        self.set_mask(frame.mask);
        Ok(())
    }
}

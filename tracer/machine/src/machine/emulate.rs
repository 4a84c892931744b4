//! The few instructions whose real results would show the host's state.

use iced_x86::{Instruction, Mnemonic};
use racewit_format::Addr;

use super::Machine;
use crate::cpu::{LEGACY_SIZE, Reg, XSAVE_SIZE};
use crate::effects;
use crate::fault::Fault;
use crate::memory::{BadAddress, span};
use crate::translate::{Class, decode_one};

/// x87, SSE and AVX: the state components that the guest is told of.
const COMPONENTS: u8 = 0b111;
/// The end of the registers in the legacy area. The rest of it belongs to software.
const REGISTERS_END: usize = 416;

impl Machine {
    pub(super) fn emulate(&mut self) -> Result<(), Fault> {
        const ILL_ILLOPN: i32 = 2;
        let pc = self.cpu().pc;
        let (instruction, class) = decode_one(&self.memory, pc);
        match class {
            Class::Emulated => {}
            Class::Invalid => {
                return Err(Fault { signal: libc::SIGILL, code: ILL_ILLOPN, address: pc, error: 0 });
            }
            Class::Truncated => {
                return Err(self.segmentation_fault(pc + self.memory.fetch(pc, 16).len() as u64));
            }
            // The code has been mapped or made executable since it was translated.
            _ => {
                self.memory.stale.push(span(pc.align_down(crate::PAGE), crate::PAGE));
                return Ok(());
            }
        }
        let register = instruction.op0_register().full_register().number();
        let cpu = self.cpu_mut();
        match instruction.mnemonic() {
            Mnemonic::Xgetbv => (cpu[Reg::Rax], cpu[Reg::Rdx]) = (COMPONENTS.into(), 0),
            Mnemonic::Rdfsbase => cpu.general[register] = cpu.fs_base,
            Mnemonic::Wrfsbase => cpu.fs_base = cpu.general[register],
            Mnemonic::Rdpid => cpu.general[register] = 0,
            _ => {
                let area = effects::address(&instruction, 0, cpu).unwrap_or_default();
                self.move_state(&instruction, area).map_err(|_| self.segmentation_fault(area))?;
            }
        }
        self.cpu_mut().pc = Addr(instruction.next_ip());
        Ok(())
    }

    fn move_state(&mut self, instruction: &Instruction, area: Addr) -> Result<(), BadAddress> {
        let mut cpu = self.save_cpu();
        let components = cpu[Reg::Rax] as u8 & COMPONENTS;
        if matches!(instruction.mnemonic(), Mnemonic::Xrstor | Mnemonic::Xrstor64) {
            let mut image = [0; XSAVE_SIZE];
            let length = if components & 4 != 0 { XSAVE_SIZE } else { LEGACY_SIZE + 64 };
            self.memory.read(area, &mut image[..length])?;
            cpu.set_vector_image(&image, components);
            self.load_cpu(&cpu);
            return Ok(());
        }
        let image = cpu.vector_image();
        self.memory.put(area, &image[..REGISTERS_END])?;
        if !matches!(instruction.mnemonic(), Mnemonic::Fxsave | Mnemonic::Fxsave64) {
            self.memory.put(area + LEGACY_SIZE as u64, &u64::from(components))?;
            if components & 4 != 0 {
                self.memory.put(area + (LEGACY_SIZE as u64 + 64), &image[LEGACY_SIZE + 64..])?;
            }
        }
        Ok(())
    }
}

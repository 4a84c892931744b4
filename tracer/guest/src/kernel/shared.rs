//! Accesses to memory that another process shares. Each is an input: the answer brings the bytes
//! that the instruction is to see, and it then runs on this process's private view. An
//! answer that fails stands for a page past the end of the file.

use racewit_format::{Addr, Answer, ThreadId};
use racewit_machine::{Access, Exit, Fault, Sharing, span};

use crate::{Guest, Unsupported};

impl Guest {
    /// The shared bytes that a thread's next instruction accesses. The answer has an output for each.
    pub fn shared_accesses(&mut self, thread: ThreadId) -> Vec<Access> {
        self.switch_to(thread);
        let mut shared = Vec::new();
        for access in self.machine.effects().accesses {
            let parts = self.memory().regions(access.range.clone());
            let parts =
                parts.filter(|(_, region)| region.sharing == Sharing::Shared && region.protection.readable());
            shared.extend(parts.map(|(range, _)| Access { range, ..access }));
        }
        shared
    }

    /// Runs the live thread's next instruction, which sees `inputs` in its shared accesses.
    pub fn step_on_shared(&mut self, address: Addr, inputs: &[bytes::Bytes]) -> Exit {
        let accesses = self.shared_accesses(self.live);
        for (access, input) in accesses.iter().zip(inputs).filter(|(_, input)| !input.is_empty()) {
            self.machine.memory.overwrite(access.range.start, input).ok();
        }
        if !accesses.iter().any(|access| access.range.contains(&address)) {
            return Exit::Shared(address);
        }
        let ranges: Vec<_> =
            accesses.into_iter().map(|access| access.range).chain([span(address, 1)]).collect();
        self.machine.step_shared(&ranges)
    }

    pub(super) fn access_shared(&mut self, address: Addr, answer: &Answer) -> Result<(), Unsupported> {
        if answer.result != 0 {
            self.fault(Fault { signal: libc::SIGBUS, code: libc::BUS_ADRERR, address, error: 0 });
            return Ok(());
        }
        match self.step_on_shared(address, &answer.outputs) {
            Exit::Shared(_) => {
                let mnemonic = self.machine.instruction().mnemonic();
                Err(Unsupported(format!("a {mnemonic:?} instruction on memory that another process shares")))
            }
            exit => self.handle(exit).map(drop),
        }
    }
}

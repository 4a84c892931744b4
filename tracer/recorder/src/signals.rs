//! Keeps the host's signal state in step with the guest's, so that the real kernel ignores, holds
//! and sends just what it would for the program.

use racewit_guest::{DefaultAction, Process, default_action, signal_bit};
use racewit_machine::host::signals::{self, Disposition};

pub struct Mirror {
    changes: Option<u64>,
    dispositions: [Option<(Disposition, u64)>; 64],
    mask: Option<u64>,
    /// Signals that a thread has waited for. Going back to ignoring one would drop it if pending.
    awaited: u64,
}

impl Mirror {
    pub fn new() -> Mirror {
        Mirror { changes: None, dispositions: [None; 64], mask: None, awaited: 0 }
    }

    pub fn update(&mut self, process: &Process) {
        if self.changes.replace(process.signal_changes) == self.changes {
            return;
        }
        let mut mask = !0;
        for (_, thread) in process.threads() {
            mask &= thread.mask & !thread.awaited_signals();
            self.awaited |= thread.awaited_signals();
        }
        // A timer's thread keeps even an ignored signal while it blocks it, which only the model knows.
        let wanted = self.awaited | process.aimed_signals;
        for ((signal, action), current) in (1..).zip(&process.actions).zip(&mut self.dispositions) {
            let disposition = match () {
                _ if action.is_handler() || wanted & signal_bit(signal) != 0 => Disposition::Queue,
                _ if action.is_ignore() => Disposition::Ignore,
                // The trace is finished before the process dies.
                _ if default_action(signal) == DefaultAction::End => Disposition::Queue,
                _ => Disposition::Default,
            };
            let flags = action.flags & (libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT) as u64;
            if current.replace((disposition, flags)) != *current {
                signals::dispose(signal, disposition, flags);
            }
        }
        if self.mask.replace(mask) != self.mask {
            signals::set_mask(mask);
        }
    }
}

/// Whether a signal from outside could run one of the program's own handlers and so end a wait.
pub fn has_outside_handler(process: &Process) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP};
    // glibc keeps 32 and 33 for itself.
    let internal = |signal| {
        matches!(signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGABRT | SIGSYS | SIGPIPE | 32 | 33)
    };
    (1..).zip(&process.actions).any(|(signal, action)| action.is_handler() && !internal(signal))
}

//! Threads and processes begin and end.

use libc::{CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_PARENT_SETTID, CLONE_SETTLS, CLONE_THREAD};
use racewit_format::{Addr, Answer, Outcome, ThreadId};
use racewit_machine::{Cpu, Reg, Sharing, WINDOW};

use super::{DONE, Handled, INVALID, Reply};
use crate::calls::CloneArguments;
use crate::{Call, Guest, Notice, Reason, State, Thread};

impl Guest {
    pub(super) fn clone_thread(&mut self, arguments: [u64; 6]) -> Handled {
        let clone = CloneArguments::from(arguments);
        if !clone.has(CLONE_THREAD) {
            return Ok(Reply::Outside);
        }
        let mut cpu = self.machine.save_cpu();
        cpu.count = 0;
        cpu.forget_probe();
        let mask = self.thread().mask;
        let child = self.process.add_thread(Thread { cpu, mask, ..Thread::default() });
        self.start_child(child, &clone);
        let tid = self.process.thread_mut(child).tid;
        if clone.has(CLONE_PARENT_SETTID) {
            self.machine.memory.put(clone.parent_tid, &tid).ok();
        }
        self.notices.push(Notice::Spawned(child));
        Ok(Reply::Value(tid.into()))
    }

    fn start_child(&mut self, child: ThreadId, clone: &CloneArguments) {
        let cpu: &mut Cpu = self.cpu_mut(child);
        cpu[Reg::Rax] = 0;
        if !clone.stack.is_null() {
            cpu[Reg::Rsp] = clone.stack.0;
        }
        if clone.has(CLONE_SETTLS) {
            cpu.fs_base = clone.tls;
        }
        let thread = self.process.thread_mut(child);
        thread.clear_tid = if clone.has(CLONE_CHILD_CLEARTID) { clone.child_tid } else { Addr::NULL };
        if clone.has(CLONE_CHILD_SETTID) {
            self.machine.memory.put(clone.child_tid, &thread.tid).ok();
        }
    }

    /// Turns this process into the child of the fork that `thread` is in.
    pub fn become_child(&mut self, thread: ThreadId, pid: u32) {
        let clone = self.process.call(thread).expect("the thread is in a fork").clone_arguments();
        self.switch_to(thread);
        let process = &mut self.process;
        let others = process.threads.extract_if(.., |id, _| *id != thread);
        self.notices.extend(others.map(|(id, _)| Notice::Exited(id)));
        (process.pid, process.signal_changes) = (pid, process.signal_changes + 1);
        process.pending.clear();
        process.futexes.clear();
        process.timer_targets.clear();
        process.runnable.clear();
        process.set_state(thread, State::Runnable);
        let own = process.thread_mut(thread);
        (own.tid, own.pending, own.robust_list) = (pid, Vec::new(), Addr::NULL);
        self.share_with_fork();
        self.start_child(thread, &clone);
    }

    /// In the parent. Each output is an address, and what a `vfork` child or the kernel left there.
    pub(super) fn complete_fork(&mut self, call: &Call, answer: &Answer) {
        if answer.result <= 0 {
            return;
        }
        self.share_with_fork();
        for (address, bytes) in answer.outputs.iter().filter_map(|output| output.split_first_chunk()) {
            self.machine.memory.put(Addr(u64::from_le_bytes(*address)), bytes).ok();
        }
        let clone = call.clone_arguments();
        if clone.has(CLONE_PARENT_SETTID) {
            self.machine.memory.put(clone.parent_tid, &(answer.result as u32)).ok();
        }
    }

    fn share_with_fork(&mut self) {
        // From here on only the real kernel hears of wakes there, so these threads must wait anew.
        let stranded = self.process.threads().map(|(id, _)| id).filter(|&id| {
            let Some(Reason::Futex { address, .. }) = self.process.wait(id).map(|wait| wait.reason) else {
                return false;
            };
            self.memory().region(address).is_some_and(|(_, region)| region.sharing == Sharing::UntilFork)
        });
        for thread in stranded.collect::<Vec<_>>() {
            self.wake(thread, 0);
        }
        self.machine.memory.update(WINDOW, |region| {
            if region.sharing == Sharing::UntilFork {
                region.sharing = Sharing::Shared;
            }
        });
    }

    pub(super) fn exit_thread(&mut self, status: u8) -> Handled {
        self.release_robust_futexes(self.live);
        let clear_tid = self.thread().clear_tid;
        if !clear_tid.is_null() && self.machine.memory.put(clear_tid, &0_u32).is_ok() {
            self.notices.push(Notice::Released(clear_tid));
            self.wake_futex(clear_tid, 1, !0);
        }
        let process = &mut self.process;
        process.threads.remove(&self.live);
        process.runnable.retain(|other| *other != self.live);
        process.signal_changes += 1;
        if process.threads.is_empty() {
            process.ended = Some(Outcome::Exited(status));
        }
        self.notices.push(Notice::Exited(self.live));
        Ok(Reply::Nothing)
    }

    pub(super) fn get_robust_list(&mut self, head: Addr, length: Addr) -> Handled {
        let list = self.thread().robust_list;
        self.machine.memory.put(head, &list.0)?;
        self.machine.memory.put(length, &24_u64)?;
        DONE
    }

    pub(super) fn arch_prctl(&mut self, operation: i32, argument: u64) -> Handled {
        const ARCH_SET_FS: i32 = 0x1002;
        const ARCH_GET_FS: i32 = 0x1003;
        let fs_base = self.machine.cpu().fs_base;
        match operation {
            ARCH_SET_FS => self.machine.cpu_mut().fs_base = argument,
            ARCH_GET_FS => self.machine.memory.put(Addr(argument), &fs_base)?,
            _ => return Err(INVALID),
        }
        DONE
    }
}

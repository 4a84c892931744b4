//! Converts between the live state of a process and its [`v1`] form.
//!
//! The conversions to `v1` destructure their input, so a new field of a live type does not compile until it
//! is stored or explicitly ignored. The kernel's structures have one layout on both sides, and are transmuted.

use racewit_machine::{Cpu, Protection, Sharing};
use serde_big_array::Array;
use syscalls::Sysno;
use zerocopy::transmute;

use super::{Mapping, SnapshotState, v1};
use crate::calls::{Callee, Instruction};
use crate::{Call, Process, Reason, State, Thread, Timeout, Wait};

impl SnapshotState {
    pub(super) fn encode(self) -> Vec<u8> {
        let SnapshotState { process, current_thread, exited_thread_cpu, mappings } = self;
        let stored = v1::SnapshotState {
            process: process.into(),
            current_thread,
            exited_thread_cpu: exited_thread_cpu.map(Into::into),
            mappings: mappings.into_iter().map(Into::into).collect(),
        };
        postcard::to_stdvec(&stored).expect("every sequence in the state has a known length")
    }

    pub(super) fn decode(bytes: &[u8]) -> postcard::Result<SnapshotState> {
        let stored: v1::SnapshotState = postcard::from_bytes(bytes)?;
        Ok(SnapshotState {
            process: stored.process.into(),
            current_thread: stored.current_thread,
            exited_thread_cpu: stored.exited_thread_cpu.map(Into::into),
            mappings: stored.mappings.into_iter().map(Into::into).collect(),
        })
    }
}

impl From<Mapping> for v1::Mapping {
    fn from(Mapping { range, protection, sharing, backing }: Mapping) -> Self {
        let sharing = match sharing {
            Sharing::Private => v1::Sharing::Private,
            Sharing::UntilFork => v1::Sharing::UntilFork,
            Sharing::Shared => v1::Sharing::Shared,
        };
        Self { range, protection: protection.0, sharing, backing }
    }
}

impl From<v1::Mapping> for Mapping {
    fn from(v1::Mapping { range, protection, sharing, backing }: v1::Mapping) -> Self {
        let sharing = match sharing {
            v1::Sharing::Private => Sharing::Private,
            v1::Sharing::UntilFork => Sharing::UntilFork,
            v1::Sharing::Shared => Sharing::Shared,
        };
        Self { range, protection: Protection(protection), sharing, backing }
    }
}

impl From<Process> for v1::Process {
    fn from(process: Process) -> Self {
        #[rustfmt::skip]
        let Process {
            pid, uid, threads, runnable, created, actions, signal_changes, pending, signalfd_signals,
            timer_targets, aimed_signals, segments, code, futexes, waits, heap, stack, auxiliary, ended, fatal,
        } = process;
        Self {
            pid,
            uid,
            threads: threads.into_iter().map(|(id, thread)| (id, (*thread).into())).collect(),
            runnable_threads: runnable,
            created_thread_count: created,
            signal_actions: Array(transmute!(actions)),
            signal_change_count: signal_changes,
            pending_signals: pending.into_iter().map(|info| transmute!(info)).collect(),
            signalfd_signals,
            timer_targets,
            thread_timer_signals: aimed_signals,
            shared_memory_segments: segments,
            code_mappings: code,
            futex_queues: futexes.into_iter().map(|(address, queue)| (address, queue.into())).collect(),
            wait_count: waits,
            heap,
            stack,
            auxiliary_vector: auxiliary,
            outcome: ended,
            fatal_signal: fatal.map(|(thread, info)| (thread, transmute!(info))),
        }
    }
}

impl From<v1::Process> for Process {
    fn from(stored: v1::Process) -> Self {
        Self {
            pid: stored.pid,
            uid: stored.uid,
            threads: stored.threads.into_iter().map(|(id, thread)| (id, Box::new(thread.into()))).collect(),
            runnable: stored.runnable_threads,
            created: stored.created_thread_count,
            actions: transmute!(stored.signal_actions.0),
            signal_changes: stored.signal_change_count,
            pending: stored.pending_signals.into_iter().map(|info| transmute!(info)).collect(),
            signalfd_signals: stored.signalfd_signals,
            timer_targets: stored.timer_targets,
            aimed_signals: stored.thread_timer_signals,
            segments: stored.shared_memory_segments,
            code: stored.code_mappings,
            futexes: stored
                .futex_queues
                .into_iter()
                .map(|(address, queue)| (address, queue.into()))
                .collect(),
            waits: stored.wait_count,
            heap: stored.heap,
            stack: stored.stack,
            auxiliary: stored.auxiliary_vector,
            ended: stored.outcome,
            fatal: stored.fatal_signal.map(|(thread, info)| (thread, transmute!(info))),
        }
    }
}

impl From<Thread> for v1::Thread {
    fn from(thread: Thread) -> Self {
        #[rustfmt::skip]
        let Thread {
            cpu, tid, state, mask, saved_mask, pending, alternate_stack, restartable, interrupted, clear_tid,
            robust_list,
        } = thread;
        Self {
            cpu: cpu.into(),
            tid,
            state: state.into(),
            signal_mask: mask,
            saved_signal_mask: saved_mask,
            pending_signals: pending.into_iter().map(|info| transmute!(info)).collect(),
            alternate_stack: transmute!(alternate_stack),
            restartable_call: restartable,
            interrupted_cpus: interrupted.into_iter().map(|(frame, cpu)| (frame, cpu.into())).collect(),
            clear_tid,
            robust_list,
        }
    }
}

impl From<v1::Thread> for Thread {
    fn from(stored: v1::Thread) -> Self {
        Self {
            cpu: stored.cpu.into(),
            tid: stored.tid,
            state: stored.state.into(),
            mask: stored.signal_mask,
            saved_mask: stored.saved_signal_mask,
            pending: stored.pending_signals.into_iter().map(|info| transmute!(info)).collect(),
            alternate_stack: transmute!(stored.alternate_stack),
            restartable: stored.restartable_call,
            interrupted: stored
                .interrupted_cpus
                .into_iter()
                .map(|(frame, cpu)| (frame, cpu.into()))
                .collect(),
            clear_tid: stored.clear_tid,
            robust_list: stored.robust_list,
        }
    }
}

impl From<Cpu> for v1::Cpu {
    fn from(Cpu { ymm, general, flags, pc, count, fs_base, mxcsr, x87, wide, probed: _ }: Cpu) -> Self {
        let avx512 = wide.map(|bytes| Box::new(Array(*bytes)));
        Self { ymm, general, flags, pc, branch_count: count, fs_base, mxcsr, x87: Array(x87), avx512 }
    }
}

impl From<v1::Cpu> for Cpu {
    fn from(v1::Cpu { ymm, general, flags, pc, branch_count, fs_base, mxcsr, x87, avx512 }: v1::Cpu) -> Self {
        let wide = avx512.map(|bytes| Box::new(bytes.0));
        Self { ymm, general, flags, pc, count: branch_count, fs_base, mxcsr, x87: x87.0, wide, probed: None }
    }
}

impl From<State> for v1::ThreadState {
    fn from(state: State) -> Self {
        match state {
            State::Runnable => Self::Runnable,
            State::Calling(call) => Self::Calling(call.into()),
            State::Waiting(Wait { reason, timeout, serial }) => {
                let convert =
                    |Timeout { clock, absolute, time }| v1::Timeout { clock, is_absolute: absolute, time };
                Self::Waiting { reason: reason.into(), timeout: timeout.map(convert), serial }
            }
        }
    }
}

impl From<v1::ThreadState> for State {
    fn from(stored: v1::ThreadState) -> Self {
        match stored {
            v1::ThreadState::Runnable => Self::Runnable,
            v1::ThreadState::Calling(call) => Self::Calling(call.into()),
            v1::ThreadState::Waiting { reason, timeout, serial } => {
                let convert =
                    |v1::Timeout { clock, is_absolute, time }| Timeout { clock, absolute: is_absolute, time };
                Self::Waiting(Wait { reason: reason.into(), timeout: timeout.map(convert), serial })
            }
        }
    }
}

impl From<Reason> for v1::WaitReason {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Futex { address, bits } => Self::Futex { address, bits },
            Reason::Lock { address } => Self::Lock { address },
            Reason::Sleep { remaining } => Self::Sleep { remaining },
            Reason::Signals { set, info } => Self::Signals { set, info },
        }
    }
}

impl From<v1::WaitReason> for Reason {
    fn from(stored: v1::WaitReason) -> Self {
        match stored {
            v1::WaitReason::Futex { address, bits } => Self::Futex { address, bits },
            v1::WaitReason::Lock { address } => Self::Lock { address },
            v1::WaitReason::Sleep { remaining } => Self::Sleep { remaining },
            v1::WaitReason::Signals { set, info } => Self::Signals { set, info },
        }
    }
}

impl From<Call> for v1::Call {
    fn from(call: Call) -> Self {
        let Callee::Instruction(instruction) = call.callee else {
            return Self::System { number: call.number(), arguments: call.arguments };
        };
        let instruction = match instruction {
            Instruction::Cpuid => v1::Instruction::Cpuid,
            Instruction::Timestamp => v1::Instruction::Timestamp,
            Instruction::Random => v1::Instruction::Random,
            Instruction::SleepRemainder => v1::Instruction::SleepRemainder,
            Instruction::SharedAccess => v1::Instruction::SharedAccess,
        };
        Self::Instruction { instruction, arguments: [call.arguments[0], call.arguments[1]] }
    }
}

impl From<v1::Call> for Call {
    fn from(stored: v1::Call) -> Self {
        match stored {
            // No recorded result matches an unknown system call number, so the replay diverges there.
            v1::Call::System { number, arguments } => {
                Call::system(Sysno::new(number.into()).unwrap_or(Sysno::tuxcall), arguments)
            }
            v1::Call::Instruction { instruction, arguments } => {
                let instruction = match instruction {
                    v1::Instruction::Cpuid => Instruction::Cpuid,
                    v1::Instruction::Timestamp => Instruction::Timestamp,
                    v1::Instruction::Random => Instruction::Random,
                    v1::Instruction::SleepRemainder => Instruction::SleepRemainder,
                    v1::Instruction::SharedAccess => Instruction::SharedAccess,
                };
                Call::instruction(instruction, arguments)
            }
        }
    }
}

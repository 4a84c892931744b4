//! Compares the encoding of a state with the bytes that release 0.1.0 gave for it.

use std::array;
use std::cell::Cell;
use std::time::Duration;

use racewit_format::{Addr, FileId, Outcome, ThreadId};
use racewit_machine::{Cpu, Protection, Sharing};
use syscalls::Sysno;
use zerocopy::transmute;

use super::{Mapping, SnapshotState};
use crate::calls::Instruction;
use crate::kernel::signals::AlternateStack;
use crate::{Action, Call, Process, Reason, SignalInfo, State, Thread, Timeout, Wait};

const GOLDEN_BYTES: &[u8] = include_bytes!("../../../../fixtures/golden/snapshot-v1.bin");

/// Creates a state in which every variant occurs, and every field has a value of its own.
#[derive(Default)]
struct SampleFactory(Cell<u64>);

impl SampleFactory {
    fn next_u64(&self) -> u64 {
        self.0.replace(self.0.get() + 1) + 1000
    }

    fn next_u32(&self) -> u32 {
        self.next_u64() as u32
    }

    fn next_address(&self) -> Addr {
        Addr(self.next_u64())
    }

    fn create_bytes<const N: usize>(&self) -> [u8; N] {
        let first = self.next_u64() as usize;
        array::from_fn(|index| (first + index) as u8)
    }

    fn create_signal_info(&self) -> SignalInfo {
        let words: [u32; 32] = array::from_fn(|_| self.next_u32());
        transmute!(words)
    }

    fn create_cpu(&self, has_avx512: bool) -> Cpu {
        Cpu {
            ymm: array::from_fn(|_| self.create_bytes()),
            general: array::from_fn(|_| self.next_u64()),
            flags: self.next_u64(),
            pc: self.next_address(),
            count: self.next_u64(),
            fs_base: self.next_u64(),
            mxcsr: self.next_u32(),
            x87: self.create_bytes(),
            wide: has_avx512.then(|| Box::new(self.create_bytes())),
            ..Cpu::default()
        }
    }

    fn create_thread_states(&self) -> Vec<State> {
        use Instruction::*;
        let calls = [Cpuid, Timestamp, Random, SleepRemainder, SharedAccess]
            .map(|instruction| Call::instruction(instruction, array::from_fn(|_| self.next_u64())));
        let system_call = Call::system(Sysno::read, array::from_fn(|_| self.next_u64()));
        let create_timeout = |absolute| Timeout {
            clock: -(self.next_u32() as i32),
            absolute,
            time: Duration::new(self.next_u64(), self.next_u32()),
        };
        let waits = [
            (
                Reason::Futex { address: self.next_address(), bits: self.next_u32() },
                Some(create_timeout(true)),
            ),
            (Reason::Lock { address: self.next_address() }, None),
            (Reason::Sleep { remaining: self.next_address() }, Some(create_timeout(false))),
            (Reason::Signals { set: self.next_u64(), info: self.next_address() }, None),
        ]
        .map(|(reason, timeout)| State::Waiting(Wait { reason, timeout, serial: self.next_u64() }));
        [State::Runnable, State::Calling(system_call)]
            .into_iter()
            .chain(calls.map(State::Calling))
            .chain(waits)
            .collect()
    }

    fn create_thread(&self, state: State) -> Thread {
        let has_optional_fields = state == State::Runnable;
        Thread {
            cpu: self.create_cpu(false),
            tid: self.next_u32(),
            state,
            mask: self.next_u64(),
            saved_mask: has_optional_fields.then(|| self.next_u64()),
            pending: Vec::from_iter(has_optional_fields.then(|| self.create_signal_info())),
            alternate_stack: AlternateStack {
                start: self.next_u64(),
                flags: self.next_u64(),
                size: self.next_u64(),
            },
            restartable: has_optional_fields.then(|| self.next_u64()),
            interrupted: Vec::from_iter(
                has_optional_fields.then(|| (self.next_address(), self.create_cpu(true))),
            ),
            clear_tid: self.next_address(),
            robust_list: self.next_address(),
        }
    }

    fn create_process(&self) -> Process {
        let next_thread_id = || ThreadId(self.next_u32());
        let states = self.create_thread_states().into_iter();
        Process {
            pid: self.next_u32(),
            uid: self.next_u32(),
            threads: states.map(|state| (next_thread_id(), Box::new(self.create_thread(state)))).collect(),
            runnable: vec![next_thread_id(), next_thread_id()],
            created: self.next_u32(),
            actions: array::from_fn(|_| Action {
                handler: self.next_u64(),
                flags: self.next_u64(),
                restorer: self.next_u64(),
                mask: self.next_u64(),
            }),
            signal_changes: self.next_u64(),
            pending: vec![self.create_signal_info()],
            signalfd_signals: self.next_u64(),
            timer_targets: [(self.next_u32(), next_thread_id())].into(),
            aimed_signals: self.next_u64(),
            segments: [(self.next_address(), self.next_u64())].into(),
            code: [(self.next_address(), (FileId(self.next_u64()), self.next_u64()))].into(),
            futexes: [(self.next_address(), [next_thread_id(), next_thread_id()].into())]
                .into_iter()
                .collect(),
            waits: self.next_u64(),
            heap: self.next_address()..self.next_address(),
            stack: self.next_address()..self.next_address(),
            auxiliary: self.next_address()..self.next_address(),
            ended: Some(Outcome::Crashed(11)),
            fatal: Some((next_thread_id(), self.create_signal_info())),
        }
    }

    fn create_state(&self) -> SnapshotState {
        let create_mapping = |(sharing, protection)| Mapping {
            range: self.next_address()..self.next_address(),
            protection: Protection(protection),
            sharing,
            backing: (sharing == Sharing::Private).then(|| (FileId(self.next_u64()), self.next_address())),
        };
        SnapshotState {
            process: self.create_process(),
            current_thread: ThreadId(self.next_u32()),
            exited_thread_cpu: Some(self.create_cpu(false)),
            mappings: [(Sharing::Private, 5), (Sharing::UntilFork, 3), (Sharing::Shared, 7)]
                .map(create_mapping)
                .into(),
        }
    }
}

#[test]
fn state_is_encoded_as_version_1() {
    assert!(SampleFactory::default().create_state().encode() == GOLDEN_BYTES);
}

/// The sample's fields have distinct values, so equal encodings imply equal states.
#[test]
fn version_1_is_decoded_without_loss() {
    assert!(SnapshotState::decode(GOLDEN_BYTES).unwrap().encode() == GOLDEN_BYTES);
}

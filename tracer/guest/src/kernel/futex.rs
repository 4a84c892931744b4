//! Futexes and sleeps, after futex(2) and the kernel's robust-futex ABI.

use std::time::Duration;

use libc::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use racewit_format::{Addr, ThreadId};
use racewit_machine::{Memory, Sharing};

use super::{DONE, Handled, INVALID, Reply};
use crate::{Errno, Guest, Notice, Reason, Timeout, Wait};

const AGAIN: Errno = Errno(libc::EAGAIN);

/// Reads the `timespec` at `address`, unless that is null.
pub(super) fn timeout(
    memory: &Memory,
    address: Addr,
    clock: i32,
    absolute: bool,
) -> Result<Option<Timeout>, Errno> {
    if address.is_null() {
        return Ok(None);
    }
    match memory.get::<[i64; 2]>(address)? {
        [seconds @ (0..), nanos @ 0..1_000_000_000] => {
            Ok(Some(Timeout { clock, absolute, time: Duration::new(seconds as u64, nanos as u32) }))
        }
        _ => Err(INVALID),
    }
}

impl Guest {
    pub(super) fn sleep(&mut self, clock: i32, absolute: bool, time: Addr, remaining: Addr) -> Handled {
        let timeout = timeout(self.memory(), time, clock, absolute)?.ok_or(Errno(libc::EFAULT))?;
        let remaining = if absolute { Addr::NULL } else { remaining };
        self.process.start_wait(self.live, Reason::Sleep { remaining }, Some(timeout));
        Ok(Reply::Nothing)
    }

    /// Ends a thread's timed wait as if the time had run out.
    pub fn time_out(&mut self, thread: ThreadId) {
        let result = match self.process.wait(thread).expect("the thread is waiting").reason {
            Reason::Sleep { .. } => 0,
            Reason::Signals { .. } => AGAIN.result(),
            Reason::Futex { .. } | Reason::Lock { .. } => Errno(libc::ETIMEDOUT).result(),
        };
        self.wake(thread, result);
        self.process.signal_changes += u64::from(result == AGAIN.result());
    }

    pub(super) fn futex(&mut self, [address, operation, value, fourth, other, third]: [u64; 6]) -> Handled {
        let (address, other, value, third) = (Addr(address), Addr(other), value as u32, third as u32);
        let command = operation as i32 & libc::FUTEX_CMD_MASK;
        if address.0 % 4 != 0 {
            return Err(INVALID);
        }
        if self.memory().region(address).is_some_and(|(_, region)| region.sharing == Sharing::Shared) {
            return Ok(Reply::Outside);
        }
        let realtime = operation as i32 & libc::FUTEX_CLOCK_REALTIME != 0 || command == libc::FUTEX_LOCK_PI;
        let clock = if realtime { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
        let timeout = |memory| timeout(memory, Addr(fourth), clock, command != libc::FUTEX_WAIT);
        let bits =
            if matches!(command, libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAKE_BITSET) { third } else { !0 };
        match command {
            _ if bits == 0 => Err(INVALID),
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {
                let timeout = timeout(self.memory())?;
                if self.memory().get::<u32>(address)? != value {
                    return Err(AGAIN);
                }
                self.process.start_wait(self.live, Reason::Futex { address, bits }, timeout);
                Ok(Reply::Nothing)
            }
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => {
                Ok(Reply::Value(self.wake_futex(address, value.max(1), bits)))
            }
            libc::FUTEX_CMP_REQUEUE if self.memory().get::<u32>(address)? != third => Err(AGAIN),
            libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => Ok(Reply::Value(
                self.wake_futex(address, value, bits) + self.requeue(address, other, fourth as u32),
            )),
            libc::FUTEX_WAKE_OP => {
                let wake_other = self.apply_wake_operation(other, third)?;
                let woken = self.wake_futex(address, value.max(1), bits);
                Ok(Reply::Value(
                    woken + if wake_other { self.wake_futex(other, (fourth as u32).max(1), bits) } else { 0 },
                ))
            }
            libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => {
                let timeout = timeout(self.memory())?;
                match self.try_lock(address) {
                    Err(AGAIN) => self.process.start_wait(self.live, Reason::Lock { address }, timeout),
                    result => return result,
                }
                Ok(Reply::Nothing)
            }
            libc::FUTEX_TRYLOCK_PI => self.try_lock(address),
            libc::FUTEX_UNLOCK_PI
                if self.memory().get::<u32>(address)? & FUTEX_TID_MASK != self.thread().tid =>
            {
                Err(Errno(libc::EPERM))
            }
            libc::FUTEX_UNLOCK_PI => self.hand_over(address, 0),
            _ => Err(Errno(libc::ENOSYS)),
        }
    }

    fn waiters(&self, address: Addr) -> impl Iterator<Item = (ThreadId, Wait)> {
        let queue = self.process.futexes.get(&address).into_iter().flatten();
        queue.filter_map(|&thread| Some((thread, *self.process.wait(thread)?)))
    }

    fn wake_waiter(&mut self, thread: ThreadId) {
        self.wake(thread, 0);
        self.notices.push(Notice::Woke { thread, signalled: false });
    }

    pub(super) fn wake_futex(&mut self, address: Addr, most: u32, wanted: u32) -> u64 {
        let matches = |wait: &Wait| matches!(wait.reason, Reason::Futex { bits, .. } if bits & wanted != 0);
        let woken: Vec<_> =
            self.waiters(address).filter(|(_, wait)| matches(wait)).take(most as usize).collect();
        woken.iter().for_each(|(thread, _)| self.wake_waiter(*thread));
        woken.len() as u64
    }

    fn requeue(&mut self, from: Addr, to: Addr, most: u32) -> u64 {
        let moved: Vec<_> = self.waiters(from).take(most as usize).collect();
        for &(thread, wait) in &moved {
            if let Reason::Futex { bits, .. } = wait.reason {
                self.process
                    .resume_wait(thread, Wait { reason: Reason::Futex { address: to, bits }, ..wait });
            }
        }
        moved.len() as u64
    }

    /// Changes the word as `FUTEX_WAKE_OP` encodes it, and returns the outcome of the comparison.
    fn apply_wake_operation(&mut self, address: Addr, encoded: u32) -> Result<bool, Errno> {
        let (operand, bound) = ((encoded << 8) as i32 >> 20, (encoded << 20) as i32 >> 20);
        let operand = if encoded >> 31 != 0 { 1 << (operand & 31) } else { operand };
        let old = self.memory().get::<i32>(address)?;
        let results = [operand, old.wrapping_add(operand), old | operand, old & !operand, old ^ operand];
        let outcomes = [old == bound, old != bound, old < bound, old <= bound, old > bound, old >= bound];
        let unknown = Errno(libc::ENOSYS);
        self.machine.memory.put(address, results.get(encoded as usize >> 28 & 7).ok_or(unknown)?)?;
        outcomes.get(encoded as usize >> 24 & 15).copied().ok_or(unknown)
    }

    fn try_lock(&mut self, address: Addr) -> Handled {
        let (word, tid) = (self.memory().get::<u32>(address)?, self.thread().tid);
        match word & FUTEX_TID_MASK {
            0 => self.machine.memory.put(address, &(word & FUTEX_OWNER_DIED | tid))?,
            owner if owner == tid => return Err(Errno(libc::EDEADLK)),
            owner if self.process.with_tid(owner).is_none() => return Err(Errno(libc::ESRCH)),
            _ => {
                self.machine.memory.put(address, &(word | FUTEX_WAITERS))?;
                return Err(AGAIN);
            }
        }
        DONE
    }

    /// Gives a priority-inheriting lock to its first waiter, or frees it.
    fn hand_over(&mut self, address: Addr, flags: u32) -> Handled {
        let next = self.waiters(address).next().map(|(thread, _)| thread);
        let owner = next.map_or(0, |next| self.process.thread_mut(next).tid | FUTEX_WAITERS);
        self.machine.memory.put(address, &(owner | flags))?;
        next.into_iter().for_each(|next| self.wake_waiter(next));
        DONE
    }

    /// Marks the robust locks that an exiting thread holds. Bit 0 of a link marks a PI lock.
    pub fn release_robust_futexes(&mut self, thread: ThreadId) {
        const ROBUST_LIST_LIMIT: usize = 2048;
        let Some((head, tid)) = self.process.thread(thread).map(|thread| (thread.robust_list, thread.tid))
        else {
            return;
        };
        let Ok([first, offset, pending]) = self.memory().get::<[u64; 3]>(head) else { return };
        let links = std::iter::successors(Some(first), |link| self.memory().get(Addr(link & !1)).ok());
        let links = links.take_while(|link| Addr(link & !1) != head).take(ROBUST_LIST_LIMIT);
        for link in links.chain([pending]).collect::<Vec<_>>() {
            let address = Addr(link & !1) + offset;
            match self.memory().get::<u32>(address) {
                Ok(word) if word & FUTEX_TID_MASK != tid => {}
                Ok(_) if link & 1 != 0 => {
                    self.hand_over(address, FUTEX_OWNER_DIED).ok();
                    self.notices.push(Notice::Released(address));
                }
                Ok(word) => {
                    self.machine.memory.put(address, &(word & FUTEX_WAITERS | FUTEX_OWNER_DIED)).ok();
                    self.notices.push(Notice::Released(address));
                    self.wake_futex(address, 1, !0);
                }
                Err(_) => {}
            }
        }
    }
}

//! Kernel threads that sit in blocking calls, so that the guest's other threads can run.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crossbeam_channel::{Receiver, Sender};
use racewit_format::ThreadId;
use racewit_machine::host::{Request, signals};
use rustc_hash::FxHashMap;

type Done = (ThreadId, Request, i64);

struct Helper {
    kernel_id: i32,
    jobs: Sender<(ThreadId, Request)>,
    cancel: Arc<AtomicBool>,
}

pub struct Helpers {
    idle: Vec<Helper>,
    busy: FxHashMap<ThreadId, Helper>,
    done: (Sender<Done>, Receiver<Done>),
}

impl Helpers {
    pub fn new() -> Helpers {
        Helpers { idle: Vec::new(), busy: FxHashMap::default(), done: crossbeam_channel::unbounded() }
    }

    pub fn start(&mut self, thread: ThreadId, request: Request) -> io::Result<()> {
        let helper = self.idle.pop().map_or_else(|| self.spawn(), Ok)?;
        helper.cancel.store(false, SeqCst);
        helper.jobs.send((thread, request)).map_err(|_| io::Error::other("a helper thread has died"))?;
        self.busy.insert(thread, helper);
        Ok(())
    }

    /// Interrupts the thread's call, and says whether a helper has it.
    pub fn interrupt(&self, thread: ThreadId) -> bool {
        let helper = self.busy.get(&thread).inspect(|helper| {
            helper.cancel.store(true, SeqCst);
            signals::interrupt(helper.kernel_id);
        });
        helper.is_some()
    }

    pub fn finished(&mut self) -> Option<Done> {
        if self.busy.is_empty() {
            return None;
        }
        let done = self.done.1.try_recv().ok()?;
        self.idle.extend(self.busy.remove(&done.0));
        Some(done)
    }

    pub fn retire_idle(&mut self) {
        self.idle.clear();
    }

    /// Ends every call, as `execve` ends the other threads.
    pub fn abandon_all(&mut self) {
        self.busy.keys().for_each(|&thread| _ = self.interrupt(thread));
        while !self.busy.is_empty()
            && let Ok((thread, ..)) = self.done.1.recv()
        {
            self.idle.extend(self.busy.remove(&thread));
        }
    }

    /// Returns once the thread is running, so that a fork never finds one half started.
    fn spawn(&self) -> io::Result<Helper> {
        let (jobs, queue) = crossbeam_channel::bounded::<(ThreadId, Request)>(1);
        let (hello, started) = crossbeam_channel::bounded(1);
        let (cancel, done) = (Arc::<AtomicBool>::default(), self.done.0.clone());
        let cancelled = Arc::clone(&cancel);
        signals::spawn(64 << 10, move || {
            hello.send(nix::unistd::gettid().as_raw()).ok();
            for (thread, mut request) in queue {
                let result = request.execute_unless(&cancelled);
                done.send((thread, request, result)).ok();
                signals::ring();
            }
        })?;
        Ok(Helper { kernel_id: started.recv().map_err(io::Error::other)?, jobs, cancel })
    }
}

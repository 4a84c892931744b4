//! Enforces `--timeout` in one recorded process. All processes of a recording share one deadline, and
//! each tests it before it runs guest code, so none observes that another was ended.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use racewit_machine::host::{Request, signals};
use zerocopy::IntoBytes;

/// The interrupt repeats at this interval, since one that arrives just before a blocking call is lost.
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(20);
/// The kernel kills a process that is still alive this long after the deadline, such as a stopped one.
/// Writing the rest of a trace takes under a second.
const KILL_DELAY: Duration = Duration::from_secs(10);
/// The longest wait for processes that outlive the first one, such as a server that it has just killed.
const WRITER_TIMEOUT: Duration = Duration::from_secs(3);
const WRITER_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Starts the timers that end this process's blocking calls at `deadline`. A forked child must call it
/// again, because timers are not inherited.
pub fn start_timers(deadline: Instant) -> io::Result<()> {
    let delay = deadline.saturating_duration_since(Instant::now());
    start_timer(signals::INTERRUPT, delay, INTERRUPT_INTERVAL)?;
    start_timer(libc::SIGKILL, delay + KILL_DELAY, Duration::ZERO)
}

/// Sends `signal` to the calling thread after `delay`, and then every `interval` unless that is zero.
fn start_timer(signal: i32, delay: Duration, interval: Duration) -> io::Result<()> {
    let execute = |request: &mut Request| match request.execute() {
        0.. => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error as i32)),
    };
    // The kernel's 64-byte `sigevent` has an 8-byte value, and then these three fields.
    let mut event = [0_i32; 16];
    event[2..5].copy_from_slice(&[signal, libc::SIGEV_THREAD_ID, nix::unistd::gettid().as_raw()]);
    let mut create = Request::new(libc::SYS_timer_create, [libc::CLOCK_MONOTONIC as u64, 0, 0, 0, 0, 0]);
    create.arguments[1] = create.attach(event.as_bytes().to_vec()).1;
    let (id_index, id_address) = create.attach(vec![0; 4]);
    create.arguments[2] = id_address;
    execute(&mut create)?;
    let id = u32::from_le_bytes(std::array::from_fn(|index| create.buffer(id_index)[index]));

    // A zero delay would disarm the timer.
    let times = [interval, delay.max(Duration::from_nanos(1))];
    let times = times.map(|time| [time.as_secs(), time.subsec_nanos().into()]);
    let mut arm = Request::new(libc::SYS_timer_settime, [id.into(), 0, 0, 0, 0, 0]);
    arm.arguments[2] = arm.attach(times.as_bytes().to_vec()).1;
    execute(&mut arm)
}

/// Waits until no recorded process holds its lock on `trace`, or for `WRITER_TIMEOUT`.
pub fn wait_for_writers(trace: File) {
    let deadline = Instant::now() + WRITER_TIMEOUT;
    while trace.try_lock().is_err() && Instant::now() < deadline {
        std::thread::sleep(WRITER_POLL_INTERVAL);
    }
}

//! The phrases that findings are made of.

use std::ops::Range;

use racewit_detector::{Link, Lock};
use racewit_findings::{Frame, Location, blamed, file_name};
use racewit_format::Addr;
use racewit_replay::observe::kernel_object_name;
use racewit_symbols::AddressSpace;

pub fn lock_name(lock: Lock, name: Option<String>) -> String {
    let name = name.unwrap_or_else(|| format!("the lock at {}", lock.address));
    if lock.shared { format!("{name} (for reading)") } else { name }
}

pub fn signal_name(signal: i32) -> String {
    nix::sys::signal::Signal::try_from(signal)
        .map_or_else(|_| format!("signal {signal}"), |signal| signal.to_string())
}

/// "SIGSEGV at address 0x0".
pub fn spell_signal(info: &racewit_guest::SignalInfo) -> String {
    let name = signal_name(info.signal);
    match info.signal {
        libc::SIGSEGV | libc::SIGBUS if info.sender().is_none() && info.code != libc::SI_KERNEL => {
            format!("{name} at address {:#x}", info.detail)
        }
        _ => name,
    }
}

/// "in f (a.c:3)".
pub fn place(stack: &[Frame]) -> String {
    let Some(frame) = blamed(stack) else { return "in unknown code".into() };
    let at = match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{}:{line}", file_name(file)),
        _ => format!("{}+{:#x}", file_name(&frame.module), frame.offset),
    };
    frame.function.as_ref().map_or_else(|| format!("at {at}"), |function| format!("in {function} ({at})"))
}

pub fn global_location(space: &AddressSpace, bytes: &Range<Addr>) -> Option<Location> {
    if let Some(number) = racewit_kernel::descriptor_at(bytes.start) {
        return Some(Location::Descriptor { number });
    }
    space
        .global(bytes.start, bytes.end - bytes.start)
        .map(|global| Location::Global { symbol: global.symbol, module: global.module })
}

/// What ordered two accesses to `bytes`. That one of them saw the other is no synchronisation.
pub(super) fn synchronisation(link: Option<Link>, bytes: &Range<Addr>) -> Option<Link> {
    link.filter(|link| !matches!(link, Link::Memory(address) if bytes.contains(address)))
}

pub fn recorded_order(
    space: &AddressSpace,
    link: Option<Link>,
    bytes: &Range<Addr>,
    name: impl Fn(Addr) -> Option<String>,
) -> String {
    let Some(link) = synchronisation(link, bytes) else {
        return "Nothing ordered the two accesses in the recorded run.".into();
    };
    let cause = link_in_words(space, link, name);
    match link {
        Link::Relaxed(_) => format!(
            "Nothing ordered the two accesses in the recorded run: the memory orders on {cause} do not synchronise."
        ),
        _ => format!(
            "In the recorded run the two threads happened to synchronise between the accesses, through {cause}."
        ),
    }
}

/// Like [`link_name`], but what belongs to a runtime library is told by what it is for.
pub fn link_in_words(space: &AddressSpace, link: Link, name: impl Fn(Addr) -> Option<String>) -> String {
    let (Link::Lock(address) | Link::Readers(address) | Link::Memory(address)) = link else {
        return link_name(link, name);
    };
    let kind = if let Link::Memory(_) = link { "variable" } else { "lock" };
    match space.global(address, 0) {
        Some(global) if global.is_link_slot => {
            "the dynamic linker's binding of a function at its first call".into()
        }
        _ if space.is_loader(address) => {
            format!("a {kind} of the dynamic linker, which serves thread starts, `dlopen` and `dlsym`")
        }
        // Rust's library has names that its users know, such as `std::io::stdio::STDOUT`.
        Some(global) if global.runtime && !global.symbol.starts_with("std::") => {
            format!("a {kind} that the runtime in {} keeps for itself", file_name(&global.module))
        }
        global => link_name(link, |address| name(address).or_else(|| Some(global.clone()?.name))),
    }
}

pub(super) fn link_name(link: Link, name: impl Fn(Addr) -> Option<String>) -> String {
    let named = |kind: &str, address: Addr| {
        format!(
            "the {kind} {}",
            name(address).map_or_else(|| format!("at {address}"), |name| format!("`{name}`"))
        )
    };
    match link {
        Link::Lock(address) | Link::Readers(address) => named("lock", address),
        Link::Condition(address) => named("condition variable", address),
        Link::Semaphore(address) => named("semaphore", address),
        Link::Barrier(address, _) => named("barrier", address),
        Link::Memory(address) => named("variable", address),
        Link::Relaxed(address) => named("atomic", address),
        Link::Wakeup(_) => "a futex or a signal".into(),
        Link::Kernel(link) => kernel_object_name(link).into(),
        Link::Lifetime => "the start or end of a third thread".into(),
    }
}

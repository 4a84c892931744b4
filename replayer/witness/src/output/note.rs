//! Reads what `racewit.h` and the `racewit-determinism` crate pass to their `racewit_note`.

use racewit_format::{Addr, ThreadId};
use racewit_guest::Guest;
use racewit_machine::{Exit, PAGE, Protection, Reg, Region, Sharing, WINDOW, span};
use racewit_replay::replay::Replay;
use racewit_symbols::AddressSpace;
use zerocopy::{FromBytes, IntoBytes};

use super::{Encoding, Relation, Spot, Value};

const LARGEST_VALUE: u64 = 64 << 20;
const LONGEST_LABEL: u64 = 256;
/// A second or so.
const PREDICATE_TRANSFERS: u64 = 1 << 30;
const PREDICATE_STACK: u64 = 1 << 20;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Raw {
    action: u64,
    relation: u64,
    encoding: u64,
    element_size: u64,
    count: u64,
    data: u64,
    label: u64,
    label_length: u64,
    tolerance: u64,
    predicate: u64,
    context: u64,
}

pub enum Note {
    Opens(String),
    /// No value if it is too large, cannot be read, or has a tolerance and is no number.
    Assumes(Option<Value>),
    Asserts(Option<Value>, Spot),
    Closes,
}

/// The entries of `racewit_note` in the module at `within`.
pub fn note_entries(space: &AddressSpace, within: Addr) -> Vec<Addr> {
    let mut entries = Vec::new();
    space.for_each_function(within, &mut |name, entry, _| {
        // Rust's name is mangled, and link-time optimisation may add a suffix to C's.
        if name.contains("12racewit_note") && name.contains("racewit_determinism")
            || name.split('.').next() == Some("racewit_note")
        {
            entries.push(entry);
        }
    });
    entries
}

/// The same in every module that is loaded.
pub fn all_note_entries(replay: &Replay<'_>) -> Vec<Addr> {
    let code = replay.guest.memory().regions(WINDOW).filter(|(_, region)| region.protection.executable());
    code.flat_map(|(range, _)| note_entries(&replay.space, range.start)).collect()
}

pub fn read(guest: &Guest, thread: ThreadId) -> Option<Note> {
    use Encoding::*;
    let memory = guest.memory();
    let raw: Raw = memory.get(Addr(guest.cpu(thread).argument(0))).ok()?;
    let bytes = |start: u64, length: u64| {
        let mut bytes = vec![0; length as usize];
        (length == 0 || memory.read(Addr(start), &mut bytes).is_ok()).then_some(bytes)
    };
    let label = String::from_utf8_lossy(&bytes(raw.label, raw.label_length.min(LONGEST_LABEL))?).into_owned();
    let related = Relation::Related { predicate: Addr(raw.predicate), context: raw.context };
    let relations = [Relation::Equal, Relation::Within(raw.tolerance), Relation::SameSet, related];
    let value = |label| {
        let length = raw.count.checked_mul(raw.element_size).filter(|length| *length <= LARGEST_VALUE)?;
        let relation = *relations.get(raw.relation as usize)?;
        let encoding = *[Bytes, Signed, Unsigned, Float, Text].get(raw.encoding as usize)?;
        let element_size = raw.element_size.max(1) as usize;
        let has_meaning = !matches!((relation, encoding), (Relation::Within(_), Bytes));
        has_meaning.then_some(Value {
            label,
            relation,
            encoding,
            element_size,
            bytes: bytes(raw.data, length)?,
        })
    };
    Some(match raw.action {
        0 => Note::Opens(label),
        1 => Note::Assumes(value(label)),
        2 => Note::Asserts(value(label), Spot::of(guest, thread, Addr(raw.data), false)),
        _ => Note::Closes,
    })
}

#[derive(Debug, thiserror::Error)]
#[error("the predicate on `{label}` {how}, so its values were not compared")]
pub struct PredicateFailure {
    label: String,
    how: &'static str,
}

/// Calls the program's own predicate, which `own` names, on the live thread. The guest is fit only for
/// more predicates afterwards, and has to be rolled back.
pub fn run_predicate(guest: &mut Guest, own: &Value, other: &Value) -> Result<bool, PredicateFailure> {
    let Relation::Related { predicate, context } = own.relation else { return Ok(true) };
    let failure = |how| PredicateFailure { label: own.label.clone(), how };
    let room = |value: &Value| (value.bytes.len() as u64).next_multiple_of(PAGE) + PAGE;
    let length = PREDICATE_STACK + room(own) + room(other);
    let machine = &mut guest.machine;
    let start =
        machine.memory.find_free(length, Addr(1 << 32)..WINDOW.end).ok_or(failure("found no memory"))?;
    machine.memory.map(span(start, length), Region::new(Protection::DATA, Sharing::Private, None));
    let (first, second) = (start + PREDICATE_STACK, start + PREDICATE_STACK + room(own));
    for (address, value) in [(first, own), (second, other)] {
        machine.memory.put(address, &value.bytes[..]).map_err(|_| failure("found no memory"))?;
    }
    let cpu = machine.cpu_mut();
    // The return address is the zero that the new memory holds.
    (cpu.pc, cpu[Reg::Rsp]) = (predicate, first.0 - 8);
    let arguments = [first.0, own.count() as u64, second.0, other.count() as u64, context];
    for (register, value) in [Reg::Rdi, Reg::Rsi, Reg::Rdx, Reg::Rcx, Reg::R8].into_iter().zip(arguments) {
        cpu[register] = value;
    }
    let end = cpu.count + PREDICATE_TRANSFERS;
    let result = loop {
        let Some(left @ 1..) = end.checked_sub(machine.cpu().count) else {
            break Err(failure("did not return"));
        };
        let exit = machine.run(left);
        // The log is of no use to anyone, and must not fill up.
        machine.take_log().0.count();
        match exit {
            _ if machine.cpu().pc.is_null() && machine.cpu().stack_pointer() == first => {
                break Ok(machine.cpu()[Reg::Rax] as u32 != 0);
            }
            Exit::Paused | Exit::Probe => {}
            Exit::Fault(_) => break Err(failure("crashed")),
            _ => break Err(failure("made a system call")),
        }
    };
    machine.memory.unmap(span(start, length));
    result
}

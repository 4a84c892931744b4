//! Phrases that several parts of the report share.

use racewit_findings::{Access, Op};
pub use racewit_findings::{file_name, list};

/// `1 thread`, `2 threads`, `12,000 accesses`.
pub fn count(number: u64, noun: &str) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    let ending = match number {
        1 => "",
        _ if noun.ends_with(['s', 'h']) => "es",
        _ => "s",
    };
    format!("{grouped} {noun}{ending}")
}

/// A lock without a name comes as a phrase.
pub(crate) fn lock(name: &str) -> String {
    if name.starts_with("the lock at ") { name.to_owned() } else { format!("`{name}`") }
}

/// `writes 8 bytes`, unless there is a better `object`.
pub(crate) fn deed(access: &Access, on_descriptor: bool, object: Option<String>) -> String {
    let manner = if access.atomic { "atomically " } else { "" };
    let object = object.unwrap_or_else(|| count(access.size, "byte"));
    match (access.op, &access.waits_for) {
        (Op::Write, _) if on_descriptor => "closes the descriptor".to_owned(),
        (Op::Read, _) if on_descriptor => "uses the descriptor".to_owned(),
        (Op::Write, _) if access.frees => "frees the block".to_owned(),
        (Op::Write, _) => format!("{manner}writes {object}"),
        (Op::Read, _) => format!("{manner}reads {object}"),
        (Op::Wait, Some(awaited)) => format!("waits for {awaited}"),
        (Op::Wait, None) => "waits".to_owned(),
        (Op::Give, _) => "gives the result".to_owned(),
        (Op::Crash, _) => "crashes".to_owned(),
    }
}

/// ``T1 writes 8 bytes, holding `queue.lock` ``.
pub(crate) fn action(access: &Access, on_descriptor: bool) -> String {
    let deed = deed(access, on_descriptor, None);
    let locks: Vec<String> = access.locks.iter().map(|name| lock(name)).collect();
    let held = match (access.op, locks.is_empty()) {
        (Op::Read | Op::Write, true) => ", holding no lock".to_owned(),
        (Op::Wait | Op::Crash | Op::Give, true) => String::new(),
        (Op::Wait, false) => format!(", and holds {}", list(&locks)),
        (_, false) => format!(", holding {}", list(&locks)),
    };
    format!("T{} {deed}{held}", access.thread)
}

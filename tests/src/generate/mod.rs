//! C programs made from a seed. The same seed always gives the same program.

mod handover_table;
mod instructions;
mod kernel_calls;
mod synchronised;
mod threads;

use fastrand::Rng;

pub use instructions::instruction_mix;
pub use kernel_calls::{PROGRAMS_PER_ROUND, generate_commuting_program, generate_handover_program};
pub use synchronised::synchronised_program;
pub use threads::threaded_program;

/// `count` statements drawn from `templates`, in which each `@` becomes a number below 64.
fn statements(rng: &mut Rng, templates: &[&str], count: usize) -> String {
    let mut text = String::new();
    for _ in 0..count {
        let mut pieces = rng.choice(templates).expect("there are templates").split('@');
        text += "        ";
        text.extend(pieces.next());
        text.extend(pieces.map(|piece| format!("{}{piece}", rng.u8(..64))));
        text.push('\n');
    }
    text
}

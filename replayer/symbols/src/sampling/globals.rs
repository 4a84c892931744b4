//! The globals that a function has to do with: those that it names, or that the functions which it calls
//! or hands to others do. Sampling every global everywhere would bury what matters.

use std::collections::VecDeque;
use std::rc::Rc;

use iced_x86::{Instruction, OpKind, Register};
use rustc_hash::FxHashSet;

use super::code::Code;
use crate::dwarf::Die;
use crate::module::Memo;
use crate::space::Loaded;
use crate::{Memory, Origin, paths};

/// The nearest so many are taken, from among so many functions. Unoptimised Rust calls dozens of the
/// standard library's on the way to a closure.
const MOST_GLOBALS: usize = 16;
const MOST_FUNCTIONS: usize = 400;

#[derive(Default)]
struct Mentions {
    globals: Vec<Die>,
    functions: Vec<u64>,
}

/// What each function of a module mentions, by its address.
#[derive(Default)]
pub struct References(Memo<u64, Rc<Mentions>>);

impl References {
    pub fn globals(&self, loaded: &Loaded, function: u64, memory: &dyn Memory) -> Vec<Die> {
        let (mut globals, mut named) = (Vec::new(), FxHashSet::default());
        let (mut queue, mut seen) = (VecDeque::from([function]), FxHashSet::from_iter([function]));
        while let Some(function) = queue.pop_front().filter(|_| globals.len() < MOST_GLOBALS) {
            let mentions = self.0.get(function, || Rc::new(mentions(loaded, function, memory)));
            globals.extend(mentions.globals.iter().filter(|global| named.insert(global.name())).cloned());
            queue.extend(
                mentions.functions.iter().filter(|next| seen.len() < MOST_FUNCTIONS && seen.insert(**next)),
            );
        }
        globals.truncate(MOST_GLOBALS);
        globals.sort_by_cached_key(|global| (global.declared_line(), global.name()));
        globals
    }
}

fn mentions(Loaded { module, bias }: &Loaded, function: u64, memory: &dyn Memory) -> Mentions {
    let mut mentions = Mentions::default();
    let (Some(info), Some(lines)) =
        (module.debug_info(), module.debug_info().and_then(|info| info.unit_at(function)))
    else {
        return mentions;
    };
    let Some(die) = info.calls(function).pop().and_then(|call| call.function) else { return mentions };
    let code = Code::decode(module, &die);
    let mut seen = FxHashSet::default();
    for mut address in code.instructions.iter().flat_map(|each| addresses(each, *bias == 0)) {
        if code.contains(address) || !seen.insert(address) {
            continue;
        }
        if module.got.iter().any(|table| table.contains(&address)) {
            address = memory.integer(address.wrapping_add(*bias), 8).unwrap_or(0).wrapping_sub(*bias);
        }
        let Some(segment) = module.segments.iter().find(|segment| segment.addresses.contains(&address))
        else {
            continue;
        };
        if segment.writable {
            let is_users = |variable: &Die| {
                let unit = if variable.unit.raw().dwo_id.is_some() { &lines } else { &variable.unit };
                variable.definition(unit).is_some_and(|at| paths::is_users(&at.file))
            };
            mentions.globals.extend(info.static_at(address).map(|found| found.variable).filter(is_users));
        } else if segment.executable && module.origin(address) == Origin::User {
            mentions.functions.push(address);
        }
    }
    mentions
}

/// The addresses that an instruction spells out. Only code at a fixed address has absolute ones.
fn addresses(instruction: &Instruction, is_fixed: bool) -> impl Iterator<Item = u64> {
    (0..instruction.op_count()).filter_map(move |operand| match instruction.op_kind(operand) {
        OpKind::NearBranch64 => Some(instruction.near_branch_target()),
        OpKind::Memory if is_fixed || instruction.memory_base() == Register::RIP => {
            Some(instruction.memory_displacement64())
        }
        _ => instruction.try_immediate(operand).ok().filter(|_| is_fixed),
    })
}

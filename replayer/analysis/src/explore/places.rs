//! What a search knows of the program's code, and keeps from one execution to the next: above all, which
//! sites touch shared memory and so are scheduling points.

use racewit_format::Addr;
use racewit_guest::Guest;
use racewit_machine::{LogSite, Probe};
use racewit_replay::instrumented_atomics;
use racewit_search::SiteId;
use racewit_symbols::{AddressSpace, LockStep, Origin};
use rustc_hash::FxHashMap;

use super::functions::Function;

/// What happens at a site.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Deed {
    Instruction,
    /// A call of the function at the site's address, which returns here.
    Call(Addr),
    /// A monitor reads memory.
    Sample,
}

#[derive(Clone, Copy)]
pub struct Spot {
    pub pc: Addr,
    pub deed: Deed,
    pub shared: bool,
}

/// An address that has a probe.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub function: Option<Function>,
    pub sampled: bool,
    /// A call that is being followed returns here.
    pub returns: bool,
    /// `None` until a thread has stopped here.
    pub instruction: Option<Instruction>,
}

impl Place {
    fn is_hooked(&self) -> bool {
        self.function.is_some() || self.sampled || self.returns
    }
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub site: SiteId,
    pub origin: Origin,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It is in the access log, if it accesses memory.
    Logged,
    String,
    Locked,
    /// The locked instruction with which Rust takes a mutex, and goes on to wait if that fails.
    TakesMutex,
    /// The same instruction in a function of its own, as in an unoptimised build. Its caller tells what it is for.
    MayTakeMutex,
    Syscall,
}

impl Kind {
    pub fn is_locked(self) -> bool {
        matches!(self, Kind::Locked | Kind::TakesMutex | Kind::MayTakeMutex)
    }
}

/// An entry of the access log, if it is for code that the search follows.
#[derive(Clone, Copy)]
pub struct Logged {
    pub site: SiteId,
    pub access: LogSite,
}

#[derive(Default)]
pub struct Places {
    pub orders_output: bool,
    /// Each marked operation is one op, whatever its instructions.
    pub follows_marks: bool,
    places: FxHashMap<Addr, Place>,
    spots: Vec<Spot>,
    numbers: FxHashMap<(Addr, Deed), SiteId>,
    pub logged: Vec<Option<Logged>>,
    origins: FxHashMap<Addr, Origin>,
    mutex_callers: FxHashMap<Addr, bool>,
}

impl Places {
    pub fn hook_module(&mut self, guest: &mut Guest, space: &AddressSpace, within: Addr, resolve: bool) {
        let stubs = if self.follows_marks { instrumented_atomics::stubs(space, within) } else { Vec::new() };
        let mut found: Vec<_> =
            stubs.into_iter().map(|(entry, stub)| (entry, Function::Mark(stub), false)).collect();
        space.for_each_function(within, &mut |name, entry, resolves| {
            let function = Function::for_symbol(name, || space.origin(entry));
            found.extend(function.map(|function| (entry, function, resolves)));
        });
        for (entry, function, resolves) in found {
            let entry = match resolves {
                _ if function == Function::Output && !self.orders_output => None,
                true => resolve.then(|| guest.evaluate(entry)).flatten().map(Addr),
                false => Some(entry),
            };
            if let Some(entry) = entry {
                self.probe(guest, entry).function.get_or_insert(function);
            }
        }
    }

    pub fn probe(&mut self, guest: &mut Guest, pc: Addr) -> &mut Place {
        let place = self.places.entry(pc).or_default();
        if !place.is_hooked() {
            guest.machine.set_probe(pc, Some(Probe::Always));
        }
        place
    }

    /// Sets or removes the probe that stops a thread at a site which is no scheduling point.
    pub fn watch(&mut self, guest: &mut Guest, site: SiteId, watches: bool) {
        let Spot { pc, deed, shared } = self.spot(site);
        if deed == Deed::Instruction && !shared && !self.places.entry(pc).or_default().is_hooked() {
            guest.machine.set_probe(pc, watches.then_some(Probe::Always));
        }
    }

    /// Whether the site is a locked instruction, or a call that synchronises.
    pub fn synchronises(&self, site: SiteId) -> bool {
        let Spot { pc, deed, .. } = self.spot(site);
        self.places.get(&pc).is_some_and(|place| match deed {
            Deed::Instruction => place.instruction.is_some_and(|instruction| instruction.kind.is_locked()),
            _ => matches!(place.function, Some(Function::Sync(..))),
        })
    }

    /// The place at which the live thread has stopped. A probe that is not the search's is removed.
    pub fn here(&mut self, guest: &mut Guest, space: &AddressSpace) -> (Place, Instruction) {
        let pc = guest.machine.cpu().pc;
        if let Some(&place @ Place { instruction: Some(instruction), .. }) = self.places.get(&pc) {
            return (place, instruction);
        }
        let decoded = guest.machine.instruction();
        let kind = match racewit_machine::synchronises(&decoded) {
            true if takes_mutex(space, pc) => Kind::TakesMutex,
            true if decoded.mnemonic() == iced_x86::Mnemonic::Cmpxchg
                && space.frames(pc).iter().all(|frame| frame.system) =>
            {
                Kind::MayTakeMutex
            }
            true => Kind::Locked,
            false if racewit_machine::has_computed_accesses(&decoded) => Kind::String,
            false if decoded.mnemonic() == iced_x86::Mnemonic::Syscall => Kind::Syscall,
            false => Kind::Logged,
        };
        let instruction =
            Instruction { site: self.site(pc, Deed::Instruction), origin: self.code_origin(space, pc), kind };
        if !self.places.contains_key(&pc) {
            guest.machine.set_probe(pc, None);
        }
        let place = self.places.entry(pc).or_default();
        place.instruction = Some(instruction);
        (*place, instruction)
    }

    pub fn site(&mut self, pc: Addr, deed: Deed) -> SiteId {
        *self.numbers.entry((pc, deed)).or_insert_with(|| {
            self.spots.push(Spot { pc, deed, shared: false });
            SiteId(self.spots.len() as u32 - 1)
        })
    }

    pub fn spot(&self, site: SiteId) -> Spot {
        self.spots[site.0 as usize]
    }

    /// Makes a site a scheduling point.
    pub fn share(&mut self, guest: &mut Guest, site: SiteId) {
        let Spot { pc, deed, .. } = self.spot(site);
        if deed == Deed::Instruction {
            self.probe(guest, pc);
        }
        self.spots[site.0 as usize].shared = true;
    }

    pub fn origin(&mut self, space: &AddressSpace, pc: Addr) -> Origin {
        *self.origins.entry(pc).or_insert_with(|| space.origin(pc))
    }

    pub fn calls_to_take_mutex(&mut self, space: &AddressSpace, caller: Addr) -> bool {
        *self.mutex_callers.entry(caller).or_insert_with(|| takes_mutex(space, caller))
    }

    fn code_origin(&self, space: &AddressSpace, pc: Addr) -> Origin {
        match space.is_mark_stub(pc) {
            true if self.follows_marks => Origin::Runtime,
            true => Origin::User,
            false => space.origin(pc),
        }
    }

    pub fn function(&self, pc: Addr) -> Option<Function> {
        self.places.get(&pc)?.function
    }

    /// Takes in the sites that the access log has gained.
    pub fn follow_log(&mut self, space: &AddressSpace, sites: &[LogSite]) {
        for &access in &sites[self.logged.len()..] {
            let followed = self.code_origin(space, access.pc) != Origin::Runtime;
            let logged = followed.then(|| Logged { site: self.site(access.pc, Deed::Instruction), access });
            self.logged.push(logged);
        }
    }
}

fn takes_mutex(space: &AddressSpace, pc: Addr) -> bool {
    let tries = |frame: &racewit_findings::Frame| {
        frame.function.as_ref().is_some_and(|name| name.contains("try_lock"))
    };
    space.rust_lock_step(pc) == Some(LockStep::Lock)
        && !space.frames(pc).iter().any(|frame| frame.system && tries(frame))
}

//! Sites: the places in the code that access memory.

use std::ops::Range;

use racewit_detector::{AccessKind, MAX_SITE_COUNT, SiteId};
use racewit_findings::Frame;
use racewit_format::{Addr, Answer, Position, ThreadId};
use racewit_guest::{Call, Guest};
use racewit_machine::{Access, Probe, overlap};
use racewit_symbols::{AddressSpace, Origin};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::hooks::{Accesses, Hook};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    Instruction {
        locked: bool,
    },
    /// `pc` is the function's entry.
    Hook(Hook),
    /// The kernel reads the data of the system call at `pc`.
    Send,
    /// The kernel has written the data of the system call that ends at `pc`.
    Receive,
    /// The system call at `pc` uses or closes a descriptor.
    Descriptor,
}

/// Whose code makes the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Author {
    User,
    /// A hooked function, called by the user's code.
    Called,
    Runtime,
    SyncLibrary,
}

impl From<Origin> for Author {
    fn from(origin: Origin) -> Author {
        match origin {
            Origin::User => Author::User,
            Origin::Runtime => Author::Runtime,
            Origin::SyncLibrary => Author::SyncLibrary,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub pc: Addr,
    pub action: Action,
    pub writes: bool,
    pub author: Author,
    /// Unless the author is the user: a byte of the user's last call instruction.
    pub caller: Option<Addr>,
}

impl Site {
    pub fn is_atomic(&self) -> bool {
        match self.action {
            Action::Instruction { locked } => locked,
            Action::Hook(hook) => hook.is_atomic(),
            Action::Send | Action::Receive | Action::Descriptor => false,
        }
    }

    pub fn frees(&self) -> bool {
        matches!(self.action, Action::Hook(Hook::Free | Hook::Reallocate))
    }

    /// The probe that stops a thread on arrival.
    pub fn probe(&self) -> Option<Probe> {
        match self.action {
            Action::Instruction { .. } => Some(Probe::Watching),
            Action::Hook(_) | Action::Send | Action::Descriptor => Some(Probe::Always),
            Action::Receive => None,
        }
    }

    /// As much of a stack as the site tells.
    pub fn frames(&self, space: &AddressSpace) -> Vec<Frame> {
        [self.pc].into_iter().chain(self.caller).flat_map(|pc| space.frames(pc)).collect()
    }
}

const HINTS: usize = 1024;

impl Default for Sites {
    fn default() -> Sites {
        Sites { all: Vec::new(), numbers: FxHashMap::default(), hints: [SiteId(0); HINTS] }
    }
}

#[derive(Clone)]
pub struct Sites {
    /// The last site looked up in each of a few classes, which saves hashing a whole site.
    hints: [SiteId; HINTS],
    all: Vec<Site>,
    numbers: FxHashMap<Site, SiteId>,
}

impl Sites {
    pub fn kind(&mut self, site: Site, reads: bool) -> AccessKind {
        let hint = &mut self.hints
            [(site.pc.0 ^ site.caller.map_or(0, |pc| pc.0 * 2) ^ u64::from(site.writes)) as usize % HINTS];
        if self.all.get(hint.0 as usize) != Some(&site) {
            *hint = *self.numbers.entry(site).or_insert_with(|| {
                assert!(
                    self.all.len() < MAX_SITE_COUNT as usize,
                    "the program accesses memory at more than two million sites"
                );
                self.all.push(site);
                SiteId(self.all.len() as u32 - 1)
            });
        }
        AccessKind { site: *hint, reads, writes: site.writes, atomic: site.is_atomic() }
    }

    pub fn get(&self, id: SiteId) -> Site {
        self.all[id.0 as usize]
    }
}

/// Tells when a thread stands at a site, at given bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookout {
    pub bytes: Range<Addr>,
    /// The heap block that holds them, which a call may free.
    pub block: Option<Range<Addr>>,
    /// What each thread's last call received, and where that left it.
    #[serde(skip)]
    received: Vec<(ThreadId, Position, Access)>,
}

impl Lookout {
    pub fn new(bytes: Range<Addr>, block: Option<Range<Addr>>) -> Lookout {
        Lookout { bytes, block, received: Vec::new() }
    }

    /// Takes in a call that has just been answered.
    pub fn answered(&mut self, guest: &Guest, thread: ThreadId, call: &Call, answer: &Answer) {
        self.received.retain(|(other, ..)| *other != thread);
        let position = guest.cpu(thread).position();
        self.received.extend(
            racewit_kernel::received_ranges(call, answer, guest.memory())
                .into_iter()
                .map(|access| (thread, position, access)),
        );
    }

    /// The access to the bytes that the machine's live thread stands at, if it is at `site`.
    pub fn access(&self, guest: &mut Guest, thread: ThreadId, site: &Site) -> Option<Access> {
        let cpu = guest.cpu(thread);
        if cpu.pc != site.pc {
            return None;
        }
        let memory = guest.memory();
        let accesses: Accesses = match site.action {
            Action::Instruction { .. } => {
                let mut effects = guest.machine.effects();
                // A failed compare-and-swap only reads.
                effects.accesses.iter_mut().for_each(|access| access.writes &= !effects.fails);
                effects.accesses
            }
            Action::Hook(_)
                if site.author == Author::Called
                    && site.caller.map(|pc| pc.0 + 1) != memory.get(cpu.stack_pointer()).ok() =>
            {
                return None;
            }
            Action::Hook(_) if site.frees() => {
                let freed = self.block.clone().filter(|block| block.start.0 == cpu.argument(0));
                freed.map(|range| Access { range, reads: false, writes: true }).into_iter().collect()
            }
            Action::Hook(hook) => hook.accesses(cpu, memory),
            Action::Descriptor => racewit_kernel::descriptor_uses(&guest.requested_call(thread)?).collect(),
            Action::Send => racewit_kernel::read_ranges(&guest.requested_call(thread)?, memory).collect(),
            Action::Receive => {
                let own = self
                    .received
                    .iter()
                    .filter(|(other, position, _)| (*other, *position) == (thread, cpu.position()));
                own.map(|(.., access)| access.clone()).collect()
            }
        };
        accesses
            .into_iter()
            .find(|access| access.writes == site.writes && overlap(&access.range, &self.bytes).is_some())
    }
}

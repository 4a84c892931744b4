//! Decides from two sites alone whether their conflict can be a race of the user's code.

use racewit_detector::{Block, Instance, Owner};
use racewit_replay::observe::{Action, Author, Site};
use racewit_symbols::{AddressSpace, Atomicity, Doubt};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExclusionReason {
    Atomic,
    Library,
}

/// Returns why the pair is not reported, or else why its atomicity is unknown, if it is.
pub fn classify_access_pair(
    space: &AddressSpace,
    sites: &[Site; 2],
    instance: &Instance,
    is_sync_word: bool,
) -> Result<Option<Doubt>, ExclusionReason> {
    if racewit_kernel::descriptor_at(instance.bytes.start).is_some() {
        let asked = |site: &Site| site.action == Action::Descriptor && site.caller.is_some();
        return if sites.iter().all(asked) { Ok(None) } else { Err(ExclusionReason::Library) };
    }
    let classes = sites.map(|site| match (site.author, site.action) {
        _ if site.is_atomic() => Atomicity::Atomic,
        (Author::User, Action::Instruction { .. }) => space.atomicity(site.pc, site.writes),
        (Author::User | Author::Called, _) => Atomicity::Plain,
        (Author::Runtime | Author::SyncLibrary, _) => Atomicity::Unknown(Doubt::Library),
    });
    let in_library = |site: &Site| matches!(site.author, Author::Runtime | Author::SyncLibrary);
    if classes == [Atomicity::Atomic; 2] {
        return Err(if sites.iter().all(in_library) {
            ExclusionReason::Library
        } else {
            ExclusionReason::Atomic
        });
    }
    // The dynamic linker's own string functions read past a string's end, and have no symbols to hook.
    if sites.iter().any(|site| !site.writes && space.is_loader(site.pc)) {
        return Err(ExclusionReason::Library);
    }
    let global = instance
        .block
        .is_none()
        .then(|| space.global(instance.bytes.start, instance.bytes.end - instance.bytes.start))
        .flatten();
    let instructions = sites.iter().all(|site| matches!(site.action, Action::Instruction { .. }));
    if instructions && global.as_ref().is_some_and(|global| global.atomic) {
        return Err(ExclusionReason::Atomic);
    }
    // A library's inline functions look after its globals too.
    let in_system_code = |site: &Site| {
        in_library(site)
            || site
                .frames(space)
                .get(usize::from(site.author == Author::Called))
                .is_some_and(|frame| frame.system)
    };
    if global.as_ref().is_some_and(|global| global.runtime) && sites.iter().all(in_system_code) {
        return Err(ExclusionReason::Library);
    }
    // Rust's standard library is free of races, and its merged code can give an atomic load any line.
    let in_rust_library = |site: &Site| {
        site.frames(space)
            .iter()
            .all(|frame| frame.system && frame.file.as_ref().is_some_and(|file| file.ends_with(".rs")))
    };
    if instructions
        && classes.contains(&Atomicity::Atomic)
        && sites.iter().zip(classes).all(|(site, class)| class == Atomicity::Atomic || in_rust_library(site))
    {
        return Err(ExclusionReason::Atomic);
    }
    if classes.contains(&Atomicity::Plain) {
        return Ok(None);
    }
    // A system header that pairs a lineless access with an atomic one can be trusted to mean another.
    if classes.contains(&Atomicity::Atomic)
        && classes.contains(&Atomicity::Unknown(Doubt::NoLine))
        && sites.iter().all(in_system_code)
    {
        return Err(ExclusionReason::Atomic);
    }
    let doubt = classes.iter().find_map(|class| match class {
        Atomicity::Unknown(doubt) if *doubt != Doubt::Library => Some(*doubt),
        _ => None,
    });
    // What a library does to the user's data is blamed on its caller, unless it is how the library
    // synchronises.
    let users = global.is_some()
        || matches!(instance.block, Some(Block { owner: Owner::User | Owner::Stack(_), .. }));
    let handles_data =
        sites.iter().all(|site| site.author == Author::Runtime && !site.is_atomic() && site.caller.is_some());
    if doubt.is_some() || users && handles_data && !is_sync_word {
        Ok(doubt)
    } else {
        Err(ExclusionReason::Library)
    }
}

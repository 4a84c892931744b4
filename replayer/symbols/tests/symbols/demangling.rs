//! Rust functions have the names that the legacy mangling gave them, whichever mangling a program has.

use std::collections::BTreeSet;

use racewit_format::Addr;

use crate::program::Program;

#[test]
fn rust_functions_have_their_legacy_names() {
    let source = include_str!("../programs/functions.rs");
    let expected: BTreeSet<_> =
        source.lines().filter_map(|line| line.trim().strip_prefix("// name: ")).collect();
    let program =
        Program::build("rustc -g --edition=2021 -Csymbol-mangling-version=v0 functions.rs -o program");
    let space = program.load();
    let instructions = program.instructions(|symbol| symbol.contains("9functions"));
    let frames = instructions.iter().flat_map(|instruction| space.frames(Addr(instruction.ip())));
    let is_checked = |frame: &racewit_findings::Frame| {
        !frame.system || frame.function.as_deref().is_some_and(|name| name.ends_with(">::push"))
    };
    let names: BTreeSet<_> = frames.filter(is_checked).filter_map(|frame| frame.function).collect();
    let actual: BTreeSet<_> =
        names.iter().map(String::as_str).filter(|name| *name != "functions::main").collect();
    assert_eq!(actual, expected);
}

use crate::program::Program;
use crate::snapshot::Snapshot;

/// `compilers` each build `source`, which watches `count` accesses.
fn check_names(source: &str, count: usize, compilers: &[&str]) {
    let mut wrong = Vec::new();
    for compiler in compilers {
        let object = if compiler.starts_with("rustc") { "-Clink-arg=watch.o" } else { "watch.o" };
        let program = Program::build(&format!("gcc -c watch.c && {compiler} {source} {object} -o program"));
        let (space, snapshots) = Snapshot::take_all(&program);
        assert_eq!(snapshots.len(), count, "{compiler}");
        for snapshot in &snapshots {
            let stack = space.unwind(&snapshot.registers, snapshot);
            let variable = space.variable(snapshot.address, snapshot.size, &stack, snapshot);
            let found = variable.map(|variable| (variable.name, variable.is_vptr));
            if found != Some((snapshot.expected.clone(), snapshot.expected.ends_with("_vptr"))) {
                wrong.push(format!("{compiler}: {} is named {found:?}", snapshot.expected));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn names_in_c() {
    check_names("names.c", 13, &["gcc -g", "gcc -g -O2", "clang-19 -g", "clang-19 -g -O2"]);
}

#[test]
fn names_whatever_the_form_of_debug_info() {
    let compilers = [
        "gcc -gdwarf-4 -gz -no-pie",
        "gcc -g -gsplit-dwarf -O1",
        "gcc -gdwarf-4 -gsplit-dwarf",
        "clang-19 -g -gsplit-dwarf -O1",
        "gcc -gdwarf-4 -fdebug-types-section",
        "gcc -g -flto",
        "gcc -g -static",
        "gcc -g -O1 -fno-asynchronous-unwind-tables",
    ];
    check_names("names.c", 13, &compilers);
}

#[test]
fn names_in_cpp() {
    check_names("names.cpp", 11, &["g++ -g", "g++ -g -O1", "clang++-19 -g", "clang++-19 -g -O1"]);
}

#[test]
fn names_in_rust() {
    check_names("names.rs", 7, &["rustc --edition 2024 -g", "rustc --edition 2024 -g -O"]);
}

#[test]
fn unwinds_through_inlined_calls_and_a_signal() {
    for flags in ["-O2", "-O2 -static"] {
        let program = Program::build(&format!("gcc -g {flags} names.c watch.c -o program"));
        let (space, snapshots) = Snapshot::take_all(&program);
        let in_handler = &snapshots[10];
        let frames = space.symbolize(&space.unwind(&in_handler.registers, in_handler));
        let users: Vec<_> = (frames.iter().filter(|frame| !frame.system))
            .map(|frame| (frame.function.as_deref().unwrap(), frame.inlined))
            .collect();
        assert_eq!(users, [("inner", true), ("outer", false), ("handler", false), ("main", false)]);
        assert!(frames[0].source.as_ref().unwrap().contains("coder->progress_in = 0"));
        assert_eq!(frames.last().unwrap().function.as_deref(), Some("_start"));
    }
}

#[test]
fn cpp_functions_are_qualified() {
    for compiler in ["g++", "clang++-19"] {
        let program =
            Program::build(&format!("gcc -c watch.c && {compiler} -g names.cpp watch.o -o program"));
        let (space, snapshots) = Snapshot::take_all(&program);
        let function = |index: usize| space.frames(snapshots[index].registers.pc).remove(0).function.unwrap();
        assert_eq!(function(0), "store::Journal::advance");
        assert!(
            function(9).starts_with("main::") && function(9).ends_with("::operator()"),
            "{}",
            function(9)
        );
    }
}

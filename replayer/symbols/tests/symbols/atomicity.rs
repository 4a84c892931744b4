use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess};
use racewit_format::Addr;
use racewit_symbols::{Atomicity, Doubt, LockStep, rust_lock_function};

use crate::program::Program;

/// Judges every access whose truth its operand tells, as `programs/accesses.c` explains.
fn judge(script: &str, functions: &str) -> Vec<(bool, Atomicity, String)> {
    let program = Program::build(&format!("{script} -o program"));
    let space = program.load();
    let mut factory = InstructionInfoFactory::new();
    let (mut judged, mut previous) = (Vec::new(), None);
    for instruction in program.instructions(|symbol| symbol.contains(functions)) {
        let pc = Addr(instruction.ip());
        // Unoptimised, gcc adds an atomic field's offset in the instruction before the access.
        let addend = previous.replace(instruction).and_then(|previous: Instruction| {
            let is_sum =
                previous.op0_register() == instruction.memory_base() && previous.mnemonic() == Mnemonic::Add;
            previous.try_immediate(1).ok().filter(|_| is_sum)
        });
        for used in factory.info(&instruction).used_memory() {
            let global = instruction
                .is_ip_rel_memory_operand()
                .then(|| space.global(Addr(used.displacement()), 1))
                .flatten();
            let is_atomic = match (global, used.displacement().wrapping_add(addend.unwrap_or(0))) {
                (Some(global), _) if global.symbol.starts_with("a_") => true,
                (Some(global), _) if global.symbol.starts_with("p_") => false,
                _ if instruction.is_ip_rel_memory_operand() => continue,
                (_, 0x1000..0x2000) => true,
                (_, 0x2000..0x3000) => false,
                _ => continue,
            };
            let directions: &[bool] = match used.access() {
                OpAccess::Read | OpAccess::CondRead => &[false],
                OpAccess::Write => &[true],
                _ => &[false, true],
            };
            for &writes in directions {
                let at = space.frames(pc).remove(0);
                let place =
                    format!("{script}: {pc} writes={writes} {:?} {:?}:{:?}", at.function, at.line, at.column);
                judged.push((is_atomic, space.atomicity(pc, writes), place));
            }
        }
    }
    assert!(judged.len() >= 10, "{script}");
    judged
}

fn check(scripts: impl IntoIterator<Item = String>, functions: &str) {
    let wrong: Vec<_> = (scripts.into_iter().flat_map(|script| judge(&script, functions)))
        .filter(|(is_atomic, verdict, place)| match verdict {
            Atomicity::Plain => *is_atomic,
            Atomicity::Atomic => !is_atomic,
            // Loads lose their line when they are hoisted out of a loop.
            Atomicity::Unknown(Doubt::NoLine) => !is_atomic && !place.contains("spin"),
            Atomicity::Unknown(_) => true,
        })
        .map(|(_, verdict, place)| format!("{place} is {verdict:?}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn c_at_every_level() {
    for compiler in ["gcc", "clang-19"] {
        let flags = ["-g", "-g -O1", "-g -O2", "-g3 -O3", "-gdwarf-4 -Os", "-g -O2 -gsplit-dwarf"];
        let link = "-Wl,--unresolved-symbols=ignore-all";
        check(
            flags.map(|flags| {
                format!("{compiler} {flags} -fopenmp -Iinclude -c accesses.c && gcc accesses.o {link}")
            }),
            "",
        );
    }
}

#[test]
fn c_with_windows_line_ends_and_link_time_optimisation() {
    let build = "gcc -g -O2 -flto -rdynamic -fopenmp -Iinclude accesses.c";
    check([format!("sed -i 's/$/\\r/' accesses.c include/once.h && {build}")], "");
}

#[test]
fn c_in_an_installed_header() {
    let install = "mkdir -p sysroot/usr && mv include sysroot/usr && mv accesses.c sysroot/usr/include/library.h \
        && sed -i 's/\"once.h\"/<once.h>/' sysroot/usr/include/library.h && echo '#include <library.h>' >app.c";
    let compile = "-g -O2 -fopenmp -isystem sysroot/usr/include -c app.c";
    let link = "gcc app.o -Wl,--unresolved-symbols=ignore-all";
    check(["gcc", "clang-19"].map(|compiler| format!("{install} && {compiler} {compile} && {link}")), "");
}

#[test]
fn a_macro_is_doubted_if_its_header_is_not_found() {
    let script = "sed -i -e 's/\"once.h\"/<once.h>/' accesses.c && mv include far/off \
        && gcc -g -O2 -fopenmp -Ifar/off accesses.c";
    let judged = judge(script, "");
    for (is_atomic, verdict, place) in &judged {
        assert!(!is_atomic || *verdict != Atomicity::Plain, "{place}");
    }
    assert!(judged.iter().any(|(_, verdict, _)| *verdict == Atomicity::Plain));
}

#[test]
fn a_macro_is_doubted_if_it_is_defined_on_the_command_line() {
    let rename = "sed -i -e 's/READ_ONCE(/fresh(/g' accesses.c";
    for compiler in ["gcc", "clang-19"] {
        let define = "'-Dfresh(x)=__atomic_load_n(&(x), 0)'";
        let link = "gcc accesses.o -Wl,--unresolved-symbols=ignore-all";
        let judged = judge(
            &format!("{rename} && {compiler} -g -O2 -fopenmp -Iinclude {define} -c accesses.c && {link}"),
            "",
        );
        for (is_atomic, verdict, place) in &judged {
            assert!(!is_atomic || *verdict != Atomicity::Plain, "{place}");
        }
        assert!(judged.iter().any(|(_, verdict, _)| *verdict == Atomicity::Plain));
    }
}

/// Returns a command for each compiler and optimisation level.
fn list_c_builds(arguments: &str) -> Vec<String> {
    let compilers = ["gcc -g", "gcc -g -O2", "clang-19 -g", "clang-19 -g -O2"];
    compilers.map(|compiler| format!("{compiler} {arguments}")).into()
}

#[test]
fn accesses_that_share_a_position_are_told_apart() {
    check(list_c_builds("mixed.c").into_iter().chain(["gcc -g3 -O2 mixed.c".into()]), "");
}

#[test]
fn conditions_select_the_definition_of_a_macro() {
    check(
        list_c_builds("-Iinclude conditionals.c")
            .into_iter()
            .chain(["gcc -g3 -Iinclude conditionals.c".into()]),
        "",
    );
}

#[test]
fn unseen_macros_are_neither_plain_nor_atomic() {
    let arguments = "-include far/away/unseen.h unseen.c";
    let cpp_builds = ["g++ -g -O2", "clang++-19 -g"].map(|compiler| format!("{compiler} -x c++ {arguments}"));
    for script in list_c_builds(arguments).into_iter().chain(cpp_builds) {
        for (_, verdict, location) in judge(&script, "") {
            let is_unknown = matches!(verdict, Atomicity::Unknown(Doubt::UnresolvedMacro | Doubt::NoLine));
            assert!(
                if location.contains("plain_") { verdict == Atomicity::Plain } else { is_unknown },
                "{location} is {verdict:?}"
            );
        }
    }
    check([format!("gcc -g3 -O2 {arguments}")], "");
}

#[test]
fn edited_source_is_stale_whatever_its_date() {
    let edits = [
        "1i // Copyright",
        "/^#define PUBLISH/d",
        "s/^int consume/  &/",
        "/^void publish(/s/^/int unused;\\n/",
    ];
    for compiler in ["gcc -g", "gcc -g -O2 -gsplit-dwarf", "clang-19 -g -O2", "clang-19 -gdwarf-4"] {
        for edit in edits {
            let script = format!(
                "{compiler} -c mixed.c -o built.o && sed -i '{edit}' mixed.c && touch -d 2001-01-01 mixed.c"
            );
            for (_, verdict, location) in judge(&format!("{script} && gcc built.o"), "") {
                assert_eq!(verdict, Atomicity::Unknown(Doubt::StaleSource), "{location}");
            }
        }
    }
}

#[test]
fn builtin_replaced_in_place_is_not_plain() {
    let edit = r"s/__atomic_store_n(&\(s->a\), \(.\), __ATOMIC_RELAXED)/\1 = \2/; s/= __atomic_load_n(&\(s->b\).*;/= \1;/";
    for level in ["-O0", "-O2"] {
        let build = format!("gcc -g {level} -fopenmp -Iinclude -c accesses.c && sed -i '{edit}' accesses.c");
        let judged = judge(&format!("{build} && gcc accesses.o -Wl,--unresolved-symbols=ignore-all"), "");
        assert!(judged.iter().any(|(_, verdict, _)| *verdict == Atomicity::Unknown(Doubt::StaleSource)));
        for (is_atomic, verdict, location) in judged {
            assert!(!is_atomic || verdict != Atomicity::Plain, "{location}");
        }
    }
}

#[test]
fn user_files_in_directories_named_like_a_toolchain_are_read() {
    for directory in ["library/core/src", "lib/gcc/port", "include/c++/atomic", "lib/rustlib/src"] {
        let prepare = format!(
            "mkdir -p {directory} && mv mixed.c {directory}/code.h && echo '#include \"code.h\"' >{directory}/app.c"
        );
        check([format!("{prepare} && gcc -g -O2 {directory}/app.c")], "");
    }
}

#[test]
fn cpp() {
    let builds = ["g++ -g", "g++ -g -O2", "g++ -g1 -O2", "clang++-19 -g", "clang++-19 -g -O2"];
    check(builds.map(|build| format!("{build} accesses.cpp")), "");
}

#[test]
fn rust() {
    let flags = ["-g -O", "-Cdebuginfo=line-tables-only -O"];
    check(flags.map(|flags| format!("rustc --edition 2024 {flags} accesses.rs")), "site_");
}

#[test]
fn no_atomic_is_plain_when_information_is_missing() {
    let compile = "-O2 -fopenmp -Iinclude -c accesses.c";
    for (build, doubt) in [
        (format!("gcc {compile}"), Some(Doubt::NoDebugInfo)),
        (format!("gcc -g {compile} && rm accesses.c"), Some(Doubt::NoSource)),
        (format!("gcc -g {compile} && rm include/once.h"), None),
        (format!("gcc -g1 {compile}"), None),
        (format!("gcc -g -gno-column-info {compile}"), None),
        (format!("clang-19 -gline-tables-only {compile}"), None),
    ] {
        for (is_atomic, verdict, place) in
            judge(&format!("{build} && gcc accesses.o -Wl,--unresolved-symbols=ignore-all"), "")
        {
            match doubt.filter(|_| verdict != Atomicity::Atomic) {
                Some(doubt) => assert_eq!(verdict, Atomicity::Unknown(doubt), "{place}"),
                None => assert!(!is_atomic || verdict != Atomicity::Plain, "{place}"),
            }
        }
    }
}

#[test]
fn rust_locks() {
    use LockStep::*;
    for mangling in ["", "-Csymbol-mangling-version=v0"] {
        let program =
            Program::build(&format!("rustc --edition 2024 -g -O {mangling} accesses.rs -o program"));
        let space = program.load();
        let instructions = program.instructions(|symbol| symbol.contains("accesses5locks"));
        let locked =
            instructions.iter().filter(|each| each.has_lock_prefix() || each.mnemonic() == Mnemonic::Xchg);
        let steps: Vec<_> = locked.filter_map(|each| space.rust_lock_step(Addr(each.ip()))).collect();
        assert_eq!(steps[..6], [Lock, Unlock, ReadLock, ReadUnlock, WriteLock, WriteUnlock]);
        let mut functions = Vec::new();
        space.for_each_function(program.address_of("main"), &mut |symbol, _, _| {
            functions.extend(rust_lock_function(symbol))
        });
        assert!(
            [Lock, ReadLock, WriteLock].iter().all(|&step| functions.contains(&(step, false))),
            "{functions:?}"
        );
    }
    let legacy = "_ZN3std3sys4sync5mutex5futex5Mutex8try_lock17h0123456789abcdefE";
    assert_eq!(rust_lock_function(legacy), Some((Lock, true)));
    assert_eq!(rust_lock_function("_ZN3std3sys4sync5mutex5futex5Mutex4wake17h0123456789abcdefE"), None);
}

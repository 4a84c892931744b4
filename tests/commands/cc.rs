//! `racewit cc`.

use racewit_tests::report::Verdict;
use racewit_tests::status::{BAD_INPUT, CONFIRMED, NOT_FOUND};
use racewit_tests::{Fixture, Folder};

const COMPILERS: [&str; 2] = ["gcc", "clang-19"];

#[track_caller]
fn cc(folder: &Folder, compiler: &str, arguments: &str) {
    let words = ["cc", compiler, "-Wall", "-Werror"].into_iter().chain(arguments.split(' '));
    folder.racewit(&words.collect::<Vec<_>>()).exits(0);
}

#[test]
fn every_operation_computes_what_it_should() {
    let (folder, fixture) = (Folder::default(), Fixture::load("scenarios/atomic_operations.c"));
    folder.write("a.c", fixture.source);
    for (compiler, flags) in [("gcc", "-masm=intel"), ("gcc", "-flto"), ("clang-19", "-mcx16")] {
        cc(&folder, compiler, &format!("-O1 {flags} -fsanitize=thread -x c a.c -o app"));
        folder.run("./app", &[]).exits(0);
    }
}

#[test]
fn orders_carry_through_objects_libraries_and_stripping() {
    let fixture = Fixture::load("scenarios/marked_library.c");
    for compiler in COMPILERS {
        let folder = Folder::default();
        folder.write(&fixture.name, &fixture.source);
        cc(&folder, compiler, "-g -O2 -fPIC -c marked_library.c -o library.o");
        cc(&folder, compiler, "-r library.o -o partial.o");
        cc(&folder, compiler, "-shared -Wl,--no-undefined,--gc-sections partial.o -o libvalue.so");
        folder.write("arguments", "-g -O2 -DMAIN -c marked_library.c -o main.o");
        cc(&folder, compiler, "@arguments");
        cc(&folder, compiler, "main.o -pthread -L. -lvalue -Wl,-rpath,$ORIGIN -o app");
        folder.run("strip", &["--keep-section=.debug_*", "libvalue.so"]).exits(0);
        folder.run("./app", &[]).exits(0);

        folder.record(&["fence"]).exits(0);
        folder.confirm(&[]).exits(0);
        folder.record(&[]).exits(0);
        let report = folder.confirm(&[]).exits(CONFIRMED).report();
        let finding = report.only(Verdict::Confirmed);
        assert!(fixture.is_marked_race(finding), "{finding:#?}");
        assert_eq!(finding.evidence.as_deref(), Some("unordered"));
    }
}

#[test]
fn ends_as_the_compiler_does_and_refuses_what_it_cannot_mark() {
    let folder = Folder::default();
    folder.write("bad.c", "int main(void) { return missing; }");
    for compiler in COMPILERS {
        assert!(folder.racewit(&["cc", compiler, "bad.c"]).exits(1).stderr.contains("missing"));
        folder.racewit(&["cc", compiler, "--no-such-flag"]).exits(1);
        folder.racewit(&["cc", compiler, "--version"]).exits(0);
        folder.racewit(&["cc", compiler, "-m32", "bad.c"]).exits(BAD_INPUT).complains_of(&["x86-64"]);
    }
    folder.racewit(&["cc", "true", "bad.c"]).exits(BAD_INPUT).complains_of(&["neither gcc nor clang"]);
    folder.racewit(&["cc", "no-such-compiler"]).exits(NOT_FOUND).complains_of(&["no-such-compiler"]);
}

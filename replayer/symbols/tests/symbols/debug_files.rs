use std::fs;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use racewit_symbols::{AddressSpace, Files, Module, Origin, companions, is_runtime_library};

use crate::program::{Program, module};
use crate::snapshot::Snapshot;

#[test]
fn finds_a_debug_link_only_if_its_checksum_matches() {
    let program = Program::build(
        "gcc -g linked.c -o program && mkdir .debug && objcopy --only-keep-debug program .debug/info",
    );
    let helper = program.address_of("helper");
    program.run("objcopy --strip-all --add-gnu-debuglink=.debug/info program");
    let found = companions(&program.file("program"), &program.bytes());
    assert_eq!(found, [program.file(".debug/info"), program.file("linked.c")]);
    let frame = program.load().frames(helper).remove(0);
    assert_eq!((frame.function.as_deref(), frame.line), (Some("helper"), Some(5)));

    program.run("echo >> .debug/info");
    let frame = program.load().frames(helper).remove(0);
    assert_eq!((frame.function, frame.line, frame.offset), (None, None, helper.0));
}

#[test]
fn finds_a_debug_file_by_build_id() {
    struct Installed(Vec<u8>);
    impl Files for Installed {
        fn read(&self, path: &Path) -> Option<Bytes> {
            (path == Path::new("/usr/lib/debug/.build-id/12/345678.debug")).then(|| self.0.clone().into())
        }
    }
    let program = Program::build("gcc -g -Wl,--build-id=0x12345678 linked.c -o program");
    let (helper, installed) = (program.address_of("helper"), Rc::new(Installed(program.bytes())));
    program.run("strip program");
    let module = Module::parse(&program.file("program"), program.bytes().into(), installed).unwrap();
    let mut space = AddressSpace::default();
    space.add(Rc::new(module), helper.align_down(4096), helper.align_down(4096).0);
    assert_eq!(space.frames(helper)[0].line, Some(5));
}

#[test]
fn reads_a_dwarf_package() {
    let program = Program::build(
        "gcc -gdwarf-4 -gsplit-dwarf names.c watch.c -o program && dwp -e program && rm *.dwo",
    );
    assert_eq!(program.load().global(program.address_of("cache") + 24, 4).unwrap().name, "cache[1].hits");
}

#[test]
fn tells_the_runtime_from_the_user_in_a_static_binary() {
    for flags in ["-g", "-O2"] {
        let program = Program::build(&format!("gcc {flags} -static -fopenmp linked.c -o program"));
        let space = program.load();
        let origins = ["main", "helper", "main._omp_fn.0", "malloc", "fprintf", "GOMP_parallel"]
            .map(|symbol| space.origin(program.address_of(symbol)));
        use Origin::*;
        assert_eq!(origins, [User, User, User, Runtime, Runtime, SyncLibrary], "{flags}");
        let owners = ["total", "main_arena", "_IO_2_1_stderr_", ".gomp_critical_user_sum"]
            .map(|symbol| space.global(program.address_of(symbol), 1).unwrap().runtime);
        assert_eq!(owners, [false, true, true, true], "{flags}");
    }
}

#[test]
fn knows_runtime_libraries() {
    let program = Program::build(
        "gcc -shared linked.c -fPIC -o libcache.so && cp $(gcc -print-file-name=libc.so.6) renamed",
    );
    let is_runtime = |name| is_runtime_library(&program.file(name), &fs::read(program.file(name)).unwrap());
    assert_eq!(["libcache.so", "renamed", "linked.c"].map(is_runtime), [false, true, false]);
}

#[test]
fn survives_damage() {
    let program = Program::build("gcc -c watch.c && gcc -g -O1 -no-pie names.c watch.o -o program");
    let (_, snapshots) = Snapshot::take_all(&program);
    let (intact, source) = (program.bytes(), fs::read(program.file("names.c")).unwrap());
    let code = snapshots[0].registers.pc.align_down(4096);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        for (name, mut bytes) in [("program", intact.clone()), ("names.c", source.clone())] {
            for _ in 0..random.usize(1..60) {
                let (to, from) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
                bytes[to] = if random.bool() { bytes[from] } else { random.u8(..) };
            }
            fs::write(program.file(name), bytes).unwrap();
        }
        let Some(module) = module(&program.file("program")) else { continue };
        let mut space = AddressSpace::default();
        space.add(module, code, code.0 % 0x40_0000);
        for snapshot in &snapshots {
            let stack = space.unwind(&snapshot.registers, snapshot);
            assert!(!space.symbolize(&stack).is_empty());
            space.variable(snapshot.address, snapshot.size, &stack, snapshot);
            space.atomicity(snapshot.registers.pc, true);
            space.rust_lock_step(snapshot.registers.pc);
        }
    }
}

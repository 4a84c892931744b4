//! A witness may be anyone's. These are rewritten with sound checksums, so only the replay can object.

use std::fs::File;

use fastrand::Rng;
use racewit_format::{Event, EventBuffer, FileId, FileInfo, Stream, Trace, Writer};
use racewit_tests::Folder;
use racewit_tests::report::Verdict;
use racewit_tests::status::{BAD_INPUT, UNDECIDED};

use crate::recorded_example;

/// racewit's status for a replay that diverges.
const FAILED: i32 = 125;

#[derive(Clone)]
struct Parts {
    stream: (racewit_format::StreamId, racewit_format::Start, racewit_format::Ending),
    files: Vec<(FileId, FileInfo, Vec<u8>)>,
    events: Vec<Event>,
    claim: Vec<u8>,
}

impl Parts {
    fn of_example() -> (Folder, Parts) {
        let folder = recorded_example();
        let report = folder.confirm(&[]).report();
        let trace =
            Trace::open(File::open(folder.path(report.only(Verdict::Confirmed).witness())).unwrap()).unwrap();
        let Stream { id, start, ending, .. } = &trace.streams()[0];
        let mut events = trace.events(*id, None).unwrap().1;
        let parts = Parts {
            stream: (*id, start.clone(), ending.clone().unwrap()),
            files: trace
                .files()
                .map(|(id, info)| (id, info.clone(), trace.contents(id).unwrap().into()))
                .collect(),
            events: std::iter::from_fn(|| events.read().unwrap()).collect(),
            claim: trace.claim().unwrap().unwrap(),
        };
        (folder, parts)
    }

    /// With no `.witness` to its name, it has to be known by its contents.
    fn write(&self, folder: &Folder) -> &'static str {
        let mut writer = Writer::create(File::create(folder.path("forged")).unwrap()).unwrap();
        writer.start(self.stream.0, &self.stream.1).unwrap();
        self.files.iter().for_each(|(id, info, contents)| writer.file(*id, info, contents).unwrap());
        let mut buffer = EventBuffer::default();
        self.events.iter().for_each(|event| buffer.push(event));
        writer.events(&buffer).unwrap();
        writer.end(&self.stream.2).and_then(|()| writer.claim(&self.claim)).unwrap();
        "forged"
    }

    /// Makes a thread run into `code` at its first access, and go on for ever.
    fn running(mut self, code: &[u8]) -> Parts {
        let report: serde_json::Value = serde_json::from_slice(&self.claim).unwrap();
        let access = report["claim"]["Race"]["sides"][0][1]["pc"].as_u64().unwrap();
        let pause = self.events.iter_mut().find_map(|event| match event {
            Event::Pause { position, .. } if position.pc.0 == access => Some(position),
            _ => None,
        });
        pause.unwrap().count = u64::MAX / 2;
        let pages = self.events.iter().rposition(|event| matches!(event, Event::Pages(..))).unwrap();
        self.events.insert(pages + 1, Event::Pages(racewit_format::Addr(access), code.to_vec().into()));
        self
    }

    fn claiming(mut self, old: &str, new: &str) -> Parts {
        let claim = String::from_utf8(self.claim).unwrap();
        assert!(claim.contains(old), "{claim}");
        self.claim = claim.replace(old, new).into();
        self
    }
}

fn assemble(folder: &Folder, source: &str) -> Vec<u8> {
    folder.write("code.s", format!(".intel_syntax noprefix\n{source}\n"));
    folder.run("as", &["code.s", "-o", "code.o"]).exits(0);
    folder.run("objcopy", &["-O", "binary", "-j", ".text", "code.o", "code"]).exits(0);
    folder.read("code")
}

#[test]
fn code_that_misbehaves_is_stopped() {
    let (folder, parts) = Parts::of_example();
    let replay = |source: &str, limits: &[&str]| {
        let file = parts.clone().running(&assemble(&folder, source)).write(&folder);
        folder.racewit(&[&["replay", file], limits].concat())
    };
    replay("0: jmp 0b", &["--time-limit", "1s"]).exits(BAD_INPUT).complains_of(&["time limit"]);
    let fill = "0: mov eax, 9; xor edi, edi; mov esi, 1 << 20; mov edx, 3; mov r10d, 0x22; syscall
                mov rdi, rax; mov ecx, esi; rep stosb; jmp 0b";
    replay(fill, &["--memory-limit", "100M"]).exits(BAD_INPUT).complains_of(&["memory limit"]);
    let create = "mov eax, 85; lea rdi, [rip + 0f]; mov esi, 0600; syscall; ud2; 0: .asciz \"planted\"";
    replay(create, &[]).exits(FAILED).complains_of(&["diverged"]);
    assert!(!folder.path("planted").exists());
    let socket = "mov eax, 41; mov edi, 1; mov esi, 1; xor edx, edx; syscall; ud2";
    replay(socket, &[]).exits(FAILED).complains_of(&["diverged"]);
}

#[test]
fn a_false_report_is_refused() {
    let (folder, parts) = Parts::of_example();
    folder.racewit(&["replay", parts.write(&folder)]).exits(0);
    for (old, new) in [
        (r#""line":24"#, r#""line":23"#),
        (r#""op":"read""#, r#""op":"write""#),
        (r#""kind":"data-race""#, r#""kind":"deadlock""#),
        (r#""function":"worker""#, r#""function":"other""#),
    ] {
        let file = parts.clone().claiming(old, new).write(&folder);
        folder.racewit(&["show", file]).exits(FAILED).complains_of(&["does not show what it claims"]);
    }
}

#[test]
fn another_vendor_matters_only_if_the_replay_diverges() {
    let (folder, mut parts) = Parts::of_example();
    let racewit_format::Start::Exec(launch) = &mut parts.stream.1 else { panic!("a witness has no parent") };
    launch.cpu_vendor = "CentaurHauls".into();
    folder.racewit(&["replay", parts.write(&folder)]).exits(0);
    let file = parts.running(&assemble(&folder, "ud2")).write(&folder);
    folder.racewit(&["replay", file]).exits(FAILED).complains_of(&["diverged", "recorded on CentaurHauls"]);
}

fn is_tame(text: &str) -> bool {
    text.chars().all(|letter| !letter.is_control() || "\n\t".contains(letter))
}

#[test]
fn names_and_paths_stay_text_and_stay_inside() {
    let (folder, parts) = Parts::of_example();
    let mut forged = parts.claiming("config.timeout_ms", r"\u001b]0;title\u0007");
    let (_, info, source) = forged.files.iter_mut().find(|(_, info, _)| info.companion).unwrap();
    source.splice(..3, *b"\x1b[H");
    let escaping = format!("/{}{}", "../".repeat(9), folder.path("planted").display());
    let stray = FileInfo { path: escaping.into(), length: 1, ..info.clone() };
    forged.files.push((FileId(1), stray, vec![b'x']));
    let file = forged.write(&folder);
    let list = ["replay", file, "--gdb", "--", "-nx", "-batch", "-ex", "list 1"];
    for command in [&["replay", file][..], &["show", file], &list] {
        let outcome = folder.racewit(command).exits(0);
        assert!(is_tame(&outcome.stdout) && is_tame(&outcome.stderr), "{outcome}");
        assert!(format!("{}{}", outcome.stdout, outcome.stderr).contains("\\u{1b}"), "{outcome}");
    }
    assert!(!folder.path("planted").exists());
}

fn mangle(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    // Headers and tables are at the ends, and most of the rest is zeros.
    let places: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
    for _ in 0..rng.usize(1..4).min(places.len()) {
        let reach = 1 << rng.u32(4..24);
        let near = rng.usize(..places.len().min(reach));
        let at = places[if rng.bool() { near } else { places.len() - 1 - near }];
        bytes[at] = [rng.u8(..), bytes[at] ^ 1 << rng.u8(..8), 0, 0x7f][rng.usize(..4)];
    }
    bytes
}

fn forge(mut parts: Parts, rng: &mut Rng) -> Parts {
    let (event, other) = (rng.usize(..parts.events.len()), parts.events.len() - 1 - rng.usize(..8));
    match rng.u8(..10) {
        0 => parts.events.swap(event, other),
        1 => _ = parts.events.remove(other),
        2 => parts.claim = mangle(&parts.claim, rng),
        3..=4 => {
            let file = rng.usize(..parts.files.len());
            parts.files[file].2 = mangle(&parts.files[file].2, rng);
        }
        kind => {
            let event = &mut parts.events[[event, other, 0][usize::from(kind - 5).min(2)]];
            let bytes = mangle(&postcard::to_stdvec(event).unwrap(), rng);
            *event = postcard::from_bytes(&bytes).unwrap_or(event.clone());
        }
    }
    parts
}

/// `FUZZ_SEEDS` asks for a longer run.
#[test]
fn seeded_forgeries_end_in_a_verdict_or_an_error() {
    let (folder, parts) = Parts::of_example();
    let mut refused = 0;
    for seed in 0..std::env::var("FUZZ_SEEDS").map_or(120, |seeds| seeds.parse().unwrap()) {
        let file = forge(parts.clone(), &mut Rng::with_seed(seed)).write(&folder);
        let outcome = folder.racewit(&[["replay", "show", "dump"][seed as usize % 3], file]);
        let orderly = [0, BAD_INPUT, UNDECIDED, FAILED].contains(&outcome.status)
            && !outcome.stderr.contains("unexpectedly");
        assert!(orderly && is_tame(&outcome.stdout) && is_tame(&outcome.stderr), "seed {seed}: {outcome}");
        refused += usize::from(outcome.status != 0);
    }
    assert!(refused > 10, "the forgeries change nothing");
}

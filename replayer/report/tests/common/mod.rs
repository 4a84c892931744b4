//! Small reports to render and suppress.

use racewit_findings::{Access, Evidence, Finding, Frame, Location, Op, Report, Stats, ThreadStart, Verdict};

pub fn frame(function: &str, line: u32, source: &str) -> Frame {
    Frame {
        function: Some(function.into()),
        file: Some("src/net.c".into()),
        line: Some(line),
        module: "/opt/app".into(),
        offset: 0x11c9,
        source: Some(source.into()),
        ..Frame::default()
    }
}

pub fn libc(function: &str) -> Frame {
    Frame {
        function: Some(function.into()),
        module: "/lib/libc.so.6".into(),
        offset: 0x891f5,
        system: true,
        ..Frame::default()
    }
}

pub fn race() -> Finding {
    let store = Frame { inlined: true, ..frame("set_timeout", 23, "\ttimeout_ms = value; // in ms") };
    let write = Access {
        op: Op::Write,
        size: 8,
        thread: 1,
        stack: vec![store, frame("configure", 40, ""), libc("start_thread"), libc("clone3")],
        started: Some(ThreadStart { by: 0, stack: vec![libc("pthread_create"), frame("launch", 51, "")] }),
        ..Access::default()
    };
    let read = Access {
        size: 8,
        locks: vec!["calls_lock".into()],
        stack: vec![
            frame("dial", 32, "    old_timeout_ms = timeout_ms;"),
            frame("main", 53, ""),
            libc("__libc_start_main"),
            Frame { system: false, ..libc("_start") },
        ],
        ..Access::default()
    };
    Finding {
        id: "3fa9c2d1".into(),
        verdict: Verdict::Confirmed,
        evidence: Some(Evidence::Adjacent),
        program: "/opt/app".into(),
        variable: Some("timeout_ms".into()),
        location: Some(Location::Global { symbol: "timeout_ms".into(), module: "/opt/app".into() }),
        accesses: vec![write, read],
        recorded_order: Some("in the recorded run, `calls_lock` happened to pass from T1 to T0".into()),
        schedule: vec!["T1 runs to (1) and stops".into(), "T0 takes `calls_lock` and runs to (2)".into()],
        witness: Some("witnesses/3fa9c2d1.witness".into()),
        ..Finding::default()
    }
}

pub fn report(findings: Vec<Finding>) -> Report {
    let stats = Stats {
        executions: 3,
        complete: true,
        processes: 1,
        threads: 2,
        accesses: 1_204_511,
        sync_operations: 14,
        ..Stats::default()
    };
    Report { findings, stats, ..Report::default() }
}

//! Pins the version 1 encoding of every value in a trace. Each expectation is the encoding of release 0.1.0.

use std::fmt::Debug;

use bytes::Bytes;
use racewit_format::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Checks that `value` is encoded as `expected_hex`, and is decoded from it. Spaces separate the fields.
#[track_caller]
fn assert_encoding<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, expected_hex: &str) {
    let bytes = postcard::to_stdvec(&value).unwrap();
    let actual_hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(actual_hex, expected_hex.replace(' ', ""), "{value:?}");
    assert_eq!(postcard::from_bytes::<T>(&bytes).unwrap(), value);
}

#[test]
fn events() {
    let (thread, data) = (ThreadId(0x21), || Bytes::from_static(&[0xaa, 0xbb]));
    let position = Position { count: 300, pc: Addr(0x22) };
    assert_encoding(Event::Run { thread, after: Waits::Previous }, "00 21 00");
    assert_encoding(Event::Run { thread, after: Waits::Only(vec![(ThreadId(2), 3)]) }, "00 21 01 01 02 03");
    assert_encoding(Event::Pause { position, checksum: 0x23 }, "01 ac02 22 23");
    let answer = Answer {
        call: 1000,
        key: 0x22,
        count: 0x23,
        checksum: 0x24,
        role: Role::Input,
        descriptor: Some(5),
        object: Object::Stream(0x25),
        result: -11,
        outputs: [data()].into(),
        file: Some(FileId(0x26)),
    };
    assert_encoding(Event::Answer(answer), "02 e807 22 23 24 0d 010a 0325 15 0102aabb 0126");
    assert_encoding(Event::Timeout(thread), "03 21");
    assert_encoding(Event::Signal(data()), "04 02aabb");
    assert_encoding(Event::Fork { child: StreamId(0x22) }, "05 22");
    assert_encoding(Event::Forked { pid: 0x22 }, "06 22");
    assert_encoding(Event::End { count: 0x22 }, "07 22");
    assert_encoding(Event::Mark(thread), "08 21");
    assert_encoding(Event::Snapshot { files: vec![FileId(0x22)], state: data() }, "09 0122 02aabb");
    assert_encoding(Event::Pages(Addr(0x22), data()), "0a 22 02aabb");
    assert_encoding(Event::Store(Addr(0x22), data()), "0b 22 02aabb");
    let withheld = Vec::from([Addr(0x23)..Addr(0x24), Addr(0x25)..Addr(0x26)]);
    let excerpt = Event::Excerpt { files: vec![FileId(0x22)], state: data(), withheld };
    assert_encoding(excerpt, "0c 0122 02aabb 0223242526");
}

#[test]
fn roles_and_objects() {
    use Role::*;
    let roles =
        [Query, Clock, Process, Await, Lookup, Rename, Open { creates: true }, Create, Duplicate, Close];
    assert_encoding(roles, "00 01 02 03 04 05 0601 07 08 09");
    let roles = [Inspect, Control, Negotiate, Input, Output, Poll, Fork, Exec, Unsupported];
    assert_encoding(roles, "0a 0b 0c 0d 0e 0f 10 11 12");
    let objects =
        [Object::None, Object::Standard(2), Object::File(0x21), Object::Stream(0x22), Object::Inert];
    assert_encoding(objects, "00 0102 0221 0322 04");
}

#[test]
fn stream_starts() {
    let launch = Launch {
        executable: FileId(0x21),
        interpreter: Some(FileId(0x22)),
        path: b"p".into(),
        arguments: vec![b"a".into()],
        environment: vec![b"e".into()],
        pid: 0x23,
        credentials: [1, 2, 3, 4],
        random: *b"0123456789abcdef",
        stack_size: 0x24,
        ignored_signals: 0x25,
        blocked_signals: 0x26,
        cpu_vendor: "v".into(),
    };
    assert_encoding(
        Start::Exec(Box::new(launch)),
        "00 21 0122 0170 010161 010165 23 01020304 30313233343536373839616263646566 24 25 26 0176",
    );
    assert_encoding(Start::Fork { parent: StreamId(0x21) }, "01 21");
}

#[test]
fn stream_endings() {
    use Outcome::*;
    assert_encoding(Ending { outcome: Exited(200), threads: 3, children: vec![StreamId(4)] }, "00c8 03 0104");
    let outcomes = [Killed(15), Crashed(11), Deadlocked, Exec(StreamId(0x21)), Failed("f".into()), Shown];
    assert_encoding(outcomes, "010f 020b 03 0421 050166 06");
}

#[test]
fn file_metadata() {
    let info = FileInfo { path: b"p".into(), start: 0x21, length: 0x22, modified: 0x23, companion: true };
    assert_encoding(info, "0170 21 22 46 01");
}

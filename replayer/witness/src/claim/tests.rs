//! Decodes and encodes claims in the JSON of release 0.1.0, which together hold every field and variant.

use racewit_format::{Addr, ThreadId};

use super::{decode_statement, encode_statement};
use crate::witness::Claim;

const GOLDEN_LINES: &str = include_str!("../../../../fixtures/golden/claims-v1.jsonl");

#[test]
fn every_variant_is_decoded_and_encoded_without_loss() {
    for line in GOLDEN_LINES.lines() {
        let statement = decode_statement(line.as_bytes()).unwrap_or_else(|error| panic!("{error}: {line}"));
        assert_eq!(String::from_utf8(encode_statement(&statement).unwrap()).unwrap(), line);
    }
}

/// A round trip would not notice two fields of one type that are swapped in both directions.
#[test]
fn race_fields_keep_their_meaning() {
    let statement = decode_statement(GOLDEN_LINES.lines().next().unwrap().as_bytes()).unwrap();
    let Claim::Race(race) = statement.claim else { panic!("the first golden claim is not a race") };
    assert_eq!((statement.steered_from, race.steered_from), (12, 11));
    assert_eq!(
        race.sides.map(|(thread, site)| (thread.0, site.pc.0, site.writes)),
        [(1, 100, true), (2, 200, false)]
    );
    assert_eq!(*race.bytes(), Addr(304)..Addr(308));
    assert_eq!(race.stack_of, Some(ThreadId(3)));
    assert_eq!(race.reason.as_deref(), Some("no debug info"));
}

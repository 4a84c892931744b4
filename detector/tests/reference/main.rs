//! Checks the detector against a reference model that keeps every access, on random runs. The seed is fixed;
//! `PROPTEST_CASES` lengthens the search.

mod driver;
mod examples;
mod model;
mod script;

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseResult, TestError, TestRng, TestRunner};
use racewit_detector::{HotSiteThresholds, Instance, Link, Sighting};
use racewit_format::Addr;

use driver::{ALWAYS_HOT, run_detector};
use model::{Access, Model, Pair};
use script::{Sites, Variant};

fn check_property(property: impl Fn(&[Instance], &[Pair]) -> TestCaseResult) {
    let base = Variant { sites: Sites::Repeated, scale: 1, idle_thread_count: 0 };
    for (variant, thresholds) in [
        (Variant { sites: Sites::Distinct, ..base }, HotSiteThresholds::DEFAULT),
        (base, HotSiteThresholds::DEFAULT),
        (base, HotSiteThresholds { run_access_count: 0, site_access_count: 3 }),
        (base, ALWAYS_HOT),
        // Threads with different slots have equal tags.
        (Variant { idle_thread_count: 30, ..base }, ALWAYS_HOT),
        // Accesses cover whole lines of the shadow.
        (Variant { scale: 8, ..base }, ALWAYS_HOT),
    ] {
        let hit_count = Cell::new(0);
        let config = Config { failure_persistence: None, max_shrink_iters: 100_000, ..Config::default() };
        let config = Config { cases: config.cases * if variant.scale == 1 { 8 } else { 1 } / 4, ..config };
        let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
        let result = runner.run(&script::generate_steps(), |steps| {
            let events = script::build_events(&steps, variant);
            let detection = run_detector(&events, thresholds);
            hit_count.set(hit_count.get() + detection.inline_hit_count);
            property(&detection.instances, &Model::new(&events).find_pairs()).map_err(|error| {
                let lines = events.iter().enumerate().map(|(time, event)| format!("\n{time}: {event:?}"));
                TestCaseError::fail(format!("{error} with {thresholds:?}{}", lines.collect::<String>()))
            })
        });
        if let Err(TestError::Fail(reason, _) | TestError::Abort(reason)) = result {
            panic!("{reason}");
        }
        assert_eq!(hit_count.get() > 0, thresholds.run_access_count == 0);
    }
}

fn matches_access(sighting: &Sighting, access: &Access) -> bool {
    (sighting.site, sighting.thread) == (access.kind.site, access.thread)
        && sighting.after.time <= access.time
        && access.locks == sighting.locks.iter().copied().collect()
}

/// Returns whether each byte of `instance` belongs to a pair that it describes, and that satisfies `predicate`.
fn is_among_pairs(instance: &Instance, pairs: &[Pair], predicate: impl Fn(&Pair) -> bool) -> bool {
    let is_described = |pair: &&Pair| {
        matches_access(&instance.first, pair.first)
            && matches_access(&instance.second, pair.second)
            && pair.second.time < instance.seen.time
    };
    let has_byte = |byte| {
        pairs.iter().filter(is_described).any(|pair| pair.bytes.contains(&Addr(byte)) && predicate(pair))
    };
    !instance.bytes.is_empty() && (instance.bytes.start.0..instance.bytes.end.0).all(has_byte)
}

#[test]
fn every_instance_is_a_lockset_violation() {
    check_property(|instances, pairs| {
        for instance in instances {
            prop_assert!(is_among_pairs(instance, pairs, |_| true), "{instance:?}");
        }
        Ok(())
    });
}

#[test]
fn an_unordered_instance_has_no_happens_before_path() {
    check_property(|instances, pairs| {
        for instance in instances.iter().filter(|instance| instance.ordered_by.is_none()) {
            prop_assert!(is_among_pairs(instance, pairs, |pair| !pair.is_ordered), "{instance:?}");
        }
        Ok(())
    });
}

/// The guarantee. Instances are kept by class, so the one that stands for a byte may be at another byte.
#[test]
fn every_lockset_violation_has_an_instance_with_no_other_edges() {
    check_property(|instances, pairs| {
        let list_bytes = |instance: &Instance| -> Vec<Addr> {
            let sites = (instance.first.site, instance.second.site);
            let same_sites =
                pairs.iter().filter(|pair| (pair.first.kind.site, pair.second.kind.site) == sites);
            same_sites.flat_map(|pair| pair.bytes.clone()).collect()
        };
        let instances: Vec<_> = instances.iter().map(|instance| (instance, list_bytes(instance))).collect();
        for (pair, byte) in pairs.iter().flat_map(|pair| pair.bytes.iter().map(move |byte| (pair, byte))) {
            let has_no_other_edges = |instance: &Instance| {
                instance.edges.iter().all(|edge| match edge.link {
                    Link::Memory(_) | Link::Lifetime => pair.is_ordered_by_epoch,
                    link => pair.links.contains(&link),
                })
            };
            prop_assert!(
                instances
                    .iter()
                    .any(|(instance, bytes)| bytes.contains(byte) && has_no_other_edges(instance)),
                "{byte:?} in events {} and {}",
                pair.first.time,
                pair.second.time
            );
        }
        Ok(())
    });
}

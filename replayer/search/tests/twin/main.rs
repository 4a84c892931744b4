//! The systematic strategies against a search of every interleaving.

mod program;

use std::collections::{BTreeMap, BTreeSet};

use program::{Class, Program, State};
use racewit_search::strategies::{Dpor, Share, States};
use racewit_search::{Actor, Bound, Covered, Strategy};

#[derive(Clone, Copy, Default)]
struct Cost {
    preemptions: u32,
    rounds: u32,
}

/// Every class, with the least that any of its schedules costs.
fn brute_force<'p>(
    state: &State<'p>,
    last: Option<Actor>,
    cost: Cost,
    found: &mut BTreeMap<Class, (Cost, State<'p>)>,
) {
    let enabled = state.enabled();
    if enabled.is_empty() {
        let (least, _) = found.entry(state.class()).or_insert((cost, state.clone()));
        *least = Cost {
            preemptions: least.preemptions.min(cost.preemptions),
            rounds: least.rounds.min(cost.rounds),
        };
    }
    for &actor in &enabled {
        let cost = Cost {
            preemptions: cost.preemptions
                + u32::from(last.is_some_and(|last| last != actor && enabled.contains(&last))),
            rounds: cost.rounds + u32::from(last.is_none_or(|last| actor < last)),
        };
        for variant in 0..state.variants(actor) {
            let mut next = state.clone();
            next.execute(actor, variant);
            brute_force(&next, Some(actor), cost, found);
        }
    }
}

fn classes(program: &Program, strategy: &mut dyn Strategy) -> Vec<Class> {
    let mut classes: Vec<Class> = program.search(strategy).iter().map(State::class).collect();
    classes.sort();
    classes
}

#[test]
fn systematic_searches_match_brute_force() {
    let seeds = std::env::var("RACEWIT_SEEDS").map_or(150, |count| count.parse().unwrap());
    let mut spared = 0;
    for seed in 0..seeds {
        let program = Program::generate(seed);
        let mut all = BTreeMap::new();
        brute_force(&program.start(), None, Cost::default(), &mut all);

        let mut dpor = Dpor::new(Vec::new(), Share::WHOLE);
        let found = classes(&program, &mut dpor);
        assert!(found.iter().eq(all.keys()), "seed {seed}: {} of {} in {program:?}", found.len(), all.len());
        assert_eq!(dpor.covered(), Covered::Everything);

        for bound in (0..3).flat_map(|most| [Bound::Preemptions(most), Bound::Rounds(most + 1)]) {
            let found = classes(&program, &mut Dpor::new(vec![bound], Share::WHOLE));
            let within = |cost: &Cost| match bound {
                Bound::Preemptions(most) => cost.preemptions <= most,
                Bound::Rounds(most) | Bound::Delays(most) => cost.rounds <= most,
            };
            let lost =
                all.iter().filter(|(class, (cost, _))| within(cost) && found.binary_search(class).is_err());
            assert_eq!(lost.count(), 0, "seed {seed}, {bound:?}: {program:?}");
            assert!(found.windows(2).all(|pair| pair[0] != pair[1]), "seed {seed}, {bound:?}");
            spared += all.len() - found.len();
        }

        let outcomes: BTreeSet<_> =
            program.search(&mut States::default()).iter().map(State::outcome).collect();
        assert_eq!(outcomes, all.values().map(|(_, state)| state.outcome()).collect(), "seed {seed}");
    }
    assert!(spared > 0);
}

#[test]
fn shares_divide_the_classes() {
    let mut divided = 0;
    for program in (0..40).map(|seed| Program::generate(seed).twice()) {
        let whole = classes(&program, &mut Dpor::new(vec![Bound::Rounds(1)], Share::WHOLE));
        let [first, second] = [0, 1].map(|index| {
            classes(&program, &mut Dpor::new(vec![Bound::Rounds(1)], Share { index, count: 2 }))
        });
        divided += usize::from(!second.is_empty());
        let mut both = [first, second].concat();
        both.sort();
        assert!(both == whole, "{program:?}");
    }
    assert!(divided > 0);
}

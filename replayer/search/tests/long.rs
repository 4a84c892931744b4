//! Long executions of many actors.

use racewit_format::Addr;
use racewit_search::strategies::{Dpor, Share};
use racewit_search::{Actor, Bound, Covered, History, Op, Step, Strategy, Touch, fewest_preemptions};

const ACTORS: u32 = 300;
const STEPS: u32 = 60_000;

/// The actors write one word by turns, each so many times in a row.
fn by_turns(turn: u32) -> History {
    let mut history = History::default();
    for step in 0..STEPS {
        let op = Op { touches: [Touch::write(Addr(8), 8)].into_iter().collect(), ..Op::default() };
        history.step(Actor(step / turn % ACTORS), op, 0, false);
    }
    history.close(std::iter::empty());
    history
}

#[test]
fn a_schedule_is_found_however_many_preemptions_it_needs() {
    let order = by_turns(3).order;
    let steps = fewest_preemptions(&order, &order.past([order.steps.len() - 1]));
    assert!(steps.into_iter().eq(0..order.steps.len()));
}

#[test]
fn steps_in_a_row_share_their_past() {
    let order = by_turns(100).order;
    assert!(order.size() < 2 * order.steps.len() * size_of::<Step>());
}

#[test]
fn a_bounded_search_hands_back_before_it_has_weighed_every_branch() {
    let mut search = Dpor::new(vec![Bound::Rounds(0)], Share::WHOLE);
    assert!(search.begin());
    assert_eq!(search.covered(), Covered::Samples);
    search.end(&by_turns(3).order);
    assert!(search.begin());
}

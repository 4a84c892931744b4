//! Vector clocks as persistent radix trees. Copies share their nodes and a join skips shared ones, so a clock
//! costs what has changed in it, however many threads the run has had.

use std::rc::Rc;

/// A thread's index in vector clocks. A thread takes over the slot of one that was joined before it started, so
/// thread start and join order all accesses with one slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slot(pub u32);

/// One component of a vector clock: a point in one thread's execution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timestamp {
    pub slot: Slot,
    pub time: u64,
}

/// A leaf fills one cache line.
const FANOUT: usize = 8;

#[derive(Clone)]
enum Node {
    Leaf([u64; FANOUT]),
    Branch([Subtree; FANOUT]),
}

/// `None` has time 0 in all slots.
type Subtree = Option<Rc<Node>>;

#[derive(Clone, Default)]
pub struct VectorClock {
    root: Subtree,
    /// The number of branch levels above the leaves.
    height: u32,
}

fn get_child_index(slot: Slot, level: u32) -> usize {
    (u64::from(slot.0) >> (level * FANOUT.ilog2())) as usize % FANOUT
}

/// Which of two clocks have a slot in which they are ahead of the other.
#[derive(Clone, Copy, Default)]
struct Comparison {
    is_own_ahead: bool,
    is_other_ahead: bool,
}

/// Makes `own` the join of two subtrees of equal height.
fn join_subtrees(own: &mut Subtree, other: &Subtree) -> Comparison {
    let mut result = Comparison::default();
    let (Some(own_node), Some(other_node)) = (&mut *own, other) else {
        result = Comparison { is_own_ahead: own.is_some(), is_other_ahead: other.is_some() };
        *own = own.take().or_else(|| other.clone());
        return result;
    };
    if Rc::ptr_eq(own_node, other_node) {
        return result;
    }
    let mut joined = Node::clone(own_node);
    match (&mut joined, &**other_node) {
        (Node::Leaf(times), Node::Leaf(other_times)) => {
            for (time, other_time) in times.iter_mut().zip(other_times) {
                result.is_own_ahead |= *time > *other_time;
                result.is_other_ahead |= *time < *other_time;
                *time = (*time).max(*other_time);
            }
        }
        (Node::Branch(children), Node::Branch(other_children)) => {
            for (child, other_child) in children.iter_mut().zip(other_children) {
                let comparison = join_subtrees(child, other_child);
                result.is_own_ahead |= comparison.is_own_ahead;
                result.is_other_ahead |= comparison.is_other_ahead;
            }
        }
        _ => unreachable!("the subtrees have equal height"),
    }
    if !result.is_own_ahead {
        *own_node = Rc::clone(other_node);
    } else if let Some(node) = Rc::get_mut(own_node) {
        *node = joined;
    } else if result.is_other_ahead {
        *own_node = Rc::new(joined);
    }
    result
}

impl VectorClock {
    #[inline]
    fn has_capacity_for(&self, slot: Slot) -> bool {
        u64::from(slot.0) >> ((self.height + 1) * FANOUT.ilog2()) == 0
    }

    #[inline]
    pub fn includes(&self, Timestamp { slot, time }: Timestamp) -> bool {
        let (mut subtree, mut level) =
            (if self.has_capacity_for(slot) { &self.root } else { &None }, self.height);
        loop {
            match subtree.as_deref() {
                None => return time == 0,
                Some(Node::Leaf(times)) => return time <= times[get_child_index(slot, 0)],
                Some(Node::Branch(children)) => subtree = &children[get_child_index(slot, level)],
            }
            level -= 1;
        }
    }

    fn add_level(&mut self) {
        self.height += 1;
        if let Some(root) = self.root.take() {
            let mut children = <[Subtree; FANOUT]>::default();
            children[0] = Some(root);
            self.root = Some(Rc::new(Node::Branch(children)));
        }
    }

    /// Makes the clock include `timestamp`. Returns whether that has changed it.
    pub fn raise(&mut self, timestamp: Timestamp) -> bool {
        if self.includes(timestamp) {
            return false;
        }
        while !self.has_capacity_for(timestamp.slot) {
            self.add_level();
        }
        let mut subtree = &mut self.root;
        for level in (0..=self.height).rev() {
            let create_node = || {
                Rc::new(if level == 0 { Node::Leaf([0; FANOUT]) } else { Node::Branch(Default::default()) })
            };
            let index = get_child_index(timestamp.slot, level);
            match Rc::make_mut(subtree.get_or_insert_with(create_node)) {
                Node::Branch(children) => subtree = &mut children[index],
                Node::Leaf(times) => {
                    times[index] = timestamp.time;
                    break;
                }
            }
        }
        true
    }

    /// Makes the clock include all of `other`. Returns whether that has changed it.
    pub fn join(&mut self, other: &VectorClock) -> bool {
        if other.height < self.height {
            let mut taller = other.clone();
            (other.height..self.height).for_each(|_| taller.add_level());
            return self.join(&taller);
        }
        (self.height..other.height).for_each(|_| self.add_level());
        join_subtrees(&mut self.root, &other.root).is_other_ahead
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn agrees_with_a_map(
            steps in prop::collection::vec((0..4_usize, 0..8_usize, prop_oneof![0..20_u32, 0..5000_u32], 1..9_u64), 0..60)
        ) {
            let mut clocks = <[VectorClock; 4]>::default();
            let mut maps = <[BTreeMap<u32, u64>; 4]>::default();
            for (target, source, slot, time) in steps {
                let (has_changed, added) = match clocks.get(source).cloned() {
                    Some(other) => (clocks[target].join(&other), maps[source].clone()),
                    None => (clocks[target].raise(Timestamp { slot: Slot(slot), time }), [(slot, time)].into()),
                };
                let previous = maps[target].clone();
                for (slot, time) in added {
                    maps[target].insert(slot, time.max(previous.get(&slot).copied().unwrap_or(0)));
                }
                prop_assert_eq!(has_changed, previous != maps[target]);
                for (clock, map) in clocks.iter().zip(&maps) {
                    for &slot in maps.iter().flat_map(BTreeMap::keys) {
                        let time = map.get(&slot).copied().unwrap_or(0);
                        let includes = |time| clock.includes(Timestamp { slot: Slot(slot), time });
                        prop_assert!(includes(time) && !includes(time + 1));
                    }
                }
            }
        }
    }
}

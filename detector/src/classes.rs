//! Selects the instances of each candidate that confirmation must try.
//!
//! Two statements can be correctly ordered a million times and race once, so instances are kept by *class*:
//! the ordered pair of sites, the object with its field, and the set of static edges that order the two
//! accesses. A class whose edge set is a proper superset of another's, for the same sites and field, is
//! dropped, because a schedule that reverses its edges also reverses the other's. Nothing else limits the
//! number of classes.
//!
//! It misses a racing instance whose class is represented by correctly ordered ones.

use std::collections::BTreeMap;

use racewit_format::Addr;
use rustc_hash::FxHashMap;

use crate::clock::Timestamp;
use crate::edges::{DynamicEdge, EdgeClocks};
use crate::objects::ObjectId;
use crate::{Candidate, Edge, Instance, Link, SiteId};

/// If one pair of sites conflicts at more offsets of an object than this, the object is treated as an array,
/// and its offsets share their classes. A loop over an array then costs no more than four fields do.
const MAX_FIELD_COUNT: usize = 4;

/// Two accesses that conflict and share no lock.
pub struct Conflict {
    pub sites: (SiteId, SiteId),
    pub object: ObjectId,
    pub field_offset: u64,
    pub timestamps: [Timestamp; 2],
    /// An upper bound on the branches between the accesses.
    pub distance: u64,
}

struct Class {
    edges: Vec<DynamicEdge>,
    /// The instance with the least distance. A later one replaces it only at less than half the distance.
    closest: Instance,
    /// Whether `first` and `late` are kept, which they are if nothing but lock hand-overs orders the class.
    keeps_extra_instances: bool,
    /// The first instance, once `closest` is another.
    first: Option<Box<Instance>>,
    late: Option<Box<Instance>>,
    /// The pairs of epochs that the class has covered, the count at which `late` is next replaced, and the
    /// last such pair.
    occurrence_count: u64,
    next_late_count: u64,
    last_timestamps: [Timestamp; 2],
}

fn is_subset(edges: &[DynamicEdge], others: &[DynamicEdge]) -> bool {
    edges.iter().all(|edge| others.iter().any(|other| other.key == edge.key))
}

impl Class {
    fn new(edges: Vec<DynamicEdge>, conflict: &Conflict, instance: Instance) -> Class {
        let is_lock_handover =
            |edge: &DynamicEdge| edge.is_protected() || matches!(edge.link, Link::Lock(_) | Link::Readers(_));
        Class {
            keeps_extra_instances: edges.iter().all(is_lock_handover),
            edges,
            closest: instance,
            first: None,
            late: None,
            occurrence_count: 1,
            next_late_count: 2,
            last_timestamps: conflict.timestamps,
        }
    }

    /// Takes a conflict that all edges of the class order, and perhaps others.
    fn add_conflict(&mut self, conflict: &Conflict, clocks: &EdgeClocks, build: impl FnOnce() -> Instance) {
        if std::mem::replace(&mut self.last_timestamps, conflict.timestamps) == conflict.timestamps {
            return;
        }
        self.occurrence_count += 1;
        let is_closer = conflict.distance < self.closest.distance() / 2;
        let is_late = self.keeps_extra_instances && self.occurrence_count >= self.next_late_count;
        if !is_closer && !is_late {
            return;
        }
        let edges = clocks.find_edges(conflict.timestamps[0]);
        if edges.len() > self.edges.len() {
            // The search is linear in the thread's edges, so it is repeated at growing intervals.
            self.next_late_count =
                self.next_late_count.max(self.occurrence_count + self.occurrence_count / 16);
        } else if is_closer {
            let previous = std::mem::replace(&mut self.closest, build());
            self.edges = edges;
            if self.keeps_extra_instances {
                self.first.get_or_insert_with(|| Box::new(previous));
            }
        } else {
            self.late = Some(Box::new(build()));
            self.next_late_count = 2 * self.occurrence_count;
        }
    }

    fn resolve_instances(&self, locate_site: &impl Fn(SiteId) -> Addr) -> impl Iterator<Item = Instance> {
        let mut edges: Vec<Edge> =
            self.edges.iter().filter_map(|edge| edge.resolve_sites(locate_site)).collect();
        edges.sort_by_key(|edge| (edge.is_lock_handover(), edge.acquire_site, edge.release_site));
        let instances = [Some(&self.closest), self.first.as_deref(), self.late.as_deref()];
        instances.into_iter().flatten().map(move |instance| Instance {
            ordered_by: edges.first().map(|edge| edge.link),
            relaxed: instance.relaxed.filter(|_| edges.is_empty()),
            edges: edges.clone(),
            ..instance.clone()
        })
    }
}

/// The classes of one pair of sites and one field. No edge set is a subset of another.
#[derive(Default)]
struct FieldClasses(Vec<Class>);

impl FieldClasses {
    fn add_conflict(&mut self, conflict: &Conflict, clocks: &EdgeClocks, build: impl FnOnce() -> Instance) {
        let first_access = conflict.timestamps[0];
        let covers_conflict =
            |class: &&mut Class| class.edges.iter().all(|edge| clocks.is_ordered_by(&edge.key, first_access));
        match self.0.iter_mut().find(covers_conflict) {
            Some(class) => class.add_conflict(conflict, clocks, build),
            None => self.insert_class(Class::new(clocks.find_edges(first_access), conflict, build())),
        }
    }

    fn insert_class(&mut self, class: Class) {
        if !self.0.iter().any(|kept| is_subset(&kept.edges, &class.edges)) {
            self.0.retain(|kept| !is_subset(&class.edges, &kept.edges));
            self.0.push(class);
        }
    }
}

/// The classes of one pair of sites and one object.
enum ObjectClasses {
    /// By field offset.
    Fields(Vec<(u64, FieldClasses)>),
    Array(FieldClasses),
}

impl ObjectClasses {
    fn get_field(&mut self, field_offset: u64) -> &mut FieldClasses {
        if let ObjectClasses::Fields(fields) = self
            && fields.iter().all(|(offset, _)| *offset != field_offset)
        {
            fields.push((field_offset, FieldClasses::default()));
            if fields.len() > MAX_FIELD_COUNT {
                let mut merged = FieldClasses::default();
                fields.drain(..).flat_map(|(_, field)| field.0).for_each(|class| merged.insert_class(class));
                *self = ObjectClasses::Array(merged);
            }
        }
        match self {
            ObjectClasses::Array(classes) => classes,
            ObjectClasses::Fields(fields) => {
                let field = fields.iter_mut().find(|(offset, _)| *offset == field_offset);
                &mut field.expect("the field was inserted above").1
            }
        }
    }

    fn list_classes(&self) -> Vec<&Class> {
        match self {
            ObjectClasses::Array(classes) => classes.0.iter().collect(),
            ObjectClasses::Fields(fields) => fields.iter().flat_map(|(_, field)| &field.0).collect(),
        }
    }
}

#[derive(Default)]
pub struct ClassTable(FxHashMap<((SiteId, SiteId), ObjectId), ObjectClasses>);

impl ClassTable {
    /// `clocks` are the second thread's. `build` makes the instance, without its edges, if it is to be kept.
    /// Returns whether the object is treated as an array for this pair of sites.
    pub fn add_conflict(
        &mut self,
        conflict: &Conflict,
        clocks: &EdgeClocks,
        build: impl FnOnce() -> Instance,
    ) -> bool {
        let classes =
            self.0.entry((conflict.sites, conflict.object)).or_insert(ObjectClasses::Fields(Vec::new()));
        classes.get_field(conflict.field_offset).add_conflict(conflict, clocks, build);
        matches!(classes, ObjectClasses::Array(_))
    }

    pub fn collect_candidates(
        &self,
        locate_site: impl Fn(SiteId) -> Addr,
    ) -> BTreeMap<(SiteId, SiteId), Candidate> {
        let mut candidates: BTreeMap<_, Candidate> = BTreeMap::new();
        for ((sites, _), classes) in &self.0 {
            let instances =
                classes.list_classes().into_iter().flat_map(|class| class.resolve_instances(&locate_site));
            candidates.entry(*sites).or_default().instances.extend(instances);
        }
        for candidate in candidates.values_mut() {
            candidate.instances.sort_by_key(|instance| {
                let order_strength = instance.edges.first().map(|edge| !edge.is_lock_handover());
                (order_strength, instance.distance(), instance.seen, instance.bytes.start)
            });
        }
        candidates
    }
}

//! Follows each thread's `deterministic` blocks, and says which assertions are to be compared.
//!
//! A block with assumptions is compared with every other execution of it that satisfies them. One
//! without is taken to assume what the block around it does, and to be the same occurrence within that.

use std::collections::BTreeMap;

use racewit_format::ThreadId;

use super::note::{Note, PredicateFailure};
use super::{Difference, Relation, Sign, Spot, Value};

/// The most bytes of a value that its witness is checked against.
const SIGN_LENGTH: usize = 64;

/// Only assertions with equal keys are compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// The thread, unless there are assumptions.
    thread: Option<ThreadId>,
    /// The names and occurrences of the blocks from the innermost with assumptions on, and last those of
    /// the assertion.
    path: Vec<(String, u64)>,
    /// The lengths of the assumptions that ask for equality, and a checksum of each.
    equalities: Vec<(usize, u32)>,
}

impl Key {
    /// Whether nothing but an equal command line and input makes two runs comparable.
    pub fn assumes_nothing(&self) -> bool {
        self.thread.is_some()
    }
}

#[derive(Clone, Debug)]
pub struct Assertion {
    pub key: Key,
    assumed: Vec<Value>,
    value: Value,
    /// The value as it lay in memory, if that is not its canonical form.
    raw: Option<Vec<u8>>,
    spot: Spot,
}

#[derive(Clone, Default)]
struct Block {
    name: String,
    occurrence: u64,
    assumed: Vec<Value>,
    /// An assumption could not be read, so nothing that rests on it is compared.
    is_void: bool,
    /// How often each block within it has begun, and each expression has been asserted.
    blocks: BTreeMap<String, u64>,
    asserted: BTreeMap<String, u64>,
}

#[derive(Clone, Default)]
pub struct Blocks {
    /// Each thread's open blocks, after one that stands for the thread.
    open: BTreeMap<ThreadId, Vec<Block>>,
    /// The count at each thread's last note.
    noted: BTreeMap<ThreadId, u64>,
    pub overflowed: bool,
}

fn count(counts: &mut BTreeMap<String, u64>, name: &str) -> u64 {
    let count = counts.entry(name.into()).or_default();
    std::mem::replace(count, *count + 1)
}

impl Blocks {
    /// A thread that is preempted at a note arrives there twice.
    pub fn is_news(&mut self, thread: ThreadId, count: u64) -> bool {
        self.noted.insert(thread, count) != Some(count)
    }

    pub fn follow(&mut self, thread: ThreadId, note: Note) -> Option<Assertion> {
        let open = self.open.entry(thread).or_insert_with(|| vec![Block::default()]);
        let innermost = open.last_mut()?;
        match note {
            Note::Opens(name) => {
                let occurrence = count(&mut innermost.blocks, &name);
                open.push(Block { name, occurrence, ..Block::default() });
            }
            Note::Closes => open.truncate(open.len().max(2) - 1),
            Note::Assumes(Some(value)) => innermost.assumed.push(value.canonical()),
            Note::Assumes(None) => (innermost.is_void, self.overflowed) = (true, true),
            Note::Asserts(None, _) => self.overflowed = true,
            Note::Asserts(Some(raw), spot) => {
                let asserted = (raw.label.clone(), count(&mut innermost.asserted, &raw.label));
                let base = open.iter().rposition(|block| block.is_void || !block.assumed.is_empty());
                let (outermost, within) = open[base.unwrap_or(0)..].split_first()?;
                let within = within.iter().map(|block| (block.name.clone(), block.occurrence));
                let equal = outermost.assumed.iter().filter(|value| value.relation == Relation::Equal);
                let key = Key {
                    thread: base.is_none().then_some(thread),
                    path: [(outermost.name.clone(), 0)].into_iter().chain(within).chain([asserted]).collect(),
                    equalities: equal
                        .map(|value| (value.bytes.len(), crc32fast::hash(&value.bytes)))
                        .collect(),
                };
                let value = raw.clone().canonical();
                let raw = (raw != value).then_some(raw.bytes);
                let assumed = outermost.assumed.clone();
                return (!outermost.is_void).then_some(Assertion { key, assumed, value, raw, spot });
            }
        }
        None
    }
}

/// Calls the program's predicate that the first value names.
pub type Predicate<'a> = dyn FnMut(&Value, &Value) -> Result<bool, PredicateFailure> + 'a;

fn agree(own: &Value, other: &Value, predicate: &mut Predicate<'_>) -> Result<bool, PredicateFailure> {
    match own.relation {
        _ if !own.is_comparable(other) => Ok(false),
        Relation::Related { .. } => predicate(own, other),
        _ => Ok(own.first_mismatch(other).is_none()),
    }
}

impl Assertion {
    pub fn size(&self) -> usize {
        size_of::<Assertion>()
            + self.assumed.iter().chain([&self.value]).map(|value| value.bytes.len()).sum::<usize>()
    }

    pub fn is_same(&self, other: &Assertion) -> bool {
        (&self.assumed, &self.value) == (&other.assumed, &other.value)
    }

    /// How the two, which have one key, violate the assertion. The first side is `earlier`'s.
    pub fn against(
        &self,
        earlier: &Assertion,
        predicate: &mut Predicate<'_>,
    ) -> Result<Option<Difference>, PredicateFailure> {
        if self.assumed.len() != earlier.assumed.len() || !self.value.is_comparable(&earlier.value) {
            return Ok(None);
        }
        for (own, other) in self.assumed.iter().zip(&earlier.assumed) {
            if !agree(own, other, predicate)? {
                return Ok(None);
            }
        }
        if agree(&self.value, &earlier.value, predicate)? {
            return Ok(None);
        }
        let (value, block) = (&self.value, &self.key.path[self.key.path.len() - 2].0);
        let sides = [(earlier, self), (self, earlier)]
            .map(|(own, other)| (own, own.value.first_mismatch(&other.value).unwrap_or(0)));
        let place = match value.count().max(earlier.value.count()) {
            1 => String::new(),
            _ => format!("at index {}", sides[0].1),
        };
        let detail = match value.relation {
            Relation::Equal => place,
            Relation::Within(tolerance) => format!("by more than {:?} {place}", f64::from_bits(tolerance)),
            Relation::SameSet => "as a set".into(),
            Relation::Related { .. } => "in a way that its predicate rejects".into(),
        };
        let within = if block.is_empty() { String::new() } else { format!(" in the block `{block}`") };
        Ok(Some(Difference {
            subject: format!("`{}`{within}", value.label),
            variable: Some(value.label.clone()),
            detail,
            values: sides.map(|(side, at)| side.value.spell(at)),
            signs: sides.map(|(side, at)| side.sign(at)),
        }))
    }

    fn sign(&self, at: usize) -> Sign {
        let bytes = self.raw.as_ref().unwrap_or(&self.value.bytes);
        let offset = at.min(self.value.count().saturating_sub(1)) * self.value.element_size;
        let spot = Spot { address: self.spot.address + offset as u64, ..self.spot };
        Sign::Bytes(spot, bytes[offset..].iter().copied().take(SIGN_LENGTH).collect())
    }
}

//! Likely invariants, as Daikon infers them (Ernst et al., 2007), from samples of many schedules, as in
//! Udon (Kusano, Chattopadhyay and Wang, 2015). Pure: samples come in, and invariants go out.
//!
//! Daikon instantiates every invariant and falsifies them. Here each variable, pair and triple has a
//! summary of bounded size, from which the invariants are read off. Schedules repeat the same samples
//! thousands of times, so an invariant is justified by how varied its samples were, not only by their
//! number.

mod check;
pub mod daikon;
mod inference;
mod invariant;
mod parse;
mod relations;
mod report;
mod sample;
mod scope;
mod select;
mod spell;
mod spread;
mod summary;

pub use check::Checker;
pub use inference::{Inference, Side};
pub use invariant::{Invariant, Orders, Property};
pub use report::{Check, Claims, Comparison, Excuse, Group, PointReport, Report, Unchecked, Violation};
pub use sample::{At, Kind, Number, Place, Point, PointId, Sample, Value, Variable, float};
pub use scope::Scope;
pub use summary::{Novelty, Summary};

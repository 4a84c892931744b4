//! The kernel model, which gives results to the calls of a schedule that was not recorded.
//!
//! Replaying a witness cannot detect a wrong model, so the model denies by default: a recorded result is
//! available only in its recorded order among all calls, and only for the same arguments and input bytes.
//! `commutation` lists the exceptions, and `model` computes the results of the objects that it follows exactly.
//!
//! A replay drives a [`KernelModel`], which fills the recording's call log. A new schedule starts from a clone
//! of that model and from the [`RecordedInputs`] after its branch point, and asks an [`InputResolver`].

mod accesses;
mod buffer_capacity;
mod call_digest;
mod call_log;
mod call_wait;
mod channels;
mod clocks;
mod commutation;
mod connections;
mod dependencies;
mod descriptors;
mod epoll;
mod files;
mod input_resolver;
mod model;
mod polling;
mod recorded_inputs;
mod request;

pub use accesses::{
    descriptor_at, descriptor_bytes, descriptor_uses, read_ranges, received_ranges, sent_bytes, sent_ranges,
};
pub use call_log::SharedCallLog;
pub use call_wait::CallWait;
pub use dependencies::{Dependencies, Dependency, DependencyKind, Resource};
pub use descriptors::get_created_descriptors;
pub use input_resolver::{InputResolver, ResolverState};
pub use model::KernelModel;
pub use recorded_inputs::RecordedInputs;

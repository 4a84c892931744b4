//! Claims and their witnesses: finding ids, descriptions, minimisation and validation.

mod claim;
pub mod describe;
pub mod finding_id;
pub mod minimize;
pub mod output;
pub mod site_coverage;
pub mod witness;

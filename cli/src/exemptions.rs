//! The findings that are not to fail a run.

use std::path::PathBuf;

use clap::Args;
use racewit_findings::{Pardons, Report};
use racewit_report::baseline::Baseline;
use racewit_report::suppressions::{self, Suppressions};

use crate::failure::{Failure, Status};

#[derive(Args)]
pub struct ExemptionFiles {
    /// A ThreadSanitizer suppression file [default: suppressions= in TSAN_OPTIONS]
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
    /// Fail only on findings that this file lacks: an earlier report in JSON or SARIF, or one id a line
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

pub struct Exemptions {
    suppressions: Option<Suppressions>,
    baseline: Option<Baseline>,
}

impl ExemptionFiles {
    pub fn load(&self) -> Result<Exemptions, Failure> {
        let inherited = || suppressions::path_from_tsan_options(&std::env::var("TSAN_OPTIONS").ok()?);
        let suppressions = self.suppressions.clone().or_else(inherited).map(|path| Suppressions::load(&path));
        let baseline = self.baseline.as_deref().map(Baseline::load);
        Ok(Exemptions {
            suppressions: suppressions.transpose().map_err(|error| Failure::new(Status::BAD_INPUT, error))?,
            baseline: baseline.transpose().map_err(|error| Failure::new(Status::BAD_INPUT, error))?,
        })
    }
}

impl Exemptions {
    pub fn pardons(&self) -> Pardons {
        self.suppressions.as_ref().map(Suppressions::pardons).unwrap_or_default()
    }

    pub fn apply(&self, report: &mut Report) {
        self.suppressions.iter().for_each(|suppressions| suppressions.apply(report));
        self.baseline.iter().for_each(|baseline| baseline.apply(report));
    }
}

//! `explore`.

use std::path::PathBuf;

use clap::Args;
use racewit_analysis::explore::{Options, StrategyName};

use crate::arguments::{Checking, Searching, Stopping};
use crate::crew;
use crate::failure::{Failure, Status};

#[derive(Args)]
pub struct Explore {
    trace: PathBuf,
    #[command(flatten)]
    checking: Checking,
    #[command(flatten)]
    searching: Searching,
    #[command(flatten)]
    stopping: Stopping,
}

pub fn explore(Explore { trace, checking, searching, stopping }: &Explore) -> Result<Status, Failure> {
    let options =
        Options { stop_on: stopping.kinds(), ..searching.options(StrategyName::Auto, checking.budget)? };
    checking.report(|_| crew::explore(&options, trace, &checking.witnesses))
}

//! `cc`.

use std::ffi::OsString;

use clap::Args;

use crate::compiler;
use crate::failure::{Failure, Status};

#[derive(Args)]
pub struct Cc {
    /// gcc, g++, clang or clang++, and its arguments
    #[arg(value_name = "COMPILER", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn cc(options: &Cc) -> Result<Status, Failure> {
    compiler::build_with_marks(&options.command)
}

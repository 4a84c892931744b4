//! `completions` and `manual`, which are made from the help text.

use std::io;
use std::path::PathBuf;

use clap::Args;
use clap_complete::Shell;

use crate::failure::{Failure, Status};
use crate::{help, terminal};

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

#[derive(Args)]
pub struct Manual {
    /// Write a page for each command into this folder [default: print the main page]
    folder: Option<PathBuf>,
}

pub fn completions(options: &Completions) -> Result<Status, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut help::public_commands(), "racewit", &mut script);
    terminal::write(io::stdout(), &script).map(|()| Status::CLEAN)
}

pub fn manual(options: &Manual) -> Result<Status, Failure> {
    let commands = help::public_commands();
    if let Some(folder) = &options.folder {
        let written =
            std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(commands, folder));
        return written.map(|()| Status::CLEAN).map_err(Failure::unwritable(folder));
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(commands).render(&mut page).map_err(Failure::internal)?;
    terminal::write(io::stdout(), &page).map(|()| Status::CLEAN)
}

//! A witness in the making.

use std::collections::VecDeque;
use std::io::Write;
use std::path::PathBuf;

use racewit_findings::Finding;
use racewit_format::{EventBuffer, Launch, Start, ThreadId, Writer};
use racewit_replay::Error;
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::Library;

use super::follow::Follower;
use super::plan::Stretch;
use super::select::Files;
use super::strings::Strings;
use crate::witness::{Proof, Statement};

pub struct Draft<'p> {
    /// The proof's place among the job's.
    pub number: usize,
    pub proof: &'p Proof,
    report: Finding,
    /// Those that are yet to be cut out.
    stretches: VecDeque<Stretch>,
    files: Files,
    events: EventBuffer,
}

impl<'p> Draft<'p> {
    pub fn new(number: usize, proof: &'p Proof, report: Finding, stretches: Vec<Stretch>) -> Draft<'p> {
        let (files, events) = Default::default();
        Draft { number, proof, report, stretches: stretches.into(), files, events }
    }

    pub fn is_whole(&self) -> bool {
        self.stretches.is_empty()
    }

    /// The draft must not be whole.
    pub fn next_stretch(&self) -> &Stretch {
        &self.stretches[0]
    }

    /// Takes the next stretch from a replay of the recording that stands where that branches off.
    pub fn cut_next(&mut self, replay: &mut Replay<'_>, strings: &Strings) -> Result<(), Error> {
        let Some(stretch) = self.stretches.pop_front() else { return Ok(()) };
        let cast: Vec<ThreadId> = self.report.accesses.iter().map(|access| ThreadId(access.thread)).collect();
        self.proof.steer(replay);
        stretch.from.approach(replay)?;
        let needs = replay.aside(|replay| {
            Follower::new(replay, &self.proof.claim, &cast, strings.clone()).run(stretch.until)
        })?;
        self.files.add(replay, self.launch(replay.library)?.executable, &needs);
        let excerpt = self.files.excerpt(replay, &cast, &needs);
        excerpt.iter().chain(&needs.events).for_each(|event| self.events.push(event));
        Ok(())
    }

    /// The recorded one, without the arguments and the environment.
    fn launch(&self, library: &Library) -> Result<Launch, Error> {
        let (launch, _) = library.trace().events(self.proof.stream, None)?;
        Ok(Launch {
            executable: launch.executable,
            interpreter: launch.interpreter,
            cpu_vendor: launch.cpu_vendor.clone(),
            ..Launch::default()
        })
    }

    pub fn write(mut self, library: &Library, to: impl Write) -> Result<(), Error> {
        let frames = self.report.accesses.iter().flat_map(|access| &access.stack);
        self.files.sources.extend(frames.filter_map(|frame| frame.file.as_ref()).map(PathBuf::from));
        let mut writer = Writer::create(to)?;
        writer.start(self.proof.stream, &Start::Exec(Box::new(self.launch(library)?)))?;
        self.files.write(library, &mut writer)?;
        writer.events(&self.events)?;
        let claim = self.proof.claim.clone();
        Ok(Statement { claim, steered_from: 0, report: Some(self.report), assumptions: Vec::new() }
            .write(&mut writer)?)
    }
}

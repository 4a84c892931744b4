//! Turns proofs into witness files. No proof is believed until its witness has been written to a file
//! and replayed from there by a fresh worker.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crossbeam_channel::Receiver;
use racewit_findings::{Finding, Verdict};
use racewit_format::Trace;
use racewit_worker::{History, Job, Message, Proof};
use tempfile::{NamedTempFile, TempPath};

use crate::failure::Failure;
use crate::worker::Worker;

/// One worker writes witnesses no faster than this many replay them.
const MOST_WORKERS: usize = 4;

/// A witness and what it shows, unless it does not replay.
type Checked = Result<(TempPath, Finding), Failure>;
/// Takes the witness of the proof of that number.
type Done<'a> = &'a mut dyn FnMut(usize, Result<TempPath, Failure>);

/// Where witnesses go, and what they hold.
#[derive(Clone, Default, clap::Args)]
pub struct Witnesses {
    /// The folder for witnesses
    #[arg(short = 'o', long = "output", value_name = "DIR", default_value = "witnesses")]
    pub folder: PathBuf,
    /// Keep the whole run in each witness, with its environment and all its input; for private use
    #[arg(long)]
    pub keep_all: bool,
}

#[derive(Default)]
pub struct Proven {
    pub findings: Vec<Finding>,
    /// One witness that fails must not cost the user the others.
    pub gaps: Vec<String>,
}

impl Proven {
    /// Whether the proof is of a race that is confirmed already.
    fn has(&self, proof: &Proof) -> bool {
        let is_it = |finding: &Finding| {
            proof.id.as_ref() == Some(&finding.id) && finding.verdict == Verdict::Confirmed
        };
        self.findings.iter().any(is_it)
    }
}

pub fn open_trace(path: &Path) -> Result<Trace, Failure> {
    Trace::open(File::open(path).map_err(Failure::unreadable(path))?).map_err(Failure::of_file(path))
}

impl Witnesses {
    /// The proofs that come while some are being checked are checked together, which shares their replay.
    pub fn prove(&self, queue: &Receiver<Proof>, paths: &[&Path]) -> Result<Proven, Failure> {
        let mut proven = Proven::default();
        // A second proof of a race is needed only if the first fails.
        let mut spare: Vec<Proof> = Vec::new();
        while let Some(first) = spare.pop().or_else(|| queue.recv().ok()) {
            std::fs::create_dir_all(&self.folder).map_err(Failure::unwritable(&self.folder))?;
            let (mut batch, mut ids) = (Vec::new(), BTreeSet::new());
            let waiting = [first].into_iter().chain(std::mem::take(&mut spare)).chain(queue.try_iter());
            for mut proof in waiting.filter(|proof| !proven.has(proof)) {
                if proof.id.clone().is_some_and(|id| !ids.insert(id)) {
                    spare.push(proof);
                } else {
                    let second = proof.second.take().map(|second| *second);
                    batch.push([Some(proof), second]);
                }
            }
            let mut checked =
                self.check(&batch.iter().flatten().flatten().collect::<Vec<_>>(), paths)?.into_iter();
            for [_, second] in &batch {
                let (own, second) = (checked.next(), second.as_ref().and_then(|_| checked.next()));
                own.map_or(Ok(()), |own| self.admit(own, second, &mut proven))?;
            }
        }
        Ok(proven)
    }

    /// Keeps a finding's witnesses, unless it is known.
    fn admit(&self, own: Checked, second: Option<Checked>, proven: &mut Proven) -> Result<(), Failure> {
        let advice = if self.keep_all { "" } else { "; try --keep-all" };
        let mut complain = |what: &str, failure: Failure| {
            proven
                .gaps
                .push(format!("{what} was left out, because its witness did not replay: {failure}{advice}"))
        };
        let Ok((draft, mut finding)) = own.map_err(|failure| complain("a finding", failure)) else {
            return Ok(());
        };
        let known =
            proven.findings.iter().any(|other| other.id == finding.id && other.verdict <= finding.verdict);
        if known || !finding.id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(());
        }
        let (what, extension) = match finding.executions.is_empty() {
            true => ("the replay of a race's effect", "effect.witness"),
            false => ("a finding", "2.witness"),
        };
        let second = second.and_then(|second| second.map_err(|failure| complain(what, failure)).ok());
        let second = second.map(|(draft, _)| self.keep(draft, &finding.id, extension));
        match (second.transpose()?, &mut finding.consequences[..], &mut finding.executions[..]) {
            (path, [gravest, ..], []) => gravest.witness = path,
            (Some(path), _, [_, other]) => other.witness = Some(path),
            (_, _, []) => {}
            _ => return Ok(()),
        }
        finding.witness = Some(self.keep(draft, &finding.id, "witness")?);
        finding.executions.iter_mut().take(1).for_each(|own| own.witness.clone_from(&finding.witness));
        proven.findings.push(finding);
        Ok(())
    }

    /// In the order of the proofs.
    fn check(&self, proofs: &[&Proof], paths: &[&Path]) -> Result<Vec<Checked>, Failure> {
        let mut checked: Vec<Checked> =
            proofs.iter().map(|_| Err(Failure::internal("it is of no trace"))).collect();
        for (trace, path) in paths.iter().enumerate() {
            let (places, own): (Vec<usize>, Vec<&Proof>) =
                proofs.iter().copied().enumerate().filter(|(_, proof)| proof.trace == trace).unzip();
            let results = match self.keep_all {
                _ if own.is_empty() => Vec::new(),
                true => self.reproduce_all(&own, |done| self.write_whole(&own, path, done))?,
                false => self.reproduce_all(&own, |done| self.distil(&own, path, History::Recent, done))?,
            };
            for ((place, proof), mut result) in places.into_iter().zip(own).zip(results) {
                // What a stretch needs is found by rules that a rare instruction can escape. A shorter
                // one has fewer to meet.
                if result.is_err() && !self.keep_all {
                    let least = |done: Done<'_>| self.distil(&[proof], path, History::Least, done);
                    result = self.reproduce_all(&[proof], least)?.remove(0);
                }
                checked[place] = result;
            }
        }
        Ok(checked)
    }

    /// Replays each witness that `write` is done with, while it goes on to the next.
    fn reproduce_all(
        &self,
        proofs: &[&Proof],
        write: impl FnOnce(Done<'_>) -> Result<(), Failure>,
    ) -> Result<Vec<Checked>, Failure> {
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
        let (sender, drafts) = crossbeam_channel::unbounded::<(usize, Result<TempPath, Failure>)>();
        let mut checked: Vec<Checked> =
            proofs.iter().map(|_| Err(Failure::internal("it could not be written"))).collect();
        std::thread::scope(|scope| {
            let reproduce = |(number, draft): (usize, Result<_, _>)| {
                (number, draft.and_then(|draft| self.reproduce(draft)))
            };
            let workers: Vec<_> = (0..workers.min(proofs.len()))
                .map(|_| drafts.iter().map(reproduce))
                .map(|results| scope.spawn(move || results.collect::<Vec<_>>()))
                .collect();
            let written = write(&mut move |number, draft| _ = sender.send((number, draft)));
            let results =
                workers.into_iter().flat_map(|worker| worker.join().expect("a panic ends the process"));
            for (number, result) in results {
                checked[number] = result;
            }
            written
        })?;
        Ok(checked)
    }

    fn write_whole(&self, proofs: &[&Proof], path: &Path, done: Done<'_>) -> Result<(), Failure> {
        let trace = open_trace(path)?;
        for (number, proof) in proofs.iter().enumerate() {
            let (file, draft) = self.draft()?.into_parts();
            match proof.write(&trace, file) {
                Err(damage @ racewit_format::Error::Damaged(_)) => {
                    done(number, Err(Failure::internal(damage)))
                }
                result => done(number, Ok(result.map(|()| draft).map_err(Failure::of_file(&self.folder))?)),
            }
        }
        Ok(())
    }

    /// Fails only if the witnesses cannot be stored. A worker's own failure is that of its proofs.
    fn distil(
        &self,
        proofs: &[&Proof],
        path: &Path,
        history: History,
        done: Done<'_>,
    ) -> Result<(), Failure> {
        let mut worker = Worker::open(Job::Distil(history), path, Default::default())?;
        worker.send(&format!("{}\n", serde_json::json!(proofs)));
        let (mut draft, mut left) = (self.draft()?, BTreeSet::from_iter(0..proofs.len()));
        loop {
            match worker.receive() {
                Ok(Message::Witness(bytes)) => {
                    draft.write_all(&bytes).map_err(Failure::unwritable(&self.folder))?
                }
                Ok(Message::Distilled { proof, failure }) if left.remove(&proof) => {
                    let written = std::mem::replace(&mut draft, self.draft()?).into_temp_path();
                    done(proof, failure.map_or(Ok(written), |reason| Err(Failure::internal(reason))));
                }
                Ok(Message::Done { .. }) => return Ok(()),
                Ok(_) => {}
                Err(failure) => {
                    left.into_iter().for_each(|proof| done(proof, Err(Failure::internal(&failure))));
                    return Ok(());
                }
            }
        }
    }

    fn reproduce(&self, draft: TempPath) -> Checked {
        let (file, mut shown) = (File::open(&draft).map_err(Failure::unreadable(&draft))?, None);
        Worker::start(Job::Verify, file, &self.folder, None)?.finish(|message| {
            if let Message::Finding(finding) = message {
                shown = Some(finding);
            }
            Ok(())
        })?;
        Ok((draft, shown.ok_or_else(|| Failure::internal("it shows nothing"))?))
    }

    /// Returns the path.
    fn keep(&self, draft: TempPath, id: &str, extension: &str) -> Result<String, Failure> {
        let path = self.folder.join(id).with_extension(extension);
        draft.persist(&path).map_err(Failure::of_file(&path))?;
        Ok(path.to_string_lossy().into())
    }

    /// Only its owner can read it.
    fn draft(&self) -> Result<NamedTempFile, Failure> {
        let draft = tempfile::Builder::new().prefix(".racewit").tempfile_in(&self.folder);
        draft.map_err(Failure::unwritable(&self.folder))
    }
}

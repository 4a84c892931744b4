//! The sealed worker, and what it is asked. Its standard input is the trace, and it opens nothing once
//! guest code can run.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use racewit_analysis::confirm::cache;
use racewit_analysis::confirm::shard::{CandidateShard, ShardAssignment};
use racewit_analysis::confirm::suppression_retry;
use racewit_analysis::context::AnalysisContext;
use racewit_analysis::detect;
use racewit_analysis::determinism;
use racewit_analysis::explore;
use racewit_analysis::invariants;
use racewit_findings::{Finding, Known, Pardons, ProgramEnd};
use racewit_format::{Outcome, Stream, StreamId, ThreadId, Trace};
use racewit_machine::host;
use racewit_machine::host::signals::{self, Disposition};
use racewit_replay::Error;
use racewit_replay::ProgressSink;
use racewit_replay::trace_files::Library;
use racewit_witness::describe;
use racewit_witness::minimize::{self, History};
use racewit_witness::site_coverage;
use racewit_witness::witness::{Claim, Proof, Statement};
use serde::{Deserialize, Serialize};

use crate::debugger;
use crate::dump;
use crate::playback::Playback;
use crate::protocol::{Message, WitnessWriter, send_program_output};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    /// Replays a trace, or a witness to its finding.
    Replay,
    /// The same without the output, and undisturbed by Ctrl-C, so that what was found is kept.
    Verify,
    /// The same, with a list of what the witness holds.
    Show,
    /// Makes a small witness of each of a trace's proofs, which come as one line on standard output.
    /// Ctrl-C does not disturb this either.
    Distil(History),
    /// Answers a debugger's requests, which come on standard output.
    Debug(StreamId),
    Dump,
    Detect,
    Confirm(Confirmation),
    Explore(explore::Options),
    /// Tells whether the run reached the sites of other builds' findings.
    Reach(Vec<site_coverage::CoverageQuery>),
    /// Searches schedules that are directed at the sites of one finding.
    SearchSites(explore::Options, Vec<site_coverage::ProcessSites>),
    /// Tells whether a process that is still being recorded is in a cycle of lock waits and joins.
    FindWaitCycle(StreamId),
    Determinism(determinism::Task),
    Invariants(invariants::Request),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confirmation {
    pub budget: Duration,
    pub effects: bool,
    pub known: Known,
    pub pardons: Pardons,
    pub part: ShardAssignment,
}

impl Job {
    /// What a worker is sent first. It can be too long for an argument.
    pub fn to_bytes(&self) -> serde_json::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        Ok([&json.len().to_le_bytes()[..], &json].concat())
    }

    fn receive() -> io::Result<Job> {
        let (mut length, mut json) = ([0; 8], Vec::new());
        host::Requests.read_exact(&mut length)?;
        host::Requests.take(u64::from_le_bytes(length)).read_to_end(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

/// Does the job that comes on standard output, on the trace that is standard input, and exits.
/// `cpu_vendor` is this machine's.
pub fn serve(cpu_vendor: &str) -> ! {
    let mut context = AnalysisContext::new(|event| Message::from(event).send());
    let Ok(mut job) = Job::receive() else { host::exit(1) };
    let message = match open(&mut job) {
        Ok(libraries) => match (work(&job, &libraries, &mut context), libraries[0].trace()) {
            (Ok(()), trace) => Message::Done { stats: context.stats.clone(), program: program_end(trace) },
            (Err(error @ Error::Diverged(_)), trace) if let Some(other) = other_vendor(trace, cpu_vendor) => {
                Message::Failed(format!(
                    "{error}; it was recorded on {other} and this is {cpu_vendor}, where a few instructions \
                     give other results, so try it on the former"
                ))
            }
            (Err(error), _) => failure(error),
        },
        Err(error) => failure(error),
    };
    message.send();
    host::exit(0)
}

fn failure(error: Error) -> Message {
    match error {
        Error::Trace(_) | Error::Unsuitable(_) | Error::NoSuchRace(_) => Message::Refused(error.to_string()),
        _ => Message::Failed(error.to_string()),
    }
}

/// The trace that is standard input, and then any others that the job names.
fn open(job: &mut Job) -> Result<Vec<Library>, Error> {
    if let Job::Invariants(request) = job {
        request.load_claims().map_err(racewit_format::Error::from)?;
    }
    let disposition =
        if matches!(job, Job::Verify | Job::Distil(_)) { Disposition::Ignore } else { Disposition::Queue };
    signals::dispose(libc::SIGINT, disposition, libc::SA_RESTART as u64);
    let others = if let Job::Determinism(task) = job { &task.traces[1..] } else { &[] };
    let files = [io::stdin().as_fd().try_clone_to_owned().map(File::from)]
        .into_iter()
        .chain(others.iter().map(File::open));
    let files = files.collect::<io::Result<Vec<File>>>().map_err(racewit_format::Error::from)?;
    let descriptors: Vec<_> = files.iter().map(File::as_raw_fd).collect();
    let libraries = files.into_iter().map(|file| library(job, file)).collect::<Result<_, _>>()?;
    host::seal(&descriptors).map_err(|error| Error::Seal(error.to_string()))?;
    Ok(libraries)
}

fn library(job: &Job, file: File) -> Result<Library, Error> {
    let trace = Trace::open(file)?;
    let statement = Statement::of(&trace)?;
    let mut library = Library::new(trace, statement.as_ref().map(|statement| statement.steered_from));
    library.forks = matches!(job, Job::Detect | Job::Confirm(_)).then(Default::default);
    let needs_names = |stream: &Stream| {
        stream.ending.as_ref().is_none_or(|ending| {
            ending.outcome == Outcome::Shown
                || !matches!(job, Job::Replay | Job::Debug(_))
                    && (ending.threads > 1
                        || matches!(
                            ending.outcome,
                            Outcome::Crashed(_) | Outcome::Deadlocked | Outcome::TimedOut
                        ))
        })
    };
    // A distilled witness has all that it needs, and is not to name files of this machine.
    let is_distilled = statement.is_some_and(|statement| statement.report.is_some());
    if !is_distilled
        && (matches!(job, Job::Invariants(_) | Job::Dump | Job::Reach(_) | Job::Determinism(_))
            || library.trace().streams().iter().any(needs_names))
    {
        library.find_companions();
    }
    Ok(library)
}

fn other_vendor<'t>(trace: &'t Trace, own: &str) -> Option<&'t str> {
    let launches = trace.streams().iter().filter_map(|stream| trace.events(stream.id, None).ok());
    launches.map(|(launch, _)| launch.cpu_vendor.as_str()).find(|vendor| *vendor != own)
}

fn program_end(trace: &Trace) -> Option<ProgramEnd> {
    match trace.outcome()? {
        Outcome::Exited(status) => Some(ProgramEnd::Status((*status).into())),
        Outcome::Killed(signal) | Outcome::Crashed(signal) => {
            Some(ProgramEnd::Signal(describe::signal_name((*signal).into())))
        }
        Outcome::Deadlocked | Outcome::TimedOut => {
            Some(ProgramEnd::Signal(describe::signal_name(libc::SIGKILL)))
        }
        _ => None,
    }
}

fn work(job: &Job, libraries: &[Library], context: &mut AnalysisContext) -> Result<(), Error> {
    let (library, trace) = (&libraries[0], libraries[0].trace());
    // The job that made the proofs has read the whole trace for its gaps.
    if !matches!(job, Job::Distil(_)) {
        let gaps = libraries.iter().flat_map(|library| library.trace().gaps());
        gaps.for_each(|gap| Message::Gap(gap).send());
    }
    match (job, &Statement::of(trace)?) {
        (Job::Replay | Job::Verify | Job::Show, Some(statement)) => {
            Message::Finding(reproduce(job, library, statement)?).send();
            if let Job::Show = job {
                Message::Contents(minimize::contents(library)?).send();
            }
            Ok(())
        }
        (Job::Distil(history), None) => {
            let line = BufReader::new(host::Requests).lines().next().transpose()?.unwrap_or_default();
            let proofs: Vec<Proof> = serde_json::from_str(&line).map_err(io::Error::from)?;
            minimize::distil(library, &proofs, *history, WitnessWriter, |proof, result| {
                Message::Distilled { proof, failure: result.err().map(Error::to_string) }.send()
            });
            Ok(())
        }
        (Job::Show, None) => Err(racewit_format::Error::NotAWitness.into()),
        (Job::Detect | Job::Confirm(_) | Job::Explore(_) | Job::Invariants(_) | Job::Distil(_), Some(_)) => {
            Err(racewit_format::Error::Witness.into())
        }
        (Job::Replay | Job::Verify, None) => {
            let mut playback = Playback::default();
            each_process(trace, context, |stream, _| playback.play(library, stream))
        }
        (Job::Debug(stream), statement) => {
            let mut cast = Vec::new();
            if let Some(statement) = statement {
                let finding = reproduce(job, library, statement)?;
                cast.extend(finding.accesses.iter().map(|access| ThreadId(access.thread)));
                Message::Finding(finding).send();
            }
            debugger::serve(library, *stream, cast, host::Requests)
        }
        (Job::Dump, _) => each_process(trace, context, |stream, _| dump::dump(library, stream.id)),
        (Job::Detect, None) => {
            each_process(trace, context, |stream, context| check(library, stream, None, context))
        }
        (Job::Confirm(task), None) => {
            let Confirmation { mut budget, effects, known, pardons, part } = task.clone();
            (context.wants_effects, context.known, context.pardoned.rules) = (effects, known, pardons);
            let result = match part {
                ShardAssignment::CandidateShard(docket) => {
                    let result = docket.settle(library, context);
                    context.tolerate_gap(result)
                }
                _ => each_process(trace, context, |stream, context| {
                    check(library, stream, Some((&mut budget, &part)), context)
                }),
            };
            suppression_retry::release(context);
            result
        }
        (Job::Explore(options), None) => {
            context.count_trace(trace);
            let result = explore::explore(library, options, &mut explore::Findings, context);
            context.tolerate_gap(result)
        }
        (Job::Invariants(request), None) => {
            context.count_trace(trace);
            invariants::infer(library, request, context)
        }
        (Job::Determinism(task), _) => {
            libraries.iter().for_each(|library| context.count_trace(library.trace()));
            let result = determinism::check(libraries, task, context);
            context.tolerate_gap(result)
        }
        (Job::Reach(queries), _) => site_coverage::measure_coverage(library, queries, context)
            .map(|coverage| Message::Reached(coverage).send()),
        (Job::SearchSites(options, processes), _) => {
            context.count_trace(trace);
            let result =
                explore::explore(library, options, &mut explore::DirectedSearch::new(processes), context);
            context.tolerate_gap(result)
        }
        (Job::FindWaitCycle(stream), _) => {
            if !describe::Scene::replay_to_end(library, *stream)?.find_wait_cycle().is_empty() {
                Message::WaitCycle.send();
            }
            Ok(())
        }
    }
}

/// Damage to one process costs the others nothing.
fn each_process(
    trace: &Trace,
    context: &mut AnalysisContext,
    mut work: impl FnMut(&Stream, &mut AnalysisContext) -> Result<(), Error>,
) -> Result<(), Error> {
    context.count_trace(trace);
    trace.streams().iter().filter(|stream| !stream.is_dropped()).try_for_each(|stream| {
        let result = work(stream, context);
        context.tolerate_gap(result)
    })
}

/// Replays a witness to its finding.
fn reproduce(job: &Job, library: &Library, statement: &Statement) -> Result<Finding, Error> {
    let output = |replay: &racewit_replay::replay::Replay<'_>, step: &_| {
        _ = matches!(job, Job::Replay).then(|| send_program_output(replay, step))
    };
    match &statement.report {
        Some(report) => minimize::check(library, &statement.claim, report, output).map(|()| report.clone()),
        None => describe::describe(library, &statement.claim, output).map(|mut finding| {
            finding.assumptions.extend_from_slice(&statement.assumptions);
            finding
        }),
    }
}

/// Finds a stream's candidates and, given a budget, settles them within what is left of it.
fn check(
    library: &Library,
    stream: &Stream,
    budget: Option<(&mut Duration, &ShardAssignment)>,
    context: &mut AnalysisContext,
) -> Result<(), Error> {
    let prove = |claim| Message::Proof(Proof::new(stream.id, None, Vec::new(), claim)).send();
    let outcome = stream.ending.as_ref().map(|ending| &ending.outcome);
    match outcome.filter(|_| budget.is_some()) {
        Some(Outcome::Crashed(_)) => prove(Claim::Crash),
        Some(Outcome::Deadlocked) => prove(Claim::Deadlock),
        Some(Outcome::TimedOut) => {
            let scene = describe::Scene::replay_to_end(library, stream.id)?;
            scene.describe_threads().into_iter().for_each(|threads| context.report_gap(threads));
            if !scene.find_wait_cycle().is_empty() {
                prove(Claim::Deadlock);
            }
        }
        _ => {}
    }
    if stream.ending.as_ref().is_some_and(|ending| ending.threads == 1) {
        return Ok(());
    }
    let mut detection = detect::detect(library, stream.id, context)?;
    if stream.ending.is_none() {
        context.stats.threads += u64::from(detection.threads);
    }
    match budget {
        None => detection.suspects.into_iter().for_each(|suspect| Message::Finding(suspect.finding).send()),
        Some((budget, part)) => {
            if matches!(part, ShardAssignment::Rest)
                && let Some(docket) = CandidateShard::take_from(&mut detection, stream.id, *budget)
            {
                Message::CandidateShard(Box::new(docket)).send();
            }
            if detection.lock_cycle && outcome != Some(&Outcome::Deadlocked) && detection.failure.is_none() {
                prove(Claim::Deadlock);
            }
            cache::settle(library, stream.id, detection.suspects, &detection.summary, budget, context)?;
            suppression_retry::look_again(library, stream.id, budget, context)?;
        }
    }
    detection.failure.map_or(Ok(()), Err)
}

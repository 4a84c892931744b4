//! `racewit invariants`, in the sealed worker.

use std::time::{Duration, Instant};

use racewit_findings::Coverage;
use racewit_format::Stream;
use racewit_invariants::daikon::Export;
use racewit_invariants::{Checker, Claims, Comparison, Group, Report, Scope, Side};
use racewit_replay::Error;
use racewit_replay::ProgressSink;
use racewit_replay::replay::{Replay, Step};
use racewit_replay::sampling::Sampler;
use racewit_replay::trace_files::Library;
use serde::{Deserialize, Serialize};

use super::study::{Approach, Study, Uses, side_of};
use crate::context::{AnalysisContext, AnalysisEvent};
use crate::explore::{self, Meeting, MemoryModel, Options, StrategyName};

/// Each with its bound. It ends after so many executions in a row that rule nothing out.
const CHALLENGES: [(StrategyName, Option<u32>, u64); 4] = [
    (StrategyName::Dpor, None, 2000),
    (StrategyName::States, None, 2000),
    (StrategyName::Pct, Some(5), 1000),
    (StrategyName::Random, None, 1000),
];
/// A challenge may take this part of the budget.
const CHALLENGE_SHARE: u32 = 20;
/// However small the budget, the recorded run may be sampled for this long.
const LEAST_SAMPLING: Duration = Duration::from_secs(10);
/// The clock is read once in so many steps.
const STEPS_UNTIMED: u64 = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub scope: Scope,
    pub options: Options,
    /// What survives the search is challenged by other strategies.
    pub challenges: bool,
    /// The race whose orders are compared, in place of passing and failing runs.
    pub finding: Option<String>,
    pub wants_findings: bool,
    pub exports: bool,
    /// A file of invariants to check, which is read before sealing, and what it holds.
    pub claims_file: Option<std::path::PathBuf>,
    #[serde(skip)]
    pub claims: Option<Vec<Claims>>,
}

impl Request {
    pub fn load_claims(&mut self) -> std::io::Result<()> {
        let read = |path| Ok::<_, std::io::Error>(serde_json::from_slice(&std::fs::read(path)?)?);
        self.claims = self.claims_file.as_ref().map(read).transpose()?;
        Ok(())
    }
}

pub fn infer(library: &Library, request: &Request, context: &mut AnalysisContext) -> Result<(), Error> {
    let checker = request.claims.clone().map(Checker::new);
    let uses = Uses {
        checker,
        export: request.exports.then(Export::default),
        inference: Default::default(),
        quiet: 0,
        sink: context.sink,
    };
    let mut study = Study::new(Sampler::new(request.scope.clone()), uses, request.wants_findings);
    let mut names = ["in passing runs", "in failing runs"].map(String::from);
    let result = match &request.finding {
        Some(id) => compare_orders(library, id, request, &mut study, context).map(|orders| names = orders),
        None => compare_outcomes(library, request, &mut study, context),
    };
    context.tolerate_gap(result)?;
    study.uses.send_export();
    let Uses { inference, checker, .. } = study.uses;
    let compare = |[first, second]: [Vec<String>; 2]| match request.finding {
        Some(_) => Comparison::Orders { first_order_only: first, second_order_only: second },
        None => Comparison::Outcomes { passing_only: first, failing_only: second },
    };
    let groups = names.into_iter().zip(inference.runs()).map(|(name, runs)| Group { name, runs }).collect();
    let report = Report {
        points: inference.points(compare),
        everywhere: inference.everywhere(),
        groups,
        check: checker.map(Checker::finish),
    };
    context.send(AnalysisEvent::Invariants(Box::new(report)));
    Ok(())
}

fn compare_outcomes(
    library: &Library,
    request: &Request,
    study: &mut Study,
    context: &mut AnalysisContext,
) -> Result<(), Error> {
    let trace = library.trace();
    let deadline = Instant::now() + request.options.budget.max(LEAST_SAMPLING);
    let mut streams = trace.streams().iter().filter(|stream| !stream.is_dropped());
    let sampled = streams.try_for_each(|stream| sample_recording(library, stream, deadline, study, context));
    study.uses.inference.end_run(trace.outcome().and_then(side_of));
    context.stats.executions = 1;
    context.stats.complete = false;
    if matches!(sampled, Err(Error::Interrupted)) && Instant::now() >= deadline {
        let gap = "time ran out within the recorded run; narrow it with --function, or raise --budget";
        context.send(AnalysisEvent::Gap(gap.into()));
        return Ok(());
    }
    sampled?;
    require_functions(request, study)?;
    if request.options.max_executions.is_some_and(|most| most <= 1)
        && trace.streams().iter().any(explore::has_threads)
    {
        return Ok(());
    }
    search(request, &request.options, study, context, |options, study, context| {
        explore::explore(library, options, study, context)
    })
}

fn compare_orders(
    library: &Library,
    id: &str,
    request: &Request,
    study: &mut Study,
    context: &mut AnalysisContext,
) -> Result<[String; 2], Error> {
    let meeting = Meeting::find(library, id, &request.options, context)?;
    let (mut names, mut coverage) = (<[String; 2]>::default(), Coverage::Complete);
    study.approach = Approach::Sample;
    for side in [Side::First, Side::Second] {
        study.side = Some(side);
        let half = |most: u64| context.stats.executions + (most / 2).max(1);
        let Options { budget, max_executions, .. } = request.options;
        let options = Options {
            budget: budget / 2,
            max_executions: max_executions.map(half),
            ..request.options.clone()
        };
        search(request, &options, study, context, |options, study, context| {
            names[side as usize] = meeting.explore(library, &[side as usize], options, study, context)?;
            require_functions(request, study)
        })?;
        coverage = coverage.min(explore::coverage(context));
    }
    explore::set_coverage(context, coverage);
    Ok(names)
}

/// `hapset` is quick to show most of what other schedules do, but misses what takes several reversals at
/// once. What it leaves standing is challenged by a complete search where that is short, and else by others.
fn search(
    request: &Request,
    options: &Options,
    study: &mut Study,
    context: &mut AnalysisContext,
    mut run: impl FnMut(&Options, &mut Study, &mut AnalysisContext) -> Result<(), Error>,
) -> Result<(), Error> {
    let deadline = Instant::now() + options.budget;
    let is_possible = |strategy| strategy != StrategyName::States || options.memory_model == MemoryModel::Sc;
    let challenges =
        CHALLENGES.into_iter().filter(|(strategy, ..)| request.challenges && is_possible(*strategy));
    let mut coverage = Coverage::Partial;
    for (round, (strategy, bound, patience)) in
        [(options.strategy, options.bound, u64::MAX)].into_iter().chain(challenges).enumerate()
    {
        let left = deadline.saturating_duration_since(Instant::now());
        // A count of executions must give the same result on any machine.
        let is_timed = round > 0 && options.max_executions.is_none();
        let budget = if is_timed { left.min(options.budget / CHALLENGE_SHARE) } else { left };
        (study.patience, study.deadline, study.last_stream) = (Some(patience), Some(deadline), None);
        // Each challenge leaves the later ones their part of the executions.
        let (done, sharers) =
            (context.stats.executions, if round == 0 { 1 } else { (CHALLENGES.len() + 1 - round) as u64 });
        let max_executions =
            options.max_executions.map(|most| done + most.saturating_sub(done).div_ceil(sharers));
        run(&Options { strategy, bound, budget, max_executions, ..options.clone() }, study, context)?;
        // Two visits to one state can differ in their `orig` values, so having seen every state is not enough.
        if strategy != StrategyName::States {
            coverage = coverage.max(explore::coverage(context));
        }
        explore::set_coverage(context, coverage);
        let search = context.stats.search.get_or_insert_default();
        search.stopped &= !study.has_had_enough();
        let is_spent = Instant::now() >= deadline
            || options.max_executions.is_some_and(|most| context.stats.executions >= most);
        // Each round would replay a long run to every one of its cuts again.
        if coverage == Coverage::Complete || search.stopped || is_spent || study.has_stretches {
            break;
        }
    }
    Ok(())
}

fn sample_recording(
    library: &Library,
    stream: &Stream,
    deadline: Instant,
    study: &mut Study,
    context: &mut AnalysisContext,
) -> Result<(), Error> {
    let Study { sampler, uses, .. } = study;
    let mut replay = Replay::new(library, stream.id)?;
    sampler.attach(&mut replay);
    for count in 0_u64.. {
        let step = replay.step()?;
        if let Step::Ended = step {
            break;
        }
        let is_own = !replay.in_ancestor();
        sampler.follow(&mut replay, &step, &mut |sample| _ = is_own.then(|| uses.take(sample, true)));
        if !replay.notices.is_empty() && replay.is_threaded() {
            uses.inference.share_beginning();
        }
        if count % STEPS_UNTIMED == 0 {
            context.report_progress("sampling the recorded run", || replay.fraction());
            if Instant::now() >= deadline {
                return Err(Error::Interrupted);
            }
        }
    }
    Ok(())
}

fn require_functions(request: &Request, study: &Study) -> Result<(), Error> {
    let matches_none = |pattern: &&String| {
        let scope = Scope { functions: vec![(*pattern).clone()], ..Scope::default() };
        !study.sampler.functions().any(|function| scope.includes(function))
    };
    let inlined =
        "a function that was always inlined has no entry or exit, so build with -g and -O0 or -fno-inline";
    // A check names the functions of its file, and reports those that are gone.
    match request.scope.functions.iter().find(matches_none) {
        _ if request.claims.is_some() => Ok(()),
        Some(pattern) => {
            Err(Error::Unsuitable(format!("no function with debug info matches `{pattern}`; {inlined}")))
        }
        None if study.sampler.functions().next().is_none() => {
            Err(Error::Unsuitable(format!("no function of the program's own has debug info; {inlined}")))
        }
        None => Ok(()),
    }
}

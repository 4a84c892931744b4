//! The functions that are sampled, with their plans, and the points that those feed.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::rc::Rc;

use racewit_format::Addr;
use racewit_invariants::{At, Place, Point, PointId, Sample, Value, Variable};
use racewit_symbols::{Memory, Plan, Routine, StackRule};
use rustc_hash::FxHashMap;

/// Where each of a point's variables lies among the values that were read.
pub struct Binding {
    point: Rc<Point>,
    sources: Vec<Option<usize>>,
}

impl Binding {
    /// `buffer` holds the sample's values.
    pub fn sample<'a>(&'a self, now: &[Value], before: &[Value], buffer: &'a mut Vec<Value>) -> Sample<'a> {
        let value = |source: &Option<usize>| match *source {
            Some(index) => now.get(index).unwrap_or_else(|| &before[index - now.len()]).clone(),
            None => Value::Unknown,
        };
        buffer.clear();
        buffer.extend(self.sources.iter().map(value));
        Sample { point: &self.point, values: buffer }
    }
}

/// A point has the variables of the first plan that reaches it. Where another lacks one, that is unknown.
#[derive(Default)]
pub struct Points(RefCell<FxHashMap<Place, Rc<Point>>>);

impl Points {
    fn bind(
        &self,
        Function { routine, namesake, .. }: &Function,
        at: At,
        now: &Plan,
        before: Option<&Plan>,
    ) -> Binding {
        let earlier = before.iter().flat_map(|plan| &plan.variables);
        let earlier = earlier.map(|variable| Variable { is_orig: true, ..variable.clone() });
        let variables: Vec<Variable> = now.variables.iter().cloned().chain(earlier).collect();
        let place = Place {
            function: routine.name.clone(),
            at,
            file: Some(routine.file()),
            line: Some(routine.line),
            parameters: Some(routine.parameters.clone()),
            namesake: *namesake,
        };
        let mut points = self.0.borrow_mut();
        let id = PointId(points.len());
        let point = points
            .entry(place.clone())
            .or_insert_with(|| Rc::new(Point { id, place, variables: variables.clone() }));
        let sources = point.variables.iter().map(|wanted| variables.iter().position(|each| each == wanted));
        Binding { sources: sources.collect(), point: point.clone() }
    }
}

pub struct Statement {
    pub pc: Addr,
    pub rule: StackRule,
    /// `None` on the last line, which only ends the block before it.
    pub block: Option<At>,
    plan: OnceCell<Plan>,
}

/// A block, by the statements at which a thread entered and left it. `None` is the function's return.
type Passage = (usize, Option<usize>);

/// Each plan is made when a thread first gets there.
pub struct Function {
    pub routine: Routine,
    pub statements: Vec<Statement>,
    namesake: Option<[usize; 2]>,
    entry: OnceCell<(Plan, Binding)>,
    exit: OnceCell<(Plan, Binding)>,
    after_frame: OnceCell<Plan>,
    passages: RefCell<FxHashMap<Passage, Rc<Binding>>>,
}

impl Function {
    pub fn all(routines: Vec<Routine>, block_lines: Option<NonZeroU32>) -> Vec<Rc<Function>> {
        let likeness = |routine: &Routine| {
            (
                routine.name.clone(),
                routine.file().rsplit('/').next().map(str::to_owned),
                routine.parameters.clone(),
            )
        };
        let mut alike: FxHashMap<_, BTreeSet<(String, u32)>> = FxHashMap::default();
        for routine in &routines {
            alike.entry(likeness(routine)).or_default().insert((routine.file(), routine.line));
        }
        let function = |routine: Routine| {
            let definitions = &alike[&likeness(&routine)];
            let namesake = [definitions.range(..=(routine.file(), routine.line)).count(), definitions.len()];
            Rc::new(Function::new(routine, (definitions.len() > 1).then_some(namesake), block_lines))
        };
        routines.into_iter().map(function).collect()
    }

    fn new(routine: Routine, namesake: Option<[usize; 2]>, block_lines: Option<NonZeroU32>) -> Function {
        let statements = if block_lines.is_some() { routine.statements() } else { Vec::new() };
        let (length, body) = (block_lines.map_or(1, NonZeroU32::get), routine.line + 1);
        let last = if statements.is_empty() { 0 } else { routine.last_line() };
        let statement = |(pc, line, rule): (Addr, u32, StackRule)| {
            let first = line - (line - body) % length;
            let block = (line < last).then(|| At::Lines(first, first.saturating_add(length).min(last) - 1));
            Statement { pc, rule, block, plan: OnceCell::new() }
        };
        Function {
            statements: statements.into_iter().map(statement).collect(),
            routine,
            namesake,
            entry: OnceCell::new(),
            exit: OnceCell::new(),
            after_frame: OnceCell::new(),
            passages: RefCell::default(),
        }
    }

    pub fn entry(&self, points: &Points, memory: &dyn Memory) -> &(Plan, Binding) {
        self.entry.get_or_init(|| {
            let plan = self.routine.entry_plan(memory);
            let binding = points.bind(self, At::Entry, &plan, None);
            (plan, binding)
        })
    }

    pub fn exit(&self, points: &Points, memory: &dyn Memory) -> &(Plan, Binding) {
        self.exit.get_or_init(|| {
            let plan = self.routine.exit_plan(memory);
            let binding = points.bind(self, At::Exit, &plan, Some(&self.entry(points, memory).0));
            (plan, binding)
        })
    }

    pub fn plan_at(&self, statement: Option<usize>, memory: &dyn Memory) -> &Plan {
        match statement.map(|index| &self.statements[index]) {
            Some(Statement { pc, plan, .. }) => {
                plan.get_or_init(|| self.routine.statement_plan(Some(*pc), memory))
            }
            None => self.after_frame.get_or_init(|| self.routine.statement_plan(None, memory)),
        }
    }

    pub fn passage(
        &self,
        block: At,
        passage @ (from, to): Passage,
        points: &Points,
        memory: &dyn Memory,
    ) -> Rc<Binding> {
        let bind = || {
            Rc::new(points.bind(
                self,
                block,
                self.plan_at(to, memory),
                Some(self.plan_at(Some(from), memory)),
            ))
        };
        self.passages.borrow_mut().entry(passage).or_insert_with(bind).clone()
    }
}

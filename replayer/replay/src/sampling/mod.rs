//! Follows each thread's calls, and takes the samples that are due where it stops.
//!
//! A call is known by the address of its frame. A function ends at one of its `ret`s, or, if it has jumped
//! to another, when its caller goes on. One that is left by an exception or `longjmp` has no exit.

mod points;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use racewit_format::{Addr, ThreadId};
use racewit_guest::{Guest, Notice, Stop};
use racewit_invariants::{Sample, Scope, Value};
use racewit_machine::{Probe, span};
use racewit_symbols::{AddressSpace, Held, Image, Memory, Processor, StackRule};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::replay::{Replay, Step};
use crate::trace_files::View;
use points::{Function, Points};

/// What lies this close to the stack pointer or the frame's address is the thread's own.
const RED_ZONE: u64 = 128;

/// What happens at one address, in this order.
#[derive(Clone, Default)]
struct Site {
    /// A function that makes tail calls has been called from just before.
    resumes: bool,
    /// A function starts whose entry is also the head of a loop.
    starts: bool,
    enters: Option<Rc<Function>>,
    statement: Option<(Rc<Function>, usize)>,
    returns: bool,
}

#[derive(Clone)]
struct Call {
    function: Rc<Function>,
    frame: Addr,
    held: Vec<Held>,
    before: Vec<Value>,
    /// The statement at which it entered its present block, and the values there.
    block: Option<(usize, Vec<Value>)>,
}

/// The calls that are open, outermost first. Whoever rolls the guest back restores these.
#[derive(Clone, Default)]
pub struct Calls(FxHashMap<ThreadId, Vec<Call>>);

pub struct Sampler {
    pub calls: Calls,
    scope: Scope,
    points: Points,
    /// Every image that has been met, and those of the present process.
    known: Vec<(Image, Vec<Rc<Function>>)>,
    present: Vec<Image>,
    sites: FxHashMap<Addr, Site>,
    now: Vec<Value>,
    buffer: Vec<Value>,
}

/// A thread that stands at a site.
struct Visit<'a> {
    processor: Processor<'a>,
    /// The guest's memory, and the same for making plans.
    memory: &'a dyn Memory,
    view: &'a dyn Memory,
    points: &'a Points,
    now: &'a mut Vec<Value>,
    buffer: &'a mut Vec<Value>,
    take: &'a mut dyn FnMut(Sample),
}

impl Sampler {
    pub fn new(scope: Scope) -> Sampler {
        Sampler {
            calls: Calls::default(),
            scope,
            points: Points::default(),
            known: Vec::new(),
            present: Vec::new(),
            sites: FxHashMap::default(),
            now: Vec::new(),
            buffer: Vec::new(),
        }
    }

    /// The names of the functions that it has found to sample.
    pub fn functions(&self) -> impl Iterator<Item = &str> {
        self.known.iter().flat_map(|(_, functions)| functions).map(|function| function.routine.name.as_str())
    }

    /// Where a thread must stop for it in this address space.
    pub fn stops(&mut self, space: &AddressSpace) -> Vec<Addr> {
        let images = space.images();
        if self.present.iter().any(|image| !images.contains(image)) {
            self.present.clear();
            self.sites.clear();
        }
        for image in images {
            if !self.present.contains(&image) {
                self.add_sites(&image);
                self.present.push(image);
            }
        }
        self.sites.keys().copied().collect()
    }

    fn add_sites(&mut self, image: &Image) {
        let index = self.known.iter().position(|(known, _)| known == image).unwrap_or_else(|| {
            let routines = image.routines(|name| self.scope.includes(name));
            self.known.push((image.clone(), Function::all(routines, self.scope.block_lines)));
            self.known.len() - 1
        });
        for function in &self.known[index].1 {
            let routine = &function.routine;
            self.sites.entry(routine.entry).or_default().enters = Some(function.clone());
            if routine.entry_repeats && routine.entry != routine.start {
                self.sites.entry(routine.start).or_default().starts = true;
            }
            routine.returns.iter().for_each(|pc| self.sites.entry(*pc).or_default().returns = true);
            for (index, statement) in function.statements.iter().enumerate() {
                self.sites.entry(statement.pc).or_default().statement = Some((function.clone(), index));
            }
        }
    }

    /// Starts to follow a replay, from wherever that is. The calls that are open there have no exits.
    pub fn attach(&mut self, replay: &mut Replay<'_>) {
        self.calls.0.clear();
        self.present.clear();
        self.sites.clear();
        self.set_probes(replay);
    }

    fn set_probes(&mut self, replay: &mut Replay<'_>) {
        self.stops(&replay.space)
            .into_iter()
            .for_each(|pc| replay.guest.machine.set_probe(pc, Some(Probe::Always)));
    }

    /// Takes the samples that are due after a step of the replay.
    pub fn follow(&mut self, replay: &mut Replay<'_>, step: &Step, take: &mut dyn FnMut(Sample)) {
        if let Step::Ran(Stop::Probe) = step
            && let Some(pc) = self.reached(&replay.guest, replay.current, take)
        {
            replay.guest.machine.set_probe(pc, Some(Probe::Always));
        }
        for notice in &replay.notices {
            if let Notice::Exited(thread) = notice {
                self.calls.0.remove(thread);
            }
        }
        if replay.notices.iter().any(|notice| matches!(notice, Notice::MappedCode { .. })) {
            self.set_probes(replay);
        }
    }

    /// Takes the samples that are due where the thread stands. Returns one more stop, if it needs one.
    pub fn reached(&mut self, guest: &Guest, thread: ThreadId, take: &mut dyn FnMut(Sample)) -> Option<Addr> {
        let mut calls = std::mem::take(self.calls.0.entry(thread).or_default());
        let returns_to = self.visit(guest, thread, &View(guest, None), &mut calls, take);
        self.calls.0.insert(thread, calls);
        returns_to.filter(|pc| !std::mem::replace(&mut self.sites.entry(*pc).or_default().resumes, true))
    }

    /// Adds the bytes outside the thread's frame that [`Sampler::reached`] would read.
    pub fn reads(&mut self, guest: &Guest, thread: ThreadId, into: &mut Vec<Range<Addr>>) {
        let top = guest.cpu(thread).stack_pointer();
        let open = self.calls.0.get(&thread).map_or(&[][..], |calls| calls);
        // Only the innermost frame that is still there can be concerned.
        let frame = open.iter().rev().map(|call| call.frame).find(|frame| *frame >= top);
        let mut calls: Vec<Call> = open.iter().filter(|call| Some(call.frame) == frame).cloned().collect();
        let spy = Spy { view: View(guest, None), reads: RefCell::default() };
        self.visit(guest, thread, &spy, &mut calls, &mut |_| ());
        let own = top - RED_ZONE..calls.last().map_or(top, |call| call.frame);
        let mut reads = spy.reads.into_inner();
        reads.retain(|read| !own.contains(&read.start));
        reads.sort_by_key(|read| read.start);
        for read in reads {
            match into.last_mut().filter(|last| (last.start..=last.end).contains(&read.start)) {
                Some(last) => last.end = last.end.max(read.end),
                None => into.push(read),
            }
        }
    }

    /// Returns the return address of a function that the thread has entered, if that makes tail calls.
    fn visit(
        &mut self,
        guest: &Guest,
        thread: ThreadId,
        memory: &dyn Memory,
        calls: &mut Vec<Call>,
        take: &mut dyn FnMut(Sample),
    ) -> Option<Addr> {
        let cpu = guest.cpu(thread);
        let site = self.sites.get(&cpu.pc)?;
        let processor = Processor { general: &cpu.general, vectors: &cpu.ymm };
        let Sampler { points, now, buffer, .. } = self;
        let mut visit = Visit { processor, memory, view: &View(guest, None), points, now, buffer, take };
        if site.resumes {
            // The return has left its address just below the stack pointer. A jump to here has not.
            let returned = guest.memory().get::<u64>(cpu.stack_pointer() - 8) == Ok(cpu.pc.0);
            if returned {
                visit.leave(calls, cpu.stack_pointer());
            }
        }
        if site.starts {
            let frame = StackRule::AT_CALL.address(processor);
            while calls.pop_if(|call| call.frame <= frame && !call.function.routine.has_tail_calls).is_some()
            {
            }
        }
        let entered = site.enters.as_ref().and_then(|function| visit.enter(calls, function));
        if let Some((function, index)) = &site.statement {
            let frame = function.statements[*index].rule.address(processor);
            unwind(calls, frame);
            if let Some(call) =
                calls.last_mut().filter(|call| call.frame == frame && Rc::ptr_eq(&call.function, function))
            {
                visit.pass(call, Some(*index));
            }
        }
        if site.returns {
            visit.leave(calls, StackRule::AT_CALL.address(processor));
        }
        entered.and_then(|frame| guest.memory().get(frame - 8).ok().map(Addr))
    }
}

/// Forgets the calls within this frame, which have ended without returning.
fn unwind(calls: &mut Vec<Call>, frame: Addr) {
    while calls.pop_if(|call| call.frame < frame).is_some() {}
}

impl Visit<'_> {
    /// Returns the frame if the function makes tail calls.
    fn enter(&mut self, calls: &mut Vec<Call>, function: &Rc<Function>) -> Option<Addr> {
        let routine = &function.routine;
        let frame = routine.entry_rule.address(self.processor);
        unwind(calls, frame);
        let is_same = |call: &Call| call.frame == frame && Rc::ptr_eq(&call.function, function);
        if routine.entry_repeats && calls.last().is_some_and(is_same) {
            return None;
        }
        // Only a function that has jumped here shares the frame.
        let sharing = calls.iter().rev().take_while(|call| call.frame == frame).count();
        let shared = calls.split_off(calls.len() - sharing);
        calls
            .extend(shared.into_iter().filter(|call| call.function.routine.has_tail_calls && !is_same(call)));

        let (plan, binding) = function.entry(self.points, self.view);
        let mut call =
            Call { function: function.clone(), frame, held: Vec::new(), before: Vec::new(), block: None };
        plan.read(self.processor, self.memory, &mut call.held, &mut call.before);
        (self.take)(binding.sample(&call.before, &[], self.buffer));
        calls.push(call);
        routine.has_tail_calls.then_some(frame)
    }

    fn leave(&mut self, calls: &mut Vec<Call>, frame: Addr) {
        unwind(calls, frame);
        while let Some(mut call) = calls.pop_if(|call| call.frame == frame) {
            self.pass(&mut call, None);
            let (plan, binding) = call.function.exit(self.points, self.view);
            self.now.clear();
            plan.read(self.processor, self.memory, &mut call.held, self.now);
            (self.take)(binding.sample(self.now, &call.before, self.buffer));
        }
    }

    /// The call has come to a statement, or to its end.
    fn pass(&mut self, call: &mut Call, statement: Option<usize>) {
        let function = &call.function;
        let block_of = |statement: Option<usize>| function.statements[statement?].block;
        let (left, entered) = (block_of(call.block.as_ref().map(|(from, _)| *from)), block_of(statement));
        if left == entered {
            return;
        }
        let mut now = Vec::new();
        function.plan_at(statement, self.view).read(self.processor, self.memory, &mut Vec::new(), &mut now);
        if let Some((block, (from, before))) = left.zip(call.block.take()) {
            let binding = function.passage(block, (from, statement), self.points, self.view);
            (self.take)(binding.sample(&now, &before, self.buffer));
        }
        call.block = statement.filter(|_| entered.is_some()).map(|statement| (statement, now));
    }
}

/// Memory that notes what is read of it.
struct Spy<'g> {
    view: View<'g>,
    reads: RefCell<SmallVec<[Range<Addr>; 16]>>,
}

impl Memory for Spy<'_> {
    fn read(&self, address: Addr, into: &mut [u8]) -> bool {
        let is_mapped = self.view.read(address, into);
        self.reads.borrow_mut().extend(is_mapped.then(|| span(address, into.len() as u64)));
        is_mapped
    }
}

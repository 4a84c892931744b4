//! Seeded random programs over a few variables and locks, and an interpreter for them.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use fastrand::Rng;
use racewit_format::Addr;
use racewit_search::{Actor, Gate, History, Offer, Op, Strategy, Touch, Turn};

const VARIABLES: usize = 3;
const LOCKS: usize = 2;

#[derive(Clone, Copy, Debug)]
enum Instruction {
    /// Skips the next instruction if the value is odd.
    Test(usize),
    Read(usize),
    Write(usize),
    Copy(usize, usize),
    /// Reads, and adds 0 or 1 as the scheduler pleases.
    Toss(usize),
    Lock(usize),
    TryLock(usize),
    Unlock(usize),
}

#[derive(Debug)]
pub struct Program(Vec<Vec<Instruction>>);

/// A class of schedules: each step with its outcome, and each ordered pair of steps that conflict.
pub type Class = (BTreeSet<(u32, usize, u32)>, BTreeSet<[(u32, usize); 2]>);

#[derive(Clone)]
pub struct State<'p> {
    program: &'p Program,
    memory: [u32; VARIABLES + LOCKS],
    /// Each thread's position and register.
    threads: Vec<(usize, u32)>,
    done: Vec<(u32, usize, u32, Op)>,
}

impl Program {
    pub fn generate(seed: u64) -> Program {
        let mut rng = Rng::with_seed(seed);
        let threads = rng.usize(2..=4);
        let thread = |_| {
            let mut code = Vec::new();
            while code.len() < 8 / threads {
                let (variable, lock) = (rng.usize(..VARIABLES), VARIABLES + rng.usize(..LOCKS));
                match rng.u8(..14) {
                    0..=2 => code.push(Instruction::Read(variable)),
                    3..=5 => code.push(Instruction::Write(variable)),
                    6 | 7 => code.push(Instruction::Test(variable)),
                    8 => code.push(Instruction::Copy(variable, rng.usize(..VARIABLES))),
                    9 => code.push(Instruction::Toss(variable)),
                    kind => {
                        let take =
                            if kind == 10 { Instruction::TryLock(lock) } else { Instruction::Lock(lock) };
                        code.insert(rng.usize(..=code.len()), take);
                        code.push(Instruction::Unlock(lock));
                    }
                }
            }
            code
        };
        Program((0..threads).map(thread).collect())
    }

    pub fn twice(self) -> Program {
        Program(self.0.iter().map(|code| code.repeat(2)).collect())
    }

    pub fn start(&self) -> State<'_> {
        State {
            program: self,
            memory: Default::default(),
            threads: vec![(0, 0); self.0.len()],
            done: Vec::new(),
        }
    }

    /// The final state of each execution that the strategy runs to its end.
    pub fn search(&self, strategy: &mut dyn Strategy) -> Vec<State<'_>> {
        let (mut ends, mut history) = (Vec::new(), History::default());
        while strategy.begin() {
            let mut state = self.start();
            history.clear();
            let finished = loop {
                let ops: Vec<(Actor, Op)> = state.pending().collect();
                let open = ops.iter().filter(|(_, op)| state.admits(op));
                let offers: Vec<Offer<'_>> = open.map(|(actor, op)| Offer { actor: *actor, op }).collect();
                if offers.is_empty() {
                    history.close(ops.iter().map(|(actor, op)| (*actor, op)));
                    break true;
                }
                let hash = rustc_hash::FxBuildHasher.hash_one(format!("{:?}", state.outcome()));
                let turn = Turn { offers: &offers, order: &history.order, state: Some(hash) };
                let favourite = strategy.favourite(turn.order).filter(|actor| turn.is_offered(*actor));
                let Some(actor) = strategy.choose(&turn) else { break false };
                assert_eq!(favourite.unwrap_or(actor), actor);
                let op = state.op(actor).unwrap();
                let (word, variants) = (state.word(&op), state.variants(actor));
                let step = history.step(actor, op, word, false);
                let variant = strategy.variant(step, variants);
                (history.order.steps[step].variant, history.order.steps[step].variants) = (variant, variants);
                state.execute(actor, variant);
            };
            ends.extend((finished && !strategy.is_repeat()).then_some(state));
            strategy.end(&history.order);
        }
        ends
    }
}

impl State<'_> {
    fn instruction(&self, actor: Actor) -> Option<Instruction> {
        self.program.0[actor.index()].get(self.threads[actor.index()].0).copied()
    }

    fn op(&self, actor: Actor) -> Option<Op> {
        let at = |cell: usize| Addr(4 * cell as u64);
        let instruction = self.instruction(actor)?;
        let touches = match instruction {
            Instruction::Test(cell) | Instruction::Read(cell) | Instruction::Toss(cell) => {
                vec![Touch::read(at(cell), 4)]
            }
            Instruction::Copy(from, to) => vec![Touch::read(at(from), 4), Touch::write(at(to), 4)],
            Instruction::Write(cell)
            | Instruction::Lock(cell)
            | Instruction::TryLock(cell)
            | Instruction::Unlock(cell) => {
                vec![Touch::write(at(cell), 4)]
            }
        };
        let gate = matches!(instruction, Instruction::Lock(_)).then_some(Gate::AllClear(!0));
        Some(Op { touches: touches.into(), gate, ..Op::default() })
    }

    fn pending(&self) -> impl Iterator<Item = (Actor, Op)> {
        (0..self.threads.len() as u32).filter_map(|actor| Some((Actor(actor), self.op(Actor(actor))?)))
    }

    fn word(&self, op: &Op) -> u32 {
        self.memory[op.object().unwrap().0 as usize / 4]
    }

    fn admits(&self, op: &Op) -> bool {
        op.gate.is_none_or(|gate| gate.admits(self.word(op)))
    }

    pub fn enabled(&self) -> Vec<Actor> {
        self.pending().filter(|(_, op)| self.admits(op)).map(|(actor, _)| actor).collect()
    }

    pub fn variants(&self, actor: Actor) -> u32 {
        1 + u32::from(matches!(self.instruction(actor), Some(Instruction::Toss(_))))
    }

    pub fn execute(&mut self, actor: Actor, variant: u32) {
        let (instruction, op, own) = (self.instruction(actor).unwrap(), self.op(actor).unwrap(), actor.0 + 1);
        let ((position, register), memory) = (&mut self.threads[actor.index()], &mut self.memory);
        self.done.push((actor.0, *position, variant, op));
        *position += 1;
        match instruction {
            Instruction::Test(cell) => *position += memory[cell] as usize % 2,
            Instruction::Read(cell) | Instruction::Toss(cell) => *register += memory[cell] + variant,
            Instruction::Write(cell) => memory[cell] = *register + own,
            Instruction::Copy(from, to) => memory[to] = memory[from],
            Instruction::Lock(cell) | Instruction::TryLock(cell) if memory[cell] == 0 => memory[cell] = own,
            Instruction::Unlock(cell) if memory[cell] == own => memory[cell] = 0,
            _ => *register += 1,
        }
    }

    pub fn outcome(&self) -> (Vec<u32>, Vec<(usize, u32)>) {
        (self.memory.to_vec(), self.threads.clone())
    }

    pub fn class(&self) -> Class {
        let pairs = self.done.iter().enumerate().flat_map(|(index, later)| {
            let earlier = self.done[..index].iter().filter(|earlier| earlier.3.conflicts(&later.3));
            earlier.map(|earlier| [(earlier.0, earlier.1), (later.0, later.1)])
        });
        (self.done.iter().map(|step| (step.0, step.1, step.2)).collect(), pairs.collect())
    }
}

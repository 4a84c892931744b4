//! The way from a fault in translated code back to the guest's state.

use racewit_format::Addr;

/// How to get the guest's state at `pc` back from a fault at or after `code`.
#[derive(Clone, Copy)]
pub struct Mark {
    pub code: u32,
    pub pc: Addr,
    /// The number of the register whose value is in each spill slot.
    pub spills: [Option<u8>; 3],
    /// Log entries past the context's cursor.
    pub logged: u8,
    /// A return has popped its address already.
    pub popped: bool,
    /// The access is not the guest's, but one that measures a string.
    pub measuring: bool,
}

/// In the order of their code. A large program has millions, so each is packed:
///
/// ```text
/// | popped: 1 | measuring: 1 | logged: 7 | spills, each plus one: 3 x 5 | pc: 40 |
/// ```
#[derive(Default)]
pub struct Marks {
    codes: Vec<u32>,
    rest: Vec<u64>,
}

const PC_BITS: u32 = 40;
const SPILL_SHIFTS: [u32; 3] = [40, 45, 50];
const LOGGED_SHIFT: u32 = 55;
const MEASURING_SHIFT: u32 = 62;
const POPPED_SHIFT: u32 = 63;

const _: () = assert!(crate::WINDOW.end.0 == 1 << PC_BITS);

impl Marks {
    pub fn push(&mut self, Mark { code, pc, spills, logged, popped, measuring }: Mark) {
        let spill =
            |(spill, shift): (Option<u8>, u32)| spill.map_or(0, |number| u64::from(number + 1)) << shift;
        let spills: u64 = spills.into_iter().zip(SPILL_SHIFTS).map(spill).sum();
        self.codes.push(code);
        let flags = u64::from(popped) << POPPED_SHIFT | u64::from(measuring) << MEASURING_SHIFT;
        self.rest.push(pc.0 | spills | u64::from(logged) << LOGGED_SHIFT | flags);
    }

    pub fn at(&self, code: u32) -> Mark {
        let index = self.codes.partition_point(|start| *start <= code) - 1;
        let rest = self.rest[index];
        Mark {
            code: self.codes[index],
            pc: Addr(rest % (1 << PC_BITS)),
            spills: SPILL_SHIFTS.map(|shift| ((rest >> shift) as u8 % 32).checked_sub(1)),
            logged: (rest >> LOGGED_SHIFT) as u8 % 128,
            measuring: rest >> MEASURING_SHIFT & 1 != 0,
            popped: rest >> POPPED_SHIFT != 0,
        }
    }

    pub fn len(&self) -> usize {
        self.codes.len()
    }

    pub fn truncate(&mut self, length: usize) {
        self.codes.truncate(length);
        self.rest.truncate(length);
    }
}

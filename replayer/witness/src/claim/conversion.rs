//! Converts between the live types of a claim and their [`v1`] forms.
//!
//! Every conversion names all the fields or variants of its input, so a new one does not compile until it is stored.

use racewit_detector::Link;
use racewit_format::{Outcome, Position};
use racewit_replay::instrumented_atomics::{Operation, Stub};
use racewit_replay::observe::{Action, Author, Hook, Lookout, Site, Size, Text};

use super::v1;
use crate::describe::Precedent;
use crate::output::schedule::{Parting, ResultClaim};
use crate::output::{Difference, Sign, Spot};
use crate::witness::{Claim, FreedClaim, RaceClaim, Statement};

/// Implements `From` in both directions for two enums. Each row is a stored variant, then the live one. Named
/// fields are written `stored_name: live_name`.
macro_rules! convert_enum {
    ($stored:ty = $live:ty { $(
        $stored_variant:ident $(($($element:ident),*))? $({ $($stored_field:ident: $live_field:ident),* })?
            = $live_variant:ident,
    )* }) => {
        impl From<$live> for $stored {
            fn from(value: $live) -> Self {
                type Input = $live;
                match value { $(
                    Input::$live_variant $(($($element),*))? $({ $($live_field),* })?
                        => Self::$stored_variant $(($($element.into()),*))? $({ $($stored_field: $live_field),* })?,
                )* }
            }
        }

        impl From<$stored> for $live {
            fn from(value: $stored) -> Self {
                type Input = $stored;
                match value { $(
                    Input::$stored_variant $(($($element),*))? $({ $($stored_field),* })?
                        => Self::$live_variant $(($($element.into()),*))? $({ $($live_field: $stored_field),* })?,
                )* }
            }
        }
    };
}

/// Implements `From` in both directions for two structs. Each row is `stored_name: live_name`, and optionally an
/// expression that converts the field's `value` in either direction. The default is `value.into()`.
macro_rules! convert_struct {
    ($stored:ty = $live:ty { $($stored_field:ident: $live_field:ident $(=> |$value:ident| $conversion:expr)?,)* }) => {
        impl From<$live> for $stored {
            fn from(value: $live) -> Self {
                type Input = $live;
                let Input { $($live_field),* } = value;
                Self { $($stored_field: convert_struct!(@field $live_field $($value $conversion)?)),* }
            }
        }

        impl From<$stored> for $live {
            fn from(value: $stored) -> Self {
                type Input = $stored;
                let Input { $($stored_field),* } = value;
                Self { $($live_field: convert_struct!(@field $stored_field $($value $conversion)?)),* }
            }
        }
    };
    (@field $field:ident) => { $field.into() };
    (@field $field:ident $value:ident $conversion:expr) => {{ let $value = $field; $conversion }};
}

convert_struct! { v1::WitnessMetadata = Statement {
    claim: claim,
    first_inserted_event: steered_from,
    report: report,
    assumptions: assumptions,
} }

impl From<Claim> for v1::Claim {
    fn from(claim: Claim) -> Self {
        match claim {
            Claim::Race(race) => Self::Race(Box::new((*race).into())),
            Claim::Crash => Self::Crash,
            Claim::Deadlock => Self::Deadlock,
            Claim::Freed(freed) => Self::Freed((*freed).into()),
            Claim::Panic => Self::Panic,
            Claim::Result(result) => Self::Result(Box::new((*result).into())),
        }
    }
}

impl From<v1::Claim> for Claim {
    fn from(stored: v1::Claim) -> Self {
        match stored {
            v1::Claim::Race(race) => Self::Race(Box::new((*race).into())),
            v1::Claim::Crash => Self::Crash,
            v1::Claim::Deadlock => Self::Deadlock,
            v1::Claim::Freed(freed) => Self::Freed(Box::new(freed.into())),
            v1::Claim::Panic => Self::Panic,
            v1::Claim::Result(result) => Self::Result(Box::new((*result).into())),
        }
    }
}

convert_struct! { v1::RaceClaim = RaceClaim {
    accesses: sides => |value| value.map(|(thread, site)| (thread, site.into())),
    memory: lookout,
    stack_of: stack_of,
    evidence: evidence,
    reason: reason,
    ordered_by: ordered_by => |value| value.map(Into::into),
    explored: explored,
    recorded_accesses: precedents => |value| value.into_iter().map(Into::into).collect(),
    assumed_timeouts: assumed_timeouts,
    first_inserted_event: steered_from,
    consequences: consequences,
} }

convert_struct! { v1::FreedClaim = FreedClaim {
    thread: thread,
    site: site,
    memory: lookout,
} }

impl From<Lookout> for v1::Memory {
    fn from(matcher: Lookout) -> Self {
        Self { bytes: matcher.bytes, block: matcher.block }
    }
}

impl From<v1::Memory> for Lookout {
    fn from(v1::Memory { bytes, block }: v1::Memory) -> Self {
        Self::new(bytes, block)
    }
}

convert_struct! { v1::RecordedAccess = Precedent {
    access_index: side,
    thread: thread,
    locks: locks,
} }

convert_enum! { v1::SyncObject = Link {
    Lock(address) = Lock,
    Readers(address) = Readers,
    Condition(address) = Condition,
    Semaphore(address) = Semaphore,
    Barrier(address, parity) = Barrier,
    Memory(address) = Memory,
    Relaxed(address) = Relaxed,
    Wakeup(thread) = Wakeup,
    Kernel(object) = Kernel,
    Lifetime = Lifetime,
} }

convert_struct! { v1::Site = Site {
    pc: pc,
    action: action,
    writes: writes,
    origin: author,
    caller: caller,
} }

convert_enum! { v1::Action = Action {
    Instruction { locked: locked } = Instruction,
    Hook(interceptor) = Hook,
    Send = Send,
    Receive = Receive,
    Descriptor = Descriptor,
} }

convert_enum! { v1::AccessOrigin = Author {
    User = User,
    Called = Called,
    Runtime = Runtime,
    SyncLibrary = SyncLibrary,
} }

convert_enum! { v1::Interceptor = Hook {
    Lock { shared: shared } = Lock,
    Unlock = Unlock,
    RustLock { shared: shared, tries: tries } = RustLock,
    Wait = Wait,
    Signal = Signal,
    Post = Post,
    SemaphoreWait = Take,
    BarrierInit = BarrierInit,
    Barrier = Barrier,
    Reset = Reset,
    Create = Create,
    Join = Join,
    Allocate(size) = Allocate,
    AllocateInto = AllocateInto,
    Reallocate = Reallocate,
    Free = Free,
    UsableSize = UsableSize,
    AllocatorInternal = Housekeeping,
    StringFunction(function) = Text,
    InstrumentedAtomic(stub) = Mark,
} }

convert_enum! { v1::SizeArgument = Size {
    First = First,
    Second = Second,
    Product = Product,
} }

convert_enum! { v1::StringFunction = Text {
    Copy = Copy,
    Set = Set,
    SetWide = SetWide,
    Compare { bounded: bounded, string: string, folds_case: folds_case } = Compare,
    Find { bounded: bounded, string: string } = Find,
    Scan { bounded: bounded } = Scan,
    ScanBoth = ScanBoth,
    ScanBlock = ScanBlock,
    Span { accepts: accepts } = Span,
    CopyString { bounded: bounded, appends: appends } = CopyString,
    Wide { both: both, copies: copies } = Wide,
} }

convert_struct! { v1::AtomicStub = Stub {
    operation: operation,
    size: size,
    order: order,
    by_reference: by_reference,
} }

convert_enum! { v1::AtomicOperation = Operation {
    Load = Load,
    Store = Store,
    Update = Update,
    CompareExchange = CompareExchange,
    Fence = Fence,
} }

convert_struct! { v1::ResultClaim = ResultClaim {
    difference: difference,
    execution_index: side,
    traces: traces,
    divergence: parting,
} }

convert_struct! { v1::Difference = Difference {
    subject: subject,
    variable: variable,
    detail: detail,
    values: values,
    evidence: signs => |value| value.map(Into::into),
} }

convert_enum! { v1::OutputEvidence = Sign {
    Bytes(location, bytes) = Bytes,
    End(outcome) = End,
} }

convert_struct! { v1::OutputLocation = Spot {
    thread: thread,
    position: position,
    checksum: checksum,
    in_call: in_call,
    address: address,
} }

convert_struct! { v1::Position = Position {
    branch_count: count,
    pc: pc,
} }

convert_enum! { v1::Outcome = Outcome {
    Exited(status) = Exited,
    Killed(signal) = Killed,
    Crashed(signal) = Crashed,
    Deadlocked = Deadlocked,
    Exec(stream) = Exec,
    Failed(reason) = Failed,
    Shown = Shown,
    TimedOut = TimedOut,
} }

convert_enum! { v1::DivergencePoint = Parting {
    At { event: event, next: next } = At,
    Stale { event: event } = Stale,
    OneRun = OneRun,
    TwoTraces = TwoTraces,
} }

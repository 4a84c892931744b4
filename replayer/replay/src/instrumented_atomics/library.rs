//! The stubs, as assembly. gcc calls them by libatomic's names (`-fno-inline-atomics`), and clang by
//! ThreadSanitizer's. Each does what the compiler would have done inline.

use racewit_format::MARK_SECTION;

use super::{Operation, SLOT, Stub};

/// What a program calls when it takes clang's instrumentation for ThreadSanitizer itself.
const IGNORED: &str = "__tsan_init __tsan_flush_memory __tsan_mutex_create __tsan_mutex_destroy \
    __tsan_mutex_pre_lock __tsan_mutex_post_lock __tsan_mutex_pre_unlock __tsan_mutex_post_unlock \
    __tsan_mutex_pre_signal __tsan_mutex_post_signal __tsan_mutex_pre_divert __tsan_mutex_post_divert \
    __tsan_get_current_fiber __tsan_create_fiber __tsan_destroy_fiber __tsan_switch_to_fiber \
    __tsan_set_fiber_name __tsan_ignore_thread_begin __tsan_ignore_thread_end __tsan_atomic_signal_fence \
    AnnotateBenignRace AnnotateBenignRaceSized AnnotateIgnoreReadsBegin AnnotateIgnoreReadsEnd \
    AnnotateIgnoreWritesBegin AnnotateIgnoreWritesEnd AnnotateIgnoreSyncBegin AnnotateIgnoreSyncEnd \
    AnnotateRWLockCreate AnnotateRWLockCreateStatic AnnotateRWLockDestroy AnnotateRWLockAcquired \
    AnnotateRWLockReleased AnnotateThreadName AnnotateNewMemory AnnotateEnableRaceDetection";

/// The annotations that stand in for fences, which ThreadSanitizer lacks, with the fence's order.
const ANNOTATED_FENCES: [(&str, u8); 2] =
    [("__tsan_acquire AnnotateHappensAfter", 2), ("__tsan_release AnnotateHappensBefore", 3)];

/// For each size, the names of RAX, RCX, RDX and RSI.
const REGISTERS: [(u8, [&str; 4]); 4] = [
    (1, ["%al", "%cl", "%dl", "%sil"]),
    (2, ["%ax", "%cx", "%dx", "%si"]),
    (4, ["%eax", "%ecx", "%edx", "%esi"]),
    (8, ["%rax", "%rcx", "%rdx", "%rsi"]),
];

/// The updates that x86 has no fetching instruction for, and the instruction that computes each.
const BITWISE: [(&str, &str); 4] = [("and", "and"), ("or", "or"), ("xor", "xor"), ("nand", "and")];

const SAVE_RBX: &str = "mov %rbx, %r11; .cfi_register %rbx, %r11";
const RESTORE_RBX: &str = "mov %r11, %rbx; .cfi_restore %rbx";

/// The source of the object file that `racewit cc` links into each executable and shared library.
pub fn assembly() -> String {
    let mut text = format!(
        ".file \"racewit-marks\"\n.section .note.GNU-stack,\"\",@progbits\n\
         .section {MARK_SECTION},\"ax\",@progbits\n.balign {SLOT}\n.Lslots:\n"
    );
    let fence = Stub { operation: Operation::Fence, size: 0, order: 0, by_reference: false };
    let fence = ("__tsan_atomic_thread_fence".into(), fence, "cmp $5, %dil; jb 1f; mfence; 1:".into());
    let stubs = REGISTERS.into_iter().flat_map(|(size, names)| narrow(size, names)).chain(wide());
    for (index, (names, stub, code)) in stubs.chain([fence]).enumerate() {
        let description: Vec<String> = stub.description().iter().map(u8::to_string).collect();
        let offset = (index + 1) * SLOT - description.len();
        text += &function(&names, &code);
        text += &format!(".org .Lslots + {offset}, 0xcc\n.byte {}\n", description.join(","));
    }
    for (names, order) in ANNOTATED_FENCES {
        text += &function(names, &format!("mov ${order}, %edi; jmp __tsan_atomic_thread_fence"));
    }
    text + &function(IGNORED, "xor %eax, %eax")
}

/// The symbols are hidden, so that a call needs no PLT, and give way to the program's own.
fn function(names: &str, code: &str) -> String {
    let each = |line: fn(&str) -> String| names.split_whitespace().map(line).collect::<String>();
    each(|name| format!(".weak {name}\n.hidden {name}\n.type {name}, @function\n{name}:\n"))
        + &format!(".cfi_startproc\n{code}\nret\n.cfi_endproc\n")
        + &each(|name| format!(".size {name}, . - {name}\n"))
}

fn narrow(size: u8, [a, c, d, si]: [&str; 4]) -> Vec<(String, Stub, String)> {
    use Operation::*;
    let bits = 8 * size;
    let stub = |operation, order| Stub { operation, size, order, by_reference: false };
    let both = |name: &str| format!("__atomic_{name}_{size} __tsan_atomic{bits}_{name}");
    let widen = |source: &str| match size {
        1 => format!("movzbl {source}, %eax"),
        2 => format!("movzwl {source}, %eax"),
        _ => format!("mov {source}, {a}"),
    };
    let (load, old) = (widen("(%rdi)"), widen(si));
    let mut stubs = vec![
        (both("load"), stub(Load, 1), load.clone()),
        (
            both("store"),
            stub(Store, 2),
            format!("cmp $5, %dl; jae 1f; mov {si}, (%rdi); ret; 1: xchg {si}, (%rdi)"),
        ),
        (both("exchange"), stub(Update, 2), format!("xchg {si}, (%rdi); {old}")),
        (both("fetch_add"), stub(Update, 2), format!("lock xadd {si}, (%rdi); {old}")),
        (both("fetch_sub"), stub(Update, 2), format!("neg %rsi; lock xadd {si}, (%rdi); {old}")),
        (
            format!("__tsan_atomic{bits}_compare_exchange_val"),
            stub(CompareExchange, 3),
            format!("{old}; lock cmpxchg {d}, (%rdi)"),
        ),
        (
            format!("__atomic_compare_exchange_{size}"),
            Stub { by_reference: true, ..stub(CompareExchange, 3) },
            format!(
                "mov (%rsi), {a}; lock cmpxchg {d}, (%rdi); je 1f; mov {a}, (%rsi); 1: sete %al; movzbl %al, %eax"
            ),
        ),
    ];
    stubs.extend(BITWISE.map(|(name, instruction)| {
        let invert = if name == "nand" { "not %rcx" } else { "" };
        let code = format!(
            "{load}; 1: mov %rax, %rcx; {instruction} %rsi, %rcx; {invert}; lock cmpxchg {c}, (%rdi); jne 1b"
        );
        (both(&format!("fetch_{name}")), stub(Update, 2), code)
    }));
    stubs
}

/// Sixteen bytes, for clang. gcc leaves them to libatomic, where the processor's own instructions
/// make them acquire and release. An aligned vector move is atomic on processors that have AVX.
fn wide() -> Vec<(String, Stub, String)> {
    use Operation::*;
    let stub = |name: &str, operation, order, code: &str| {
        (
            format!("__tsan_atomic128_{name}"),
            Stub { operation, size: 16, order, by_reference: false },
            code.to_owned(),
        )
    };
    let load = "movdqa (%rdi), %xmm0; movq %xmm0, %rax; psrldq $8, %xmm0; movq %xmm0, %rdx";
    let store = "movq %rsi, %xmm0; movq %rdx, %xmm1; punpcklqdq %xmm1, %xmm0; movdqa %xmm0, (%rdi)";
    let exchange =
        format!("{SAVE_RBX}; mov %rsi, %rax; mov %rcx, %rbx; mov %r8, %rcx; lock cmpxchg16b (%rdi)");
    let update = |name: &str, low: &str, high: &str| {
        let invert = if name == "fetch_nand" { "not %rbx; not %rcx" } else { "" };
        let code = format!(
            "{SAVE_RBX}; mov %rdx, %r8; {load}; 1: mov %rax, %rbx; mov %rdx, %rcx; {low} %rsi, %rbx; \
             {high} %r8, %rcx; {invert}; lock cmpxchg16b (%rdi); jne 1b; {RESTORE_RBX}"
        );
        stub(name, Update, 3, &code)
    };
    let mut stubs = vec![
        stub("load", Load, 1, load),
        stub("store", Store, 3, &format!("{store}; cmp $5, %cl; jb 1f; mfence; 1:")),
        stub("compare_exchange_val", CompareExchange, 5, &format!("{exchange}; {RESTORE_RBX}")),
        update("exchange", "mov", "mov"),
        update("fetch_add", "add", "adc"),
        update("fetch_sub", "sub", "sbb"),
    ];
    stubs.extend(
        BITWISE.map(|(name, instruction)| update(&format!("fetch_{name}"), instruction, instruction)),
    );
    stubs
}

//! Evaluates the conditions of `#if` directives in three-valued logic.
//!
//! Debug info does not record the compiler's command line, so a macro that no stored file defines may or may
//! not have been defined. Values are intervals, because some predefined macros are known only by a bound.

use std::ops::RangeInclusive;

use super::lexer::{Kind, Token, partner};
use super::{Context, SourceFile};
use crate::dwarf::Unit;
use crate::origin::is_listed;

/// Limit on macros that depend on other macros, and on the nesting of one expression.
const MAX_DEPTH: usize = 24;
/// Limit on the operands that one evaluation may visit. Conditions can depend on each other exponentially.
const MAX_OPERAND_COUNT: usize = 5000;

/// Macros that gcc and clang define as 1 for x86-64 Linux.
const TARGET_MACROS: &str = "__linux__ __linux __gnu_linux__ __unix__ __unix __x86_64__ __x86_64 __amd64__ \
    __amd64 __LP64__ _LP64 __ELF__ __STDC__ __SSE__ __SSE2__ __GCC_HAVE_SYNC_COMPARE_AND_SWAP_1 \
    __GCC_HAVE_SYNC_COMPARE_AND_SWAP_2 __GCC_HAVE_SYNC_COMPARE_AND_SWAP_4 __GCC_HAVE_SYNC_COMPARE_AND_SWAP_8";
/// Macros that only other compilers, systems and processors define.
const FOREIGN_MACROS: &str = "_MSC_VER _WIN32 _WIN64 WIN32 __WIN32__ __MINGW32__ __MINGW64__ __CYGWIN__ \
    _M_IX86 _M_X64 _M_AMD64 _M_ARM _M_ARM64 __APPLE__ __MACH__ __FreeBSD__ __NetBSD__ __OpenBSD__ __DragonFly__ \
    __sun __sun__ __SUNPRO_C __SUNPRO_CC _AIX __hpux __MVS__ __HAIKU__ __QNX__ __ANDROID__ __EMSCRIPTEN__ \
    __wasm__ __i386__ __i386 __arm__ __aarch64__ __powerpc__ __powerpc64__ __ppc__ __PPC__ __sparc__ __sparc \
    __mips__ __riscv __s390__ __s390x__ __ia64__ __alpha__ __loongarch__ __INTEL_COMPILER __IBMC__ __xlC__ \
    __TINYC__ __BORLANDC__ __WATCOMC__ __CHECKER__ __COVERITY__ __clang_analyzer__ __STDC_NO_ATOMICS__ \
    __ASSEMBLER__";

type Value = RangeInclusive<i64>;
const ANY_VALUE: Value = i64::MIN..=i64::MAX;

/// What a unit's debug info tells of the macros that its compiler predefined.
#[derive(Clone, Default)]
pub struct Compiler {
    is_clang: bool,
    is_cpp: bool,
    /// The values of `__GNUC__` and `__GNUC_MINOR__`.
    gcc_version: Option<[i64; 2]>,
    /// A lower bound of `__STDC_VERSION__` or `__cplusplus`.
    min_standard_version: i64,
}

impl Compiler {
    pub fn from_unit(unit: &Unit) -> Compiler {
        // For example `GNU C17 12.2.0 -mtune=generic`.
        let producer = unit.get_producer().unwrap_or_default();
        let mut words = producer.split(' ').skip(1);
        let (dialect, version) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let mut numbers = version.split('.').map_while(|number| number.parse().ok());
        let is_clang = unit.is_from_llvm();
        let standard = if is_clang { unit.get_language_name() } else { dialect };
        let is_modern =
            ["11", "14", "17", "20", "23", "26", "2X"].iter().any(|year| standard.ends_with(year));
        Compiler {
            is_clang,
            is_cpp: unit.is_cpp(),
            gcc_version: if is_clang {
                Some([4, 2])
            } else {
                numbers.next().zip(numbers.next()).map(Into::into)
            },
            min_standard_version: match (is_modern, unit.is_cpp()) {
                (true, true) => 201103,
                (true, false) => 201112,
                (false, _) => 0,
            },
        }
    }

    /// Returns whether the compiler defines `name`, and its value, if that is known.
    fn find_predefined(&self, name: &str) -> Option<(bool, Value)> {
        let get_version =
            |index: usize| self.gcc_version.map_or(0..=i64::MAX, |parts| parts[index]..=parts[index]);
        let (is_defined, value) = match name {
            "__GNUC__" => (true, get_version(0)),
            "__GNUC_MINOR__" => (true, get_version(1)),
            "__GNUC_PATCHLEVEL__" => (true, 0..=99),
            "__clang__" | "__llvm__" => (self.is_clang, 1..=1),
            "__cplusplus" => (self.is_cpp, self.min_standard_version.max(1)..=i64::MAX),
            "__STDC_VERSION__" if self.is_cpp || self.min_standard_version > 0 => {
                (!self.is_cpp, self.min_standard_version..=i64::MAX)
            }
            "__has_builtin" | "__has_include" | "__has_attribute" => (true, ANY_VALUE),
            _ if is_listed("__ATOMIC_RELAXED __ATOMIC_ACQUIRE __ATOMIC_RELEASE __ATOMIC_SEQ_CST", name) => {
                (true, 0..=5)
            }
            _ if is_listed(TARGET_MACROS, name) => (true, 1..=1),
            _ if is_listed(FOREIGN_MACROS, name) => (false, 0..=0),
            _ => return None,
        };
        Some((is_defined, if is_defined { value } else { 0..=0 }))
    }
}

impl Context {
    /// Returns whether the compiler took `branch` of `file`, or `None` if that is unknown.
    pub(super) fn evaluate_branch(&self, file: &SourceFile, branch: Option<usize>) -> Option<bool> {
        Evaluator { context: self, depth: 0, operand_count: 0 }.evaluate_branch(file, branch)
    }
}

struct Evaluator<'a> {
    context: &'a Context,
    depth: usize,
    operand_count: usize,
}

/// The unread tokens of a condition, and the file and byte offset of its directive.
struct Cursor<'a> {
    tokens: &'a [Token<'a>],
    file: &'a SourceFile,
    offset: u32,
}

impl Evaluator<'_> {
    fn evaluate_branch(&mut self, file: &SourceFile, branch: Option<usize>) -> Option<bool> {
        let mut result = Some(true);
        for branch in file.directives().list_enclosing(branch) {
            let tokens: Vec<_> = branch.condition.iter().map(|lexeme| lexeme.token(file.text())).collect();
            let offset = tokens.first().map_or(0, |token| token.span.start);
            let holds = match &tokens[..] {
                [name, ..] if branch.tests_definition => self.is_defined(&name.text, file, offset),
                tokens => to_truth(&self.evaluate_all(Cursor { tokens, file, offset })),
            };
            match holds {
                Some(holds) if holds == branch.is_negated => return Some(false),
                Some(_) => {}
                None => result = None,
            }
        }
        result
    }

    fn evaluate_all(&mut self, mut cursor: Cursor) -> Value {
        self.evaluate_binary(&mut cursor, 0).filter(|_| cursor.tokens.is_empty()).unwrap_or(ANY_VALUE)
    }

    /// Precedence climbing. Returns `None` for syntax that is not supported.
    fn evaluate_binary(&mut self, cursor: &mut Cursor, min_precedence: u8) -> Option<Value> {
        let mut left = self.with_limits(|evaluator| evaluator.evaluate_operand(cursor))?;
        while let Some((operator, rest)) = cursor.tokens.split_first() {
            let precedence = match &*operator.text {
                "||" => 1,
                "&&" => 2,
                "==" | "!=" => 3,
                "<" | ">" | "<=" | ">=" => 4,
                "+" | "-" => 5,
                "*" => 6,
                _ => return None,
            };
            if precedence <= min_precedence {
                break;
            }
            cursor.tokens = rest;
            left = apply_operator(&operator.text, &left, &self.evaluate_binary(cursor, precedence)?);
        }
        Some(left)
    }

    fn with_limits<T>(&mut self, evaluate: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.operand_count += 1;
        self.depth += 1;
        let result =
            (self.depth < MAX_DEPTH && self.operand_count < MAX_OPERAND_COUNT).then(|| evaluate(self));
        self.depth -= 1;
        result?
    }

    fn evaluate_operand(&mut self, cursor: &mut Cursor) -> Option<Value> {
        let tokens = cursor.tokens;
        let first = tokens.first()?;
        if first.is("!") {
            cursor.tokens = &tokens[1..];
            let operand = self.with_limits(|evaluator| evaluator.evaluate_operand(cursor))?;
            return Some(from_truth(to_truth(&operand).map(|holds| !holds)));
        }
        let is_call = first.is_word() && tokens.get(1).is_some_and(|next| next.is("("));
        let last = match &*first.text {
            "(" => partner(tokens, 0)?,
            _ if is_call => partner(tokens, 1)?,
            "defined" => 1,
            _ => 0,
        };
        cursor.tokens = tokens.get(last + 1..)?;
        let argument = &tokens.get(1 + usize::from(is_call)).unwrap_or(first).text;
        Some(match &*first.text {
            "(" => self.evaluate_all(Cursor { tokens: &tokens[1..last], ..*cursor }),
            "defined" => from_truth(self.is_defined(argument, cursor.file, cursor.offset)),
            "__has_builtin" if argument.starts_with("__atomic_") || argument.starts_with("__sync_") => 1..=1,
            _ if is_call => ANY_VALUE,
            digits if first.kind == Kind::Literal => {
                digits.trim_end_matches(['u', 'U', 'l', 'L']).parse().map_or(ANY_VALUE, |value| value..=value)
            }
            name if first.is_word() => self.evaluate_macro(name, cursor),
            _ => return None,
        })
    }

    fn is_defined(&mut self, name: &str, file: &SourceFile, offset: u32) -> Option<bool> {
        if let Some((is_defined, _)) = self.context.compiler.find_predefined(name) {
            return Some(is_defined);
        }
        self.find_certain_body(name, file, offset).map(|_| true)
    }

    fn evaluate_macro(&mut self, name: &str, cursor: &Cursor) -> Value {
        if let Some((_, value)) = self.context.compiler.find_predefined(name) {
            return value;
        }
        let Some((file, index)) = self.find_certain_body(name, cursor.file, cursor.offset) else {
            return ANY_VALUE;
        };
        let definition = &file.directives().find_definitions(name)[index];
        let tokens = definition.get_body_tokens(file.text());
        self.evaluate_all(Cursor { tokens: &tokens, ..*cursor })
    }

    /// Returns the file and the index of the definition of `name` that is certainly in effect at `offset` of
    /// `file`. The order of different files is not known, and is ignored.
    fn find_certain_body(
        &mut self,
        name: &str,
        file: &SourceFile,
        offset: u32,
    ) -> Option<(std::rc::Rc<SourceFile>, usize)> {
        self.with_limits(|evaluator| {
            let mut found = None;
            for included in &evaluator.context.files {
                let directives = included.file.directives();
                let precedes = |other: u32| other < offset || !std::ptr::eq(&*included.file, file);
                if directives
                    .find_undefinitions(name)
                    .iter()
                    .any(|undefinition| precedes(undefinition.offset))
                {
                    return None;
                }
                for (index, definition) in directives.find_definitions(name).iter().enumerate() {
                    if !precedes(definition.offset) {
                        break;
                    }
                    if included.is_certain
                        && evaluator.evaluate_branch(&included.file, definition.branch) == Some(true)
                    {
                        found = Some((included.file.clone(), index));
                    }
                }
            }
            found
        })
    }
}

fn to_truth(value: &Value) -> Option<bool> {
    if value.contains(&0) { (*value == (0..=0)).then_some(false) } else { Some(true) }
}

fn from_truth(truth: Option<bool>) -> Value {
    truth.map_or(0..=1, |holds| holds.into()..=holds.into())
}

fn apply_operator(operator: &str, left: &Value, right: &Value) -> Value {
    let is_less = |left: &Value, right: &Value| {
        if left.end() < right.start() { Some(true) } else { (left.start() >= right.end()).then_some(false) }
    };
    let negate = |truth: Option<bool>| truth.map(|holds| !holds);
    let either = |truths: [Option<bool>; 2]| {
        if truths.contains(&Some(true)) { Some(true) } else { truths[0].and(truths[1]) }
    };
    let differs = || either([is_less(left, right), is_less(right, left)]);
    let combine = |operation: fn(i64, i64) -> i64| {
        let corners =
            [left.start(), left.end()].map(|&a| [right.start(), right.end()].map(|&b| operation(a, b)));
        let corners = corners.as_flattened().iter().copied();
        corners.clone().min().unwrap_or(i64::MIN)..=corners.max().unwrap_or(i64::MAX)
    };
    from_truth(match operator {
        "||" => either([to_truth(left), to_truth(right)]),
        "&&" => negate(either([negate(to_truth(left)), negate(to_truth(right))])),
        "==" => negate(differs()),
        "!=" => differs(),
        "<" => is_less(left, right),
        ">" => is_less(right, left),
        "<=" => negate(is_less(right, left)),
        ">=" => negate(is_less(left, right)),
        "+" => return combine(i64::saturating_add),
        "-" => return combine(i64::saturating_sub),
        _ => return combine(i64::saturating_mul),
    })
}

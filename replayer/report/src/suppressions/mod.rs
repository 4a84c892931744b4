//! ThreadSanitizer's suppression files, read and matched as its runtime does.

mod options;

use std::io;
use std::path::{Path, PathBuf};

use racewit_findings::{Finding, Frame, Kind, Location, Pardons, Pattern, Report, Verdict};

use crate::{printable, saved};
pub use options::path_from_tsan_options;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the suppression file {}: {cause}; check --suppressions and TSAN_OPTIONS", printable(&path.to_string_lossy()))]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "{}:{line}: `{}` is not a suppression; expected TYPE:PATTERN, where TYPE is one of {}",
        printable(&path.to_string_lossy()),
        printable(text),
        TYPES.map(|(name, _)| name).join(", ")
    )]
    BadLine { path: PathBuf, line: usize, text: String },
}

#[derive(Clone, Copy, Debug)]
enum Type {
    Race,
    RaceTop,
    Deadlock,
    CalledFromLib,
    /// Names a kind of report that only ThreadSanitizer makes.
    Foreign,
}

const TYPES: [(&str, Type); 7] = [
    ("race", Type::Race),
    ("race_top", Type::RaceTop),
    ("deadlock", Type::Deadlock),
    ("called_from_lib", Type::CalledFromLib),
    ("mutex", Type::Foreign),
    ("thread", Type::Foreign),
    ("signal", Type::Foreign),
];

/// Enough of a bad line to recognise it, should the file be something else altogether.
const QUOTED_CHARACTERS: usize = 80;

#[derive(Clone, Debug, Default)]
pub struct Suppressions {
    rules: Vec<Rule>,
}

impl Suppressions {
    pub fn load(path: &Path) -> Result<Suppressions, Error> {
        let text = saved::text(path).map_err(|cause| Error::Unreadable { path: path.to_owned(), cause })?;
        let rules = text
            .lines()
            .map(str::trim_ascii)
            .enumerate()
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            .map(|(index, line)| {
                Rule::parse(line).ok_or_else(|| Error::BadLine {
                    path: path.to_owned(),
                    line: index + 1,
                    text: line.chars().take(QUOTED_CHARACTERS).collect(),
                })
            })
            .collect::<Result<_, _>>()?;
        Ok(Suppressions { rules })
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn pardons(&self) -> Pardons {
        let on_any_frame = self.rules.iter().filter(|rule| matches!(rule.kind, Type::Race));
        Pardons(on_any_frame.map(|rule| rule.pattern.clone()).collect())
    }

    /// The first line that matches the finding.
    pub fn matching(&self, finding: &Finding) -> Option<&str> {
        self.rules.iter().find(|rule| rule.matches(finding)).map(|rule| rule.line.as_str())
    }

    /// Marks the findings that a rule matches, and lists the rules that matched none.
    pub fn apply(&self, report: &mut Report) {
        report.unused_suppressions.clear();
        for rule in &self.rules {
            let mut used = false;
            // An ordered candidate is not reported anyway, so it is no reason to keep a rule.
            for finding in report.findings.iter_mut().filter(|finding| finding.verdict != Verdict::Ordered) {
                if rule.matches(finding) {
                    finding.suppressed = true;
                    used = true;
                }
            }
            if !used {
                report.unused_suppressions.push(rule.line.clone());
            }
        }
    }
}

#[derive(Clone, Debug)]
struct Rule {
    line: String,
    kind: Type,
    pattern: Pattern,
}

impl Rule {
    fn parse(line: &str) -> Option<Rule> {
        let (name, pattern) = line.split_once(':')?;
        let &(_, kind) = TYPES.iter().find(|(known, _)| *known == name)?;
        Some(Rule { line: line.to_owned(), kind, pattern: Pattern::new(pattern) })
    }

    /// As in ThreadSanitizer, the stacks that started a thread or allocated a block do not count.
    fn matches(&self, finding: &Finding) -> bool {
        let mut stacks = finding.accesses.iter().map(|access| access.stack.as_slice());
        let names = |frame: &Frame| self.pattern.matches_frame(frame);
        match (self.kind, finding.kind) {
            (Type::Race, Kind::DataRace) => stacks.flatten().any(names) || self.names_global(finding),
            (Type::RaceTop, Kind::DataRace) => stacks.filter_map(<[Frame]>::first).any(names),
            (Type::Deadlock, Kind::Deadlock) => stacks.flatten().any(names),
            (Type::CalledFromLib, Kind::DataRace) => stacks.any(|stack| self.names_acting_library(stack)),
            _ => false,
        }
    }

    fn names_global(&self, finding: &Finding) -> bool {
        matches!(&finding.location, Some(Location::Global { symbol, module })
            if self.pattern.matches_symbol(symbol) || self.pattern.matches(module))
    }

    /// Whether the library made the access, itself or through the runtime, and not in a callback.
    fn names_acting_library(&self, stack: &[Frame]) -> bool {
        let runtime = stack.iter().take_while(|frame| frame.system).count();
        stack.iter().take(runtime + 1).any(|frame| self.pattern.matches(&frame.module))
    }
}

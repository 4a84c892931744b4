//! The preprocessor directives of one file, each with the conditional branch that holds it.

use rustc_hash::FxHashMap;

use super::includes::Include;
use super::lexer::Lexeme;
use super::macros::Macro;

/// One test that must succeed for a region to be compiled. The region of an `#elif` lies within the negations
/// of the preceding tests.
#[derive(Clone)]
pub struct Branch {
    pub condition: Vec<Lexeme>,
    /// The condition is the name of a macro, as in `#ifdef`.
    pub tests_definition: bool,
    pub is_negated: bool,
    /// The index of the enclosing branch.
    parent: Option<usize>,
}

pub struct Undefinition {
    pub offset: u32,
    pub branch: Option<usize>,
}

#[derive(Default)]
pub struct Directives {
    branches: Vec<Branch>,
    /// In order of offset.
    definitions: FxHashMap<String, Vec<Macro>>,
    undefinitions: FxHashMap<String, Vec<Undefinition>>,
    includes: Vec<(Include, Option<usize>)>,
}

impl Directives {
    /// Each of `lines` holds the tokens of one directive after its `#`, of which there is at least one.
    pub fn parse(lines: &[Vec<Lexeme>], source: &str) -> Directives {
        let mut result = Directives::default();
        let mut current: Option<usize> = None;
        // For each open `#if`, the branch that encloses it, and whether it is the include guard.
        let mut open_groups: Vec<(Option<usize>, bool)> = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            let (keyword, operands, offset) = (line[0].text(source), &line[1..], line[0].start);
            let name = operands.first().map(|name| name.text(source).to_owned());
            match (keyword, name) {
                ("if" | "ifdef" | "ifndef", _) => {
                    let is_guard = open_groups.is_empty() && is_include_guard(&lines[index..], source);
                    open_groups.push((current, is_guard));
                    if !is_guard {
                        current = result.add_test(keyword, operands, current);
                    }
                }
                ("elif" | "elifdef" | "elifndef" | "else", _) => {
                    let previous =
                        current.filter(|_| open_groups.last().is_some_and(|(_, is_guard)| !is_guard));
                    if let Some(previous) = previous.map(|index| result.branches[index].clone()) {
                        current = result.add_branch(Branch { is_negated: !previous.is_negated, ..previous });
                    }
                    if keyword != "else" {
                        current = result.add_test(keyword, operands, current);
                    }
                }
                ("endif", _) => current = open_groups.pop().and_then(|(outer, _)| outer),
                ("define", Some(name)) => {
                    result.definitions.entry(name).or_default().push(Macro::new(operands, source, current));
                }
                ("undef", Some(name)) => {
                    result
                        .undefinitions
                        .entry(name)
                        .or_default()
                        .push(Undefinition { offset, branch: current });
                }
                ("include", Some(_)) => {
                    let include = Include::parse(&source.as_bytes()[operands[0].start as usize..]);
                    result.includes.extend(include.map(|include| (include, current)));
                }
                _ => {}
            }
        }
        result
    }

    fn add_test(&mut self, keyword: &str, condition: &[Lexeme], parent: Option<usize>) -> Option<usize> {
        let (tests_definition, is_negated) = (keyword.ends_with("def"), keyword.ends_with("ndef"));
        self.add_branch(Branch { condition: condition.to_vec(), tests_definition, is_negated, parent })
    }

    fn add_branch(&mut self, branch: Branch) -> Option<usize> {
        self.branches.push(branch);
        Some(self.branches.len() - 1)
    }

    /// Returns the branch at `index` and those that enclose it, innermost first.
    pub fn list_enclosing(&self, index: Option<usize>) -> impl Iterator<Item = &Branch> {
        std::iter::successors(index, |&index| self.branches[index].parent).map(|index| &self.branches[index])
    }

    pub fn find_definitions(&self, name: &str) -> &[Macro] {
        self.definitions.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn find_undefinitions(&self, name: &str) -> &[Undefinition] {
        self.undefinitions.get(name).map_or(&[], Vec::as_slice)
    }

    /// Returns each `#include` with its branch.
    pub fn list_includes(&self) -> &[(Include, Option<usize>)] {
        &self.includes
    }
}

/// Whether `lines` start with `#ifndef NAME` or `#if !defined(NAME)`, then `#define NAME` or `#define NAME 1`,
/// and then anything but `#endif`, which would make it the default of an option.
fn is_include_guard(lines: &[Vec<Lexeme>], source: &str) -> bool {
    let get_words = |index: usize| {
        let words = lines.get(index).into_iter().flatten().map(|lexeme| lexeme.text(source));
        words.filter(|word| !matches!(*word, "(" | ")")).collect::<Vec<_>>()
    };
    matches!(
        (&get_words(0)[..], &get_words(1)[..]),
        (["ifndef", tested] | ["if", "!", "defined", tested], ["define", defined] | ["define", defined, "1"])
            if tested == defined && get_words(2) != ["endif"]
    )
}

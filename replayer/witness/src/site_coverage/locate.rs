//! Finds the code that stands for a site in a build whose source may have changed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use racewit_findings::{Frame, Spot, Standing};
use racewit_format::Addr;
use racewit_replay::replay::Replay;
use racewit_replay::trace_files::Library;
use racewit_symbols::{Outline, Start, Statement};

use super::{CoverageQuery, Key, Target};
use crate::finding_id;

/// A source file of the module.
struct File {
    path: Rc<Path>,
    outline: Option<Rc<Outline>>,
    starts: Vec<Start>,
}

/// Code that stands for a target or a caller.
pub(super) struct SiteCode {
    pub key: Key,
    pub standing: Standing,
    pub has_source: bool,
    pub addresses: Vec<Addr>,
}

/// Returns the code of every target and caller that the module at `within` has.
pub(super) fn find_site_code(replay: &Replay<'_>, within: Addr, queries: &[CoverageQuery]) -> Vec<SiteCode> {
    let (mut targets, mut callers) = (Vec::new(), Vec::new());
    for (query_index, query) in queries.iter().enumerate() {
        for (index, target) in query.targets.iter().enumerate() {
            targets.push((
                (query_index, index),
                query.word.as_deref(),
                target,
                homes(replay.library, target),
            ));
        }
        for (index, caller) in (query.targets.len()..).zip(&query.callers) {
            let file_name = caller.file.as_ref().and_then(|file| Path::new(file).file_name());
            callers.extend(file_name.map(|file_name| ((query_index, index), file_name, caller)));
        }
    }
    let target_files = targets.iter().flat_map(|(.., homes)| homes).filter_map(|home| home.file_name());
    let names: HashSet<&OsStr> =
        target_files.chain(callers.iter().map(|(_, file_name, _)| *file_name)).collect();
    let starts =
        replay.space.starts(within, |path| path.file_name().is_some_and(|name| names.contains(name)));
    let file = |(path, starts): (Rc<Path>, _)| File { outline: replay.library.outline(&path), path, starts };
    let files: Vec<File> = starts.into_iter().map(file).collect();

    let mut found = Vec::new();
    for (key, word, target, homes) in &targets {
        if target.site.spot == Spot::Function {
            let addresses = entries(replay, within, target);
            found.push(SiteCode { key: *key, standing: Standing::Function, has_source: false, addresses });
        }
        for file in files.iter().filter(|file| homes.iter().any(|home| file.path.ends_with(home))) {
            let (standing, addresses) = match (&file.outline, &target.site.spot) {
                (Some(outline), Spot::Text { .. }) => file.by_text(outline, target, *word),
                _ => (Standing::Function, file.by_function(replay, target)),
            };
            let moved =
                if file.path.ends_with(&target.site.file) { Standing::Unchanged } else { Standing::Edited };
            let has_source = file.outline.is_some();
            found.push(SiteCode { key: *key, standing: standing.max(moved), has_source, addresses });
        }
    }
    for (key, file_name, caller) in callers {
        for file in files.iter().filter(|file| file.path.file_name() == Some(file_name)) {
            let addresses = file.find_call(replay, caller).unwrap_or_default();
            found.push(SiteCode { key, standing: Standing::Unchanged, has_source: true, addresses });
        }
    }
    found.retain(|code| !code.addresses.is_empty());
    found
}

/// The site's file or, if the build has none of that name, those that have its function.
fn homes<'a>(library: &'a Library, Target { site, .. }: &'a Target) -> Vec<&'a Path> {
    let mut homes = vec![Path::new(&site.file)];
    if matches!(site.spot, Spot::Text { .. })
        && !library.companion_paths().any(|path| path.ends_with(&site.file))
    {
        let has_function =
            |outline: Rc<Outline>| outline.statements().iter().any(|it| it.function == site.function);
        let others = library.companion_paths().filter(|path| path.extension() == homes[0].extension());
        let others: Vec<&Path> =
            others.filter(|path| library.outline(path).is_some_and(has_function)).collect();
        homes.extend(others);
    }
    homes
}

fn entries(replay: &Replay<'_>, within: Addr, target: &Target) -> Vec<Addr> {
    replay.space.entries(within, |name| finding_id::without_arguments(name) == target.symbol)
}

impl File {
    /// Statements without code do not count: a fix may have left the old one in an `#else`.
    fn by_text(
        &self,
        outline: &Outline,
        Target { site, .. }: &Target,
        word: Option<&str>,
    ) -> (Standing, Vec<Addr>) {
        let Spot::Text { text, twins, copies, guard } = &site.spot else { return Default::default() };
        let has_code = |statement: &&Statement| !self.code(statement, 0).is_empty();
        let own = || outline.statements().iter().filter(|it| it.function == site.function).filter(has_code);
        let code = |statements: Vec<(&Statement, usize)>| -> Vec<Addr> {
            statements.into_iter().flat_map(|(statement, guard)| self.code(statement, guard)).collect()
        };

        let same = own().find(|it| (&it.text, it.twins, it.copies) == (text, *twins, *copies));
        if let Some(statement) = same {
            return (Standing::Unchanged, self.code(statement, *guard));
        }
        let tokens: HashSet<&str> = text.split(' ').collect();
        let likeness =
            |it: &Statement| it.text.split(' ').collect::<HashSet<_>>().intersection(&tokens).count();
        let naming = || own().filter_map(|it| Some((it, it.guard(it.column_of(word?)?))));
        if let Some(best) = naming().map(|(it, _)| likeness(it)).max() {
            return (Standing::Edited, code(naming().filter(|(it, _)| likeness(it) == best).collect()));
        }
        let equal: Vec<_> =
            outline.statements().iter().filter(|it| it.text == *text).filter(has_code).collect();
        match equal[..] {
            [moved] if own().next().is_none() => (Standing::Edited, self.code(moved, *guard)),
            _ => (Standing::Function, code(own().map(|it| (it, 0)).collect())),
        }
    }

    /// Where the statement's code begins, after so many tokens of condition.
    fn code(&self, statement: &Statement, guard: usize) -> Vec<Addr> {
        let from = self.starts.partition_point(|start| start.line < statement.line);
        let on_line = || self.starts[from..].iter().take_while(|start| start.line == statement.line);
        let within = |columns: Range<u32>| {
            on_line().filter(move |start| start.column == 0 || columns.contains(&start.column))
        };
        let mut starts: Vec<&Start> = within(statement.columns_after(guard)).collect();
        if starts.is_empty() {
            starts.extend(within(statement.columns.clone()));
        }
        let any_certain = starts.iter().any(|start| start.is_certain);
        starts.into_iter().filter(|start| start.is_certain || !any_certain).map(|start| start.pc).collect()
    }

    /// Returns the code of the lines that have the text of `caller`'s, in a function of the same name. Among
    /// several such lines, the one at the same distance from the function's first line is the call.
    fn find_call(&self, replay: &Replay<'_>, caller: &Frame) -> Option<Vec<Addr>> {
        let (outline, source) = (self.outline.as_ref()?, caller.source.as_ref()?.trim());
        let get_name = |frame: &Frame| frame.function.as_deref().map(finding_id::without_arguments);
        let get_offset = |frame: &Frame| frame.line?.checked_sub(frame.function_line?);
        let mut calls = Vec::new();
        for starts in self.starts.chunk_by(|one, other| one.line == other.line) {
            let line = starts[0].line;
            if outline.line_text(line).is_some_and(|text| text.trim() == source)
                && let Some(statement) = outline.at(line, caller.column)
                && let Some(frame) = (starts.iter().flat_map(|start| replay.space.frames(start.pc)))
                    .find(|frame| frame.line == Some(line) && get_name(frame) == get_name(caller))
            {
                let addresses = match statement.guard(caller.column.unwrap_or(0)) {
                    0 => starts.iter().map(|start| start.pc).collect(),
                    guard => self.code(statement, guard),
                };
                calls.push((get_offset(&frame) == get_offset(caller), addresses));
            }
        }
        let has_exact_match = calls.iter().any(|(is_exact, _)| *is_exact);
        calls.retain(|(is_exact, _)| *is_exact == has_exact_match);
        Some(calls.into_iter().flat_map(|(_, addresses)| addresses).collect())
    }

    /// Without source, the lines of the function from where the site was.
    fn by_function(&self, replay: &Replay<'_>, target: &Target) -> Vec<Addr> {
        let is_there = |start: &&Start| {
            replay.space.frames(start.pc).iter().any(|frame| {
                frame
                    .function
                    .as_deref()
                    .is_some_and(|name| finding_id::without_arguments(name) == target.symbol)
                    && frame.line >= frame.function_line.map(|first| first.saturating_add(target.below))
            })
        };
        self.starts.iter().filter(is_there).map(|start| start.pc).collect()
    }
}

//! A guest program's source, and the directives in its opening comment.

use std::fs;
use std::path::Path;

use crate::binary::workspace;
use crate::report::{Access, Finding};

#[derive(Clone, Debug)]
pub struct Fixture {
    /// The name of the file, whose extension gives the language.
    pub name: String,
    pub source: String,
}

/// A compiler family and an optimisation level. Rust has only the one compiler.
#[derive(Clone, Copy, Debug)]
pub enum Build {
    Gcc(u8),
    Clang(u8),
}

impl Fixture {
    /// Reads a file, given by its path within `fixtures/`.
    pub fn load(path: impl AsRef<Path>) -> Fixture {
        let path = workspace().join("fixtures").join(path);
        let source = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        Fixture { name: path.file_name().unwrap().to_string_lossy().into_owned(), source }
    }

    /// The programs in a folder of `fixtures/`, by name.
    pub fn all_in(folder: &str) -> Vec<Fixture> {
        let entries = fs::read_dir(workspace().join("fixtures").join(folder)).unwrap();
        let files = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
        let mut fixtures: Vec<Fixture> = files.map(Fixture::load).collect();
        fixtures.retain(|fixture| fixture.language() != "h");
        fixtures.sort_by(|a, b| a.name.cmp(&b.name));
        fixtures
    }

    pub fn language(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    /// The value in the line `// KEY: VALUE`, or in a script `# KEY: VALUE`.
    pub fn directive(&self, key: &str) -> Option<&str> {
        let prefix = format!("{} {key}:", if self.language() == "sh" { "#" } else { "//" });
        self.source.lines().find_map(|line| line.strip_prefix(&prefix)).map(str::trim)
    }

    pub fn words(&self, key: &str) -> Vec<&str> {
        self.directive(key).unwrap_or_default().split_whitespace().collect()
    }

    /// The numbers of the lines that end in `// MARK`.
    pub fn lines_marked(&self, mark: &str) -> Vec<u32> {
        let suffix = format!("// {mark}");
        (1..)
            .zip(self.source.lines())
            .filter(|(_, line)| line.ends_with(&suffix))
            .map(|(number, _)| number)
            .collect()
    }

    /// Whether the finding's two stacks pass through the two lines marked `RACE`.
    pub fn is_marked_race(&self, finding: &Finding) -> bool {
        let marks = self.lines_marked("RACE");
        let (Some(&first), Some(&last), [a, b]) = (marks.first(), marks.last(), &finding.accesses[..]) else {
            return false;
        };
        (self.passes(a, first) && self.passes(b, last)) || (self.passes(a, last) && self.passes(b, first))
    }

    fn passes(&self, access: &Access, line: u32) -> bool {
        access.stack.iter().any(|frame| {
            frame.line == Some(line)
                && frame.file.as_ref().is_some_and(|file| Path::new(file).ends_with(&self.name))
        })
    }

    /// The command that compiles this file with debug info, to which the caller adds the output.
    pub(crate) fn compile_command(&self, build: Build) -> Vec<String> {
        let (Build::Gcc(level) | Build::Clang(level)) = build;
        let compiler = self.compiler(build);
        let options = match self.language() {
            "rs" => ["--edition=2021".to_owned(), format!("-Copt-level={level}")],
            _ => ["-pthread".to_owned(), format!("-O{level}")],
        };
        let words = [compiler, "-g", &options[0], &options[1], &self.name];
        words.into_iter().chain(self.words("flags")).map(str::to_owned).collect()
    }

    /// `clang-O2`, for the name of a test.
    pub fn build_name(&self, build: Build) -> String {
        let (Build::Gcc(level) | Build::Clang(level)) = build;
        format!("{}-O{level}", self.compiler(build).trim_end_matches("-19"))
    }

    fn compiler(&self, build: Build) -> &'static str {
        match (self.language(), build) {
            ("rs", _) => "rustc",
            ("c", Build::Gcc(_)) => "gcc",
            ("c", Build::Clang(_)) => "clang-19",
            (_, Build::Gcc(_)) => "g++",
            (_, Build::Clang(_)) => "clang++-19",
        }
    }
}

//! Lists what a witness holds, for its owner to see before attaching it.

use std::collections::{BTreeMap, BTreeSet};

use racewit_format::{Event, Role};
use racewit_replay::Error;
use racewit_replay::trace_files::{Library, path_of};
use serde::{Deserialize, Serialize};
use syscalls::Sysno;

use super::FILLER;
use crate::witness::Statement;

/// Shorter runs of printable bytes are mostly parts of numbers.
const SHORTEST_TEXT: usize = 6;
/// A witness of a whole run can hold any amount of text.
const MOST_TEXT: usize = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Contents {
    /// It holds the whole run up to the finding, and not just what the finding needs.
    pub whole_run: bool,
    pub arguments: Vec<String>,
    /// The names of the variables.
    pub environment: Vec<String>,
    /// The bytes of memory in its snapshots, zeros and filler aside.
    pub memory_bytes: u64,
    pub switches: u64,
    pub inputs: Vec<HeldInput>,
    pub files: Vec<HeldFile>,
    /// The readable text in its memory and inputs.
    pub text: BTreeSet<String>,
}

/// The answers to one system call, or to the instructions that ask the processor something.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeldInput {
    pub call: String,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldFile {
    pub path: String,
    /// It holds source or debug info, and was not mapped.
    pub companion: bool,
    /// What it adds to the witness's size.
    pub stored_bytes: u64,
}

pub fn contents(library: &Library) -> Result<Contents, Error> {
    let trace = library.trace();
    let (launch, mut events) = trace.events(trace.streams()[0].id, None)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let name = |variable: &Vec<u8>| text(variable.split(|&byte| byte == b'=').next().unwrap_or_default());
    let mut contents = Contents {
        whole_run: Statement::of(trace)?.is_none_or(|statement| statement.report.is_none()),
        arguments: launch.arguments.iter().map(|argument| text(argument)).collect(),
        environment: launch.environment.iter().map(name).collect(),
        ..Contents::default()
    };
    let mut room = MOST_TEXT;
    let mut find_text = |bytes: &[u8], found: &mut BTreeSet<String>| {
        let runs = bytes.split(|&byte| byte != b' ' && !byte.is_ascii_graphic()).map(text);
        for run in runs.filter(|run| run.len() >= SHORTEST_TEXT) {
            let run = run.trim_matches(char::from(FILLER));
            if (SHORTEST_TEXT..=room).contains(&run.len()) && found.insert(run.into()) {
                room -= run.len();
            }
        }
    };
    let mut inputs: BTreeMap<String, HeldInput> = BTreeMap::new();
    while let Some(event) = events.read()? {
        match event {
            Event::Run { .. } => contents.switches += 1,
            Event::Pages(_, bytes) => {
                contents.memory_bytes +=
                    bytes.iter().filter(|&&byte| byte != 0 && byte != FILLER).count() as u64;
                find_text(&bytes, &mut contents.text);
            }
            Event::Answer(answer) if answer.role != Role::Output => {
                let call = Sysno::new(answer.call.into()).map_or("processor", |number| number.name());
                let input = inputs.entry(call.into()).or_default();
                input.count += 1;
                for output in &answer.outputs {
                    let held = output.iter().filter(|&&byte| contents.whole_run || byte != FILLER);
                    input.bytes += held.count() as u64;
                    find_text(output, &mut contents.text);
                }
            }
            _ => {}
        }
    }
    contents.inputs = inputs.into_iter().map(|(call, input)| HeldInput { call, ..input }).collect();
    for (id, info) in trace.files() {
        let path = path_of(info).to_string_lossy().into();
        contents.files.push(HeldFile {
            path,
            companion: info.companion,
            stored_bytes: trace.stored_size(id)?,
        });
    }
    contents.files.sort_by(|one, other| (one.companion, &one.path).cmp(&(other.companion, &other.path)));
    Ok(contents)
}

//! Daikon's `.decls` and `.dtrace` formats, version 2.0.
//!
//! Daikon derives `orig(x)` itself, from an entry record with the nonce of the exit. A sample at the end
//! of a function or block holds both states, so it is written as such a pair.

use std::fmt::Write;

use itertools::Itertools;

use crate::sample::entry;
use crate::{At, Kind, Number, Point, Sample, Value, Variable};

const HEADER: &str = "decl-version 2.0\nvar-comparability none\n\n";

/// The two records of a point: each one's name, and the indices of its variables.
type Records = [(String, Vec<usize>); 2];

/// The text so far, which the caller takes away as it grows.
pub struct Export {
    pub decls: String,
    pub dtrace: String,
    points: Vec<Option<Records>>,
    names: Vec<String>,
    nonce: u64,
}

impl Default for Export {
    fn default() -> Export {
        Export {
            decls: HEADER.into(),
            dtrace: HEADER.into(),
            points: Vec::new(),
            names: Vec::new(),
            nonce: 0,
        }
    }
}

impl Export {
    pub fn add(&mut self, Sample { point, values }: Sample) {
        if point.place.at == At::Entry {
            return;
        }
        self.nonce += 1;
        let records = entry(&mut self.points, point.id, || declare(point, &mut self.names, &mut self.decls));
        for (name, variables) in records {
            _ = writeln!(self.dtrace, "{name}\nthis_invocation_nonce\n{}", self.nonce);
            for (variable, value) in variables.iter().map(|x| (&point.variables[*x], &values[*x])) {
                if let Some(holder) = holder(variable) {
                    _ = writeln!(self.dtrace, "{holder}\nnonsensical\n2");
                }
                let text = match value {
                    Value::Absent | Value::Unknown => None,
                    Value::Scalar(number) => Some(spell(&variable.kind, *number)),
                    Value::Sequence(bytes) if variable.kind == Kind::Text => {
                        Some(Kind::Text.spell_sequence(bytes))
                    }
                    Value::Sequence(elements) => Some(format!(
                        "[{}]",
                        elements.iter().map(|each| spell(&variable.kind, *each)).join(" ")
                    )),
                };
                let (text, modified) = text.map_or(("nonsensical".into(), 2), |text| (text, 1));
                _ = writeln!(self.dtrace, "{}\n{text}\n{modified}", name_of(variable));
            }
            self.dtrace.push('\n');
        }
    }
}

fn declare(point: &Point, names: &mut Vec<String>, decls: &mut String) -> Records {
    let Point { place, variables, .. } = point;
    let block =
        if let At::Lines(first, last) = place.at { format!("_lines_{first}_{last}") } else { String::new() };
    let function = place.function.replace(['(', ')'], "").replace("::", ".") + &block;
    let namesakes = names.iter().filter(|name| **name == function).count();
    let suffix = if namesakes == 0 { String::new() } else { format!("_{}", namesakes + 1) };
    let stem = escape(&format!("..{function}{suffix}()"));
    names.push(function);

    // An exit lists the variables of its entry first. A parameter has no value but the one that it came with.
    let before: Vec<usize> = variables.iter().positions(|variable| variable.is_orig).collect();
    let present = |x: &usize| variables.iter().position(|other| other.name == variables[*x].name);
    let after =
        before.iter().filter_map(present).chain(variables.iter().positions(|variable| !variable.is_orig));
    let after = after.unique().collect();
    let records = [(format!("{stem}:::ENTER"), before), (format!("{stem}:::EXIT0"), after)];
    for ((name, listed), kind) in records.iter().zip(["enter", "subexit"]) {
        _ = writeln!(decls, "ppt {name}\nppt-type {kind}");
        listed.iter().for_each(|x| declare_variable(&variables[*x], decls));
        decls.push('\n');
    }
    records
}

fn declare_variable(variable: &Variable, decls: &mut String) {
    let representation = match variable.kind {
        Kind::Signed | Kind::Unsigned | Kind::Enum(_) => "int",
        Kind::Boolean => "boolean",
        Kind::Single | Kind::Double => "double",
        Kind::Pointer => "hashcode",
        Kind::Text => "java.lang.String",
    };
    let mut write = |name: &str, kind: &str, of: &str| {
        _ = writeln!(
            decls,
            "variable {name}\nvar-kind {kind}\ndec-type {of}\nrep-type {of}\ncomparability 1"
        );
    };
    match holder(variable) {
        Some(holder) => {
            write(&holder, "variable", "hashcode");
            write(
                &name_of(variable),
                &format!("array\nenclosing-var {holder}\narray 1"),
                &format!("{representation}[]"),
            );
        }
        None => write(
            &name_of(variable),
            if variable.name == "return" { "return" } else { "variable" },
            representation,
        ),
    }
}

/// Daikon wants a variable that holds each array. It has no value here.
fn holder(variable: &Variable) -> Option<String> {
    let name = || variable.name.replace("[]", "").replace('[', "{").replace(']', "}");
    (variable.is_sequence && variable.kind != Kind::Text).then(|| escape(&name()))
}

fn name_of(variable: &Variable) -> String {
    holder(variable).map_or_else(|| escape(&variable.name.replace("[]", "")), |holder| holder + "[..]")
}

fn escape(name: &str) -> String {
    name.replace('\\', "\\\\").replace(char::is_whitespace, "\\_")
}

fn spell(kind: &Kind, number: Number) -> String {
    match kind {
        Kind::Single | Kind::Double => kind.spell(number).replace("inf", "Infinity"),
        // Daikon's integers are signed, of 64 bits.
        _ => (number as i64).to_string(),
    }
}

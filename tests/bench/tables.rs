//! The measurements as Markdown.

use std::collections::BTreeSet;
use std::iter::once;

use crate::figures::{figure, geometric_mean, print_table};
use crate::rounds::{CPU, MEMORY, Measured, Quantity, WALL};
use crate::tool::Tool;

fn tools_in(all: &[Measured]) -> BTreeSet<Tool> {
    all.iter().flat_map(|measured| measured.tools.iter().copied()).collect()
}

/// One table for each quantity. Beside each figure stands its ratio to the native one.
pub fn comparison(title: &str, all: &[Measured]) {
    println!("## {title}\n");
    let tools = tools_in(all);
    for (name, quantity, unit) in
        [("Wall time", WALL, " s"), ("CPU time", CPU, " s"), ("Peak memory", MEMORY, " MB")]
    {
        let header: Vec<_> = once(name.into()).chain(tools.iter().map(Tool::to_string)).collect();
        let slowdown = |measured: &Measured, tool| measured.ratio(tool, Tool::Native, quantity);
        let row = |measured: &Measured| {
            let cells = tools.iter().map(|&tool| {
                let value = figure(measured.median(tool, quantity), unit);
                match slowdown(measured, tool).filter(|_| tool != Tool::Native) {
                    None => value,
                    ratio => format!("{value} ({})", figure(ratio, "x")),
                }
            });
            once(measured.workload.name.into()).chain(cells).collect()
        };
        let mean = |&tool| figure(geometric_mean(all.iter().filter_map(|one| slowdown(one, tool))), "x");
        let means =
            (all.len() > 1).then(|| once("geometric mean".into()).chain(tools.iter().map(mean)).collect());
        print_table(&header, all.iter().map(row).chain(means));
    }
    if tools.contains(&Tool::Record) {
        let row = |one: &Measured| vec![one.workload.name.into(), figure(one.trace_size(), " MB")];
        print_table(&["Trace size", "record"], all.iter().map(row));
    }
}

pub fn growth(short: &Measured, long: &Measured, tool: Tool, quantity: Quantity) -> Option<f64> {
    Some(long.median(tool, quantity)? / short.median(tool, quantity)?)
}

/// The longer runs, each figure with its ratio to that of the shorter run.
pub fn lengths(title: &str, short: &[Measured], long: &[Measured]) {
    println!("## {title}\n");
    let columns = |tool| [(tool, "time", WALL, " s"), (tool, "memory", MEMORY, " MB")];
    let columns: Vec<_> = tools_in(long).into_iter().flat_map(columns).collect();
    let names = columns.iter().map(|(tool, name, ..)| format!("{tool} {name}"));
    let row = |(short, long): (&Measured, &Measured)| {
        let cells = columns.iter().map(|&(tool, _, quantity, unit)| {
            let ratio = figure(growth(short, long, tool, quantity), "x");
            format!("{} ({ratio})", figure(long.median(tool, quantity), unit))
        });
        once(long.workload.name.into()).chain(cells).collect()
    };
    print_table(&once("Growth".into()).chain(names).collect::<Vec<_>>(), short.iter().zip(long).map(row));
}

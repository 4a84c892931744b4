//! Inference against examples, and against a twin that keeps every sample.

mod examples;
mod twin;

use std::rc::Rc;

use racewit_invariants::{At, Kind, Place, Point, PointId, Summary, Value, Variable};

/// `name[]` is a sequence, and `orig(name)` the value at the entry.
fn point(variables: &[(&str, Kind)]) -> Rc<Point> {
    let variable = |(name, kind): &(&str, Kind)| {
        let orig = name.strip_prefix("orig(").and_then(|name| name.strip_suffix(')'));
        let name = orig.unwrap_or(name).to_owned();
        Variable {
            is_sequence: name.ends_with("[]"),
            is_orig: orig.is_some(),
            is_global: false,
            name,
            kind: kind.clone(),
        }
    };
    let place = Place {
        function: "f".into(),
        at: At::Exit,
        file: None,
        line: None,
        parameters: None,
        namesake: None,
    };
    Rc::new(Point { id: PointId(0), place, variables: variables.iter().map(variable).collect() })
}

fn summary(point: &Rc<Point>, samples: &[Vec<Value>]) -> Summary {
    let mut summary = Summary::new(point.clone());
    samples.iter().for_each(|values| _ = summary.add(values));
    summary
}

fn spelled(summary: &Summary) -> Vec<String> {
    summary.invariants().iter().map(|invariant| invariant.spell(&summary.point.variables)).collect()
}

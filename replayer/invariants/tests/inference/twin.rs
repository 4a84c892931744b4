//! The twin keeps every sample, and tries each invariant on each of them.

use std::rc::Rc;

use fastrand::Rng;
use racewit_invariants::{
    Checker, Comparison, Inference, Invariant, Kind, Number, Point, Sample, Side, Value, float,
};

use crate::{point, spelled, summary};

fn mixed_point() -> Rc<Point> {
    let states = Kind::Enum([(0, "IDLE".into()), (1, "BUSY".into()), (2, "DONE".into())].into());
    let integers = ["a", "b", "p->c", "*d"].map(|name| (name, Kind::Signed));
    let others = [
        ("state", states),
        ("flag", Kind::Boolean),
        ("next", Kind::Pointer),
        ("x", Kind::Double),
        ("y", Kind::Single),
        ("name[]", Kind::Text),
        ("items[]", Kind::Signed),
        ("orig(a)", Kind::Signed),
        ("orig(n)", Kind::Unsigned),
        ("orig(items[])", Kind::Signed),
    ];
    point(&[&integers[..], &others[..]].concat())
}

/// Samples that follow rules chosen by `program`, and break each now and then.
fn samples(point: &Point, program: u64, rng: &mut Rng, count: usize) -> Vec<Vec<Value>> {
    let sample = |_| {
        let (mut rules, mut values, mut integers) = (Rng::with_seed(program), Vec::<Value>::new(), vec![0]);
        for variable in &point.variables {
            let [earlier, other] = [(); 2].map(|()| integers[rules.usize(..integers.len())]);
            let (rule, width, constant) = (rules.u8(..8), rules.i128(1..12), rules.i128(-3..4));
            let mut number = || {
                match if rng.u32(..200) == 0 { 0 } else { rule } {
                    0 => rng.i128(0..width),
                    1 => constant,
                    2 => earlier,
                    3 => earlier.saturating_mul(constant).saturating_add(width),
                    4 => earlier + other,
                    5 => earlier + rng.i128(0..width),
                    6 => width * rng.i128(0..20) + constant,
                    _ => rng.i64(..).into(),
                }
                .clamp(i64::MIN.into(), u64::MAX.into())
            };
            let value = match &variable.kind {
                Kind::Text => Value::Sequence(
                    ["", "a \"b\", c", "é}"][number().rem_euclid(3) as usize]
                        .bytes()
                        .map(Number::from)
                        .collect(),
                ),
                _ if variable.is_sequence => {
                    let mut elements: Vec<Number> = (0..width % 5).map(|_| number()).collect();
                    elements[..if constant > 0 { (width % 5) as usize } else { 0 }].sort();
                    Value::Sequence(elements.into())
                }
                Kind::Double | Kind::Single => {
                    Value::Scalar(float(f64::from(number() as f32 / constant as f32)))
                }
                Kind::Boolean | Kind::Pointer => Value::Scalar(number().rem_euclid(2)),
                _ => Value::Scalar(number()),
            };
            integers.extend(value.scalar().filter(|_| variable.kind.is_integer()));
            values.push(if rules.u8(..6) == 0 && rng.u8(..4) == 0 { Value::Absent } else { value });
        }
        values
    };
    (0..count).map(sample).collect()
}

fn is_broken(invariant: &Invariant, point: &Point, samples: &[Vec<Value>]) -> bool {
    samples.iter().any(|values| invariant.holds(&point.variables, values) == Some(false))
}

#[test]
fn what_is_reported_holds_reads_back_and_is_refuted_only_by_a_sample() {
    let (point, mut reported, mut refuted) = (mixed_point(), 0, 0);
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let [own, others] =
            [rng.usize(1..40), rng.usize(1..80)].map(|count| samples(&point, seed, &mut rng, count));
        let other = summary(&point, &others);
        for invariant in summary(&point, &own).invariants() {
            let text = invariant.spell(&point.variables);
            assert!(!is_broken(&invariant, &point, &own), "seed {seed}: {text}");
            let parsed =
                Invariant::parse(&text, &point.variables).unwrap_or_else(|| panic!("seed {seed}: {text}"));
            assert_eq!(parsed.spell(&point.variables), text, "seed {seed}");
            let broken = is_broken(&invariant, &point, &others);
            assert_eq!(is_broken(&parsed, &point, &others), broken, "seed {seed}: {text}");
            // Sums are followed only among the variables that the first sample has.
            let is_followed =
                invariant.variables().count() < 3 || invariant.holds(&point.variables, &others[0]).is_some();
            let has_nan = |x: usize| others.iter().any(|values| values[x] == Value::Scalar(float(f64::NAN)));
            if is_followed && !invariant.variables().any(has_nan) {
                assert_eq!(other.refutes(&invariant), broken, "seed {seed}: {text}");
            }
            (reported, refuted) = (reported + 1, refuted + u32::from(broken));
        }
    }
    assert!(reported > 10_000 && refuted > 1000, "{reported} reported, {refuted} refuted");
}

#[test]
fn groups_are_what_their_runs_make_them_however_long_those_are() {
    let point = mixed_point();
    for seed in 0..12 {
        let (mut rng, mut inference) = (Rng::with_seed(seed), Inference::default());
        let (mut all, mut groups) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (run, side) in
            [Some(Side::First), Some(Side::Second), None, Some(Side::Second), Some(Side::First)]
                .into_iter()
                .enumerate()
        {
            let count = if run as u64 == seed { 20_000 } else { 8 };
            for values in samples(&point, seed + side.map_or(0, |side| side as u64), &mut rng, count) {
                inference.add(Sample { point: &point, values: &values });
                side.inspect(|side| groups[*side as usize].push(values.clone()));
                all.push(values);
            }
            inference.end_run(side);
        }
        let only = |own: usize| {
            let (own, other) = (summary(&point, &groups[own]), summary(&point, &groups[1 - own]));
            let refuted = own.invariants().into_iter().filter(|invariant| other.refutes(invariant));
            refuted.map(|invariant| invariant.spell(&point.variables)).collect()
        };
        let compare =
            |[passing_only, failing_only]: [_; 2]| Comparison::Outcomes { passing_only, failing_only };
        let report = inference.points(compare).remove(0);
        assert_eq!(report.invariants, spelled(&summary(&point, &all)), "seed {seed}");
        assert_eq!(report.comparison, Some(compare([only(0), only(1)])), "seed {seed}");

        let mut checker = Checker::new(inference.claims());
        all.iter().for_each(|values| checker.check(Sample { point: &point, values }));
        let check = checker.finish();
        assert_eq!(
            (check.held, check.violations),
            (report.invariants.len() as u64, Vec::new()),
            "seed {seed}"
        );
    }
}

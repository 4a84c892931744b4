//! What is said, and what is left unsaid, of known samples.

use racewit_invariants::{Kind, Number, Value};

use crate::{point, spelled, summary};

/// The invariants of signed integers.
fn infer<const N: usize>(names: [&str; N], rows: impl IntoIterator<Item = [Number; N]>) -> Vec<String> {
    let samples: Vec<_> = rows.into_iter().map(|row| row.map(Value::Scalar).to_vec()).collect();
    spelled(&summary(&point(&names.map(|name| (name, Kind::Signed))), &samples))
}

/// Numbers with both signs and no pattern.
fn scattered<const N: usize>() -> impl Iterator<Item = [Number; N]> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..50).map(move |_| [(); N].map(|()| rng.i128(-1000..1000)))
}

#[test]
fn noise_and_a_single_sample_justify_nothing() {
    assert_eq!(infer(["x", "y", "z"], scattered()), [""; 0]);
    assert_eq!(infer(["x", "y"], [[3, 3]]), [""; 0]);
    assert_eq!(infer(["x", "y"], [[10, 7], [50, 31]]), [""; 0]);
}

#[test]
fn constants_take_part_in_no_relation() {
    assert_eq!(infer(["x", "y", "z"], scattered().map(|[z]| [1, 2, z])), ["x == 1", "y == 2"]);
}

#[test]
fn a_bound_is_a_cliff_and_not_a_tail() {
    assert_eq!(infer(["x"], (0..60).map(|i| [i % 6 * 4 + 1])), ["x >= 1", "x <= 21", "x == 1 (mod 4)"]);
    let tail = (1..=6).flat_map(|x| std::iter::repeat_n([x], 3_usize.pow(x as u32)));
    assert_eq!(infer(["x"], tail), ["x >= 0", "x <= 6"]);
}

#[test]
fn equal_variables_speak_through_the_first() {
    assert_eq!(
        infer(["x", "y", "z"], (0..30).map(|i| [i % 3; 3])),
        ["x == y", "x == z", "x one of { 0, 1, 2 }"]
    );
}

#[test]
fn lines_and_sums_are_found() {
    assert_eq!(infer(["x", "y"], scattered().map(|[x]| [x, 100 - x])), ["x + y == 100"]);
    assert_eq!(infer(["x", "y"], scattered().map(|[x]| [x, 3 * x - 7])), ["y == 3 * x - 7"]);
    assert_eq!(
        infer(["x", "orig(x)", "orig(y)"], scattered().map(|[x, y]| [x - y, x, y])),
        ["x == orig(x) - orig(y)"]
    );
}

#[test]
fn an_order_that_follows_from_two_others_is_left_out() {
    let rows = scattered().map(|[x, a, b]| [x, x + 1 + a.abs(), x + 1 + a.abs() + b.abs()]);
    assert_eq!(infer(["x", "y", "z"], rows), ["x < y", "y < z"]);
}

#[test]
fn more_schedules_weaken_a_transition() {
    let names = ["balance", "orig(balance)"];
    assert_eq!(infer(names, [[300, 400], [200, 300]]), ["balance == orig(balance) - 100"]);
    let explored = [[300, 400], [200, 300], [200, 400]].repeat(3);
    assert_eq!(infer(names, explored), ["balance < orig(balance)", "balance one of { 200, 300 }"]);
}

#[test]
fn sequences_are_sorted_and_have_members() {
    let sample = |[start, step]: [Number; 2]| {
        let elements = (0..5).map(|index| start + index * (1 + step.abs()));
        vec![Value::Scalar(start), Value::Sequence(elements.collect())]
    };
    let point = point(&[("x", Kind::Signed), ("a[]", Kind::Signed)]);
    let samples: Vec<_> = scattered().map(sample).collect();
    assert_eq!(spelled(&summary(&point, &samples)), ["x in a[]", "a[] sorted by <"]);
}

#[test]
fn one_unknown_value_silences_a_variable_and_an_absent_one_does_not() {
    let mut samples = vec![vec![Value::Scalar(5); 2]; 9];
    samples.push(vec![Value::Unknown, Value::Absent]);
    assert_eq!(spelled(&summary(&point(&[("x", Kind::Signed), ("y", Kind::Signed)]), &samples)), ["y == 5"]);
}

//! What racewit should reach, beside what was measured.

use crate::figures::{figure, geometric_mean, print_table};
use crate::rounds::{CPU, MEMORY, Measured, WALL};
use crate::soak::Soak;
use crate::tables::growth;
use crate::tool::Tool::{Detect, Drd, Native, Record, Run, Tsan};

/// Memory that grows by no more than this counts as the same.
const SAME_MEMORY: f64 = 1.1;

#[derive(Default)]
pub struct Results {
    pub compared: Vec<Measured>,
    /// At the scale of Helgrind and DRD.
    pub small: Vec<Measured>,
    pub start_up: Vec<Measured>,
    pub short: Vec<Measured>,
    /// Ten times as long as `short`.
    pub long: Vec<Measured>,
    pub soak: Option<Soak>,
}

#[derive(Clone, Copy)]
enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

/// A value for each workload that has one.
type Values = Vec<(&'static str, f64)>;

/// The table's rows. A target with no measurement gets none.
#[derive(Default)]
struct Targets(Vec<Vec<String>>);

impl Targets {
    fn add(&mut self, what: &str, goal: Goal, unit: &str, value: Option<f64>, note: &str) {
        let Some(value) = value else { return };
        let (goal, met) = match goal {
            Goal::AtLeast(bound) => (format!("at least {bound}{unit}"), value >= bound),
            Goal::AtMost(bound) => (format!("at most {bound}{unit}"), value <= bound),
        };
        let measured = if unit.is_empty() { value.to_string() } else { figure(Some(value), unit) };
        self.0.push(vec![what.into(), goal, measured + note, if met { "yes" } else { "**no**" }.into()]);
    }

    fn mean(&mut self, what: &str, goal: Goal, values: Values) {
        let mean = geometric_mean(values.iter().map(|&(_, value)| value));
        self.add(what, goal, "x", mean, &format!(" (mean of {})", values.len()));
    }

    fn worst(&mut self, what: &str, goal: Goal, values: Values) {
        let sign = if let Goal::AtLeast(_) = goal { -1.0 } else { 1.0 };
        if let Some((name, value)) = values.into_iter().max_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1))) {
            self.add(what, goal, "x", Some(value), &format!(" (worst: {name})"));
        }
    }
}

fn each(all: &[Measured], value: impl Fn(&Measured) -> Option<f64>) -> Values {
    all.iter().filter_map(|one| Some((one.workload.name, value(one)?))).collect()
}

pub fn print(results: &Results) {
    use Goal::{AtLeast, AtMost};
    let Results { compared, small, start_up, short, long, soak } = results;
    let ratios = |tool, base, quantity| each(compared, |one| one.ratio(tool, base, quantity));
    let mut targets = Targets::default();

    let cpu_bound =
        each(compared, |one| one.ratio(Tsan, Record, WALL).filter(|_| one.workload.is_cpu_bound()));
    targets.mean("`record`, speed over TSan's, CPU-bound workloads", AtLeast(4.0), cpu_bound);
    targets.worst("`record`, speed over TSan's, any workload", AtLeast(1.0), ratios(Tsan, Record, WALL));
    targets.mean("`record`, CPU time over native", AtMost(1.3), ratios(Record, Native, CPU));
    let share =
        |one: &Measured| Some(one.median(Record, MEMORY)? / (one.median(Native, MEMORY)? * 1.25 + 64.0));
    targets.worst("`record`, peak memory over native + 25% + 64 MB", AtMost(1.0), each(compared, share));
    targets.mean("`run`, time over TSan's", AtMost(1.0), ratios(Run, Tsan, WALL));
    targets.mean("`run`, speed over DRD's", AtLeast(10.0), each(small, |one| one.ratio(Drd, Run, WALL)));

    let race_free =
        [compared, small, short, long].into_iter().flatten().filter(|one| one.workload.is_race_free());
    let clean: Vec<bool> = race_free.flat_map(Measured::clean_runs).collect();
    let unclean = (!clean.is_empty()).then(|| clean.iter().filter(|clean| !**clean).count() as f64);
    let note = format!(" of {}", clean.len());
    targets.add("`run`, exits other than 0 on race-free workloads", AtMost(0.0), "", unclean, &note);

    targets.mean("`detect`, peak memory over TSan's", AtMost(1.0), ratios(Detect, Tsan, MEMORY));
    let start_up = start_up.first().and_then(|one| one.median(Record, WALL)).map(|seconds| seconds * 1e3);
    targets.add("start-up, `record /bin/true`", AtMost(50.0), " ms", start_up, "");

    for tool in [Record, Run] {
        for (name, quantity, bound) in [("time", WALL, 11.0), ("memory", MEMORY, SAME_MEMORY)] {
            let grown = |(short, long): (_, &Measured)| {
                Some((long.workload.name, growth(short, long, tool, quantity)?))
            };
            let values = short.iter().zip(long).filter_map(grown).collect();
            targets.mean(&format!("`{tool}`, {name} at ten times the length"), AtMost(bound), values);
        }
    }
    if let Some(soak) = soak {
        targets.add("soak, late memory over early", AtMost(SAME_MEMORY), "x", soak.memory_growth, "");
        let late_races = Some(soak.late_races as f64);
        targets.add("soak, races confirmed from the last minute", AtLeast(1.0), "", late_races, "");
        targets.add("soak, `replay` of a witness", AtMost(2.0), " s", Some(soak.replay_time), "");
    }
    println!("## Targets\n");
    print_table(&["", "must reach", "measured", "met"], targets.0);
}

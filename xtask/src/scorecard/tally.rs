//! Adds up the generated cases, prints them, and holds them to the targets.

use clap::ValueEnum;

use super::case::Kind;
use super::conditions::Condition;

const LEAST_OVERALL: f64 = 0.95;
const LEAST_PER_CAUSE: f64 = 0.85;
const MOST_FALSE_ALARMS: f64 = 0.02;
/// Below this part of the typical latency, `analyze` calls an excess no tail and tries no cause.
const NOTABLE_EXCESS: f64 = 0.25;

pub struct Outcome {
    pub kind: Kind,
    pub seed: u64,
    pub conditions: Vec<Condition>,
    /// What was planted and what was said, if they differ.
    pub miss: Option<String>,
    pub is_top_stage_right: bool,
    pub is_largest_stage_right: bool,
    pub relative_excess: f64,
}

/// `outcomes` of one kind are adjacent. Returns whether every target is met.
pub fn report(outcomes: &[Outcome]) -> bool {
    for outcome in outcomes {
        if let Some(miss) = &outcome.miss {
            let (kind, seed) = (outcome.kind.name(), outcome.seed);
            let conditions: String =
                outcome.conditions.iter().map(|it| format!(" [{}]", it.name())).collect();
            println!("miss  --cause {kind} --seed {seed}{conditions}: {miss}");
        }
    }
    let of = |keep: fn(Kind) -> bool| -> Vec<_> {
        outcomes.iter().filter(|outcome| keep(outcome.kind)).collect()
    };
    let mut is_met = true;
    let single = of(|kind| matches!(kind, Kind::Single(_)));
    if !single.is_empty() {
        println!("\n cases   top-1  top stage  largest stage  cause");
        for cases in single.chunk_by(|a, b| a.kind == b.kind) {
            is_met &= row(&cases[0].kind.name(), cases, LEAST_PER_CAUSE);
        }
        is_met &= row("overall", &single, LEAST_OVERALL);
    }
    let pairs = of(|kind| kind == Kind::TwoFaults);
    if !pairs.is_empty() {
        let recall = share(&pairs, |case| case.miss.is_none());
        println!("\ntwo faults: both named in {:.1}% of {} cases", 100.0 * recall, pairs.len());
    }
    let healthy = of(|kind| kind == Kind::Healthy);
    if !healthy.is_empty() {
        let alarms = share(&healthy, |case| case.miss.is_some());
        let notable = healthy.iter().filter(|case| case.relative_excess >= NOTABLE_EXCESS).count();
        println!(
            "\nfalse alarms: {:.1}% of {} healthy cases ({notable} have a notable tail){}",
            100.0 * alarms,
            healthy.len(),
            flag(alarms <= MOST_FALSE_ALARMS),
        );
        is_met &= alarms <= MOST_FALSE_ALARMS;
    }
    println!("\n  one fault  two faults     healthy  right, by condition");
    let kinds = [single, pairs, healthy];
    condition_row("none", &kinds, |conditions| conditions.is_empty());
    for condition in Condition::value_variants() {
        condition_row(&condition.name(), &kinds, |conditions| conditions.contains(condition));
    }
    is_met
}

/// A case counts in the row of each of its conditions.
fn condition_row(name: &str, kinds: &[Vec<&Outcome>], applies: impl Fn(&[Condition]) -> bool) {
    for cases in kinds {
        let cases = cases.iter().filter(|case| applies(&case.conditions));
        let right = cases.clone().filter(|case| case.miss.is_none()).count();
        print!("{:>11} ", format!("{right} of {}", cases.count()));
    }
    println!(" {name}");
}

fn row(name: &str, cases: &[&Outcome], least: f64) -> bool {
    let accuracy = share(cases, |case| case.miss.is_none());
    println!(
        "{:6} {:6.1}% {:9.1}% {:13.1}%  {name}{}",
        cases.len(),
        100.0 * accuracy,
        100.0 * share(cases, |case| case.is_top_stage_right),
        100.0 * share(cases, |case| case.is_largest_stage_right),
        flag(accuracy >= least),
    );
    accuracy >= least
}

fn share(cases: &[&Outcome], counts: impl Fn(&Outcome) -> bool) -> f64 {
    cases.iter().filter(|case| counts(case)).count() as f64 / cases.len() as f64
}

fn flag(is_met: bool) -> &'static str {
    if is_met { "" } else { "  MISSES THE TARGET" }
}

#[cfg(test)]
mod tests {
    use super::super::cause::Cause;
    use super::*;

    /// From each kind's number of cases and of misses.
    fn passes(rows: &[(Kind, u64, u64)]) -> bool {
        let outcomes = rows.iter().flat_map(|&(kind, cases, misses)| {
            (0..cases).map(move |seed| Outcome {
                kind,
                seed,
                conditions: Vec::new(),
                miss: (seed < misses).then(String::new),
                is_top_stage_right: true,
                is_largest_stage_right: false,
                relative_excess: 1.0,
            })
        });
        report(&outcomes.collect::<Vec<_>>())
    }

    #[test]
    fn each_target_fails_the_run_alone() {
        let (retry, padding) = (Kind::Single(Cause::Retry), Kind::Single(Cause::Padding));
        assert!(passes(&[(retry, 20, 3), (padding, 80, 2), (Kind::Healthy, 100, 2)]));
        assert!(!passes(&[(retry, 20, 4), (padding, 80, 0)]));
        assert!(!passes(&[(retry, 20, 3), (padding, 80, 3)]));
        assert!(!passes(&[(retry, 20, 0), (Kind::Healthy, 100, 3)]));
    }
}

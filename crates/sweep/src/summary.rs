//! What the steps add up to: the limit in a sentence, the knee, and the stage that grows.

use tailsight_report::number::{counted, list, rate};
use tailsight_report::{
    Flag, LimitUnit, SCHEMA_VERSION, StepOutcome, StepStage, Sweep, SweepStep, SweepVerdict,
};

use crate::Objectives;
use crate::search::Level;

/// A stage has grown if by this share of the baseline's time, and by this much.
const MIN_GROWTH_SHARE: f64 = 0.1;
const MIN_GROWTH_MS: f64 = 0.1;
/// The knee counts as passed once throughput over latency has fallen to this share of its peak.
const PAST_KNEE: f64 = 0.8;

pub fn report(
    target: String,
    objectives: &Objectives,
    verdict: SweepVerdict,
    steps: Vec<SweepStep>,
) -> Sweep {
    let levels = Level::all(&steps);
    let (below, _) = Level::gap(&levels);
    let mut report = Sweep {
        schema: SCHEMA_VERSION,
        target,
        objectives: objectives.describe(),
        verdict,
        summary: String::new(),
        met_rate: below.map(|level| level.rate),
        is_confirmed: below.is_some_and(Level::is_confirmed),
        missed_rate: levels.iter().find(|level| level.has_missed()).map(|level| level.rate),
        knee_rate: knee(&steps, &levels),
        steps,
        caveats: Vec::new(),
    };
    report.summary = summary(&report);
    report.caveats = caveats(&report, &levels);
    report
}

/// From the stages' names and, for each request, its milliseconds in them.
pub fn mean_stages<'a>(
    names: impl Iterator<Item = &'a str>,
    requests: impl Iterator<Item = Vec<f64>>,
) -> Vec<StepStage> {
    let new = |name: &str| StepStage { name: name.to_owned(), mean_ms: 0.0, growth_ms: 0.0 };
    let mut stages: Vec<_> = names.map(new).collect();
    for (times, count) in requests.zip(1..) {
        for (stage, ms) in stages.iter_mut().zip(times) {
            stage.mean_ms += (ms - stage.mean_ms) / f64::from(count);
        }
    }
    stages.retain(|stage| stage.mean_ms > 0.0);
    stages.sort_by(|a, b| b.mean_ms.total_cmp(&a.mean_ms));
    stages
}

/// Fills in how much each stage of `step` has grown.
pub fn compare_stages(baseline: &SweepStep, step: &mut SweepStep) {
    for stage in &mut step.stages {
        let before = baseline.stages.iter().find(|it| it.name == stage.name);
        stage.growth_ms = stage.mean_ms - before.map_or(0.0, |it| it.mean_ms);
    }
    let unloaded_ms: f64 = baseline.stages.iter().map(|stage| stage.mean_ms).sum();
    let least = MIN_GROWTH_MS.max(MIN_GROWTH_SHARE * unloaded_ms);
    step.growing_stage = (step.stages.iter().filter(|stage| stage.growth_ms >= least))
        .max_by(|a, b| a.growth_ms.total_cmp(&b.growth_ms))
        .map(|stage| stage.name.clone());
}

/// Where throughput over mean latency peaks: Kleinrock's "power". It needs no scale for either.
fn knee(steps: &[SweepStep], levels: &[Level]) -> Option<f64> {
    let power = |level: &Level| {
        let at_rate = steps.iter().filter(|it| it.rate == Some(level.rate));
        let powers = (at_rate.filter(|step| step.outcome.is_evidence()))
            .map(|step| step.latency_ms.map_or(0.0, |latency| step.throughput / latency.mean));
        Some((level.rate, powers.reduce(f64::max)?))
    };
    let powers: Vec<_> = levels.iter().filter_map(power).collect();
    let peak = (0..powers.len()).max_by(|&a, &b| powers[a].1.total_cmp(&powers[b].1))?;
    let is_passed = powers[peak..].iter().any(|it| it.1 < PAST_KNEE * powers[peak].1);
    // A peak at the lowest rate may lie lower still.
    (peak > 0 && is_passed).then_some(powers[peak].0)
}

fn summary(report: &Sweep) -> String {
    let goal = list(&report.objectives.iter().map(|it| it.describe()).collect::<Vec<_>>());
    let [met, missed] = [report.met_rate, report.missed_rate].map(|it| it.map(rate));
    let so_far = match (&met, &missed) {
        (Some(met), Some(missed)) => {
            format!("{met} requests a second met {goal}; {missed} did not.")
        }
        (Some(met), None) => format!("{met} requests a second met {goal}."),
        (None, Some(missed)) => format!("{missed} requests a second missed {goal}."),
        (None, None) => "No rate was measured.".to_owned(),
    };
    let (met, missed) = (met.unwrap_or_default(), missed.unwrap_or_default());
    match report.verdict {
        SweepVerdict::Found => format!("Up to {met} requests a second meet {goal}."),
        SweepVerdict::HighestMet => format!(
            "No limit found: even {met} requests a second, the highest rate allowed, meet {goal}."
        ),
        SweepVerdict::LowestMissed => {
            format!(
                "No rate meets {goal}: even {missed} requests a second, the lowest tried, miss."
            )
        }
        SweepVerdict::ClientLimited => {
            format!("The client could not keep up, so the server's limit is unknown. {so_far}")
        }
        SweepVerdict::Unsettled => format!("The results vary too much to settle a limit. {so_far}"),
        SweepVerdict::NotRecovered => {
            format!("The server did not recover from the last step. {so_far}")
        }
        SweepVerdict::Interrupted => format!("Interrupted. {so_far}"),
    }
}

fn caveats(report: &Sweep, levels: &[Level]) -> Vec<String> {
    let mut caveats = Vec::new();
    let with = |outcome| report.steps.iter().filter(move |step| step.outcome == outcome);
    let over_alone = with(StepOutcome::Baseline)
        .flat_map(|step| report.objectives.iter().zip(&step.measured))
        .filter(|(objective, _)| objective.unit == LimitUnit::Ms)
        .find_map(|(it, value)| Some((it, value.filter(|value| *value > it.limit)?)));
    if let Some((objective, value)) = over_alone.filter(|_| report.met_rate.is_none()) {
        caveats.push(format!(
            "With one request at a time, {} was already {}: load is not the cause.",
            objective.name,
            objective.unit.show(value)
        ));
    }
    if let Some(met) = report.met_rate.filter(|_| !report.is_confirmed) {
        caveats.push(format!("Only one step met the objective at {}.", rate(met)));
    }
    let mixed = levels.iter().filter(|level| level.met > 0 && level.missed > 0);
    let mixed: Vec<_> = mixed.map(|level| rate(level.rate)).collect();
    if !mixed.is_empty() {
        caveats.push(format!("Steps at the same rate disagreed at {}: leave room.", list(&mixed)));
    }
    if let held_up @ 1.. = with(StepOutcome::ClientLimited).count() {
        caveats.push(format!(
            "The client itself held up {}, marked invalid and not counted. Give it cores of its own.",
            counted(held_up as u64, "step")
        ));
    }
    if report.verdict == SweepVerdict::HighestMet {
        caveats.push(format!("Raise {} to look further.", Flag::MaxRate));
    }
    caveats
}

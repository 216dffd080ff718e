//! Signs that a queue already keeps its jobs apart, by priority or by length.

use std::collections::BTreeMap;

use tailsight_analysis::groups::Attribute;
use tailsight_analysis::stats::median;
use tailsight_analysis::traces::Request;
use tailsight_analysis::{Error, Study};
use tailsight_model::{Condition, What};

use super::queue::Queue;
use super::stations::QueuedJob;

/// Lanes are believed if they take this much off the replay's error.
pub(super) const BETTER: f64 = 0.75;
const PRIORITY: &str = "request.priority";
const MAX_CLASSES: usize = 6;
/// So many jobs must have been left behind at an edge.
const MIN_LEFT_BEHIND: usize = 3;
const MAX_EDGES: usize = 8;

pub(super) fn guesses(queue: &Queue, study: &Study) -> Vec<What> {
    let buckets = Some(edges(queue)).filter(|edges| !edges.is_empty()).map(What::Buckets);
    buckets.into_iter().chain(priority_choices(queue, study)).collect()
}

/// Each class of the queue's jobs going first.
pub(super) fn priority_choices(queue: &Queue, study: &Study) -> Vec<What> {
    let first = |value: &String| format!("{PRIORITY}={value}").parse().ok();
    classes(queue, study)
        .keys()
        .filter_map(first)
        .map(|first| What::Priority(Some(first)))
        .collect()
}

pub(super) fn has_unlike_classes(queue: &Queue, study: &Study) -> bool {
    let usual = |residuals: &Vec<f64>| median(residuals.iter().copied());
    classes(queue, study).values().map(usual).any(|residual| !(0.8..1.25).contains(&residual))
}

/// Zero for the jobs that go first, and for all if none does.
pub(super) fn priorities(
    study: &Study,
    jobs: &[QueuedJob],
    first: Option<&Condition>,
) -> Result<Vec<u8>, Error> {
    let Some(first) = first else { return Ok(vec![0; jobs.len()]) };
    let attribute = Attribute::resolve(study, &first.key)?;
    Ok(jobs
        .iter()
        .map(|job| u8::from(!attribute.satisfies(study, &owner(study, job), first)))
        .collect())
}

fn owner(study: &Study, job: &QueuedJob) -> Request {
    Request::new(study, study.root_of(job.spans.main))
}

/// The jobs' residuals by their stated priority; empty unless there are a few.
fn classes(queue: &Queue, study: &Study) -> BTreeMap<String, Vec<f64>> {
    let mut classes = BTreeMap::<String, Vec<f64>>::new();
    let Ok(attribute) = Attribute::resolve(study, PRIORITY) else { return classes };
    for job in queue.jobs.iter().step_by(queue.jobs.len().div_ceil(5000)) {
        if let Some(value) = attribute.find(study, &owner(study, job), |_| true) {
            classes.entry(value.into_owned()).or_default().push(job.work.residual.into());
        }
    }
    if (2..=MAX_CLASSES).contains(&classes.len()) { classes } else { BTreeMap::new() }
}

/// An edge lies where no batch mixes the two sides, and jobs on one side were left behind by
/// batches of the other that had room for them.
fn edges(queue: &Queue) -> Vec<u32> {
    let range = |nth: usize| {
        let lengths =
            || queue.jobs[queue.batches[nth].jobs.clone()].iter().map(|job| job.work.length);
        (lengths().min().unwrap_or(0), lengths().max().unwrap_or(0))
    };
    let mut ranges: Vec<(u32, u32)> = (0..queue.batches.len()).map(range).collect();
    let mut apart: Vec<(u32, u32)> = Vec::new();
    for (nth, pair) in queue.batches.windows(2).enumerate() {
        let has_room = pair[0].sample.shape.size < queue.today.max_batch;
        let was_waiting =
            |job: &QueuedJob| job.arrived + queue.mean_work() as i64 / 4 < pair[0].start;
        if has_room && queue.jobs[pair[1].jobs.clone()].iter().any(was_waiting) {
            let (low, high) = (ranges[nth].min(ranges[nth + 1]), ranges[nth].max(ranges[nth + 1]));
            apart.extend((low.1 < high.0).then_some((low.1, high.0)));
        }
    }
    ranges.sort_unstable();
    // The stretches of length that no batch spans.
    let (mut cuts, mut reach) = (Vec::new(), None);
    for (low, high) in ranges {
        cuts.extend(reach.filter(|&reach| reach < low).map(|reach| (reach, low)));
        reach = reach.max(Some(high));
    }
    let separates = |cut: (u32, u32), pair: &(u32, u32)| pair.0 <= cut.0 && cut.1 <= pair.1;
    let mut edges = Vec::new();
    while edges.len() < MAX_EDGES {
        let left_behind = |cut| apart.iter().filter(|pair| separates(cut, pair)).count();
        let best =
            cuts.iter().map(|&cut| (left_behind(cut), roundest(cut).trailing_zeros(), cut)).max();
        let Some((_, _, cut)) = best.filter(|best| best.0 >= MIN_LEFT_BEHIND) else { break };
        apart.retain(|pair| !separates(cut, pair));
        edges.push(roundest(cut));
    }
    edges.sort_unstable();
    edges
}

/// The number from `low` to just under `high` with the most trailing zeros in binary.
fn roundest((low, high): (u32, u32)) -> u32 {
    let rounded = |bits: u32| low.max(1).checked_next_multiple_of(1 << bits);
    (0..31).rev().filter_map(rounded).find(|&edge| edge < high).unwrap_or(low)
}

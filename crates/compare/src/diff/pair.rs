//! One group in both runs: its figures and stages side by side.

use foldhash::HashMap;
use tailsight_analysis::tail::MIN_REQUESTS_FOR_INTERVALS;
use tailsight_model::StageKind;
use tailsight_report::number::{duration, fine_percent, list};
use tailsight_report::{FigureChange, Quantile, StageChange};

use super::arrivals::Pairing;
use super::change::{Change, Test, allowing_for};
use super::conditions::Conditions;
use super::estimate::{BLOCKS, Estimate};
use super::run::{MEAN, Run, RunStage};

/// Plain 95% tests of three percentiles call a fifth of all unchanged queues changed.
const ERRORS: f64 = 3.3;
/// The blocks of a shorter run share a busy queue, and so understate its noise: unwidened, 16% of
/// unchanged pairs of 120 requests are called changed.
const LONG_RUN: f64 = 3000.0;
const MAX_WIDENING: f64 = 2.25;
/// A stage is missing by chance from a run that should have had it fewer times than this.
const MIN_EXPECTED: f64 = 5.0;
const MAX_STAGES_LISTED: usize = 4;

pub(super) struct Pair<'a> {
    pub runs: [&'a Run; 2],
    pub threshold: f64,
    pub pairing: Option<&'a Pairing>,
    pub figures: Vec<(&'a str, Change)>,
    /// By the size of the change in the mean, largest first.
    pub stages: Vec<StagePair<'a>>,
    pub conditions: Conditions,
}

pub(super) struct StagePair<'a> {
    /// As the later run has it, if it does.
    pub stage: &'a RunStage,
    pub is_in: [bool; 2],
    pub mean: Change,
    pub tail: Option<Change>,
}

impl<'a> Pair<'a> {
    /// `n_groups` is how many are tested: a gate fails on any one of them.
    pub(super) fn new(
        runs: [&'a Run; 2],
        pairing: Option<&'a Pairing>,
        threshold: f64,
        n_groups: usize,
    ) -> Pair<'a> {
        let n_stretches = pairing.map_or(0, Pairing::n_stretches);
        let test = Test { errors: errors(runs, n_groups), n_groups, n_stretches };
        let absent = Estimate::ZERO;
        let figures = runs[0].figures.iter().zip(&runs[1].figures);
        let by_id = runs.map(|run| HashMap::from_iter(run.stages.iter().map(|it| (&it.id, it))));
        let vanished = runs[0].stages.iter().filter(|stage| !by_id[1].contains_key(&stage.id));
        let paired = |stage: &'a RunStage| {
            let sides = by_id.each_ref().map(|stages| stages.get(&stage.id));
            let means = sides.map(|side| side.map_or(&absent, |it| &it.mean));
            let tails = sides.map(|side| side.and_then(|it| it.tail.as_ref()).unwrap_or(&absent));
            StagePair {
                stage,
                is_in: sides.map(|side| side.is_some()),
                mean: test.of(means),
                tail: stage.tail.as_ref().map(|_| test.of(tails)),
            }
        };
        let mut stages: Vec<_> = runs[1].stages.iter().chain(vanished).map(paired).collect();
        stages.sort_by(|a, b| {
            let size = |it: &StagePair| it.mean.amount().abs();
            size(b).total_cmp(&size(a)).then_with(|| a.stage.id.cmp(&b.stage.id))
        });
        Pair {
            runs,
            threshold,
            pairing,
            figures: figures.map(|(a, b)| (a.0.as_str(), test.of([&a.1, &b.1]))).collect(),
            stages,
            conditions: Conditions::new(runs),
        }
    }

    pub(super) fn figure(&self, name: &str) -> Option<Change> {
        self.figures.iter().find(|figure| figure.0 == name).map(|figure| figure.1)
    }

    pub(super) fn fewest_requests(&self) -> u64 {
        self.runs[0].requests.min(self.runs[1].requests)
    }

    /// Only a gross change shows in so few requests, and its absence never does.
    pub(super) fn is_short(&self) -> bool {
        self.fewest_requests() < MIN_REQUESTS_FOR_INTERVALS as u64
    }

    pub(super) fn is_of_metrics(&self) -> bool {
        self.runs[0].tracing.is_none()
    }

    /// Resampling would find noise even between a run and itself.
    pub(super) fn is_one_run_twice(&self) -> bool {
        self.runs[0].requests == self.runs[1].requests
            && self.figure(MEAN).is_some_and(|mean| mean.interval().is_some())
            && self.figures.iter().all(|(_, change)| change.before == change.after)
    }

    /// What histograms say of each percentile, before and after.
    pub(super) fn bounds(&self) -> impl Iterator<Item = [&'a Quantile; 2]> {
        let [before, after] = self.runs.map(|run| &run.bounds);
        before.iter().filter_map(|own| {
            Some([own, after.iter().find(|other| other.percentile == own.percentile)?])
        })
    }

    /// A sentence on the stages that only one run has, unless chance explains that.
    pub(super) fn stages_only_in(&self, side: usize, opening: &str) -> Option<String> {
        let [own, other] = [side, 1 - side].map(|side| self.runs[side].requests.max(1) as f64);
        let mut named: Vec<String> = (self.stages.iter())
            .filter(|it| !it.is_in[1 - side] && it.stage.kind != StageKind::Unobserved.name())
            .filter(|it| it.stage.requests as f64 / own * other >= MIN_EXPECTED)
            .map(|StagePair { stage, .. }| {
                let share = fine_percent((stage.requests as f64 / own).min(1.0));
                let mean = duration(stage.mean.value);
                format!("{} (in {share} of requests, {mean} of the mean)", stage.name)
            })
            .collect();
        let plural = if named.len() > 1 { "s" } else { "" };
        if named.len() > MAX_STAGES_LISTED {
            let more = named.split_off(MAX_STAGES_LISTED).len();
            named.push(format!("{more} more"));
        }
        (!named.is_empty()).then(|| format!("{opening} stage{plural}: {}.", list(&named)))
    }

    pub(super) fn figure_changes(&self) -> Vec<FigureChange> {
        let described = |&(name, change): &(&str, Change)| FigureChange {
            name: name.to_owned(),
            before_ms: change.before,
            after_ms: change.after,
            change_ms: change.amount(),
            interval_ms: change.interval(),
            is_significant: change.is_significant(),
        };
        self.figures.iter().map(described).collect()
    }

    pub(super) fn stage_changes(&self) -> Vec<StageChange> {
        let described = |StagePair { stage, is_in, mean, tail }: &StagePair| StageChange {
            id: stage.id.clone(),
            name: stage.name.clone(),
            kind: stage.kind.clone(),
            presence: presence(*is_in).to_owned(),
            mean_ms: mean.values(),
            mean_change_ms: mean.amount(),
            mean_change_interval_ms: mean.interval(),
            is_significant: mean.is_significant(),
            tail_ms: tail.map(|tail| tail.values()),
            tail_change_ms: tail.map(|tail| tail.amount()),
            tail_change_interval_ms: tail.and_then(|tail| tail.interval()),
        };
        self.stages.iter().map(described).collect()
    }
}

pub(super) fn presence(is_in: [bool; 2]) -> &'static str {
    match is_in {
        [true, true] => "both",
        [false, _] => "new",
        [_, false] => "vanished",
    }
}

/// In requests, on the side with the shorter runs.
pub(super) fn shortest_run(runs: [&Run; 2]) -> u64 {
    let [before, after] = runs.map(|run| run.requests / (run.n_repeats + 1));
    before.min(after)
}

/// More for many groups, for few blocks, and for blocks so short that they share a queue.
fn errors(runs: [&Run; 2], n_groups: usize) -> f64 {
    let for_groups = allowing_for(ERRORS, n_groups);
    let n_blocks = runs[0].n_blocks.min(runs[1].n_blocks).max(1);
    let fewest = shortest_run(runs).max(1) as f64;
    let widening = (LONG_RUN / fewest).cbrt().clamp(1.0, MAX_WIDENING);
    for_groups * (BLOCKS as f64 / n_blocks as f64).sqrt() * widening
}

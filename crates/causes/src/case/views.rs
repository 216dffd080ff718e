//! Each suspect stage across a sample of the group, for telling slow requests from the others.

use std::collections::{BTreeMap, BTreeSet};

use tailsight_analysis::Study;
use tailsight_analysis::groups::Group;
use tailsight_analysis::path::{Node, Segment, StageId, Tracer};
use tailsight_analysis::stats::{even_by_weight, weighted_quantile};
use tailsight_analysis::tail::Attribution;
use tailsight_model::Nanos;

use super::{Case, Ledger, Part, Row, Subject, View};

const MAX_VIEWS: usize = 6;
/// Enough to tell a class of 1% from chance, whatever the size of the recording.
const MAX_SAMPLE: usize = 5000;
const MAX_SAMPLE_SPANS: usize = 300_000;

impl Subject {
    pub(super) fn follow(
        study: &Study,
        group: &Group,
        tracer: &mut Tracer,
        request: usize,
    ) -> Subject {
        tracer.follow(study, group.requests[request].root);
        Subject { request, nodes: tracer.tree.nodes.clone(), path: tracer.path.clone() }
    }
}

pub(super) fn on_own_clock(study: &Study, nodes: &[Node], segment: &Segment) -> (Nanos, Nanos) {
    let node = &nodes[segment.node];
    let start = study.recording.spans.start[node.span as usize]
        .saturating_add(segment.start.saturating_sub(node.whole.0));
    (start, start.saturating_add(segment.end - segment.start))
}

pub(super) fn row(
    study: &Study,
    attribution: &Attribution,
    subject: &Subject,
    stage: StageId,
) -> Row {
    let segment = subject.longest(stage).copied().unwrap_or_else(|| {
        let node = subject.nodes.iter().position(|node| node.stage == stage).unwrap_or(0);
        Segment {
            node,
            between: None,
            start: subject.nodes[node].start,
            end: subject.nodes[node].end,
        }
    });
    let (start, end) = on_own_clock(study, &subject.nodes, &segment);
    // A stage that another branch hid was still slow.
    let is_leaf = !attribution.profile.catalog()[stage].has_children;
    let cell = attribution.profile.cell(subject.request, stage);
    let time = cell.map_or(0, |cell| if is_leaf { cell.duration } else { cell.critical }) as f64;
    Row {
        request: subject.request,
        span: subject.nodes[segment.node].span,
        node: segment.node,
        start,
        end,
        time,
        // Rows of a store's sample are drawn by their weights, which must not count twice.
        weight: match study.partial_selection_of(subject.nodes[0].span) {
            Some(_) => 1.0,
            None => attribution.profile.weight[subject.request],
        },
    }
}

/// A store's sample has far more than its share of slow requests. Some are drawn from its slices
/// too, for the causes that look at a request's neighbours.
fn fair_sample(study: &Study, group: &Group, most: usize) -> impl Iterator<Item = usize> {
    let requests = group.requests.iter();
    // No more than the heaviest allow, or they would be there once and count for too little.
    let weights = requests.clone().map(|request| request.weight);
    let (total, squares) =
        weights.clone().fold((0.0, 0.0), |sum, it| (sum.0 + it, sum.1 + it * it));
    let most = most.min((total * total / squares) as usize).max(1);
    let in_slices = requests.map(|it| study.slice_of(it.root).map_or(0.0, |slice| slice.weight));
    let from_slices = if group.is_sliced { most / 2 } else { 0 };
    even_by_weight(weights, most - from_slices)
        .into_iter()
        .chain(even_by_weight(in_slices, from_slices))
}

/// They show whether what the slices' slow requests share is true of the rest of the tail.
fn slow_outside_slices(study: &Study, group: &Group, attribution: &Attribution) -> Vec<usize> {
    const MOST: usize = 30;
    let tail = attribution.cohorts.tail().iter().map(|&it| it as usize);
    let outside =
        tail.filter(|&it| group.is_sliced && study.slice_of(group.requests[it].root).is_none());
    let outside = Vec::from_iter(outside);
    outside.iter().copied().step_by(outside.len().div_ceil(MOST).max(1)).collect()
}

pub(super) fn views(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
    ledger: &Ledger,
) -> Vec<View> {
    let slow_items = || {
        ledger
            .items
            .iter()
            .filter(|item| matches!(item.part, Part::Own | Part::Behind { is_subject: true, .. }))
    };
    let mut worths = BTreeMap::<StageId, f64>::new();
    slow_items().for_each(|item| *worths.entry(item.stage).or_default() += item.worth);
    let mut stages: Vec<(StageId, f64)> = worths.into_iter().collect();
    stages.sort_by(|a, b| b.1.total_cmp(&a.1));
    let total: f64 = ledger.items.iter().map(|item| item.worth).sum();
    stages.retain(|&(_, worth)| worth >= 0.03 * total);
    stages.truncate(MAX_VIEWS);

    let count = group.requests.len();
    let most =
        (MAX_SAMPLE_SPANS / attribution.profile.spans.div_ceil(count)).clamp(100, MAX_SAMPLE);
    // Drawn one from each stretch, at a varying place: a fixed stride could fall in step with the
    // traffic, as with requests sent round-robin.
    let step = count.div_ceil(most);
    let drawn =
        |stretch: usize| stretch * step + (stretch.wrapping_mul(2_654_435_761) >> 12) % step;
    let subjects = ledger.subjects.iter().map(|subject| subject.request);
    let sample: BTreeSet<usize> = match study.partial_selection_of(group.requests[0].root) {
        None => (0..count / step).map(drawn).chain(subjects).collect(),
        Some(_) => (fair_sample(study, group, most).chain(subjects))
            .chain(slow_outside_slices(study, group, attribution))
            .collect(),
    };

    let mut rows = vec![Vec::with_capacity(sample.len()); stages.len()];
    let mut tracer = attribution.profile.tracer.clone();
    for request in sample.into_iter().filter(|_| !stages.is_empty()) {
        let subject = Subject::follow(study, group, &mut tracer, request);
        for (rows, &(stage, _)) in rows.iter_mut().zip(&stages) {
            rows.push(row(study, attribution, &subject, stage));
        }
    }
    let view = |((stage, _), rows): ((StageId, f64), Vec<Row>)| {
        let usual = weighted_quantile(rows.iter().map(|row| (row.time, row.weight)), 0.5);
        // By worth, so that requests which were slow elsewhere do not pull it down.
        let items = slow_items().filter(|item| item.stage == stage);
        let slow = weighted_quantile(items.map(|item| (item.row.time, item.worth)), 0.3);
        View {
            stage,
            rows,
            median: usual,
            slow_from: (usual + slow).max(2.0 * usual + 2.0) / 2.0,
            lengths: Default::default(),
        }
    };
    stages.into_iter().zip(rows).map(view).collect()
}

pub(super) fn of_whole_requests(case: &Case) -> View {
    let Attribution { profile, cohorts, typical, .. } = case.attribution;
    let step = case.group.requests.len().div_ceil(MAX_SAMPLE);
    let subjects = case.ledger.subjects.iter().map(|it| it.request);
    let sample = BTreeSet::from_iter((0..case.group.requests.len()).step_by(step).chain(subjects));
    let row = |request: usize| {
        let (span, time) = (case.group.requests[request].root, profile.latency[request]);
        let start = case.study.recording.spans.start[span as usize];
        Row {
            request,
            span,
            node: 0,
            start,
            end: start + time,
            time: time as f64,
            weight: profile.weight[request],
        }
    };
    let slow_from = typical.latency().midpoint(profile.latency[cohorts.tail()[0] as usize] as f64);
    View {
        stage: StageId::ROOT,
        rows: sample.into_iter().map(row).collect(),
        median: typical.latency(),
        slow_from,
        lengths: Default::default(),
    }
}

impl View {
    /// Whether a slow request is mostly followed by another, which chance would not bring about.
    pub(crate) fn has_episodes(&self) -> bool {
        let slow = self.rows.iter().filter(|row| self.is_slow(row)).count() as f64;
        let again =
            self.rows.windows(2).filter(|pair| pair.iter().all(|row| self.is_slow(row))).count()
                as f64;
        let by_chance = slow / self.rows.len() as f64;
        again >= 5.0 && again / slow >= by_chance.midpoint(1.0)
    }
}

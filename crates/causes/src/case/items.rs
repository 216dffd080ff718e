//! Breaks the time to be explained into items, and follows each wait to its end.

use std::sync::Arc;

use foldhash::HashMap;
use tailsight_analysis::Study;
use tailsight_analysis::activity::{Charge, Reach, Visit};
use tailsight_analysis::groups::Group;
use tailsight_analysis::path::{StageId, Tracer};
use tailsight_analysis::stats::even_by_weight;
use tailsight_analysis::tail::Attribution;
use tailsight_analysis::tail::slices::in_slices;
use tailsight_model::{Nanos, SpanIdx, StageKind, Status};
use tailsight_report::Scope;

use super::views::{on_own_clock, row, views};
use super::{Item, Ledger, Part, Subject};

/// A larger cohort is thinned evenly to this many requests, or to fewer if they are large.
const MAX_SUBJECTS: usize = 200;
const MAX_SUBJECT_SPANS: usize = 200_000;
/// A stage with less of a request's extra time is not looked into.
const MIN_ITEM_SHARE: f64 = 0.005;
/// Unobserved time is a queue only if the workers were all busy for this share of it, and most
/// such waits ended as a worker became free.
const HIDDEN_QUEUE_BUSY_SHARE: f64 = 0.7;

impl Ledger {
    pub(crate) fn gather(
        study: &Study,
        group: &Group,
        attribution: &Attribution,
        scope: Scope,
        sees_everyone: bool,
    ) -> Ledger {
        let mut gatherer = Gatherer {
            study,
            group,
            attribution,
            tracer: attribution.profile.tracer.clone(),
            scope,
            ledger: Ledger::default(),
            subject_of: HashMap::default(),
        };
        gatherer.add_own_items();
        if sees_everyone {
            gatherer.follow_waits();
        }
        let Gatherer { mut ledger, .. } = gatherer;
        ledger.views = views(study, group, attribution, &ledger);
        ledger
    }
}

struct Gatherer<'a> {
    study: &'a Study,
    group: &'a Group,
    attribution: &'a Attribution,
    tracer: Tracer,
    scope: Scope,
    ledger: Ledger,
    subject_of: HashMap<usize, usize>,
}

impl Gatherer<'_> {
    fn add_own_items(&mut self) {
        let cohorts = &self.attribution.cohorts;
        let cohort = if self.scope == Scope::Tail { cohorts.tail() } else { cohorts.typical() };
        let spans_each = self.attribution.profile.spans.div_ceil(self.group.requests.len());
        let most = (MAX_SUBJECT_SPANS / spans_each).clamp(10, MAX_SUBJECTS);
        let step = cohort.len().div_ceil(most);
        let weighted =
            |&request: &u32| (request, self.attribution.profile.weight[request as usize]);
        let requests: Vec<(u32, f64)> = match (self.group.is_sliced, self.group.is_selected) {
            (true, _) => thinned(in_slices(self.study, self.group, cohort), most),
            (false, true) => thinned(cohort.iter().map(weighted).collect(), most),
            (false, false) => cohort.iter().skip(step / 2).step_by(step).map(weighted).collect(),
        };
        let is_part = requests.len() < cohort.len();
        let weight: f64 = requests.iter().map(|&(_, weight)| weight).sum();
        self.ledger.requests = requests.len();
        for (request, own_weight) in requests {
            let request = request as usize;
            let subject = self.subject(request);
            let Attribution { profile, typical, excess, .. } = self.attribution;
            let latency = profile.latency[request] as f64;
            let extra = if self.scope == Scope::Tail {
                (latency - typical.latency()).min(excess.cap)
            } else {
                latency
            };
            let stages =
                profile.cells(request).map(|cell| (cell.stage, self.excess(request, cell.stage)));
            let stages: Vec<(StageId, f64)> = stages.filter(|&(_, excess)| excess > 0.0).collect();
            // A stage that displaces another gains more than the request loses.
            let gained: f64 = stages.iter().map(|&(_, excess)| excess).sum();
            let scale = extra.max(0.0) / gained * own_weight / weight;
            for (stage, excess) in
                stages.into_iter().filter(|&(_, excess)| excess >= MIN_ITEM_SHARE * gained)
            {
                let row = row(self.study, self.attribution, &self.ledger.subjects[subject], stage);
                let (victim, booked_to, worth) = (request, stage, excess * scale);
                self.ledger.items.push(Item {
                    subject,
                    stage,
                    row,
                    excess,
                    victim,
                    booked_to,
                    worth,
                    open: 1.0,
                    part: Part::Own,
                });
            }
        }
        // Sampling the cohort must not change the total.
        let whole = match self.scope {
            Scope::Tail => self.attribution.excess.total - self.attribution.excess.outliers,
            _ => self.attribution.typical.latency(),
        };
        let sum: f64 = self.ledger.items.iter().map(|item| item.worth).sum();
        if sum > 0.0 && (is_part || sum > whole) {
            self.ledger.items.iter_mut().for_each(|item| item.worth *= whole.max(0.0) / sum);
        }
    }

    fn excess(&self, request: usize, stage: StageId) -> f64 {
        let time =
            self.attribution.profile.cell(request, stage).map_or(0.0, |cell| cell.critical as f64);
        if self.scope == Scope::Tail {
            time - self.attribution.typical.stage(stage.index())
        } else {
            time
        }
    }

    fn subject(&mut self, request: usize) -> usize {
        *self.subject_of.entry(request).or_insert_with(|| {
            self.ledger.subjects.push(Subject::follow(
                self.study,
                self.group,
                &mut self.tracer,
                request,
            ));
            self.ledger.subjects.len() - 1
        })
    }

    fn follow_waits(&mut self) {
        let mut items = std::mem::take(&mut self.ledger.items);
        items.sort_by_key(|item| item.stage);
        let total: f64 = items.iter().map(|item| item.worth).sum();
        for of_stage in items.chunk_by(|a, b| a.stage == b.stage) {
            let is_notable = of_stage.iter().map(|item| item.worth).sum::<f64>() >= 0.03 * total;
            let charges = match self.attribution.profile.catalog()[of_stage[0].stage].kind {
                StageKind::Queue | StageKind::BatchAssembly if is_notable => {
                    Some(self.queue_charges(of_stage))
                }
                StageKind::Unobserved if is_notable => [Reach::Whole, Reach::Step]
                    .into_iter()
                    .map(|reach| self.charges(of_stage, reach))
                    .find(|charges| is_hidden_queue(of_stage, charges)),
                _ => None,
            };
            for (nth, item) in of_stage.iter().enumerate() {
                match charges.as_ref().and_then(|charges| charges[nth].clone()) {
                    Some((visit, charge)) => self.split(item, visit, charge),
                    None => self.ledger.items.push(item.clone()),
                }
            }
        }
    }

    /// A wait beside a free worker may be for another one, with a queue of its own.
    fn queue_charges(&self, items: &[Item]) -> Vec<Option<(Visit, Charge)>> {
        let shared = self.charges(items, Reach::Whole);
        let has_lanes = !(self.study.keys.worker.is_empty() && self.study.keys.model.is_empty());
        let apart = (has_lanes && busy_share(items, &shared) < HIDDEN_QUEUE_BUSY_SHARE)
            .then(|| self.charges(items, Reach::OwnLane));
        apart
            .filter(|apart| busy_share(items, apart) > busy_share(items, &shared) + 0.2)
            .unwrap_or(shared)
    }

    fn charges(&self, items: &[Item], reach: Reach) -> Vec<Option<(Visit, Charge)>> {
        let charge = |item: &Item| {
            let subject = &self.ledger.subjects[item.subject];
            let segments = subject.path.iter().filter(|(stage, _)| *stage == item.stage);
            let (_, segment) = segments.max_by_key(|(_, segment)| segment.end - segment.start)?;
            let (from, to) = on_own_clock(self.study, &subject.nodes, segment);
            let span = match segment.between {
                Some((_, next)) => subject.nodes[next?].span,
                None => item.row.span,
            };
            let visit =
                self.study.visit(span, reach).filter(|visit| visit.station.jobs.len() > 1)?;
            // A gap before a call to another clock ends where that call begins.
            let shift: Nanos = match segment.between {
                Some(_) => self.study.recording.spans.start[span as usize] - to,
                None => 0,
            };
            let charge = visit.charge(from + shift, to + shift);
            Some((visit, charge))
        };
        let has_failed = |item: &Item| self.group.requests[item.victim].status != Status::Ok;
        items
            .iter()
            .map(|item| {
                has_failed(item).then(|| self.never_served(item)).flatten().or_else(|| charge(item))
            })
            .collect()
    }

    /// A request that timed out in the queue has no job, but waited for the same workers as the
    /// next one that was served.
    fn never_served(&self, item: &Item) -> Option<(Visit, Charge)> {
        let requests = &self.group.requests;
        let is_queue = self.attribution.profile.catalog()[item.stage].kind == StageKind::Queue;
        let (recording, forest) = (&self.study.recording, &self.study.forest);
        let nearby = requests
            [item.victim.saturating_sub(50)..(item.victim + 200).min(requests.len())]
            .iter();
        let served = nearby.filter(|request| is_queue && request.status == Status::Ok);
        let spans =
            served.flat_map(|request| forest.children(forest.joins.innermost(request.root)));
        let waits = spans.filter(|&&span| {
            recording.spans.resource[span as usize]
                == recording.spans.resource[item.row.span as usize]
                && tailsight_analysis::path::span_kind(self.study, span, StageKind::Other)
                    == StageKind::Queue
        });
        let visit = waits.take(1).find_map(|&span| self.study.visit(span, Reach::Whole))?;
        let station = &visit.station;
        let next = station
            .executions
            .partition_point(|run| run.start < item.row.end)
            .min(station.executions.len() - 1);
        let visit = Visit { job: station.largest_job(next), station: station.clone() };
        let mut charge = visit.charge(item.row.start, item.row.end);
        // The refusal may come long after the backlog that caused it has drained.
        if charge.ordinary > 0.0 {
            charge.ordinary += std::mem::take(&mut charge.idle);
        }
        Some((visit, charge))
    }

    /// The typical request's own wait is mostly the batch window, so that is taken off first.
    fn split(&mut self, item: &Item, visit: Visit, mut charge: Charge) {
        if visit.station.is_continuous() && !charge.ahead.is_empty() {
            charge.ordinary += std::mem::take(&mut charge.idle);
        }
        let waited = charge.idle + charge.ordinary + charge.behind_culprits();
        if waited <= 0.0 {
            return self.ledger.items.push(item.clone());
        }
        let excess = waited * (item.excess / item.row.time.max(item.excess));
        let behind = charge.behind_culprits().min(excess);
        let backlog = charge.ordinary.min(excess - behind);
        let part = |time: f64, part: Part| Item {
            worth: item.worth * time / excess,
            part,
            ..item.clone()
        };
        for &(execution, time) in &charge.culprits {
            let job =
                Visit { job: visit.station.largest_job(execution), station: visit.station.clone() };
            let time = time * behind / charge.behind_culprits();
            let mut redirected = part(time, Part::Behind { job: job.clone(), is_subject: false });
            if let Some((subject, stage)) = self.find_culprit(job.station.jobs[job.job].main) {
                let request = self.ledger.subjects[subject].request;
                let row = row(self.study, self.attribution, &self.ledger.subjects[subject], stage);
                let excess = self
                    .excess(request, stage)
                    .max((job.execution().duration() - job.execution().normal) as f64 / 2.0);
                redirected = Item {
                    subject,
                    stage,
                    row,
                    excess,
                    part: Part::Behind { job, is_subject: true },
                    ..redirected
                };
            }
            self.ledger.items.push(redirected);
        }
        let idle = excess - behind - backlog;
        let rest = [
            part(backlog, Part::Backlog(visit.clone(), Arc::new(charge))),
            part(idle, Part::Idle(visit)),
        ];
        self.ledger.items.extend(rest.into_iter().filter(|item| item.worth > 0.0));
    }

    /// The request of this group that `span` belongs to, and the span's stage.
    fn find_culprit(&mut self, span: SpanIdx) -> Option<(usize, StageId)> {
        let (study, requests) = (self.study, &self.group.requests);
        let start = |span: SpanIdx| study.recording.spans.start[span as usize];
        let request = std::iter::successors(Some(span), |&span| study.forest.parent(span))
            .find_map(|root| {
                let first = requests.partition_point(|request| start(request.root) < start(root));
                let mut same_start = (first..requests.len())
                    .take_while(|&at| start(requests[at].root) == start(root));
                same_start.find(|&at| requests[at].root == root)
            })?;
        let subject = self.subject(request);
        let node = self.ledger.subjects[subject].nodes.iter().find(|node| node.span == span)?;
        Some((subject, node.stage))
    }
}

/// At most `most` of them, drawn by their weights, with new ones.
fn thinned(requests: Vec<(u32, f64)>, most: usize) -> Vec<(u32, f64)> {
    if requests.len() <= most {
        return requests;
    }
    let drawn = even_by_weight(requests.iter().map(|&(_, weight)| weight), most);
    drawn.chunk_by(|a, b| a == b).map(|same| (requests[same[0]].0, same.len() as f64)).collect()
}

/// The mean of a share over the items, by their worth; zero for one that has no charge.
fn mean_share(
    items: &[Item],
    charges: &[Option<(Visit, Charge)>],
    share: impl Fn(&Charge) -> f64,
) -> f64 {
    let shares = items
        .iter()
        .zip(charges)
        .filter_map(|(item, charge)| Some(item.worth * share(&charge.as_ref()?.1)));
    shares.sum::<f64>() / items.iter().map(|item| item.worth).sum::<f64>()
}

fn busy_share(items: &[Item], charges: &[Option<(Visit, Charge)>]) -> f64 {
    mean_share(items, charges, |charge| {
        let held = charge.ordinary + charge.behind_culprits();
        held / (held + charge.idle).max(1.0)
    })
}

fn is_hidden_queue(items: &[Item], charges: &[Option<(Visit, Charge)>]) -> bool {
    let released = mean_share(items, charges, |charge| f64::from(u8::from(charge.ends_at_release)));
    busy_share(items, charges).min(released) >= HIDDEN_QUEUE_BUSY_SHARE
}

//! Follows each wait to its end: what were the workers doing meanwhile?

use std::sync::Arc;

use tailsight_analysis::activity::{Charge, Reach, Site, Visit, WaitPlace};
use tailsight_analysis::path::{Stage, StageId};
use tailsight_model::{Nanos, SpanIdx, StageKind, Status};

use super::items::{Gatherer, request_of};
use super::views::{on_own_clock, row};
use super::{Item, Part, Subject};

/// Unobserved time is a queue only if the workers were all busy for this share of it, and most
/// such waits ended as a worker became free.
const HIDDEN_QUEUE_BUSY_SHARE: f64 = 0.7;

type Charges = Vec<Option<(Visit, Charge)>>;

impl Gatherer<'_> {
    pub fn follow_waits(&mut self) {
        let mut items = std::mem::take(&mut self.ledger.items);
        items.sort_by_key(|item| item.stage);
        let total: f64 = items.iter().map(|item| item.worth).sum();
        for of_stage in items.chunk_by(|a, b| a.stage == b.stage) {
            let is_notable = of_stage.iter().map(|item| item.worth).sum::<f64>() >= 0.03 * total;
            let charges = is_notable.then(|| self.best_charges(of_stage)).flatten();
            for (nth, item) in of_stage.iter().enumerate() {
                match charges.as_ref().and_then(|charges| charges[nth].clone()) {
                    Some((visit, charge)) => {
                        let wait = self.without_work(item, &visit);
                        self.split(&wait, visit, charge);
                    }
                    None => self.ledger.items.push(item.clone()),
                }
            }
        }
    }

    /// A name may say that a stage is a queue, but not which work it is a queue for.
    fn best_charges(&self, items: &[Item]) -> Option<Charges> {
        let catalog = self.attribution.profile.catalog();
        let stage = &catalog[items[0].stage];
        // A server that times its queue leaves out only the wait for the step in flight.
        let is_queue = |it: &Stage| it.kind == StageKind::Queue && it.role.is_some();
        let reaches =
            match catalog.stages.iter().any(|it| it.parent == stage.parent && is_queue(it)) {
                true => [Reach::Step, Reach::Whole],
                false => [Reach::Whole, Reach::Step],
            };
        let stated = match stage.kind {
            StageKind::Queue | StageKind::BatchAssembly => Some(self.queue_charges(items)),
            StageKind::Unobserved => reaches
                .into_iter()
                .map(|reach| self.charges(items, reach))
                .find(|it| is_hidden_queue(items, it)),
            // Streams share an engine and wait for no turn.
            StageKind::Decode => return None,
            // A wait inside it is for the stage that follows, which `pools` knows.
            StageKind::KvTransfer => return None,
            _ => None,
        };
        let busy = stated.as_ref().map_or(0.0, |it| busy_share(items, it));
        let is_known =
            busy >= HIDDEN_QUEUE_BUSY_SHARE || (stage.role.is_some() && stated.is_some());
        let inferred = (!is_known).then(|| self.inferred_charges(items)).flatten();
        inferred.filter(|it| stated.is_none() || busy_share(items, it) > busy + 0.2).or(stated)
    }

    fn inferred_charges(&self, items: &[Item]) -> Option<Charges> {
        let site = |item: &Item| {
            let subject = &self.ledger.subjects[item.subject];
            Some(Site::of(self.study, &subject.nodes, subject.longest(item.stage)?))
        };
        // The first to be asked about sets the scale of the waits that are sought.
        let mut by_size = Vec::from_iter(items);
        by_size.sort_by(|a, b| b.worth.total_cmp(&a.worth));
        self.study.inferred_visit(site(by_size[by_size.len() / 4])?);
        let charge = |item: &Item| {
            let visit = self.study.inferred_visit(site(item)?)?;
            let job = visit.station.jobs[visit.job];
            let charge = visit.charge(job.arrived, job.start);
            Some((visit, charge))
        };
        let charges = Vec::from_iter(items.iter().map(charge));
        // In a slow spell many calls are in flight, and some large pool then always fits a little.
        let waited = |(item, charge): (&Item, &Option<(Visit, Charge)>)| {
            let visit = &charge.as_ref()?.0;
            let is_guess = visit.station.workers > 1 && !visit.station.is_batched();
            Some(item.worth * if is_guess { waited_share(visit) } else { 1.0 })
        };
        let waited: f64 = items.iter().zip(&charges).filter_map(waited).sum();
        let worth = items.iter().zip(&charges).filter(|it| it.1.is_some()).map(|it| it.0.worth);
        (2.0 * waited > worth.sum::<f64>()).then_some(charges)
    }

    /// A wait beside a free worker may be for another one, with a queue of its own.
    fn queue_charges(&self, items: &[Item]) -> Charges {
        let shared = self.charges(items, Reach::Whole);
        let has_lanes = !(self.study.keys.worker.is_empty() && self.study.keys.model.is_empty());
        let apart = (has_lanes && busy_share(items, &shared) < HIDDEN_QUEUE_BUSY_SHARE)
            .then(|| self.charges(items, Reach::OwnLane));
        apart
            .filter(|apart| busy_share(items, apart) > busy_share(items, &shared) + 0.2)
            .unwrap_or(shared)
    }

    fn charges(&self, items: &[Item], reach: Reach) -> Charges {
        let charge = |item: &Item| {
            let subject = &self.ledger.subjects[item.subject];
            let segment = subject.longest(item.stage)?;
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

    /// Where the wait and the work share a span, books the work and returns the wait.
    fn without_work(&mut self, item: &Item, visit: &Visit) -> Item {
        if visit.station.inferred.is_none_or(|it| it.place != WaitPlace::Inside) {
            return item.clone();
        }
        let share = waited_share(visit);
        let part = |share: f64| Item {
            worth: item.worth * share,
            excess: item.excess * share,
            ..item.clone()
        };
        let (mut work, mut wait) = (part(1.0 - share), part(share));
        (work.row.time, wait.row.time) = (item.row.time - wait.excess, wait.excess);
        work.served = Some(visit.clone());
        self.ledger.items.extend(Some(work).filter(|it| it.worth > 0.0));
        wait
    }

    /// The typical request's own wait is mostly the batch window, so that is taken off first.
    fn split(&mut self, item: &Item, visit: Visit, mut charge: Charge) {
        if visit.station.is_continuous() && !charge.ahead.is_empty() {
            charge.ordinary += std::mem::take(&mut charge.idle);
        }
        let waited = charge.idle + charge.ordinary + charge.behind_culprits();
        if waited <= 0.0 {
            return self.ledger.items.extend(Some(item.clone()).filter(|it| it.worth > 0.0));
        }
        let excess = waited * (item.excess / item.row.time.max(item.excess));
        let behind = charge.behind_culprits().min(excess);
        let backlog = charge.ordinary.min(excess - behind);
        let part = |time: f64, part: Part| Item {
            worth: item.worth * time / excess,
            waited: item.row.time,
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

    /// The request of this group that `span` belongs to, and the stage in that span that was slow.
    fn find_culprit(&mut self, span: SpanIdx) -> Option<(usize, StageId)> {
        let request = request_of(self.study, self.group, span)?;
        let subject = self.subject(request);
        let Subject { nodes, path, .. } = &self.ledger.subjects[subject];
        let job = nodes.iter().position(|node| node.span == span)?;
        let is_within = |node: usize| {
            std::iter::successors(Some(node), |&it: &usize| (it > job).then(|| nodes[it].parent))
                .any(|it| it == job)
        };
        let inside = path.iter().filter(|it| is_within(it.1.node)).map(|it| it.0);
        let slowest =
            inside.max_by(|&a, &b| self.excess(request, a).total_cmp(&self.excess(request, b)));
        Some((subject, slowest.unwrap_or(nodes[job].stage)))
    }
}

/// Of a job's extra time in the place where it waits. It may work there too.
fn waited_share(visit: &Visit) -> f64 {
    if visit.station.inferred.is_none_or(|it| it.place != WaitPlace::Inside) {
        return 1.0;
    }
    let job = visit.station.jobs[visit.job];
    let (waited, overran) =
        (job.start - job.arrived, (job.end - job.start - visit.execution().normal).max(0));
    waited as f64 / (waited + overran).max(1) as f64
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

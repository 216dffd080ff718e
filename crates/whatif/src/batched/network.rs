//! Settles which requests are replayed, and which of their waits are queues.

use std::collections::BTreeSet;

use tailsight_analysis::Study;
use tailsight_analysis::activity::Reach;
use tailsight_analysis::groups::Group;
use tailsight_analysis::stats::{median, quantile_of};
use tailsight_analysis::traces::Request;
use tailsight_model::StageKind;
use tailsight_report::Flag::Current;

use super::infer;
use super::outline::Outline;
use super::queue::Queue;
use super::stations::Recorded;
use crate::model::{Basis, Unanswered};

pub(super) struct Network {
    pub outline: Outline,
    pub queues: Vec<Queue>,
    /// The work before which a span shows a wait that behaves as no queue.
    pub held: BTreeSet<String>,
    /// The models that show no queue, but take longer the more requests are in them.
    pub crowded: BTreeSet<String>,
}

/// All of them, or the stretch with the most slow ones.
pub(crate) fn replayed<'a>(study: &Study, group: &'a Group, most: usize) -> &'a [Request] {
    let all = &group.requests[..];
    let latency = |request: &Request| study.recording.spans.duration(request.root) as f64;
    let slow_from = quantile_of(all.iter().map(latency), 0.99);
    let slow = Vec::from_iter((0..all.len()).filter(|&at| latency(&all[at]) >= slow_from));
    let slow_before = |end: usize| slow.partition_point(|&at| at < end);
    let stretches = all.windows(most).enumerate().step_by(most / 10);
    stretches.max_by_key(|(at, _)| slow_before(at + most) - slow_before(*at)).map_or(all, |it| it.1)
}

impl Network {
    pub(super) fn new(basis: Basis, requests: &[Request]) -> Result<Network, Unanswered> {
        let whole = Network::reaching(basis, requests, Reach::Whole)?;
        let keys = &basis.study.keys;
        let is_in_doubt = !whole.queues.iter().all(Queue::is_reproduced) && !keys.model.is_empty();
        if keys.worker.is_empty() && !is_in_doubt {
            return whole.unless_work_is_missing();
        }
        // Each GPU, or each model of a process, may have a queue of its own.
        let apart = Network::reaching(basis, requests, Reach::OwnLane)?;
        let error = |network: &Network| network.queues.iter().map(Queue::total_error).sum::<f64>();
        let is_better =
            apart.queues.len() > whole.queues.len() && error(&apart) < 0.7 * error(&whole);
        if is_better { apart } else { whole }.unless_work_is_missing()
    }

    /// A sample that does not say so shows in waits behind nobody.
    fn unless_work_is_missing(self) -> Result<Network, Unanswered> {
        let requests = &self.outline.requests;
        let notable =
            0.05 * median(requests.iter().map(|it| it.latency as f64)) * requests.len() as f64;
        match self.queues.iter().find(|queue| infer::waits_behind_nobody(queue) > notable) {
            None => Ok(self),
            Some(queue) => Err(Unanswered::Refused(format!(
                "Requests waited for {} while no traced work kept it busy, so the traces seem to be \
                 sampled too thinly, or to lack other work of that server. Trace every request for \
                 a minute or two. If it has fewer workers than are shown, give {Current} instances=N.",
                queue.name
            ))),
        }
    }

    /// What proves to be no queue becomes ordinary stages again, and may show queues inside it.
    fn reaching(basis: Basis, requests: &[Request], reach: Reach) -> Result<Network, Unanswered> {
        let elsewhere = in_other_runs(basis, reach);
        let (mut ignored, mut held, mut crowded) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        loop {
            let (outline, recorded) = Outline::new(basis.study, requests, reach, &ignored);
            require_whole_traces(basis, &outline, &recorded)?;
            let queues = recorded.into_iter().map(|it| infer::queue(basis, it, &elsewhere));
            let queues = queues.collect::<Result<Vec<_>, _>>()?;
            let is_whole = basis.group.is_timed && !basis.study.is_sampled(basis.group);
            let (queues, others): (Vec<_>, Vec<_>) =
                queues.into_iter().partition(|it| is_whole && it.is_queue());
            if others.is_empty() {
                return Ok(Network { outline, queues, held, crowded });
            }
            let usual = median(outline.requests.iter().map(|request| request.latency as f64));
            for other in others {
                let waited = other.mean_wait() * other.jobs.len() as f64 / requests.len() as f64;
                crowded.extend(
                    (other.is_model && other.cost.crowding > 0.15).then(|| other.name.clone()),
                );
                held.extend((other.is_wait_stated && waited > 0.02 * usual).then_some(other.name));
                ignored.push(other.station);
            }
        }
    }
}

fn in_other_runs(basis: Basis, reach: Reach) -> Vec<Recorded> {
    let queues_of = |other: &Study| {
        let namesake = other.groups().iter().find(|group| group.name == basis.group.name);
        let group = namesake.or(other.groups().first()).filter(|group| !other.is_sampled(group));
        group.map(|group| {
            Outline::new(other, replayed(other, group, basis.most_requests), reach, &[]).1
        })
    };
    basis.other_runs.iter().filter_map(queues_of).flatten().collect()
}

/// A queue can be replayed only with everyone who was in it.
fn require_whole_traces(
    basis: Basis,
    outline: &Outline,
    found: &[Recorded],
) -> Result<(), Unanswered> {
    let Basis { study, group, .. } = basis;
    // A stated batch size may count a client's rows, which the server's own counters settle.
    let lacks_members = found.iter().any(|it| it.station.has_missing_members)
        && study.check_against_counters(group).and_then(|it| it.traced_share).is_none();
    let reason = if !group.is_timed {
        "The input's timestamps are missing or too coarse to tell who waited behind whom. Log each \
         request's start to the millisecond."
    } else if group.is_thinned {
        tailsight_report::THINNED_FOR_MEMORY
    } else if study.is_sampled(group) || lacks_members {
        "The traces are sampled too thinly: the requests that shared a batch or stood in front are \
         missing. Trace every request for a minute or two."
    } else {
        return Ok(());
    };
    let has_waits = lacks_members || outline.kinds.contains(&StageKind::Queue);
    if has_waits { Err(Unanswered::Refused(reason.to_owned())) } else { Ok(()) }
}

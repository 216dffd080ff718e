//! Requests queued on one replica, which got far more of them than the others did.

use std::collections::BTreeMap;

use tailsight_analysis::stats::{correlation, median, quantile_of};
use tailsight_analysis::summary::replica_names;
use tailsight_analysis::traces::Tier;
use tailsight_model::{Nanos, SpanIdx, StageKind};
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Item, Part};
use crate::counters::{Counted, Counters};

use crate::verdict::{Cause, Rank, Verdict};

/// From outside, a crowded replica looks like a slow one, so the two must compete.
pub(super) const CAUSE: Cause =
    Cause::new(CauseId::Imbalance, Rank::Work, examine).also_typical().counted(count);

/// Times the others' mean traffic.
pub(super) const BUSIER: f64 = 1.5;

/// What one replica was sent, whichever endpoint it came from.
#[derive(Default)]
struct Traffic {
    /// Each visit, with its start and length.
    calls: Vec<(SpanIdx, Nanos, Nanos)>,
    /// Both in order.
    starts: Vec<Nanos>,
    ends: Vec<Nanos>,
}

impl Traffic {
    /// What a request that comes at this time finds.
    fn in_flight(&self, at: Nanos) -> f64 {
        let [begun, ended] =
            [&self.starts, &self.ends].map(|it| it.partition_point(|&time| time < at));
        begun.saturating_sub(ended) as f64
    }

    /// One that gets few requests is there for some time before its first, and after its last.
    fn was_there(&self, at: Nanos) -> bool {
        const GAPS: Nanos = 5;
        let (first, last) = (self.starts[0], self.ends[self.ends.len() - 1]);
        let slack = ((last - first) / self.starts.len() as Nanos).saturating_mul(GAPS);
        (first.saturating_sub(slack)..=last.saturating_add(slack)).contains(&at)
    }

    fn between(&self, from: Nanos, to: Nanos) -> f64 {
        (self.starts.partition_point(|&it| it <= to) - self.starts.partition_point(|&it| it < from))
            as f64
    }
}

fn examine(case: &Case) -> Verdict {
    (case.has_clock() && !case.is_sampled)
        .then(|| crowded(case))
        .flatten()
        .unwrap_or(Verdict::Silent)
}

fn crowded(case: &Case) -> Option<Verdict> {
    let study = case.study;
    let waits = case.open_items().filter_map(|(_, it)| Some((it, visit(case, it)?)));
    let (main, example) = waits.max_by(|a, b| a.0.worth.total_cmp(&b.0.worth))?;
    let (tier, name) = study.replica_of(example)?;
    let arrival = |visit| study.recording.spans.start[study.call_of(visit) as usize];
    let mut all = traffic(case, example, &tier)?;
    // Only replicas that were there at the time could have taken the requests.
    all.retain(|_, it| it.was_there(arrival(example)));
    let (own, others) =
        (all.get(&name)?, Vec::from_iter(all.iter().filter(|it| *it.0 != name).map(|it| it.1)));
    let from = all.values().map(|it| it.starts[0]).max()?;
    let to = all.values().filter_map(|it| it.ends.last().copied()).min()?;
    let (sent, sent_elsewhere) =
        (own.between(from, to), others.iter().map(|it| it.between(from, to)).sum::<f64>());
    let emptiest = |at| others.iter().map(|it| it.in_flight(at)).fold(f64::INFINITY, f64::min);
    let came = |item: &Item| {
        let visit =
            visit(case, item).filter(|&it| study.replica_of(it).is_some_and(|it| it.1 == name))?;
        Some(arrival(visit))
    };
    let claims = case.claim(|it| came(it).is_some_and(|at| own.in_flight(at) > emptiest(at)));
    let found = [
        case.median_of(&claims, |it| Some(own.in_flight(came(it)?))),
        case.median_of(&claims, |it| Some(emptiest(came(it)?))),
    ];
    // Chance alone gives one of several replicas more than the others.
    let fair = sent_elsewhere / others.len() as f64;
    let is_uneven = sent >= BUSIER * fair && sent - fair >= 3.0 * (sent + fair).sqrt();
    let crowds = Vec::from_iter(own.calls.iter().map(|it| (own.in_flight(it.1), it.2 as f64)));
    let is_queue = (!matches!(main.part, Part::Own) || correlation(crowds.iter().copied()) >= 0.6)
        && is_as_quick_alone(&crowds, &others);
    if !is_uneven
        || !is_queue
        || found[0] < (2.0 * found[1]).max(found[1] + 2.0)
        || case.is_ordinary_wait(&claims)
    {
        return None;
    }
    let mut names = replica_names(study, all.iter().map(|(name, it)| (name, it.calls[0].0)));
    let evidence = Evidence::Crowded {
        replica: names.swap_remove(all.keys().position(|it| *it == name)?),
        replicas: all.len() as u64,
        share: sent / (sent + sent_elsewhere),
        in_flight: found.map(|it| it as u64),
    };
    Some(Verdict::explains(Strength::Direct, claims, evidence))
}

/// The visit to a replica in which the time was lost, if other requests can have taken that time.
fn visit(case: &Case, item: &Item) -> Option<SpanIdx> {
    let span = match &item.part {
        Part::Backlog(visit, _) => visit.station.jobs[visit.job].first,
        // Whatever was in front, another replica would have spared the wait.
        Part::Behind { job, .. } => {
            case.ledger
                .subjects
                .iter()
                .find(|it| it.request == item.victim)?
                .nodes
                .iter()
                .find(|it| {
                    case.study.folded_name(it.span)
                        == case.study.folded_name(job.station.jobs[job.job].first)
                })?
                .span
        }
        // Nothing is seen inside a call, and an engine's steps are shared.
        Part::Own if case.study.is_call(item.row.span) => {
            return Some(case.study.visit_of(item.row.span));
        }
        Part::Own if matches!(case.kind(item.stage), StageKind::Prefill | StageKind::Decode) => {
            item.row.span
        }
        _ => return None,
    };
    // A wait for the caller's own workers lies in the caller, even if they only make calls.
    let is_inside = span == item.row.span || !matches!(item.part, Part::Backlog(..));
    Some(if is_inside { case.study.visit_of(span) } else { case.study.entry_of(span) })
}

/// By replica; `None` if there is only one.
fn traffic(case: &Case, example: SpanIdx, tier: &Tier) -> Option<BTreeMap<String, Traffic>> {
    const SAMPLE: usize = 2000;
    let (study, spans) = (case.study, &case.study.recording.spans);
    let visits = || {
        let named = study.spans_named_like(example).filter(|&it| study.visit_of(it) == it);
        named.filter_map(|it| Some((it, study.replica_of(it).filter(|it| it.0 == *tier)?.1)))
    };
    let own = study.replica_of(example)?.1;
    let has_peer = match tier {
        Tier::Service(service) => study.lives().values().any(|it| {
            it.service == *service && it.instance != study.recording.resource_of(example).instance
        }),
        Tier::Route(_) => visits().take(SAMPLE).any(|it| it.1 != own),
    };
    let mut all = BTreeMap::<String, Traffic>::new();
    for (visit, name) in has_peer.then(visits)? {
        let (call, request) = (study.call_of(visit), study.entry_of(study.call_of(visit)));
        // A call that is not traced further ends at the headers, while its reply streams on.
        let is_relayed =
            call == visit && spans.first_attribute(request, &study.keys.stall).is_some();
        let (start, end) = (
            spans.start[call as usize],
            spans.end[if is_relayed { request } else { call } as usize],
        );
        let traffic = all.entry(name).or_default();
        traffic.calls.push((visit, start, spans.duration(call)));
        traffic.starts.push(start);
        traffic.ends.push(end);
    }
    all.values_mut().for_each(|it| {
        it.starts.sort_unstable();
        it.ends.sort_unstable();
    });
    Some(all)
}

/// Given the crowd that each of its requests found, and how long that request took.
fn is_as_quick_alone(crowds: &[(f64, f64)], others: &[&Traffic]) -> bool {
    let least = quantile_of(crowds.iter().map(|it| it.0), 0.05);
    let alone = median(crowds.iter().filter(|it| it.0 <= least).map(|it| it.1));
    let elsewhere = median(others.iter().flat_map(|it| &it.calls).map(|it| it.2 as f64));
    // One that is never without a crowd is allowed the time of those in front.
    alone <= 1.5 * (1.0 + least) * elsewhere
}

fn count(counters: &Counters) -> Option<Counted> {
    counters.worst_replica(|name, own, rest| {
        let (ran, queued, others_queued) =
            (own.each(own.work_ms), own.each(own.queue_ms), rest.each(rest.queue_ms));
        let evidence = Evidence::Uneven {
            replica: name.to_owned(),
            rates: [own.rate(), rest.rate()],
            queued: [queued, others_queued],
        };
        (own.rate() >= BUSIER * rest.rate() && queued >= 2.0 * others_queued && queued >= 0.5 * ran)
            .then_some(Counted { kind: StageKind::Queue, ms: queued - others_queued, evidence })
    })
}

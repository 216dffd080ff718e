//! Ordinary work arrived faster than it could be served.

use tailsight_analysis::activity::{Charge, Visit};
use tailsight_analysis::counters::{Congestion, Step, Sums, peak};
use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_analysis::traces::Request;
use tailsight_model::StageKind;
use tailsight_model::signals::Gauge;
use tailsight_report::{CauseId, Evidence, Need, NextStep, Scope, Strength};

use crate::case::{Case, Claims, Item, Part, Row};
use crate::contrast::{Contrasts, threshold};
use crate::counters::{Counted, Counters};
use crate::head_of_line::is_blocked;
use crate::queues::{Waits, waits};
use crate::slots::until_first_token;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::Saturation, Rank::Waiting, examine).also_typical().counted(count);

/// Even a nearly idle server now and then has one or two executions in front of a request.
const MIN_AHEAD: f64 = 3.0;
const BUSY: f64 = 0.7;

fn examine(case: &Case) -> Verdict {
    if case.has_waits() && !case.has_clock() {
        return Verdict::NotChecked(Need::Timestamps);
    }
    if case.is_sampled || case.has_unexplained_idle_waits() {
        return from_counters(case);
    }
    let waits = waits(case, CauseId::Saturation, |item| !is_blocked(case, item));
    let Some(waits) = waits.filter(|it| case.worth(&it.claims) >= 0.05 * case.whole()) else {
        return from_arrivals(case);
    };
    let (busy, is_bursty, is_ordinary) =
        (waits.busy(), waits.is_bursty(case), waits.is_ordinary(case));
    let Waits { mut claims, item, visit, also_fits } = waits;
    let (station, stage) = (&visit.station, item.booked_to);

    let of_waits = |figure: &dyn Fn(&Item, &Visit, &Charge) -> f64| {
        case.median_of(&claims, |item| match &item.part {
            Part::Backlog(visit, charge) if item.booked_to == stage => {
                Some(figure(item, visit, charge))
            }
            _ => None,
        })
    };
    let waited = case.median_of(&claims, |item| Some(item.waited));
    let in_front = of_waits(&|_, visit, charge| {
        let earlier = charge.ahead.iter().map(|&other| visit.station.executions[other].size());
        (earlier.sum::<usize>() + visit.execution().size() - 1) as f64
    });
    let usual_batch = station.jobs.len() as f64 / station.executions.len() as f64;
    let backlog = in_front / usual_batch - (station.workers - 1) as f64;
    let fuller: Claims = case
        .open_items()
        .filter_map(|(idx, item)| Some((idx, larger_batch(case, item)?)))
        .collect();
    let fuller_batches =
        Some(case.worth(&fuller)).filter(|&it| it >= 0.2 * case.worth(&claims)).map(ms);
    claims.extend(fuller);
    let is_long = waited >= MIN_AHEAD * visit.execution().normal as f64;
    if (is_ordinary || (backlog < MIN_AHEAD && busy < BUSY && !is_long)) && !station.is_continuous()
    {
        return Verdict::Ordinary(claims);
    }
    // To a client, a server with one slot looks like one worker. More slots are the cheaper fix.
    let is_one_slot =
        station.workers == 1 && until_first_token(case).is_some_and(|it| it.stage == stage);
    let evidence = match is_one_slot {
        true => Evidence::Slots { waited: ms(waited), slots: 1 },
        false => Evidence::Backlog {
            waited: ms(waited),
            workers: station.workers,
            busy: (!station.is_continuous()).then_some(busy),
            is_bursty: is_bursty && busy < BUSY,
            ahead: in_front.max(1.0) as u64,
            fuller_batches,
        },
    };
    Verdict::explains(Strength::Direct, claims, evidence).or(also_fits)
}

/// Whatever was in front, workers that are this busy leave no room to catch up.
pub(super) fn is_overloaded(item: &Item) -> bool {
    crate::queues::behind(item).is_some_and(|it| it.station.overall_busy_share() >= BUSY)
}

/// Under load batches are fuller, and so take longer.
fn larger_batch(case: &Case, item: &Item) -> Option<f64> {
    let is_own =
        matches!(item.part, Part::Own) && case.is_model(item.stage) && case.scope == Scope::Tail;
    let visit: Visit = is_own.then(|| case.visit(item))?.filter(|it| it.execution().size() > 1)?;
    (!visit.station.is_slow(visit.execution())).then_some(1.0)
}

/// With no span for the wait, it shows inside the work, which is then slow after a rush of arrivals.
/// Requests in flight would not do: any slowness raises those.
fn from_arrivals(case: &Case) -> Verdict {
    let otherwise = || {
        case.rule_out_if_most(
            &case.claim(|it| is_blocked(case, it) && !is_overloaded(it)),
            "the waits were not behind ordinary work",
        )
    };
    if case.scope != Scope::Tail || !case.has_clock() || case.group.timelines > 1 {
        return otherwise();
    }
    let start = |root: u32| case.study.recording.spans.start[root as usize];
    let window = 2 * case.attribution.cohorts.threshold;
    let arrivals = |row: &Row| {
        if case.group.is_sliced {
            case.study.slice_of(case.root(row))?;
        }
        let (requests, since) =
            (&case.group.requests[..row.request], start(case.root(row)) - window);
        // A window that began before the recording would make all later ones look like a rush.
        requests.first().filter(|first| start(first.root) <= since)?;
        // They are few and the last, so the search starts from the end.
        let is_earlier = |request: &Request| start(request.root) < since;
        let mut reaches = std::iter::successors(Some(16), |reach| Some(4 * reach));
        let reach = reaches.find(|&reach| {
            reach >= requests.len() || is_earlier(&requests[requests.len() - reach])
        })?;
        let recent = &requests[requests.len().saturating_sub(reach)..];
        Some((recent.len() - recent.partition_point(is_earlier)) as f64)
    };
    let found = case.open_views().filter(|view| case.is_work(view.stage)).find_map(|view| {
        let (least, _) = threshold(view, 1, arrivals)?;
        let usual = median(view.rows.iter().filter_map(arrivals));
        let main =
            Contrasts::telling(case, [view].into_iter(), |row| Some(arrivals(row)? >= least))
                .0
                .into_iter()
                .next()?;
        // Slow requests come in clumps, so the rush itself must be beyond chance.
        let rush = case.median_of(&main.claims, |item| arrivals(&item.row));
        (rush >= usual + 3.5 * usual.max(1.0).sqrt()).then_some((main, rush / usual.max(1.0)))
    });
    let Some((main, factor)) = found else { return otherwise() };
    let evidence = Evidence::Rush { factor, window: ms(window as f64), effect: main.effect(case) };
    Verdict::explains(Strength::Correlated, main.claims, evidence)
}

/// Counters see every request, so they can tell what a sample of traces cannot.
fn from_counters(case: &Case) -> Verdict {
    let waits = case.open_items().filter(|(_, item)| case.kind(item.booked_to) == StageKind::Queue);
    let claims: Claims = waits.clone().map(|(idx, _)| (idx, 1.0)).collect();
    let Some((_, main)) = waits.max_by(|a, b| a.1.worth.total_cmp(&b.1.worth)) else {
        return Verdict::Silent;
    };
    let strings = &case.study.recording.strings;
    let model = case
        .study
        .nearby_attribute(main.row.span, &case.study.keys.model)
        .map(|model| model.text(strings));
    let is_its = |track: &&tailsight_analysis::counters::Track| {
        model.as_deref().zip(track.label("model")).is_none_or(|(ours, theirs)| ours == theirs)
    };
    let tracks: Vec<_> = case.study.counters.models().filter(is_its).collect();
    let steps: Vec<_> = tracks.iter().flat_map(|track| &track.steps).collect();
    match Congestion::find(&steps) {
        Some(congestion) if congestion.is_saturation() => {
            let evidence = Evidence::Congested(congestion.describe());
            Verdict::explains(Strength::Counters, claims, evidence).then(NextStep::Metrics)
        }
        _ if tracks.is_empty() => Verdict::NotChecked(Need::EveryRequestOrMetrics),
        _ => Verdict::NotChecked(Need::EveryRequest),
    }
}

fn count(Counters { steps, .. }: &Counters) -> Option<Counted> {
    /// With less room than this leaves, a server admits no prompt of any length.
    const FULL_KV_CACHE: f64 = 0.95;
    let found = |ms, evidence| Counted { kind: StageKind::Queue, ms, evidence };
    if let Some(congestion) = Congestion::find(steps) {
        let evidence = Evidence::Congested(congestion.describe());
        return congestion.is_saturation().then(|| found(congestion.queue_ms(), evidence));
    }
    // Some servers time no queue, and only say how many are in it.
    let all = Sums::of(steps.iter().copied());
    let (waiting, running) = (all.waiting_ms / 1000.0 / all.seconds, peak(steps, Gauge::Running)?);
    let served =
        if all.requests > 0.0 { all.requests } else { peak(steps, Gauge::Waiting)? + running };
    let is_full = |step: &&&Step| peak(&[**step], Gauge::KvUsage) >= Some(FULL_KV_CACHE);
    let while_full = Sums::of(steps.iter().filter(is_full).copied());
    let waiting_while_full = while_full.waiting_ms / 1000.0 / while_full.seconds;
    let is_kv_full = while_full.waiting_ms > all.waiting_ms / 2.0 && waiting_while_full >= 1.0;
    let evidence = Evidence::Waiting {
        mean: waiting,
        most_running: running,
        while_kv_full: is_kv_full.then_some([waiting_while_full, while_full.seconds * 1000.0]),
        is_counted: all.requests > 0.0,
    };
    (all.queue_ms == 0.0 && all.preemptions == 0.0 && (is_kv_full || waiting >= running.max(1.0)))
        .then(|| found(all.waiting_ms / served, evidence))
}

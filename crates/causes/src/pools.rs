//! What the workers of a prefill or a decode pool were doing while a request waited for one.

use std::collections::BTreeMap;

use tailsight_analysis::path::StageId;
use tailsight_analysis::stats::{median, quantile_of, weighted_quantile};
use tailsight_model::{Nanos, Pool, SpanIdx, StageKind};

use crate::case::{Case, Claims, Item};

/// A level counts as a worker's ceiling unless it is above it for this share of its busy time.
const ABOVE_CEILING: f64 = 0.01;
/// This share of a ceiling below it still counts as at it.
const BAND: f64 = 0.1;
/// A worker has room at this share of its ceiling.
const ROOM: f64 = 0.7;
/// By chance a worker is sometimes at its ceiling, and a full one sometimes seems not to be. So
/// these shares of the time decide for all of it.
const MOSTLY_FULL: f64 = 0.6;
const SELDOM_FULL: f64 = 0.25;

/// The pool whose queue the stage is, or holds.
pub(crate) fn queue_of(case: &Case, stage: StageId) -> Option<Pool> {
    let role = case.attribution.profile.catalog()[stage].role?;
    role.pool.filter(|_| role.holds_queue || role.kind == Some(StageKind::Queue))
}

/// Whether the stage is the transfer and the wait for a decode worker in one.
pub(crate) fn is_handover(case: &Case, stage: StageId) -> bool {
    case.kind(stage) == StageKind::KvTransfer && queue_of(case, stage).is_some()
}

/// One request at one worker.
#[derive(Clone, Copy)]
pub(crate) struct Stay {
    arrived: Nanos,
    admitted: Nanos,
    left: Nanos,
    pub input: f64,
    /// What it holds in the KV cache, on average.
    tokens: f64,
    output: f64,
}

impl Stay {
    fn of(case: &Case, wait: SpanIdx) -> Stay {
        let (study, spans) = (case.study, &case.study.recording.spans);
        let request = study.forest.parent(wait).unwrap_or(wait);
        let input = study.input_length(wait).unwrap_or(0.0);
        let output = study.nearby_number(wait, &study.keys.output_tokens).unwrap_or(0.0);
        let (arrived, admitted) = (spans.start[wait as usize], spans.end[wait as usize]);
        let left = spans.end[request as usize].max(admitted);
        Stay { arrived, admitted, left, input, tokens: input + output / 2.0, output }
    }

    /// A handover may hold the rest of the step in flight, and the request's own first one.
    fn is_beyond_first_step(&self) -> bool {
        const STEPS: f64 = 3.0;
        self.output < 2.0 || self.wait() > STEPS * (self.left - self.admitted) as f64 / self.output
    }

    pub(crate) fn wait(&self) -> f64 {
        (self.admitted - self.arrived) as f64
    }
}

/// Requests, and their tokens.
#[derive(Clone, Copy, Default)]
struct Load {
    count: f64,
    tokens: f64,
}

#[derive(Default)]
struct Worker {
    /// In order of arrival.
    stays: Vec<Stay>,
    longest: Nanos,
    ceiling: Load,
    /// More of its time lies at the ceiling than just below. Without a limit, the top is thin.
    is_limited: bool,
}

impl Worker {
    fn new(mut stays: Vec<Stay>) -> Worker {
        stays.sort_by_key(|stay| stay.arrived);
        let steps = |it: &Stay| [(it.admitted, 1.0, it.tokens), (it.left, -1.0, -it.tokens)];
        let mut steps = Vec::from_iter(stays.iter().flat_map(steps));
        steps.sort_by_key(|step| step.0);
        let (mut load, mut levels) = (Load::default(), Vec::new());
        for pair in steps.windows(2) {
            load = Load { count: load.count + pair[0].1, tokens: load.tokens + pair[0].2 };
            levels.extend((load.count > 0.0).then_some((load, (pair[1].0 - pair[0].0) as f64)));
        }
        let top = |figure: fn(&Load) -> f64| {
            weighted_quantile(levels.iter().map(|it| (figure(&it.0), it.1)), 1.0 - ABOVE_CEILING)
        };
        let ceiling = Load { count: top(|it| it.count), tokens: top(|it| it.tokens) };
        let longest = stays.iter().map(|it| it.left - it.arrived).max().unwrap_or(0);
        let piles_up = |figure: fn(&Load) -> f64, least_band: f64| {
            let (top, band) = (figure(&ceiling), (BAND * figure(&ceiling)).max(least_band));
            let time_above = |from: f64| {
                levels.iter().filter(|it| figure(&it.0) > from).map(|it| it.1).sum::<f64>()
            };
            let at_top = time_above(top - band);
            at_top >= time_above(top - 2.0 * band) - at_top
        };
        let is_limited = piles_up(|it| it.count, 1.0) || piles_up(|it| it.tokens, 0.0);
        Worker { stays, longest, ceiling, is_limited }
    }

    /// All that may have been there while `own` waited.
    fn beside(&self, own: &Stay) -> &[Stay] {
        let before = |time: Nanos| self.stays.partition_point(|it| it.arrived < time);
        &self.stays[before(own.arrived - self.longest)..before(own.admitted)]
    }

    /// The means of the running and of the waiting, while `own` waited.
    fn loads(&self, own: &Stay) -> [Load; 2] {
        let mut loads = [Load::default(); 2];
        for stay in self.beside(own) {
            let parts = [(stay.admitted, stay.left), (stay.arrived, stay.admitted)];
            for (load, (from, to)) in loads.iter_mut().zip(parts) {
                let overlap = (to.min(own.admitted) - from.max(own.arrived)).max(0);
                let share = overlap as f64 / own.wait().max(1.0);
                *load =
                    Load { count: load.count + share, tokens: load.tokens + share * stay.tokens };
            }
        }
        loads
    }
}

/// Everybody who passed through one stage of waiting.
pub(crate) struct Workers<'a> {
    case: &'a Case<'a>,
    all: BTreeMap<(usize, String), Worker>,
    /// What the stage takes with little or no queue.
    quick: f64,
}

impl<'a> Workers<'a> {
    pub(crate) fn of(case: &'a Case<'a>, wait: SpanIdx) -> Workers<'a> {
        let mut stays = BTreeMap::<_, Vec<Stay>>::new();
        for span in case.study.spans_named_like(wait) {
            stays.entry(worker_of(case, span)).or_default().push(Stay::of(case, span));
        }
        let quick = quantile_of(stays.values().flatten().map(Stay::wait), 0.1);
        let all = stays.into_iter().map(|(key, stays)| (key, Worker::new(stays))).collect();
        Workers { case, all, quick }
    }

    pub(crate) fn stays(&self) -> impl Iterator<Item = &Stay> + Clone {
        self.all.values().flat_map(|worker| &worker.stays)
    }

    fn visit(&self, item: &Item) -> Option<(&Worker, Stay)> {
        let span = item.row.span;
        Some((self.all.get(&worker_of(self.case, span))?, Stay::of(self.case, span)))
    }

    pub(crate) fn ceiling(&self, item: &Item) -> Option<f64> {
        Some(self.visit(item)?.0.ceiling.count)
    }

    /// The worker stayed at its ceiling, in requests or in memory, with more wanting in than that.
    /// It took this one in its turn, just after another had ended.
    fn was_full(&self, item: &Item) -> bool {
        let Some((worker, own)) = self.visit(item) else { return false };
        let ([running, waiting], most) = (worker.loads(&own), worker.ceiling);
        // With no limit, the number running is a few times its root below its highest.
        let by_count = most.count - running.count <= most.count.sqrt() / 2.0
            && running.count + waiting.count > most.count;
        let by_memory = running.tokens >= ROOM * most.tokens - own.tokens.min(0.2 * most.tokens)
            && running.tokens + waiting.tokens > most.tokens;
        let others = worker.beside(&own);
        let since = own.arrived.max(own.admitted - (4.0 * self.quick) as Nanos);
        let was_released = others.iter().any(|it| (since..own.admitted).contains(&it.left));
        let margin = self.quick as Nanos;
        let was_overtaken =
            others.iter().any(|it| it.arrived > own.arrived && it.admitted + margin < own.admitted);
        worker.is_limited && (by_count || by_memory) && was_released && !was_overtaken
    }

    pub(crate) fn had_room(&self, item: &Item) -> bool {
        self.visit(item).is_some_and(|(worker, own)| {
            let ([running, _], most) = (worker.loads(&own), worker.ceiling);
            running.count <= ROOM * most.count && running.tokens <= ROOM * most.tokens
        })
    }

    /// Whether others got in without a wait while as many were running. Where some requests are
    /// missing from the data, a full worker seems to have room, but it is still fuller than usual.
    pub(crate) fn is_no_fuller(&self, claims: &Claims) -> bool {
        const MAX_COMPARED: usize = 200;
        // A long prompt finds a worker full that has room for a short one.
        let load = |worker: &Worker, own: &Stay| {
            let [running, _] = worker.loads(own);
            [running.count, running.tokens + own.tokens]
        };
        let mut quick = Vec::new();
        for worker in self.all.values() {
            let stays = worker.stays.iter().filter(|it| it.wait() <= 2.0 * self.quick);
            let step = stays.clone().count().div_ceil(MAX_COMPARED).max(1);
            quick.extend(stays.step_by(step).map(|it| load(worker, it)));
        }
        let visits = claims.iter().filter_map(|it| self.visit(self.case.item(it.0)));
        let slow = Vec::from_iter(visits.map(|(worker, own)| load(worker, &own)));
        let mean = |loads: &[[f64; 2]], nth: usize| {
            loads.iter().map(|it| it[nth]).sum::<f64>() / loads.len() as f64
        };
        // In a queue that never empties, even the quickest waited for others to end.
        let is_brief =
            self.quick <= 0.1 * median(self.stays().map(|it| (it.left - it.admitted) as f64));
        let is_even = quantile_of(self.stays().map(Stay::wait), 0.9) <= 1.5 * self.quick;
        (is_brief || is_even) && (0..2).all(|nth| mean(&slow, nth) <= 1.1 * mean(&quick, nth))
    }

    /// Whether a queue stood at this worker and hardly any at the others that were in service.
    pub(crate) fn was_alone(&self, item: &Item) -> bool {
        const MIN_QUEUE: f64 = 3.0;
        let Some((worker, own)) = self.visit(item) else { return false };
        let is_peer = |other: &&Worker| {
            let ends = other.stays.first().zip(other.stays.last());
            !std::ptr::eq(*other, worker)
                && ends.is_some_and(|it| it.0.arrived < own.admitted && it.1.left > own.arrived)
        };
        let mut peers = self.all.values().filter(is_peer).peekable();
        let waiting = |worker: &Worker| worker.loads(&own)[1].count;
        self.case.group.timelines <= 1
            && peers.peek().is_some()
            && waiting(worker) >= MIN_QUEUE
            && median(peers.map(waiting)) < 0.2 * waiting(worker)
    }
}

fn worker_of(case: &Case, span: SpanIdx) -> (usize, String) {
    let recording = &case.study.recording;
    let id = recording.spans.first_attribute(span, &case.study.keys.worker);
    let id = id.map(|id| id.text(&recording.strings).into_owned());
    (recording.resource_of(span).instance.index(), id.unwrap_or_default())
}

/// The open time in the stage that is both the transfer and the wait for a decode worker.
pub(crate) struct Handovers<'a> {
    pub workers: Workers<'a>,
    pub claims: Claims,
    /// Of those, the ones whose worker was full.
    pub full: Claims,
    /// Of all the stage's time, open or not.
    full_share: f64,
}

impl<'a> Handovers<'a> {
    pub(crate) fn of(case: &'a Case<'a>) -> Option<Handovers<'a>> {
        let is_its = |item: &Item| {
            is_handover(case, item.booked_to)
                && item.stage == item.booked_to
                && Stay::of(case, item.row.span).is_beyond_first_step()
        };
        let claims = case.claim(is_its);
        if case.worth(&claims) < 0.05 * case.whole() {
            return None;
        }
        let workers = Workers::of(case, case.item(claims.first()?.0).row.span);
        let is_full = |item: &Item| is_its(item) && !case.is_sampled && workers.was_full(item);
        let worth = |is_such: &dyn Fn(&Item) -> bool| {
            case.ledger.items.iter().filter(|it| is_such(it)).map(|it| it.worth).sum::<f64>()
        };
        let (full, full_share) = (case.claim(is_full), worth(&is_full) / worth(&is_its));
        Some(Handovers { workers, claims, full, full_share })
    }

    pub(crate) fn are_queued(&self) -> bool {
        self.full_share >= MOSTLY_FULL
    }

    pub(crate) fn are_seldom_queued(&self) -> bool {
        self.full_share <= SELDOM_FULL
    }
}

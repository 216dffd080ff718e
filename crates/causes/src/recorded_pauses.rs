//! Pauses that the process recorded itself, as spans with the attribute `tailsight.pause`.
//!
//! Those who arrive during a pause are then served all at once and slow each other down, so a pause
//! reaches on until that pile has gone.
//!
//! ```text
//! process    |------ pause ------|-- pile --|
//! in flight  ==============================        stopped in some stage
//! arriving         ...............=========        first outside the server, then in the pile
//! ```

use std::collections::BTreeMap;

use tailsight_analysis::stats::{mean_to_ms as ms, weighted_quantile};
use tailsight_analysis::traces::{Process, Request};
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, SpanIdx, SpanKind, StageKind, Sym, Value};
use tailsight_report::{CauseId, Evidence, Measurement, NextStep, PauseKind, Strength};

use crate::case::{Case, Claims, Item, Part};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::GlobalPause, Rank::Stopped, examine);

const PAUSE: &str = "tailsight.pause";
/// The stage that ran on the event loop throughout a stall.
const BLOCKER: &str = "tailsight.pause.stage";
/// Fewer requests than this, beyond those usually in flight, are no pile.
const MIN_PILE: f64 = 2.0;
/// A pile that lasts longer than this many times its pause has another cause.
const MAX_PILE_LENGTH: Nanos = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Collection,
    BlockedLoop(Option<Sym>),
}

struct Pause {
    start: Nanos,
    end: Nanos,
    /// When its pile had gone.
    reach: Nanos,
    /// Whether more than one request was in flight or arrived.
    is_shared: bool,
    reason: Reason,
}

/// The start, end and weight of a request, as its process saw it.
type Stay = (Nanos, Nanos, f64);

fn examine(case: &Case) -> Verdict {
    let Some(pauses) = pauses(case).filter(|_| case.has_clock()) else { return Verdict::Silent };
    let mut claims = Claims::new();
    let mut worths = BTreeMap::<(Reason, Nanos, Nanos), f64>::new();
    let candidates = case
        .open_items()
        .filter(|(_, item)| !matches!(item.part, Part::Behind { is_subject: false, .. }));
    for (idx, item) in candidates {
        let held = held(case, item, &pauses);
        let total: f64 = held.iter().map(|&(_, time)| time).sum();
        let share = (total / item.excess).min(1.0);
        for (pause, time) in held {
            *worths.entry((pause.reason, pause.start, pause.end)).or_default() +=
                item.worth * share * time / total;
        }
        claims.extend((share > 0.0).then_some((idx, share)));
    }
    let (evidence, next_step) = describe(case, &worths);
    Verdict::explains(Strength::Direct, claims, evidence).then(next_step)
}

fn describe(case: &Case, worths: &BTreeMap<(Reason, Nanos, Nanos), f64>) -> (Evidence, NextStep) {
    let mut by_reason = BTreeMap::<Reason, f64>::new();
    worths.iter().for_each(|(&(reason, ..), worth)| *by_reason.entry(reason).or_default() += worth);
    let main = by_reason.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(reason, _)| reason);
    let lengths = || {
        let of_main = worths.iter().filter(|((reason, ..), _)| Some(*reason) == main);
        of_main.map(|(&(_, start, end), &worth)| ((end - start) as f64, worth))
    };
    let (kind, next_step) = match main {
        Some(Reason::BlockedLoop(Some(stage))) => (
            PauseKind::BlockedLoop(Some(case.study.recording.strings.get(stage).to_owned())),
            NextStep::Explain,
        ),
        Some(Reason::BlockedLoop(None)) => {
            (PauseKind::BlockedLoop(None), NextStep::Measure(Measurement::BlockingCallback))
        }
        _ => (PauseKind::Collection, NextStep::Measure(Measurement::Heap)),
    };
    let (pauses, length) = (lengths().count() as u64, ms(weighted_quantile(lengths(), 0.5)));
    (Evidence::RecordedPauses { kind, pauses, length }, next_step)
}

/// The pauses that delayed the item, each with the time that it took.
fn held<'a>(
    case: &Case,
    item: &Item,
    pauses: &'a BTreeMap<Process, Vec<Pause>>,
) -> Vec<(&'a Pause, f64)> {
    let (span, intervals) = match case.before_callee(&item.row).filter(|_| case.is_gap(item.stage))
    {
        Some(wait) => (wait.span, vec![(wait.from, wait.to)]),
        None => (item.row.span, case.intervals(item)),
    };
    let Some(pauses) = pauses.get(&case.study.process_of(span)) else { return Vec::new() };
    let is_own_work = case.is_work(item.stage) && case.kind(item.stage) != StageKind::Unobserved;
    let usual = case.attribution.typical.stage(item.stage.index()) as Nanos;
    let mut held = Vec::new();
    for (from, to) in intervals {
        let mut resumed = to;
        let earlier = pauses[..pauses.partition_point(|pause| pause.start < to)].iter().rev();
        for pause in earlier.take_while(|pause| pause.reach > from) {
            // A call goes on during a pause, and is only held up if its answer came meanwhile.
            let ended_with_it = resumed - pause.reach <= usual + (pause.end - pause.start) / 4;
            let stops_work = is_own_work && pause.reason == Reason::Collection;
            if (ended_with_it || stops_work) && !is_its_own_doing(case, item, pause) {
                held.push((pause, (pause.reach.min(to) - pause.start.max(from)) as f64));
                resumed = pause.start;
            }
        }
    }
    held
}

/// The stage that blocks the loop would have taken as long on a thread of its own. A model's time
/// has causes of its own, and with nobody else there it is no more than a slow stage.
fn is_its_own_doing(case: &Case, item: &Item, pause: &Pause) -> bool {
    let spans = &case.study.recording.spans;
    let is_blocker = pause.reason == Reason::BlockedLoop(Some(spans.name[item.row.span as usize]))
        && (spans.start[item.row.span as usize] - pause.start).abs() < MILLISECOND;
    is_blocker && (case.is_model(item.stage) || !pause.is_shared)
}

/// Each process's pauses, in order and apart.
fn pauses(case: &Case) -> Option<BTreeMap<Process, Vec<Pause>>> {
    let (recording, spans) = (&case.study.recording, &case.study.recording.spans);
    let (kinds, blockers) = (recording.keys(&[PAUSE]), recording.keys(&[BLOCKER]));
    if kinds.is_empty() {
        return None;
    }
    let mut pauses = BTreeMap::<Process, Vec<Pause>>::new();
    for span in spans.indices().filter(|&span| case.study.forest.is_root(span)) {
        let Some(kind) = spans.first_attribute(span, &kinds) else { continue };
        let reason = match spans.first_attribute(span, &blockers) {
            _ if kind.text(&recording.strings) == "gc" => Reason::Collection,
            Some(Value::Text(stage)) => Reason::BlockedLoop(Some(stage)),
            _ => Reason::BlockedLoop(None),
        };
        let (start, end) = (spans.start[span as usize], spans.end[span as usize]);
        let pause = Pause { start, end, reach: end, is_shared: false, reason };
        pauses.entry(case.study.process_of(span)).or_default().push(pause);
    }
    let mut stays = BTreeMap::<Process, Vec<Stay>>::new();
    let is_served = |&span: &SpanIdx| {
        spans.kind[span as usize] == SpanKind::Server && !spans.retired[span as usize]
    };
    for span in spans.indices().filter(is_served) {
        let weight = Request::new(case.study, span).weight;
        let stay = (spans.start[span as usize], spans.end[span as usize], weight);
        stays.entry(case.study.process_of(span)).or_default().push(stay);
    }
    for (process, pauses) in &mut pauses {
        merge(pauses);
        add_piles(pauses, stays.get(process).map_or(&[], Vec::as_slice));
    }
    (!pauses.is_empty()).then_some(pauses)
}

/// A collection also stalls the loop. It is the reason if it makes up most of that stall.
fn merge(pauses: &mut Vec<Pause>) {
    pauses.sort_unstable_by_key(|pause| (pause.start, pause.end, pause.reason));
    pauses.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            let end = earlier.end.max(later.end);
            let is_most = |pause: &Pause| 2 * (pause.end - pause.start) >= end - earlier.start;
            if !is_most(earlier) || (later.reason == Reason::Collection && is_most(later)) {
                earlier.reason = later.reason;
            }
            (earlier.end, earlier.reach) = (end, end);
        }
        overlaps
    });
}

fn add_piles(pauses: &mut Vec<Pause>, stays: &[Stay]) {
    let mut steps: Vec<(Nanos, f64)> =
        stays.iter().flat_map(|&(start, end, weight)| [(start, weight), (end, -weight)]).collect();
    steps.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let mut in_flight = 0.0;
    for step in &mut steps {
        in_flight += step.1;
        step.1 = in_flight;
    }
    let from = |time: Nanos| steps.partition_point(|step| step.0 < time);
    let level = |time: Nanos| from(time).checked_sub(1).map_or(0.0, |last| steps[last].1);
    let mut before = 0.0;
    for mut pause in std::mem::take(pauses) {
        let length = pause.end - pause.start;
        match pauses.last_mut().filter(|earlier| pause.start < earlier.reach) {
            // Serving a pile sets off small collections.
            Some(earlier) if 2 * length < earlier.end - earlier.start => continue,
            Some(earlier) => earlier.reach = pause.start,
            None => before = level(pause.start),
        }
        let limit = pause.end.saturating_add(MAX_PILE_LENGTH * length);
        let after = &steps[from(pause.end)..from(limit)];
        // Taking them all in is work too, so the pile begins a little after the pause.
        let mut soon = after.iter().take_while(|step| step.0 <= pause.end + length / 2);
        let piled = soon.position(|step| step.1 >= before + MIN_PILE);
        if let Some(piled) = piled {
            let gone = after[piled..].iter().find(|step| step.1 <= before);
            pause.reach = gone.map_or(limit, |step| step.0);
        }
        pause.is_shared = piled.is_some() || level(pause.start.midpoint(pause.end)) > 1.5;
        pauses.push(pause);
    }
}

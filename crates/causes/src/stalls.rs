//! Stretches in which a process did nothing, and whether it could have.
//!
//! A quiet process with one slow request is silent too. A standstill also holds up unlike work, or
//! keeps new requests out, which then come in all at once.

use std::collections::BTreeMap;

use tailsight_analysis::path::span_kind;
use tailsight_analysis::stats::{median, quantile_of};
use tailsight_analysis::traces::{Process, precedes_call};
use tailsight_model::{Nanos, SpanIdx, SpanKind, StageKind, Sym, Value};

use crate::case::{Case, Claims, Item, Part, Row, Stretch};

/// A silence counts if this many spans would usually have ended in it.
const MIN_MISSING_ENDS: f64 = 4.0;
/// The silences show in the arrivals if this many requests would usually have begun in them.
const MIN_MISSING_ARRIVALS: f64 = 6.0;
/// One slow stage with a queue behind it is silent too. A pause catches other work as well.
const MAX_SHARE_OF_ONE_STAGE: f64 = 0.6;
/// Another thread may end a span or two.
const MAX_STRAYS: usize = 2;
const MAX_SLOW_ROWS: usize = 100;

pub(crate) struct Stall {
    /// Any of its process.
    pub span: SpanIdx,
    pub start: Nanos,
    pub end: Nanos,
    /// Of each request in flight, the innermost span that was running.
    pub running: Vec<SpanIdx>,
    /// The requests inside the process that took clearly longer than usual.
    pub held: usize,
    /// Those that came in as it ended.
    pub pile: usize,
    in_flight: usize,
    /// The process was seen with more requests in flight, so it was not merely full.
    had_room: bool,
    /// The names of the innermost spans that were running throughout, waits aside.
    caught: Vec<Sym>,
    arrivals: usize,
    usual_arrivals: f64,
}

#[derive(Default)]
pub(crate) struct Stalls {
    /// Of the service whose standstills hold most of the time.
    pub found: Vec<Stall>,
    /// Silences were seen, whatever they were.
    pub has_silences: bool,
    /// The time during which other spans of every process concerned went on ending.
    pub lively: Claims,
}

/// A process's spans near the slow requests.
#[derive(Default)]
struct Timeline {
    spans: Vec<SpanIdx>,
    /// With whether each is an end, in order.
    events: Vec<(Nanos, bool, SpanIdx)>,
    ends_per_nano: f64,
    arrivals_per_nano: f64,
}

impl Stall {
    pub(crate) fn length(&self) -> f64 {
        (self.end - self.start) as f64
    }
}

/// The row's own process and its caller's, and for the time around a callee that one's too.
fn stretches(case: &Case, row: &Row, is_gap: bool) -> impl Iterator<Item = Stretch> {
    let own = Stretch { span: row.span, from: row.start, to: row.end };
    let caller = case.study.forest.parent(case.study.entry_of(row.span));
    [own]
        .into_iter()
        .chain(caller.map(|span| Stretch { span, ..own }))
        .chain(case.before_callee(row).filter(|_| is_gap))
}

pub(crate) fn find(case: &Case) -> Stalls {
    let excess = &case.attribution.excess;
    let is_large = |item: &Item| {
        item.excess >= 0.25 * excess.total.min(excess.cap / 3.0)
            && !matches!(item.part, Part::Behind { is_subject: false, .. })
    };
    let mut probes = Vec::new();
    for (idx, item) in case.open_items().filter(|(_, item)| is_large(item)) {
        let found = stretches(case, &item.row, case.is_gap(item.stage));
        probes.extend(found.map(|it| (it, item.excess, Some(idx))));
    }
    // The tail meets few stalls, and more of them show better what they have in common.
    for view in &case.ledger.views {
        for row in view.rows.iter().filter(|row| view.is_slow(row)).take(MAX_SLOW_ROWS) {
            let found = stretches(case, row, case.is_gap(view.stage));
            probes.extend(found.map(|it| (it, row.time - view.median, None)));
        }
    }
    probes.sort_by_key(|(it, ..)| it.from - it.to);
    let timelines = timelines(case, probes.iter().map(|it| it.0));

    let (mut by_service, mut silent) = (BTreeMap::<Sym, Vec<Stall>>::new(), Vec::new());
    for &(stretch, excess, item) in &probes {
        let process = case.study.process_of(stretch.span);
        let Some(timeline) = timelines.get(&process) else { continue };
        let (start, end) = timeline.silence(stretch);
        let length = (end - start.max(stretch.from)) as f64;
        silent.extend(item.filter(|_| length >= 0.4 * excess));
        if length < 0.5 * excess.max(case.attribution.typical.latency())
            || length * timeline.ends_per_nano < MIN_MISSING_ENDS
        {
            continue;
        }
        let stalls = by_service.entry(case.service_of(stretch.span)).or_default();
        let is_same = |it: &Stall| {
            case.study.process_of(it.span) == process && it.start < end && start < it.end
        };
        if !stalls.iter().any(is_same) {
            stalls.push(timeline.describe(case, stretch, start, end));
        }
    }
    let mut lively =
        Vec::from_iter(probes.iter().filter_map(|it| it.2).filter(|it| !silent.contains(it)));
    lively.sort_unstable();
    lively.dedup();
    let has_silences = !by_service.is_empty();
    let standstills =
        by_service.into_values().filter(|it| catches_unlike_work(it) || stops_arrivals(it));
    let worth = |stalls: &Vec<Stall>| case.worth(&claims(case, stalls, |_| true));
    let found = standstills.max_by(|a, b| worth(a).total_cmp(&worth(b))).unwrap_or_default();
    Stalls { found, has_silences, lively: lively.into_iter().map(|idx| (idx, 1.0)).collect() }
}

/// The open time that was lost in the stalls, or in the piles after them.
pub(crate) fn claims(case: &Case, stalls: &[Stall], counts: impl Fn(&Item) -> bool) -> Claims {
    let (study, spans) = (case.study, &case.study.recording.spans);
    let share = |item: &Item| {
        let own = case.intervals(item).into_iter().map(|(from, to)| Stretch {
            span: item.row.span,
            from,
            to,
        });
        let lost = |stretch: Stretch| -> Nanos {
            let arrived = stretch.from.min(spans.start[study.entry_of(stretch.span) as usize]);
            // A callee may be waiting for the rest of what its caller has to send.
            let lineage = std::iter::successors(Some(stretch.span), |&it| study.forest.parent(it));
            let processes = Vec::from_iter(lineage.take(32).map(|it| study.process_of(it)));
            let is_met = |it: &&Stall| {
                processes.contains(&study.process_of(it.span))
                    && arrived <= it.end + (it.end - it.start) / 4
            };
            let reach = |it: &Stall| if it.pile > 1 { 2 * it.end - it.start } else { it.end };
            stalls.iter().filter(is_met).map(|it| stretch.overlap(it.start, reach(it))).sum()
        };
        let in_callee = case.before_callee(&item.row).filter(|_| case.is_gap(item.stage));
        own.map(lost).sum::<Nanos>().max(in_callee.map_or(0, lost)) as f64 / item.excess
    };
    let items = case
        .open_items()
        .filter(|(_, it)| !matches!(it.part, Part::Behind { is_subject: false, .. }));
    items
        .filter(|it| counts(it.1))
        .map(|(idx, item)| (idx, share(item)))
        .filter(|claim| claim.1 > 0.0)
        .collect()
}

/// Within a fifth of their median, as the collections of one heap are.
pub(crate) fn are_alike(stalls: &[Stall]) -> bool {
    let [low, middle, high] =
        [0.25, 0.5, 0.75].map(|it| quantile_of(stalls.iter().map(Stall::length), it));
    high - low <= 0.4 * middle
}

/// Most stalls hold up two kinds of work at once, or at least no one kind is in nearly all of them.
fn catches_unlike_work(stalls: &[Stall]) -> bool {
    let mut by_stage = BTreeMap::<Sym, f64>::new();
    stalls
        .iter()
        .flat_map(|it| &it.caught)
        .for_each(|&stage| *by_stage.entry(stage).or_default() += 1.0);
    let most = by_stage.values().copied().fold(0.0, f64::max);
    let is_scattered = by_stage.len() > 1
        && most <= MAX_SHARE_OF_ONE_STAGE * by_stage.values().sum::<f64>().max(stalls.len() as f64);
    let is_shared = median(stalls.iter().map(|it| it.held as f64)) >= 2.0;
    let mixed = stalls.iter().filter(|it| it.caught.len() > 1).count();
    let [arrivals, usual] = [|it: &Stall| it.arrivals as f64, |it: &Stall| it.usual_arrivals]
        .map(|it| stalls.iter().map(it).sum::<f64>());
    let takes_requests_in = usual >= MIN_MISSING_ARRIVALS && arrivals >= 0.35 * usual;
    is_shared && !takes_requests_in && (2 * mixed > stalls.len() || is_scattered)
}

/// A frozen process accepts nothing either, and then takes in all that had piled up: more than the
/// requests in flight, whose replies are all that a closed-loop client would have been waiting for.
fn stops_arrivals(stalls: &[Stall]) -> bool {
    let sum = |figure: fn(&Stall) -> f64| stalls.iter().map(figure).sum::<f64>();
    // One arrival is no evidence: it may be what ended the silence.
    let (usual, piled) = (sum(|it| it.usual_arrivals), sum(|it| it.pile.saturating_sub(1) as f64));
    usual >= MIN_MISSING_ARRIVALS
        && sum(|it| it.arrivals as f64) <= 0.05 * usual
        && piled
            > sum(|it| it.in_flight as f64)
                .min(0.8 * usual)
                .max(0.5 * usual)
                .max(usual / 4.0 + 1.5 * usual.sqrt())
        && 2.0 * sum(|it| f64::from(u8::from(it.had_room))) > stalls.len() as f64
}

fn timelines(
    case: &Case,
    stretches: impl Iterator<Item = Stretch> + Clone,
) -> BTreeMap<Process, Timeline> {
    let (study, spans) = (case.study, &case.study.recording.spans);
    let mut timelines = BTreeMap::from_iter(
        stretches.clone().map(|it| (study.process_of(it.span), Timeline::default())),
    );
    // A duplicate would pass for a second request that was held up too.
    let is_in_use = |span| match study.forest.parent(span) {
        // A client goes on sending while its server stands still.
        Some(parent) => !precedes_call(&study.recording, span, parent),
        None => study.forest.is_root(span),
    };
    let around = stretches.map(|it| (it.from - 2 * (it.to - it.from), it.to + (it.to - it.from)));
    for span in case.spans_during(around).filter(|&it| is_in_use(it)) {
        if let Some(timeline) = timelines.get_mut(&study.process_of(span)) {
            timeline.spans.push(span);
            timeline.events.extend([
                (spans.start[span as usize], false, span),
                (spans.end[span as usize], true, span),
            ]);
        }
    }
    let watched = case.group.watched(study).unwrap_or(Nanos::MAX) as f64;
    for (process, timeline) in &mut timelines {
        timeline.events.sort_unstable();
        let life = &study.lives()[process];
        let watched = watched.min((life.last - life.first).max(1) as f64);
        (timeline.ends_per_nano, timeline.arrivals_per_nano) =
            (life.spans as f64 / watched, life.entries as f64 / watched);
    }
    timelines
}

impl Timeline {
    /// The longest part of the stretch in which no span ended, strays aside. It may begin earlier.
    fn silence(&self, Stretch { from, to, .. }: Stretch) -> (Nanos, Nanos) {
        let (before, later) = self.events.split_at(self.events.partition_point(|it| it.0 <= from));
        let earliest = from - 2 * (to - from);
        let first = before
            .iter()
            .rev()
            .take_while(|it| it.0 > earliest)
            .find(|it| it.1)
            .map_or(earliest, |it| it.0);
        let ends = later.iter().take_while(|it| it.0 < to).filter(|it| it.1).map(|it| it.0);
        let times = Vec::from_iter([first].into_iter().chain(ends).chain([to]));
        let longest = |strays: usize| {
            let pieces = times.windows(strays + 2).map(|it| (it[0], it[strays + 1]));
            pieces.max_by_key(|it| it.1 - it.0.max(from))
        };
        let length = |it: &(Nanos, Nanos)| (it.1 - it.0.max(from)) as f64;
        (1..=MAX_STRAYS).fold(longest(0).unwrap_or((from, to)), |best, strays| {
            let is_better = |it: &(Nanos, Nanos)| {
                length(it) > 1.25 * length(&best)
                    && length(it) * self.ends_per_nano > 20.0 * strays as f64
            };
            longest(strays).filter(is_better).unwrap_or(best)
        })
    }

    fn describe(&self, case: &Case, stretch: Stretch, start: Nanos, end: Nanos) -> Stall {
        let (study, spans) = (case.study, &case.study.recording.spans);
        let events = &self.events[self.events.partition_point(|it| it.0 < start)
            ..self.events.partition_point(|it| it.0 <= end)];
        // With no start in it either, its edges are known exactly.
        let quiet = events.windows(2).max_by_key(|it| it[1].0 - it[0].0.max(stretch.from));
        let quiet = quiet.filter(|it| {
            2 * (it[1].0 - it[0].0.max(stretch.from)) >= end - start.max(stretch.from)
        });
        let start = quiet.map_or(start, |it| it[0].0);

        let runs = |span: SpanIdx| {
            (spans.start[span as usize]..spans.end[span as usize])
                .contains(&start.max(stretch.from).midpoint(end))
        };
        // A batch's own span, or a consumer's, is top-level too.
        let kind = spans.kind[study.entry_of(stretch.span) as usize];
        let is_request = |span: SpanIdx| {
            study.is_entry(span) && [kind, SpanKind::Server].contains(&spans.kind[span as usize])
        };
        let requests = Vec::from_iter(self.spans.iter().copied().filter(|&it| is_request(it)));
        let in_flight = requests.iter().filter(|&&it| runs(it)).count();
        let start = if in_flight == 0 { start.max(stretch.from) } else { start };
        let length = end - start;
        let is_late = |span: SpanIdx| {
            spans.duration(span) as f64 >= case.usual_length(span) + length as f64 / 3.0
        };
        let begun = |from: Nanos, to: Nanos| {
            requests.iter().filter(|&&it| (from..to).contains(&spans.start[it as usize])).count()
        };

        let is_work = |&span: &SpanIdx| {
            runs(span)
                && (is_request(span)
                    || (!study.is_entry(span) && spans.kind[span as usize].is_awaited()))
                && study.forest.children(span).iter().all(|&it| study.is_entry(it))
                && is_late(span)
                && !case.is_wait(span)
        };
        let name = |span: SpanIdx| match span_kind(study, span, StageKind::Other) {
            StageKind::Queue | StageKind::BatchAssembly | StageKind::Unobserved => None,
            // One engine does both, and a long prefill stops every stream.
            StageKind::Prefill | StageKind::Decode => Some(Sym::EMPTY),
            // Calls of several names wait alike for a store that is stuck.
            _ => Some(
                spans
                    .first_attribute(span, &study.keys.database)
                    .and_then(|it| match it {
                        Value::Text(store) => Some(store),
                        _ => None,
                    })
                    .unwrap_or(study.folded_name(span)),
            ),
        };
        let mut caught =
            Vec::from_iter(self.spans.iter().copied().filter(is_work).filter_map(name));
        caught.sort_unstable();
        caught.dedup();
        let steps = self.events.iter().filter(|it| is_request(it.2));
        // Rounded stamps make requests that follow each other seem to overlap for a moment.
        let (mut level, mut fuller_since, mut longest_fuller) = (0, 0, 0);
        for &(time, is_end, _) in steps {
            match (is_end, level - in_flight as i64) {
                (false, 0) => fuller_since = time,
                (true, 1) => longest_fuller = longest_fuller.max(time - fuller_since),
                _ => {}
            }
            level += if is_end { -1 } else { 1 };
        }
        Stall {
            span: stretch.span,
            start,
            end,
            running: self
                .spans
                .iter()
                .copied()
                .filter(|&it| {
                    runs(it)
                        && !study
                            .forest
                            .children(it)
                            .iter()
                            .any(|&it| runs(it) && !study.is_entry(it))
                })
                .collect(),

            held: requests.iter().filter(|&&it| runs(it) && is_late(it)).count(),
            pile: begun(end - length / 10, end + length / 4),
            in_flight,
            had_room: longest_fuller as f64 > case.attribution.typical.latency() / 2.0,
            caught,
            arrivals: begun(start + length / 5, end - length / 10),
            usual_arrivals: length as f64 * self.arrivals_per_nano,
        }
    }
}

//! Separates a prefill from the wait before it, where a router timed only both together.
//!
//! An engine runs one step at a time, so a prompt's own time began when the last one in front of
//! it had ended. Those that end together shared their step.
//!
//! ```text
//! in front  |===========|
//! this one      |-queue-|=prefill=|
//! ```

use std::collections::{BTreeMap, BTreeSet};

use tailsight_model::StageKind::Prefill;
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, NewSpan, Origin, Pool, Recording, Role, SpanIdx, vocabulary};

use super::request::{CACHED_TOKENS, WORKER};
use super::stages::{PREFILL, PREFILL_QUEUE};
use crate::dialects::forest::SpanForest;
use crate::dialects::rewrite::{Stage, count, extent, restate, text};

pub(super) static WITH_QUEUE: Stage = Stage {
    name: "prefill and its queue",
    role: Role::new(Some(Prefill), Origin::Derived, "prefill_time_ms").in_pool(Pool::Prefill),
};

/// The replies of one step reach the router within this time.
const SAME_STEP: Nanos = 3 * MILLISECOND;
/// So many prompts must have met an idle worker for their times to say what a prefill costs.
const MIN_ALONE: usize = 5;

struct Prompt {
    span: SpanIdx,
    start: Nanos,
    end: Nanos,
    /// Those that were not cached.
    tokens: f64,
}

pub(super) fn split(recording: &mut Recording) {
    let Some(name) = recording.strings.find(WITH_QUEUE.name) else { return };
    let forest = SpanForest::of(recording, |recording, span| {
        super::request::is_logged(recording, span, "dynamo")
    });
    let mut by_worker = BTreeMap::<String, Vec<Prompt>>::new();
    for &span in forest.members.iter().filter(|&&it| recording.spans.name[it as usize] == name) {
        // Without the worker, nobody is known to have been in front.
        let Some(worker) = text(recording, span, WORKER) else { continue };
        let request = forest.parent(recording, span).unwrap_or(span);
        let [input, cached] = [vocabulary::INPUT_TOKENS, &[CACHED_TOKENS]]
            .map(|keys| count(recording, request, keys).unwrap_or(0));
        let ((start, end), tokens) = (extent(recording, span), (input - cached).max(1) as f64);
        by_worker.entry(worker.to_owned()).or_default().push(Prompt { span, start, end, tokens });
    }
    for mut prompts in by_worker.into_values() {
        prompts.sort_by_key(|it| (it.start, it.end));
        let least = least_time(&prompts);
        let mut ends = BTreeSet::new();
        for prompt in &prompts {
            let in_front = ends.range(..=prompt.end - least(prompt).max(SAME_STEP)).next_back();
            write(recording, prompt, in_front.map_or(prompt.start, |&end| prompt.start.max(end)));
            ends.insert(prompt.end);
        }
    }
}

/// Somewhat less than any prompt of its length took at an idle worker. It keeps a worker that runs
/// steps side by side, as a pipeline does, from seeming to have a queue.
fn least_time(prompts: &[Prompt]) -> impl Fn(&Prompt) -> Nanos + use<> {
    let (mut busy_until, mut alone) = (Nanos::MIN, Vec::new());
    for prompt in prompts {
        alone.extend((prompt.start >= busy_until).then_some(prompt));
        busy_until = busy_until.max(prompt.end);
    }
    let least = |each: fn(&Prompt) -> f64| {
        let times = alone.iter().map(|it| (it.end - it.start) as f64 / each(it));
        times.reduce(f64::min).filter(|_| alone.len() >= MIN_ALONE).unwrap_or(0.0)
    };
    let (of_a_prompt, of_a_token) = (least(|_| 1.0), least(|it| it.tokens));
    move |it| ((0.8 * of_a_prompt.max(of_a_token * it.tokens)) as Nanos).min(it.end - it.start)
}

fn write(recording: &mut Recording, prompt: &Prompt, began: Nanos) {
    let whole = recording.spans.row(prompt.span);
    let parts = [(&PREFILL_QUEUE, prompt.start, began), (&PREFILL, began, prompt.end)];
    for (nth, (stage, start, end)) in (1..).zip(parts) {
        let (id, name) = (whole.id.derived(nth), recording.strings.intern(stage.name));
        let (start, end, role) = (Some(start), Some(end), Some(&stage.role));
        restate(recording, prompt.span, &NewSpan { id, name, start, end, role, ..whole }, &[]);
    }
}

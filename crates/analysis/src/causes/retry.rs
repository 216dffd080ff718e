//! A call failed and was made again.

use tailsight_model::{StageKind, Status, Sym, Value};

use super::case::{Case, Item, Subject};
use super::{Cause, Evidence, TAIL, Verdict};
use crate::path::words;

pub(super) const CAUSE: Cause = Cause {
    name: "retry",
    scopes: TAIL,
    remedy: "Fix what makes the call fail. Meanwhile shorten its time-out and back-off, or hedge it.",
    examine,
};

/// Bounds the search for a later attempt.
const MAX_SIBLINGS: usize = 256;

fn examine(case: &Case) -> Verdict {
    let keys = Keys {
        resends: case.study.keys_where(|key| {
            ["retry", "resend", "retries"].iter().any(|word| key.contains(word))
                && !key.contains("alloc")
                && !key.contains("max")
        }),
        attempts: case.study.keys_where(|key| key.ends_with("attempt")),
    };
    let mut calls = Vec::new();
    let mut claims = Vec::new();
    for (idx, item) in case.slow_items() {
        if let Some(call) = retried_call(case, item, &keys) {
            calls.push(call);
            claims.push((idx, 1.0));
        }
    }
    calls.sort_unstable();
    let Some(call) = calls.chunk_by(|a, b| a == b).max_by_key(|same| same.len()) else {
        let has_calls = case.slow_items().any(|(_, item)| {
            matches!(case.kind(item.stage), StageKind::Downstream | StageKind::FeatureFetch)
        });
        return if has_calls {
            Verdict::ruled_out("no failed call was repeated")
        } else {
            Verdict::Irrelevant
        };
    };
    let summary = format!("{} repeated {} after it had failed.", case.how_many(&claims), call[0]);
    Verdict::explains(Evidence::Direct, claims, summary)
}

struct Keys {
    /// Zero on a first attempt.
    resends: Vec<Sym>,
    /// Zero or one on a first attempt.
    attempts: Vec<Sym>,
}

/// The name of the retried call that the item lies in, or between the attempts of.
fn retried_call<'a>(case: &'a Case, item: &Item, keys: &Keys) -> Option<&'a str> {
    let subject = case.subject(item);
    let is_backoff = words(case.name(item.stage))
        .iter()
        .any(|word| ["backoff", "retry", "sleep"].contains(&word.as_str()));
    let beside = match case.kind(item.stage) {
        StageKind::Unobserved => {
            let gaps = subject
                .path
                .iter()
                .filter(|(stage, _)| *stage == item.stage)
                .filter_map(|(_, segment)| segment.between);
            gaps.filter_map(|(after, before)| {
                after.filter(|&after| {
                    before.is_some_and(|before| {
                        subject.nodes[after].stage == subject.nodes[before].stage
                    })
                })
            })
            .collect()
        }
        _ if is_backoff => subject.nodes[subject.nodes[item.row.node].parent]
            .children
            .clone()
            .take(MAX_SIBLINGS)
            .collect(),
        _ => Vec::new(),
    };
    let lineage =
        std::iter::successors(Some(item.row.node), |&node| Some(subject.nodes[node].parent))
            .take_while(|&node| node > 0);
    let call =
        beside.into_iter().chain(lineage).find(|&node| was_retried(case, subject, node, keys))?;
    Some(case.name(subject.nodes[call].stage))
}

fn was_retried(case: &Case, subject: &Subject, node: usize, keys: &Keys) -> bool {
    let (study, nodes) = (case.study, &subject.nodes);
    let spans = &study.recording.spans;
    let number = |span, keys: &[Sym]| match spans.first_attribute(span, keys) {
        Some(Value::Bool(is_set)) => f64::from(u8::from(is_set)),
        value => value.and_then(|value| value.number(&study.recording.strings)).unwrap_or(0.0),
    };
    let siblings = nodes[nodes[node].parent].children.clone().take(MAX_SIBLINGS);
    let attempts: Vec<_> = siblings
        .map(|sibling| &nodes[sibling])
        .filter(|other| other.stage == nodes[node].stage)
        .collect();
    let has_failed = |span| {
        spans.status[span as usize] != Status::Ok || number(span, &study.keys.http_status) >= 429.0
    };
    attempts.iter().any(|attempt| {
        let is_repeated = || {
            attempts
                .iter()
                .any(|later| later.span != attempt.span && later.whole.0 >= attempt.until)
        };
        number(attempt.span, &keys.resends) > 0.0
            || number(attempt.span, &keys.attempts) > 1.0
            || (has_failed(attempt.span) && is_repeated())
    })
}

//! A call failed and was made again.

use tailsight_analysis::path::Place;
use tailsight_model::stage_names::words;
use tailsight_model::{StageKind, Status, Sym, Value};
use tailsight_report::{CauseId, Evidence, Strength};

use super::case::{Case, Item, Subject};
use super::{Cause, TAIL, Verdict};

pub(super) const CAUSE: Cause = Cause { id: CauseId::Retry, scopes: TAIL, examine };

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
        return repeated_without_failure(case);
    };
    let evidence = Evidence::Retried { call: call[0].to_owned() };
    Verdict::explains(Strength::Direct, claims, evidence)
}

/// A call that a typical request makes once and a slow one two or three times, with a pause between,
/// looks like a retry even where no failure was recorded.
fn repeated_without_failure(case: &Case) -> Verdict {
    let is_call =
        |stage| matches!(case.kind(stage), StageKind::Downstream | StageKind::FeatureFetch);
    let catalog = case.attribution.profile.catalog();
    let pauses = case.slow_items().filter_map(|(_, item)| match catalog[item.stage].place {
        Place::Gap { after: Some(call), before } if before == Some(call) && is_call(call) => {
            Some((item, call))
        }
        _ => None,
    });
    let repeated = pauses
        .max_by(|a, b| a.0.worth.total_cmp(&b.0.worth))
        .filter(|&(_, call)| case.usual_count(call) == 1.0);
    let Some((pause, call)) = repeated else {
        let has_calls = case.slow_items().any(|(_, item)| is_call(item.stage));
        return if has_calls {
            Verdict::ruled_out("no failed call was repeated")
        } else {
            Verdict::Irrelevant
        };
    };
    let attempts =
        |item: &Item| case.subject(item).nodes.iter().filter(|node| node.stage == call).count();
    let items = case.slow_items().filter(|(_, item)| {
        [call, pause.stage].contains(&item.stage) && (2..=4).contains(&attempts(item))
    });
    let claims: Vec<_> = items.map(|(idx, _)| (idx, 1.0)).collect();
    let evidence = Evidence::Repeated { call: case.named(call) };
    Verdict::explains(Strength::Hypothesis, claims, evidence)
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

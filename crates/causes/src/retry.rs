//! A call failed and was made again.

use tailsight_analysis::path::Node;
use tailsight_model::{Status, Sym, Value};
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Item, Subject};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::Retry, Rank::Event, examine);

/// Bounds the search for a later attempt.
const MAX_SIBLINGS: usize = 64;

struct Keys {
    /// Zero on a first attempt.
    resends: Vec<Sym>,
    /// Zero or one on a first attempt.
    attempts: Vec<Sym>,
}

fn examine(case: &Case) -> Verdict {
    let keys = Keys {
        resends: case.study.keys_where(|key| {
            ["retry", "resend", "retries"].iter().any(|word| key.contains(word))
                && !key.contains("alloc")
                && !key.contains("max")
        }),
        attempts: case.study.keys_where(|key| key.ends_with("attempt")),
    };
    if let Some((claims, call)) =
        search(case, |subject, call| was_retried(case, subject, call, &keys))
    {
        return Verdict::explains(Strength::Direct, claims, Evidence::Retried { call });
    }
    // A call that a typical request makes once and a slow one two or three times, with a pause
    // between, looks like a retry even where no failure was recorded.
    let is_repeated = |subject: &Subject, call: &Node| {
        let attempts = attempts(case, subject, call);
        let is_pause = |it: &[&Node]| {
            (it[1].whole.0 - it[0].whole.1) as f64 > 0.25 * case.usual_length(call.span)
        };
        case.is_remote(call)
            && (2..=4).contains(&attempts.len())
            && attempts.windows(2).all(is_pause)
            && case.usual_count(call) == 1.0
    };
    // A library may retry inside one span, so a retry is never ruled out.
    search(case, is_repeated).map_or(Verdict::Silent, |(claims, call)| {
        Verdict::explains(Strength::Hypothesis, claims, Evidence::Repeated { call })
    })
}

/// The items in or between the attempts of such a call, and the name of the largest one's.
fn search(
    case: &Case,
    is_such: impl Fn(&Subject, &Node) -> bool,
) -> Option<(crate::case::Claims, String)> {
    let call_of = |item: &Item| {
        let subject = case.subject(item);
        let around = subject.lineage(item.row.node).map(|it| &subject.nodes[it]);
        backed_off_from(case, item).into_iter().chain(around).find(|call| is_such(subject, call))
    };
    let found = Vec::from_iter(
        case.slow_items().filter_map(|(idx, item)| Some((idx, item, call_of(item)?))),
    );
    let (.., call) = found.iter().max_by(|a, b| a.1.worth.total_cmp(&b.1.worth))?;
    let mut name = case.call_name(call.stage, call.span);
    // A proxy's log gives all calls one name, and the time may all be lost at one upstream.
    let address = |node: &Node| case.study.address_of(node.span);
    let is_logged = case.study.recording.spans.role(call.span).is_some();
    if let Some(own) = address(call).filter(|_| is_logged)
        && found.iter().all(|it| address(it.2).as_ref() == Some(&own))
    {
        name = format!("{name} ({own})");
    }
    Some((found.iter().map(|it| (it.0, 1.0)).collect(), name))
}

/// The call that came both just before and just after a gap, or a span that calls nothing.
fn backed_off_from<'a>(case: &'a Case, item: &Item) -> Option<&'a Node> {
    let (subject, node) = (case.subject(item), item.row.node);
    let (after, before) = match subject.longest(item.stage)?.between {
        Some((after, before)) => (after?, before?),
        None if case.is_remote(&subject.nodes[node]) => return None,
        None => (node.checked_sub(1)?, node + 1),
    };
    let (after, before) = (&subject.nodes[after], subject.nodes.get(before)?);
    (after.parent == before.parent && case.are_alike(after, before)).then_some(after)
}

/// In order of start.
fn attempts<'a>(case: &Case, subject: &'a Subject, call: &Node) -> Vec<&'a Node> {
    let siblings =
        subject.nodes[subject.nodes[call.parent].children.clone()].iter().take(MAX_SIBLINGS);
    // A retry may go to another replica, but asks for the same.
    siblings.filter(|it| case.are_alike(it, call)).collect()
}

fn was_retried(case: &Case, subject: &Subject, call: &Node, keys: &Keys) -> bool {
    let (study, spans) = (case.study, &case.study.recording.spans);
    let number = |span, keys: &[Sym]| match spans.first_attribute(span, keys) {
        Some(Value::Bool(is_set)) => f64::from(u8::from(is_set)),
        value => value.and_then(|value| value.number(&study.recording.strings)).unwrap_or(0.0),
    };
    let has_failed = |span| {
        spans.status[span as usize] != Status::Ok || number(span, &study.keys.http_status) >= 429.0
    };
    let attempts = attempts(case, subject, call);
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

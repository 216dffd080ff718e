//! The request waited for the slowest of many parallel calls.

use std::collections::BTreeMap;

use tailsight_analysis::stats::{mean_to_ms as ms, median, weighted_quantile};
use tailsight_model::{SpanIdx, Value, privacy};
use tailsight_report::{CauseId, Evidence, RequestClass, Strength};

use crate::case::{Case, Item};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::FanoutStraggler, Rank::Work, examine).everyday();

const MIN_CALLS: usize = 3;
/// The straggler takes at least this many times as long as the median of the others.
const MIN_FACTOR: f64 = 2.0;

struct Straggler {
    span: SpanIdx,
    length: f64,
    others: Vec<SpanIdx>,
    others_length: f64,
}

fn examine(case: &Case) -> Verdict {
    let fanned: Vec<(usize, &Item, Straggler)> = case
        .slow_items()
        .filter_map(|(idx, item)| Some((idx, item, straggler(case, item)?)))
        .collect();
    if fanned.is_empty() {
        return Verdict::Silent;
    }
    let late: Vec<_> = fanned
        .iter()
        .filter(|(_, _, call)| call.length >= MIN_FACTOR * call.others_length)
        .collect();
    let claims: Vec<_> = late
        .iter()
        .map(|(idx, item, call)| (*idx, (call.length - call.others_length) / item.excess))
        .collect();
    if claims.is_empty() {
        return case.rule_out_if_most(
            &fanned.iter().map(|it| (it.0, 1.0)).collect(),
            "the parallel calls were slow together",
        );
    }
    if case.is_ordinary_spread(&claims) {
        return Verdict::Ordinary(claims);
    }
    let figure = |figure: fn(&Straggler) -> f64| {
        weighted_quantile(late.iter().map(|(_, item, call)| (figure(call), item.worth)), 0.5)
    };
    let which = shared_trait(
        case,
        &late.iter().map(|(_, item, call)| (item.worth, call)).collect::<Vec<_>>(),
    );
    let evidence = Evidence::Straggler {
        calls: figure(|call| call.others.len() as f64 + 1.0),
        time: ms(figure(|call| call.length)),
        usual: ms(figure(|call| call.others_length)),
        which,
        of: late.len(),
    };
    Verdict::explains(Strength::Direct, claims, evidence)
}

/// The item's span or the nearest one around it that ran beside others like it. Unlike branches,
/// such as the steps of an ensemble, are no fan-out.
fn straggler(case: &Case, item: &Item) -> Option<Straggler> {
    let nodes = &case.subject(item).nodes;
    case.subject(item).lineage(item.row.node).take(8).map(|node| &nodes[node]).find_map(|node| {
        let length = node.whole.1 - node.whole.0;
        let siblings = nodes[node.parent].children.clone().map(|sibling| &nodes[sibling]);
        let beside: Vec<_> = siblings
            .filter(|other| other.span != node.span && other.fit.is_awaited())
            .filter(|other| {
                other.stage == node.stage || (case.is_remote(other) && case.is_remote(node))
            })
            .collect();
        let overlapping = beside
            .iter()
            .filter(|other| other.whole.1 > node.whole.0 && other.whole.0 < node.whole.1);
        (overlapping.count() + 1 >= MIN_CALLS).then(|| Straggler {
            span: node.span,
            length: length as f64,
            others_length: median(
                beside.iter().map(|other| (other.whole.1 - other.whole.0) as f64),
            ),
            others: beside.iter().map(|other| other.span).collect(),
        })
    })
}

/// A name or attribute that most stragglers have and few of the other calls do.
fn shared_trait(case: &Case, stragglers: &[(f64, &Straggler)]) -> Option<(RequestClass, usize)> {
    let recording = &case.study.recording;
    let traits = |span: SpanIdx| {
        let attributes = recording
            .spans
            .attributes(span)
            .map(|(key, value)| (recording.strings.get(key), value));
        attributes.chain([("", Value::Text(recording.spans.name[span as usize]))])
    };
    let mut counts = BTreeMap::<_, (f64, usize)>::new();
    for &(worth, call) in stragglers {
        let is_rare = |own: &(_, _)| {
            let alike = call
                .others
                .iter()
                .take(200)
                .filter(|&&other| traits(other).any(|theirs| theirs == *own))
                .count();
            2 * alike < call.others.len().min(200)
        };
        for own in traits(call.span).filter(is_rare) {
            let shown = match own {
                ("", name) => {
                    privacy::kept_name(&name.text(&recording.strings)).into_owned().into()
                }
                (key, value) => privacy::shown_or_stand_in(key, value, &recording.strings),
            };
            let (total, count) = counts.entry((own.0, shown)).or_default();
            (*total, *count) = (*total + worth, *count + 1);
        }
    }
    let ((key, value), (worth, count)) =
        counts.into_iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
    let class = RequestClass::OneOf { key: key.to_owned(), values: vec![value.into_owned()] };
    let is_most = worth >= 0.6 * stragglers.iter().map(|&(worth, _)| worth).sum::<f64>();
    (is_most && count >= 3).then_some((class, count))
}

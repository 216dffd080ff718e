//! Many like calls were made one after another.

use tailsight_analysis::intervals::union_length;
use tailsight_analysis::path::{Place, StageId};
use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_model::{Nanos, StageKind};
use tailsight_report::{CauseId, Evidence, Scope, Strength};

use super::case::{Case, Item, Part};
use super::{BOTH, Cause, Verdict};

pub(super) const CAUSE: Cause = Cause { id: CauseId::SerialCalls, scopes: BOTH, examine };

const MIN_CALLS: f64 = 4.0;
/// Calls overlap if their lengths add up to more than this many times their union.
const MAX_OVERLAP: f64 = 1.3;

struct Calls {
    stage: StageId,
    count: f64,
    median_length: f64,
}

fn examine(case: &Case) -> Verdict {
    let own = case.slow_items().filter(|(_, item)| matches!(item.part, Part::Own));
    let repeated: Vec<(usize, &Item, Calls)> =
        own.filter_map(|(idx, item)| Some((idx, item, calls(case, item)?))).collect();
    let Some((_, _, main)) = repeated.iter().max_by(|a, b| a.1.worth.total_cmp(&b.1.worth)) else {
        return Verdict::Irrelevant;
    };
    let usual = if case.scope == Scope::Tail { case.usual_count(main.stage) } else { 1.0 };
    let of_stage = || {
        repeated
            .iter()
            .filter(|(_, _, calls)| calls.stage == main.stage && calls.count >= 1.3 * usual)
    };
    // What the extra calls account for, even if each was also slower than usual.
    let share = |item: &Item, calls: &Calls| {
        let by_count = item.row.time * (1.0 - usual / calls.count) / item.excess;
        if item.stage == calls.stage {
            by_count.min(1.3 * (calls.count - usual) * calls.median_length / item.excess)
        } else {
            by_count
        }
    };
    let claims: Vec<_> = of_stage().map(|(idx, item, calls)| (*idx, share(item, calls))).collect();
    if claims.is_empty() {
        return Verdict::ruled_out("the slow requests made no more calls than the typical one");
    }
    let evidence = Evidence::SerialCalls {
        call: case.named(main.stage),
        calls: median(of_stage().map(|(_, _, calls)| calls.count)),
        usual_calls: (case.scope == Scope::Tail).then_some(usual),
        each: ms(median(of_stage().map(|(_, _, calls)| calls.median_length))),
    };
    Verdict::explains(Strength::Direct, claims, evidence)
}

/// The repeated stage that the item lies in, or between the calls of. A decode step for each token
/// is no call that could be batched.
fn calls(case: &Case, item: &Item) -> Option<Calls> {
    let (catalog, nodes) = (case.attribution.profile.catalog(), &case.subject(item).nodes);
    let innermost = match catalog[item.stage].place {
        Place::Gap { after: Some(after), before: Some(before) } if after == before => after,
        _ => item.stage,
    };
    let lineage = std::iter::successors(Some(innermost), |&stage| Some(catalog[stage].parent))
        .take_while(|&stage| stage != StageId::ROOT);
    let in_turn = lineage
        .take(8)
        .filter(|&stage| !matches!(case.kind(stage), StageKind::Decode | StageKind::Prefill))
        .filter_map(|stage| {
            let mut spans: Vec<(Nanos, Nanos)> =
                nodes.iter().filter(|node| node.stage == stage).map(|node| node.whole).collect();
            spans.sort_unstable();
            let lengths = || spans.iter().map(|(start, end)| (end - start) as f64);
            let is_in_turn =
                lengths().sum::<f64>() <= MAX_OVERLAP * union_length(spans.iter().copied()) as f64;
            (is_in_turn && spans.len() as f64 >= MIN_CALLS).then(|| Calls {
                stage,
                count: spans.len() as f64,
                median_length: median(lengths()),
            })
        });
    in_turn.max_by(|a, b| a.count.total_cmp(&b.count))
}

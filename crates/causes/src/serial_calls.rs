//! Many like calls were made one after another.

use tailsight_analysis::intervals::union_length;
use tailsight_analysis::path::Node;
use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_model::StageKind;
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Item, Part};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::SerialCalls, Rank::Work, examine).also_typical().everyday();

const MIN_CALLS: usize = 4;
/// Calls overlap if their lengths add up to more than this many times their union.
const MAX_OVERLAP: f64 = 1.3;

struct Calls<'a> {
    nodes: Vec<&'a Node>,
    usual_count: f64,
}

fn examine(case: &Case) -> Verdict {
    let own = case.slow_items().filter(|(_, item)| matches!(item.part, Part::Own));
    let mut repeated =
        Vec::from_iter(own.filter_map(|(idx, item)| Some((idx, item, calls(case, item)?))));
    let all = repeated.iter().map(|it| (it.0, 1.0)).collect();
    repeated.retain(|(.., calls)| calls.count() >= 1.3 * calls.usual_count);
    let Some((_, item, main)) = repeated.iter().max_by(|a, b| a.1.worth.total_cmp(&b.1.worth))
    else {
        return case
            .rule_out_if_most(&all, "the slow requests made no more calls than the typical one");
    };
    // What the extra calls account for, even if each was also slower than usual.
    let share = |item: &Item, calls: &Calls| {
        item.row.time * calls.even_share() * (1.0 - calls.usual_count / calls.count()) / item.excess
    };
    let claims = repeated.iter().map(|(idx, item, calls)| (*idx, share(item, calls))).collect();
    let first = main.nodes[0];
    let of_main = || repeated.iter().map(|it| &it.2).filter(|it| it.nodes[0].stage == first.stage);
    let (from, to) = (first.whole.1, main.nodes[main.nodes.len() - 1].whole.0);
    let siblings =
        &case.subject(item).nodes[case.subject(item).nodes[first.parent].children.clone()];
    let between =
        siblings.iter().filter(|it| it.stage != first.stage && (from..to).contains(&it.whole.0));
    let evidence = Evidence::SerialCalls {
        call: case.call_name(first.stage, first.span),
        calls: median(of_main().map(Calls::count)),
        usual_calls: case.is_tail().then_some(main.usual_count),
        each: ms(median(of_main().map(|it| median(it.lengths())))),
        is_loop: 2 * between
            .filter(|it| {
                case.is_model(first.stage) || case.study.is_call(it.span) || !it.children.is_empty()
            })
            .count()
            >= main.nodes.len() - 1,
    };
    Verdict::explains(Strength::Direct, claims, evidence)
}

impl Calls<'_> {
    fn count(&self) -> f64 {
        self.nodes.len() as f64
    }

    fn lengths(&self) -> impl Iterator<Item = f64> {
        self.nodes.iter().map(|it| (it.whole.1 - it.whole.0) as f64)
    }

    /// Of their time, the part that is not down to one or two slow calls.
    fn even_share(&self) -> f64 {
        let (all, usual) = (self.lengths().sum::<f64>(), median(self.lengths()));
        let is_freak = |&length: &f64| length > (0.2 * all).max(3.0 * usual);
        1.0 - self.lengths().filter(is_freak).map(|it| it - usual).sum::<f64>() / all.max(1.0)
    }
}

/// The repeated step that the item lies in or follows. A decode step for each token is no call that
/// could be batched.
fn calls<'a>(case: &'a Case, item: &Item) -> Option<Calls<'a>> {
    let subject = case.subject(item);
    let after = subject
        .longest(item.stage)
        .and_then(|it| it.between)
        .and_then(|(after, before)| before.and(after));
    let lineage = after.into_iter().chain(subject.lineage(item.row.node)).take(8);
    let steps = lineage.filter(|&it| {
        !matches!(case.kind(subject.nodes[it].stage), StageKind::Decode | StageKind::Prefill)
    });
    let in_turn = steps.filter_map(|node| {
        let mut nodes = case.like(subject, &subject.nodes[node]);
        nodes.sort_by_key(|it| it.whole);
        let usual_count = if case.is_tail() { case.usual_count(&subject.nodes[node]) } else { 1.0 };
        let calls = Calls { nodes, usual_count };
        let union = union_length(calls.nodes.iter().map(|it| it.whole)) as f64;
        (calls.nodes.len() >= MIN_CALLS && calls.lengths().sum::<f64>() <= MAX_OVERLAP * union)
            .then_some(calls)
    });
    in_turn.max_by_key(|it| it.nodes.len())
}

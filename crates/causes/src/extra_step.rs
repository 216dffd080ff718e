//! The slow requests took a step that a typical one does not.

use tailsight_analysis::stats::{mean_to_ms as ms, quantile_of};
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Claims, Item};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::ExtraStep, Rank::Shape, examine).everyday();

/// A step that took more than this many times its usual length was slow, and not merely there.
const MAX_FACTOR: f64 = 3.0;

pub(super) struct Step<'a> {
    pub idx: usize,
    pub item: &'a Item,
    pub node: usize,
    pub share: f64,
    /// The item is a gap next to the step.
    is_beside: bool,
}

fn examine(case: &Case) -> Verdict {
    let steps = steps(case);
    let Some(main) = steps.iter().max_by(|a, b| a.worth().total_cmp(&b.worth())) else {
        return Verdict::Silent;
    };
    let node = &case.subject(main.item).nodes[main.node];
    let claims: Claims = steps.iter().map(|it| (it.idx, it.share)).collect();
    let time = if main.is_beside {
        case.time_in(&claims, main.item.stage)
    } else {
        main.usual_length(case)
    };
    let evidence = Evidence::ExtraStep {
        step: case.call_name(node.stage, node.span),
        time: ms(time),
        is_beside: main.is_beside,
    };
    Verdict::explains(
        if main.is_beside { Strength::Correlated } else { Strength::Direct },
        claims,
        evidence,
    )
}

/// For each slow item, the outermost rare span that it lies in or next to.
pub(super) fn steps<'a>(case: &'a Case) -> Vec<Step<'a>> {
    let step = |(idx, item): (usize, &'a Item)| {
        let subject = case.subject(item);
        let is_extra = |&node: &usize| case.is_extra(subject, node);
        if let Some(node) = subject.lineage(item.row.node).filter(is_extra).last() {
            let step = Step { idx, item, node, share: 1.0, is_beside: false };
            let (usual, (start, end)) = (step.usual_length(case), subject.nodes[node].whole);
            let length = (end - start) as f64;
            return Some(Step {
                share: if length <= MAX_FACTOR * usual { 1.0 } else { usual / length },
                ..step
            });
        }
        let (after, before) =
            subject.longest(item.stage)?.between.filter(|_| case.is_gap(item.stage))?;
        let node = [before, after].into_iter().flatten().find(is_extra)?;
        Some(Step { idx, item, node, share: 1.0, is_beside: true })
    };
    case.slow_items().filter_map(step).collect()
}

impl Step<'_> {
    pub(super) fn worth(&self) -> f64 {
        self.item.worth * self.share.min(self.item.open)
    }

    /// Its name may be a common one, as `POST` is, so only those under a like parent count.
    fn usual_length(&self, case: &Case) -> f64 {
        const SAMPLE: usize = 2000;
        let (study, span) = (case.study, case.subject(self.item).nodes[self.node].span);
        let place = |it| {
            (study.forest.parent(it).map(|it| study.folded_name(it)), study.destination_of(it))
        };
        let own = place(span);
        let like = study.spans_named_like(span).take(SAMPLE).filter(|&it| place(it) == own);
        let lengths =
            Vec::from_iter(like.chain([span]).map(|it| study.recording.spans.duration(it) as f64));
        // A fault may slow more than half of them.
        let [quick, middle] = [0.15, 0.5].map(|it| quantile_of(lengths.iter().copied(), it));
        if middle > 2.0 * MAX_FACTOR * quick { quick } else { middle }
    }
}

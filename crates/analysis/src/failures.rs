//! The stage in which a group's requests fail, or fall back on a default.

use tailsight_model::{Status, TraceId, vocabulary};
use tailsight_report::number::percent;

use crate::Study;
use crate::groups::Group;
use crate::path::{Node, Tracer, labels};
use crate::traces::Request;

/// Of the requests that went wrong, and of the others.
const MAX_FOLLOWED: usize = 500;
/// A stage with less of them would send its reader to the wrong place.
const MIN_SHARE: f64 = 0.3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Error,
    Fallback,
}

/// What shows the stage, the surest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sign {
    /// Its span failed, and none inside it did.
    Failed,
    /// Its span says that the fallback was used.
    Flagged,
    /// No span says so, but the request got no further.
    Last,
}

pub struct FailingStage {
    pub name: String,
    sign: Sign,
    /// Of the requests that went wrong, 0 to 1.
    share: f64,
    /// The latest of them that shows it.
    pub example: TraceId,
}

impl FailingStage {
    /// Such as `80% of them had a failure in lookup.`
    pub fn sentence(&self) -> String {
        let what = match self.sign {
            Sign::Failed => "had a failure in",
            Sign::Flagged => "fell back in",
            Sign::Last => "got no further than",
        };
        format!("{} of them {what} {}.", percent(self.share.min(1.0)), self.name)
    }
}

const SIGNS: [Sign; 3] = [Sign::Failed, Sign::Flagged, Sign::Last];

/// `None` unless some stage has a sign far more often in those requests than in the others.
pub fn failing_stage(study: &Study, group: &Group, outcome: Outcome) -> Option<FailingStage> {
    let (recording, mut tracer) = (&study.recording, Tracer::default());
    let flag = recording.keys(&[vocabulary::FALLBACK_USED]);
    if outcome == Outcome::Fallback && flag.is_empty() {
        return None;
    }
    let is_flagged = |span| {
        let value = recording.spans.first_attribute(span, &flag);
        outcome == Outcome::Fallback
            && value.and_then(|it| it.truth(&recording.strings)) == Some(true)
    };
    // The others, and those that went wrong: each with its weight, and its stage by each sign.
    let mut cohorts = [Vec::new(), Vec::new()];
    for request in group.requests.iter().rev() {
        let has_failed = matches!(request.status, Status::Failed | Status::Rejected);
        if outcome == Outcome::Error && cohorts[usize::from(has_failed)].len() == MAX_FOLLOWED {
            continue;
        }
        tracer.follow_whole(study, request.root);
        let nodes = &tracer.tree.nodes;
        let went_wrong = match outcome {
            Outcome::Error => has_failed,
            Outcome::Fallback => nodes.iter().any(|node| is_flagged(node.span)),
        };
        let fails = |node: &Node| Request::new(study, node.span).status != Status::Ok;
        let stages = [
            innermost(nodes, fails),
            innermost(nodes, |node| is_flagged(node.span)),
            innermost(nodes, |_| outcome == Outcome::Error),
        ];
        let cohort = &mut cohorts[usize::from(went_wrong)];
        cohort.extend((cohort.len() < MAX_FOLLOWED).then_some((request, stages)));
        if cohorts.iter().all(|cohort| cohort.len() == MAX_FOLLOWED) {
            break;
        }
    }
    let labels = labels(&tracer.catalog, &recording.strings);
    SIGNS.into_iter().enumerate().find_map(|(nth, sign)| {
        let [others, wrong] = cohorts.each_ref().map(|cohort| {
            let total: f64 = cohort.iter().map(|it| it.0.weight).sum();
            let mut shares = vec![0.0; labels.len()];
            for (request, stages) in cohort {
                stages[nth].into_iter().for_each(|stage| shares[stage] += request.weight / total);
            }
            shares
        });
        // With no others to show how far a request should get, its last stage says nothing.
        let is_telling = sign != Sign::Last || !cohorts[0].is_empty();
        let marked = (0..labels.len()).filter(|&at| is_telling && wrong[at] > 2.0 * others[at]);
        let stage = marked.max_by(|&a, &b| wrong[a].total_cmp(&wrong[b]))?;
        let (name, share) = (labels[stage].name.clone(), wrong[stage]);
        let example =
            recording.spans.trace_id(cohorts[1].iter().find(|it| it.1[nth] == Some(stage))?.0.root);
        (share >= MIN_SHARE).then_some(FailingStage { name, sign, share, example })
    })
}

/// The stage of the span that ended last, among those below the root that are `wanted` and have
/// no such span inside.
fn innermost(nodes: &[Node], is_wanted: impl Fn(&Node) -> bool) -> Option<usize> {
    let mut has_inside = vec![false; nodes.len()];
    let mut found: Option<&Node> = None;
    for (at, node) in nodes.iter().enumerate().skip(1).rev() {
        let is_own = node.fit.is_awaited() && is_wanted(node);
        has_inside[node.parent] |= is_own || has_inside[at];
        if is_own && !has_inside[at] && found.is_none_or(|it| node.end > it.end) {
            found = Some(node);
        }
    }
    found.map(|node| node.stage.index())
}

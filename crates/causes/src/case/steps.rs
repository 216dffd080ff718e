//! A request's steps beside those of typical requests.

use tailsight_analysis::path::{Node, Segment, StageId};
use tailsight_analysis::stats::median;
use tailsight_model::{SpanIdx, StageKind};

use super::{Case, Item, Subject};

/// So many calls of one name differ by an id that their addresses do not show as one.
const MANY_CALLS: usize = 10;

impl Subject {
    /// The node and those around it, without the request itself.
    pub(crate) fn lineage(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&it| Some(self.nodes[it].parent))
            .take_while(|&it| it > 0)
            .take(32)
    }

    pub(crate) fn longest(&self, stage: StageId) -> Option<&Segment> {
        let segments = self.path.iter().filter(|it| it.0 == stage).map(|it| &it.1);
        segments.max_by_key(|segment| segment.end - segment.start)
    }
}

impl Case<'_> {
    pub(crate) fn is_remote(&self, node: &Node) -> bool {
        self.study.is_call(node.span)
            || matches!(self.kind(node.stage), StageKind::Downstream | StageKind::FeatureFetch)
    }

    /// Calls of one name are alike only if they ask for the same. Replicas may answer either.
    pub(crate) fn are_alike(&self, a: &Node, b: &Node) -> bool {
        a.stage == b.stage && self.study.ask_the_same(a.span, b.span)
    }

    pub(crate) fn like<'a>(&self, subject: &'a Subject, node: &Node) -> Vec<&'a Node> {
        let mut like = Vec::from_iter(subject.nodes.iter().filter(|it| it.stage == node.stage));
        if like.len() < MANY_CALLS {
            like.retain(|it| self.are_alike(it, node));
        }
        like
    }

    /// How many like it a typical request has.
    pub(crate) fn usual_count(&self, node: &Node) -> f64 {
        median(self.ledger.controls.iter().map(|it| self.like(it, node).len() as f64))
    }

    /// Whether few typical requests have such a step, and it does not stand in for one of theirs.
    pub(crate) fn is_extra(&self, subject: &Subject, node: usize) -> bool {
        let (node, controls) = (&subject.nodes[node], &self.ledger.controls);
        let count =
            |of: &Subject| of.nodes.iter().filter(|it| it.stage == node.stage).count() as f64;
        count(subject) > median(controls.iter().map(count))
            && 3 * controls.iter().filter(|it| !self.like(it, node).is_empty()).count()
                < controls.len()
    }

    /// A typical request's span of the stage.
    pub(crate) fn example_of(&self, stage: StageId) -> Option<SpanIdx> {
        self.ledger
            .controls
            .iter()
            .flat_map(|it| &it.nodes)
            .find(|it| it.stage == stage)
            .map(|it| it.span)
    }

    /// The stage's name, with where the call went if the name is only a method.
    pub(crate) fn call_name(&self, stage: StageId, span: SpanIdx) -> String {
        let (name, study) = (self.named(stage), self.study);
        let is_method = |word: &String| {
            ["http", "get", "post", "put", "patch", "delete"].contains(&word.as_str())
        };
        let is_bare = !self.is_gap(stage)
            && study.store_of(span).is_none()
            && tailsight_model::stage_names::words(study.recording.name_of(span))
                .iter()
                .all(is_method);
        match study.destination_of(span).filter(|it| is_bare && !name.contains(it)) {
            Some(destination) => format!("{name} to {destination}"),
            None => name,
        }
    }

    pub(crate) fn called(&self, item: &Item) -> String {
        self.call_name(item.stage, item.row.span)
    }
}

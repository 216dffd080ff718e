//! The changes to single stages: which stages they mean, and what they do to them.

use tailsight_analysis::path::StageId;
use tailsight_model::{Change, Nanos, StageKind, What};
use tailsight_report::Flag;
use tailsight_report::Flag::{Admit, Instances, MaxBatch, Window};

use super::Pipeline;
use super::outline::Part;
use crate::model::Unanswered;
use crate::stages::named;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Edit {
    /// What is left of its time.
    pub factor: f64,
    pub timeout: Option<Nanos>,
    pub hit_rate: f64,
    pub is_one_call: bool,
}

pub(super) const UNCHANGED: Edit =
    Edit { factor: 1.0, timeout: None, hit_rate: 0.0, is_one_call: false };

/// Makes `change` in `edits`, which has one entry for each stage.
pub(super) fn apply(
    pipeline: &Pipeline,
    change: &Change,
    edits: &mut [Edit],
) -> Result<(), Unanswered> {
    let outline = &pipeline.outline;
    let typed = change.target.as_deref().unwrap_or_default();
    let stages = named(&outline.labels, typed)?;
    let is_meant = |part: &Part| stages.contains(&part.stage);
    let is_span = stages.iter().any(|stage| outline.is_span[stage.index()]);
    let is_wait = |stage: &StageId| outline.kinds[stage.index()] == StageKind::Queue;
    if stages.iter().all(is_wait) && !outline.parts.iter().any(is_meant) {
        return Err(Unanswered::Refused(format!(
            "The wait in {typed} follows from the work in front of it. Change that work, or the \
             queue with {Instances}, {MaxBatch}, {Window} or {Admit}."
        )));
    }
    if !is_span && !matches!(change.what, What::Speedup(_) | What::Remove) {
        let flag = Flag::Change(change.what.kind());
        return Err(Unanswered::Refused(format!(
            "{flag} needs a traced stage, and {typed} is a gap between spans."
        )));
    }
    if change.what == What::BatchCalls {
        require_repeated_calls(pipeline, typed, &is_meant)?;
    }
    for edit in stages.iter().map(|stage| stage.index()) {
        let edit = &mut edits[edit];
        match change.what {
            What::Speedup(times) => edit.factor /= times,
            What::Remove => edit.factor = 0.0,
            What::Timeout(limit) => edit.timeout = Some(limit),
            What::Cache(hit_rate) => edit.hit_rate = hit_rate,
            _ => edit.is_one_call = true,
        }
    }
    Ok(())
}

fn require_repeated_calls(
    pipeline: &Pipeline,
    typed: &str,
    is_meant: &impl Fn(&Part) -> bool,
) -> Result<(), Unanswered> {
    let outline = &pipeline.outline;
    let mut is_repeated = false;
    for parts in outline.requests.iter().map(|request| &outline.parts[request.parts.clone()]) {
        let queued = super::wiring::with_visits(parts, &pipeline.queues);
        if parts.iter().zip(queued).any(|(part, is_queued)| is_queued && is_meant(part)) {
            return Err(Unanswered::Refused(format!(
                "The calls of {typed} wait in a queue of their own. Try {MaxBatch} and {Window} there."
            )));
        }
        let calls =
            |part: &Part| parts[part.children.clone()].iter().filter(|it| is_meant(it)).count();
        is_repeated |= parts.iter().any(|part| calls(part) > 1);
    }
    match is_repeated {
        true => Ok(()),
        false => Err(Unanswered::Refused(format!(
            "No request calls {typed} twice from one place, so there is nothing to batch."
        ))),
    }
}

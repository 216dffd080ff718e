//! The stages that a key of the budget means, read as `check` reads it.

use tailsight_analysis::{StageLabel, StageRule, matches_pattern};
use tailsight_model::StageKind;

/// The one stage that has this id, or else this name.
pub(super) fn named<'a>(key: &str, stages: &'a [StageLabel]) -> Option<&'a StageLabel> {
    let by_id = stages.iter().find(|stage| stage.id == key);
    by_id.or_else(|| stages.iter().find(|stage| stage.name == key))
}

/// Those that fit it as a pattern, or else as a kind.
pub(super) fn matching<'a>(key: &str, stages: &'a [StageLabel]) -> Vec<&'a StageLabel> {
    let fits = |stage: &&StageLabel| {
        (key == "*" || stage.kind != StageKind::Unobserved)
            && (matches_pattern(key, &stage.id) || matches_pattern(key, &stage.name))
    };
    let fitting: Vec<_> = stages.iter().filter(fits).collect();
    if !fitting.is_empty() {
        return fitting;
    }
    let kind = StageKind::from_name(key.strip_prefix(StageRule::KIND_PREFIX).unwrap_or(key).trim());
    stages.iter().filter(|stage| Some(stage.kind) == kind).collect()
}

/// Whether the stage with this id is `outer`, or lies inside it.
pub(super) fn is_within(id: &str, outer: &str) -> bool {
    id.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(" > "))
}

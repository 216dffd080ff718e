//! The stages that a change names.

use tailsight_analysis::Error;
use tailsight_analysis::path::StageId;
use tailsight_model::{StageLabel, StageSelector, is_within};

/// The outermost stages that `typed` means: one inside another has had its change already.
pub(super) fn named(labels: &[StageLabel], typed: &str) -> Result<Vec<StageId>, Error> {
    let found = StageSelector::lenient(typed).select(labels);
    if found.is_empty() {
        let known = labels.iter().skip(1).filter(|it| !it.is_gap).map(|it| it.name.clone());
        return Err(Error::UnknownStage { name: typed.to_owned(), known: known.collect() });
    }
    let is_inside = |inner: usize| {
        found.iter().any(|&outer| outer != inner && is_within(&labels[inner].id, &labels[outer].id))
    };
    Ok(found.iter().filter(|&&it| !is_inside(it)).map(|&it| StageId(it as u32)).collect())
}

//! The stages that a change names.

use tailsight_model::StageKind;

use crate::Error;
use crate::path::{Label, StageId};

/// By name or id as `analyze` gives them; failing that by the name's last word, or by kind.
pub(super) fn named(
    labels: &[Label],
    kinds: &[StageKind],
    is_span: &[bool],
    typed: &str,
) -> Result<Vec<StageId>, Error> {
    let name = |stage: usize| labels[stage].name.as_str();
    let ways: [&dyn Fn(usize) -> bool; 4] = [
        &|stage| name(stage) == typed || labels[stage].id == typed,
        &|stage| name(stage).eq_ignore_ascii_case(typed),
        &|stage| is_span[stage] && name(stage).split([' ', ':']).next_back() == Some(typed),
        &|stage| kinds[stage].name() == typed,
    ];
    let all = || 1..labels.len();
    let found = ways.iter().map(|is_meant| Vec::from_iter(all().filter(|&stage| is_meant(stage))));
    let mut found = found.into_iter().find(|stages| !stages.is_empty()).ok_or_else(|| {
        let known = all().filter(|&stage| is_span[stage]).map(|stage| name(stage).to_owned());
        Error::UnknownStage { name: typed.to_owned(), known: known.collect() }
    })?;
    // A stage inside another that is meant has had its change already.
    let is_inside = |inner: usize, outer: usize| {
        let rest = labels[inner].id.strip_prefix(&labels[outer].id);
        rest.is_some_and(|rest| rest.starts_with(" > "))
    };
    let outer = found.clone();
    found.retain(|&stage| !outer.iter().any(|&other| is_inside(stage, other)));
    Ok(found.into_iter().map(|stage| StageId(stage as u32)).collect())
}

//! Folds numbered names, such as `predict tenant-7`, as `analyze` would over the same time. A few
//! seconds, which is all that a digest sees, seldom have enough of them.

use std::collections::{BTreeMap, BTreeSet};

use tailsight_analysis::traces::Names;

use crate::{EndpointSummary, Summary};

/// Between the steps of a stage's id.
const STEP: &str = " > ";

impl Summary {
    pub(crate) fn fold_names(&mut self) {
        let folds = folds(self.endpoints.iter().map(|endpoint| endpoint.name.as_str()));
        let numbered = self.endpoints.extract_if(.., |it| folds.contains_key(&it.name));
        for endpoint in numbered.collect::<Vec<_>>() {
            self.add(EndpointSummary { name: folds[&endpoint.name].clone(), ..endpoint });
        }
        self.endpoints.iter_mut().for_each(EndpointSummary::fold_stages);
    }
}

impl EndpointSummary {
    /// Whether it is this endpoint, or would be folded into it.
    pub fn is(&self, service: &str, name: &str) -> bool {
        self.service == service && folds_into(&self.name, name)
    }

    pub(crate) fn fold_stages(&mut self) {
        let folds = folds(self.stages.iter().flat_map(|stage| stage.id.split(STEP)));
        let is_numbered = |id: &str| id.split(STEP).any(|step| folds.contains_key(step));
        let numbered = self.stages.extract_if(.., |stage| is_numbered(&stage.id));
        let folded = |step: &str| folds.get(step).cloned().unwrap_or_else(|| step.to_owned());
        for mut stage in numbered.collect::<Vec<_>>() {
            stage.id = stage.id.split(STEP).map(folded).collect::<Vec<_>>().join(STEP);
            stage.name = folded(&stage.name);
            self.add(stage);
        }
    }
}

/// Whether `name` is `other`, or one of the numbered names that `other` stands for.
pub fn folds_into(name: &str, other: &str) -> bool {
    name == other || (other.contains('{') && Names::pattern_of(name) == other)
}

/// The names that have enough of their like, or whose like were folded before, with their pattern.
fn folds<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<String, String> {
    let mut by_pattern = BTreeMap::<String, BTreeSet<&str>>::new();
    for name in names {
        by_pattern.entry(Names::pattern_of(name)).or_default().insert(name);
    }
    let mut folds = BTreeMap::new();
    for (pattern, mut names) in by_pattern {
        if names.remove(pattern.as_str()) || names.len() >= Names::MIN_NUMBERED_NAMES {
            folds.extend(names.into_iter().map(|name| (name.to_owned(), pattern.clone())));
        }
    }
    folds
}

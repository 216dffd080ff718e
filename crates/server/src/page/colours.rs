//! A stage keeps its colour from view to view, although each view has stages of its own to show.

use std::collections::BTreeMap;

use tailsight_report::charts::StageName;
use tailsight_report::html::stages::COLOURS;

use super::View;
use crate::health::locked;

/// A sender can make up endpoints without end.
const MAX_PALETTES: usize = 1000;

/// For each endpoint, the stages that have a colour. The one that was drawn last comes last.
#[derive(Default)]
pub(crate) struct Palettes(BTreeMap<String, Vec<(String, usize)>>);

impl Palettes {
    /// A newcomer takes a free colour, or else that of the stage which has not been drawn for longest.
    fn paint(&mut self, subject: &str, stages: &mut [StageName]) {
        if self.0.len() >= MAX_PALETTES && !self.0.contains_key(subject) {
            self.0.clear();
        }
        let palette = self.0.entry(subject.to_owned()).or_default();
        palette.sort_by_key(|(id, _)| stages.iter().any(|stage| stage.id == *id));
        for stage in stages.iter_mut().take(COLOURS.len()) {
            if palette.iter().all(|(id, _)| *id != stage.id) {
                let free = Some(palette.len()).filter(|&next| next < COLOURS.len());
                let colour = free.unwrap_or_else(|| palette.remove(0).1);
                palette.push((stage.id.clone(), colour));
            }
            stage.colour = palette.iter().find(|(id, _)| *id == stage.id).map(|it| it.1);
        }
    }
}

impl View<'_> {
    pub(super) fn paint(&self, stages: &mut [StageName]) {
        locked(&self.app.palettes).paint(self.subject().unwrap_or_default(), stages);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stage_loses_its_colour_only_when_there_are_too_few() {
        let mut palettes = Palettes::default();
        let mut paint = |ids: &str| {
            let mut stages = Vec::from_iter(ids.split(' ').map(|id| StageName::new(id, id)));
            palettes.paint("embed", &mut stages);
            Vec::from_iter(stages.iter().map(|stage| stage.colour.unwrap()))
        };
        assert_eq!(paint("a b c"), [0, 1, 2]);
        assert_eq!(paint("d c a"), [3, 2, 0]);
        assert_eq!(paint("e f g h a"), [4, 5, 6, 1, 0]);
    }
}

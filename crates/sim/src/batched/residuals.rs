//! How far the recorded batches were from the fitted line, in classes of like cost.
//!
//! Noise is not proportional: a 20 ms hiccup is five times a small batch and a tenth of a large one.
//! So a batch borrows its residual only from its own class, and in runs, since slow spells last.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use tailsight_model::quantile::upper_median;

const MIN_CLASS: usize = 20;
/// A class ends once costs have risen by this factor.
const CLASS_WIDTH: f64 = 1.4;
const MEAN_RUN: u32 = 12;
const MAX_PIECES: f64 = 16.0;

#[derive(Clone, Debug)]
struct Class {
    /// The line's cost for its dearest member.
    up_to: f64,
    /// The median ratio of a member's recorded cost to the line's.
    level: f64,
    /// Around that level, in order of time.
    residuals: Vec<f32>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Residuals {
    classes: Vec<Class>,
}

/// The place in each class.
#[derive(Default)]
pub(super) struct Cursor(Vec<Option<usize>>);

impl Residuals {
    /// Of the line's cost and the recorded one, in order of time.
    pub(super) fn new(costs: &[(f64, f64)]) -> Residuals {
        let mut order: Vec<usize> = (0..costs.len()).filter(|&nth| costs[nth].0 > 0.0).collect();
        order.sort_by(|&a, &b| costs[a].0.total_cmp(&costs[b].0));
        let (mut classes, mut rest) = (Vec::new(), order.as_mut_slice());
        while !rest.is_empty() {
            let least = costs[rest[MIN_CLASS.min(rest.len()) - 1]].0;
            let limit = least.max(CLASS_WIDTH * costs[rest[0]].0);
            let end = rest.partition_point(|&nth| costs[nth].0 <= limit);
            let end = if rest.len() - end < MIN_CLASS / 2 { rest.len() } else { end };
            let (members, later) = rest.split_at_mut(end);
            let up_to = costs[members[end - 1]].0;
            members.sort_unstable();
            let ratios = || members.iter().map(|&nth| costs[nth].1 / costs[nth].0);
            let level = upper_median(ratios()).filter(|&level| level > 0.0).unwrap_or(1.0);
            let residuals = ratios().map(|ratio| (ratio / level) as f32).collect();
            classes.push(Class { up_to, level, residuals });
            rest = later;
        }
        Residuals { classes }
    }

    pub(super) fn level(&self, line: f64) -> f64 {
        self.classes.get(self.class_of(line)).map_or(1.0, |class| class.level)
    }

    pub(super) fn draw(&self, line: f64, cursor: &mut Cursor, rng: &mut Xoshiro256PlusPlus) -> f64 {
        let at = self.class_of(line);
        let Some(class) = self.classes.get(at) else { return 1.0 };
        cursor.0.resize(self.classes.len(), None);
        let (place, count) = (&mut cursor.0[at], class.residuals.len());
        // Work beyond any that was seen meets the noise of several batches.
        let pieces = (line / class.up_to).round().clamp(1.0, MAX_PIECES);
        let next = |_| {
            let nth = match place.filter(|_| rng.random_range(0..MEAN_RUN) > 0) {
                Some(last) => (last + 1) % count,
                None => rng.random_range(0..count as u32) as usize,
            };
            *place = Some(nth);
            f64::from(class.residuals[nth])
        };
        (0..pieces as u32).map(next).sum::<f64>() / pieces
    }

    fn class_of(&self, line: f64) -> usize {
        let at = self.classes.partition_point(|class| class.up_to < line);
        at.min(self.classes.len().saturating_sub(1))
    }
}

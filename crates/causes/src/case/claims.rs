//! Figures about the time that a cause claims.

use std::collections::BTreeSet;

use tailsight_analysis::path::StageId;
use tailsight_analysis::stats::weighted_quantile;
use tailsight_report::{Scope, Victims};

use super::{Case, Item};
use crate::Claims;

impl Case<'_> {
    /// The open time that `claims` would take.
    pub(crate) fn worth(&self, claims: &Claims) -> f64 {
        claims
            .iter()
            .map(|&(idx, share)| self.item(idx).worth * share.min(self.item(idx).open))
            .sum()
    }

    /// The stage in which most of the claimed slowness lies.
    pub(crate) fn main_stage(&self, claims: &Claims) -> StageId {
        let stages: BTreeSet<StageId> =
            claims.iter().map(|&(idx, _)| self.item(idx).stage).collect();
        let worth_in = |stage: StageId| {
            self.worth(
                &claims.iter().copied().filter(|&(idx, _)| self.item(idx).stage == stage).collect(),
            )
        };
        stages
            .into_iter()
            .max_by(|&a, &b| worth_in(a).total_cmp(&worth_in(b)))
            .unwrap_or(StageId::ROOT)
    }

    /// Counts those that the claims explain to a fair part.
    pub(crate) fn how_many(&self, claims: &Claims) -> Victims {
        let (hit, of) = (self.victims(claims).len().max(1), self.ledger.requests);
        let is_sample = of < self.attribution.cohorts.tail().len();
        match self.scope {
            Scope::Tail => Victims::Slowest { hit: hit as u64, of: of as u64, is_sample },
            _ => Victims::Typical,
        }
    }

    /// Those that lost at least a fifth of their extra time to the claims, the worst hit first.
    pub(crate) fn victims(&self, claims: &Claims) -> Vec<usize> {
        let mut lost = std::collections::BTreeMap::<usize, (f64, f64)>::new();
        self.ledger
            .items
            .iter()
            .for_each(|item| lost.entry(item.victim).or_default().1 += item.worth);
        for &(idx, share) in claims {
            let item = self.item(idx);
            lost.entry(item.victim).or_default().0 += item.worth * share.min(item.open);
        }
        let mut victims: Vec<_> =
            lost.into_iter().filter(|(_, (lost, all))| *lost >= 0.2 * all).collect();
        victims.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
        victims.into_iter().map(|(victim, _)| victim).collect()
    }

    /// The median of a figure over the claimed time, so that an item of a few microseconds does not
    /// count as much as one of a second.
    pub(crate) fn median_of(&self, claims: &Claims, figure: impl Fn(&Item) -> Option<f64>) -> f64 {
        weighted_quantile(
            claims.iter().filter_map(|&(idx, share)| {
                let item = self.item(idx);
                Some((figure(item)?, item.worth * share.min(item.open)))
            }),
            0.5,
        )
    }
}

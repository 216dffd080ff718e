//! Figures about the time that a cause claims.

use std::collections::BTreeSet;

use tailsight_analysis::path::StageId;
use tailsight_analysis::stats::weighted_quantile;
use tailsight_report::{Need, Scope, Victims};

use super::{Case, Claims, Item, View};
use crate::verdict::Verdict;

impl Case<'_> {
    pub(crate) fn whole(&self) -> f64 {
        self.ledger.items.iter().map(|item| item.worth).sum()
    }

    /// All that is open of such items.
    pub(crate) fn claim(&self, is_such: impl Fn(&Item) -> bool) -> Claims {
        self.open_items().filter(|(_, item)| is_such(item)).map(|(idx, _)| (idx, 1.0)).collect()
    }

    /// The same, of the items whose subject was itself slow.
    pub(crate) fn claim_slow(&self, is_such: impl Fn(&Item) -> bool) -> Claims {
        self.slow_items().filter(|(_, item)| is_such(item)).map(|(idx, _)| (idx, 1.0)).collect()
    }

    /// Closes the time, and returns the shares that were still open.
    pub(crate) fn take(&mut self, mut claims: Claims) -> Claims {
        for (idx, share) in &mut claims {
            let open = &mut self.ledger.items[*idx].open;
            *share = share.clamp(0.0, *open);
            *open -= *share;
        }
        claims
    }

    pub(crate) fn reopen(&mut self) {
        self.ledger.items.iter_mut().for_each(|item| item.open = 1.0);
    }

    pub(crate) fn in_stage(&self, claims: &Claims, stage: StageId) -> Claims {
        claims.iter().copied().filter(|&(idx, _)| self.item(idx).stage == stage).collect()
    }

    pub(crate) fn time_in(&self, claims: &Claims, stage: StageId) -> f64 {
        self.median_of(claims, |item| (item.stage == stage).then_some(item.row.time))
    }

    /// A cause is ruled out only by a test that saw most of the time.
    pub(crate) fn rule_out_if_most(&self, tested: &Claims, reason: &str) -> Verdict {
        if self.worth(tested) >= 0.75 * self.whole() {
            Verdict::ruled_out(reason)
        } else {
            Verdict::Silent
        }
    }

    /// The same for a link that was not found in these stages, which takes enough requests to find.
    pub(crate) fn no_link<'a>(
        &self,
        views: impl Iterator<Item = &'a View>,
        reason: &str,
    ) -> Verdict {
        const MIN_SLOW: usize = 5;
        if self.is_small() {
            return Verdict::NotChecked(Need::MoreRequests);
        }
        let large = views
            .filter(|view| view.rows.iter().filter(|row| view.is_slow(row)).count() >= MIN_SLOW);
        self.rule_out_if_most(
            &large.flat_map(|view| self.items_in(view)).map(|(idx, _)| (idx, 1.0)).collect(),
            reason,
        )
    }

    /// Whether the claimed time is the upper end of a spread that all requests have. That strikes
    /// at random, whereas a fault that slows many requests a little lasts for a while.
    pub(crate) fn is_ordinary(&self, claims: &Claims) -> bool {
        let stage = self.main_stage(claims);
        let view = self.ledger.views.iter().find(|view| view.stage == stage);
        self.is_tail()
            && self.attribution.cohorts.is_ordinary
            && !view.is_some_and(View::has_episodes)
    }

    pub(crate) fn is_ordinary_wait(&self, claims: &Claims) -> bool {
        self.is_tail()
            && self.attribution.cohorts.is_ordinary
            && self.worth(claims) < self.attribution.typical.latency()
    }

    /// Any stage's slowest 1% are a couple of times its median. With no more than that, and little
    /// of the whole request, there is nothing to explain.
    pub(crate) fn is_ordinary_spread(&self, claims: &Claims) -> bool {
        const ORDINARY_SPREAD: f64 = 2.5;
        let stage = self.main_stage(claims);
        let (slow, usual) = (self.time_in(claims, stage), self.usual_time(stage));
        self.is_tail()
            && slow < ORDINARY_SPREAD * usual
            && slow - usual < self.attribution.typical.latency()
    }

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
        let worth_in = |stage| self.worth(&self.in_stage(claims, stage));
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

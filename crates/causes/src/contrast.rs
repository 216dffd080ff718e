//! Whether the requests that meet a condition are the ones that are slow in a stage.

use tailsight_analysis::stats::{mean_to_ms as ms, weighted_quantile};
use tailsight_analysis::tail::MIN_REQUESTS_FOR_INTERVALS;
use tailsight_report::Effect;

use crate::case::{Case, Claims, Row, View};

/// The chance of a false discovery in one search, however many conditions it tries.
const FALSE_DISCOVERY_CHANCE: f64 = 0.001;
/// With many requests the slightest link is significant. This one must also be strong.
const MIN_ODDS_RATIO: f64 = 6.0;
/// And it must not leave most of the slow requests out.
pub(super) const MIN_COVERAGE: f64 = 0.25;
const MAX_THRESHOLDS: usize = 24;

/// Requests by whether they meet the condition, and whether they are slow.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Table {
    pub met_slow: f64,
    pub met: f64,
    pub slow: f64,
    pub all: f64,
}

impl Table {
    /// Half the G statistic: the chance of so uneven a table is at most `exp(-surprise)`.
    pub(super) fn surprise(&self) -> f64 {
        let term = |seen: f64, row: f64, column: f64| {
            if seen > 0.0 { seen * (seen * self.all / (row * column)).ln() } else { 0.0 }
        };
        let (unmet, quick) = (self.all - self.met, self.all - self.slow);
        term(self.met_slow, self.met, self.slow)
            + term(self.met - self.met_slow, self.met, quick)
            + term(self.slow - self.met_slow, unmet, self.slow)
            + term(quick - self.met + self.met_slow, unmet, quick)
    }

    /// With every count scaled, for requests that are not independent.
    pub(super) fn thinned(&self, share: f64) -> Table {
        let [met_slow, met, slow, all] =
            [self.met_slow, self.met, self.slow, self.all].map(|count| count * share);
        Table { met_slow, met, slow, all }
    }

    fn odds_ratio(&self) -> f64 {
        let (met_quick, unmet_slow) = (self.met - self.met_slow, self.slow - self.met_slow);
        let unmet_quick = self.all - self.met - unmet_slow;
        (self.met_slow + 0.5) * (unmet_quick + 0.5) / ((met_quick + 0.5) * (unmet_slow + 0.5))
    }

    /// `tried` is the number of conditions among which this one was chosen (Bonferroni).
    pub(super) fn is_telling(&self, tried: usize) -> bool {
        self.is_strong() && self.surprise() >= (tried as f64 / FALSE_DISCOVERY_CHANCE).ln()
    }

    fn is_strong(&self) -> bool {
        self.all >= 4.0
            && self.odds_ratio() >= MIN_ODDS_RATIO
            && self.met_slow >= MIN_COVERAGE * self.slow
            && self.met < self.all
    }
}

pub(super) struct Contrast<'a> {
    pub view: &'a View,
    pub table: Table,
    /// The same by sampling weights: true shares, but no measure of chance.
    weighted: Table,
    /// The stage's median time where the condition is met, and where it is not.
    pub medians: [f64; 2],
    /// Of all requests, by their sampling weights.
    pub met_share: f64,
    pub claims: Claims,
}

impl<'a> Contrast<'a> {
    /// `meets` is `None` for a request of which it cannot be said.
    pub(super) fn new(
        case: &Case,
        view: &'a View,
        meets: impl Fn(&Row) -> Option<bool>,
    ) -> Contrast<'a> {
        let known: Vec<(bool, &Row)> =
            view.rows.iter().filter_map(|row| Some((meets(row)?, row))).collect();
        let table_by = |worth: fn(&Row) -> f64| {
            let sum = |wanted: fn(bool, bool) -> bool| {
                let rows = known.iter().filter(|(meets, row)| wanted(*meets, view.is_slow(row)));
                rows.fold(0.0, |sum, (_, row)| sum + worth(row))
            };
            Table {
                met_slow: sum(|meets, slow| meets && slow),
                met: sum(|meets, _| meets),
                slow: sum(|_, slow| slow),
                all: sum(|_, _| true),
            }
        };
        let (table, weighted) = (table_by(|_| 1.0), table_by(|row| row.weight));
        let medians = [true, false].map(|side| {
            let rows = known.iter().filter(|(meets, _)| *meets == side);
            weighted_quantile(rows.map(|(_, row)| (row.time, row.weight)), 0.5)
        });
        // Some of those that meet it would have been slow anyway.
        let rate_otherwise =
            (weighted.slow - weighted.met_slow) / (weighted.all - weighted.met).max(1.0);
        let share = (1.0 - rate_otherwise * weighted.met / weighted.met_slow.max(1.0)).max(0.0);
        let met = case.items_in(view).filter(|(_, item)| meets(&item.row) == Some(true));
        Contrast {
            view,
            table,
            medians,
            weighted,
            met_share: weighted.met / weighted.all,
            claims: met.map(|(idx, _)| (idx, share)).collect(),
        }
    }

    pub(super) fn effect(&self, case: &Case) -> Effect {
        let (stage, [met, otherwise]) = (case.named(self.view.stage), self.medians);
        if met >= self.view.slow_from || met >= 1.5 * otherwise {
            return Effect::Time { stage, met: ms(met), otherwise: ms(otherwise) };
        }
        let Table { met_slow, met, slow, all } = self.weighted;
        Effect::Frequency { stage, met: met_slow / met, otherwise: (slow - met_slow) / (all - met) }
    }
}

/// The contrasts of several stages under one condition, the largest stage first.
pub(super) struct Contrasts<'a>(pub Vec<Contrast<'a>>);

impl<'a> Contrasts<'a> {
    /// Keeps the stages in which the condition tells. In a small recording nothing is significant,
    /// so there a condition that was itself observed needs only to be strong.
    pub(super) fn telling(
        case: &Case,
        views: impl Iterator<Item = &'a View>,
        meets: impl Fn(&Row) -> Option<bool>,
    ) -> Contrasts<'a> {
        let is_small = case.group.requests.len() < MIN_REQUESTS_FOR_INTERVALS;
        let tells = |contrast: &Contrast| {
            !contrast.claims.is_empty()
                && (contrast.table.is_telling(1) || (is_small && contrast.table.is_strong()))
        };
        Contrasts(views.map(|view| Contrast::new(case, view, &meets)).filter(tells).collect())
    }

    pub(super) fn claims(&self) -> Claims {
        self.0.iter().flat_map(|contrast| contrast.claims.iter().copied()).collect()
    }
}

/// The value of `figure` from which requests are slow, if there is one.
pub(super) fn threshold(
    view: &View,
    tried: usize,
    figure: impl Fn(&Row) -> Option<f64>,
) -> Option<(f64, Table)> {
    let mut rows: Vec<(f64, bool)> =
        view.rows.iter().filter_map(|row| Some((figure(row)?, view.is_slow(row)))).collect();
    rows.sort_by(|a, b| b.0.total_cmp(&a.0));
    let slow: Vec<f64> = rows.iter().filter(|row| row.1).map(|row| row.0).collect();
    let step = slow.len().div_ceil(MAX_THRESHOLDS).max(1);
    let table = |&least: &f64| {
        let met = rows.partition_point(|row| row.0 >= least) as f64;
        let met_slow = slow.partition_point(|&value| value >= least) as f64;
        (least, Table { met_slow, met, slow: slow.len() as f64, all: rows.len() as f64 })
    };
    let candidates = slow.iter().rev().step_by(step).map(table);
    candidates
        .filter(|(_, table)| table.is_telling(tried * MAX_THRESHOLDS))
        .max_by(|a, b| a.1.surprise().total_cmp(&b.1.surprise()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_must_be_both_unlikely_and_strong() {
        let table = |met_slow, met| Table { met_slow, met, slow: 10.0, all: 1000.0 };
        assert!(table(9.0, 50.0).is_telling(1000));
        assert!(!table(6.0, 200.0).is_telling(50), "one of fifty tries does as well by chance");
        let weak = Table { met_slow: 700.0, met: 50_000.0, slow: 1000.0, all: 100_000.0 };
        assert!(weak.surprise() > 50.0 && !weak.is_telling(1));
    }
}

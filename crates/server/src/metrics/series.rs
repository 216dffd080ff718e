//! Which histograms are shown. A sender can make up names without end, so there is a limit, and
//! beyond it a name waits until it has been seen clearly more often than one that is shown.

use std::collections::BTreeMap;

use tailsight_model::Nanos;
use tailsight_model::time::SECOND;

use super::counts::Counts;

const MAX_SHOWN: usize = 2000;
const MAX_WAITING: usize = 20_000;
/// One that has gained nothing for this long makes room for others.
const LIFETIME: Nanos = 3600 * SECOND;
/// Names that are equally rare must not take turns: each would be a new series in Prometheus.
const MIN_LEAD: f64 = 2.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Family {
    Request,
    Stage,
}

/// With its labels.
type Key = (Family, String);
/// Each with when it last grew.
type Table = BTreeMap<Key, (Counts, Nanos)>;

#[derive(Default)]
pub(super) struct Series {
    shown: Table,
    waiting: Table,
    has_waiting_grown: bool,
    /// The observations that were not shown when they were made.
    pub left_out: f64,
}

impl Series {
    pub(super) fn add(&mut self, key: Key, gain: &Counts, now: Nanos) {
        if gain.count() == 0.0 {
            return;
        }
        let has_room = self.shown.len() < MAX_SHOWN && self.waiting.is_empty();
        let table = if has_room || self.shown.contains_key(&key) {
            &mut self.shown
        } else {
            (self.left_out, self.has_waiting_grown) = (self.left_out + gain.count(), true);
            &mut self.waiting
        };
        let (total, grown) = table.entry(key).or_default();
        total.add(gain);
        *grown = now;
    }

    pub(super) fn make_room(&mut self, now: Nanos) {
        self.shown.retain(|_, (_, grown)| now - *grown < LIFETIME);
        if !std::mem::take(&mut self.has_waiting_grown) {
            return;
        }
        self.waiting.retain(|_, (_, grown)| now - *grown < LIFETIME);
        let mut weakest = ranked(&self.shown);
        for (nth, (count, key)) in ranked(&self.waiting).into_iter().enumerate() {
            if self.shown.len() >= MAX_SHOWN {
                match weakest.pop_if(|(least, _)| count > MIN_LEAD * *least) {
                    Some((_, loser)) => drop(self.shown.remove(&loser)),
                    None if nth < MAX_WAITING => continue,
                    None => {
                        self.waiting.remove(&key);
                        continue;
                    }
                }
            }
            self.shown.extend(self.waiting.remove_entry(&key));
        }
    }

    pub(super) fn shown(&self, family: Family) -> impl Iterator<Item = (&String, &Counts)> {
        let all = self.shown.iter().filter(move |((own, _), _)| *own == family);
        all.map(|((_, labels), (counts, _))| (labels, counts))
    }
}

/// The most often seen first, and among equals the latest.
fn ranked(table: &Table) -> Vec<(f64, Key)> {
    let mut all =
        Vec::from_iter(table.iter().map(|(key, (counts, grown))| (counts.count(), *grown, key)));
    all.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
    all.into_iter().map(|(count, _, key)| (count, key.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_name_gets_in_among_endless_junk_and_loses_nothing() {
        let (mut series, mut one) = (Series::default(), Counts::default());
        one.buckets[0] = 1.0;
        for second in 0..8 {
            for nth in 0..5000 {
                series.add((Family::Request, format!("junk {second} {nth}")), &one, second);
            }
            series.add((Family::Request, "real".to_owned()), &one, second);
            series.make_room(second);
        }
        let others = series.shown(Family::Request).filter(|it| !it.0.starts_with("junk 0 "));
        assert_eq!(Vec::from_iter(others.map(|it| (&**it.0, it.1.count()))), [("real", 8.0)]);
        assert!(series.shown.len() == MAX_SHOWN && series.waiting.len() == MAX_WAITING);
    }
}

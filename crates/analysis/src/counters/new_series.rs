//! Tells a counter that is new from one that was only newly collected, in the reply to a query.
//!
//! Client libraries make a series when it is first used, so all of a new one's first value is an
//! increase. One that was only newly collected brings the count of its whole life. A series is new
//! if the same reply has a *witness*: a series that shows its process being scraped without it.
//!
//! ```text
//! status="200"   900   910   920   930   the witness
//! status="500"     -     -    53    55   new, so 55 failures and not 2
//! ```

use foldhash::{HashMap, HashSet};
use tailsight_model::signals::{Counter, Signal, Timing};
use tailsight_model::{Appearance, Nanos, Recording, Series, Sym};

use super::view::REPLICA_LABELS;

/// A target, and the labels of one process behind it.
type Process = (Sym, Vec<(Sym, Sym)>);

pub(super) struct NewSeries<'a> {
    process_keys: HashSet<Sym>,
    bucket_key: Option<Sym>,
    /// By metric, the earliest first.
    processes: HashMap<Process, HashMap<Sym, Vec<&'a Series>>>,
}

impl<'a> NewSeries<'a> {
    pub(super) fn new(recording: &'a Recording) -> NewSeries<'a> {
        // Prometheus renames the labels of a process that it reaches through a collector.
        let names = REPLICA_LABELS.iter().chain(&["job", "container"]);
        let names = names.flat_map(|name| [name.to_string(), format!("exported_{name}")]);
        let mut found = NewSeries {
            process_keys: names.flat_map(|name| recording.keys(&[&name])).collect(),
            bucket_key: recording.keys(&["le"]).pop(),
            processes: HashMap::default(),
        };
        let queried = recording.series.all().iter().filter(|it| !it.appearances.is_empty());
        let mut queried = Vec::from_iter(queried);
        queried.sort_by_cached_key(|series| first_time(series));
        for series in queried {
            let metrics = found.processes.entry(found.process(series)).or_default();
            metrics.entry(series.key.name).or_default().push(series);
        }
        found
    }

    /// The last scrape before a new counter's first.
    pub(super) fn absent_at(&self, series: &Series, signal: Signal) -> Option<Nanos> {
        if series.appearances.is_empty() || !signal.is_cumulative() {
            return None;
        }
        let metrics = self.processes.get(&self.process(series))?;
        let namesakes = metrics.get(&series.key.name)?;
        // A label that was added or dropped makes an old series look new.
        if !label_keys(namesakes[0]).eq(label_keys(series)) {
            return None;
        }
        let (first, last) = (first_time(series)?, series.points.last()?.time);
        let is_earlier = |other: &&&Series| first_time(other) < Some(first);
        let witnessed = |other: &&Series| last_scrape_without(other, series, [first, last]);
        // A metric or a bucket may have been filtered out until now, so the witness has to be of
        // the same one. A metric of failures, though, is usually made at the first failure.
        if matches!(signal, Signal::Counter(Counter::Failures) | Signal::Sum(Timing::FailedRequest))
        {
            let of_metric = |all: &Vec<_>| all.iter().take_while(is_earlier).find_map(witnessed);
            return metrics.values().filter_map(of_metric).max();
        }
        let bound = |series: &Series| series.key.label(self.bucket_key?);
        let earlier = namesakes.iter().take_while(is_earlier);
        earlier.filter(|other| bound(other) == bound(series)).find_map(witnessed)
    }

    fn process(&self, series: &Series) -> Process {
        let own = series.key.labels.iter().filter(|(key, _)| self.process_keys.contains(key));
        (series.key.target, own.copied().collect())
    }
}

/// `None` if `witness` is no witness for `series`, which runs from `first` to `last`.
fn last_scrape_without(
    witness: &Series,
    series: &Series,
    [first, last]: [Nanos; 2],
) -> Option<Nanos> {
    // Replies that were merged into one start a little apart, so one earlier sample is not enough.
    let leads = |own: &Appearance| {
        (witness.appearances.iter())
            .any(|it| it.reply == own.reply && it.second.is_some_and(|time| time < first))
    };
    let is_ahead = series.appearances.iter().filter(|it| it.first == first).any(leads);
    // A range query repeats a relabelled series' old self for some minutes, and then drops it.
    if !is_ahead || witness.points.last()?.time < last {
        return None;
    }
    let (before, at) = witness.points.pairs().find(|(_, after)| after.time >= first)?;
    (at.time == first).then_some(before.time)
}

fn first_time(series: &Series) -> Option<Nanos> {
    Some(series.points.first()?.time)
}

fn label_keys(series: &Series) -> impl Iterator<Item = Sym> {
    series.key.labels.iter().map(|&(key, _)| key)
}

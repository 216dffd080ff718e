//! Cumulative histograms of each endpoint's latency, and of its stages' time on the critical path.
//!
//! A second may be digested many times as its spans come in. Only what it gained is counted.

use std::collections::BTreeMap;

use tailsight_model::Nanos;
use tailsight_model::time::SECOND;
use tailsight_store::{Change, EndpointSummary, Summary};

use super::counts::{BOUNDS, EndpointCounts};
use super::series::{Family, Series};
use super::{Exposition, labels};

/// SDKs export every five seconds, and until all of them have, a trace may look like several.
const SETTLING: Nanos = 5 * SECOND;
/// Spans whose root has not come after this long are requests in their own right.
const LONGEST_DOUBT: Nanos = 600 * SECOND;
/// With more seconds than this in doubt, as in a replay, the oldest are counted sooner.
const MAX_SETTLING: usize = 2000;
/// A gap may be a span that is still on its way, through a collector that retries or samples.
const GAPS_SETTLING: Nanos = 60 * SECOND;

/// By the endpoint's labels.
type Table = BTreeMap<String, EndpointCounts>;

/// One second that has something yet to be counted.
struct Settling {
    since: Nanos,
    /// When it got its oldest change that is yet to be looked at.
    changed: Option<Nanos>,
    /// When the rest of it is to be looked at again.
    retry: Nanos,
    counted: Table,
    latest: Table,
}

#[derive(Default)]
pub(crate) struct Histograms {
    counted: Series,
    settling: BTreeMap<i64, Settling>,
}

impl Histograms {
    pub(crate) fn note(&mut self, change: Change, now: Nanos) {
        let second = self.settling.entry(change.second).or_insert_with(|| Settling {
            since: now,
            changed: None,
            retry: now,
            counted: table(&change.old),
            latest: Table::new(),
        });
        second.changed.get_or_insert(now);
        second.retry = now + GAPS_SETTLING;
        second.latest = table(&change.new);
    }

    pub(crate) fn count_settled(&mut self, now: Nanos) {
        let mut settling = std::mem::take(&mut self.settling);
        let first_with_room = settling.keys().rev().nth(MAX_SETTLING).copied().unwrap_or(i64::MIN);
        settling.retain(|&start, second| {
            // The wall clock may have stepped back.
            let is_final = (now - second.since).abs() >= LONGEST_DOUBT || start < first_with_room;
            let has_settled = |changed: Nanos| (now - changed).abs() >= SETTLING;
            let is_due = second.changed.map_or(is_final || now >= second.retry, has_settled);
            !is_due || self.count_second(second, is_final, now)
        });
        self.settling = settling;
        self.counted.make_room(now);
    }

    /// Says whether some of it has to wait.
    fn count_second(&mut self, second: &mut Settling, is_final: bool, now: Nanos) -> bool {
        let with_gaps = is_final || now >= second.retry;
        (second.changed, second.retry) = (None, if with_gaps { Nanos::MAX } else { second.retry });
        second.latest.retain(|own, new| {
            if new.is_doubtful && !is_final {
                return true;
            }
            let counted = second.counted.entry(own.clone()).or_default();
            let gain = counted.catch_up(new, with_gaps);
            for ((_, stage), counts) in &gain.stages {
                self.counted.add((Family::Stage, format!("{own},{stage}")), counts, now);
            }
            self.counted.add((Family::Request, own.clone()), &gain.requests, now);
            !with_gaps && counted.unbooked() > 0.0
        });
        !second.latest.is_empty()
    }

    pub(super) fn write(&self, page: &mut Exposition) {
        let of = |family| self.counted.shown(family);
        for (family, name, help) in [
            (Family::Request, "request_duration_seconds", "The latency of requests."),
            (Family::Stage, "stage_critical_path_seconds", "A request's time waiting for a stage."),
        ] {
            page.family(name, "histogram", help);
            for (labels, counts) in of(family) {
                let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
                let mut count = 0.0;
                for (bound, weight) in bounds.zip(counts.buckets) {
                    count += weight;
                    page.sample(
                        &format!("{name}_bucket"),
                        &format!("{labels},le=\"{bound}\""),
                        count,
                    );
                }
                page.sample(&format!("{name}_sum"), labels, counts.seconds);
                page.sample(&format!("{name}_count"), labels, count);
            }
        }
        page.family("request_failures_total", "counter", "Requests that failed.");
        of(Family::Request)
            .for_each(|(it, own)| page.sample("request_failures_total", it, own.failed));
        let help = "Observations left out because there were too many histograms.";
        page.family("observations_dropped_total", "counter", help);
        page.sample("observations_dropped_total", "", self.counted.left_out);
    }
}

fn table(summary: &Summary) -> Table {
    let entry = |it: &EndpointSummary| {
        (labels(&[("service", &it.service), ("endpoint", &it.name)]), EndpointCounts::of(it))
    };
    summary.endpoints.iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use tailsight_store::StageSummary;

    use super::*;

    /// Requests of one stage each, which takes a second. `retrieve` lacks its root.
    fn summary(requests: &[(&str, &str)]) -> Summary {
        let mut summary = Summary::default();
        for &(name, stage) in requests {
            let mut endpoint = EndpointSummary { name: name.into(), ..EndpointSummary::default() };
            let mut stage = StageSummary::new(stage, stage, stage);
            stage.add(SECOND, SECOND, 1.0);
            endpoint.add(stage);
            endpoint.latency.add(SECOND, 1.0);
            endpoint.unfinished = f64::from(name == "retrieve");
            summary.absorb(Summary { endpoints: vec![endpoint] });
        }
        summary
    }

    /// The seconds of requests and of stages, once one second has gone through these states.
    fn sums(states: &[&[(&str, &str)]], then: Nanos) -> [f64; 2] {
        let histograms = after(states, then);
        [Family::Request, Family::Stage]
            .map(|family| histograms.counted.shown(family).map(|(_, counts)| counts.seconds).sum())
    }

    fn after(states: &[&[(&str, &str)]], then: Nanos) -> Histograms {
        let (mut histograms, mut old, mut now) = (Histograms::default(), Summary::default(), 0);
        for new in states.iter().map(|state| summary(state)) {
            histograms.note(Change { second: 0, old, new: new.clone() }, now);
            (old, now) = (new, now + 3 * SETTLING);
            histograms.count_settled(now);
        }
        histograms.count_settled(now + then);
        histograms
    }

    #[test]
    fn a_stage_of_a_running_request_is_no_endpoint_unless_its_root_never_comes() {
        let early = [("retrieve", "knn"), ("quick", "work")];
        assert_eq!(sums(&[&early], 0), [1.0; 2]);
        assert_eq!(sums(&[&early], LONGEST_DOUBT), [2.0; 2]);
        let whole = [("chat", "retrieve"), ("quick", "work")];
        assert_eq!(sums(&[&early, &early, &whole], LONGEST_DOUBT), [2.0; 2]);
    }

    #[test]
    fn late_stages_keep_the_sums_equal() {
        let bare = [("embed", "unobserved")];
        assert_eq!(sums(&[&bare, &[("embed", "forward")]], 0), [1.0; 2]);
        assert_eq!(sums(&[&bare, &[("embed", "forward"); 2]], 0), [2.0; 2]);
        assert_eq!(sums(&[&bare], GAPS_SETTLING), [1.0; 2]);
    }

    #[test]
    fn a_stage_that_comes_after_its_root_gets_its_time() {
        let histograms =
            after(&[&[("embed", "unobserved")], &[("embed", "forward")]], LONGEST_DOUBT);
        let [(labels, counts)] = Vec::from_iter(histograms.counted.shown(Family::Stage))[..] else {
            panic!("not one stage")
        };
        assert!(labels.contains("forward") && counts.seconds == 1.0 && counts.count() == 1.0);
    }
}

//! The stretches in which a model's requests queued for longer than they ran, and what the counters
//! say of them.

use tailsight_model::signals::{Counter, Gauge, Signal, Timing};
use tailsight_model::time::SECOND;
use tailsight_model::{StageKind, TimeClass};
use tailsight_report::number::{duration, figure};

use super::{Totals, Track};

/// The same work, give or take what fuller batches cost.
const SAME_WORK: f64 = 1.6;
const MORE_TRAFFIC: f64 = 1.25;

/// Sums over some of the scrape intervals.
#[derive(Clone, Copy, Default)]
struct Sums {
    seconds: f64,
    requests: f64,
    queue_ms: f64,
    work_ms: f64,
    batches: f64,
}

pub(crate) struct Congestion {
    during: Sums,
    otherwise: Sums,
    peak_waiting: Option<f64>,
}

impl Congestion {
    /// `None` if there was none, or the server does not time its queue.
    pub(crate) fn find(tracks: &[&Track]) -> Option<Congestion> {
        let requests = Totals::of(tracks).request_signal();
        let mut congestion =
            Congestion { during: Sums::default(), otherwise: Sums::default(), peak_waiting: None };
        for step in tracks.iter().flat_map(|track| &track.steps) {
            let sum = |wanted: &dyn Fn(Signal) -> bool| {
                step.increases
                    .iter()
                    .filter(|(key, _)| wanted(key.0))
                    .map(|&(_, increase)| increase)
                    .sum::<f64>()
            };
            let queue_ms = sum(&|signal| signal == Signal::Sum(Timing::Stage(StageKind::Queue)));
            let work_ms = sum(
                &|signal| matches!(signal, Signal::Sum(Timing::Stage(kind)) if kind.class() == TimeClass::Model),
            );
            let is_congested = queue_ms > work_ms && work_ms > 0.0;
            let sums =
                if is_congested { &mut congestion.during } else { &mut congestion.otherwise };
            sums.seconds += step.length() as f64 / SECOND as f64;
            sums.requests += sum(&|signal| signal == requests);
            sums.batches += sum(&|signal| signal == Signal::Counter(Counter::Batches));
            (sums.queue_ms, sums.work_ms) = (sums.queue_ms + queue_ms, sums.work_ms + work_ms);
            let waiting = step
                .levels
                .iter()
                .filter(|(key, _)| key.0 == Signal::Gauge(Gauge::Waiting))
                .flat_map(|(_, ends)| *ends);
            congestion.peak_waiting = waiting.chain(congestion.peak_waiting).reduce(f64::max);
        }
        (congestion.during.requests > 0.0).then_some(congestion)
    }

    /// More work, not slower work; and no mere batch window, which keeps the workers idle.
    pub(crate) fn is_saturation(&self) -> bool {
        let (during, otherwise) = (self.during, self.otherwise);
        // By Little's law, the requests in service on average. In a batch each counts the whole time.
        let in_service = during.work_ms / 1000.0 / during.seconds.max(f64::MIN_POSITIVE);
        let batch_size =
            |sums: Sums| if sums.batches > 0.0 { sums.requests / sums.batches } else { 1.0 };
        let is_busy =
            in_service / batch_size(during) >= 0.5 || during.queue_ms > 4.0 * during.work_ms;
        if otherwise.requests < 0.1 * during.requests {
            return is_busy;
        }
        let slowdown =
            (during.work_ms / during.requests) / (otherwise.work_ms / otherwise.requests);
        let has_more = during.requests / during.seconds
            >= MORE_TRAFFIC * otherwise.requests / otherwise.seconds;
        is_busy
            && has_more
            && slowdown <= SAME_WORK * (batch_size(during) / batch_size(otherwise)).max(1.0)
    }

    /// Mean queue time while it lasted.
    pub(crate) fn queue_ms(&self) -> f64 {
        self.during.queue_ms / self.during.requests
    }

    pub(crate) fn describe(&self) -> String {
        let (during, otherwise) = (self.during, self.otherwise);
        let mut words = format!(
            "requests queued for {} on average and ran for {}",
            duration(self.queue_ms()),
            duration(during.work_ms / during.requests)
        );
        if during.seconds > 0.0 && otherwise.requests > 0.0 && otherwise.seconds > 0.0 {
            let rates = [during, otherwise].map(|sums| figure(sums.requests / sums.seconds));
            words = format!(
                "for {} {words}, at {} a second against {} otherwise",
                duration(during.seconds * 1000.0),
                rates[0],
                rates[1]
            );
        }
        if during.batches > 0.0 && during.requests > 1.05 * during.batches {
            words += &format!(", in batches of {}", figure(during.requests / during.batches));
        }
        if let Some(waiting) = self.peak_waiting.filter(|&waiting| waiting >= 1.0) {
            words += &format!(", with up to {waiting} waiting");
        }
        words + "."
    }
}

//! The stretches in which a model's requests queued for longer than they ran, and what the counters
//! say of them.

use tailsight_model::signals::Gauge;
use tailsight_report::number::{duration, figure};

use super::Step;
use super::sums::{Sums, peak};

/// The same work, give or take what fuller batches cost.
const SAME_WORK: f64 = 1.6;
const MORE_TRAFFIC: f64 = 1.25;

pub(crate) struct Congestion {
    during: Sums,
    otherwise: Sums,
    peak_waiting: Option<f64>,
}

impl Congestion {
    /// `None` if there was none, or the server does not time its queue.
    pub(crate) fn find(steps: &[&Step]) -> Option<Congestion> {
        let [during, otherwise] = Sums::split(steps, |step| {
            let sums = Sums::of([step]);
            sums.queue_ms > sums.work_ms && sums.work_ms > 0.0
        });
        (during.requests > 0.0).then(|| Congestion {
            during,
            otherwise,
            peak_waiting: peak(steps, Gauge::Waiting),
        })
    }

    /// More work, not slower work; and no mere batch window, which keeps the workers idle.
    pub(crate) fn is_saturation(&self) -> bool {
        let (during, otherwise) = (self.during, self.otherwise);
        // By Little's law, the requests in service on average. In a batch each counts the whole time.
        let in_service = during.work_ms / 1000.0 / during.seconds;
        let is_busy = during.seconds > 0.0 && in_service / during.batch_size() >= 0.5;
        if otherwise.requests < 0.25 * during.requests {
            return is_busy;
        }
        let slowdown = during.each(during.work_ms) / otherwise.each(otherwise.work_ms);
        let has_more = during.rate() >= MORE_TRAFFIC * otherwise.rate();
        // A burst fills only a part of a long interval, so then the workers need not look busy.
        (is_busy || during.rate() >= 2.0 * otherwise.rate())
            && has_more
            && slowdown <= SAME_WORK * (during.batch_size() / otherwise.batch_size()).max(1.0)
    }

    /// Mean queue time while it lasted.
    pub(crate) fn queue_ms(&self) -> f64 {
        self.during.each(self.during.queue_ms)
    }

    /// Completes "The counters show that ...".
    pub(crate) fn describe(&self) -> String {
        let (during, otherwise) = (self.during, self.otherwise);
        let [length, queued, ran] =
            [during.seconds * 1000.0, self.queue_ms(), during.each(during.work_ms)].map(duration);
        let mut words = format!(
            "for {length} requests queued for {queued} on average and ran for {ran}, at {} a second",
            figure(during.rate())
        );
        if otherwise.requests > 0.0 {
            words += &format!(" against {} otherwise", figure(otherwise.rate()));
        }
        if during.batch_size() > 1.05 {
            words += &format!(", in batches of {}", figure(during.batch_size()));
        }
        if let Some(waiting) = self.peak_waiting.filter(|&waiting| waiting >= 1.0) {
            words += &format!(", with up to {waiting} waiting");
        }
        words + "."
    }
}

//! The stretches in which a model's requests queued for longer than they ran, and what the counters
//! say of them.

use tailsight_model::signals::Gauge;

use super::Step;
use super::sums::{Sums, peak};

/// The same work, give or take what fuller batches cost.
const SAME_WORK: f64 = 1.6;
const MORE_TRAFFIC: f64 = 1.25;

pub struct Congestion {
    during: Sums,
    otherwise: Sums,
    peak_waiting: Option<f64>,
}

impl Congestion {
    /// `None` if there was none, or the server does not time its queue.
    pub fn find(steps: &[&Step]) -> Option<Congestion> {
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
    pub fn is_saturation(&self) -> bool {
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
    pub fn queue_ms(&self) -> f64 {
        self.during.each(self.during.queue_ms)
    }

    pub fn describe(&self) -> tailsight_report::Congestion {
        let (during, otherwise) = (self.during, self.otherwise);
        tailsight_report::Congestion {
            length: during.seconds * 1000.0,
            queued: self.queue_ms(),
            ran: during.each(during.work_ms),
            rate: during.rate(),
            usual_rate: (otherwise.requests > 0.0).then(|| otherwise.rate()),
            batch_size: during.batch_size(),
            peak_waiting: self.peak_waiting,
        }
    }
}

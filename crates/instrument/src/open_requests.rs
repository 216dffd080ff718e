//! The requests that have begun and are not yet in the buffer, so that none can hang unseen.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::lock;
use crate::trace::{ROOT, Trace};

/// Several locks keep the threads of a busy service from waiting for one another.
const SHARDS: usize = 16;
/// A stage may go on for between one and two of these after its request has ended.
pub(crate) const MAX_LINGER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct OpenRequests([Mutex<BTreeMap<u64, Weak<Trace>>>; SHARDS]);

impl OpenRequests {
    pub(crate) fn add(&self, key: u64, trace: &Arc<Trace>) {
        lock(&self.0[key as usize % SHARDS]).insert(key, Arc::downgrade(trace));
    }

    pub(crate) fn remove(&self, key: u64) {
        lock(&self.0[key as usize % SHARDS]).remove(&key);
    }

    /// Cancels the stages that still hold back a request which ended before `time`.
    pub(crate) fn release_ended_before(&self, time: Instant) {
        self.cancel(|end| end.is_some_and(|end| end < time));
    }

    pub(crate) fn cancel_all(&self) {
        self.cancel(|_| true);
    }

    fn cancel(&self, is_due: impl Fn(Option<Instant>) -> bool) {
        for shard in &self.0 {
            // Ending a request takes this lock again.
            let traces = Vec::from_iter(lock(shard).values().filter_map(Weak::upgrade));
            for trace in traces {
                trace.update(|state| {
                    if state.spans.get(ROOT).is_some_and(|root| is_due(root.end)) {
                        let now = Instant::now();
                        (0..state.spans.len()).for_each(|index| state.cancel(index, now));
                    }
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tracer;

    #[test]
    fn a_hung_stage_holds_its_request_back_only_for_a_time() {
        let tracer = Tracer::builder("test").writer(std::io::sink()).build().unwrap();
        let (began, ended, _running) = (Instant::now(), tracer.request("a"), tracer.request("b"));
        let _hung = ended.stage("audit");
        ended.end();
        tracer.buffer().open.release_ended_before(began);
        assert_eq!(tracer.stats().requests, 0);
        tracer.buffer().open.release_ended_before(Instant::now() + MAX_LINGER);
        assert_eq!(tracer.stats().requests, 1);
    }
}

//! A first-come, first-served queue with several workers and dynamic batching.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub workers: usize,
    pub max_batch: usize,
    /// How long the oldest request waits for its batch to fill.
    pub window: f64,
}

/// The times, in order, during which a whole process stands still.
#[derive(Default)]
pub struct Stalls(pub Vec<Range<f64>>);

impl Policy {
    pub fn unbatched(workers: usize) -> Self {
        Self { workers, max_batch: 1, window: 0.0 }
    }

    /// `ready` is sorted. `work` gets a batch's places in it and its start, and returns its end.
    pub fn serve(
        self,
        ready: &[f64],
        stalls: &Stalls,
        mut work: impl FnMut(Range<usize>, f64) -> f64,
    ) {
        let mut free_at = vec![0.0_f64; self.workers];
        let mut oldest = 0;
        while oldest < ready.len() {
            let worker = free_at.iter_mut().min_by(|a, b| a.total_cmp(b)).expect("a worker");
            let full_at = ready.get(oldest + self.max_batch - 1).copied().unwrap_or(f64::INFINITY);
            let start = stalls.resume(full_at.min(ready[oldest] + self.window).max(*worker));
            let size =
                ready[oldest..].iter().take(self.max_batch).take_while(|&&at| at <= start).count();
            *worker = work(oldest..oldest + size, start);
            oldest += size;
        }
    }
}

impl Stalls {
    /// When the process notices something that happened at `time`.
    pub fn resume(&self, time: f64) -> f64 {
        self.finish(time, 0.0)
    }

    /// When `work` milliseconds of the process's own work are done.
    pub fn finish(&self, start: f64, work: f64) -> f64 {
        let mut end = start + work;
        for stall in &self.0[self.0.partition_point(|stall| stall.end <= start)..] {
            if stall.start > end {
                break;
            }
            end += stall.end - stall.start.max(start);
        }
        end
    }
}

#[cfg(test)]
mod tests {
    use super::super::{dice::Dice, traffic::Traffic};
    use super::*;

    fn check_mean_wait(workers: usize, mean_gap: f64, mut cost: impl FnMut() -> f64, theory: f64) {
        let ready = Traffic::steady(200_000, mean_gap).arrivals(1);
        let mut waited = 0.0;
        Policy::unbatched(workers).serve(&ready, &Stalls::default(), |batch, start| {
            waited += start - ready[batch.start];
            start + cost()
        });
        let mean = waited / ready.len() as f64;
        assert!((mean / theory - 1.0).abs() < 0.05, "{mean} against {theory}");
    }

    #[test]
    fn waits_follow_pollaczek_khinchine_and_erlang_c() {
        let mut dice = Dice::new(1, "cost", 0);
        check_mean_wait(1, 20.0, || 10.0, 5.0);
        check_mean_wait(1, 20.0, || dice.exponential(10.0), 10.0);
        check_mean_wait(2, 10.0, || dice.exponential(10.0), 10.0 / 3.0);
    }

    #[test]
    fn a_batch_leaves_when_full_or_late_and_a_worker_is_free() {
        let mut batches = Vec::new();
        let policy = Policy { workers: 1, max_batch: 2, window: 5.0 };
        policy.serve(&[0.0, 1.0, 2.0, 30.0], &Stalls::default(), |batch, start| {
            batches.push((batch, start));
            start + 10.0
        });
        assert_eq!(batches, [(0..2, 1.0), (2..3, 11.0), (3..4, 35.0)]);
    }

    #[test]
    fn work_stands_still_during_stalls() {
        let stalls = Stalls(vec![10.0..20.0, 22.0..30.0]);
        assert_eq!(stalls.finish(0.0, 5.0), 5.0);
        assert_eq!(stalls.finish(8.0, 5.0), 31.0);
        assert_eq!(stalls.resume(15.0), 20.0);
    }
}

//! The calling thread's part in a run: it writes the log, reports progress and sums up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tailsight_net::{Failure, FailureKind, check_credentials};
use tailsight_report::{LoadFailure, LoadRun, LoadSample, number};

use super::folder::Folder;
use super::shared::Shared;
use super::stats::MAX_UNWRITTEN_BYTES;
use super::validity;
use crate::{Arrivals, Error, Progress, Summary};

const MAX_SAMPLES: usize = 600;

pub(super) struct Monitor<'a> {
    shared: &'a Shared,
    folder: Folder,
    lines: Vec<u8>,
    timeline: Vec<LoadSample>,
    ticks: u64,
    ticks_per_sample: u64,
    /// When the caller stopped the sending, if that cut it short.
    pub stopped_at: Option<Instant>,
}

impl<'a> Monitor<'a> {
    pub(super) fn new(shared: &'a Shared, folder: Folder) -> Monitor<'a> {
        let (lines, timeline) = (Vec::new(), Vec::new());
        Monitor { shared, folder, lines, timeline, ticks: 0, ticks_per_sample: 1, stopped_at: None }
    }

    pub(super) fn tick(&mut self, is_sending: bool) -> Result<Progress, Error> {
        let (shared, elapsed) = (self.shared, self.shared.start.elapsed());
        // Workers wait for the lock, so the percentiles are taken from a copy.
        let mut stats = shared.stats();
        std::mem::swap(&mut stats.unwritten, &mut self.lines);
        let (ok, failed, latency) = (stats.all_ok, stats.all_failed, stats.latency.clone());
        let failures = std::mem::take(&mut stats.new_failures);
        let ended = std::mem::take(&mut stats.newly_ended);
        drop(stats);
        let sent = shared.sent.load(Relaxed);
        let in_flight = sent - ok - failed;
        self.sample(LoadSample { at_ms: ms(elapsed), sent, ok, failed, in_flight });
        self.folder.append(&self.lines)?;
        if self.lines.len() > MAX_UNWRITTEN_BYTES {
            let cause = std::io::Error::other("the disk does not keep up with the requests");
            return Err(Error::Write { path: shared.plan.out.clone(), cause });
        }
        self.lines.clear();
        Ok(Progress {
            elapsed,
            is_warming_up: elapsed < shared.plan.warm_up,
            is_sending,
            sent,
            ok,
            failed,
            in_flight,
            p50_ms: latency.percentile_ms(50.0),
            p99_ms: latency.percentile_ms(99.0),
            new_failures: failures.iter().filter_map(|failure| self.describe(failure)).collect(),
            ended,
        })
    }

    fn sample(&mut self, sample: LoadSample) {
        if self.ticks.is_multiple_of(self.ticks_per_sample) {
            if self.timeline.len() == MAX_SAMPLES {
                self.timeline = self.timeline.iter().copied().step_by(2).collect();
                self.ticks_per_sample *= 2;
            }
            self.timeline.push(sample);
        }
        self.ticks += 1;
    }

    fn describe(&self, failure: &Failure) -> Option<String> {
        let text = failure.describe(&self.shared.target.address);
        Some(match failure.kind {
            FailureKind::Cancelled => return None,
            FailureKind::Timeout => {
                format!("{text} after {}", number::duration(ms(self.shared.plan.timeout)))
            }
            FailureKind::Http(300..400) => format!("{text}. Give the address that it redirects to"),
            _ if failure.kind.is_denial() => format!("{text}. {}", check_credentials()),
            _ => text,
        })
    }

    pub(super) fn finish(self, busy: f64) -> Result<Summary, Error> {
        let Shared { plan, target, .. } = self.shared;
        let stats = std::mem::take(&mut *self.shared.stats());
        let since_warm_up = |at: Instant| at - (self.shared.start + plan.warm_up);
        let ran_out = plan.requests.is_some_and(|most| stats.counts.total >= most);
        let length = match (self.stopped_at, self.shared.length) {
            (Some(stop), planned) => since_warm_up(stop).min(planned.unwrap_or(Duration::MAX)),
            (None, Some(planned)) if self.shared.is_open_loop() || !ran_out => planned,
            _ => stats.last_end.map(since_warm_up).unwrap_or_default(),
        };
        let whole = stats.last_end.map(since_warm_up).unwrap_or_default().max(length);
        let rate = |count: u64, over: Duration| match over.as_secs_f64() {
            0.0 => 0.0,
            seconds => (count as f64 / seconds * 1e3).round() / 1e3,
        };
        let mut failures: Vec<_> = (stats.failures.iter().filter(|(_, count)| **count > 0))
            .map(|(kind, &count)| LoadFailure { error: kind.to_string(), count })
            .collect();
        failures.sort_by_key(|failure| std::cmp::Reverse(failure.count));
        let invalid_because = validity::invalid_reasons(plan, &stats, busy, ms(whole));
        let run = LoadRun {
            url: target.url().to_owned(),
            protocol: target.protocol().name().to_owned(),
            model: target.model().map(str::to_owned),
            arrivals: match plan.arrivals {
                Arrivals::Rate { spacing, .. } => spacing.to_string(),
                Arrivals::Concurrency(callers) => format!("concurrency:{callers}"),
                Arrivals::Replay { .. } => "replay".to_owned(),
            },
            seed: plan.seed,
            started: number::timestamp(self.shared.wall_ns),
            warm_up_ms: ms(plan.warm_up),
            duration_ms: ms(length),
            drain_ms: ms(whole - length),
            stopped_early: self.stopped_at.is_some(),
            requests: tailsight_report::LoadCounts { unsent: stats.unsent, ..stats.counts },
            offered_rate: rate(stats.counts.total + stats.unsent, length),
            achieved_rate: rate(stats.counts.ok, whole),
            input_tokens: stats.input_tokens,
            output_tokens: stats.output_tokens,
            chunks: stats.chunks,
            latency_ms: stats.latency.percentiles(),
            ttft_ms: stats.ttft.percentiles(),
            send_lag_ms: stats.lag.percentiles().filter(|_| self.shared.is_open_loop()),
            client_busy: (busy * 1e3).round() / 1e3,
            valid: invalid_because.is_empty(),
            invalid_because,
            failures,
            timeline: self.timeline,
        };
        self.folder.write_summary(&run)?;
        Ok(Summary {
            run,
            folder: plan.out.clone(),
            logs: self.folder.logs,
            latency: stats.latency,
            ok_latency: stats.ok_latency,
            ttft: stats.ttft,
        })
    }
}

fn ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

//! From a target and a plan to a run, with what was recorded of the server meanwhile.

mod diagnosis;
pub(crate) mod profiler;
mod sources;
pub mod steering;
mod stops;
pub mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
pub(crate) use diagnosis::diagnose;
pub use diagnosis::{Diagnosis, options_for};
pub use sources::Sources;
pub use stops::Stops;
use tailsight_collect::machine::Machine;
use tailsight_collect::{Observer, recorder};
use tailsight_load::{Control, Plan, Progress, Summary, Target};
use tailsight_report::number::{count, duration};

/// How long the replies in flight are awaited after Ctrl-C.
const LAST_REPLIES_WAIT: Duration = Duration::from_secs(2);

/// OpenTelemetry's SDKs send their spans every five seconds.
const LAST_SPANS_WAIT: Duration = Duration::from_secs(6);

pub struct Run {
    pub summary: Summary,
    pub recorded: Option<recorder::Summary>,
}

/// Tells of progress and of the first failure of each kind, and winds a run down at Ctrl-C.
pub struct Runner {
    target: Target,
    pub observer: Arc<dyn Observer>,
    pub stops: Stops,
}

impl Runner {
    pub fn new(target: Target, observer: Arc<dyn Observer>) -> Result<Runner> {
        let stops = Stops::catch().context("cannot catch Ctrl-C")?;
        let model = target.model().map_or(String::new(), |model| format!(", model {model}"));
        let (url, protocol) = (target.url(), target.protocol().name());
        let method = target.name().split(' ').next().unwrap_or_default();
        observer.note(&format!("Calling {method} {url} ({protocol}{model})."));
        Ok(Runner { target, observer, stops })
    }

    /// `steer` may end the run sooner than the user does.
    pub async fn run(
        &mut self,
        plan: Plan,
        sources: &Sources,
        steer: impl FnMut(&Progress) -> Control + Send + 'static,
    ) -> Result<Run> {
        let machine = Machine::open(sources.pid, &[self.target.url()])?;
        let machine = machine.filter(Machine::has_the_service);
        if !sources.receives && sources.scrape.is_empty() {
            let _sampler = machine.map(|it| it.sample_into(&plan.out));
            return Ok(Run { summary: self.send(plan, steer).await?, recorded: None });
        }
        let observer = self.observer.clone();
        let mut recorder = sources.start(&plan.out, &observer).await?;
        let _sampler = machine.map(|it| it.sample_into(&plan.out));
        let summary = {
            let recording = async {
                recorder.run(|_| {}).await;
                // Its failure is told at the end, and need not spoil the run.
                std::future::pending().await
            };
            let sending = async {
                let summary = self.send(plan, steer).await;
                // The recorder does its own waiting for Triton.
                if summary.is_ok() && sources.receives && sources.trace_triton.is_empty() {
                    let seconds = LAST_SPANS_WAIT.as_secs();
                    observer.note(&format!("Waiting {seconds} s for the server's last spans."));
                    let _ = tokio::time::timeout(LAST_SPANS_WAIT, self.stops.next()).await;
                }
                summary
            };
            tokio::select! { summary = sending => summary, never = recording => never }
        };
        // Whatever became of the run, Triton must get its settings back.
        let recorded = recorder.finish(self.stops.next()).await;
        if sources.receives && recorded.tally.spans == 0 && recorded.triton_files.is_empty() {
            observer.warn("no span arrived. Point the service's OTLP exporter at this receiver");
        }
        Ok(Run { summary: summary?, recorded: Some(recorded) })
    }

    /// With nothing recorded.
    pub async fn send(
        &mut self,
        plan: Plan,
        mut steer: impl FnMut(&Progress) -> Control + Send + 'static,
    ) -> Result<Summary> {
        let (target, observer) = (self.target.clone(), self.observer.clone());
        let n_stops = Arc::new(AtomicU32::new(0));
        let (stops_so_far, mut stopped_at) = (n_stops.clone(), None);
        let watch = move |progress: &Progress| {
            progress
                .new_failures
                .iter()
                .for_each(|it| observer.warn(&format!("a request failed: {it}")));
            observer.progress(&describe(progress));
            steer(progress).max(match stops_so_far.load(Ordering::Relaxed) {
                0 => Control::Continue,
                1 if progress.elapsed
                    < *stopped_at.get_or_insert(progress.elapsed) + LAST_REPLIES_WAIT =>
                {
                    Control::Drain
                }
                _ => Control::Abandon,
            })
        };
        let mut running =
            tokio::task::spawn_blocking(move || tailsight_load::run(&target, &plan, watch));
        loop {
            tokio::select! {
                summary = &mut running => return Ok(summary??),
                () = self.stops.next() => n_stops.fetch_add(1, Ordering::Relaxed),
            };
        }
    }
}

fn describe(progress: &Progress) -> String {
    let Progress { sent, in_flight, failed, .. } = *progress;
    let mut line = format!("{} sent, {} in flight", count(sent), count(in_flight));
    if failed > 0 {
        line += &format!(", {} failed", count(failed));
    }
    if let Some((p50, p99)) = progress.p50_ms.zip(progress.p99_ms) {
        line += &format!("; p50 {}, p99 {}", duration(p50), duration(p99));
    }
    line + match progress {
        Progress { is_sending: false, .. } => " (last replies)",
        Progress { is_warming_up: true, .. } => " (warm-up)",
        _ => "",
    }
}

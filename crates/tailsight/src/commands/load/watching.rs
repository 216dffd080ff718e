//! A run as the user sees it: a line of progress, the first failure of each kind, and Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use tailsight_collect::Observer;
use tailsight_load::{Control, Plan, Progress, Summary, Target};
use tailsight_report::number::{count, duration};

use crate::console::Console;
use crate::signals::Stops;

/// How long the replies in flight are awaited after Ctrl-C.
const LAST_REPLIES_WAIT: Duration = Duration::from_secs(2);

pub struct Sender {
    target: Target,
    pub console: Arc<Console>,
    pub stops: Stops,
}

impl Sender {
    pub fn new(target: Target, console: Arc<Console>) -> Result<Sender> {
        let stops = Stops::catch().context("cannot catch Ctrl-C")?;
        let model = target.model().map_or(String::new(), |model| format!(", model {model}"));
        let (url, protocol) = (target.url(), target.protocol().name());
        let method = target.name().split(' ').next().unwrap_or_default();
        console.note(&format!("Calling {method} {url} ({protocol}{model})."));
        Ok(Sender { target, console, stops })
    }

    /// `steer` may end the run sooner than the user does.
    pub async fn run(
        &mut self,
        plan: Plan,
        mut steer: impl FnMut(&Progress) -> Control + Send + 'static,
    ) -> Result<Summary> {
        let (target, console) = (self.target.clone(), self.console.clone());
        let n_stops = Arc::new(AtomicU32::new(0));
        let (stops_so_far, mut stopped_at) = (n_stops.clone(), None);
        let watch = move |progress: &Progress| {
            progress
                .new_failures
                .iter()
                .for_each(|it| console.warn(&format!("a request failed: {it}")));
            console.progress(&describe(progress));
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

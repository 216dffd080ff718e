//! What `load` prints: what it sent, whether that can be trusted, and then the diagnosis.

use super::page::{CULPRIT, Page};
use crate::number::{count, counted, duration, figure, list, percent};
use crate::{Load, LoadRun, Report};

impl Report for Load {
    fn write_text(&self, page: &mut Page) {
        page.arguments.clone_from(&self.arguments);
        write_run(page, &self.run);
        page.labelled("Saved", &self.folder);
        if !self.diagnosed_only.is_empty() {
            let files = list(&self.diagnosed_only);
            page.labelled("Note", &format!("The run is long, so only {files} are diagnosed here."));
        }
        match &self.diagnosis {
            Some(diagnosis) => {
                page.gap();
                diagnosis.write_text(page);
            }
            None if self.run.requests.total == 0 => {}
            None => page.command("Next", &format!("tailsight analyze {}", self.arguments)),
        }
        // Last, where the eye ends up.
        if !self.run.valid {
            page.gap();
            let reasons = self.run.invalid_because.join(" ");
            page.paragraph(CULPRIT, &format!("INVALID RUN: the client held it up. {reasons}"));
        }
    }
}

fn write_run(page: &mut Page, run: &LoadRun) {
    let counts = &run.requests;
    let mut sent = format!(
        "{} in {} ({}/s, {}) to {}",
        counted(counts.total, "request"),
        duration(run.duration_ms),
        figure(run.offered_rate),
        run.arrivals,
        run.url
    );
    if counts.warm_up > 0 {
        sent += &format!(", after {} of warm-up", count(counts.warm_up));
    }
    page.labelled("Sent", &(sent + if run.stopped_early { ". Stopped early." } else { "" }));

    let mut outcomes = vec![format!("{} ok ({}/s)", count(counts.ok), figure(run.achieved_rate))];
    outcomes.extend(run.failures.iter().map(|it| format!("{} {}", count(it.count), it.error)));
    let mut got = outcomes.join(", ") + ".";
    if let Some(tokens) = run.output_tokens.filter(|tokens| *tokens > 0) {
        let rate = tokens as f64 * 1e3 / (run.duration_ms + run.drain_ms).max(1.0);
        got += &format!(" {} ({}/s).", counted(tokens, "output token"), figure(rate));
    }
    if run.drain_ms > run.duration_ms / 10.0 {
        got += &format!(" The last ended {} after sending stopped.", duration(run.drain_ms));
    }
    page.labelled("Got", &got);

    for (label, times) in
        [("Took", run.latency_ms), ("TTFT", run.ttft_ms), ("Lag", run.send_lag_ms)]
    {
        let Some(times) = times else { continue };
        let [p50, p95, p99, max] = [times.p50, times.p95, times.p99, times.max].map(duration);
        let mut line = format!("p50 {p50}   p95 {p95}   p99 {p99}   max {max}");
        if label == "Lag" {
            line += &format!("   client {} busy", percent(run.client_busy));
        }
        page.labelled(label, &line);
    }
    if run.send_lag_ms.is_none() && counts.total > 0 {
        let note = "A closed loop sends less when the server is slow, which hides stalls. Use \
                    --rate for latencies to rely on.";
        page.labelled("Note", note);
    }
}

//! What `load` prints: what it sent, whether that can be trusted, and then the diagnosis.

use super::page::{CULPRIT, Page};
use crate::number::{count, counted, duration, figure, list, percent, rate};
use crate::{Load, LoadBacklog, LoadRun, Percentiles, Report};

impl Report for Load {
    fn write_text(&self, page: &mut Page) {
        page.arguments.clone_from(&self.arguments);
        write_counts(page, &self.run);
        // A diagnosis of the whole run gives these exactly, but with the failed requests.
        let failed = self.run.requests.failed;
        if self.diagnosis.is_none() || !self.diagnosed_only.is_empty() || failed > 0 {
            let without = (failed > 0).then(|| format!("   without the {} failed", count(failed)));
            write_times(page, "Took", self.run.latency_ms, &without.unwrap_or_default());
            write_times(page, "TTFT", self.run.ttft_ms, "");
        }
        let busy = format!("   client {} busy", percent(self.run.client_busy));
        write_times(page, "Lag", self.run.send_lag_ms, &busy);
        if self.run.send_lag_ms.is_none() && self.run.requests.total > 0 {
            let note = "A closed loop sends less when the server is slow, which hides stalls. Use \
                        --rate for latencies to rely on.";
            page.labelled("Note", note);
        }
        page.labelled("Saved", &self.folder);
        if !self.diagnosed_only.is_empty() {
            let files = list(&self.diagnosed_only);
            page.labelled(
                "Note",
                &format!("The run is long, so the diagnosis covers only {files}."),
            );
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
        if let Some(backlog) = &self.backlog {
            page.gap();
            page.paragraph(CULPRIT, &overload(backlog));
        }
        if !self.run.valid {
            page.gap();
            let reasons = self.run.invalid_because.join(" ");
            page.paragraph(CULPRIT, &format!("INVALID RUN: the client held it up. {reasons}"));
        }
    }
}

fn overload(backlog: &LoadBacklog) -> String {
    format!(
        "The backlog grew{}: {}/s were sent and {}/s ended. The server does not keep up with this \
         load. Lower the rate, or find the limit with `tailsight sweep`.",
        if backlog.until_failures { " until requests failed" } else { "" },
        rate(backlog.sent_rate),
        rate(backlog.ended_rate)
    )
}

fn write_counts(page: &mut Page, run: &LoadRun) {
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
        let per_second = tokens as f64 * 1e3 / (run.duration_ms + run.drain_ms).max(1.0);
        got += &format!(" {} ({}/s).", counted(tokens, "output token"), figure(per_second));
    }
    if run.drain_ms > run.duration_ms / 10.0 {
        got += &format!(" The last ended {} after sending stopped.", duration(run.drain_ms));
    }
    page.labelled("Got", &got);
}

pub(super) fn write_times(page: &mut Page, label: &str, times: Option<Percentiles>, more: &str) {
    if let Some(times) = times {
        let [p50, p95, p99, max] = [times.p50, times.p95, times.p99, times.max].map(duration);
        page.labelled(label, &format!("p50 {p50}   p95 {p95}   p99 {p99}   max {max}{more}"));
    }
}

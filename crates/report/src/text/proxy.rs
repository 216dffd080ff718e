//! What `proxy` prints at its end: what went through, and then the diagnosis.

use super::load::write_times;
use super::page::{CULPRIT, Page};
use crate::number::{count, counted, duration, list};
use crate::{Proxy, Report};

impl Report for Proxy {
    fn write_text(&self, page: &mut Page) {
        page.arguments.clone_from(&self.arguments);
        let (run, counts) = (&self.run, &self.run.requests);
        let (total, length) = (counted(counts.total, "request"), duration(run.duration_ms));
        page.labelled("Sent", &format!("{total} in {length} to {}", run.upstream));
        if counts.total == 0 {
            let remedy = "No request came. Give your client the proxy's address as its base URL.";
            return page.labelled("Note", remedy);
        }
        let mut outcomes = vec![format!("{} ok", count(counts.ok))];
        outcomes.extend(run.failures.iter().map(|it| format!("{} {}", count(it.count), it.error)));
        page.labelled("Got", &(outcomes.join(", ") + "."));
        if self.diagnosis.is_none() || !self.diagnosed_only.is_empty() {
            write_times(page, "Took", run.latency_ms, "");
            write_times(page, "TTFT", run.ttft_ms, "");
        }
        self.folder.iter().for_each(|folder| page.labelled("Saved", folder));
        if !self.diagnosed_only.is_empty() {
            let files = list(&self.diagnosed_only);
            page.labelled(
                "Note",
                &format!("The run is long, so the diagnosis covers only {files}."),
            );
        }
        if let Some(diagnosis) = &self.diagnosis {
            page.gap();
            diagnosis.write_text(page);
        } else if self.folder.is_some() {
            page.command("Next", &format!("tailsight analyze {}", self.arguments));
        }
        for (lost, place) in [(counts.unwritten, "folder"), (counts.unexported, "OTLP receiver")] {
            if lost > 0 {
                page.gap();
                let lost = counted(lost, "request");
                page.paragraph(CULPRIT, &format!("The {place} lacks {lost} that went through."));
            }
        }
    }
}

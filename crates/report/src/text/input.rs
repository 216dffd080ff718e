//! The closing lines of every report: what was read, mended and left out.

use tailsight_model::Repair;

use super::page::Page;
use crate::Input;
use crate::number::{count, counted, duration, list};

/// More names than this are counted, not listed.
const MAX_LISTED: usize = 3;
const MAX_PROBLEMS: usize = 5;

pub(super) fn write(page: &mut Page, input: &Input) {
    page.gap();
    write_labelled(page, "Read", "", input);
}

/// `opening` says which input this is, in a report that has several.
pub(super) fn write_labelled(page: &mut Page, label: &str, opening: &str, input: &Input) {
    let formats: Vec<String> = (input.formats.iter())
        .map(|read| format!("{} ({})", counted(read.files, "file"), read.format))
        .collect();
    let (spans, series) = (counted(input.spans, "span"), format!("{} series", count(input.series)));
    let read = match (input.spans, input.series) {
        (_, 0) => spans,
        (0, _) => series,
        _ => format!("{spans} and {series}"),
    };
    let mut sentences = vec![format!("{opening}{read} from {}.", list(&formats))];
    if let left_out @ 1.. = input.sampling.left_out_spans {
        let kept = counted(input.spans.saturating_sub(left_out), "span");
        sentences.push(format!("Thinned to a weighted sample of {kept}, to fit in --max-memory."));
    }
    if let Some(interval) = input.sampling.scrape_interval_ms.map(duration) {
        sentences.push(format!("Kept one scrape in every {interval}, to fit in --max-memory."));
    }
    if input.joined_requests > 0 {
        sentences.push(format!(
            "Joined client and server for {}.",
            counted(input.joined_requests, "request")
        ));
    }
    if input.filtered_out > 0 {
        sentences.push(format!("Filters left out {}.", counted(input.filtered_out, "request")));
    }
    if !input.set_aside.is_empty() {
        let names = input
            .set_aside
            .iter()
            .map(|aside| format!("{} x {} ({})", count(aside.count), aside.name, aside.reason));
        sentences.push(format!("Set aside: {}.", shortened(page, names.collect())));
    }
    if !input.passed_over.is_empty() {
        let names = input.passed_over.iter().map(|path| file_name(path).to_owned());
        sentences.push(format!("Passed over {}.", shortened(page, names.collect())));
    }
    page.labelled(label, &sentences.join(" "));
    // Any two clocks differ a little, and mending that loses nothing.
    let is_routine =
        |kind: &str| [Repair::Shifted, Repair::Clipped].iter().any(|it| it.name() == kind);
    let repairs =
        Vec::from_iter(input.repairs.iter().filter(|it| page.has_room() || !is_routine(&it.kind)));
    if !repairs.is_empty() {
        let repairs = repairs.iter().map(|r| format!("{}: {}", r.description, count(r.count)));
        page.labelled("", &format!("Repairs: {}.", repairs.collect::<Vec<_>>().join("; ")));
    }
}

impl Input {
    /// The problems as lines for standard error.
    pub fn warnings(&self) -> Vec<String> {
        let mut lines: Vec<String> = (self.problems.iter().take(MAX_PROBLEMS))
            .map(|problem| format!("{}: {}", problem.file, problem.message))
            .collect();
        if let more @ 1.. = self.problems.len().saturating_sub(MAX_PROBLEMS) {
            lines.push(format!(
                "{} not shown; --json lists them",
                counted(more as u64, "more problem")
            ));
        }
        lines
    }
}

fn shortened(page: &Page, mut names: Vec<String>) -> String {
    if names.len() > MAX_LISTED + 1 && !page.shows_all {
        let more = names.split_off(MAX_LISTED).len();
        names.push(format!("{} more", count(more as u64)));
    }
    list(&names)
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

//! Everything after the readers, on whatever they let through.

use tailsight_analysis::metrics::MetricsOptions;
use tailsight_analysis::{Metric, Options, Study};
use tailsight_report::Report;
use tailsight_report::html::{Invocation, analysis_page};
use tailsight_report::text::Page;

pub(crate) fn run(bytes: &[u8]) -> bool {
    let Ok(recording) = crate::files::load(bytes) else { return false };
    let has_series = !recording.series.is_empty();
    let metric = if bytes.len().is_multiple_of(5) { Metric::Ttft } else { Metric::Latency };
    let Ok(study) = Study::new(recording, Options { metric, ..Options::default() }) else {
        return true;
    };
    if has_series
        && let Ok(report) = tailsight_causes::analyze_metrics(&study, &MetricsOptions::default())
    {
        print(&report);
    }
    let Ok(report) = tailsight_causes::analyze(&study) else { return true };
    print(&report);
    let invocation = Invocation { command: String::new(), arguments: String::new() };
    analysis_page(&report, &tailsight_charts::charts(&study, &report), &invocation);
    if let Ok(explained) = tailsight_causes::explain(&study, None) {
        print(&explained);
    }
    if let Ok(diff) = tailsight_compare::diff([&study; 2], ["a", "b"].map(String::from), 0.1) {
        print(&diff);
    }
    true
}

fn print(report: &impl Report) {
    let mut page = Page::new(100);
    report.write_text(&mut page);
    let text = page.finish();
    // The page's own escapes only set colours.
    let after_escapes = text.split('\x1b').skip(1);
    let mut codes =
        after_escapes.map(|rest| rest.trim_start_matches(|c| "[;0123456789".contains(c)));
    assert!(codes.all(|rest| rest.starts_with('m')), "the input's escapes reach the terminal");
}

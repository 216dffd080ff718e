//! One endpoint in two ranges: what `diff --html` shows.

use std::ops::Range;

use maud::html;
use tailsight_charts::diff_charts;
use tailsight_model::Nanos;
use tailsight_model::time::SECOND;
use tailsight_report::html::markup::{join, text};
use tailsight_report::html::{Html, diff_sections};
use tailsight_store::Detail;

use super::frame::time_field;
use super::{View, chart, is_named};
use crate::error::Unanswered;
use crate::parameters::{BASELINE, show_time};
use crate::{api, questions};

pub(super) const PATH: &str = "compare";

/// What is compared, the earlier first.
pub(super) struct Compared {
    pub ranges: [Range<Nanos>; 2],
    /// Why they are not the baseline and the range.
    notice: Option<&'static str>,
}

pub(super) fn ranges(view: &View) -> Result<Compared, Unanswered> {
    let detail = view.asked.get("endpoint").map_or(Detail::Endpoints, Detail::Endpoint);
    let (baseline, range) = (questions::baseline(view.asked, &view.range)?, view.range.clone());
    if view.asked.range(BASELINE)?.is_some() {
        let same = "the baseline and the range are the same time. Drag over a part of it";
        return apart(baseline, range).ok_or(Unanswered::BadQuestion(same.to_owned()));
    }
    let step = api::usual_step(&baseline, 1);
    if (baseline.is_empty() || view.app.source.history(baseline.clone(), step, detail)?.is_empty())
        && let Some(Range { start, end }) =
            view.app.busy_part(&range, &view.app.outline(&range, detail)?, detail)?
        && let middle = start.midpoint(end) / SECOND * SECOND
        && start < middle
    {
        let notice =
            "There were no requests just before this range, so its two halves are compared.";
        return Ok(Compared { ranges: [start..middle, middle..end], notice: Some(notice) });
    }
    Ok(Compared { ranges: [baseline, range], notice: None })
}

/// What they share goes to the baseline, which was chosen last, unless that leaves no range.
fn apart(baseline: Range<Nanos>, range: Range<Nanos>) -> Option<Compared> {
    let outside = |whole: &Range<Nanos>, part: &Range<Nanos>| {
        let sides = [whole.start..part.start.min(whole.end), part.end.max(whole.start)..whole.end];
        sides.into_iter().filter(|it| !it.is_empty()).max_by_key(|it| it.end - it.start)
    };
    let mut ranges = match outside(&range, &baseline) {
        Some(rest) => [baseline.clone(), rest],
        None => [outside(&baseline, &range)?, range.clone()],
    };
    let is_swapped = ranges[0].start > ranges[1].start;
    ranges.sort_by_key(|it| it.start);
    let notice = match (questions::overlap(&baseline, &range).is_empty(), is_swapped) {
        (true, false) => None,
        (true, true) => Some("The baseline is the later time, so it counts as after."),
        (false, _) => {
            Some("The two times overlapped, and were cut apart. The earlier counts as before.")
        }
    };
    Some(Compared { ranges, notice })
}

pub(super) fn render(view: &View) -> Result<Html, Unanswered> {
    let Compared { ranges, notice } = ranges(view)?;
    let (mut report, studies) = view.app.diff(view.asked, ranges.clone())?;
    view.hide_context(&mut report.before.input);
    view.hide_context(&mut report.after.input);
    if let Some(endpoint) = view.asked.get("endpoint") {
        let service_of = |name: &str| {
            let mut known = studies.iter().flat_map(|study| study.endpoints());
            known.find(|it| it.group == name).map(|it| it.service)
        };
        report.groups.retain(|group| is_named(endpoint, &group.name, service_of(&group.name)));
        report.unmatched_groups.clear();
        if report.groups.is_empty() {
            let message = "this endpoint does not have requests in both ranges";
            return Err(Unanswered::NoData(message.to_owned()));
        }
    }
    let mut charts = diff_charts(studies.each_ref(), &report);
    for (_, charts) in charts.groups.iter_mut().flatten().filter_map(|it| it.requests.as_mut()) {
        view.paint(&mut charts.coloured);
    }
    let first = charts.groups.first().and_then(|runs| runs[1].requests.as_ref());
    let baseline = view.asked.range(BASELINE)?.unwrap_or(ranges[0].clone());
    let fields =
        [("baseline from", baseline.start), ("to", baseline.end)].into_iter().zip(BASELINE);
    let fields = fields.map(|((label, time), key)| time_field(label, key, &show_time(time)));
    Ok(html! {
        (view.tabs())
        @if let Some(notice) = notice { p.notice { (notice) } }
        (chart::card(view, first.map_or(&[], |(_, charts)| &charts.coloured), Some(ranges))?)
        (view.form("times", &view.shared().without(&BASELINE), join(fields), "Compare"))
        (view.selection_form())
        @for side in [&report.before, &report.after] {
            @for it in &side.input.problems {
                p.notice { (text(&side.name)) ": " (text(&it.message)) "." }
            }
        }
        (diff_sections(&report, &charts))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_ranges_are_put_in_order_and_kept_apart() {
        let cases = [
            (0..5, 5..9, Some([0..5, 5..9])),
            (7..9, 0..5, Some([0..5, 7..9])),
            (0..6, 4..9, Some([0..6, 6..9])),
            (1..3, 0..9, Some([1..3, 3..9])),
            (6..8, 0..9, Some([0..6, 6..8])),
            (0..9, 6..8, Some([0..6, 6..8])),
            (0..9, 0..9, None),
        ];
        for (baseline, range, expected) in cases {
            assert_eq!(apart(baseline, range).map(|it| it.ranges), expected);
        }
    }
}

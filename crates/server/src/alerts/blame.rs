//! What an alert says besides its figure: the stage, and the first finding.

use std::ops::Range;

use tailsight_analysis::analyze;
use tailsight_model::Nanos;
use tailsight_report::number::percent;
use tailsight_report::{Analysis, CheckedGroup, CheckedLimit, Finding, Group};
use tailsight_store::Summary;

use super::conditions::Subject;
use super::drift;
use super::states::Labels;
use crate::app::App;
use crate::parameters::Parameters;
use crate::questions::Window;

#[derive(Clone, Copy)]
enum View {
    Latency,
    FirstToken,
    /// The newest seconds of a window that was too large to be read whole.
    WholeEnd,
}

/// Each is worked out only once an alert needs it.
pub(super) struct Diagnoses<'a> {
    app: &'a App,
    window: &'a Window,
    range: Range<Nanos>,
    /// What is usual, and the window.
    totals: [&'a Summary; 2],
    analyses: [Option<Option<Analysis>>; 3],
}

impl<'a> Diagnoses<'a> {
    pub(super) fn new(
        app: &'a App,
        window: &'a Window,
        range: Range<Nanos>,
        totals: [&'a Summary; 2],
    ) -> Diagnoses<'a> {
        Diagnoses { app, window, range, totals, analyses: Default::default() }
    }

    /// A `limit` on whole requests has no `stage` of its own, and one is found for it.
    pub(super) fn annotate(
        &mut self,
        subject: &Subject,
        message: &str,
        stage: Option<&str>,
        limit: Option<(&CheckedGroup, &CheckedLimit)>,
    ) -> Labels {
        let is_ttft = limit.is_some_and(|(_, limit)| limit.rule == "ttft");
        let group = self.group(if is_ttft { View::FirstToken } else { View::Latency }, subject);
        let found =
            limit.zip(group.as_ref()).and_then(|(it, group)| self.stage(subject, it, group));
        let (found, reason) = found.unzip();
        let summary = format!("{}: {message} {}", subject.group, reason.unwrap_or_default());
        let finding = group.and_then(|group| match is_ttft {
            true => group.findings.into_iter().next(),
            false => self.first_finding(subject, group),
        });
        let pairs = [
            ("summary", Some(summary.trim_end().to_owned())),
            ("stage", stage.map(str::to_owned).or(found)),
            ("cause", finding.as_ref().map(|finding| finding.cause.clone())),
            ("finding", finding.map(|it| format!("{} in {}: {}", it.cause, it.stage, it.summary))),
        ];
        pairs.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }

    /// With a sentence that says no more than was measured.
    fn stage(
        &self,
        subject: &Subject,
        (checked, limit): (&CheckedGroup, &CheckedLimit),
        group: &Group,
    ) -> Option<(String, String)> {
        let limit_ms = match limit.rule.as_str() {
            "latency" | "ttft" => limit.limit,
            "timeout_rate" => checked.timeout_ms,
            _ => None,
        };
        // Where everyone is slow, what sets the slowest apart is beside the point.
        let is_of_all = matches!(limit.statistic.as_deref(), Some("p50" | "mean"))
            || limit.rule == "time_per_token"
            || limit_ms.is_some_and(|limit| group.latency_ms.p50 > limit);
        if let Some(top) = group.stages.first().filter(|_| group.tail_is_notable && !is_of_all) {
            let share = percent((top.tail_excess_ms / group.tail_excess_ms).min(1.0));
            let reason = format!("{share} of the slow requests' extra time is in {}.", top.name);
            return Some((top.name.clone(), reason));
        }
        if let [Some(usual), Some(current)] =
            self.totals.map(|totals| totals.find(subject.service, subject.endpoint))
            && limit.rule != "ttft"
            && let Some(drift) = drift::find(usual, current)
                .into_iter()
                .max_by(|a, b| a.rise_ms.total_cmp(&b.rise_ms))
        {
            return Some((drift.stage.to_owned(), format!("{} has grown most.", drift.stage)));
        }
        let largest = group.stages.iter().max_by(|a, b| a.typical_ms.total_cmp(&b.typical_ms))?;
        let reason = format!("A typical request's longest stage is {}.", largest.name);
        Some((largest.name.clone(), reason))
    }

    /// A sample cannot show queues and batches. Its newest seconds can, if they have the same tail.
    fn first_finding(&mut self, subject: &Subject, group: Group) -> Option<Finding> {
        let top = |group: &Group| group.stages.first().map(|stage| stage.id.clone());
        let is_open = group.findings.first().is_some_and(|it| it.cause == "unexplained");
        let of_end = is_open.then(|| self.group(View::WholeEnd, subject)).flatten();
        let of_end = of_end.filter(|end| top(end) == top(&group) && !end.findings.is_empty());
        of_end.unwrap_or(group).findings.into_iter().next()
    }

    fn group(&mut self, view: View, subject: &Subject) -> Option<Group> {
        let (app, window, range) = (self.app, self.window, &self.range);
        let of = |asked, range| Some(analyze(&app.window(&asked, &range).ok()?.study));
        let analysis = self.analyses[view as usize].get_or_insert_with(|| match view {
            View::Latency => Some(analyze(&window.study)),
            View::FirstToken => of(Parameters::default().with("metric", "ttft"), range.clone()),
            View::WholeEnd => {
                of(Parameters::default(), range.end - window.whole_length(range)?..range.end)
            }
        });
        let is_subject = |group: &&Group| {
            group.service.as_deref().unwrap_or_default() == subject.service
                && [subject.group, subject.endpoint].contains(&group.name.as_str())
        };
        analysis.as_ref()?.groups.iter().find(is_subject).cloned()
    }
}

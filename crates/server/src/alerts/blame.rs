//! What an alert says besides its figure: the stage, and a finding about that stage. Where the
//! reports do not show one, it says nothing: a standing tail is seldom what broke a limit.

use std::ops::Range;

use tailsight_analysis::failures::{Outcome, failing_stage};
use tailsight_causes::analyze_requests as analyze;
use tailsight_model::time::to_ms;
use tailsight_model::{Nanos, StageLabel, StageSelector, is_within};
use tailsight_report::number::{duration, percent};
use tailsight_report::text::printable;
use tailsight_report::{Analysis, CheckedGroup, CheckedLimit, Finding, Group, Stage};
use tailsight_store::{EndpointSummary, StageSummary};

use super::conditions::Subject;
use super::drift;
use super::states::Labels;
use crate::app::App;
use crate::parameters::Parameters;
use crate::questions::Window;

/// A finding is about a stage if it has this much of its time there.
const MIN_SHARE_OF_FINDING: f64 = 0.1;
/// The totals' percentiles may be too low by this factor.
const HISTOGRAM_ERROR: f64 = 1.016;

#[derive(Clone, Copy)]
enum View {
    Latency,
    FirstToken,
    /// The same two, of the requests that started in the window. Among those that ended in it the
    /// first are the slowest and lack their neighbours, which would look like a cold start.
    Started,
    StartedFirstToken,
}

struct Culprit {
    id: String,
    name: String,
    /// A sentence that says no more than was measured. Empty if the limit names the stage.
    reason: String,
    /// The slowest requests broke the limit there, so that a finding about the tail applies.
    is_of_tail: bool,
}

/// Each is worked out only once an alert needs it.
pub(super) struct Diagnoses<'a> {
    app: &'a App,
    window: &'a Window,
    range: Range<Nanos>,
    analyses: [Option<Option<Analysis>>; 4],
}

pub(super) fn plain(subject: &Subject, message: &str, stage: Option<&str>) -> Labels {
    let summary = printable(&format!("{}: {}", subject.group, message.trim_end()));
    let stage = stage.map(|name| ("stage".to_owned(), printable(name)));
    [("summary".to_owned(), summary)].into_iter().chain(stage).collect()
}

impl<'a> Diagnoses<'a> {
    pub(super) fn new(app: &'a App, window: &'a Window, range: Range<Nanos>) -> Diagnoses<'a> {
        Diagnoses { app, window, range, analyses: Default::default() }
    }

    /// For a limit that was measured and is broken.
    pub(super) fn annotate(
        &mut self,
        subject: &Subject,
        checked: &CheckedGroup,
        limit: &CheckedLimit,
    ) -> Labels {
        let view = match limit.rule.as_str() {
            "error_rate" => return self.of_failures(subject, limit, Outcome::Error),
            "fallback_rate" => return self.of_failures(subject, limit, Outcome::Fallback),
            "ttft" => View::FirstToken,
            _ => View::Latency,
        };
        let group = self.group(view, subject);
        let culprit = group.as_ref().and_then(|group| match limit.rule.contains("stage") {
            true => of_stage_limit(subject, limit, group),
            false => of_whole_limit(subject, checked, limit, group),
        });
        let Some((group, culprit)) = group.zip(culprit) else {
            return plain(subject, &limit.message, None);
        };
        let message = format!("{} {}", limit.message, culprit.reason);
        let mut annotations = plain(subject, &message, Some(&culprit.name));
        let finding = culprit.is_of_tail.then(|| self.finding(view, subject, &group, &culprit.id));
        if let Some(finding) = finding.flatten() {
            let (cause, stage, summary) = (finding.cause, &finding.stage, finding.summary());
            annotations
                .insert("finding".to_owned(), printable(&format!("{cause} in {stage}: {summary}")));
            annotations.insert("cause".to_owned(), cause.to_string());
        }
        annotations
    }

    fn of_failures(&self, subject: &Subject, limit: &CheckedLimit, outcome: Outcome) -> Labels {
        let study = &self.window.study;
        let group = study.groups().iter().find(|group| group.name == subject.group);
        let Some(stage) = group.and_then(|group| failing_stage(study, group, outcome)) else {
            return plain(subject, &limit.message, None);
        };
        plain(subject, &format!("{} {}", limit.message, stage.sentence()), Some(&stage.name))
    }

    fn finding(&mut self, view: View, subject: &Subject, of: &Group, id: &str) -> Option<Finding> {
        let is_ttft = matches!(view, View::FirstToken);
        let started =
            self.group(if is_ttft { View::StartedFirstToken } else { View::Started }, subject);
        // Requests that outlast the window leave a lesser tail in it, which has other causes.
        let of = &started.filter(|it| it.latency_ms.max >= of.percentile_ms / 2.0)?;
        finding_about(of, id).cloned()
    }

    fn group(&mut self, view: View, subject: &Subject) -> Option<Group> {
        let (app, window, range) = (self.app, self.window, &self.range);
        let of = |window: Result<Window, _>| Some(analyze(&window.ok()?.study));
        let (plain, ttft) = (Parameters::default(), Parameters::default().with("metric", "ttft"));
        let analysis = self.analyses[view as usize].get_or_insert_with(|| match view {
            View::Latency => Some(analyze(&window.study)),
            View::FirstToken => of(app.window_of_ended(&ttft, range)),
            View::Started => of(app.window(&plain, range)),
            View::StartedFirstToken => of(app.window(&ttft, range)),
        });
        let is_subject = |group: &&Group| {
            group.service.as_deref().unwrap_or_default() == subject.service
                && [subject.group, subject.endpoint].contains(&group.name.as_str())
        };
        analysis.as_ref()?.groups.iter().find(is_subject).cloned()
    }
}

/// The first about the stage with this id, or about those inside it.
fn finding_about<'a>(group: &'a Group, id: &str) -> Option<&'a Finding> {
    let is_ours = |name: &str| {
        group.stages.iter().any(|stage| stage.name == name && is_within(&stage.id, id))
    };
    group.findings.iter().find(|finding| {
        let ours = finding.stages.iter().filter(|it| is_ours(&it.stage)).map(|it| it.ms);
        is_ours(&finding.stage) || ours.sum::<f64>() > MIN_SHARE_OF_FINDING * finding.explains_ms
    })
}

/// From 0 to 1; `None` for a mean or a share.
fn quantile_of(limit: &CheckedLimit) -> Option<f64> {
    match limit.rule.as_str() {
        "timeout_rate" => Some(1.0 - limit.limit?),
        _ => Some(limit.statistic.as_deref()?.strip_prefix('p')?.parse::<f64>().ok()? / 100.0),
    }
}

fn of_stage_limit(subject: &Subject, limit: &CheckedLimit, group: &Group) -> Option<Culprit> {
    let quantile = quantile_of(limit).filter(|quantile| *quantile > 0.5);
    let reported = |label: &StageLabel| group.stages.iter().find(|stage| stage.id == label.id);
    let culprit = |stage: &Stage, reason| {
        // Where everyone is slow, what sets the slowest apart is beside the point.
        let is_typical_within = limit.limit.is_some_and(|most| stage.duration_ms.p50 <= most);
        let is_of_tail = limit.rule == "unknown_stage" || (quantile.is_some() && is_typical_within);
        Culprit { id: stage.id.clone(), name: stage.name.clone(), reason, is_of_tail }
    };
    let selector = StageSelector::strict(&limit.name);
    if let Some(label) = selector.named(subject.stages) {
        return Some(culprit(reported(label)?, String::new()));
    }
    let size = |stage: &Stage| match quantile {
        None => stage.typical_ms,
        Some(..=0.95) => stage.duration_ms.p95,
        Some(_) => stage.duration_ms.p99,
    };
    let stages =
        selector.select(subject.stages).into_iter().filter_map(|at| reported(&subject.stages[at]));
    let largest = stages
        .max_by(|a, b| b.is_container.cmp(&a.is_container).then(size(a).total_cmp(&size(b))))?;
    Some(culprit(largest, format!("The largest of those stages is {}.", largest.name)))
}

fn of_whole_limit(
    subject: &Subject,
    checked: &CheckedGroup,
    limit: &CheckedLimit,
    group: &Group,
) -> Option<Culprit> {
    let limit_ms = match limit.rule.as_str() {
        "latency" | "ttft" => limit.limit,
        "timeout_rate" => checked.timeout_ms,
        _ => None,
    };
    // The reports and the totals are without the allowance for the network.
    let limit_ms = limit_ms.map(|most| most - checked.network_ms);
    let tail = quantile_of(limit).filter(|quantile| *quantile > 0.5).zip(limit_ms);
    let tail = tail.filter(|&(_, most)| group.tail_is_notable && group.latency_ms.p50 <= most);
    let totals = subject.totals.as_ref().filter(|_| limit.rule != "ttft");
    let risen = totals.and_then(|[usual, current]| drift::largest_rise(usual, current));
    let grown = |stage: &StageSummary, reason| {
        let (id, name) = (stage.id.clone(), stage.name.clone());
        Some(Culprit { id, name, reason, is_of_tail: false })
    };
    if let Some(((quantile, most), top)) = tail.zip(group.stages.first()) {
        if let Some((totals, (stage, rise))) = totals.zip(risen)
            && stage.id != top.id
            && explains_alone(rise, totals, quantile, most)
        {
            let (name, rise) = (&stage.name, duration(rise));
            return grown(stage, format!("{name} has grown by {rise}, which is enough for that."));
        }
        let share = percent((top.tail_excess_ms / group.tail_excess_ms).min(1.0));
        let reason = format!("{share} of the slow requests' extra time is in {}.", top.name);
        let (id, name) = (top.id.clone(), top.name.clone());
        return Some(Culprit { id, name, reason, is_of_tail: true });
    }
    if let Some((stage, _)) = risen {
        return grown(stage, format!("{} has grown most.", stage.name));
    }
    let largest = group.stages.iter().max_by(|a, b| a.typical_ms.total_cmp(&b.typical_ms))?;
    let reason = format!("A typical request's longest stage is {}.", largest.name);
    Some(Culprit { id: largest.id.clone(), name: largest.name.clone(), reason, is_of_tail: false })
}

/// Whether the limit would hold without this rise, and be broken by it with all else as usual.
fn explains_alone(rise_ms: f64, totals: &[EndpointSummary; 2], quantile: f64, most: f64) -> bool {
    let [usual, current] = totals.each_ref().map(|it| to_ms(it.latency.quantile(quantile)));
    (usual * HISTOGRAM_ERROR + rise_ms).min(current * HISTOGRAM_ERROR) > most
        && current - rise_ms <= most
}

//! What is wrong in one window: the outcomes of `check`, as conditions with labels.

use std::collections::BTreeMap;
use std::ops::Range;

use tailsight_analysis::timings;
use tailsight_model::time::{SECOND, to_ms};
use tailsight_model::{Nanos, StageLabel, StageSelector};
use tailsight_report::number::duration;
use tailsight_report::text::printable;
use tailsight_report::{BudgetCheck, CheckedGroup, CheckedLimit, LimitOutcome};
use tailsight_store::{EndpointSummary, Summary};

use super::blame::{Diagnoses, plain};
use super::states::{Condition, Conditions, Labels};
use super::{Alerting, drift};
use crate::app::App;
use crate::error::Unanswered;
use crate::parameters::Parameters;
use crate::questions::Window;

pub(super) const NO_DATA: &str = "TailsightNoData";
const NEW_STAGE: &str = "TailsightNewStage";
const DRIFT: &str = "TailsightStageDrift";
/// Each rule of `check`, with the name of its alert.
const NAMES: [(&str, &str); 9] = [
    ("stage", "TailsightStageSlow"),
    ("stage_share", "TailsightStageShare"),
    ("unknown_stage", NEW_STAGE),
    ("latency", "TailsightLatency"),
    ("ttft", "TailsightFirstToken"),
    ("time_per_token", "TailsightTimePerToken"),
    ("timeout_rate", "TailsightTimeouts"),
    ("error_rate", "TailsightErrors"),
    ("fallback_rate", "TailsightFallbacks"),
];
/// A figure is surely sound at this share of its limit.
const SOUND_SHARE: f64 = 0.9;
/// What is usual is taken from this many windows before: a day, by default.
const BASELINE_WINDOWS: Nanos = 288;

#[derive(Default)]
pub(super) struct Evaluation {
    pub conditions: Conditions,
    pub is_over: BTreeMap<(String, String), bool>,
    /// The store could not be read.
    pub is_blind: bool,
}

/// A group of `check`, or a name in the budget that has no requests.
pub(super) struct Subject<'a> {
    pub group: &'a str,
    pub service: &'a str,
    pub endpoint: &'a str,
    /// Empty unless the budget has stages.
    pub stages: &'a [StageLabel],
    /// What is usual, and the window, if both have enough requests.
    pub totals: Option<[EndpointSummary; 2]>,
    /// Of its requests in the window, which may be long, late or wrongly dated.
    pub starts: Option<Range<Nanos>>,
}

enum Data {
    Enough,
    /// They decide no limit, or cannot stand in for the traces that there used to be.
    OnlyMetrics,
}

struct Evaluator<'a> {
    app: &'a App,
    min_requests: u64,
    range: Range<Nanos>,
    evaluation: Evaluation,
}

pub(super) fn evaluate(app: &App, alerting: &Alerting, range: Range<Nanos>) -> Evaluation {
    let (min_requests, mut evaluation) = (alerting.min_requests, Evaluation::default());
    evaluation.conditions.sound_by_default = vec![NO_DATA, NEW_STAGE, DRIFT];
    let mut evaluator = Evaluator { app, min_requests, range, evaluation };
    let length = duration(to_ms(alerting.window));
    let summary = match evaluator.judge() {
        Ok(Data::Enough) => return evaluator.evaluation,
        Ok(Data::OnlyMetrics) => {
            format!("No trace has arrived in {length}, and the metrics leave limits unchecked.")
        }
        Err(Unanswered::NoData(_)) => format!("No request has arrived in {length}."),
        Err(error) => {
            evaluator.evaluation.is_blind = true;
            format!("The budget cannot be checked: {error}.")
        }
    };
    // Without requests, stages that were wrong are not known to be right.
    evaluator.evaluation.conditions.sound_by_default.clear();
    let (labels, url) = (evaluator.labels(NO_DATA, None, None), format!("{}/", app.url));
    evaluator.add_broken(labels, Labels::from([("summary".to_owned(), summary)]), url, 0.0);
    evaluator.evaluation
}

impl Evaluator<'_> {
    fn judge(&mut self) -> Result<Data, Unanswered> {
        let (app, range) = (self.app, self.range.clone());
        let window = app.window_of_ended(&Parameters::default(), &range)?;
        let check = app.check(&window)?;
        if check.groups.iter().all(|it| it.requests == Some(0)) && check.uncovered_groups.is_empty()
        {
            return Err(Unanswered::NoData(String::new()));
        }
        let usual_from = range.start.saturating_sub((range.end - range.start) * BASELINE_WINDOWS);
        let usual = app.source.usual(usual_from..range.start)?;
        let current = app.source.totals(range.clone())?;
        let (mut diagnoses, stages) =
            (Diagnoses::new(app, &window, range), stages(&check, &window));
        let totals = [&usual, &current];
        for (group, subject) in subjects(&check, &window, &stages, totals, self.min_requests) {
            if (1..self.min_requests).contains(&group.requests.unwrap_or(0)) {
                let mut of_endpoint = self.labels("", Some(&subject), None);
                of_endpoint.remove("severity");
                self.evaluation.conditions.unsure.push(of_endpoint);
            }
            group
                .limits
                .iter()
                .for_each(|it| self.judge_limit(group, &subject, it, &mut diagnoses));
            self.note_default_rates(group, &subject);
            self.judge_drift(&subject);
        }
        let limits = || check.groups.iter().flat_map(|group| &group.limits);
        let is_lacking = check.basis == "metrics"
            && limits().any(|limit| limit.outcome == LimitOutcome::NotChecked)
            && (!usual.endpoints.is_empty() || limits().all(|limit| limit.headroom.is_none()));
        Ok(if is_lacking { Data::OnlyMetrics } else { Data::Enough })
    }

    fn judge_limit(
        &mut self,
        group: &CheckedGroup,
        subject: &Subject,
        limit: &CheckedLimit,
        diagnoses: &mut Diagnoses,
    ) {
        let requests = limit.requests.or(group.requests).unwrap_or(0);
        let is_judged = requests >= self.min_requests || limit.rule == "group";
        if !is_judged || limit.outcome == LimitOutcome::NotChecked {
            return;
        }
        let is_broken = limit.outcome == LimitOutcome::Failed;
        let endpoint = (subject.service.to_owned(), subject.endpoint.to_owned());
        *self.evaluation.is_over.entry(endpoint).or_default() |= is_broken;

        // A pattern or a kind stays as it is written, since what it matches may change.
        let key = Some(limit.name.as_str()).filter(|_| limit.rule.contains("stage"));
        let stage = key
            .map(|key| StageSelector::strict(key).named(subject.stages).map_or(key, |it| &it.id));
        let is_missing = is_broken && limit.headroom.is_none() && limit.rule != "unknown_stage";
        let name = NAMES.iter().find(|(rule, _)| *rule == limit.rule && !is_missing);
        let mut labels = self.labels(name.map_or(NO_DATA, |it| it.1), Some(subject), stage);
        if let Some(statistic) = limit.statistic.as_ref().filter(|_| !is_missing) {
            labels.insert("statistic".to_owned(), statistic.clone());
        }
        if is_broken {
            let annotations = match is_missing {
                true => plain(subject, &limit.message, key),
                false => diagnoses.annotate(subject, group, limit),
            };
            let excess = -limit.headroom.unwrap_or(0.0);
            self.add_broken(labels, annotations, self.link(subject, limit.rule == "ttft"), excess);
        } else if let (Some(headroom), Some(most)) = (limit.headroom, limit.limit)
            && most - headroom <= SOUND_SHARE * most
        {
            self.evaluation.conditions.known.insert(labels, Condition::Sound);
        }
    }

    /// A rate that the budget does not limit is listed only while it is over its default.
    fn note_default_rates(&mut self, group: &CheckedGroup, subject: &Subject) {
        for (rule, name) in NAMES.iter().filter(|it| ["error_rate", "timeout_rate"].contains(&it.0))
        {
            if group.requests >= Some(self.min_requests)
                && group.limits.iter().all(|it| it.rule != *rule)
            {
                let labels = self.labels(name, Some(subject), None);
                self.evaluation.conditions.known.insert(labels, Condition::Sound);
            }
        }
    }

    fn judge_drift(&mut self, subject: &Subject) {
        let Some([usual, current]) = &subject.totals else { return };
        for drift in drift::find(usual, current) {
            let labels = self.labels(DRIFT, Some(subject), Some(&drift.stage.id));
            match drift.message {
                Some(message) => {
                    let annotations = plain(subject, &message, Some(&drift.stage.name));
                    self.add_broken(labels, annotations, self.link(subject, false), 0.0);
                }
                None => self.evaluation.conditions.unsure.push(labels),
            }
        }
    }

    fn labels(&self, name: &str, subject: Option<&Subject>, stage: Option<&str>) -> Labels {
        let url = &self.app.url;
        let pairs = [
            ("alertname", name),
            ("severity", if [NEW_STAGE, DRIFT].contains(&name) { "warning" } else { "critical" }),
            ("instance", url.split_once("://").map_or(url, |(_, address)| address)),
            ("service", subject.map_or("", |subject| subject.service)),
            ("endpoint", subject.map_or("", |subject| subject.endpoint)),
            ("stage", stage.unwrap_or_default()),
        ];
        let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        given.map(|(key, value)| (key.to_owned(), printable(value))).collect()
    }

    fn link(&self, subject: &Subject, is_ttft: bool) -> String {
        let id = match subject.service {
            "" => subject.endpoint.to_owned(),
            service => format!("{service}: {}", subject.endpoint),
        };
        let starts = subject.starts.as_ref().unwrap_or(&self.range);
        let (from, to) = (starts.start.min(self.range.start), starts.end.max(self.range.end));
        // Requests of another time altogether are shown without all that lies between.
        let is_apart =
            to - from > 2 * (starts.end - starts.start + self.range.end - self.range.start);
        let (from, to) = if is_apart { (starts.start, starts.end) } else { (from, to) };
        let shown = from / SECOND * SECOND..(to + SECOND - 1) / SECOND * SECOND;
        let view = Parameters::default().with("endpoint", id).during(&shown);
        let view = if is_ttft { view.with("metric", "ttft") } else { view };
        format!("{}/{}", self.app.url, view.link("endpoint"))
    }

    fn add_broken(&mut self, labels: Labels, annotations: Labels, url: String, excess: f64) {
        self.evaluation
            .conditions
            .known
            .insert(labels, Condition::Broken { annotations, url, excess });
    }
}

/// By group.
fn stages<'a>(check: &BudgetCheck, window: &'a Window) -> BTreeMap<&'a str, Vec<StageLabel>> {
    let mut limits = check.groups.iter().flat_map(|group| &group.limits);
    if !limits.any(|limit| limit.rule.contains("stage")) {
        return BTreeMap::new();
    }
    let groups = timings(&window.study);
    groups.map(|it| (it.endpoint.group, it.stages)).collect()
}

/// A group's own name changes when another service starts to share it, so it is no label.
fn subjects<'a>(
    check: &'a BudgetCheck,
    window: &'a Window,
    stages: &'a BTreeMap<&'a str, Vec<StageLabel>>,
    totals: [&'a Summary; 2],
    min_requests: u64,
) -> impl Iterator<Item = (&'a CheckedGroup, Subject<'a>)> {
    let known: BTreeMap<_, _> = window.study.endpoints().map(|it| (it.group, it)).collect();
    let groups = window.study.endpoints().map(|it| it.group);
    let starts: BTreeMap<_, _> = groups.zip(window.study.starts()).collect();
    check.groups.iter().map(move |checked| {
        let group = checked.name.as_str();
        let (service, endpoint) = known.get(group).map_or(("", group), |it| (it.service, it.name));
        let [usual, current] = totals.map(|summary| {
            summary.total_of(service, endpoint).filter(|it| it.requests() >= min_requests as f64)
        });
        let stages = stages.get(group).map_or(&[][..], Vec::as_slice);
        let totals = usual.zip(current).map(Into::into);
        let starts = starts.get(group).cloned();
        (checked, Subject { group, service, endpoint, stages, totals, starts })
    })
}

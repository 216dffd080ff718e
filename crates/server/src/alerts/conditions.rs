//! What is wrong in one window: the outcomes of `check`, as conditions with labels.

use std::collections::BTreeMap;
use std::ops::Range;

use tailsight_model::Nanos;
use tailsight_model::time::to_ms;
use tailsight_report::number::duration;
use tailsight_report::{BudgetCheck, CheckedGroup, CheckedLimit, LimitOutcome};
use tailsight_store::Summary;

use super::blame::Diagnoses;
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
    let summary = match evaluator.judge() {
        Ok(()) => return evaluator.evaluation,
        Err(Unanswered::NoData(_)) => {
            format!("No request has arrived in {}.", duration(to_ms(alerting.window)))
        }
        Err(error) => {
            evaluator.evaluation.is_blind = true;
            format!("The budget cannot be checked: {error}.")
        }
    };
    // Without requests, stages that were wrong are not known to be right.
    evaluator.evaluation.conditions.sound_by_default.clear();
    let (labels, url) = (evaluator.labels(NO_DATA, None, None), format!("{}/", app.url));
    evaluator.add_broken(labels, Labels::from([("summary".to_owned(), summary)]), url);
    evaluator.evaluation
}

impl Evaluator<'_> {
    fn judge(&mut self) -> Result<(), Unanswered> {
        let (app, range) = (self.app, self.range.clone());
        let window = app.window(&Parameters::default(), &range)?;
        let check = app.check(&window)?;
        if check.groups.iter().all(|it| it.requests == Some(0)) && check.uncovered_groups.is_empty()
        {
            return Err(Unanswered::NoData(String::new()));
        }
        let usual_from = range.start.saturating_sub((range.end - range.start) * BASELINE_WINDOWS);
        let usual = app.source.usual(usual_from..range.start)?;
        let current = app.source.totals(range.clone())?;
        let mut diagnoses = Diagnoses::new(app, &window, range, [&usual, &current]);
        for (group, subject) in subjects(&check, &window) {
            if (1..self.min_requests).contains(&group.requests.unwrap_or(0)) {
                let mut of_endpoint = self.labels("", Some(&subject), None);
                of_endpoint.remove("severity");
                self.evaluation.conditions.unsure.push(of_endpoint);
            }
            group
                .limits
                .iter()
                .for_each(|it| self.judge_limit(group, &subject, it, &mut diagnoses));
            self.judge_drift(&subject, [&usual, &current], &mut diagnoses);
        }
        Ok(())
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

        let stage = Some(limit.name.as_str()).filter(|_| limit.rule.contains("stage"));
        let is_missing = is_broken && limit.headroom.is_none() && limit.rule != "unknown_stage";
        let name = NAMES.iter().find(|(rule, _)| *rule == limit.rule && !is_missing);
        let mut labels = self.labels(name.map_or(NO_DATA, |it| it.1), Some(subject), stage);
        if let Some(statistic) = limit.statistic.as_ref().filter(|_| !is_missing) {
            labels.insert("statistic".to_owned(), statistic.clone());
        }
        if is_broken {
            let blamed = (stage.is_none() && !is_missing).then_some((group, limit));
            let annotations = diagnoses.annotate(subject, &limit.message, stage, blamed);
            self.add_broken(labels, annotations, self.link(subject, limit.rule == "ttft"));
        } else if let (Some(headroom), Some(most)) = (limit.headroom, limit.limit)
            && most - headroom <= SOUND_SHARE * most
        {
            self.evaluation.conditions.known.insert(labels, Condition::Sound);
        }
    }

    fn judge_drift(&mut self, subject: &Subject, totals: [&Summary; 2], diagnoses: &mut Diagnoses) {
        let [Some(usual), Some(current)] = totals.map(|summary| {
            let endpoint = summary.find(subject.service, subject.endpoint);
            endpoint.filter(|endpoint| endpoint.requests() >= self.min_requests as f64)
        }) else {
            return;
        };
        for drift in drift::find(usual, current) {
            let labels = self.labels(DRIFT, Some(subject), Some(drift.stage));
            match drift.message {
                Some(message) => {
                    let annotations =
                        diagnoses.annotate(subject, &message, Some(drift.stage), None);
                    self.add_broken(labels, annotations, self.link(subject, false));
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
        given.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    fn link(&self, subject: &Subject, is_ttft: bool) -> String {
        let id = match subject.service {
            "" => subject.endpoint.to_owned(),
            service => format!("{service}: {}", subject.endpoint),
        };
        let view = Parameters::default().with("endpoint", id).during(&self.range);
        let view = if is_ttft { view.with("metric", "ttft") } else { view };
        format!("{}/{}", self.app.url, view.link("endpoint"))
    }

    fn add_broken(&mut self, labels: Labels, annotations: Labels, url: String) {
        self.evaluation.conditions.known.insert(labels, Condition::Broken { annotations, url });
    }
}

/// A group's own name changes when another service starts to share it, so it is no label.
fn subjects<'a>(
    check: &'a BudgetCheck,
    window: &'a Window,
) -> impl Iterator<Item = (&'a CheckedGroup, Subject<'a>)> {
    let known: BTreeMap<_, _> = window.study.endpoints().map(|it| (it.group, it)).collect();
    check.groups.iter().map(move |checked| {
        let group = checked.name.as_str();
        let (service, endpoint) = known.get(group).map_or(("", group), |it| (it.service, it.name));
        (checked, Subject { group, service, endpoint })
    })
}

//! From a limit and what was measured to an outcome, with the sentence that says why.

use tailsight_model::Nanos;
use tailsight_model::time::to_ms;
use tailsight_report::number::{count, counted};
use tailsight_report::{CheckedLimit, LimitOutcome, LimitUnit};

use super::rules::{IMPLIED, requests_to_see};
use super::{Limit, Rate, Setting, StageRule, Statistic, Timed};

/// One part in a hundred is not quite 1% in floating point.
const TOLERANCE: f64 = 1e-12;
/// Of the limit.
const SAMPLING_MARGIN: f64 = 0.1;

/// In the unit of its limit.
#[derive(Clone)]
pub(super) enum Reading {
    Exact {
        value: f64,
        requests: u64,
    },
    Between {
        low: f64,
        high: Option<f64>,
        requests: u64,
    },
    /// This kind of data cannot tell, for this reason.
    Unknown(String),
    /// The data leaves it open, for this reason, which must not pass either.
    Unsettled(String),
    /// The data should have it and does not, which must not pass for being within the limit.
    Missing(String),
}

pub(super) struct Judged {
    pub limit: CheckedLimit,
    pub is_missing: bool,
}

impl Judged {
    /// Whether it limits a maximum, or is too close for an estimate to settle.
    pub(super) fn needs_every_request(&self) -> bool {
        let CheckedLimit { statistic, headroom, limit, .. } = &self.limit;
        *statistic == Some(Statistic::Percentile(100.0).to_string())
            || headroom.zip(*limit).is_some_and(|(left, most)| left <= SAMPLING_MARGIN * most)
    }

    /// For data that can show a limit to be broken, but not that it holds.
    pub(super) fn withhold_a_pass(&mut self, reason: &str) {
        if self.limit.outcome == LimitOutcome::Passed {
            (self.limit.outcome, self.limit.headroom) = (LimitOutcome::NotChecked, None);
            self.limit.message = reason.to_owned();
        }
    }
}

/// A limit that awaits its reading.
pub(super) struct Question {
    limit: CheckedLimit,
    most: f64,
    requests_needed: u64,
    total: Option<Nanos>,
}

impl Question {
    pub(super) fn of_time(timed: Timed, limit: &Limit) -> Question {
        Question::of_duration(timed.key(), &timed.key().replace('_', " "), limit)
    }

    pub(super) fn of_stage(stage: &StageRule, limit: &Limit, total: Option<Nanos>) -> Question {
        Question { total, ..Question::of_duration("stage", &stage.selector, limit) }
    }

    pub(super) fn of_share(stage: &StageRule, most: Setting<f64>) -> Question {
        let statistic = Some("share".to_owned());
        Question::new("stage_share", &stage.selector, statistic, LimitUnit::Share, most)
    }

    pub(super) fn of_rate(rate: Rate, most: Setting<f64>) -> Question {
        let rule = rate.key().trim_start_matches("max_");
        let question = Question::new(rule, &rule.replace('_', " "), None, LimitUnit::Share, most);
        Question { requests_needed: requests_to_see(most.value), ..question }
    }

    fn of_duration(rule: &str, name: &str, limit: &Limit) -> Question {
        let most = Setting { value: to_ms(limit.most.value), line: limit.most.line };
        let question =
            Question::new(rule, name, Some(limit.statistic.to_string()), LimitUnit::Ms, most);
        Question { requests_needed: limit.statistic.requests_needed(), ..question }
    }

    fn new(
        rule: &str,
        name: &str,
        statistic: Option<String>,
        unit: LimitUnit,
        most: Setting<f64>,
    ) -> Question {
        let limit = CheckedLimit {
            rule: rule.to_owned(),
            name: name.to_owned(),
            statistic,
            line: Some(most.line).filter(|&it| it != IMPLIED),
            unit,
            limit: Some(most.value),
            ..CheckedLimit::default()
        };
        Question { limit, most: most.value, requests_needed: 1, total: None }
    }

    pub(super) fn judge(mut self, reading: Reading) -> Judged {
        let is_missing = matches!(reading, Reading::Missing(_));
        self.limit.needs_other_input = matches!(reading, Reading::Unknown(_));
        (self.limit.outcome, self.limit.message) = match reading {
            Reading::Exact { value, requests } => {
                self.limit.measured = Some(value);
                self.limit.share_of_budget =
                    self.total.filter(|&total| total > 0).map(|total| value / to_ms(total));
                self.decide(value, Some(value), requests)
            }
            Reading::Between { low, high, requests } => {
                self.limit.bounds = Some((low, high));
                self.decide(low, high, requests)
            }
            Reading::Unknown(reason) | Reading::Unsettled(reason) => {
                (LimitOutcome::NotChecked, reason)
            }
            Reading::Missing(reason) => {
                let message =
                    format!("{} matches no data{}: {reason}", self.limit.title(), self.line());
                (LimitOutcome::Failed, message)
            }
        };
        Judged { limit: self.limit, is_missing }
    }

    /// Too few requests cannot show that a limit holds, but those that break it do break it.
    fn decide(&mut self, low: f64, high: Option<f64>, requests: u64) -> (LimitOutcome, String) {
        let (unit, most, title) = (self.limit.unit, self.most, self.limit.title());
        let is_within = |value: f64| value <= most * (1.0 + TOLERANCE);
        let [at_least, at_most] =
            if high == Some(low) { ["", ""] } else { ["at least ", "at most "] };
        let limit = format!("its limit of {}{}", unit.show(most), self.line());
        self.limit.requests = Some(requests);
        if !is_within(low) {
            self.limit.headroom = Some(most - low);
            let ([low, most], line) = (unit.show_apart([low, most]), self.line());
            let mut message =
                format!("{title} is {at_least}{low}, over its limit of {most}{line}.");
            if requests < self.requests_needed {
                message += &format!(" That rests on only {}.", counted(requests, "request"));
            }
            return (LimitOutcome::Failed, message);
        }
        if requests < self.requests_needed {
            let (has, needs) = (count(requests), count(self.requests_needed));
            let reason = format!("Too few requests: {has}, where it takes {needs}.");
            return (LimitOutcome::NotChecked, reason);
        }
        let Some(high) = high.filter(|&high| is_within(high)) else {
            let reason = "The limit lies within the range that the metrics leave open. Give \
                          traces, or a histogram with a bucket bound at the limit.";
            return (LimitOutcome::NotChecked, reason.to_owned());
        };
        self.limit.headroom = Some((most - high).max(0.0));
        (LimitOutcome::Passed, format!("{title} is {at_most}{}, within {limit}.", unit.show(high)))
    }

    fn line(&self) -> String {
        self.limit.line.map_or(" (the default)".to_owned(), |line| format!(" (line {line})"))
    }
}

/// The outcome of a rule that has no figure to compare.
pub(super) fn stated(rule: &str, name: &str, outcome: LimitOutcome, message: String) -> Judged {
    let (rule, name) = (rule.to_owned(), name.to_owned());
    let needs_other_input = outcome == LimitOutcome::NotChecked;
    let limit =
        CheckedLimit { rule, name, outcome, message, needs_other_input, ..CheckedLimit::default() };
    Judged { limit, is_missing: false }
}

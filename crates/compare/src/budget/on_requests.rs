//! A group's rules, checked on its requests.

use tailsight_analysis::choices;
use tailsight_analysis::path::StageId;
use tailsight_analysis::stats::Distribution;
use tailsight_model::time::to_ms;
use tailsight_model::{Nanos, Status, vocabulary};
use tailsight_report::Flag::{MaxMemory, MaxSpans};
use tailsight_report::{CheckedGroup, PastTimeout};

use super::judge::{Judged, Question, Reading};
use super::measured::Measured;
use super::{Rate, Rules, StageRule, Statistic, Timed, fit, unknown_stages};

pub(super) fn check(measured: &mut Measured, rules: &Rules) -> (CheckedGroup, Vec<Judged>) {
    let mut warnings = Vec::from_iter(measured.sampling_bias());
    let mut network = rules.network.unwrap_or(0);
    if network > 0 && measured.is_callers_view() {
        warnings.push("The network allowance is not added: these are the caller's times.".into());
        network = 0;
    }
    let deadline = rules.timeout.map(|timeout| timeout.value - network);
    let selected: Vec<_> = rules.stages.iter().map(|rule| measured.select(rule)).collect();

    let mut judged = end_to_end(measured, rules, network);
    for (&rate, &most) in &rules.rates {
        let reading = match measured.rate(rate, deadline.unwrap_or(Nanos::MAX)) {
            Some(value) => Reading::Exact { value, requests: measured.calls.len() as u64 },
            None => Reading::Unknown(format!("No span has {}.", vocabulary::FALLBACK_USED)),
        };
        let mut limit = Question::of_rate(rate, most).judge(reading);
        if rate == Rate::Error && measured.hides_errors() {
            const UNSEEN: &str = "These traces record a model's error as a success. Add a client's log to limit errors.";
            limit.withhold_a_pass(UNSEEN);
            limit.limit.needs_other_input = true;
            // A limit that nobody wrote has no line of its own.
            warnings.extend(limit.limit.line.is_none().then(|| UNSEEN.to_owned()));
        }
        judged.push(limit);
    }
    for (rule, stages) in rules.stages.iter().zip(&selected) {
        judged.extend(stage(measured, rules, rule, stages));
    }
    if !rules.stages.is_empty() {
        judged.extend(unknown_stages::check(measured, &selected, &mut warnings));
    }
    warnings.extend(fit::warnings(rules, &fit::in_sequence(measured, rules, &selected), network));
    let (study, requests) = (measured.study, &measured.group.requests);
    let selections =
        || requests.iter().filter_map(|request| study.partial_selection_of(request.root));
    if selections().any(|selection| selection.drawn.is_none()) {
        judged.iter_mut().for_each(|limit| {
            limit.withhold_a_pass(&format!(
                "It holds in the slices of time that were read, but may be broken between \
                 them. Raise {MaxSpans}, or take a shorter range."
            ))
        });
    } else if selections().next().is_some() {
        warnings.push(format!(
            "These requests are a sample, weighted by the store's count of all. Rates and \
                 stages are estimates: for exact ones, raise {MaxSpans}."
        ));
    }
    if measured
        .study
        .check_against_counters(measured.group)
        .is_some_and(|it| it.verdict == "lost_slow")
    {
        let reason =
            "It holds in these traces, but the counters show that slow requests are missing.";
        judged.iter_mut().for_each(|limit| limit.withhold_a_pass(reason));
    }
    if measured.group.is_thinned {
        let close = judged.iter_mut().filter(|limit| limit.needs_every_request());
        close.for_each(|limit| {
            limit.withhold_a_pass(&format!(
                "It holds in the sample that fitted in memory, but the requests left out \
                 could break it. Raise {MaxMemory}."
            ))
        });
        warnings.push(format!(
            "These requests are a weighted sample, thinned to fit in memory, so the figures \
                 are estimates. For exact ones, raise {MaxMemory}."
        ));
    }
    let group = CheckedGroup {
        name: measured.group.name.clone(),
        requests: Some(measured.calls.len() as u64),
        network_ms: to_ms(network),
        timeout_ms: rules.timeout.map(|timeout| to_ms(timeout.value)),
        past_timeout: deadline.map(|deadline| past_timeout(measured, deadline)),
        limits: Vec::new(),
        warnings,
    };
    (group, judged)
}

fn end_to_end(measured: &Measured, rules: &Rules, network: Nanos) -> Vec<Judged> {
    let mut judged = Vec::new();
    for (&timed, limits) in &rules.times {
        let times = measured.times(timed, network);
        let served = measured.times_of(timed, network, |it| it.status == Status::Ok);
        let absent = Reading::Missing(match timed {
            Timed::TimePerToken => "no request states a first token and its output tokens.".into(),
            _ => "no request says when its first token came.".into(),
        });
        judged.extend(limits.iter().map(|limit| {
            // A slow failure counts against the limit, but a quick one must not help to keep it.
            let is_worse = value(&served, limit.statistic) > value(&times, limit.statistic);
            let reading = read(if is_worse { &served } else { &times }, limit.statistic);
            let mut judged =
                Question::of_time(timed, limit).judge(reading.unwrap_or_else(|| absent.clone()));
            if served.count() == 0 {
                judged.withhold_a_pass("No request succeeded.");
            }
            judged
        }));
    }
    judged
}

fn stage(
    measured: &mut Measured,
    rules: &Rules,
    rule: &StageRule,
    stages: &[StageId],
) -> Vec<Judged> {
    if (rule.limits.is_empty() && rule.max_share.is_none())
        || (rule.is_optional && stages.is_empty())
    {
        return Vec::new();
    }
    let durations = measured.durations(stages);
    let absent = || {
        let spans = measured.stages().filter(|&stage| !measured.is_gap(stage));
        let names: Vec<_> =
            spans.map(|stage| measured.labels[stage.index()].name.clone()).collect();
        let choices = choices(&rule.selector, "stages", &names);
        Reading::Missing(format!("no request has that stage. {choices}"))
    };
    let mut judged: Vec<Judged> = (rule.limits.iter())
        .map(|limit| {
            let reading = read(&durations, limit.statistic).unwrap_or_else(absent);
            Question::of_stage(rule, limit, rules.total(limit.statistic)).judge(reading)
        })
        .collect();
    judged.extend(rule.max_share.map(|most| {
        let value = measured.share(measured.critical_within(stages));
        let share = Reading::Exact { value, requests: measured.profile.len() as u64 };
        Question::of_share(rule, most).judge(if stages.is_empty() { absent() } else { share })
    }));
    judged
}

fn read(times: &Distribution, statistic: Statistic) -> Option<Reading> {
    Some(Reading::Exact { value: value(times, statistic)?, requests: times.count() })
}

fn value(times: &Distribution, statistic: Statistic) -> Option<f64> {
    (times.count() > 0).then(|| match statistic {
        Statistic::Mean => times.summary().mean,
        Statistic::Percentile(at) => to_ms(times.quantile(at / 100.0)),
    })
}

fn past_timeout(measured: &Measured, deadline: Nanos) -> PastTimeout {
    let share = measured.share_of_calls(|call| call.latency > deadline);
    let mut past = PastTimeout { share, ..PastTimeout::default() };
    for call in measured.calls.iter().filter(|call| call.latency > deadline) {
        past.requests += 1;
        *match call.status {
            Status::Ok if call.used_fallback == Some(true) => &mut past.fell_back,
            Status::Ok => &mut past.completed,
            Status::TimedOut => &mut past.timed_out,
            Status::Failed => &mut past.errors,
            Status::Rejected => &mut past.rejected,
        } += 1;
    }
    past
}

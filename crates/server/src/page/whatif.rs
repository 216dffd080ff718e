//! What a change would buy one endpoint, from its requests in one range.

use std::cmp::Reverse;

use maud::html;
use tailsight_analysis::Study;
use tailsight_model::ChangeKind::{self, *};
use tailsight_model::{Change, TimeClass};
use tailsight_report::html::markup::{join, name, text};
use tailsight_report::html::{Html, card, prose};
use tailsight_report::{QueueSettings, SettingSource, WhatIf};

use super::frame::chip;
use super::{View, chart};
use crate::error::Unanswered;
use crate::parameters::Parameters;
use crate::questions::{self, CURRENT};

pub(super) const PATH: &str = "whatif";
/// The stage that the form's changes to a stage are for.
const STAGE: &str = "stage";
/// In a field's name, between a change and its queue. Nothing after it means the chosen stage.
const AT: char = '@';
const MAX_STAGES: usize = 30;

pub(super) fn render(view: &View) -> Result<Html, Unanswered> {
    let window = view
        .app
        .window_to_replay(&view.app.of_endpoint_alone(view.asked, &view.range)?, &view.range)?;
    let mut report = questions::whatif(view.asked, &window)?;
    view.hide_context(&mut report.input);
    let suggestions = report.predictions.iter().filter(|_| report.is_search).map(|it| {
        chip(&it.change, &view.link(&with_changes(view.asked.clone(), &it.changes)), false)
    });
    let suggestions = Vec::from_iter(suggestions);
    Ok(html! {
        (view.tabs())
        (join(super::diagnosis::thinning(view, &window)?))
        (asked_changes(view))
        @if !suggestions.is_empty() {
            nav.chips #suggestions { span { "Look closer at" } (join(suggestions)) }
        }
        (prose::of_report(&report, &window.arguments.selection()))
        (form(view, &report, &window.study))
        (chart::card(view, &[], None)?)
    })
}

pub(super) fn with_changes(asked: Parameters, changes: &[Change]) -> Parameters {
    changes.iter().fold(asked, |asked, it| asked.and(it.what.kind().name(), it.argument()))
}

/// The form's fields as the API takes them: `window@ranker=5ms` becomes `window=ranker=5ms`.
pub(super) fn with_targets(asked: &Parameters) -> Parameters {
    let stage = asked.get(STAGE).unwrap_or_default();
    let spelled = |all: Parameters, (key, value): (&str, &str)| match key.split_once(AT) {
        None if key == STAGE => all,
        None => all.and(key, value),
        Some((kind, "")) if [Remove, BatchCalls].iter().any(|it| it.name() == kind) => {
            all.and(kind, stage)
        }
        Some((kind, "")) => all.and(kind, format!("{stage}={value}")),
        Some((kind, queue)) => all.and(kind, format!("{queue}={value}")),
    };
    asked.pairs().fold(Parameters::default(), spelled)
}

/// Each leads to the question without it.
pub(super) fn asked_changes(view: &View) -> Html {
    let is_change = |key: &str| key == CURRENT || ChangeKind::NAMES.contains(&key);
    let changes = view.asked.pairs().filter(|pair| is_change(pair.0)).map(|pair| {
        let others = view.asked.pairs().filter(|other| *other != pair);
        let without = others.fold(Parameters::default(), |all, (key, value)| all.and(key, value));
        let label = format!("{} {}", pair.0, pair.1);
        html! {
            a href=(text(&view.link(&without))) aria-label={ "Leave out " (name(&label)) } {
                (name(&label)) " ×"
            }
        }
    });
    let changes = Vec::from_iter(changes);
    html! { @if !changes.is_empty() { nav.chips #asked { span { "With" } (join(changes)) } } }
}

fn form(view: &View, report: &WhatIf, study: &Study) -> Html {
    let has_replicas = report.queues.len() > 1
        || (report.queues.iter().flat_map(|queue| &queue.settings))
            .any(|it| it.name == Instances.name() && it.value != "1");
    let fields = html! {
        @for queue in &report.queues { (of_queue(queue, report.queues.len() > 1)) }
        fieldset {
            legend { "One stage" }
            label { "stage" select name=(STAGE) {
                @for stage in stages(study, &report.group) {
                    option value=(text(&stage)) { (name(&stage)) }
                }
            } }
            @for kind in [Speedup, Timeout, Cache] { (input(kind, Some(""), None)) }
            (checkbox(&format!("{}{AT}", Remove.name()), "remove it"))
            (checkbox(&format!("{}{AT}", BatchCalls.name()), "make its calls one"))
        }
        fieldset {
            legend { "Everything" }
            @if !report.queues.is_empty() { (input(Traffic, None, None)) (input(Priority, None, None)) }
            @if has_replicas { (checkbox(Balance.name(), "balance the replicas")) }
            label { "correct a setting of today" input name=(CURRENT) placeholder="such as max-batch=8"; }
        }
    };
    let caption = "Fill in any of them. They combine with those that are asked already.";
    card("changes", "Changes to try", caption, view.form("fields", view.asked, fields, "Predict"))
}

/// Today's settings, and those that such a queue could be given.
fn of_queue(queue: &QueueSettings, is_one_of_several: bool) -> Html {
    let today = |kind: ChangeKind| queue.settings.iter().find(|it| it.name == kind.name());
    let applies = |kind: &ChangeKind| match kind {
        Priority => false,
        _ if today(*kind).is_some() => true,
        StepTokens | Speculative => today(Continuous).is_some(),
        Window | Buckets => today(MaxBatch).is_some() && today(Continuous).is_none(),
        Admit => today(MaxBatch).is_some(),
        _ => false,
    };
    let field = |kind: ChangeKind| {
        let today = today(kind).map_or("none".to_owned(), |it| match it.source {
            SettingSource::LowerBound => format!("{} or more", it.value),
            _ => it.value.clone(),
        });
        input(kind, is_one_of_several.then_some(&queue.name), Some(&today))
    };
    html! {
        fieldset {
            legend { (name(&queue.name)) }
            (join(ChangeKind::ALL.iter().copied().filter(applies).map(field)))
        }
    }
}

fn input(kind: ChangeKind, target: Option<&str>, today: Option<&str>) -> Html {
    let example = match kind {
        Buckets => "32,128",
        Priority => "tier=gold",
        MaxBatch => "16",
        Window => "5ms",
        Instances | Speedup => "2",
        Admit => "100",
        Balance | Continuous | Remove | BatchCalls => "true",
        KvTokens => "65536",
        StepTokens => "512",
        Speculative => "4,0.7",
        Timeout => "30ms",
        Cache => "80%",
        Traffic => "1.5",
    };
    html! {
        label {
            (kind.name()) @if let Some(today) = today { ", today " b { (name(today)) } }
            input name={ (kind.name()) @if let Some(it) = target { (AT) (text(it)) } }
                placeholder={ "such as " (example) } spellcheck="false";
        }
    }
}

fn checkbox(key: &str, label: &str) -> Html {
    html! { label.tick { input type="checkbox" name=(key) value="true"; " " (label) } }
}

/// The names of those that hold the group's requests up, the longest first.
fn stages(study: &Study, group: &str) -> Vec<String> {
    let Some(nth) = study.groups().iter().position(|it| it.name == group) else {
        return Vec::new();
    };
    let timings = study.timings(nth);
    let mut totals = vec![0; timings.stages.len()];
    for request in 0..timings.requests().count() {
        timings.critical_path(request).for_each(|(stage, time)| totals[stage] += time);
    }
    let mut stages = Vec::from_iter(timings.stages.iter().zip(totals).filter(|it| it.1 > 0));
    // A wait follows from the rest, and can seldom be changed by itself.
    stages.sort_by_key(|(it, total)| (it.kind.class() == TimeClass::Waiting, Reverse(*total)));
    stages.into_iter().take(MAX_STAGES).map(|(stage, _)| stage.name.clone()).collect()
}

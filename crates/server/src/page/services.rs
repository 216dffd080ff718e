//! The overview's table of services, which has those behind a gateway, and each replica.

use std::cmp::Ordering::Equal;

use maud::html;
use tailsight_analysis::services::{Replica, Service, Traffic, services};
use tailsight_report::html::markup::{name, text};
use tailsight_report::html::prose::{self, TableRow};
use tailsight_report::html::{Html, card};
use tailsight_report::number::{counted, list};

use super::overview::{Figures, is_sought};
use super::{View, diagnosis};
use crate::parameters::{Parameters, RANGE};

/// Of one service, those in most trouble.
const MAX_REPLICAS: usize = 12;

/// Nothing if the endpoints say it all. `seconds` is the time that had requests.
pub(super) fn render(view: &View, seconds: f64) -> Html {
    let Ok(study) = view.app.sketch(&view.range) else { return Html::default() };
    let figures = |it: &Traffic| Figures {
        requests: it.requests,
        failed: it.failed,
        p50_ms: it.latency_ms.p50,
        p99_ms: it.latency_ms.p99,
    };
    let mut all = services(&study);
    all.retain(|it| !(it.callers.is_empty() && it.replicas.is_empty()));
    for service in &mut all {
        let is_named = is_sought(view, &service.name);
        service.replicas.retain(|it| is_named || is_sought(view, &it.name));
        let trouble = |it: &Replica| (figures(&it.traffic).failing(), it.traffic.latency_ms.p99);
        service.replicas.sort_by(|a, b| trouble(b).partial_cmp(&trouble(a)).unwrap_or(Equal));
    }
    all.retain(|it| is_sought(view, &it.name) || !it.replicas.is_empty());
    all.sort_by(|a, b| figures(&b.traffic).compare_trouble(&figures(&a.traffic)));
    if all.is_empty() {
        return Html::default();
    }
    let row = |class, label: &str, asked: &Parameters, note: String, traffic: &Traffic| TableRow {
        class,
        name: html! {
            a href=(text(&asked.link(diagnosis::PATH))) { (name(label)) } " " small { (text(&note)) }
        },
        cells: figures(traffic).cells(seconds).into(),
    };
    let mut rows = Vec::new();
    for service in &all {
        let asked = view.asked.only(&[RANGE]).with("service", &service.name);
        rows.push(row("", &service.name, &asked, describe(service), &service.traffic));
        for replica in service.replicas.iter().take(MAX_REPLICAS) {
            let asked = asked.clone().with("where", format!("instance={}", replica.instance));
            rows.push(row("replica", &replica.name, &asked, String::new(), &replica.traffic));
        }
    }
    let headings = [&["service or replica"], &Figures::HEADINGS[..]].concat();
    let caption = match study.groups().iter().any(|group| study.is_sampled(group)) {
        true => "Each as it timed its own requests, estimated from a sample.",
        false => "Each as it timed its own requests.",
    };
    let table = prose::table_of_markup(&headings, rows.into_iter());
    card("services", "Services and replicas", caption, table)
}

fn describe(service: &Service) -> String {
    let callers = Vec::from_iter(service.callers.iter().cloned());
    let replicas = counted(service.replicas.len() as u64, "replica");
    let parts = [
        (!callers.is_empty()).then(|| format!("behind {}", list(&callers))),
        (service.replicas.len() > MAX_REPLICAS)
            .then(|| format!("the worst {MAX_REPLICAS} of {replicas}; search for another")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

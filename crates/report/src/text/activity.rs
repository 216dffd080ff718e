//! Workers, batches and a request's neighbours as text.

use super::page::{DIM, PLAIN, Page};
use super::table::Table;
use crate::number::{count, counted, duration, figure, list, percent};
use crate::{Company, Engine, Replica, Workers};

const MAX_WORKERS: usize = 2;
const MAX_REPLICAS: usize = 6;
const MAX_NEIGHBOURS: usize = 4;

/// The busiest first.
pub(super) fn write_workers(page: &mut Page, all: &[Workers]) {
    let mut ranked: Vec<&Workers> = all.iter().collect();
    ranked.sort_by(|a, b| b.busy_share.total_cmp(&a.busy_share));
    ranked.truncate(if page.shows_all { usize::MAX } else { MAX_WORKERS });
    for (nth, workers) in ranked.into_iter().enumerate() {
        let has_twin = all.iter().any(|other| {
            (other.stage == workers.stage || other.engine.is_some())
                && other.instance != workers.instance
        });
        let place = workers
            .instance
            .as_deref()
            .filter(|_| has_twin)
            .map(|name| format!(" on {}", super::input::file_name(name)));
        let (place, busy) = (place.unwrap_or_default(), percent(workers.busy_share));
        let mut words = match &workers.engine {
            Some(Engine { limit: Some(limit), .. }) => {
                format!("Engine{place}: a limit of {}, {busy} used", counted(*limit, "sequence"))
            }
            Some(Engine { running, .. }) => format!(
                "Engine{place}: {} running on average, {} at most",
                figure(running.mean),
                counted(running.peak, "sequence")
            ),
            None => {
                format!("{}{place}: {} at once, {busy} busy", workers.stage, count(workers.workers))
            }
        };
        if let Some(depth) = workers.queue_depth.as_ref().filter(|it| it.peak > 0) {
            words += &format!(", up to {} waiting", count(depth.peak));
        }
        if let Some(engine) = &workers.engine {
            words
                .extend(engine.kv_usage.map(|it| format!(", KV cache up to {} full", percent(it))));
            words
                .extend(engine.tokens_per_step.map(|it| format!(", {} tokens a step", figure(it))));
        }
        if let Some(batches) = &workers.batches {
            let largest = batches.sizes.last().map_or(0, |size| size.size);
            words += &format!(
                ". {} batches of {} on average, {largest} at most",
                count(batches.count),
                figure(batches.mean_size)
            );
            words.extend(batches.fill_ms.map(|fill| format!(", filled in {}", duration(fill.p50))));
            words.extend(batches.input_length.as_ref().map(|length| {
                format!("; inputs of {} tokens, {} at p99", figure(length.p50), figure(length.p99))
            }));
            words
                .extend(batches.padding_share.map(|share| format!("; {} padding", percent(share))));
        }
        page.labelled(if nth == 0 { "Load" } else { "" }, &(words + "."));
    }
}

pub(super) fn write_replicas(page: &mut Page, all: &[Replica]) {
    for replicas in all.chunk_by(|a, b| a.service == b.service) {
        let heading = format!("replica of {} (end to end, in ms)", replicas[0].service);
        let mut table = Table::new(&["requests", "share", "in flight", "p50", "p99", &heading]);
        let shown = if page.shows_all { replicas.len() } else { replicas.len().min(MAX_REPLICAS) };
        for Replica { name, requests, share, in_flight, latency_ms, .. } in &replicas[..shown] {
            let load = in_flight.map(figure).unwrap_or_default();
            let cells = [
                count(*requests),
                percent(*share),
                load,
                figure(latency_ms.p50),
                figure(latency_ms.p99),
            ];
            table.row(PLAIN, cells.into(), super::input::file_name(name));
        }
        if let rest @ [_, ..] = &replicas[shown..] {
            let requests = count(rest.iter().map(|it| it.requests).sum());
            table.row(DIM, vec![requests], &counted(rest.len() as u64, "more replica"));
        }
        table.write(page);
        page.gap();
    }
}

pub(super) fn write_company(page: &mut Page, company: &Company) {
    let tokens = |length: Option<f64>| length.map(|tokens| format!("{} tokens", figure(tokens)));
    let limit = if page.shows_all { usize::MAX } else { MAX_NEIGHBOURS };
    let listed = |mut names: Vec<String>| {
        if names.len() > limit {
            let more = names.split_off(limit).len();
            names.push(format!("{} more", count(more as u64)));
        }
        list(&names)
    };
    if !company.batch_mates.is_empty() {
        let mut mates: Vec<_> = company.batch_mates.iter().collect();
        mates.sort_by(|a, b| {
            b.input_length.unwrap_or(0.0).total_cmp(&a.input_length.unwrap_or(0.0))
        });
        let names = mates
            .iter()
            .map(|mate| described(&mate.request, tokens(mate.input_length).into_iter().collect()));
        let own =
            tokens(company.input_length).map(|length| format!(" ({length})")).unwrap_or_default();
        page.labelled(
            "Batch",
            &format!("In {} it{own} ran with {}.", company.stage, listed(names.collect())),
        );
    }
    if !company.ahead.is_empty() {
        let mut ahead: Vec<_> = company.ahead.iter().collect();
        ahead.sort_by(|a, b| b.duration_ms.total_cmp(&a.duration_ms));
        let names = ahead.iter().map(|run| {
            let size = (run.batch_size > 1).then(|| format!("batch of {}", run.batch_size));
            described(
                &run.request,
                [Some(duration(run.duration_ms)), size, tokens(run.input_length)]
                    .into_iter()
                    .flatten()
                    .collect(),
            )
        });
        let waited = format!(
            "It waited {} for {}, {} of that with a worker free",
            duration(company.waited_ms),
            company.stage,
            duration(company.idle_ms)
        );
        page.labelled(
            "Ahead",
            &format!(
                "{waited}. Meanwhile {} ran: {}.",
                counted(ahead.len() as u64, "job"),
                listed(names.collect())
            ),
        );
    }
}

/// `--request` takes the start of a trace id.
fn described(id: &str, details: Vec<String>) -> String {
    let is_trace_id = id.len() == 32
        && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        && !id.starts_with("0000");
    let id = if is_trace_id { &id[..8] } else { id };
    if details.is_empty() { id.to_owned() } else { format!("{id} ({})", details.join(", ")) }
}

//! Workers, batches and a request's neighbours as text.

use super::page::Page;
use crate::number::{count, counted, duration, figure, list, percent};
use crate::{Company, Workers};

const MAX_WORKERS: usize = 2;
const MAX_NEIGHBOURS: usize = 4;

/// The busiest first.
pub(super) fn write_workers(page: &mut Page, all: &[Workers]) {
    let mut ranked: Vec<&Workers> = all.iter().collect();
    ranked.sort_by(|a, b| b.busy_share.total_cmp(&a.busy_share));
    ranked.truncate(if page.shows_all { usize::MAX } else { MAX_WORKERS });
    for (nth, workers) in ranked.into_iter().enumerate() {
        let has_twin = all
            .iter()
            .any(|other| other.stage == workers.stage && other.instance != workers.instance);
        let place = workers
            .instance
            .as_deref()
            .filter(|_| has_twin)
            .map(|name| format!(" on {}", super::input::file_name(name)));
        let mut words = format!(
            "{}{}: {} at once, {} busy",
            workers.stage,
            place.unwrap_or_default(),
            count(workers.workers),
            percent(workers.busy_share)
        );
        if let Some(depth) = &workers.queue_depth {
            words += &format!(", up to {} waiting", count(depth.peak));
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

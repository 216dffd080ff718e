//! Logs whose layout a tool fixes, so that nothing about them is guessed.
//!
//! A layout is data. Its lines of text, or the columns of its table, are brought into one row with
//! a column for each of its fields, and that row becomes a request. A new tool is an entry in
//! [`LAYOUTS`] and a sample among the fuzzer's seeds.

mod binding;
mod hops;
mod joining;
mod layout;
mod load_tools;
mod proxies;
mod rows;
mod servers;
mod template;
mod text;

use tailsight_model::Recording;

pub(super) use binding::{Binding, Renaming, layout_of};
pub(super) use joining::{Joiner, Parts};
pub(super) use load_tools::titles_of_headless;
pub(super) use rows::KnownRows;
pub(crate) use text::{TEXT_LOG, resembled_log};

/// The first that fits is used. Ollama passes on llama.cpp's lines, and a server says more than the
/// proxy in front of it.
static LAYOUTS: &[&layout::Layout] = &[
    &servers::TEI,
    &servers::TGI,
    &servers::OLLAMA_LOG,
    &servers::OLLAMA_REPLIES,
    &servers::LLAMA_CPP_LOG,
    &servers::LLAMA_CPP_REPLIES,
    &servers::TORCHSERVE,
    &servers::KSERVE,
    &servers::RAY_SERVE,
    &servers::BENTOML,
    &proxies::ALB,
    &proxies::ENVOY,
    &proxies::NGINX,
    &proxies::LITELLM,
    &servers::VLLM,
    &load_tools::K6,
    &load_tools::JMETER,
    &load_tools::VEGETA,
    &load_tools::HEY,
    &load_tools::OHA,
];

/// What needs all the files.
pub(crate) fn join_logs(recording: &mut Recording) {
    hops::nest(recording);
    // vLLM's scrapes have the same gauges as its log, which would pass for another replica.
    let logs = recording.sources.iter().filter(|it| it.format == Some(servers::VLLM.name));
    let logs = Vec::from_iter(logs.filter_map(|source| recording.strings.find(&source.name)));
    let is_scraped = |key: &tailsight_model::SeriesKey| {
        !logs.contains(&key.target) && recording.strings.get(key.name).contains("vllm")
    };
    if !logs.is_empty() && recording.series.all().iter().any(|series| is_scraped(&series.key)) {
        for log in logs {
            recording.series.targets.entry(log).or_default().is_second_view = true;
        }
    }
}

//! What each server means by its spans. A dialect turns events and duration attributes into
//! ordinary stages, so that nothing after this crate needs to know the server.

pub(crate) mod agents;
mod asgi;
mod client_view;
pub(crate) mod disaggregated;
mod forest;
pub(crate) mod langfuse;
mod linked_batches;
pub(crate) mod metrics;
mod rewrite;
mod sglang;
mod tei;
mod tgi;
mod vllm;
pub(crate) mod xray;

pub(crate) use client_view::is_server_timing;
use tailsight_model::Recording;
pub(crate) use tei::{UNDIVIDED_NAME as TEI_UNDIVIDED, phases_fill as tei_phases_fill};

use crate::triton;

/// The last two are for the spans that still have no stages.
const DIALECTS: &[fn(&mut Recording)] = &[
    langfuse::rewrite,
    xray::rewrite,
    triton::rewrite_otel_spans,
    vllm::rewrite,
    sglang::rewrite,
    disaggregated::rewrite,
    tgi::rewrite,
    tei::rewrite,
    asgi::rewrite,
    linked_batches::rewrite,
    client_view::rewrite,
    agents::rewrite,
];

pub(crate) fn apply(recording: &mut Recording) {
    DIALECTS.iter().for_each(|dialect| dialect(recording));
}

//! What each server means by its spans. A dialect turns events and duration attributes into
//! ordinary stages, so that nothing after this crate needs to know the server.

pub(crate) mod metrics;

use tailsight_model::Recording;

use crate::triton;

const DIALECTS: &[fn(&mut Recording)] = &[triton::rewrite_otel_spans];

pub(crate) fn apply(recording: &mut Recording) {
    DIALECTS.iter().for_each(|dialect| dialect(recording));
    metrics::interpret(recording);
}

//! A recording's spans, linked into trees.

mod buckets;
mod coverage;
mod forest;
mod join;
mod keys;
mod mending;
mod names;
mod nearby;
mod places;
mod plain_trace;
mod replicas;
mod request;
mod streamed_calls;

pub use buckets::Buckets;
pub use forest::Forest;
pub use join::{Seen, precedes_call};
pub use keys::{CACHED_TOKENS, DRAFTS, Keys};
pub use names::Names;
pub use places::{Life, Process, Store};
pub use replicas::Tier;
pub use request::{Request, fetched_weight, stated_weight, status_name};
use tailsight_model::{Nanos, Recording, SpanIdx};

use crate::Options;

pub struct Traces {
    pub recording: Recording,
    pub options: Options,
    pub forest: Forest,
    pub names: Names,
    pub keys: Keys,
    /// For each trace, whether it passed through a service that lost any to the memory limit. Empty
    /// if none did.
    lacks_neighbours: Vec<bool>,
    /// Whether any source is a store that was asked for a part of its traces.
    has_selections: bool,
    /// For each resource.
    processes: Vec<Process>,
    lives: std::sync::OnceLock<std::collections::BTreeMap<Process, Life>>,
    /// Of the spans that were lengthened to the end of a stream.
    recorded_ends: foldhash::HashMap<SpanIdx, Nanos>,
}

impl Traces {
    pub(crate) fn new(mut recording: Recording, options: Options) -> Traces {
        let ((forest, mended), names) =
            rayon::join(|| Forest::link(&recording), || Names::gather(&recording));
        mended.note_in(&mut recording);
        // A store names the requests that it drew by their spans' ids.
        let has_selections = recording.coverage().selections().next().is_some();
        recording.spans.forget_ids(has_selections);
        let names = Names::fold(names, &mut recording.strings);
        let (keys, lacks_neighbours) =
            (Keys::find(&recording), coverage::affected_traces(&recording));
        let processes = places::processes(&recording);
        let mut traces = Traces {
            has_selections,
            recording,
            options,
            forest,
            names,
            keys,
            lacks_neighbours,
            processes,
            lives: Default::default(),
            recorded_ends: Default::default(),
        };
        traces.separate_replicas();
        traces.follow_streams();
        traces
    }
}

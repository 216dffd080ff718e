//! What Tailsight knows about a recording, free of any format or I/O.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod anchor;
mod attributes;
mod change;
mod condition;
mod coverage;
mod digits;
mod downsampling;
mod ids;
mod memory_limit;
mod packed;
mod points;
pub mod privacy;
pub mod profile;
pub mod quantile;
mod read_log;
mod recording;
mod resources;
pub mod sampler;
mod selector;
mod series;
pub mod signals;
mod spans;
mod stage;
pub mod stage_names;
mod strings;
mod thinning;
pub mod time;
pub mod timeline;
pub mod vocabulary;

pub use anchor::{Anchor, SavedAnchor};
pub use attributes::Value;
pub use change::{Change, ChangeKind, What};
pub use condition::Condition;
pub use coverage::{Coverage, SampleReason, SampleSize, Selection, Slice, SourceCoverage};
pub use digits::{digits, leading_digits};
pub use ids::{SpanId, TraceId};
pub use packed::Packed;
pub use points::{Point, Points};
pub use read_log::{Problem, ReadLog, Repair, Repairs};
pub use recording::{Recording, Source, SourceId};
pub use resources::{Clock, Resource, ResourceId};
pub use selector::{StageLabel, StageSelector, is_within, matches_pattern};
pub use series::{Reply, Series, SeriesId, SeriesKey, SeriesSet, Target, TimeSource};
pub use spans::{Event, Link, NewSpan, SpanIdx, SpanKind, Spans, Status};
pub use stage::{Origin, Pool, Role, StageKind, TimeClass};
pub use strings::{Strings, Sym};
pub use time::Nanos;

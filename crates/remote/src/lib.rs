//! The trace stores that teams already have, as inputs: Jaeger, Tempo and ClickHouse.
//!
//! A store is asked for the traces of a time range. Where those are too many it gives a
//! [`Selection`]: a part whose weights make it stand for all, never just the part that came first.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod caller;
pub mod clickhouse;
mod error;
mod search;

use std::ops::Range;
use tailsight_report::Flag;

use caller::Caller;
use clickhouse::ClickHouse;
pub use error::Error;
use search::Api;
use tailsight_formats::InMemory;
use tailsight_model::timeline::widened;
use tailsight_model::{Nanos, Recording, Selection, Slice, SourceId};
use tailsight_net::Endpoint;

/// What to fetch.
#[derive(Clone)]
pub struct Ask<'a> {
    /// In which the requests start.
    pub range: Range<Nanos>,
    pub service: Option<&'a str>,
    /// With more spans than this, a selection of about this many is taken.
    pub max_spans: u64,
    /// Where the tail begins, from 50 to 100.
    pub percentile: f64,
    /// Only the requests of this name will be looked at.
    pub endpoint: Option<&'a str>,
    /// The id of a request or its trace, which must be there even in a selection.
    pub request: Option<&'a str>,
    /// A selection must be one unbroken stretch of time, as for replaying it.
    pub needs_one_stretch: bool,
    /// Told what is being done, often.
    pub progress: &'a dyn Fn(&str),
}

pub enum Store {
    Search(Box<Api>),
    ClickHouse(Box<ClickHouse>),
}

impl Store {
    /// `None` if the address is no store's, or does not answer.
    pub async fn recognise(
        server: &Endpoint,
        setup: &clickhouse::Setup,
    ) -> Result<Option<Store>, Error> {
        let caller = Caller::new(server.clone());
        if clickhouse::answers(&caller).await {
            return Ok(Some(Store::ClickHouse(ClickHouse::open(server, setup).await?.into())));
        }
        Ok(Api::recognise(caller).await.map(|api| Store::Search(api.into())))
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Store::Search(api) => api.kind(),
            Store::ClickHouse(_) => "ClickHouse",
        }
    }

    /// It is an error if the range has no spans.
    pub async fn fetch(&self, ask: &Ask<'_>) -> Result<Fetched, Error> {
        match self {
            Store::Search(api) => api.fetch(ask).await,
            Store::ClickHouse(store) => match store.fetch(ask).await? {
                Some(fetched) => Ok(fetched),
                None => Err(store.explain_absence(ask).await?),
            },
        }
    }
}

#[derive(Default)]
pub struct Fetched {
    /// A file that the readers know.
    pub bytes: Vec<u8>,
    pub selection: Selection,
    /// What the user must know about it.
    pub notes: Vec<String>,
    /// The store has traces that it would not give.
    pub lacks_traces: bool,
    /// If it is a sample of ClickHouse's requests.
    pub sample: Option<clickhouse::Sample>,
}

impl Fetched {
    pub fn take_input(&mut self, name: &str) -> InMemory {
        InMemory { name: name.to_owned(), bytes: std::mem::take(&mut self.bytes) }
    }

    /// Tells the recording that was read from [`Fetched::take_input`] what its traces stand for.
    pub fn describe(self, name: &str, kind: &'static str, recording: &mut Recording) {
        let Some(at) = recording.sources.iter().position(|it| it.name == name) else { return };
        let source = SourceId(at as u32);
        recording.sources[at].format = Some(kind);
        let coverage = recording.log.coverage.of_mut(source);
        coverage.selection = Some(self.selection);
        coverage.is_cut_short |= self.lacks_traces;
        self.notes.into_iter().for_each(|note| recording.log.problem(source, || note));
    }
}

/// A range with this much on either side shows the queues that its first and last requests met.
const CONTEXT: Nanos = 5 * tailsight_model::time::SECOND;

fn all_of(range: &Range<Nanos>) -> Slice {
    Slice { core: range.clone(), whole: widened(range, CONTEXT, CONTEXT), weight: 1.0 }
}

fn now() -> Nanos {
    jiff::Timestamp::now().as_nanosecond() as Nanos
}

fn describe_range(range: &Range<Nanos>) -> String {
    let [from, to] = [range.start, range.end].map(tailsight_report::number::timestamp);
    format!("from {from} to {to}")
}

fn one_stretch_note(stretch: &Range<Nanos>) -> String {
    format!(
        "the range has too many spans, so only the requests {} were read. Choose others with \
         {} and {}, or raise {}",
        describe_range(stretch),
        Flag::From,
        Flag::To,
        Flag::MaxSpans
    )
}

fn compress(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, 1).expect("memory is all that compression needs")
}

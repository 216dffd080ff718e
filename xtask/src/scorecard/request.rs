//! What a simulation knows of one request: its spans, and where its time truly went.

use clap::ValueEnum;
use serde_json::Value;

/// A stage's part in the service, whatever it is called there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Role {
    /// Time that no span covers.
    Gap,
    Parse,
    Prepare,
    Cache,
    Reads,
    Lookups,
    Innocent,
    Pool,
    Call,
    Queue,
    Model,
    Finish,
    BeforeQueue,
    Prefill,
    Decode,
}

impl Role {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }
}

/// With OTLP's numbers.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SpanKind {
    #[default]
    Internal = 1,
    Server = 2,
    Client = 3,
    Consumer = 5,
}

#[derive(Default)]
pub struct Span {
    pub name: &'static str,
    pub kind: SpanKind,
    /// A place among the request's spans. The first of them is the root, and has no parent.
    pub parent: usize,
    pub start: f64,
    pub end: f64,
    pub attributes: Vec<(&'static str, Value)>,
    pub has_failed: bool,
    pub is_lost: bool,
    /// The service that wrote the span, if not the one under test.
    pub remote_service: Option<&'static str>,
    /// The place, among the requests, of the trace whose root this span links to.
    pub link: Option<usize>,
}

#[derive(Default)]
pub struct Request {
    pub host: usize,
    pub input_tokens: f64,
    /// Whether a fault struck this request itself, and not just one that it waited for.
    pub is_struck: bool,
    /// A trace outside the main endpoint, such as a background job or a batch.
    pub is_aside: bool,
    pub is_unsampled: bool,
    pub trace_state: Option<&'static str>,
    pub spans: Vec<Span>,
    spent: [f64; Role::Decode as usize + 1],
}

impl Span {
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) -> &mut Self {
        self.attributes.push((key, value.into()));
        self
    }
}

impl Request {
    pub fn new(name: &'static str, host: usize, start: f64) -> Self {
        let root = Span { name, kind: SpanKind::Server, start, end: start, ..Span::default() };
        Self { host, spans: vec![root], ..Self::default() }
    }

    pub fn root(&mut self) -> &mut Span {
        &mut self.spans[0]
    }

    /// How far the simulation has taken this request.
    pub fn now(&self) -> f64 {
        self.spans[0].end
    }

    pub fn latency(&self) -> f64 {
        self.now() - self.spans[0].start
    }

    pub fn spent(&self, role: Role) -> f64 {
        self.spent[role as usize]
    }

    /// Moves the request on to `end`, without a span.
    pub fn pass(&mut self, role: Role, end: f64) {
        self.spent[role as usize] += end - self.now();
        self.root().end = end;
    }

    pub fn add(&mut self, span: Span) -> &mut Span {
        self.spans.push(span);
        self.spans.last_mut().expect("just pushed")
    }
}

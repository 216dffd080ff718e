//! Requests built span by span. Times are milliseconds.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Exp1, StandardNormal};
use tailsight_analysis::{Metric, Options, Study};
use tailsight_model::signals::{Counter, Detail, Meaning, Server, Signal};
use tailsight_model::time::MILLISECOND;
use tailsight_model::{
    Nanos, NewSpan, Point, Recording, SeriesKey, SourceId, SpanId, SpanKind, Status, TraceId, Value,
};
use tailsight_report::Group;

/// 2026-01-01T00:00:00Z.
const EPOCH: Nanos = 1_767_225_600_000 * MILLISECOND;

#[derive(Clone)]
pub struct Span {
    pub name: String,
    pub start: f64,
    pub end: f64,
    pub kind: SpanKind,
    pub status: Status,
    /// Service and instance; the parent's if not given.
    pub process: Option<(&'static str, String)>,
    pub attributes: Vec<(String, String)>,
    pub children: Vec<Span>,
}

pub fn span(name: &str, start: f64, end: f64) -> Span {
    Span {
        name: name.to_owned(),
        start,
        end,
        kind: SpanKind::Internal,
        status: Status::Ok,
        process: None,
        attributes: Vec::new(),
        children: Vec::new(),
    }
}

/// A server's span that ends with the last of its children.
pub fn request(start: f64, children: impl IntoIterator<Item = Span>) -> Span {
    let children = Vec::from_iter(children);
    let end = children.iter().map(|it| it.end).fold(start, f64::max);
    Span { kind: SpanKind::Server, children, ..span("POST /predict", start, end) }
}

/// A request whose stages, each with its length, follow one another.
pub fn in_turn(start: f64, stages: &[(&str, f64)]) -> Span {
    let next = |at: &mut f64, &(name, length): &(&str, f64)| {
        *at += length;
        Some(span(name, *at - length, *at))
    };
    request(start, stages.iter().scan(start, next))
}

impl Span {
    pub fn with(mut self, key: &str, value: impl ToString) -> Span {
        self.attributes.push((key.to_owned(), value.to_string()));
        self
    }

    pub fn call(self) -> Span {
        Span { kind: SpanKind::Client, ..self }
    }

    pub fn on(self, service: &'static str, instance: impl ToString) -> Span {
        Span { process: Some((service, instance.to_string())), ..self }
    }

    pub fn edit(mut self, child: usize, change: impl FnOnce(Span) -> Span) -> Span {
        self.children[child] = change(self.children[child].clone());
        self
    }
}

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn chance(&mut self, share: f64) -> bool {
        self.0.random_bool(share)
    }

    /// Log-normal around its median.
    pub fn spread(&mut self, median: f64, sigma: f64) -> f64 {
        let normal: f64 = StandardNormal.sample(&mut self.0);
        median * (sigma * normal).exp()
    }

    pub fn about(&mut self, median: f64) -> f64 {
        self.spread(median, 0.08)
    }

    /// A Poisson process with this mean gap.
    pub fn arrivals(&mut self, count: usize, gap: f64) -> Vec<f64> {
        let next = |at: &mut f64, _| {
            let step: f64 = Exp1.sample(&mut self.0);
            *at += gap * step;
            Some(*at)
        };
        (0..count).scan(0.0, next).collect()
    }
}

/// Workers that serve in the order of arrival.
pub struct Workers(Vec<f64>);

impl Workers {
    pub fn new(count: usize) -> Workers {
        Workers(vec![0.0; count])
    }

    /// When the job starts and ends.
    pub fn serve(&mut self, arrival: f64, work: f64) -> (f64, f64) {
        let free = self.0.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
        let start = arrival.max(*free + 0.02);
        *free = start + work;
        (start, *free)
    }
}

/// Its name, the counter that it is if it is one, and its value at each second.
pub type Series = (&'static str, Option<Counter>, Vec<f64>);

#[derive(Clone, Default)]
pub struct Timeline {
    pub requests: Vec<Span>,
    pub series: Vec<Series>,
    pub slo_ms: Option<f64>,
    pub metric: Metric,
}

impl FromIterator<Span> for Timeline {
    fn from_iter<I: IntoIterator<Item = Span>>(requests: I) -> Timeline {
        Timeline { requests: Vec::from_iter(requests), ..Timeline::default() }
    }
}

fn nanos(ms: f64) -> Nanos {
    (ms * MILLISECOND as f64) as Nanos
}

impl Timeline {
    pub fn study(&self) -> Study {
        let mut recording = Recording::default();
        for (root, trace) in self.requests.iter().zip(1..) {
            add(&mut recording, root, (TraceId(trace), SpanId::NONE), &("api", "api-1".to_owned()));
        }
        for (nth, (name, counter, values)) in self.series.iter().enumerate() {
            let key = SeriesKey { name: recording.strings.intern(name), ..SeriesKey::default() };
            let point = |(&value, second)| Point { time: EPOCH + nanos(1000.0) * second, value };
            recording.series.extend(key, values.iter().zip(0..).map(point));
            recording.series.meanings.extend(counter.map(|counter| {
                let (server, signal) = (&Server::UNDESCRIBED, Signal::Counter(counter));
                (
                    nth,
                    Meaning { server, signal, detail: Detail::None, scale: 1.0, owner: Vec::new() },
                )
            }));
        }
        Study::new(
            recording,
            Options { slo: self.slo_ms.map(nanos), metric: self.metric, ..Options::default() },
        )
        .unwrap()
    }

    /// Of the largest group.
    pub fn diagnose(&self) -> Group {
        tailsight_causes::analyze_requests(&self.study()).groups.swap_remove(0)
    }
}

fn add(
    recording: &mut Recording,
    span: &Span,
    (trace, parent): (TraceId, SpanId),
    process: &(&'static str, String),
) {
    let process = span.process.as_ref().unwrap_or(process);
    let described =
        [("service.name", process.0), ("service.instance.id", &process.1)].map(|(key, text)| {
            (recording.strings.intern(key), Value::Text(recording.strings.intern(text)))
        });
    let described = described[..if process.1.is_empty() { 1 } else { 2 }].to_vec();
    let resource = recording.add_described_resource(SourceId(0), described);
    for (key, text) in &span.attributes {
        let value =
            text.parse().map_or_else(|_| Value::Text(recording.strings.intern(text)), Value::Int);
        recording.add_attribute(key, value);
    }
    let (id, name) =
        (SpanId(recording.spans.len() as u64 + 1), recording.strings.intern(&span.name));
    let [start, end] = [span.start, span.end].map(|ms| Some(EPOCH + nanos(ms)));
    let Span { kind, status, .. } = *span;
    recording.push(&NewSpan {
        trace,
        id,
        parent,
        name,
        resource,
        start,
        end,
        kind,
        status,
        role: None,
    });
    span.children.iter().for_each(|child| add(recording, child, (trace, id), process));
}

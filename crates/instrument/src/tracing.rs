//! Turns the spans of the `tracing` crate into requests and stages.

use std::fmt;

use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::value::shorten;
use crate::{Span, Stage, Tracer, current};

impl Tracer {
    /// A layer for a `tracing` subscriber, which turns the spans that you have into stages.
    pub fn tracing_layer(&self) -> TracingLayer {
        TracingLayer { tracer: self.clone() }
    }
}

/// The layer that [`Tracer::tracing_layer`] makes. It leaves other layers as they are.
///
/// A span of level `INFO` or above that is made inside a request becomes a stage. Outside one, a
/// span with the field `otel.kind = "server"` or `"consumer"` starts a request, under its
/// `traceparent` field if it has one. While a span is entered it is [`current()`](crate::current()).
///
/// Numbers and booleans become tags. Text does only if its field has a dot in its name, so that the
/// arguments which `#[instrument]` records, prompts among them, stay out of the traces. `otel.name`,
/// `otel.kind = "client"` and `otel.status_code = "error"` mean what they do in
/// `tracing-opentelemetry`.
///
/// ```
/// use tracing_subscriber::layer::SubscriberExt;
///
/// # let tracer = tailsight_instrument::Tracer::builder("doc").writer(std::io::sink()).build()?;
/// let subscriber = tracing_subscriber::registry().with(tracer.tracing_layer());
/// tracing::subscriber::with_default(subscriber, || {
///     let _request = tracing::info_span!("embed", otel.kind = "server").entered();
///     let _stage = tracing::info_span!("features", cache.hit = true).entered();
/// });
/// assert_eq!(tracer.stats().requests, 1);
/// # Ok::<(), tailsight_instrument::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a layer does nothing until it is added to a subscriber"]
pub struct TracingLayer {
    tracer: Tracer,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id).filter(|span| *span.metadata().level() <= Level::INFO)
        else {
            return;
        };
        let of_ancestor = || {
            span.scope().skip(1).find_map(|span| span.extensions().get::<Stage>().map(Stage::span))
        };
        // The current span is the nearer: it may be a stage that `tracing` knows nothing of.
        let parent = (attributes.is_contextual().then(current))
            .filter(|parent| parent.trace.is_some())
            .or_else(of_ancestor);
        let stage = match parent {
            Some(parent) => parent.stage(span.name()),
            None => {
                let mut entry = Entry::default();
                attributes.record(&mut entry);
                if !entry.is_request {
                    return;
                }
                self.tracer.request(span.name()).child_of(&entry.traceparent).0
            }
        };
        attributes.record(&mut Tags(&stage));
        // `insert` would panic if the subscriber had two of these layers.
        span.extensions_mut().replace(stage);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        with_stage(id, &context, |stage| values.record(&mut Tags(stage)));
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        with_stage(id, &context, current::enter);
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        with_stage(id, &context, current::exit);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        drop(context.span(&id).and_then(|span| span.extensions_mut().remove::<Stage>()));
    }
}

fn with_stage<S>(id: &Id, context: &Context<'_, S>, work: impl FnOnce(&Span))
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let span = context.span(id).and_then(|span| span.extensions().get::<Stage>().map(Stage::span));
    span.as_ref().map(work);
}

/// The fields that make a span a request.
#[derive(Default)]
struct Entry {
    is_request: bool,
    traceparent: String,
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "otel.kind" => {
                self.is_request =
                    ["server", "consumer"].iter().any(|kind| value.eq_ignore_ascii_case(kind));
            }
            "traceparent" => self.traceparent = value.to_owned(),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if matches!(field.name(), "otel.kind" | "traceparent") {
            self.record_str(field, &format!("{value:?}"));
        }
    }
}

struct Tags<'a>(&'a Span);

impl Visit for Tags<'_> {
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.tag(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.tag(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.tag(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.tag(field.name(), value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        let is = |word: &str| value.eq_ignore_ascii_case(word);
        match field.name() {
            "otel.name" => self.0.edit(|span| span.name = shorten(value.to_owned().into())),
            "otel.kind" => self.0.edit(|span| span.is_call = is("client")),
            "otel.status_code" if is("error") => self.0.fail("error"),
            key if key.contains('.') && !key.starts_with("otel.") => self.0.tag(key, value),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name().contains('.') {
            self.record_str(field, &format!("{value:?}"));
        }
    }
}

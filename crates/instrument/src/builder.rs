//! Sets a tracer up, from the code's settings and the environment's.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::buffer::{Buffer, Keep, Limits};
use crate::environment::{Environment, Variable};
use crate::export::{Exporter, Lines, OnError, Sink};
use crate::sampler::Sampler;
use crate::{Error, Name, Tracer, Value};

const DEFAULT_LIMITS: Limits = Limits {
    capacity: 32_768,
    export_size: 2048,
    delay: Duration::from_millis(500),
    is_prompt: false,
};
/// A signal ends a process without warning, and takes with it what is not yet in the file.
const FILE_DELAY: Duration = Duration::from_millis(10);
const SERVICE_NAME: &str = "service.name";

/// The settings of a [`Tracer`].
///
/// What is not set here comes from OpenTelemetry's usual environment variables. With neither, every
/// request goes to the collector at `http://localhost:4318`. Of [`file`](Builder::file),
/// [`writer`](Builder::writer) and `endpoint`, the last one called counts.
///
/// ```no_run
/// # use std::time::Duration;
/// let tracer = tailsight_instrument::Tracer::builder("embedder")
///     .resource("service.version", "1.4.0")
///     .keep_one_in(20)
///     .keep_slower_than(Duration::from_millis(200))
///     .build()?;
/// # Ok::<(), tailsight_instrument::Error>(())
/// ```
#[must_use = "a builder does nothing until `build`"]
pub struct Builder {
    service: String,
    resource: Vec<(String, Value)>,
    destination: Option<Destination>,
    #[cfg(feature = "http")]
    headers: Vec<(String, String)>,
    one_in: Option<u32>,
    slow_from: Option<Duration>,
    capacity: Option<usize>,
    on_error: OnError,
}

enum Destination {
    File(PathBuf),
    Writer(Box<dyn Write + Send>),
    #[cfg(feature = "http")]
    Endpoint(String),
}

impl Builder {
    pub(crate) fn new(service: String) -> Builder {
        Builder {
            service,
            resource: Vec::new(),
            destination: None,
            #[cfg(feature = "http")]
            headers: Vec::new(),
            one_in: None,
            slow_from: None,
            capacity: None,
            // `eprintln!` would panic if nobody reads.
            on_error: Box::new(|error| drop(writeln!(std::io::stderr(), "tailsight: {error}"))),
        }
    }

    /// Appends OTLP JSON lines to a file, as the collector's file exporter would. The file and its
    /// folder are created if need be.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Builder {
        self.destination = Some(Destination::File(path.into()));
        self
    }

    /// Writes OTLP JSON lines to `writer`, from the export thread.
    pub fn writer(mut self, writer: impl Write + Send + 'static) -> Builder {
        self.destination = Some(Destination::Writer(Box::new(writer)));
        self
    }

    /// Sends OTLP over HTTP to a collector or to `tailsight record`, such as
    /// `http://localhost:4318`. A URL without a path gets `/v1/traces`; any other is used as it is.
    #[cfg(feature = "http")]
    pub fn endpoint(mut self, url: impl Into<String>) -> Builder {
        self.destination = Some(Destination::Endpoint(url.into()));
        self
    }

    /// Sends this header to the collector with every export.
    #[cfg(feature = "http")]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Builder {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets an attribute of the whole process, such as `service.version`.
    pub fn resource(mut self, key: impl Into<String>, value: impl Into<Value>) -> Builder {
        self.resource.push((key.into(), value.into()));
        self
    }

    /// Keeps one in `n` ordinary requests, with the weight `n` so that percentiles stay true.
    /// Failed requests, the first 50 of each name and about the slowest 5% are all kept.
    ///
    /// Tailsight cannot rebuild queues from a sample, so it can name fewer causes. The default is
    /// 1, which keeps everything.
    pub fn keep_one_in(mut self, n: u32) -> Builder {
        self.one_in = Some(n);
        self
    }

    /// When sampling, also keeps every request that takes this long, however many do.
    pub fn keep_slower_than(mut self, latency: Duration) -> Builder {
        self.slow_from = Some(latency);
        self
    }

    /// How many spans may wait for export; 32,768 by default. A request that does not fit is
    /// dropped whole, and [counted](Tracer::stats).
    pub fn buffer_spans(mut self, spans: usize) -> Builder {
        self.capacity = Some(spans);
        self
    }

    /// Calls `report` when spans are lost, from the export thread and at most once a minute. By
    /// default a line goes to standard error.
    pub fn on_error(mut self, report: impl FnMut(&Error) + Send + 'static) -> Builder {
        self.on_error = Box::new(report);
        self
    }

    /// Starts the export thread.
    ///
    /// # Errors
    ///
    /// If a setting or an `OTEL_` variable cannot be used, or the file cannot be opened. A
    /// collector that is down is no error.
    pub fn build(mut self) -> Result<Tracer, Error> {
        let environment = &Environment::of_process();
        let keep = self.keep(environment)?;
        if matches!(keep, Keep::Nothing) {
            return Ok(Tracer::new(Arc::new(Buffer::new(DEFAULT_LIMITS, keep))));
        }
        let buffer = Arc::new(Buffer::new(self.limits(environment)?, keep));
        let resource = self.whole_resource(environment)?;
        let sink = self.sink(environment)?;
        Exporter::new(buffer.clone(), sink, resource, self.on_error).spawn()?;
        Ok(Tracer::new(buffer))
    }

    fn keep(&self, environment: &Environment) -> Result<Keep, Error> {
        let one_in = match self.one_in {
            Some(0) => return Err(Error::new("keep_one_in needs 1 or more; 20 keeps 5%")),
            _ if environment.is_switched_off(self.destination.is_some()) => None,
            None => environment.keep_one_in()?,
            stated => stated,
        };
        Ok(match one_in {
            None => Keep::Nothing,
            Some(1) => Keep::All,
            Some(one_in) => Keep::Some(Sampler::new(one_in, self.slow_from)),
        })
    }

    fn limits(&self, environment: &Environment) -> Result<Limits, Error> {
        let count = |name, default| environment.get(name).map_or(Ok(default), Variable::count);
        let is_prompt = matches!(self.destination, Some(Destination::File(_)));
        let delay = if is_prompt { FILE_DELAY } else { DEFAULT_LIMITS.delay };
        Ok(Limits {
            is_prompt,
            capacity: match self.capacity {
                Some(0) => return Err(Error::new("buffer_spans needs 1 or more")),
                Some(spans) => spans,
                None => count("OTEL_BSP_MAX_QUEUE_SIZE", DEFAULT_LIMITS.capacity)?,
            },
            export_size: count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", DEFAULT_LIMITS.export_size)?,
            delay: (environment.get("OTEL_BSP_SCHEDULE_DELAY"))
                .map_or(Ok(delay), Variable::millis)?,
        })
    }

    /// Later entries replace earlier ones.
    fn whole_resource(&self, environment: &Environment) -> Result<Vec<(Name, Value)>, Error> {
        let host = environment.host_name();
        // Queues and batch ids belong to one process, and a host may run several.
        let instance = format!("{}:{}", host.as_deref().unwrap_or("pid"), std::process::id());
        let own = [
            (SERVICE_NAME, Some("unknown_service")),
            ("service.instance.id", Some(&instance)),
            ("host.name", host.as_deref()),
            ("telemetry.sdk.name", Some("tailsight")),
            ("telemetry.sdk.language", Some("rust")),
            ("telemetry.sdk.version", Some(env!("CARGO_PKG_VERSION"))),
        ];
        let mut resource: BTreeMap<Name, Value> =
            own.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect();
        if let Some(attributes) = environment.get("OTEL_RESOURCE_ATTRIBUTES") {
            let pairs = attributes.pairs()?.into_iter();
            resource.extend(pairs.map(|(key, value)| (key.into(), value.into())));
        }
        let stated = Some(self.service.as_str()).filter(|name| !name.is_empty());
        if let Some(name) = stated.or(environment.get("OTEL_SERVICE_NAME").map(|it| it.value)) {
            resource.insert(SERVICE_NAME.into(), name.into());
        }
        resource.extend(self.resource.iter().cloned().map(|(key, value)| (key.into(), value)));
        Ok(resource.into_iter().collect())
    }

    fn sink(&mut self, environment: &Environment) -> Result<Box<dyn Sink>, Error> {
        let exporter = environment.get("OTEL_TRACES_EXPORTER");
        Ok(match (self.destination.take(), exporter) {
            (Some(Destination::File(path)), _) => Box::new(Lines::open(&path)?),
            (Some(Destination::Writer(writer)), _) => Box::new(Lines::new(writer, "the writer")),
            #[cfg(feature = "http")]
            (Some(Destination::Endpoint(url)), _) => self.collector(Some(&url), environment)?,
            (None, Some(exporter)) if exporter.is("console") => {
                Box::new(Lines::new(Box::new(std::io::stdout()), "standard output"))
            }
            (None, Some(exporter))
                if !exporter
                    .value
                    .split(',')
                    .any(|name| name.trim().eq_ignore_ascii_case("otlp")) =>
            {
                return Err(exporter.refuse("otlp, console or none"));
            }
            (None, _) => self.collector(None, environment)?,
        })
    }

    #[cfg(feature = "http")]
    fn collector(&self, url: Option<&str>, env: &Environment) -> Result<Box<dyn Sink>, Error> {
        Ok(Box::new(crate::export::Collector::new(url, &self.headers, env)?))
    }

    #[cfg(not(feature = "http"))]
    fn collector(&self, _: Option<&str>, _: &Environment) -> Result<Box<dyn Sink>, Error> {
        Err(Error::new("the spans have nowhere to go: name a file, or turn on the feature `http`"))
    }
}

/// The destination and the headers are left out: they may hold secrets.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("service", &self.service).finish_non_exhaustive()
    }
}

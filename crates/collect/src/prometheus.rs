//! Fetches raw samples from a Prometheus server.
//!
//! `query_range` would repeat or skip samples to fit its step, and stops at 11,000 of them. An
//! instant query for `selector[window]` returns each sample once, with its true time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tailsight_formats::{MetricUse, metric_use};
use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_net::{Endpoint, Error};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// Just over Prometheus's own limit, so that its explanation arrives.
const QUERY_TIMEOUT: Duration = Duration::from_secs(125);
const LONGEST_WINDOW: Nanos = 3600 * SECOND;
const MAX_TOTAL_MIB: usize = 2048;

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Labelled>,
}

#[derive(Deserialize)]
struct Labelled {
    metric: BTreeMap<String, String>,
}

#[derive(Default)]
pub(crate) struct Samples {
    /// As the server sent them.
    pub replies: Vec<Vec<u8>>,
    /// The server's own, such as that a store did not answer.
    pub warnings: BTreeSet<String>,
    label_values: BTreeMap<String, BTreeSet<String>>,
}

/// Whether the address is the root of Prometheus's API, which Thanos, Mimir and others share.
pub(crate) async fn is_server(server: &Endpoint) -> Result<bool, Error> {
    match server.get("api/v1/query", &[("query", "1")], "application/json", PROBE_TIMEOUT).await {
        Ok(reply) => Ok(parse::<IgnoredAny>(server, &reply).is_ok()),
        Err(Error::Refused { status, .. }) if matches!(status.as_u16(), 400 | 404 | 405) => {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

pub(crate) async fn fetch(server: &Endpoint, range: Range<Nanos>) -> Result<Samples, Error> {
    let (start, end) = (seconds(range.start), seconds(range.end));
    let query = [("start", start.as_str()), ("end", end.as_str())];
    let path = "api/v1/label/__name__/values";
    let reply = server.get(path, &query, "application/json", QUERY_TIMEOUT).await?;
    let names = parse::<Vec<String>>(server, &reply)?;

    let mut by_use = BTreeMap::<_, Vec<_>>::new();
    for name in &names.data {
        if let Some(usage) = metric_use(name) {
            by_use.entry(usage).or_default().push(name);
        }
    }
    let mut samples =
        Samples { warnings: names.warnings.into_iter().collect(), ..Samples::default() };
    // `Always` comes first, and so finds the label values that narrow the others.
    for (usage, names) in by_use {
        let mut matchers = vec![one_of("__name__", names)];
        if let MetricUse::Beside { label } = usage {
            let Some(values) = samples.label_values.get(label) else { continue };
            matchers.push(one_of(label, values));
        }
        samples.add(server, &format!("{{{}}}", matchers.join(",")), range.clone()).await?;
    }
    if samples.replies.is_empty() {
        return Err(server.unexpected(
            "has no metrics of an inference server or a GPU in that time range. Check the range, \
             and that it scrapes the service",
        ));
    }
    Ok(samples)
}

impl Samples {
    /// Takes the range in windows, and halves them for as long as the server finds them too much.
    async fn add(
        &mut self,
        server: &Endpoint,
        selector: &str,
        range: Range<Nanos>,
    ) -> Result<(), Error> {
        let (mut start, mut window) = (range.start, LONGEST_WINDOW);
        while start < range.end {
            let end = range.end.min(start + window);
            // Version 3 leaves out a window's first instant. A sample that comes twice is read once.
            let query = format!("{selector}[{}ms]", (end - start) / MILLISECOND + 2);
            let form = [("query", query), ("time", seconds(end))];
            match server.post_form("api/v1/query", &form, QUERY_TIMEOUT).await {
                Ok(reply) => {
                    self.keep(server, reply)?;
                    start = end;
                }
                Err(error) if is_too_much(&error) && end - start > SECOND => {
                    window = (end - start) / 2
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn keep(&mut self, server: &Endpoint, reply: Vec<u8>) -> Result<(), Error> {
        let Envelope { data: Matrix { result }, warnings } = parse(server, &reply)?;
        self.warnings.extend(warnings);
        if !result.is_empty() {
            self.replies.push(reply);
        }
        for (label, value) in result.into_iter().flat_map(|series| series.metric) {
            self.label_values.entry(label).or_default().insert(value);
        }
        if self.replies.iter().map(Vec::len).sum::<usize>() > MAX_TOTAL_MIB << 20 {
            let message =
                format!("has over {MAX_TOTAL_MIB} MiB of samples in that time. Ask for less");
            return Err(server.unexpected(message));
        }
        Ok(())
    }
}

/// Prometheus answers 422 to a query that loads too many samples, and 503 to one that times out.
fn is_too_much(error: &Error) -> bool {
    match error {
        Error::Refused { status, .. } => matches!(status.as_u16(), 422 | 503 | 504),
        error => matches!(error, Error::TooLarge { .. }),
    }
}

fn parse<T: DeserializeOwned>(server: &Endpoint, body: &[u8]) -> Result<Envelope<T>, Error> {
    let message = "did not answer as Prometheus does. Give the address that /api/v1 is under";
    serde_json::from_slice(body).map_err(|_| server.unexpected(message))
}

/// A matcher for exactly these values.
fn one_of<'a>(label: &str, values: impl IntoIterator<Item = &'a String>) -> String {
    let literal = |value: &String| {
        let is_special = |c: char| r"\.+*?()|[]{}^$".contains(c);
        value.chars().flat_map(|c| is_special(c).then_some('\\').into_iter().chain([c])).collect()
    };
    let pattern = values.into_iter().map(literal).collect::<Vec<String>>().join("|");
    // PromQL reads JSON's escapes.
    format!("{label}=~{}", serde_json::Value::from(pattern))
}

fn seconds(time: Nanos) -> String {
    format!("{}.{:03}", time / SECOND, time % SECOND / MILLISECOND)
}

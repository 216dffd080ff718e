//! OTLP over HTTP. Secrets stay in this file: messages name only the collector's host and port.

use std::io::Write;
use std::net::IpAddr;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::Agent;

use super::reply::rejected_spans;
use super::wire::Export;
use super::{Failure, Sink, json, protobuf};
use crate::Error;
use crate::environment::{Environment, Variable};

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const TRACES_PATH: &str = "/v1/traces";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RETRY_AFTER_SECONDS: u64 = 30;
const MAX_REPLY_BYTES: u64 = 64 * 1024;
const URL_FORM: &str = "a URL such as http://localhost:4318";

pub(crate) struct Collector {
    agent: Agent,
    url: Uri,
    headers: HeaderMap,
    is_json: bool,
    is_gzip: bool,
}

impl Collector {
    pub(crate) fn new(
        endpoint: Option<&str>,
        headers: &[(String, String)],
        environment: &Environment,
    ) -> Result<Collector, Error> {
        let url = url(endpoint, environment)?;
        let is_json = match environment.otlp("PROTOCOL") {
            Some(protocol) if protocol.is("http/json") => true,
            // With an endpoint in the code, another protocol is meant for another exporter.
            Some(protocol) if !protocol.is("http/protobuf") && endpoint.is_none() => {
                return Err(protocol.refuse("http/protobuf, with the collector's HTTP port (4318)"));
            }
            _ => false,
        };
        let is_gzip = match environment.otlp("COMPRESSION") {
            Some(kind) if !kind.is("gzip") && !kind.is("none") => {
                return Err(kind.refuse("gzip or none"));
            }
            kind => kind.is_some_and(|kind| kind.is("gzip")),
        };
        let mut headers = all_headers(headers, environment)?;
        let content_type = if is_json { "application/json" } else { "application/x-protobuf" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if is_gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(Collector { agent: agent(&url, environment)?, url, headers, is_json, is_gzip })
    }

    fn failure(&self, what: String, retry_after: Option<Duration>) -> Failure {
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        let address = authority.rsplit('@').next().unwrap_or("");
        let error = Error::new(format!("the collector at {address} {what}"));
        Failure { retry_after, ..Failure::of_all(error) }
    }
}

impl Sink for Collector {
    fn encode(&self, export: &Export, body: &mut Vec<u8>) {
        match self.is_json {
            true => json::encode(export, body),
            false => protobuf::encode(export, body),
        }
        if self.is_gzip {
            let plain = std::mem::take(body);
            let mut encoder = GzEncoder::new(body, Compression::fast());
            // Writing to a vector cannot fail.
            let _ = encoder.write_all(&plain).and_then(|()| encoder.try_finish());
        }
    }

    fn send(&mut self, body: &[u8]) -> Result<(), Failure> {
        let post = self.agent.post(&self.url);
        let post = self.headers.iter().fold(post, |post, (name, value)| post.header(name, value));
        let mut reply = post.send(body).map_err(|error| {
            let reason = match error {
                // These repeat the URL.
                ureq::Error::BadUri(_) | ureq::Error::Http(_) => "bad URL".to_owned(),
                error => error.to_string(),
            };
            let what = format!("cannot be reached ({reason}). Is it running, with OTLP over HTTP?");
            self.failure(what, Some(Duration::ZERO))
        })?;
        // A connection is used again only once its reply has been read.
        let answer = reply.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec();
        let rejected = rejected_spans(&answer.unwrap_or_default());
        let asked = (reply.headers().get(RETRY_AFTER))
            .and_then(|seconds| seconds.to_str().ok()?.parse::<u64>().ok())
            .map_or(0, |seconds| seconds.min(MAX_RETRY_AFTER_SECONDS));
        let (remedy, retry_after) = match reply.status().as_u16() {
            200..300 if rejected == 0 => return Ok(()),
            200..300 => {
                let failure =
                    self.failure(format!("rejected {rejected} of them. See its log"), None);
                return Err(Failure { rejected_spans: Some(rejected), ..failure });
            }
            429 | 502..=504 => ("It is overloaded or starting", Some(Duration::from_secs(asked))),
            401 | 403 => ("Check OTEL_EXPORTER_OTLP_HEADERS", None),
            413 => ("Lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE", None),
            300..=399 | 404 | 405 => ("Check the endpoint's URL", None),
            _ => ("See its log", None),
        };
        Err(self.failure(format!("answered {}. {remedy}", reply.status()), retry_after))
    }
}

fn url(endpoint: Option<&str>, environment: &Environment) -> Result<Uri, Error> {
    match (endpoint, environment.otlp("ENDPOINT")) {
        (None, Some(variable)) => {
            // The variable for traces alone holds the whole URL.
            let is_whole = variable.name.contains("_TRACES_");
            parse_url(variable.value, is_whole).ok_or_else(|| variable.refuse(URL_FORM))
        }
        _ => {
            let url = endpoint.unwrap_or(DEFAULT_ENDPOINT).trim();
            let has_path = url.parse().is_ok_and(|url: Uri| url.path() != "/");
            parse_url(url, has_path)
                .ok_or_else(|| Error::new(format!("the endpoint must be {URL_FORM}")))
        }
    }
}

fn parse_url(text: &str, is_whole: bool) -> Option<Uri> {
    let (base, query) = text.split_at(text.find('?').unwrap_or(text.len()));
    let base = base.trim_end_matches('/').trim_end_matches(TRACES_PATH);
    let url = if is_whole { text.parse() } else { format!("{base}{TRACES_PATH}{query}").parse() };
    url.ok().filter(|url: &Uri| {
        let address = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        // Anything else after the host is a port that is no number.
        let is_address = url.port().is_some() || address == url.host();
        matches!(url.scheme_str(), Some("http" | "https")) && is_address && url.host() != Some("")
    })
}

fn all_headers(own: &[(String, String)], environment: &Environment) -> Result<HeaderMap, Error> {
    let parse = |pairs: &[(String, String)]| -> Option<HeaderMap> {
        let parse_one = |(name, value): &(String, String)| {
            let mut value = HeaderValue::from_str(value).ok()?;
            value.set_sensitive(true);
            Some((name.parse::<HeaderName>().ok()?, value))
        };
        pairs.iter().map(parse_one).collect()
    };
    let mut headers = HeaderMap::new();
    if let Some(variable) = environment.otlp("HEADERS") {
        headers = parse(&variable.pairs()?).ok_or_else(|| variable.refuse("valid HTTP headers"))?;
    }
    let invalid = "a header for the collector is not valid HTTP: look for a space in its name, or a line break";
    headers.extend(parse(own).ok_or_else(|| Error::new(invalid))?);
    Ok(headers)
}

fn agent(url: &Uri, environment: &Environment) -> Result<Agent, Error> {
    let timeout = environment.otlp("TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT), Variable::millis)?;
    let mut config = Agent::config_builder()
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
        .timeout_global(Some(timeout))
        .http_status_as_error(false)
        // A redirect would take the headers to another host.
        .max_redirects(0);
    let host = url.host().unwrap_or("").trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        config = config.proxy(None);
    }
    match url.scheme_str() {
        #[cfg(feature = "https")]
        Some("https") => Ok(config.tls_config(super::tls::config(environment)?).build().into()),
        Some("http") => Ok(config.build().into()),
        _ => Err(Error::new("an https endpoint needs tailsight-instrument's feature `https`")),
    }
}

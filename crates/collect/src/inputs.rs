//! Turns the URLs among a command's inputs into what the readers take.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::try_join_all;
use tailsight_formats::InMemory;
use tailsight_model::Nanos;
use tailsight_net::{Endpoint, Error, distinct};
use tailsight_report::Flag;
use tokio::time::{Instant, sleep_until};

use crate::scraper::scrape;
use crate::{Observer, prometheus};

/// Enough to show a gauge's range, and to bear a failed scrape or two.
const LIVE_INTERVALS: u32 = 5;
/// A Tailsight server answers one large question at a time.
const SERVER_TIMEOUT: Duration = Duration::from_secs(120);
const JSON: &str = "application/json";

pub struct Times {
    /// How long a live page is watched.
    pub live: Duration,
    /// What to ask a Prometheus server for, on the wall clock.
    pub stored: Option<Range<Nanos>>,
    /// What to ask a Tailsight server for. It may be open at either end.
    pub served: Range<Nanos>,
}

pub enum Fetched {
    Files(Vec<InMemory>),
    /// A Tailsight server's reply, named after the server.
    Extract(InMemory),
}

/// Each URL is a live metrics page, or a Prometheus or Tailsight server. All are read at once.
pub async fn fetch(
    urls: Vec<Endpoint>,
    times: &Times,
    observer: &dyn Observer,
) -> Result<Vec<Fetched>, Error> {
    let urls = distinct(urls);
    let fetch_one = async |(idx, url): (usize, &Endpoint)| {
        // URLs that differ only in their query, which is never shown, are different servers.
        let name = match urls[..idx].iter().filter(|other| other.name() == url.name()).count() {
            0 => url.name().to_owned(),
            namesakes => format!("{}#{}", url.name(), namesakes + 1),
        };
        let is_page = url.name().ends_with("/metrics");
        let files = if !is_page && prometheus::is_server(url).await? {
            stored(url, times.stored.clone(), observer).await?
        } else if !is_page && is_tailsight(url).await {
            let bytes = extract(url, &times.served).await?;
            return Ok(Fetched::Extract(InMemory { name, bytes }));
        } else {
            live(url, times.live, observer).await?
        };
        let named = move |(file, bytes)| InMemory { name: format!("{name}/{file}"), bytes };
        Ok(Fetched::Files(files.into_iter().map(named).collect()))
    };
    try_join_all(urls.iter().enumerate().map(fetch_one)).await
}

async fn is_tailsight(server: &Endpoint) -> bool {
    let reply = server.get("api/v1/status", &[], JSON, SERVER_TIMEOUT).await.unwrap_or_default();
    let status: serde_json::Value = serde_json::from_slice(&reply).unwrap_or_default();
    status["tailsight"].is_string()
}

async fn extract(server: &Endpoint, range: &Range<Nanos>) -> Result<Vec<u8>, Error> {
    let [from, to] = [range.start, range.end].map(|time| time.to_string());
    let query = [("from_ns", from.as_str()), ("to_ns", to.as_str())];
    server.get("api/v1/extract", &query, JSON, SERVER_TIMEOUT).await
}

type Files = Vec<(String, Vec<u8>)>;

async fn stored(
    server: &Endpoint,
    range: Option<Range<Nanos>>,
    observer: &dyn Observer,
) -> Result<Files, Error> {
    let range = range.filter(|range| !range.is_empty()).ok_or_else(|| {
        let [since, from, to] = [Flag::Since, Flag::From, Flag::To];
        server.unexpected(format!(
            "is a Prometheus server, which needs a time range in the past. Give {since} 1h, or \
             {from} and {to} with dates",
        ))
    })?;
    observer.note(&format!("Fetching samples from {}.", server.name()));
    let samples = prometheus::fetch(server, range).await?;
    for warning in samples.warnings {
        observer.warn(&format!("{} may have left samples out. It says: {warning}", server.name()));
    }
    Ok((1..).map(|nth| format!("query-{nth}.json")).zip(samples.replies).collect())
}

async fn live(
    target: &Endpoint,
    period: Duration,
    observer: &dyn Observer,
) -> Result<Files, Error> {
    let start = Instant::now();
    let mut scrapes = vec![scrape(target).await?];
    observer.note(&format!("Watching {} for {period:?}.", target.name()));
    let mut failure = None;
    for nth in 1..=LIVE_INTERVALS {
        sleep_until(start + period * nth / LIVE_INTERVALS).await;
        let is_overdue = start.elapsed() >= period;
        match scrape(target).await {
            Ok(scrape) => scrapes.push(scrape),
            Err(error) => failure = Some(error),
        }
        if is_overdue {
            break;
        }
    }
    if let Some(error) = failure {
        observer.warn(&format!("{error}. The scrapes that it answered are used"));
    }
    Ok(scrapes.into_iter().map(|scrape| (scrape.file_name(), scrape.text)).collect())
}

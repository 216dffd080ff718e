//! Reads a `/metrics` page, once or at an interval.

use std::borrow::Cow;
use std::time::Duration;

use tailsight_formats::withhold_labels;
use tailsight_model::Nanos;
use tailsight_model::time::MILLISECOND;
use tailsight_net::{Endpoint, Error};
use tokio::time::MissedTickBehavior;

use crate::host;

/// Prometheus's own default.
const TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT: &str = "text/plain;version=0.0.4,application/openmetrics-text;q=0.5,*/*;q=0.1";

pub struct Scrape {
    /// When the page was asked for, on the wall clock.
    pub time: Nanos,
    pub text: Vec<u8>,
}

impl Scrape {
    /// A page holds no time of its own, so readers take it from this name.
    pub fn file_name(&self) -> String {
        format!("{}.prom", self.time / MILLISECOND)
    }

    pub fn text_to_keep(&self, keeps_content: bool) -> Cow<'_, [u8]> {
        if keeps_content { Cow::from(&self.text) } else { withhold_labels(&self.text).into() }
    }
}

pub async fn scrape(target: &Endpoint) -> Result<Scrape, Error> {
    let time = host::now();
    let text = target.get("", &[], ACCEPT, TIMEOUT).await?;
    if text.trim_ascii_start().starts_with(b"<") {
        return Err(target.unexpected(
            "answered with a web page, not with metrics. Check that the path is /metrics, and \
             that it needs no login",
        ));
    }
    Ok(Scrape { time, text })
}

/// Scrapes from one interval on, until the future is dropped. A failure does not end it.
pub async fn keep_scraping(
    target: &Endpoint,
    interval: Duration,
    mut take: impl FnMut(Result<Scrape, Error>),
) {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + interval, interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        take(scrape(target).await);
    }
}

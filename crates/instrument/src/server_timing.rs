//! The `Server-Timing` header.

use std::time::{Duration, Instant};

use crate::trace::{ROOT, SpanData};

/// Proxies refuse a reply whose headers exceed a few kilobytes.
const MAX_ENTRIES: usize = 24;
const MAX_NAME_CHARS: usize = 48;

struct Entry<'a> {
    name: &'a str,
    time: Duration,
    counted_until: Instant,
}

/// In order of start. Stages of one name are one entry, as long as their union.
pub(crate) fn header(spans: &[SpanData], now: Instant) -> Option<String> {
    let request = spans.first()?;
    let mut stages: Vec<_> = spans.iter().filter(|span| span.parent == Some(ROOT)).collect();
    stages.sort_by_key(|stage| stage.start);
    let mut entries: Vec<Entry> = Vec::new();
    for stage in stages {
        let end = stage.end.unwrap_or(now);
        if let Some(entry) = entries.iter_mut().find(|entry| entry.name == stage.name) {
            entry.time += end - stage.start.max(entry.counted_until);
            entry.counted_until = entry.counted_until.max(end);
        } else if entries.len() < MAX_ENTRIES {
            entries.push(Entry { name: &stage.name, time: end - stage.start, counted_until: end });
        }
    }
    let total = ("total", request.end.unwrap_or(now) - request.start);
    let times = entries.iter().map(|entry| (entry.name, entry.time)).chain([total]);
    let entry = |(name, time): (&str, Duration)| {
        format!("{};dur={:.3}", token(name), time.as_secs_f64() * 1e3)
    };
    Some(times.map(entry).collect::<Vec<_>>().join(", "))
}

fn token(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' };
    if name.is_empty() { "_".into() } else { name.chars().take(MAX_NAME_CHARS).map(safe).collect() }
}

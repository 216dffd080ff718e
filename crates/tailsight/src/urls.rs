//! URLs among a command's inputs.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tailsight_analysis::Instant;
use tailsight_collect::Endpoint;
use tailsight_collect::inputs::{self, Times};
use tailsight_formats::InMemory;
use tailsight_model::Nanos;

use crate::arguments::InputArgs;
use crate::console::Console;
use crate::network;

/// The inputs that are paths, and what the others hold.
pub fn fetch(
    input: &InputArgs,
    from: Option<Instant>,
    to: Option<Instant>,
    traces: &mut crate::remote::Traces,
) -> Result<(Vec<PathBuf>, Vec<InMemory>)> {
    let (urls, paths): (Vec<_>, Vec<_>) = input.inputs.iter().cloned().partition(|it| is_url(it));
    let urls: Vec<_> = urls.iter().map(|url| url.to_string_lossy()).collect();
    let endpoints = input.access.input_endpoints(&urls)?;
    let endpoints = traces.fetch(endpoints, wall_range(from, to, tailsight_collect::now()))?;
    if endpoints.is_empty() {
        return Ok((paths, Vec::new()));
    }
    let stored = wall_range(from, to, tailsight_collect::now());
    let (times, console) = (Times { live: input.duration, stored }, Console::new());
    let fetched =
        network::block_on(async { Ok(inputs::fetch(endpoints, &times, &console).await?) });
    Ok((paths, fetched?))
}

/// The words of a command line, with their secrets left out.
pub fn without_secrets(words: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut follows_header = false;
    let shown = |word: String| {
        if std::mem::replace(&mut follows_header, word == "--header") {
            "...".to_owned()
        } else if word.starts_with("--header=") {
            "--header=...".to_owned()
        } else {
            Endpoint::name_of(&word).unwrap_or(word)
        }
    };
    words.into_iter().map(shown).collect()
}

fn is_url(input: &Path) -> bool {
    let text = input.to_string_lossy();
    // `user:password@host` lacks only its scheme, and must not be quoted as a missing file.
    let has_password = text.split_once('@').is_some_and(|(user, _)| user.contains(':'));
    Endpoint::is_url(&text) || (has_password && !input.exists())
}

/// An offset in `to` counts from the data, and so is left to the analysis.
fn wall_range(from: Option<Instant>, to: Option<Instant>, now: Nanos) -> Option<Range<Nanos>> {
    let start = match from? {
        Instant::Wall(time) => time,
        Instant::BeforeLast(length) => now.saturating_sub(length),
        Instant::AfterFirst(_) => return None,
    };
    let end = if let Some(Instant::Wall(time)) = to { time.min(now) } else { now };
    Some(start.max(0)..end)
}

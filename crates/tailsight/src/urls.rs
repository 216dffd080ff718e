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
) -> Result<(Vec<PathBuf>, Vec<InMemory>)> {
    let (urls, paths): (Vec<_>, Vec<_>) = input.inputs.iter().cloned().partition(|it| is_url(it));
    let urls: Vec<_> = urls.iter().map(|url| url.to_string_lossy()).collect();
    let endpoints = input.access.endpoints(&urls)?;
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
    /// A body may hold a key as well as a header may.
    const SECRET_FLAGS: [&str; 3] = ["--header", "--body", "--extra"];
    let mut follows_flag = false;
    let shown = |word: String| {
        let flag = word.split('=').next().filter(|flag| SECRET_FLAGS.contains(flag));
        if std::mem::replace(&mut follows_flag, flag == Some(&word)) {
            return "...".to_owned();
        }
        match (flag, word.split_once('=')) {
            (Some(flag), Some(_)) => format!("{flag}=..."),
            (None, Some((flag, value))) if flag.starts_with("--") => {
                public_url(value).map_or_else(|| word.clone(), |url| format!("{flag}={url}"))
            }
            _ => public_url(&word).unwrap_or(word),
        }
    };
    words.into_iter().map(shown).collect()
}

fn public_url(text: &str) -> Option<String> {
    match text.split_at_checked(4) {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("grpc") => {
            Endpoint::name_of(&format!("http{rest}")).map(|name| name.replacen("http", "grpc", 1))
        }
        _ => Endpoint::name_of(text),
    }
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

//! URLs and stores among a command's inputs.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tailsight_analysis::{Instant, Options};
use tailsight_collect::Observer;
use tailsight_collect::inputs::{self, Fetched, Times};
use tailsight_formats::InMemory;
use tailsight_model::Nanos;

use crate::stores::Extracts;
use crate::{Inputs, block_on};

/// The inputs that are files, and what the others hold. For a store, the last stretch ends now, so
/// that a service which has fallen silent is not judged by its last requests.
pub fn fetch(
    input: &Inputs,
    options: &mut Options,
    traces: &mut crate::remote::TraceStores,
    observer: &dyn Observer,
) -> Result<(Vec<PathBuf>, Vec<InMemory>, Extracts)> {
    let (urls, mut paths): (Vec<_>, Vec<_>) =
        input.paths.iter().cloned().partition(|it| is_url(it));
    let urls: Vec<_> = urls.iter().map(|url| url.to_string_lossy()).collect();
    let endpoints = input.credentials.input_endpoints(&urls)?;
    let Options { from, to, .. } = *options;
    let stored = wall_range(from, to, tailsight_collect::now());
    let endpoints = traces.fetch(endpoints, stored.clone())?;
    let end = if let Some(Instant::Wall(time)) = to { time } else { Nanos::MAX };
    let served = stored.as_ref().map_or(0, |range| range.start)..end;
    let (mut files, mut extracts) = (Vec::new(), Extracts::read(&mut paths, served.clone())?);
    if !endpoints.is_empty() {
        let times = Times { live: input.watch, stored: stored.clone(), served };
        let fetch = async { Ok(inputs::fetch(endpoints, &times, observer).await?) };
        for fetched in block_on(fetch)? {
            match fetched {
                Fetched::Files(more) => files.extend(more),
                Fetched::Extract(reply) => extracts.add_reply(reply)?,
            }
        }
    }
    if let Some(range) = stored.filter(|_| !extracts.is_empty()) {
        options.from = Some(Instant::Wall(range.start));
    }
    files.extend(extracts.take_inputs()?);
    Ok((paths, files, extracts))
}

fn is_url(input: &Path) -> bool {
    let text = input.to_string_lossy();
    // `user:password@host` lacks only its scheme, and must not be quoted as a missing file.
    let has_password = text.split_once('@').is_some_and(|(user, _)| user.contains(':'));
    tailsight_net::is_url(&text) || (has_password && !input.exists())
}

/// An offset in `to` counts from the data, and so is left to the analysis.
pub fn wall_range(from: Option<Instant>, to: Option<Instant>, now: Nanos) -> Option<Range<Nanos>> {
    let start = match from? {
        Instant::Wall(time) => time,
        Instant::BeforeLast(length) => now.saturating_sub(length),
        Instant::AfterFirst(_) => return None,
    };
    let end = if let Some(Instant::Wall(time)) = to { time.min(now) } else { now };
    Some(start.max(0)..end)
}

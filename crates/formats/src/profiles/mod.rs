//! Readers of profilers' output.
//!
//! A profile often holds its process's whole environment. So each reader takes only the keys or
//! tables that it lists, and no message quotes the file.

pub(crate) mod nsight;
pub(crate) mod trace_events;

use std::sync::Arc;

use tailsight_model::profile::Profile;
use tailsight_model::time::{MAX_DURATION, MAX_INSTANT};
use tailsight_model::{Nanos, Recording};

use crate::ReadError;
use crate::input::Input;

/// Its start and end, if it has both and they are possible.
fn times(start: Option<Nanos>, length: Option<Nanos>) -> Option<(Nanos, Nanos)> {
    let start = start.filter(|it| (-MAX_INSTANT..=MAX_INSTANT).contains(it))?;
    Some((start, start + length.filter(|it| (0..=MAX_DURATION).contains(it))?))
}

/// Moves its times onto the wall clock, unless `origin` cannot be their zero.
fn set_origin(profile: &mut Profile, origin: Nanos) {
    /// In 2001. Any clock that counts from a start or a boot reads less.
    const EARLIEST: Nanos = 1_000_000_000_000_000_000;
    let is_date = |start: Nanos| (EARLIEST..=MAX_INSTANT).contains(&origin.saturating_add(start));
    profile.has_wall_clock = profile.host.iter().all(|it| is_date(it.start))
        && profile.work.iter().all(|it| is_date(it.start));
    if profile.has_wall_clock {
        let host = profile.host.iter_mut().flat_map(|it| [&mut it.start, &mut it.end]);
        let work = profile.work.iter_mut().flat_map(|it| [&mut it.start, &mut it.end]);
        host.chain(work).for_each(|time| *time += origin);
    }
}

/// Adds those that hold anything. `remedy` is for a file in which none does.
fn keep(
    input: &Input,
    profiles: impl IntoIterator<Item = Profile>,
    remedy: &str,
    recording: &mut Recording,
) -> Result<(), ReadError> {
    let n_before = recording.profiles.len();
    let used = profiles.into_iter().filter(|it| !it.host.is_empty() || !it.work.is_empty());
    recording.profiles.extend(used.map(|it| Arc::new(Profile { file: input.name.clone(), ..it })));
    match recording.profiles.len() > n_before {
        true => Ok(()),
        false => Err(input.unusable(format!("it holds no operators and no device work. {remedy}"))),
    }
}

//! The manifest of a folder that `record` wrote. docs/stored-formats.md describes it for users.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailsight_model::{Anchor, Nanos, Recording, SavedAnchor};

use crate::format::Format;
use crate::input::Input;
use crate::json::has_key;
use crate::{ReadError, ReadOptions};

/// Raise the version only for a change that an older reader would misread; new keys are ignored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of the folder's format.
    pub tailsight_recording: u64,
    pub first: ClockReading,
    /// Renewed as the recording goes on, so that it is nearly right after a kill.
    pub last: ClockReading,
    #[serde(default)]
    pub host: Option<String>,
    /// The address of each scrape target, by the name of its folder.
    #[serde(default)]
    pub targets: BTreeMap<String, String>,
    /// The trace settings of each Triton whose rate is raised, until they are put back.
    #[serde(default)]
    pub triton_settings_to_restore: BTreeMap<String, serde_json::Value>,
}

impl Manifest {
    pub const VERSION: u64 = 1;
}

/// Both clocks at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClockReading {
    pub wall_ns: Nanos,
    /// `CLOCK_MONOTONIC`, where the system has it.
    pub monotonic_ns: Option<Nanos>,
}

pub(crate) const FORMAT: Format = Format {
    name: "recording manifest",
    recognises: |head| head.starts_with(b"{") && has_key(head, VERSION_KEY),
    read,
};

const VERSION_KEY: &str = "tailsight_recording";

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let damaged = |error| {
        input.unusable(format!(
            "the manifest is damaged ({error}), so its clock anchor is not used. Copy it again"
        ))
    };
    // The version comes first: a newer manifest may have any other shape.
    let json: serde_json::Value = serde_json::from_slice(input.head()).map_err(damaged)?;
    if let Some(version) = json[VERSION_KEY].as_u64().filter(|&found| found > Manifest::VERSION) {
        return Err(ReadError::NewerRecording { file: input.name.clone(), version });
    }
    let Manifest { first, last, .. } = serde_json::from_value(json).map_err(damaged)?;
    if let (Some(monotonic), Some(until)) = (first.monotonic_ns, last.monotonic_ns) {
        let anchor = Anchor { monotonic, wall: first.wall_ns };
        recording.anchors.push(SavedAnchor { anchor, until });
    }
    Ok(())
}

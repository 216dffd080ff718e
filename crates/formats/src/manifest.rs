//! The manifest of a folder that `record` wrote. docs/record.md describes it for users.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailsight_model::Nanos;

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

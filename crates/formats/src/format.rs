//! What every reader has and is given.

use tailsight_model::time::Unit;
use tailsight_model::{Anchor, Recording};

use crate::input::Input;
use crate::{LogPattern, ReadError, Zone};

/// Small enough to stay in a core's cache between reading and parsing.
const DEFAULT_CHUNK_BYTES: usize = 512 << 10;

pub(crate) struct Format {
    pub name: &'static str,
    /// Given the start of the file, decompressed and without a byte-order mark.
    pub recognises: fn(head: &[u8]) -> bool,
    pub read: fn(&mut Input, &ReadOptions, &mut Recording) -> Result<(), ReadError>,
}

/// What a request log's plain `timestamp` marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamp {
    Start,
    End,
}

#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// The unit of a request log's durations, where neither header nor cell gives one.
    pub unit: Option<Unit>,
    /// Without it, it is inferred.
    pub stamp: Option<Stamp>,
    /// For the lines of a text log in no known layout.
    pub pattern: Option<LogPattern>,
    /// The zone of an nvidia-smi log's times. Without it, it is inferred.
    pub gpu_timezone: Option<Zone>,
    /// Given by the user, for every monotonic clock.
    pub anchor: Option<Anchor>,
    /// Files that could not be analysed in so many bytes are thinned.
    pub max_memory: u64,
    /// Tests lower it, to put a chunk's edge at every record.
    pub chunk_bytes: usize,
}

impl Default for ReadOptions {
    fn default() -> Self {
        ReadOptions {
            unit: None,
            stamp: None,
            pattern: None,
            anchor: None,
            gpu_timezone: None,
            max_memory: u64::MAX,
            chunk_bytes: DEFAULT_CHUNK_BYTES,
        }
    }
}

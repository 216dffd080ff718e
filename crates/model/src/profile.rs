//! A profiler's record of one process: what its threads ran, and what its devices did.
//!
//! Device work is a table of its own and never a span, since one step may have thousands of kernels.

use std::collections::BTreeMap;

use crate::{Nanos, Strings, Sym};

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub file: String,
    /// Its place in a distributed job, or else among the processes of its file.
    pub rank: Option<u32>,
    /// Its times are Unix nanoseconds. Otherwise they count from an unknown moment.
    pub has_wall_clock: bool,
    pub strings: Strings,
    pub host: Vec<HostEvent>,
    pub work: Vec<DeviceWork>,
    pub device_names: BTreeMap<u32, String>,
}

/// The events of one thread nest by time.
#[derive(Clone, Copy, Debug)]
pub struct HostEvent {
    pub start: Nanos,
    pub end: Nanos,
    pub name: Sym,
    pub thread: u32,
    pub kind: HostKind,
    /// What ties a call to the device work that it launched; zero if nothing does.
    pub correlation: u64,
    /// The elements of an operator's first two inputs; zero if unknown.
    pub input_sizes: [u32; 2],
}

/// Of two with the same times, the earlier kind holds the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum HostKind {
    /// A range that the program named.
    Annotation,
    /// A function on Python's stack.
    Frame,
    Operator,
    /// Into the device's runtime or driver.
    Call,
    /// Work of the driver or the profiler that no call asked for.
    Overhead,
}

#[derive(Clone, Copy, Debug)]
pub struct DeviceWork {
    pub start: Nanos,
    pub end: Nanos,
    pub name: Sym,
    pub device: u32,
    pub is_copy: bool,
    pub correlation: u64,
}

//! What ties a monotonic clock to the wall clock.

use crate::Nanos;

/// One moment, as both clocks gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Anchor {
    pub monotonic: Nanos,
    pub wall: Nanos,
}

/// An anchor that a recording saved. Every host and boot has a monotonic clock of its own, so it is
/// trusted only for a clock that ran from `anchor.monotonic` to `until` meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct SavedAnchor {
    pub anchor: Anchor,
    pub until: Nanos,
}

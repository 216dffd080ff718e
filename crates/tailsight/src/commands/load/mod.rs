//! `tailsight load`.

pub(super) mod args;

//! The crate's tests, in one binary so that they link once.

mod examples;
mod properties;

//! The crate's tests, in one binary so that they link once.

#[cfg(feature = "tokio")]
mod driver;
mod examples;
mod properties;

//! JSON for files that are large, and sometimes broken.

mod cursor;
mod elements;
mod expected;
pub(crate) mod members;
mod records;
mod scalar;
mod scan;

pub(crate) use cursor::{Cursor, Parsed};
pub(crate) use elements::{Elements, first_record};
pub(crate) use expected::Expected;
pub(crate) use records::{Layout, read_records};
pub(crate) use scalar::Scalar;
pub(crate) use scan::has_key;

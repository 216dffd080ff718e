//! The store on a clock of the tests' own.

mod assembly;
mod support;
mod thinning;

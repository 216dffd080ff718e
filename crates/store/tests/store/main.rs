//! The store on a clock of the tests' own.

mod assembly;
mod mishaps;
mod support;
mod thinning;

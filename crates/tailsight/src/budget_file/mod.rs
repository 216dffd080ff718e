//! The budget file. Its keys are a promise to users: add, never rename.

mod read;
mod values;
mod write;

pub use read::read;
pub use write::to_toml;

const VERSION: &str = "1";

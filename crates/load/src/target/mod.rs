//! A server, and the way to call it.

mod spec;

pub use spec::{Bodies, Protocol, Shape, TargetSpec};

use crate::Error;

/// Cheap to clone, and good for any number of runs.
#[derive(Clone)]
pub struct Target {
    url: String,
}

impl Target {
    /// Connects, and asks the server what it serves. It sends no inference request.
    pub fn discover(_spec: &TargetSpec) -> Result<Target, Error> {
        Err(Error::Usage("load is not built yet".to_owned()))
    }

    /// Without credentials and query: safe to show and to store.
    pub fn url(&self) -> &str {
        &self.url
    }
}

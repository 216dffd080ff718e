//! One run, from its first request to its summary.

use crate::{Control, Error, Plan, Progress, Summary, Target};

/// Returns when every request has ended. `watch` is called on this thread.
pub fn run(
    _target: &Target,
    _plan: &Plan,
    _watch: impl FnMut(&Progress) -> Control,
) -> Result<Summary, Error> {
    Err(Error::Usage("load is not built yet".to_owned()))
}

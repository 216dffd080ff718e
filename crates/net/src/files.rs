//! The process's limit on open files, which connections count against.

/// Raises the limit on open files towards `wanted`, and says what it is then.
#[cfg(unix)]
pub fn allow_files(wanted: u64) -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, raised) = (current.unwrap_or(u64::MAX), wanted.min(maximum.unwrap_or(u64::MAX)));
    let raise = || setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum });
    if current < raised && raise().is_ok() { raised } else { current }
}

#[cfg(not(unix))]
pub fn allow_files(wanted: u64) -> u64 {
    wanted
}

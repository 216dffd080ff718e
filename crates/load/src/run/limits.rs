//! Makes room for many connections.

/// Best effort: a request that finds no room fails as `client_limit`, and the run is invalid.
#[cfg(unix)]
pub fn allow_files(wanted: u64) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    /// For the log, the runtimes and a recorder.
    const SPARE: u64 = 256;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let files = (wanted + SPARE).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < files) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(files), maximum });
    }
    // Linux stalls a process with threads for milliseconds each time that its table of files
    // doubles. Taking a high number grows it once, before the clock starts.
    let highest = i32::try_from(files - 1).unwrap_or(i32::MAX);
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest);
}

#[cfg(not(unix))]
pub fn allow_files(_wanted: u64) {}

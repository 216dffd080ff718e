//! Makes room for many connections.

/// Best effort: a request that finds no room fails as `client_limit`, and the run is invalid.
#[cfg(unix)]
pub fn allow_files(wanted: u64) {
    /// For the log, the runtimes and a recorder.
    const SPARE: u64 = 256;
    let files = tailsight_net::allow_files(wanted + SPARE).min(wanted + SPARE);
    // Linux stalls a process with threads for milliseconds each time that its table of files
    // doubles. Taking a high number grows it once, before the clock starts.
    let highest = i32::try_from(files - 1).unwrap_or(i32::MAX);
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest);
}

#[cfg(not(unix))]
pub fn allow_files(_wanted: u64) {}

//! Why telemetry could not be collected. No message holds a header's value, or the credentials or
//! query of a URL.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "a URL cannot be used ({reason}); it is not shown, as it may hold a secret. Write it as \
         http://HOST:PORT/PATH, and percent-encode / ? # and @ inside a password, path or query"
    )]
    BadUrl { reason: String },
    #[error(
        "--header number {nth} is not a header; it is not shown, as it may hold a secret. Write \
         it as 'Name: value'"
    )]
    BadHeader { nth: usize },
    #[error("cannot use the CA file {}: {reason}. Give a file of PEM certificates", path.display())]
    BadCaFile { path: PathBuf, reason: String },
    #[error("cannot get a reply from {url}: {reason}. {remedy}")]
    Unreachable { url: String, reason: String, remedy: &'static str },
    #[error("{url} answered {status}. {advice}")]
    Refused { url: String, status: reqwest::StatusCode, advice: String },
    #[error("{url} answered with more than {limit_mib} MiB. Check that the address is right")]
    TooLarge { url: String, limit_mib: usize },
    /// The server answered, but not with what was asked for. `message` ends with the remedy.
    #[error("{url} {message}")]
    Unexpected { url: String, message: String },
    #[error("cannot listen on {address}: {cause}. Give a free HOST:PORT with --listen")]
    Listen { address: String, cause: io::Error },
    #[error("{} is not empty, and a recording is never overwritten. Give --out a new folder", path.display())]
    FolderInUse { path: PathBuf },
    #[error("cannot write {}: {cause}. Check its permissions and the free space", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

//! Why a run could not start, or could not be kept. A request that fails is a result, not an error.

use std::io;
use std::path::PathBuf;

/// No message holds a header's value, or a URL's credentials or query.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the URL cannot be used: {reason}. Write it as http://localhost:8000/v1/chat/completions, \
         or as grpc://localhost:8001/MODEL"
    )]
    BadUrl { reason: String },
    #[error("--header number {nth} {reason}")]
    BadHeader { nth: usize, reason: &'static str },
    /// `message` gives the place and the remedy.
    #[error("{}: {message}", path.display())]
    BadFile { path: PathBuf, message: String },
    #[error(transparent)]
    Unreadable(#[from] tailsight_formats::ReadError),
    /// Flags that make no sense together, or for this server.
    #[error("{0}")]
    Usage(String),
    #[error("cannot reach {url}: {reason}. {remedy}")]
    Unreachable { url: String, reason: String, remedy: &'static str },
    #[error("{url} {message}")]
    Unexpected { url: String, message: String },
    #[error("{} is not empty. Give --out a new or empty folder", path.display())]
    FolderInUse { path: PathBuf },
    #[error("cannot write {}: {cause}. Check the free space and the permissions", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot set up networking: {0}")]
    Setup(io::Error),
}

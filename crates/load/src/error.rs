//! Why a run could not start, or could not be kept. A request that fails is a result, not an error.

use std::io;
use std::path::PathBuf;

use tailsight_net::FailureKind;
use tailsight_report::Flag;

/// No message holds a header's value, or a URL's credentials or query.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Net(#[from] tailsight_net::Error),
    /// `message` gives the place and the remedy.
    #[error("{}: {message}", path.display())]
    BadFile { path: PathBuf, message: String },
    #[error(transparent)]
    Unreadable(#[from] tailsight_formats::ReadError),
    /// Flags that make no sense together, or for this server.
    #[error("{0}")]
    Usage(String),
    #[error("{} is not empty. Give {} a new or empty folder", path.display(), Flag::Out)]
    FolderInUse { path: PathBuf },
    #[error("cannot write {}: {cause}. Check the free space and the permissions", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("a request failed ({0})")]
    Unanswered(FailureKind),
    #[error("cannot set up networking: {0}")]
    Setup(io::Error),
}

impl Error {
    /// Whether the server is up, and the request is what is wrong.
    pub fn is_the_callers(&self) -> bool {
        use FailureKind::Http;
        matches!(self, Error::Usage(_) | Error::BadFile { .. } | Error::Unanswered(Http(400..=405 | 413..=422)))
    }
}

//! Why a store cannot be used.

use std::io;
use std::path::PathBuf;

use tailsight_report::Flag;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open the store {}: {cause}. Check its permissions and the free space", path.display())]
    Open { path: PathBuf, cause: String },
    #[error("{} is not a Tailsight store. Move it away, or give another folder", path.display())]
    Foreign { path: PathBuf },
    #[error(
        "{name} has version {version} of the format, and is left as it is. Use a newer Tailsight"
    )]
    Newer { name: String, version: u32 },
    #[error("another tailsight serve is using {}. Stop it, or give {} another folder", path.display(), Flag::Store)]
    InUse { path: PathBuf },
    #[error("the store failed: {0}. Check its disk and the free space")]
    Database(rusqlite::Error),
    #[error(
        "the store's file is cut short or damaged. Restore it from a copy, or start a new store"
    )]
    Corrupt,
    #[error(
        "a summary in the store is damaged. The server is making it again, so ask again in a moment"
    )]
    DamagedSummary,
    #[error("the store's disk is full, so spans are refused until there is room. Free some")]
    DiskFull,
    #[error("the stored data is damaged ({0}). Restore the store from a copy, or start a new one")]
    Damaged(String),
    #[error("{0}")]
    ClickHouse(String),
    #[error("{name} sent spans that cannot be read ({cause}). Check for a proxy that changes them")]
    BadExtract { name: String, cause: String },
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Error {
        match cause.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseCorrupt) => Error::Corrupt,
            _ => Error::Database(cause),
        }
    }
}

/// Outside SQLite, only decompression does I/O.
impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Error {
        Error::Damaged(cause.to_string())
    }
}

impl From<prost::DecodeError> for Error {
    fn from(cause: prost::DecodeError) -> Error {
        Error::Damaged(cause.to_string())
    }
}

impl From<tailsight_formats::ReadError> for Error {
    fn from(cause: tailsight_formats::ReadError) -> Error {
        Error::Damaged(cause.to_string())
    }
}

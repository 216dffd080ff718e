//! Why the server cannot start, and why a question gets no answer.

use std::net::SocketAddr;

use axum::http::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{address} can be reached from other machines, so it needs a token. Put a long random one \
         in TAILSIGHT_TOKEN, or in a file for --token-file"
    )]
    NeedsToken { address: SocketAddr },
    #[error(
        "the token must be at least 16 characters of ASCII without spaces. `openssl rand -hex 24` \
         makes one"
    )]
    WeakToken,
    #[error(transparent)]
    Store(#[from] tailsight_store::Error),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unanswered {
    #[error("{0}")]
    BadQuestion(String),
    #[error("{0}")]
    NoData(String),
    #[error("{0}")]
    Unavailable(String),
}

impl Unanswered {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Unanswered::BadQuestion(_) => StatusCode::BAD_REQUEST,
            Unanswered::NoData(_) => StatusCode::NOT_FOUND,
            Unanswered::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl From<tailsight_store::Error> for Unanswered {
    fn from(error: tailsight_store::Error) -> Unanswered {
        Unanswered::Unavailable(error.to_string())
    }
}

impl From<tailsight_analysis::Error> for Unanswered {
    fn from(error: tailsight_analysis::Error) -> Unanswered {
        use tailsight_analysis::Error::*;
        match error {
            NothingSelected { .. }
            | NoRequests
            | NoScrapes { .. }
            | NothingToCompare { .. }
            | UnknownRequest { .. } => Unanswered::NoData(error.to_string()),
            _ => Unanswered::BadQuestion(error.to_string()),
        }
    }
}

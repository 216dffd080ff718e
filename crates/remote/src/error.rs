//! Why a store gave no answer. No message holds a secret.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Call(#[from] tailsight_net::Error),
    /// `message` ends with the remedy.
    #[error("{url} {message}")]
    Store { url: String, message: String },
    #[error("{url} answered {status}: {words}. Check its log, and try a shorter range")]
    Refused { url: String, status: u16, words: String },
    #[error("cannot use [clickhouse.columns] of the config file: {0}")]
    Mapping(String),
}

impl Error {
    /// For a call that asks for one trace. Tempo answers 422 if that is over its limit.
    pub(crate) fn is_oversized_trace(&self) -> bool {
        self.is_too_large() || matches!(self, Error::Refused { status: 422, .. })
    }

    pub(crate) fn is_too_large(&self) -> bool {
        matches!(self, Error::Call(tailsight_net::Error::TooLarge { .. }))
    }
}

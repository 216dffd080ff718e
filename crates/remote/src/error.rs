//! Why a store gave no answer. No message holds a secret.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Call(#[from] tailsight_net::Error),
    /// `message` ends with the remedy.
    #[error("{url} {message}")]
    Store { url: String, message: String },
    #[error("cannot use [clickhouse.columns] of the config file: {0}")]
    Mapping(String),
}

impl Error {
    pub(crate) fn is_too_large(&self) -> bool {
        matches!(self, Error::Call(tailsight_net::Error::TooLarge { .. }))
    }
}

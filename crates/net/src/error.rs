//! Why a server could not be used. No message holds a header's value, or the credentials or query
//! of a URL.

use std::path::PathBuf;

use tailsight_report::Flag;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "a URL cannot be used ({reason}); it is not shown, as it may hold a secret. Write it as \
         {example}, and percent-encode / ? # and @ inside a password, path or query"
    )]
    BadUrl { reason: String, example: &'static str },
    #[error("{place} {reason}")]
    BadHeader { place: String, reason: &'static str },
    #[error("cannot use the CA file {}: {reason}. Give a file of PEM certificates", path.display())]
    BadCaFile { path: PathBuf, reason: String },
    #[error("cannot use {} for TLS: {reason}. {remedy}", path.display())]
    BadIdentity { path: PathBuf, reason: String, remedy: &'static str },
    #[error("cannot get a reply from {url}: {reason}. {remedy}")]
    Unreachable { url: String, reason: String, remedy: String },
    #[error("{url} answered {status}. {advice}")]
    Refused { url: String, status: http::StatusCode, advice: String },
    #[error("{url} answered with more than {limit_mib} MiB. Check that the address is right")]
    TooLarge { url: String, limit_mib: usize },
    /// The server answered, but not with what was asked for. `message` ends with the remedy.
    #[error("{url} {message}")]
    Unexpected { url: String, message: String },
}

impl Error {
    /// `idx` counts the user's headers from 0.
    pub fn bad_header(idx: usize, reason: &'static str) -> Error {
        Error::BadHeader { place: format!("{} number {}", Flag::Header, idx + 1), reason }
    }

    /// The system has no authorities, or one of the user's is unusable.
    pub(crate) fn no_trust(url: &str, cause: &rustls::Error) -> Error {
        let remedy = format!("Give the certificate of its authority with {}", Flag::CaFile);
        Error::Unreachable { url: url.to_owned(), reason: cause.to_string(), remedy }
    }

    /// `remedy` is for any reason but a certificate.
    pub(crate) fn unreachable(url: &str, reason: String, remedy: Option<&str>) -> Error {
        let remedy = if reason.contains("certificate") {
            let flag = Flag::CaFile;
            format!("Check the host name, and give the certificate of its authority with {flag}")
        } else {
            remedy.unwrap_or("Check the address, and that the server is up").to_owned()
        };
        Error::Unreachable { url: url.to_owned(), reason, remedy }
    }
}

/// The remedy for a denial.
pub fn check_credentials() -> String {
    check_credentials_of(Flag::Header)
}

pub(crate) fn check_credentials_of(flag: Flag) -> String {
    format!("Check the credentials, given as {flag} 'Authorization: Bearer TOKEN'")
}

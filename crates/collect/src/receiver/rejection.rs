//! Why an export request is not taken.

#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error("{0}")]
    Malformed(String),
    #[error("the body is over 64 MiB, as sent or once decompressed. Export smaller batches")]
    TooLarge,
    #[error("the compression is not supported. Use gzip or none")]
    UnknownCompression,
    #[error("the content type is not supported. Use application/x-protobuf or application/json")]
    UnknownType,
    #[error("nothing is received at this path. Send traces to /v1/traces")]
    UnknownPath,
    #[error("the spans could not be stored. Try again later")]
    Unavailable,
    #[error("too many spans are waiting to be stored. Try again later")]
    Overloaded,
}

impl Rejection {
    pub(super) fn grpc_code(&self) -> i32 {
        match self {
            Rejection::Malformed(_) => 3,
            Rejection::TooLarge => 8,
            Rejection::UnknownCompression | Rejection::UnknownType | Rejection::UnknownPath => 12,
            // RESOURCE_EXHAUSTED is retried only with details attached, UNAVAILABLE always.
            Rejection::Unavailable | Rejection::Overloaded => 14,
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Rejection::Malformed(_) => "malformed",
            Rejection::TooLarge => "too_large",
            Rejection::UnknownCompression | Rejection::UnknownType | Rejection::UnknownPath => {
                "unsupported"
            }
            Rejection::Unavailable => "unavailable",
            Rejection::Overloaded => "overloaded",
        }
    }
}

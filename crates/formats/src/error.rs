//! Why an input could not be used at all. Lesser faults go to the recording's log.

const FORMATS: &str = "Tailsight reads OTLP (JSON and protobuf), Jaeger, Zipkin, Parquet, the \
    OpenTelemetry console exporter, Triton trace files, Prometheus metrics, the logs of common \
    model servers and proxies, the results of common load tools, nvidia-smi logs, profiles, and request logs \
    with a header row or as JSON lines";

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {file}: {cause}. Check the path and its permissions")]
    Io { file: String, cause: std::io::Error },
    #[error("{file} is empty. Check that the service has written and flushed it")]
    Empty { file: String },
    #[error(
        "{file} is not in a format that Tailsight reads. {detail}{}",
        if *is_identified { "" } else { FORMATS }
    )]
    Unrecognised {
        file: String,
        /// Its first line and the nearest format, in whole sentences.
        detail: String,
        /// The tool that wrote it is known, and `detail` says what to get from that instead.
        is_identified: bool,
    },
    #[error(
        "{file} belongs to a recording of format version {version}, which this Tailsight is too \
         old to read. Install a newer one"
    )]
    NewerRecording { file: String, version: u64 },
    /// A log that was not set to time anything. Beside other inputs it is no loss.
    #[error("{file}: {message}")]
    Untimed { file: String, message: &'static str },
    /// The format is known, but this file cannot be used. `message` gives the place and the remedy.
    #[error("{file}: {message}")]
    Unusable { file: String, message: String },
}

impl ReadError {
    pub(crate) fn unrecognised(file: &str) -> ReadError {
        ReadError::Unrecognised {
            file: file.to_owned(),
            detail: String::new(),
            is_identified: false,
        }
    }

    /// What went wrong, for a list that already names the file.
    pub(crate) fn without_file(&self) -> String {
        match self {
            ReadError::Io { cause, .. } => format!("cannot be read: {cause}"),
            ReadError::Empty { .. } => "is empty".to_owned(),
            ReadError::Unrecognised { .. } => "is not in a format that Tailsight reads".to_owned(),
            ReadError::NewerRecording { .. } => "is from a newer Tailsight".to_owned(),
            ReadError::Untimed { message, .. } => (*message).to_owned(),
            ReadError::Unusable { message, .. } => message.clone(),
        }
    }
}

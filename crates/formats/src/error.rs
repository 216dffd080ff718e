//! Why an input could not be used at all. Lesser faults go to the recording's log.

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {file}: {cause}. Check the path and its permissions")]
    Io { file: String, cause: std::io::Error },
    #[error("{file} is empty. Check that the service has written and flushed it")]
    Empty { file: String },
    #[error(
        "{file} is not in a format that Tailsight reads. It reads OTLP (JSON and protobuf), \
         Jaeger, Zipkin, Parquet, the OpenTelemetry console exporter, Triton trace files, Prometheus \
         metrics, the request records of Dynamo, SGLang and TensorRT-LLM, \
         the results of AIPerf, GuideLLM and vllm bench serve, nvidia-smi logs, and \
         request logs with a header row or as JSON lines"
    )]
    Unrecognised { file: String },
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

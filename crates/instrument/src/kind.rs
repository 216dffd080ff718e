//! What a stage does.

/// What a stage does. Tailsight infers this from names such as `tokenize`, `queue` and `forward`;
/// state it with [`Stage::kind`](crate::Stage::kind) where the name does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Receiving or sending bytes.
    Network,
    /// Decoding and checking the request.
    Parse,
    /// Reading from a feature store.
    FeatureFetch,
    /// Turning text into tokens.
    Tokenize,
    /// Any other preparation of the input.
    Preprocess,
    /// Waiting for a worker, a connection or a batch.
    Queue,
    /// Padding and stacking the inputs of a batch.
    BatchAssembly,
    /// Copying inputs to the device.
    ComputeInput,
    /// Running the model.
    Compute,
    /// Copying outputs from the device.
    ComputeOutput,
    /// An LLM's pass over the prompt.
    Prefill,
    /// An LLM's generation of tokens.
    Decode,
    /// Turning tokens into text.
    Detokenize,
    /// Any other work on the output.
    Postprocess,
    /// Waiting for another service.
    Downstream,
    /// None of these, whatever its name suggests.
    Other,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Kind::Network => "network",
            Kind::Parse => "parse",
            Kind::FeatureFetch => "feature_fetch",
            Kind::Tokenize => "tokenize",
            Kind::Preprocess => "preprocess",
            Kind::Queue => "queue",
            Kind::BatchAssembly => "batch_assembly",
            Kind::ComputeInput => "compute_input",
            Kind::Compute => "compute",
            Kind::ComputeOutput => "compute_output",
            Kind::Prefill => "prefill",
            Kind::Decode => "decode",
            Kind::Detokenize => "detokenize",
            Kind::Postprocess => "postprocess",
            Kind::Downstream => "downstream",
            Kind::Other => "other",
        }
    }
}

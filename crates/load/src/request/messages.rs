//! The fields of KServe's and Triton's gRPC messages that are needed here. Metadata has the same
//! names in the JSON of the HTTP protocol.

use std::collections::BTreeMap;

use prost::{Message, Oneof};
use serde::Deserialize;

pub(crate) const SERVICE: &str = "inference.GRPCInferenceService";

/// The request of `ModelMetadata` and of `ModelConfig`.
#[derive(Message)]
pub(crate) struct ModelName {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

#[derive(Message, Deserialize)]
pub(crate) struct ModelMetadata {
    #[prost(message, repeated, tag = "4")]
    pub inputs: Vec<TensorMetadata>,
}

/// Also an input of an inference request, whose data then comes apart.
#[derive(Clone, Message, Deserialize)]
pub(crate) struct TensorMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub datatype: String,
    #[prost(int64, repeated, tag = "3")]
    pub shape: Vec<i64>,
}

#[derive(Message)]
pub(crate) struct ModelConfigResponse {
    #[prost(message, optional, tag = "1")]
    pub config: Option<ModelConfig>,
}

#[derive(Message, Deserialize)]
pub(crate) struct ModelConfig {
    #[prost(int32, tag = "4")]
    pub max_batch_size: i32,
    #[prost(message, repeated, tag = "5")]
    #[serde(default)]
    pub input: Vec<InputConfig>,
}

#[derive(Message, Deserialize)]
pub(crate) struct InputConfig {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bool, tag = "8")]
    #[serde(default)]
    pub optional: bool,
}

#[derive(Message)]
pub(crate) struct RepositoryIndex {
    #[prost(message, repeated, tag = "1")]
    pub models: Vec<ModelIndex>,
}

#[derive(Message, Deserialize)]
pub(crate) struct ModelIndex {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    #[serde(default)]
    pub state: String,
}

#[derive(Message)]
pub(crate) struct InferRequest {
    #[prost(string, tag = "1")]
    pub model_name: String,
    #[prost(string, tag = "2")]
    pub model_version: String,
    #[prost(string, tag = "3")]
    pub id: String,
    #[prost(btree_map = "string, message", tag = "4")]
    pub parameters: BTreeMap<String, Parameter>,
    #[prost(message, repeated, tag = "5")]
    pub inputs: Vec<TensorMetadata>,
    #[prost(bytes = "vec", repeated, tag = "7")]
    pub raw_input_contents: Vec<Vec<u8>>,
}

#[derive(PartialEq, Message)]
pub(crate) struct Parameter {
    #[prost(oneof = "Choice", tags = "1, 2, 3, 4")]
    pub choice: Option<Choice>,
}

#[derive(PartialEq, Oneof)]
pub(crate) enum Choice {
    #[prost(bool, tag = "1")]
    Bool(bool),
    #[prost(int64, tag = "2")]
    Int(i64),
    #[prost(string, tag = "3")]
    Text(String),
    #[prost(double, tag = "4")]
    Float(f64),
}

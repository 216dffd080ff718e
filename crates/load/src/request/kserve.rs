//! An inference request of KServe's v2 protocol, in each of its three encodings.

use serde_json::{Map, Value, json};
use tailsight_net::grpc;

use super::draw::Draw;
use super::messages::{Choice, InferRequest, Parameter};
use super::tensor::Tensor;

/// Triton takes 0 for "the model's default".
const MOST_URGENT: i64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Json,
    /// JSON that describes the tensors, and then their bytes.
    Binary,
    Grpc,
}

pub(crate) struct Inference {
    pub encoding: Encoding,
    pub model: String,
    /// Empty for the server's choice.
    pub version: String,
    pub inputs: Vec<Tensor>,
    pub parameters: Map<String, Value>,
}

impl Inference {
    pub(super) fn uses_input_length(&self) -> bool {
        self.inputs.iter().any(Tensor::uses_input_length)
    }

    /// The body, and the length of its JSON if bytes follow that.
    pub(super) fn encode(&self, draw: &mut Draw) -> (Vec<u8>, Option<usize>) {
        let mut parameters = self.parameters.clone();
        if let Some(level) = draw.level(MOST_URGENT) {
            parameters.entry("priority").or_insert(level.into());
        }
        if self.encoding == Encoding::Grpc {
            return (self.message(parameters, draw), None);
        }
        let is_binary = self.encoding == Encoding::Binary;
        let (mut inputs, mut raw) = (Vec::new(), Vec::new());
        for tensor in &self.inputs {
            let (it, start) = (tensor.describe(draw), raw.len());
            let mut input = json!({"name": it.name, "datatype": it.datatype, "shape": it.shape});
            if is_binary {
                tensor.write_raw(&it.shape, draw, &mut raw);
                input["parameters"] = json!({"binary_data_size": raw.len() - start});
            } else {
                input["data"] = tensor.json(&it.shape, draw);
            }
            inputs.push(input);
        }
        if is_binary {
            parameters.entry("binary_data_output").or_insert(true.into());
        }
        let mut request = json!({"id": draw.id.as_str()});
        request["inputs"] = inputs.into();
        if !parameters.is_empty() {
            request["parameters"] = parameters.into();
        }
        let mut body = request.to_string().into_bytes();
        let json_len = is_binary.then_some(body.len());
        body.extend_from_slice(&raw);
        (body, json_len)
    }

    fn message(&self, parameters: Map<String, Value>, draw: &mut Draw) -> Vec<u8> {
        let mut request = InferRequest {
            model_name: self.model.clone(),
            model_version: self.version.clone(),
            id: draw.id.as_str().to_owned(),
            parameters: parameters.into_iter().map(|(key, it)| (key, parameter(it))).collect(),
            ..InferRequest::default()
        };
        for tensor in &self.inputs {
            let (input, mut raw) = (tensor.describe(draw), Vec::new());
            tensor.write_raw(&input.shape, draw, &mut raw);
            request.inputs.push(input);
            request.raw_input_contents.push(raw);
        }
        grpc::frame(&request)
    }
}

fn parameter(value: Value) -> Parameter {
    let choice = match value {
        Value::Bool(flag) => Some(Choice::Bool(flag)),
        Value::Number(it) => it.as_i64().map(Choice::Int).or(it.as_f64().map(Choice::Float)),
        Value::String(text) => Some(Choice::Text(text)),
        other => Some(Choice::Text(other.to_string())),
    };
    Parameter { choice }
}

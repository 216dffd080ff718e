//! The bodies of OpenAI's embeddings API.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::model;

const MAX_INPUTS: usize = 2048;

#[derive(Deserialize)]
struct Request {
    input: Input,
    encoding_format: Option<Encoding>,
    dimensions: Option<usize>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "input must be a string or a list of strings")]
enum Input {
    One(String),
    Many(Vec<String>),
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Float,
    /// What OpenAI's own clients ask for.
    Base64,
}

pub fn parse(body: &[u8]) -> Result<(Vec<String>, Encoding), Error> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let request: Request = serde_json::from_slice(body).map_err(Error::invalid)?;
    if request.dimensions.is_some() {
        return Err(Error::invalid(
            "this model's vectors cannot be shortened: leave out dimensions",
        ));
    }
    let texts = match request.input {
        Input::One(text) => vec![text],
        Input::Many(texts) => texts,
    };
    if !(1..=MAX_INPUTS).contains(&texts.len()) {
        return Err(Error::invalid(format!("input must hold 1 to {MAX_INPUTS} strings")));
    }
    Ok((texts, request.encoding_format.unwrap_or_default()))
}

#[derive(Serialize)]
struct Reply {
    object: &'static str,
    model: &'static str,
    data: Vec<Embedding>,
    usage: Usage,
}

#[derive(Serialize)]
struct Embedding {
    object: &'static str,
    index: usize,
    embedding: Vector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Float(Vec<f32>),
    Base64(String),
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

pub fn reply(vectors: Vec<Vec<f32>>, encoding: Encoding, n_tokens: usize) -> Response {
    let data = vectors.into_iter().enumerate().map(|(index, vector)| {
        let embedding = match encoding {
            Encoding::Float => Vector::Float(vector),
            Encoding::Base64 => {
                let bytes: Vec<u8> = vector.into_iter().flat_map(f32::to_le_bytes).collect();
                Vector::Base64(BASE64_STANDARD.encode(bytes))
            }
        };
        Embedding { object: "embedding", index, embedding }
    });
    let usage = Usage { prompt_tokens: n_tokens, total_tokens: n_tokens };
    Json(Reply { object: "list", model: model::NAME, data: data.collect(), usage }).into_response()
}

pub async fn models() -> impl IntoResponse {
    let model = json!({"object": "model", "id": model::NAME, "owned_by": "sentence-transformers"});
    Json(json!({"object": "list", "data": [model]}))
}

pub struct Error(pub StatusCode, pub String);

impl Error {
    pub fn invalid(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub fn internal(message: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, message.to_string())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let kind = match status {
            StatusCode::BAD_REQUEST => "invalid_request_error",
            _ => "server_error",
        };
        (status, Json(json!({"error": {"message": message, "type": kind}}))).into_response()
    }
}

//! The way of one request: parse, tokenize, wait for a batch, reply.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use futures_util::future::try_join_all;
use tailsight_batching::{Driver, Failure, Job, Refusal};
use tailsight_instrument::current;
use tokenizers::Tokenizer;

use crate::openai::{self, Error};

/// The values of `x-priority`, most urgent first.
const PRIORITIES: [&str; 2] = ["interactive", "background"];

pub struct Service {
    pub tokenizer: Tokenizer,
    pub driver: Driver<Vec<u32>, Vec<f32>>,
    pub queue_timeout: Option<Duration>,
}

pub async fn handle(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Error> {
    let request = current();
    let priority = priority(headers.get("x-priority"))?;
    request.priority(PRIORITIES[priority]);
    let (texts, encoding) = request.stage("parse").time(|| openai::parse(&body))?;

    // Neither on the model's thread, which is the scarce one, nor on the executor's.
    let tokenizing = service.clone();
    let inputs = request.spawn_blocking("tokenize", move || tokenizing.tokenize(texts));
    let inputs = inputs.await.map_err(Error::internal)?.map_err(Error::internal)?;
    let n_tokens = inputs.iter().map(Vec::len).sum();
    request.input_tokens(n_tokens);

    // Each input is a job of its own, so that it joins others of its length.
    let deadline = service.queue_timeout.map(|wait| service.driver.now().saturating_add(wait));
    let jobs = inputs.into_iter().map(|ids| {
        let length = ids.len() as u32;
        let job = Job::new(ids).length(length).priority(priority as u8);
        service.driver.submit(deadline.into_iter().fold(job, Job::deadline))
    });
    let vectors = try_join_all(jobs).await.map_err(explain)?;
    Ok(request.stage("postprocess").time(|| openai::reply(vectors, encoding, n_tokens)))
}

impl Service {
    fn tokenize(&self, texts: Vec<String>) -> tokenizers::Result<Vec<Vec<u32>>> {
        let ids = |text| Ok(self.tokenizer.encode_fast(text, true)?.get_ids().to_vec());
        texts.into_iter().map(ids).collect()
    }
}

fn priority(header: Option<&HeaderValue>) -> Result<usize, Error> {
    let Some(header) = header else { return Ok(0) };
    let level = PRIORITIES.iter().position(|name| header == name);
    level.ok_or_else(|| Error::invalid(format!("x-priority must be {}", PRIORITIES.join(" or "))))
}

fn explain(failure: Failure) -> Error {
    let status = match failure {
        Failure::Refused(Refusal::QueueFull) => StatusCode::TOO_MANY_REQUESTS,
        Failure::Refused(_) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    Error(status, failure.to_string())
}

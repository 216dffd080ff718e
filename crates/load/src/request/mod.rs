//! Makes each request from its serial number, so that neither timing nor threads change it.

mod draw;
pub(crate) mod kserve;
pub(crate) mod messages;
pub(crate) mod template;
pub(crate) mod tensor;

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, HeaderValue};
use tailsight_net::{Exchange, Failure, grpc, http1};

use self::draw::{Draw, Id};
use self::kserve::Inference;
use self::template::Template;
use crate::{Plan, Replayed};

/// What all requests to one target share.
pub(crate) struct RequestBuilder {
    pub head: Head,
    pub body: Body,
    /// The user's, which win over those that are made for each request.
    pub headers: HeaderMap,
}

pub(crate) enum Head {
    /// The first line, and the headers that never change.
    Http(Vec<u8>),
    Grpc(Box<http::Request<()>>),
}

pub(crate) enum Body {
    Template(Template),
    /// In turn, and at least one.
    Lines(Vec<Vec<u8>>),
    Tensors(Inference),
}

pub(crate) struct Request {
    pub serial: u64,
    pub id: Id,
    /// Only if the body depends on them.
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub priority: Option<Arc<str>>,
    /// All of an HTTP request, or gRPC's message.
    pub bytes: Vec<u8>,
}

impl RequestBuilder {
    /// `run` keeps the ids of two runs apart, whatever their seeds.
    pub(crate) fn make(
        &self,
        plan: &Plan,
        run: u64,
        serial: u64,
        replayed: Option<&Replayed>,
    ) -> Request {
        let mut draw = Draw::new(plan, run, serial, replayed);
        let (uses_input, uses_output) = match &self.body {
            Body::Template(it) => (it.uses_input_length(), it.uses_output_length()),
            Body::Lines(_) => (false, false),
            Body::Tensors(inference) => (inference.uses_input_length(), false),
        };
        let mut request = Request {
            serial,
            id: draw.id,
            input_tokens: uses_input.then_some(draw.input_tokens),
            output_tokens: uses_output.then_some(draw.output_tokens),
            priority: draw.priority.clone(),
            bytes: Vec::new(),
        };
        let (mut made, mut json_len) = (Vec::new(), None);
        match &self.body {
            Body::Template(template) => template.write(&mut draw, &mut made),
            Body::Tensors(inference) => (made, json_len) = inference.encode(&mut draw),
            Body::Lines(_) => {}
        }
        let Head::Http(head) = &self.head else {
            return Request { bytes: made, ..request };
        };
        let body = match &self.body {
            Body::Lines(lines) => &lines[(serial % lines.len() as u64) as usize],
            _ => &made,
        };
        let mut bytes = Vec::with_capacity(head.len() + body.len() + 320);
        bytes.extend_from_slice(head);
        self.own_headers(&request, |name, value| http1::add_header(&mut bytes, name, value));
        if let Some(len) = json_len {
            let mut digits = itoa::Buffer::new();
            let name = "inference-header-content-length";
            http1::add_header(&mut bytes, name, digits.format(len).as_bytes());
        }
        http1::add_body(&mut bytes, body);
        request.bytes = bytes;
        request
    }

    /// Takes the request's bytes, and says when its reply ended.
    pub(crate) async fn send(
        &self,
        request: &mut Request,
        (pool, channels): (&http1::Pool, &grpc::Channels),
        exchange: &mut Exchange,
    ) -> Result<Instant, Failure> {
        let bytes = std::mem::take(&mut request.bytes);
        match &self.head {
            Head::Http(_) => pool.call(bytes, exchange).await,
            Head::Grpc(head) => {
                let head = self.grpc_head(head, request);
                Box::pin(channels.call(head, bytes.into(), exchange)).await
            }
        }
    }

    fn grpc_head(&self, shared: &http::Request<()>, request: &Request) -> http::Request<()> {
        let mut head = shared.clone();
        self.own_headers(request, |name, value| {
            head.headers_mut().extend(
                HeaderValue::from_bytes(value).map(|it| (http::HeaderName::from_static(name), it)),
            );
        });
        head
    }

    fn own_headers(&self, request: &Request, mut add: impl FnMut(&'static str, &[u8])) {
        let traceparent = tailsight_net::ids::traceparent(&request.id.0);
        let priority = request.priority.as_deref().map(|name| ("x-priority", name.as_bytes()));
        let always = [("traceparent", &traceparent[..]), ("x-request-id", &request.id.0)];
        for (name, value) in always.into_iter().chain(priority) {
            if self.headers.is_empty() || !self.headers.contains_key(name) {
                add(name, value);
            }
        }
    }
}

//! Makes each request from its serial number, so that neither timing nor threads change it.

pub(crate) mod kserve;
pub(crate) mod messages;
pub(crate) mod template;
pub(crate) mod tensor;
mod text;

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use rand::SeedableRng;
use tailsight_net::http1;

use self::kserve::Inference;
use self::template::Template;
use crate::mix::Dice;
use crate::{Plan, Replayed};

/// What all requests to one target share.
pub(crate) struct Recipe {
    pub envelope: Envelope,
    pub body: Body,
    /// The user's, which win over those that are made for each request.
    pub headers: HeaderMap,
}

pub(crate) enum Envelope {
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

/// The request's id and its trace's id. The second half is the id of the client's span.
#[derive(Clone, Copy)]
pub(crate) struct Id([u8; 32]);

impl Id {
    /// Samplers read the low bits of a trace id, and people the first digits: both must vary.
    fn new(run: u64, serial: u64) -> Id {
        let number =
            u128::from(scramble(!run, serial)) << 64 | u128::from(scramble(run, serial).max(1));
        Id(std::array::from_fn(|nth| {
            b"0123456789abcdef"[(number >> (124 - 4 * nth)) as usize & 15]
        }))
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

/// What chance decided for one request.
pub(crate) struct Draw<'a> {
    serial: u64,
    id: Id,
    input_tokens: u32,
    output_tokens: u32,
    priority: Option<Arc<str>>,
    /// The place of its priority among those that the user listed.
    rank: Option<usize>,
    blocks: &'a [u64],
    seed: u64,
    dice: Dice,
}

impl<'a> Draw<'a> {
    fn new(plan: &Plan, run: u64, serial: u64, replayed: Option<&'a Replayed>) -> Draw<'a> {
        let mut dice = Dice::seed_from_u64(scramble(plan.seed, serial));
        let (workload, priorities) = (&plan.workload, plan.workload.priorities.as_ref());
        let input_tokens = workload.input_tokens.draw(&mut dice);
        let output_tokens = workload.output_tokens.draw(&mut dice);
        // Dice of its own, so that adding priorities to a run changes none of its text.
        let mut other_dice = Dice::seed_from_u64(scramble(!plan.seed, serial));
        let drawn = || priorities.map(|mix| mix.0.draw(&mut other_dice).clone());
        let priority = replayed.and_then(|it| it.priority.clone()).or_else(drawn);
        Draw {
            serial,
            id: Id::new(run, serial),
            input_tokens: replayed.and_then(|it| it.input_tokens).unwrap_or(input_tokens),
            output_tokens: replayed.and_then(|it| it.output_tokens).unwrap_or(output_tokens),
            rank: priorities.and_then(|it| it.0.parts().position(|n| Some(n) == priority.as_ref())),
            priority,
            blocks: replayed.map_or(&[], |it| &it.blocks),
            seed: plan.seed,
            dice,
        }
    }

    fn write_text(&mut self, out: &mut Vec<u8>) {
        text::write(out, self.input_tokens, self.blocks, self.seed, &mut self.dice);
    }

    /// For a server whose most urgent level is `first`. A name that is a number is its own level.
    fn level(&self, first: i64) -> Option<i64> {
        self.priority.as_ref()?.parse().ok().or(self.rank.map(|rank| first + rank as i64))
    }
}

impl Recipe {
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
        let Envelope::Http(head) = &self.envelope else {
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

    pub(crate) fn grpc_head(
        &self,
        shared: &http::Request<()>,
        request: &Request,
    ) -> http::Request<()> {
        let mut head = shared.clone();
        self.own_headers(request, |name, value| {
            head.headers_mut().extend(
                HeaderValue::from_bytes(value).map(|it| (http::HeaderName::from_static(name), it)),
            );
        });
        head
    }

    fn own_headers(&self, request: &Request, mut add: impl FnMut(&'static str, &[u8])) {
        let mut traceparent = *b"00-................................-................-01";
        traceparent[3..35].copy_from_slice(&request.id.0);
        traceparent[36..52].copy_from_slice(&request.id.0[16..]);
        let priority = request.priority.as_deref().map(|name| ("x-priority", name.as_bytes()));
        let always = [("traceparent", &traceparent[..]), ("x-request-id", &request.id.0)];
        for (name, value) in always.into_iter().chain(priority) {
            if self.headers.is_empty() || !self.headers.contains_key(name) {
                add(name, value);
            }
        }
    }
}

/// SplitMix64's finaliser. For one `key`, no two values of `nth` give the same result.
fn scramble(key: u64, nth: u64) -> u64 {
    let mix = |mut bits: u64| {
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    };
    mix(mix(key).wrapping_add(nth.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

//! A made-up embedding service.
//!
//! Requests arrive at random, are tokenised, and queue for one model that takes them in batches and
//! pads each batch to its longest input. The planted tail: one input in 400 is very long.

use std::io;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use super::Value::{Int, Text};
use super::{Export, MICROSECOND, Span};

const MEAN_ARRIVAL_GAP: f64 = 4e6;
const LONG_INPUT_SHARE: f64 = 1.0 / 400.0;
const MAX_BATCH: usize = 8;
const FORWARD_FIXED_COST: u64 = 5_000 * MICROSECOND;
const FORWARD_COST_PER_PADDED_TOKEN: u64 = 15 * MICROSECOND;
const TENANTS: [&str; 4] = ["search", "support", "catalog", "ads"];

/// One host of the service.
pub struct Service {
    rng: Xoshiro256PlusPlus,
    next: Request,
    /// When the last batch ended.
    pub free_at: u64,
    batches: u64,
    /// Of the mean time between two requests. Below about 0.3 the queue never drains.
    pub gap_factor: f64,
}

impl Service {
    pub fn new(start: u64, seed: u64) -> Service {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let next = Request::after(start, 1.0, &mut rng);
        Service { next, rng, free_at: start, batches: 0, gap_factor: 1.0 }
    }

    pub fn serve_batch(&mut self, export: &mut Export) -> io::Result<()> {
        let Service { rng, next, free_at, batches, gap_factor } = self;
        let start = (next.queued_at + 20 * MICROSECOND).max(*free_at);
        let mut requests = Vec::new();
        while next.queued_at <= start && requests.len() < MAX_BATCH {
            requests.push(*next);
            *next = Request::after(next.arrived_at, *gap_factor, rng);
        }
        let longest = requests.iter().map(|request| request.tokens).max().unwrap_or(0);
        let size = requests.len() as u64;
        let cost = FORWARD_FIXED_COST + FORWARD_COST_PER_PADDED_TOKEN * size * longest;
        *free_at = start + rng.random_range(cost * 95 / 100..cost * 105 / 100);
        *batches += 1;
        let batch = Batch { id: *batches, size, start, end: *free_at };
        requests.iter().try_for_each(|request| request.write(&batch, export, rng))
    }
}

#[derive(Clone, Copy)]
struct Request {
    arrived_at: u64,
    queued_at: u64,
    tokens: u64,
}

struct Batch {
    id: u64,
    size: u64,
    start: u64,
    end: u64,
}

impl Request {
    fn after(previous_arrival: u64, gap_factor: f64, rng: &mut Xoshiro256PlusPlus) -> Request {
        let gap = MEAN_ARRIVAL_GAP * gap_factor * rng.sample::<f64, _>(Exp1);
        let is_long = rng.random_bool(LONG_INPUT_SHARE);
        let tokens = rng.random_range(if is_long { 800..1200 } else { 8..64 });
        let arrived_at = previous_arrival + gap as u64;
        let tokenizing = rng.random_range(150 * MICROSECOND..250 * MICROSECOND) + tokens * 200;
        Request { arrived_at, queued_at: arrived_at + tokenizing, tokens }
    }

    /// Children come first, since an SDK exports a span when it ends.
    fn write(
        &self,
        batch: &Batch,
        export: &mut Export,
        rng: &mut Xoshiro256PlusPlus,
    ) -> io::Result<()> {
        let (trace, root): (u128, u64) = (rng.random(), rng.random());
        let pooled_at = batch.end + rng.random_range(100 * MICROSECOND..300 * MICROSECOND);
        let tokens = ("gen_ai.usage.input_tokens", Int(self.tokens));
        let batched = [("batch.id", Int(batch.id)), ("batch.size", Int(batch.size))];
        let stages = [
            ("tokenize", self.arrived_at + 40 * MICROSECOND, self.queued_at, &[tokens][..]),
            ("queue", self.queued_at, batch.start, &[("request.priority", Int(0))]),
            ("forward", batch.start, batch.end, &batched),
            ("postprocess", batch.end, pooled_at, &[("pooling", Text("mean"))]),
        ];
        for (name, start, end, attributes) in stages {
            let (id, parent) = (rng.random(), Some(root));
            export(&Span { trace, id, parent, name, start, end, attributes })?;
        }
        let attributes = [
            ("http.route", Text("/embed")),
            ("http.response.status_code", Int(200)),
            ("tenant", Text(TENANTS[rng.random_range(0..TENANTS.len())])),
            tokens,
        ];
        export(&Span {
            trace,
            id: root,
            parent: None,
            name: "POST /embed",
            start: self.arrived_at,
            end: pooled_at + 30 * MICROSECOND,
            attributes: &attributes,
        })
    }
}

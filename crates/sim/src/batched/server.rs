//! One queue's workers: how long each batch holds one.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tailsight_batching::Policy;
use tailsight_model::Nanos;

use super::residuals::Cursor;
use super::{Cost, Shape};

/// One request's work at one queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    /// Zero if unknown.
    pub length: u32,
    /// Zero is the most urgent.
    pub priority: u8,
    /// What its recorded batch took, over that batch's fitted cost.
    pub residual: f32,
    /// What a change leaves of its work.
    pub scale: f32,
}

/// Where a batch's departure from its fitted cost comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Noise {
    /// From its members, which were slow or quick for reasons of their own.
    Recorded,
    /// From the machine: that of some recorded batch of a like cost.
    Resampled,
}

/// When a batch's members are settled, if every worker is busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    /// As a worker becomes free, so that all who wait can join.
    AtStart,
    /// As soon as it is ready and the batch before it has started.
    Ahead,
    /// The same, but later jobs join it if they fill it, and one does if it was not held for its
    /// window. A batcher does this that sleeps until it has a full batch or a worker takes one.
    AheadAndToppedUp { max_batch: u32 },
}

#[derive(Clone, Debug)]
pub struct Server<'a> {
    pub policy: Policy,
    pub closing: Closing,
    pub workers: u32,
    pub cost: &'a Cost,
    pub noise: Noise,

    /// From -1 to 1: how dear the shapes that were never seen turn out to be.
    pub extrapolation: f64,
    /// What each other running batch adds to a cost, as a share of it.
    pub crowding: f64,
    /// Examples of the time that an idle worker takes to start, and a busy one between two batches.
    pub wake_ups: &'a [Nanos],
    pub turnarounds: &'a [Nanos],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub jobs: u64,
    /// Summed over the workers.
    pub busy: Nanos,
    /// Summed over the jobs: from arrival to their batch's start, and from then to its end.
    pub waited: f64,
    pub worked: f64,
    /// The jobs in batches of a shape that was never seen.
    pub unseen_jobs: u64,
}

pub(super) struct Workers<'a> {
    server: &'a Server<'a>,
    running: u32,
    rng: Xoshiro256PlusPlus,
    cursor: Cursor,
    pub usage: Usage,
}

impl<'a> Workers<'a> {
    pub(super) fn new(server: &'a Server<'a>, seed: u64) -> Workers<'a> {
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Workers { server, running: 0, rng, cursor: Cursor::default(), usage: Usage::default() }
    }

    pub(super) fn has_free(&self) -> bool {
        self.running < self.server.workers
    }

    pub(super) fn release(&mut self) {
        self.running -= 1;
    }

    /// When the batch ends, and when its worker is free again.
    pub(super) fn start(
        &mut self,
        now: Nanos,
        members: impl Iterator<Item = Work>,
        was_idle: bool,
    ) -> (Nanos, Nanos) {
        let server = self.server;
        let (mut shape, mut whole, mut own, mut left) = (Shape::default(), 0.0, 0.0, 0.0);
        for work in members {
            shape.add(work.length);
            // A short member's large residual must not be multiplied by a long member's cost.
            let share = server.cost.line(Shape::single(work.length)).max(1.0);
            whole += share;
            left += share * f64::from(work.scale);
            own += share * f64::from(work.scale * work.residual);
        }
        let fitted = server.cost.of(shape, server.extrapolation);
        let factor = match server.noise {
            Noise::Recorded => own / whole,
            Noise::Resampled => {
                left / whole * server.cost.draw(shape, &mut self.cursor, &mut self.rng)
            }
        };
        let crowding = 1.0 + server.crowding * f64::from(self.running);
        let length = (fitted * factor * crowding) as Nanos;
        let wake_up = if was_idle { self.one_of(server.wake_ups) } else { 0 };
        let held = length.saturating_add(self.one_of(server.turnarounds));

        self.running += 1;
        self.usage.jobs += u64::from(shape.size);
        self.usage.busy = self.usage.busy.saturating_add(held);
        self.usage.unseen_jobs +=
            if server.cost.has_seen(shape) { 0 } else { u64::from(shape.size) };
        let start = now.saturating_add(wake_up);
        self.usage.waited += f64::from(shape.size) * start as f64;
        self.usage.worked += f64::from(shape.size) * length as f64;
        (start.saturating_add(length), start.saturating_add(held))
    }

    fn one_of(&mut self, examples: &[Nanos]) -> Nanos {
        match examples.len() as u32 {
            0 => 0,
            count => examples[self.rng.random_range(0..count) as usize],
        }
    }
}

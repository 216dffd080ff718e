//! What happened to one request, and when.

use std::time::Instant;

use crate::reply::{Reading, Reply};

/// The client's steps, in order. A request on an open connection has only the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Connect,
    Tls,
    Send,
}

pub struct Exchange {
    /// When each [`Step`] ended.
    pub step_ends: [Option<Instant>; 3],
    step: Option<Step>,
    pub first_byte: Option<Instant>,
    pub reply: Reply,
}

impl Exchange {
    pub fn new(reading: Reading) -> Exchange {
        Exchange { step_ends: [None; 3], step: None, first_byte: None, reply: Reply::new(reading) }
    }

    pub fn begin(&mut self, step: Step) {
        self.step = Some(step);
    }

    /// Also called when the request ends, so that a step which hung gets the time.
    pub fn end_step(&mut self, at: Instant) {
        if let Some(step) = self.step.take() {
            self.step_ends[step as usize] = Some(at);
        }
    }
}

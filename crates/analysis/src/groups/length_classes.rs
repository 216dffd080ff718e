//! Classes of length for `--by input_length`: up to the power of two that holds the median request,
//! and then each four times as long.

use tailsight_model::Sym;

use crate::Error;
use crate::stats::median;
use crate::traces::{Request, Traces};

const GROWTH: u64 = 4;

pub(super) struct LengthClasses {
    keys: Vec<Sym>,
    first_edge: u64,
}

impl LengthClasses {
    pub(super) fn new(traces: &Traces, keys: &[Sym], name: &str) -> Result<LengthClasses, Error> {
        let recording = &traces.recording;
        let stated = recording
            .spans
            .indices()
            .filter_map(|span| recording.spans.first_attribute(span, keys));
        match median(stated.filter_map(|length| length.number(&recording.strings))) {
            usual if usual > 0.0 => Ok(LengthClasses {
                keys: keys.to_vec(),
                first_edge: (usual.min(1e12) as u64).next_power_of_two(),
            }),
            _ => Err(Error::NoLengths { name: name.to_owned() }),
        }
    }

    /// Such as `33-128`.
    pub(super) fn of(&self, traces: &Traces, request: &Request) -> Option<String> {
        let length = traces
            .forest
            .joins
            .views_of(request.root)
            .find_map(|view| traces.nearby_number(view, &self.keys))?;
        let (mut from, mut to) = (0, self.first_edge);
        while length.min(1e15) > to as f64 {
            (from, to) = (to + 1, to * GROWTH);
        }
        Some(format!("{from}-{to}"))
    }
}

//! Tells a closed loop, where each client sends when its last request ends, from open traffic.
//!
//! Replayed as if open, a closed loop would pile up behind any slower server, and leave a faster
//! one idle.

use tailsight_model::Nanos;
use tailsight_report::number::counted;

use crate::stats::median;

/// The clients of a closed loop are nearly always waiting for a reply.
const MIN_OCCUPANCY: f64 = 0.7;
const MIN_ROUNDS: usize = 3;

pub(super) struct ClosedLoop {
    pub clients: usize,
    /// For each request, the time from the reply that freed its client until it was sent.
    pub pauses: Vec<Nanos>,
}

impl ClosedLoop {
    pub(super) fn in_words(&self) -> String {
        let clients = counted(self.clients as u64, "client");
        format!("The traffic is a closed loop of {clients}: each sends when its last request ends.")
    }

    /// `times` are the start and end of each request, in order of start.
    pub(super) fn detect(times: &[(Nanos, Nanos)]) -> Option<ClosedLoop> {
        let mut ends: Vec<Nanos> = times.iter().map(|&(_, end)| end).collect();
        ends.sort_unstable();
        let in_flight = |(sent, &(start, _)): (usize, &(Nanos, Nanos))| {
            (sent + 1).saturating_sub(ends.partition_point(|&end| end <= start))
        };
        let clients = times.iter().enumerate().map(in_flight).max()?.max(1);
        let busy: f64 = times.iter().map(|&(start, end)| (end - start) as f64).sum();
        let length = (ends.last()? - times[0].0) as f64;
        if times.len() < MIN_ROUNDS * clients || busy < MIN_OCCUPANCY * clients as f64 * length {
            return None;
        }
        let pause = |(nth, &(start, _)): (usize, &(Nanos, Nanos))| {
            nth.checked_sub(clients).map_or(0, |freed| (start - ends[freed]).max(0))
        };
        let pauses: Vec<Nanos> = times.iter().enumerate().map(pause).collect();
        // Evenly paced traffic fills its places too, but keeps to the clock and not to the replies.
        let gaps: Vec<Nanos> = times.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        let is_prompt = median(pauses[clients..].iter().map(|&pause| pause as f64))
            <= 0.02 * busy / times.len() as f64;
        (is_prompt || 2.0 * spread(&pauses[clients..]) < spread(&gaps))
            .then_some(ClosedLoop { clients, pauses })
    }
}

/// The mean distance from the median.
fn spread(times: &[Nanos]) -> f64 {
    let middle = median(times.iter().map(|&time| time as f64));
    times.iter().map(|&time| (time as f64 - middle).abs()).sum::<f64>() / times.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn length(nth: usize) -> Nanos {
        10_000 + (nth * nth % 17) as Nanos * 100
    }

    #[test]
    fn clients_that_wait_for_their_replies_are_counted() {
        let mut free = [0; 4];
        let mut send = |nth| {
            let client = free.iter_mut().min().unwrap();
            let start = *client + 500;
            *client = start + length(nth);
            (start, *client)
        };
        let times: Vec<_> = (0..200).map(&mut send).collect();
        let found = ClosedLoop::detect(&times).unwrap();
        assert_eq!((found.clients, found.pauses[100]), (4, 500));
    }

    #[test]
    fn evenly_paced_traffic_is_open() {
        let paced = |nth: usize| (nth as Nanos * 3_000, nth as Nanos * 3_000 + length(nth));
        assert!(ClosedLoop::detect(&Vec::from_iter((0..200).map(paced))).is_none());
    }
}

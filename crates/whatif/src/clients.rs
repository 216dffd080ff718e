//! Tells a closed loop, where each client sends when its last request ends, from open traffic.
//!
//! Replayed as if open, a closed loop would pile up behind any slower server, and leave a faster
//! one idle.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tailsight_analysis::stats::median;
use tailsight_model::Nanos;
use tailsight_report::number::counted;

/// The clients of a closed loop are nearly always waiting for a reply.
const MIN_OCCUPANCY: f64 = 0.7;
const MIN_ROUNDS: usize = 3;
/// Standard errors by which arrivals must shun the busy moments.
const MIN_ERRORS: f64 = 4.0;
/// The spread of the gaps over their mean; random arrivals have 0.69.
const MIN_UNEVENNESS: f64 = 0.5;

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
        if times.len() < MIN_ROUNDS * clients {
            return None;
        }
        let thinking = || with_thinking(times, &ends, clients, busy / length);
        if busy < MIN_OCCUPANCY * clients as f64 * length {
            return thinking();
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
            .or_else(thinking)
    }
}

/// Clients that think between requests show in the rate of arrivals, which falls in a straight line
/// as more of them wait, to nothing when all do. Open traffic takes no notice, and bursts rise.
fn with_thinking(
    times: &[(Nanos, Nanos)],
    ends: &[Nanos],
    peak: usize,
    mean_in_flight: f64,
) -> Option<ClosedLoop> {
    let (count, length) = (times.len() as f64, (ends.last()? - times[0].0) as f64);
    let (mut ended, mut now, mut variance, mut seen) = (0, times[0].0, 0.0, 0.0);
    for (sent, &(start, _)) in times.iter().enumerate() {
        loop {
            let (until, level) = (ends[ended].min(start), sent.saturating_sub(ended) as f64);
            variance += (until - now) as f64 / length * (level - mean_in_flight).powi(2);
            now = until;
            if ends[ended] > start || ended + 1 == ends.len() {
                break seen += level / count;
            }
            ended += 1;
        }
    }
    // By how much fewer are in flight at an arrival than at any moment.
    let shortfall = mean_in_flight - seen;
    let gaps: Vec<Nanos> = times.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    // Evenly paced traffic also arrives when the last request has had time to leave.
    let is_paced = spread(&gaps) < MIN_UNEVENNESS * length / count;
    if is_paced || shortfall < MIN_ERRORS * (variance / count).sqrt().max(f64::MIN_POSITIVE) {
        return None;
    }
    let clients = ((mean_in_flight + variance / shortfall).round() as usize).max(peak);
    let thought = (clients as f64 - mean_in_flight) * length / count;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let pauses = times.iter().map(|_| (-(1.0 - rng.random::<f64>()).ln() * thought) as Nanos);
    // With most clients thinking at any time, a few more that wait change nothing.
    (clients <= 3 * peak && peak > 2).then(|| ClosedLoop { clients, pauses: pauses.collect() })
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

    /// One worker behind a queue. With no `clients`, arrivals are random.
    fn served(clients: Option<usize>) -> Vec<(Nanos, Nanos)> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(3);
        let mut random = |mean: f64| (-(1.0 - rng.random::<f64>()).ln() * mean) as Nanos;
        let (mut next, mut free) = (vec![0; clients.unwrap_or(1)], 0);
        let send = |nth| {
            let client = next.iter_mut().min().unwrap();
            let start = *client;
            free = start.max(free) + length(nth);
            *client = if clients.is_some() { free + random(8e4) } else { start + random(1.3e4) };
            (start, free)
        };
        (0..1500).map(send).collect()
    }

    #[test]
    fn clients_that_think_are_told_from_random_arrivals() {
        let found = ClosedLoop::detect(&served(Some(10))).unwrap();
        assert!((9..=12).contains(&found.clients), "{}", found.clients);
        assert!(ClosedLoop::detect(&served(None)).is_none());
    }

    #[test]
    fn evenly_paced_traffic_is_open() {
        let paced = |nth: usize| (nth as Nanos * 3_000, nth as Nanos * 3_000 + length(nth));
        assert!(ClosedLoop::detect(&Vec::from_iter((0..200).map(paced))).is_none());
    }
}

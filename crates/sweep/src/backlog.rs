//! Whether the number of unanswered requests keeps growing.
//!
//! A burst or a short freeze raises that number too, but it comes down again. So the test is on its
//! floor, the least in each of a few stretches of time, which must rise in both halves of the step:
//! a server that fills its batches and then keeps up rises only in the first.

const STRETCHES: usize = 7;
/// Of the whole rise, in each half.
const MIN_SHARE_OF_HALF: f64 = 0.2;
/// Of the arrivals. Less is a drift in the server's speed, which the objectives will judge.
const MIN_EXCESS: f64 = 0.02;

/// The share of `arrivals` that stayed unanswered, if the backlog is growing. `in_flight` was
/// counted at even intervals.
pub(crate) fn excess(in_flight: &[u64], arrivals: f64) -> Option<f64> {
    let floor = |nth: usize| {
        let [from, to] = [nth, nth + 1].map(|edge| edge * in_flight.len() / STRETCHES);
        in_flight[from..to].iter().min().map(|&least| least as f64)
    };
    let (first, middle, last) = (floor(0)?, floor(STRETCHES / 2)?, floor(STRETCHES - 1)?);
    let rise = last - first;
    // With many requests served at once, their number varies by its square root.
    let noise = 4.0 + 3.0 * first.sqrt();
    let is_steady = (middle - first).min(last - middle) >= MIN_SHARE_OF_HALF * rise;
    (is_steady && rise >= noise.max(MIN_EXCESS * arrivals)).then_some(rise / arrivals)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_growing(count_at: impl Fn(u64) -> u64) -> bool {
        excess(&(0..140).map(count_at).collect::<Vec<_>>(), 1000.0).is_some()
    }

    #[test]
    fn only_a_floor_that_keeps_rising_is_a_backlog() {
        assert!(is_growing(|tick| tick / 2 + tick % 7));
        assert!(!is_growing(|_| 500), "many at once");
        assert!(!is_growing(|tick| tick.min(50) * 4), "batches fill, then it keeps up");
        assert!(!is_growing(|tick| tick % 15 * tick), "bursts that drain");
        assert!(!is_growing(|tick| tick.saturating_sub(110) * 9), "a freeze at the end");
        assert_eq!(excess(&[1, 50, 99], 100.0), None, "too few counts");
    }
}

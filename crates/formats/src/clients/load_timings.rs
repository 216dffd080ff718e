//! From the timings in a reply's headers to stages that run one after another.

use tailsight_model::Nanos;
use tailsight_model::time::MILLISECOND;

/// By how much a server may round a timing up.
const ROUNDING: Nanos = MILLISECOND / 2;
const USUAL_TOTALS: [&str; 5] = ["total", "e2e", "request", "response", "elapsed"];
/// Of the requests, a total holds the other timings in at least this share.
const MIN_HOLDING_SHARE: f64 = 0.9;

/// What a total adds to its parts varies by less than this share of their own variance. For a stage
/// beside them it would be all of it, or more.
const MAX_OWN_VARIANCE: f64 = 0.05;
const MIN_FOR_VARIANCE: usize = 20;

/// A name and a length.
pub(super) type Timing = (String, Nanos);

/// The names of the timings that hold others. They are settled once for a log: a slow request has
/// room for a total beside its parts, so only slow ones would keep it.
#[derive(Default)]
pub(super) struct Totals(Vec<String>);

impl Totals {
    /// From some requests' timings, each with the client's wait for the headers.
    pub(super) fn of(requests: &[(Vec<Timing>, Nanos)]) -> Totals {
        /// Deeper nesting is no accident, and each level takes a pass.
        const MAX_LEVELS: usize = 4;
        let mut totals = Totals::default();
        for _ in 0..MAX_LEVELS {
            let next =
                totals.next_among(requests).or_else(|| totals.moving_with_the_rest(requests));
            let Some(name) = next else { break };
            totals.0.push(name);
        }
        totals
    }

    /// The one that most often is why the timings do not fit, if it nearly always holds the rest.
    fn next_among(&self, requests: &[(Vec<Timing>, Nanos)]) -> Option<String> {
        let several = || {
            let all = requests.iter().map(|(timings, wait)| (self.parts(timings), *wait));
            all.filter(|(stages, _)| stages.len() > 1)
        };
        let mut suspects: Vec<&str> = several()
            .filter(|(stages, wait)| !fits(stages, *wait))
            .filter_map(|(stages, wait)| holder(&stages).filter(|&it| fits(&[it], wait)))
            .map(|(name, _)| name)
            .collect();
        suspects.sort_unstable();
        let name = suspects.chunk_by(|a, b| a == b).max_by_key(|same| same.len())?[0];
        let (mut named, mut holding) = (0.0, 0.0);
        for (mut stages, _) in several() {
            let Some(nth) = stages.iter().position(|it| it.0 == name) else { continue };
            let (_, length) = stages.remove(nth);
            named += 1.0;
            holding += f64::from(u8::from(fits(&stages, length)));
        }
        (holding >= MIN_HOLDING_SHARE * named).then(|| name.to_owned())
    }

    /// The one that rises and falls with the sum of the others. A far client waits so long that a
    /// total and its parts always fit.
    fn moving_with_the_rest(&self, requests: &[(Vec<Timing>, Nanos)]) -> Option<String> {
        let all =
            Vec::from_iter(requests.iter().map(|it| self.parts(&it.0)).filter(|it| it.len() > 1));
        let (name, _) = all.iter().find_map(|stages| holder(stages))?;
        let split = |stages: &Vec<(&str, Nanos)>| {
            let own = stages.iter().find(|it| it.0 == name)?.1 as f64;
            Some((own, stages.iter().map(|it| it.1 as f64).sum::<f64>() - own))
        };
        let pairs = Vec::from_iter(all.iter().filter_map(split));
        let variance = |of: fn(&(f64, f64)) -> f64| {
            let mean = pairs.iter().map(of).sum::<f64>() / pairs.len() as f64;
            pairs.iter().map(|it| (of(it) - mean).powi(2)).sum::<f64>()
        };
        let is_total = variance(|it| it.0 - it.1) < MAX_OWN_VARIANCE * variance(|it| it.1);
        (pairs.len() >= MIN_FOR_VARIANCE && is_total).then(|| name.to_owned())
    }

    /// The stages in the order in which they ran, if they fit into `wait`.
    pub(super) fn sequence<'a>(
        &self,
        timings: &'a [Timing],
        wait: Nanos,
    ) -> Option<Vec<(&'a str, Nanos)>> {
        let mut stages = self.parts(timings);
        // A queue that nothing follows was not listed in the order of time.
        if stages.last().is_some_and(|(name, _)| is_queue(name)) {
            stages.rotate_right(1);
        }
        fits(&stages, wait).then_some(stages)
    }

    /// A total is kept if there is nothing else.
    fn parts<'a>(&self, timings: &'a [Timing]) -> Vec<(&'a str, Nanos)> {
        let is_total = |name: &str| {
            USUAL_TOTALS.iter().any(|total| name.eq_ignore_ascii_case(total))
                || self.0.iter().any(|total| total == name)
        };
        let mut stages: Vec<_> = timings.iter().map(|(name, length)| (&**name, *length)).collect();
        if !stages.iter().all(|(name, _)| is_total(name)) {
            stages.retain(|(name, _)| !is_total(name));
        }
        stages
    }
}

/// The longest, if the others fit into it. Of equals the first, since a total is often listed first.
fn holder<'a>(stages: &[(&'a str, Nanos)]) -> Option<(&'a str, Nanos)> {
    let longest = (0..stages.len()).rev().max_by_key(|&nth| stages[nth].1)?;
    let mut others = stages.to_vec();
    let holder = others.remove(longest);
    fits(&others, holder.1).then_some(holder)
}

fn fits(stages: &[(&str, Nanos)], within: Nanos) -> bool {
    let sum = stages.iter().fold(0, |sum: Nanos, (_, length)| sum.saturating_add(*length));
    sum <= within + ROUNDING * stages.len().max(2) as Nanos
}

fn is_queue(name: &str) -> bool {
    let has_queue = name.as_bytes().windows(4).any(|part| part.eq_ignore_ascii_case(b"queu"));
    has_queue || name.eq_ignore_ascii_case("wait")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_of_any_name_is_known_by_moving_with_its_parts() {
        let totals = |app: fn(Nanos, Nanos) -> Nanos| {
            let request = |nth: Nanos| {
                let timings = [("db", 2 + nth % 9), ("app", app(nth, 2 + nth % 9))];
                (
                    timings.map(|(name, ms)| (name.to_owned(), ms * MILLISECOND)).into(),
                    900 * MILLISECOND,
                )
            };
            Totals::of(&Vec::from_iter((0..50).map(request))).0
        };
        assert_eq!(totals(|_, db| db + 20), ["app"]);
        assert!(totals(|nth, _| 20 + nth % 4).is_empty());
        assert!(totals(|_, db| 2 * db).is_empty());
    }
}

//! Makes a sample's weights agree with the census.
//!
//! Neighbouring bins are pooled until they have a few members, whose weights are scaled to the
//! pool's count. The bin of each percentile that reports show is a pool by itself, and gets a
//! member from the census if the draw gave it none. So those percentiles are right to a bin's width.

use std::collections::{BTreeMap, BTreeSet};

use super::census::{Census, SampledRequest, Stratum};

const PINNED: [f64; 7] = [0.4, 0.5, 0.6, 0.9, 0.95, 0.99, 0.999];
/// With fewer, scaling would undo the differences between their chances.
const MIN_POOL: usize = 12;
/// A tail with fewer members is given more of the census's.
const MIN_TAIL: usize = 10;

/// Each request once, with a weight above zero.
pub(super) fn calibrate(
    census: &Census,
    mut members: Vec<SampledRequest>,
    percentile: f64,
) -> Vec<SampledRequest> {
    members.sort_by(|a, b| (&a.trace, &a.span).cmp(&(&b.trace, &b.span)));
    members.dedup_by(|again, first| (&again.trace, &again.span) == (&first.trace, &first.span));
    let mut by_stratum = vec![BTreeMap::<i64, Vec<SampledRequest>>::new(); census.strata.len()];
    for member in members {
        // One that arrived after the census is not of what was counted.
        if census.strata.get(member.stratum).is_some_and(|it| it.bins.contains_key(&member.bin)) {
            by_stratum[member.stratum].entry(member.bin).or_default().push(member);
        }
    }
    let strata =
        census.strata.iter().zip(by_stratum).filter(|(stratum, _)| !stratum.bins.is_empty());
    strata.flat_map(|(stratum, drawn)| of_stratum(stratum, drawn, percentile / 100.0)).collect()
}

#[derive(Default)]
struct Pool {
    requests: f64,
    members: Vec<SampledRequest>,
}

impl Pool {
    /// Failures are drawn more often than others, and must not stand for those that were missed.
    fn scaled(self) -> impl Iterator<Item = SampledRequest> {
        let [failed, fine] = [true, false].map(|has_failed| {
            let members = self.members.iter().filter(|it| it.has_failed == has_failed);
            members.map(|member| member.weight).sum::<f64>()
        });
        let [for_failed, for_fine] = match fine > 0.0 && failed < self.requests {
            true => [1.0, (self.requests - failed) / fine],
            false => [self.requests / (failed + fine); 2],
        };
        self.members.into_iter().map(move |member| {
            let scale = if member.has_failed { for_failed } else { for_fine };
            SampledRequest { weight: member.weight * scale, ..member }
        })
    }
}

fn of_stratum(
    stratum: &Stratum,
    mut drawn: BTreeMap<i64, Vec<SampledRequest>>,
    share: f64,
) -> Vec<SampledRequest> {
    let mut pins: BTreeSet<i64> =
        PINNED.iter().chain(&[share, 1.0]).map(|&it| stratum.bin_at(it)).collect();
    if drawn.range(stratum.bin_at(share)..).map(|(_, members)| members.len()).sum::<usize>()
        < MIN_TAIL
    {
        let through_tail = |nth| share + (1.0 - share) * nth as f64 / MIN_TAIL as f64;
        pins.extend((1..MIN_TAIL).map(|nth| stratum.bin_at(through_tail(nth))));
    }
    let (mut pools, mut open) = (Vec::<Pool>::new(), Pool::default());
    for (nth, bin) in &stratum.bins {
        let mut members = drawn.remove(nth).unwrap_or_default();
        if !pins.contains(nth) {
            open.requests += bin.requests;
            open.members.extend(members);
            if open.members.len() >= MIN_POOL {
                pools.push(std::mem::take(&mut open));
            }
            continue;
        }
        let is_maximum = stratum.bins.last_key_value().is_some_and(|(last, _)| last == nth);
        let has_slowest = members.iter().any(|member| member.id() == bin.slowest.id());
        if !has_slowest && (is_maximum || members.iter().all(|member| member.has_failed)) {
            members.push(bin.slowest.clone());
        }
        // Requests with nobody to stand for them join a neighbour, which takes them past no pin.
        let mut pinned = Pool { requests: bin.requests, members };
        match std::mem::take(&mut open) {
            before if before.members.is_empty() => {
                pools.last_mut().unwrap_or(&mut pinned).requests += before.requests
            }
            before => pools.push(before),
        }
        pools.push(pinned);
    }
    pools.into_iter().flat_map(Pool::scaled).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::census::Bin;
    use super::*;

    #[test]
    fn a_failure_does_not_stand_for_the_others_of_its_bin() {
        let member = |span: &str| SampledRequest {
            span: span.into(),
            weight: 1.0,
            ..SampledRequest::default()
        };
        let bins = BTreeMap::from([
            (0, Bin { requests: 100.0, slowest: member("a") }),
            (1, Bin { requests: 1.0, slowest: member("b") }),
        ]);
        let drawn = BTreeMap::from([(0, vec![SampledRequest { has_failed: true, ..member("c") }])]);
        let sample = of_stratum(&Stratum { bins }, drawn, 0.99);
        assert_eq!(Vec::from_iter(sample.iter().map(|it| it.weight)), [1.0, 99.0, 1.0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_was_drawn_the_count_and_the_percentiles_are_the_census_s(
            bins in prop::collection::vec((1..5000u32, prop::collection::vec(1.0..900.0, 0..3), 0..4u8), 1..200),
        ) {
            let (mut stratum, mut drawn) = (Stratum::default(), BTreeMap::new());
            for ((requests, weights, luck), bin) in bins.into_iter().zip(0..) {
                let member = |(weight, nth): (f64, u8)| SampledRequest { bin, weight, span: vec![b'1' + nth], ..SampledRequest::default() };
                stratum.bins.insert(bin, Bin { requests: requests.into(), slowest: member((1.0, 7)) });
                drawn.insert(bin, weights.into_iter().zip(0..).filter(|_| luck == 0).map(member).collect());
            }
            let sample = of_stratum(&stratum, drawn, 0.97);
            let total: f64 = sample.iter().map(|member| member.weight).sum();
            prop_assert!((total / stratum.requests() - 1.0).abs() < 1e-9);
            for share in [0.5, 0.95, 0.97, 0.99, 1.0] {
                let mut missing = total * (share - 1e-10);
                let at_share = sample.iter().find(|member| { missing -= member.weight; missing <= 0.0 });
                prop_assert_eq!(at_share.map(|member| member.bin), Some(stratum.bin_at(share)));
            }
        }
    }
}

//! Whether runs had the same arrivals, and if so, how to cut them into the same blocks.

use tailsight_analysis::Study;
use tailsight_analysis::groups::Group;
use tailsight_analysis::stats::median;
use tailsight_model::Nanos;

use super::estimate::BLOCKS;
use super::of_requests::MIN_REQUESTS;

/// Two arrivals are one if they lie within this share of the mean gap. By chance, about half do.
const TOLERANCE: f64 = 0.3;
/// Of the longer run. The others were a warm-up, were lost, or were stamped late.
const MIN_MATCHED: f64 = 0.85;
/// Each run may have so many requests that the other lacks, beyond the difference in their lengths.
const SLACK: usize = 20;
const MAX_SHIFT: usize = 1000;
/// So many arrivals give the offset between two clocks.
const WINDOW: usize = 40;
/// A busy queue remembers its backlog for up to this many times as many requests.
const MEMORY: usize = 20;

pub(super) struct Pairing {
    /// In the order given.
    pub runs: Vec<Cut>,
    /// For each block, the number of its stretch. Blocks that share a backlog are one stretch, and
    /// only stretches are independent.
    pub stretches: [usize; BLOCKS],
}

pub(super) struct Cut {
    /// So many of its first requests came before the arrivals that all runs have.
    pub warm_up: usize,
    /// Where each block begins among the rest.
    pub edges: [usize; BLOCKS],
}

/// One run's requests in order of their start, on the first run's clock.
struct Timeline {
    starts: Vec<Nanos>,
    /// Sorted too.
    ends: Vec<Nanos>,
}

impl Pairing {
    pub(super) fn find(runs: &[(&Study, &Group)]) -> Option<Pairing> {
        let times: Vec<_> = runs.iter().map(|it| times(it.0, it.1)).collect::<Option<_>>()?;
        let alignments: Vec<(Nanos, isize)> =
            times.iter().map(|it| align(&times[0][0], &it[0])).collect::<Option<_>>()?;
        // Only a surplus is left out, so that a slow start cannot hide.
        let least = alignments.iter().map(|it| it.1).min()?;
        let warm_ups = Vec::from_iter(alignments.iter().map(|it| it.1.abs_diff(least)));
        let timeline = |nth: usize| {
            let [starts, mut ends] = times[nth].each_ref().map(|times| {
                Vec::from_iter(times.iter().skip(warm_ups[nth]).map(|it| it - alignments[nth].0))
            });
            ends.sort_unstable();
            (starts.len() >= MIN_REQUESTS).then_some(Timeline { starts, ends })
        };
        let timelines: Vec<Timeline> = (0..runs.len()).map(timeline).collect::<Option<_>>()?;
        let mut cuts =
            Vec::from_iter(warm_ups.iter().map(|&warm_up| Cut { warm_up, edges: [0; _] }));
        let mut stretches = [0; BLOCKS];
        for block in 1..BLOCKS {
            let (time, is_calm) = edge(&timelines, block);
            stretches[block] = stretches[block - 1] + usize::from(is_calm);
            for (cut, timeline) in cuts.iter_mut().zip(&timelines) {
                cut.edges[block] = timeline.first_from(time);
            }
        }
        Some(Pairing { runs: cuts, stretches })
    }

    pub(super) fn n_stretches(&self) -> usize {
        self.stretches[BLOCKS - 1] + 1
    }
}

impl Timeline {
    fn first_from(&self, time: Nanos) -> usize {
        self.starts.partition_point(|&start| start < time)
    }

    /// What the next request to arrive finds in flight.
    fn backlog_after(&self, time: Nanos) -> usize {
        let next = self.first_from(time);
        let ended = |start: &Nanos| self.ends.partition_point(|end| end <= start);
        self.starts.get(next).map_or(0, |start| next.saturating_sub(ended(start)))
    }
}

/// The starts, and the ends. Samples of the same traffic hold different requests.
fn times(study: &Study, group: &Group) -> Option<[Vec<Nanos>; 2]> {
    let is_whole = !group.requests.iter().any(|it| it.is_weighted);
    let is_usable =
        is_whole && group.is_timed && group.timelines == 1 && group.requests.len() >= MIN_REQUESTS;
    let spans = &study.recording.spans;
    let of = |column: &[Nanos]| group.requests.iter().map(|it| column[it.root as usize]).collect();
    is_usable.then(|| [of(&spans.start), of(&spans.end)])
}

/// How far the other's clock is ahead, and how many more requests it has before the common ones.
fn align(own: &[Nanos], other: &[Nanos]) -> Option<(Nanos, isize)> {
    let gap = own[own.len() - 1].checked_sub(own[0])? as f64 / own.len() as f64;
    let tolerance = Some((TOLERANCE * gap) as Nanos).filter(|it| *it > 0)?;
    let needed = MIN_MATCHED * own.len().max(other.len()) as f64;
    let most = (own.len().abs_diff(other.len()) + SLACK).min(MAX_SHIFT) as isize;
    // The smallest shift that fits, since evenly spaced arrivals fit at any.
    (0..=most).flat_map(|shift| [shift, -shift]).find_map(|shift| {
        let middle = own.len() / 2;
        let theirs = other.get(middle.checked_add_signed(shift)?..)?;
        let offsets = own[middle..].iter().zip(theirs).take(WINDOW).map(|(a, b)| b - a);
        let first = offsets.clone().next()?;
        let offset = first + median(offsets.clone().map(|it| (it - first) as f64)) as Nanos;
        if median(offsets.map(|it| it.abs_diff(offset) as f64)) > tolerance as f64 {
            return None;
        }
        let (mut at, mut n_matched, mut surplus) = ([0, 0], 0.0, None);
        while let Some((a, b)) = own.get(at[0]).zip(other.get(at[1])) {
            let lead = b - a - offset;
            if lead.abs() <= tolerance {
                surplus.get_or_insert(at[1] as isize - at[0] as isize);
                (at, n_matched) = (at.map(|it| it + 1), n_matched + 1.0);
            } else {
                at[usize::from(lead < 0)] += 1;
            }
        }
        Some((offset, surplus?)).filter(|_| n_matched >= needed)
    })
}

/// When a block begins, and whether every run is calm then: at the nearest calm moment, if any.
fn edge(timelines: &[Timeline], block: usize) -> (Nanos, bool) {
    let starts = &timelines[0].starts;
    let (usual, length) = (block * starts.len() / BLOCKS, starts.len() / BLOCKS);
    let before = |nth: usize| starts[nth - 1].midpoint(starts[nth]);
    let is_calm =
        |time: &Nanos| timelines.iter().all(|it| it.backlog_after(*time) <= length / MEMORY);
    let nearby = (0..length / 2).flat_map(|step| [usual - step, usual + step]);
    nearby.map(before).find(is_calm).map_or((before(usual), false), |time| (time, true))
}

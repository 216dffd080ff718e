//! The points of one series, packed in blocks. Series that were scraped together share their times.

use std::sync::Arc;

use foldhash::HashSet;

use crate::{Nanos, Packed};

const BLOCK: usize = 128;
/// Fewer points take more room in a block than outside one.
const MIN_BLOCK: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// On the wall clock.
    pub time: Nanos,
    pub value: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Points {
    blocks: Vec<Block>,
    /// The latest, until they fill a block.
    loose: Vec<Point>,
    len: usize,
}

#[derive(Clone, Debug)]
struct Block {
    times: Arc<[Nanos]>,
    values: Packed,
}

/// The times of the blocks made so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedTimes(HashSet<Arc<[Nanos]>>);

impl Points {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = Point> + Clone {
        let packed = self.blocks.iter().flat_map(|it| (0..it.times.len()).map(|nth| it.get(nth)));
        packed.chain(self.loose.iter().copied())
    }

    /// Each with the one after it.
    pub fn pairs(&self) -> impl Iterator<Item = (Point, Point)> {
        self.iter().zip(self.iter().skip(1))
    }

    pub fn first(&self) -> Option<Point> {
        self.iter().next()
    }

    pub fn last(&self) -> Option<Point> {
        let packed = || self.blocks.last().map(|block| block.get(block.times.len() - 1));
        self.loose.last().copied().or_else(packed)
    }

    /// For searching among them.
    pub fn to_vec(&self) -> Vec<Point> {
        self.iter().collect()
    }

    #[inline]
    pub(crate) fn push(&mut self, point: Point, shared: &mut SharedTimes) {
        self.loose.push(point);
        self.len += 1;
        if self.loose.len() == BLOCK {
            self.pack_loose(shared);
        }
    }

    /// In order of time, keeping the first of several points at one instant.
    pub(crate) fn sort(&mut self, shared: &mut SharedTimes) {
        let packed = self.blocks.iter().flat_map(|block| block.times.iter().copied());
        if packed.chain(self.loose.iter().map(|it| it.time)).is_sorted_by(|a, b| a < b) {
            return self.trim(shared);
        }
        let mut points = self.to_vec();
        points.sort_by_key(|point| point.time);
        points.dedup_by_key(|point| point.time);
        *self = Points::of(points, shared);
    }

    pub(crate) fn of(all: impl IntoIterator<Item = Point>, shared: &mut SharedTimes) -> Points {
        let mut points = Points::default();
        all.into_iter().for_each(|point| points.push(point, shared));
        points.trim(shared);
        points
    }

    /// With its share of the times.
    pub(crate) fn heap_bytes(&self) -> usize {
        let of_block = |Block { times, values }: &Block| {
            values.heap_bytes() + size_of_val(&**times) / Arc::strong_count(times)
        };
        self.blocks.iter().map(of_block).sum::<usize>()
            + self.blocks.capacity() * size_of::<Block>()
            + self.loose.capacity() * size_of::<Point>()
    }

    fn trim(&mut self, shared: &mut SharedTimes) {
        if self.loose.len() >= MIN_BLOCK {
            self.pack_loose(shared);
        }
        self.loose.shrink_to_fit();
        self.blocks.shrink_to_fit();
    }

    fn pack_loose(&mut self, SharedTimes(shared): &mut SharedTimes) {
        let (times, values): (Vec<Nanos>, Vec<f64>) =
            self.loose.drain(..).map(|point| (point.time, point.value)).unzip();
        let times = shared.get(&times[..]).cloned().unwrap_or_else(|| {
            let times = Arc::<[Nanos]>::from(times);
            shared.insert(times.clone());
            times
        });
        self.blocks.push(Block { times, values: Packed::new(&values) });
    }
}

impl Block {
    #[inline]
    fn get(&self, nth: usize) -> Point {
        Point { time: self.times[nth], value: self.values.get(nth) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_points_in_any_order_are_sorted_and_the_first_of_a_time_stays() {
        for count in [0, 1, MIN_BLOCK, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK + MIN_BLOCK] {
            let point = |nth: usize| Point { time: nth as Nanos, value: (nth * nth) as f64 };
            let repeated = (0..count).map(|nth| Point { value: -1.0, ..point(nth) });
            let shared = &mut SharedTimes::default();
            let mut points = Points::of((0..count).rev().map(point).chain(repeated), shared);
            points.sort(shared);
            let expected = Vec::from_iter((0..count).map(point));
            assert_eq!((points.len(), points.last()), (count, expected.last().copied()));
            assert_eq!(points.to_vec(), expected);
        }
    }

    #[test]
    fn counters_that_were_scraped_together_take_under_three_bytes_a_point() {
        let shared = &mut SharedTimes::default();
        let point = |nth: i64| Point { time: 15_000 * nth + nth % 7, value: 70.0 * nth as f64 };
        let all = Vec::from_iter((0..50).map(|_| Points::of((0..1000).map(point), shared)));
        assert!(all.iter().map(Points::heap_bytes).sum::<usize>() < 3 * 50 * 1000);
    }
}

//! The time of each request in each of its stages.
//!
//! There are more cells than spans, but most requests share a few shapes. So a request holds only its
//! times, and its shape says which stage each belongs to.

use std::sync::Arc;

use foldhash::HashMap;
use tailsight_model::Nanos;

use super::StageId;

/// One stage in one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub stage: StageId,
    /// Its time on the critical path. A request's cells sum to its latency.
    pub critical: Nanos,
    /// The union of its spans, on the path or not.
    pub duration: Nanos,
}

/// Where a stage's times lie among those of a request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Column {
    stage: StageId,
    at: u32,
    /// A time of over four seconds takes two words.
    is_long: bool,
    /// Otherwise it is the critical time, and is not repeated.
    has_duration: bool,
}

#[derive(Clone, Copy)]
struct Row {
    shape: u32,
    first_word: u32,
}

#[derive(Default)]
pub(super) struct Cells {
    rows: Vec<Row>,
    words: Vec<u32>,
    /// Each in order of stage.
    shapes: Vec<Arc<[Column]>>,
    shape_ids: HashMap<Arc<[Column]>, u32>,
    next_shape: Vec<Column>,
}

impl Cells {
    /// Adds a request. `cells` are in order of stage.
    pub(super) fn push(&mut self, cells: &[Cell]) {
        let first_word = self.words.len() as u32;
        let mut shape = std::mem::take(&mut self.next_shape);
        shape.clear();
        for &Cell { stage, critical, duration } in cells {
            let is_long = u32::try_from(critical | duration).is_err();
            let (at, has_duration) = (self.words.len() as u32 - first_word, duration != critical);
            shape.push(Column { stage, at, is_long, has_duration });
            for &time in &[critical, duration][..1 + usize::from(has_duration)] {
                self.words.push(time as u32);
                self.words.extend(is_long.then_some((time >> 32) as u32));
            }
        }
        let last = self.rows.last().map(|row| row.shape);
        let id = last.filter(|&last| *self.shapes[last as usize] == shape);
        let id = id.unwrap_or_else(|| self.intern(&shape));
        self.rows.push(Row { shape: id, first_word });
        self.next_shape = shape;
    }

    pub(super) fn append(&mut self, other: Cells) {
        let shapes = Vec::from_iter(other.shapes.iter().map(|shape| self.intern(shape)));
        let words = self.words.len() as u32;
        self.rows.extend(other.rows.iter().map(|row| Row {
            shape: shapes[row.shape as usize],
            first_word: words + row.first_word,
        }));
        self.words.extend(other.words);
    }

    /// For so many more requests like those so far.
    pub(super) fn reserve(&mut self, requests: usize) {
        self.words.reserve_exact(requests * self.words.len().div_ceil(self.rows.len().max(1)));
        self.rows.reserve_exact(requests);
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.words.shrink_to_fit();
    }

    #[inline]
    pub(super) fn of(&self, request: usize) -> impl Iterator<Item = Cell> + '_ {
        let row = self.rows[request];
        self.shapes[row.shape as usize].iter().map(move |column| self.read(row, column))
    }

    #[inline]
    pub(super) fn get(&self, request: usize, stage: StageId) -> Option<Cell> {
        let row = self.rows[request];
        let shape = &self.shapes[row.shape as usize];
        // Most requests have all of the first stages, which puts each at its own number.
        let at_its_number = shape.get(stage.index().wrapping_sub(1)).filter(|it| it.stage == stage);
        let sought = || Some(&shape[shape.binary_search_by_key(&stage, |it| it.stage).ok()?]);
        at_its_number.or_else(sought).map(|column| self.read(row, column))
    }

    /// For each stage, the requests that have it; `None` if all do.
    pub(super) fn requests_by_stage(&self, stages: usize) -> Vec<Option<Vec<u32>>> {
        let mut counts = vec![0; stages];
        self.shapes.iter().flat_map(|it| it.iter()).for_each(|it| counts[it.stage.index()] += 1);
        let list = |&count: &usize| (count < self.shapes.len()).then(Vec::new);
        let mut requests = Vec::from_iter(counts.iter().map(list));
        for (row, request) in self.rows.iter().zip(0..) {
            for column in self.shapes[row.shape as usize].iter() {
                requests[column.stage.index()].iter_mut().for_each(|own| own.push(request));
            }
        }
        requests
    }

    #[inline]
    fn read(&self, row: Row, column: &Column) -> Cell {
        let time = |nth: u32| {
            let at = (row.first_word + column.at + (nth << u32::from(column.is_long))) as usize;
            let high = if column.is_long { self.words[at + 1] } else { 0 };
            Nanos::from(self.words[at]) | Nanos::from(high) << 32
        };
        let critical = time(0);
        let duration = if column.has_duration { time(1) } else { critical };
        Cell { stage: column.stage, critical, duration }
    }

    fn intern(&mut self, shape: &[Column]) -> u32 {
        self.shape_ids.get(shape).copied().unwrap_or_else(|| {
            let (id, shape) = (self.shapes.len() as u32, Arc::<[Column]>::from(shape));
            self.shapes.push(shape.clone());
            self.shape_ids.insert(shape, id);
            id
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_of_any_shape_come_back_from_joined_parts() {
        let cell = |stage, critical, duration| Cell { stage: StageId(stage), critical, duration };
        let requests = [
            vec![cell(1, 5, 5), cell(2, 0, 7)],
            vec![cell(1, 1 << 32, 1 << 32), cell(3, 4, 1 << 50), cell(4, 9, 9)],
            vec![cell(1, 6, 6), cell(2, 1, u32::MAX.into())],
        ];
        let [mut all, mut later] = [Cells::default(), Cells::default()];
        requests.iter().for_each(|cells| all.push(cells));
        requests.iter().skip(1).for_each(|cells| later.push(cells));
        all.append(later);
        for (nth, cells) in requests.iter().chain(&requests[1..]).enumerate() {
            assert_eq!(&Vec::from_iter(all.of(nth)), cells);
            assert_eq!(all.get(nth, StageId(3)), cells.iter().copied().find(|it| it.stage.0 == 3));
        }
        assert_eq!(all.shapes.len(), 2);
        assert_eq!(all.requests_by_stage(5)[1..4], [None, Some(vec![0, 2, 4]), Some(vec![1, 3])]);
    }
}

//! Chooses the moments to read from, by how many requests and slow requests each had.
//!
//! Slices at even steps would miss a short incident. So a moment's chance grows with its share of
//! the tail, and it then stands for as many moments as that chance says.

use std::ops::Range;

use crate::time::MILLISECOND;
use crate::{Nanos, Slice};

pub const MAX_SLICES: usize = 24;
/// A slice with its margins is at least this many times as long as a slow request.
pub const SHORTEST_SLICE: Nanos = 5;
const WINDOWS: usize = 64;
const MAX_CELLS: Nanos = 200_000;
/// The part of a moment's chance that comes from its slow requests; the rest comes from all.
const SLICES_FOR_TAIL: f64 = 0.8;
const WINDOWS_FOR_TAIL: f64 = 0.5;
/// A smaller endpoint does not set the length of a slice.
pub const MIN_ENDPOINT_SHARE: f64 = 0.05;

/// The requests of a range, in cells of equal length.
pub struct Timeline {
    range: Range<Nanos>,
    pub step: Nanos,
    /// Those that are not empty, in order.
    pub cells: Vec<Cell>,
    /// The length of a slice's core, which is the start of a cell or all of it.
    core: Nanos,
    /// A slow request's latency: those in front of it came up to twice as long before.
    margin: Nanos,
    /// How many requests the slices may hold.
    affordable: f64,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub nth: Nanos,
    pub requests: f64,
    pub slow: f64,
}

/// Stretches of one length that a sample is drawn from, each with the chance that it had.
pub struct Windows {
    pub origin: Nanos,
    pub length: Nanos,
    /// By their number, counted from `origin`.
    pub chosen: Vec<(Nanos, f64)>,
}

impl Timeline {
    /// With no cells yet. `requests` are those of the whole range.
    pub fn new(
        range: Range<Nanos>,
        requests: f64,
        slow_latency: Nanos,
        affordable: f64,
    ) -> Timeline {
        let length = range.end - range.start;
        let margin = slow_latency.clamp(MILLISECOND, length.max(MILLISECOND));
        let time = (length as f64 * affordable / requests) as Nanos;
        let core = (time / MAX_SLICES as Nanos - 3 * margin).max(2 * margin);
        let step = core * (length / core / MAX_CELLS + 1);
        Timeline { range, step, cells: Vec::new(), core, margin, affordable }
    }

    /// As many as can be afforded, from none to `most`; and one around `asked`.
    pub fn slices(&self, most: usize, asked: Option<Nanos>) -> Vec<Slice> {
        let share_of_cell = (self.core + 3 * self.margin) as f64 / self.step as f64;
        let fits = |chosen: &Vec<(Cell, f64)>| {
            chosen.iter().map(|(cell, _)| cell.requests * share_of_cell).sum::<f64>()
                <= 1.2 * self.affordable
        };
        // Side by side, the calm cells get their share of even a few picks. Only they show what
        // the slow moments are to be compared with.
        let mut cells = self.cells.clone();
        cells.sort_by_key(|cell| cell.slow > 0.0);
        let mut choices = (1..=most).rev().map(|count| choose(&cells, count, SLICES_FOR_TAIL));
        let slice = |(cell, chance): (Cell, f64)| {
            let start = self.range.start + cell.nth * self.step;
            self.slice(start..start + self.core, (self.step / self.core) as f64 / chance)
        };
        let mut slices: Vec<Slice> = choices.find(fits).into_iter().flatten().map(slice).collect();
        slices.sort_by_key(|slice| slice.core.start);
        let is_affordable = !slices.is_empty();
        if let Some(start) =
            asked.filter(|it| is_affordable && !slices.iter().any(|slice| slice.core.contains(it)))
        {
            let next = slices.partition_point(|slice| slice.core.end <= start);
            slices.insert(next, self.slice(start..start + 1, 1.0));
        }
        slices
    }

    /// They cover about this share of the range.
    pub fn windows(&self, share: f64) -> Windows {
        let time = (self.range.end - self.range.start) as f64 * share;
        let cells_each = ((time / WINDOWS as f64 / self.step as f64).round() as Nanos).max(1);
        let chosen = choose(&self.coarse(cells_each), WINDOWS, WINDOWS_FOR_TAIL);
        let chosen = chosen.into_iter().map(|(cell, chance)| (cell.nth, chance)).collect();
        Windows { origin: self.range.start, length: cells_each * self.step, chosen }
    }

    /// The affordable stretch whose load and share of slow requests are most like the range's.
    pub fn one_stretch(&self) -> Slice {
        let (requests, slow) = totals(&self.cells);
        let cells_each = (self.affordable * self.cells.len() as f64 / requests).max(1.0) as Nanos;
        let stretches = self.coarse(cells_each);
        let unlikeness = |stretch: &Cell| {
            let load = stretch.requests * stretches.len() as f64 / requests;
            (load - 1.0).abs()
                + (stretch.slow / stretch.requests * requests / slow.max(1.0) - 1.0).abs()
        };
        let best = stretches.iter().min_by(|a, b| unlikeness(a).total_cmp(&unlikeness(b)));
        let (nth, held) = best.map_or((0, 0.0), |it| (it.nth, it.requests));
        let length = cells_each * self.step;
        let start = self.range.start + nth * length;
        let core = start..start + (length as f64 * (self.affordable / held).min(1.0)) as Nanos + 1;
        let margin = self.margin.min((core.end - core.start) / 4);
        Slice { whole: widened(&core, margin, margin), core, weight: 1.0 }
    }

    fn slice(&self, core: Range<Nanos>, weight: f64) -> Slice {
        let core = core.start..core.end.min(self.range.end);
        Slice { whole: widened(&core, 2 * self.margin, self.margin), core, weight }
    }

    fn coarse(&self, cells_each: Nanos) -> Vec<Cell> {
        let merged = |cells: &[Cell]| {
            let (requests, slow) = totals(cells);
            Cell { nth: cells[0].nth / cells_each, requests, slow }
        };
        self.cells.chunk_by(|a, b| a.nth / cells_each == b.nth / cells_each).map(merged).collect()
    }
}

pub fn widened(range: &Range<Nanos>, before: Nanos, after: Nanos) -> Range<Nanos> {
    (range.start - before).max(0)..range.end.saturating_add(after)
}

fn totals(cells: &[Cell]) -> (f64, f64) {
    cells
        .iter()
        .fold((0.0, 0.0), |(requests, slow), cell| (requests + cell.requests, slow + cell.slow))
}

/// Up to `count` cells, each with its chance, by systematic sampling in proportion to size.
fn choose(cells: &[Cell], count: usize, for_tail: f64) -> Vec<(Cell, f64)> {
    let (requests, slow) = totals(cells);
    let size = |cell: &Cell| {
        for_tail * cell.slow / slow.max(1.0) + (1.0 - for_tail) * cell.requests / requests
    };
    // A chance ends at 1. What the surest cells cannot take goes to the others.
    let mut sizes: Vec<f64> = cells.iter().map(size).collect();
    sizes.sort_unstable_by(|a, b| b.total_cmp(a));
    let (mut picks, mut rest) = (count as f64, sizes.iter().sum::<f64>());
    let mut scale = f64::INFINITY;
    for size in sizes {
        if size * picks < rest {
            scale = picks / rest;
            break;
        }
        (picks, rest) = (picks - 1.0, rest - size);
    }
    let mut position = 0.618_034f64;
    let hit = |cell: &Cell| {
        let (chance, before) = ((size(cell) * scale).min(1.0), position.floor());
        position += chance;
        (position.floor() > before).then_some((*cell, chance))
    };
    cells.iter().filter_map(hit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_incident_is_chosen_and_stands_for_no_more_than_itself() {
        let cell = |nth| Cell {
            nth,
            requests: 100.0,
            slow: if (7000..7003).contains(&nth) { 100.0 } else { 0.02 },
        };
        let cells: Vec<Cell> = (0..10_000).map(cell).collect();
        let chosen = choose(&cells, 24, SLICES_FOR_TAIL);
        assert_eq!(chosen.len(), 24);
        assert_eq!(
            chosen.iter().filter(|(cell, chance)| cell.slow > 1.0 && *chance == 1.0).count(),
            3
        );
        let slow: f64 = chosen.iter().map(|(cell, chance)| cell.slow / chance).sum();
        assert!((slow / totals(&cells).1 - 1.0).abs() < 1e-6, "{slow}");
        assert_eq!(choose(&cells[..5], 24, SLICES_FOR_TAIL).len(), 5);
    }
}

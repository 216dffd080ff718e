//! The columns of instants: their units, which belong to the request, and their order.

use foldhash::HashSet;
use tailsight_model::Nanos;
use tailsight_model::time::{SECOND, Unit};

use super::meaning::{self, Edge, Meaning};
use super::statistics::{most, nearly_all};
use super::table::{Column, Content, Table};
use super::time_column::{TimeColumn, ambiguous_unit, titles, unit_that_fits};
use crate::row::quoted;

/// Instants of one request that usually lie further apart are on different clocks.
pub(super) const MAX_USUAL_GAP: Nanos = 3600 * SECOND;
/// Ordering them takes time quadratic in their number.
const MAX_INSTANTS: usize = 128;
pub(super) const QUEUED: &[&str] = &["queued", "enqueued", "enqueue"];

#[derive(Clone, Debug)]
pub(super) struct InstantColumn {
    pub column: TimeColumn,
    pub edge: Edge,
    pub label: String,
    /// The other end of a stage that has both, as an index into the series.
    pub partner: Option<usize>,
}

/// What is known before the timeline is settled.
pub(super) struct Hints<'a> {
    pub unit: Option<Unit>,
    /// A total with a known unit.
    pub total: Option<&'a TimeColumn>,
    pub has_durations: bool,
}

pub(super) fn instant(
    table: &Table,
    column: &Column,
    notes: &mut Vec<String>,
) -> Option<InstantColumn> {
    let Meaning::Instant(edge) = column.meaning else { return None };
    let example = table.values(column.idx).next()?;
    if column.content == Content::Text {
        if example.contains(&b':') {
            notes.push(format!(
                "{} in `{}` is not a date and time that Tailsight reads, so the column was not \
                 used. Write it as 2026-03-14T10:00:00.120Z",
                quoted(example),
                column.header.title
            ));
        }
        return None;
    }
    let label = meaning::instant_label(&column.header, edge);
    Some(InstantColumn { column: TimeColumn::new(table, column), edge, label, partner: None })
}

/// Finds the unit of instants that are bare numbers on a clock of their own, or leaves them out.
pub(super) fn settle_units(
    table: &Table,
    own: &mut Vec<InstantColumn>,
    wall: &[InstantColumn],
    hints: &Hints,
    notes: &mut Vec<String>,
) -> Result<(), String> {
    let bare: Vec<&InstantColumn> =
        own.iter().filter(|instant| instant.column.lacks_unit()).collect();
    let Some(first) = bare.first() else { return Ok(()) };
    let against_total = table.rows.iter().filter_map(|row| {
        let numbers = bare.iter().filter_map(|instant| table.number(row, instant.column.idx));
        Some((spread(numbers)?, hints.total?.get(row)?))
    });
    // Two clocks advance alike from row to row.
    let against_wall = table.rows.iter().zip(table.rows.iter().skip(table.rows.len() / 2));
    let against_wall = against_wall.filter_map(|(early, late)| {
        let (wall, idx) = (&wall.first()?.column, first.column.idx);
        let advance = table.number(late, idx)? - table.number(early, idx)?;
        Some((advance, wall.get(late)? - wall.get(early)?))
    });
    let unit = unit_that_fits(&against_total.collect::<Vec<_>>(), 0.5, 2.0)
        .or_else(|| unit_that_fits(&against_wall.collect::<Vec<_>>(), 0.5, 2.0))
        .or(hints.unit);
    if unit.is_none() {
        let message = ambiguous_unit(bare.iter().map(|instant| &instant.column));
        let is_needed = bare.len() > 1 && hints.total.is_none();
        if is_needed || !hints.has_durations && wall.len() < 2 {
            return Err(message);
        }
        if wall.is_empty() || bare.len() > 1 {
            notes.push(format!("some timestamps were not used: {message}"));
        }
        own.retain(|instant| !instant.column.lacks_unit());
    }
    own.iter_mut().for_each(|instant| instant.column.unit = instant.column.unit.or(unit));
    Ok(())
}

/// A milestone, and no boundary between stages.
pub(super) fn is_first_reply(instant: &InstantColumn) -> bool {
    instant.label == "first_response"
}

fn spread(numbers: impl Iterator<Item = f64> + Clone) -> Option<f64> {
    Some(numbers.clone().reduce(f64::max)? - numbers.reduce(f64::min)?)
}

/// Those of one clock's `instants` that belong to the request, in their usual order.
pub(super) fn series(
    table: &Table,
    instants: &[InstantColumn],
    notes: &mut Vec<String>,
) -> Vec<InstantColumn> {
    let precedes_the_rest = |stamp: &InstantColumn| {
        nearly_all(table.rows.iter().filter_map(|row| {
            let others = instants.iter().filter(|instant| instant.edge != Edge::Stamp);
            Some(
                stamp.column.get(row)?
                    <= others.filter_map(|instant| instant.column.get(row)).min()?,
            )
        }))
    };
    // A plain timestamp beside a start, or coarser than the rest, says when the line was written.
    let opens = |stamp: &InstantColumn| {
        let has_start = instants.iter().any(|instant| instant.edge == Edge::Start);
        let finest = instants.iter().map(|instant| instant.column.resolution(table)).min();
        let is_coarse = stamp.column.resolution(table) == SECOND && finest < Some(SECOND);
        let has_stage_start = instants.iter().any(|instant| instant.edge == Edge::StageStart);
        !(has_start || is_coarse && has_stage_start) && precedes_the_rest(stamp)
    };
    let mut seen = HashSet::default();
    let mut kept: Vec<&InstantColumn> =
        instants.iter().filter(|m| m.edge != Edge::Stamp || opens(m)).collect();
    kept.retain(|instant| seen.insert((instant.edge as u8, &instant.label)));
    kept.truncate(MAX_INSTANTS);

    // Instants are compared in the rows that have both: some occur only in the slow requests.
    let times: Vec<Vec<Option<Nanos>>> = kept
        .iter()
        .map(|instant| table.rows.iter().map(|row| instant.column.get(row)).collect())
        .collect();
    let gaps = |from: usize, to: usize| {
        times[from].iter().zip(&times[to]).filter_map(|(&from, &to)| Some(to? - from?))
    };
    let precedes = |early, late| most(gaps(early, late).map(|gap| gap > 0));
    let all = || 0..kept.len();
    let with_edge = |edges: &'static [Edge]| {
        let kept = &kept;
        all().filter(move |&idx| edges.contains(&kept[idx].edge))
    };
    let Some(reference) = all().min_by_key(|&idx| kept[idx].edge) else { return Vec::new() };
    let belongs = |&idx: &usize| {
        let instant = kept[idx];
        let lies_beyond = |edges, is_beyond: &dyn Fn(usize) -> bool| {
            with_edge(edges).next().is_some() && with_edge(edges).all(is_beyond)
        };
        let is_early = lies_beyond(&[Edge::Start, Edge::Stamp], &|start| precedes(idx, start));
        let may_be_early = instant.edge != Edge::Event || QUEUED.contains(&&*instant.label);
        let is_late = lies_beyond(&[Edge::End], &|end| precedes(end, idx));
        let is_far = most(gaps(reference, idx).map(|gap| gap.abs() > MAX_USUAL_GAP));
        instant.edge <= Edge::End || (may_be_early || !is_early) && !is_late && !is_far
    };
    let (mut inside, outside): (Vec<usize>, Vec<usize>) = all().partition(belongs);
    if !outside.is_empty() {
        notes.push(format!(
            "{} mostly lies outside the request, or on another clock, and was not used. Log all \
             instants of a request from one clock",
            titles(outside.iter().map(|&idx| &kept[idx].column))
        ));
    }
    if inside.len() < 2 {
        return Vec::new();
    }
    // Of instants that coincide, starts come first and the end last.
    inside.sort_by_cached_key(|&idx| {
        let n_before = all().filter(|&other| precedes(other, idx)).count();
        (n_before, kept[idx].edge > Edge::Stamp, kept[idx].edge == Edge::End)
    });
    let mut series: Vec<InstantColumn> = inside.into_iter().map(|idx| kept[idx].clone()).collect();
    // An end that mostly comes before its start is an error to report, and no reason to swap them.
    if series[0].edge == Edge::End {
        series.sort_by_key(|instant| instant.edge == Edge::End);
    }
    series
}

pub(super) fn pair_up(series: &mut [InstantColumn]) {
    for idx in 0..series.len() {
        let wanted = match series[idx].edge {
            Edge::StageStart => Edge::StageEnd,
            Edge::StageEnd => Edge::StageStart,
            _ => continue,
        };
        let is_partner =
            |other: &InstantColumn| other.edge == wanted && other.label == series[idx].label;
        series[idx].partner = series.iter().position(is_partner);
    }
}

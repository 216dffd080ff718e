//! A row's durations: which is the total, which are stages, and in what unit.

use tailsight_model::quantile::upper_median;
use tailsight_model::stage_names::{kind_from_name, words};
use tailsight_model::time::Unit;
use tailsight_model::{Nanos, StageKind, TimeClass};

use super::header::Header;
use super::holding::{Nesting, holds_the_others};
use super::meaning::Meaning;
use super::statistics::{most, nearly_all};
use super::table::{Column, Content, Table};
use super::time_column::{TimeColumn, ambiguous_unit, titles, unit_that_fits};
use super::timeline::Timeline;
use crate::row::Row;

/// Separate timers round a little beyond their last digit: the stages may exceed the total by this.
pub(super) const SLACK_PERCENT: Nanos = 2;
/// The search for subtotals is cubic in the number of stages.
const MAX_STAGES_SEARCHED: usize = 40;
/// The search for a total that only moves with its parts reads every cell again for each run.
const MAX_STAGES_COMPARED: usize = 10;
const MAX_ROWS_COMPARED: usize = 200;

#[derive(Clone, Debug)]
pub(super) struct StageColumn {
    pub name: String,
    pub column: TimeColumn,
}

/// How long a row says that its request took.
pub(super) type RowLength<'a> = &'a dyn Fn(&Row) -> Option<Nanos>;

/// Of several totals, such as the client's and the server's, the longest is the request.
pub(super) fn total(table: &Table) -> Option<TimeColumn> {
    let totals = table.all(Meaning::Total).filter(|column| column.content != Content::Text);
    totals.map(|column| TimeColumn::new(table, column)).max_by_key(|total| {
        let is_usual = 2 * table.values(total.idx).count() >= table.rows.len();
        let bare = upper_median(table.numbers(total.idx)).map(|number| number as i64);
        let usual = if total.lacks_unit() { bare } else { upper_median(total.times(table)) };
        (is_usual, !total.lacks_unit(), usual, std::cmp::Reverse(total.idx))
    })
}

/// The columns that may be stages, in their order.
pub(super) fn stages(table: &Table, notes: &mut Vec<String>) -> Vec<StageColumn> {
    let stage = |column: &Column, header: &Header| {
        let mut time = TimeColumn::new(table, column);
        time.unit = time.unit.or(header.unit);
        let name =
            if header.words.is_empty() { header.title.clone() } else { header.words.join("_") };
        StageColumn { name, column: time }
    };
    let mut stages = Vec::new();
    for column in &table.columns {
        let header = &column.header;
        match (column.meaning, column.content) {
            (Meaning::Duration | Meaning::Total, Content::Text) if header.unit.is_some() => {
                notes.push(format!(
                    "`{}` holds text, not durations, and was kept as an attribute. Write plain \
                     numbers in it",
                    header.title
                ));
            }
            (_, Content::Text) => {}
            (Meaning::Duration | Meaning::BareStage, _) => stages.push(stage(column, header)),
            _ => {}
        }
    }
    if stages.is_empty() {
        stages.extend(breakdown(table).map(|column| stage(column, &column.header.leaf())));
    }
    stages
}

/// A queue with the model before it and not after it shows that the columns are not in order of
/// time, as where a logger sorts its keys. They are then put in the usual order of their kinds.
pub(super) fn put_in_order_of_time(stages: &mut [StageColumn], notes: &mut Vec<String>) {
    let kind = |stage: &StageColumn| kind_from_name(&stage.name).unwrap_or(StageKind::Other);
    let has_model =
        |stages: &[StageColumn]| stages.iter().any(|it| kind(it).class() == TimeClass::Model);
    let is_way_in = |stage: &StageColumn| {
        let words = words(&stage.name);
        words.iter().any(|word| word.starts_with("queu"))
            && !words
                .iter()
                .any(|word| ["out", "output", "response", "result", "send"].contains(&&**word))
    };
    let Some((before, after)) = stages.iter().position(is_way_in).map(|at| stages.split_at(at))
    else {
        return;
    };
    if has_model(before) && !has_model(after) {
        stages.sort_by_key(kind);
        notes.push(format!(
            "the queue's column comes after the model's, so the stages were taken to run as {}. \
             Write the columns in the order in which they run",
            titles(columns(stages))
        ));
    }
}

/// The members of a nested object that holds stages and nothing else. One that mixes in counts or
/// rates is a server's own statistics.
pub(super) fn breakdown(table: &Table) -> impl Iterator<Item = &Column> {
    let members = move |parent| table.columns.iter().filter(move |c| c.header.parent() == parent);
    let is_part = |column: &&Column| Meaning::of(&column.header.leaf()) != Meaning::Total;
    let parts = move |parent| members(parent).filter(is_part);
    let is_stage = |column: &Column| {
        let leaf = column.header.leaf();
        let is_unnamed = leaf.unit.is_some() && Meaning::of(&leaf) == Meaning::Unknown;
        is_unnamed || matches!(Meaning::of(&leaf), Meaning::Duration | Meaning::BareStage)
    };
    let mut parents = table.columns.iter().map(|column| column.header.parent());
    let parent = parents.find(|&parent| {
        parent.is_some() && parts(parent).count() > 1 && parts(parent).all(is_stage)
    });
    parent.into_iter().flat_map(parts)
}

/// Gives the total and the stages a unit where they lack one, or says that this cannot be done.
pub(super) fn settle_units(
    table: &Table,
    timeline: &Timeline,
    given: Option<Unit>,
    total: &mut Option<TimeColumn>,
    stages: &mut Vec<StageColumn>,
    notes: &mut Vec<String>,
) -> Result<(), String> {
    let has_any_unit = total.iter().chain(columns(stages)).any(|column| !column.lacks_unit());
    if let Some(column) = total.as_mut().filter(|total| total.lacks_unit()) {
        let against = |known: RowLength| -> Vec<(f64, Nanos)> {
            let pair = |row| Some((table.number(row, column.idx)?, known(row)?));
            table.rows.iter().filter_map(pair).collect()
        };
        column.unit = unit_that_fits(&against(&|row| timeline.length(row)), 0.5, 2.0)
            .or(given)
            .or_else(|| unit_that_fits(&against(&|row| Some(sum(stages, row))), 0.95, 2.0));
        if column.unit.is_none() {
            let bare = columns(stages).filter(|stage| stage.lacks_unit());
            return Err(ambiguous_unit(bare.chain([&*column])));
        }
    }
    if let Some(total) = total.as_ref().filter(|_| !has_any_unit) {
        add_unnamed_stages(table, total, stages, notes);
    }

    let against_rest = table.rows.iter().filter_map(|row| {
        let whole = total.as_ref().map_or_else(|| timeline.length(row), |total| total.get(row))?;
        let bare = columns(stages).filter(|stage| stage.lacks_unit());
        let bare = bare.filter_map(|stage| table.number(row, stage.idx)).sum();
        Some((bare, whole.saturating_sub(sum(stages, row))))
    });
    let unit = given.or_else(|| unit_that_fits(&against_rest.collect::<Vec<_>>(), 0.7, 1.1));
    let bare = || columns(stages).filter(|stage| stage.lacks_unit());
    if unit.is_none() && bare().next().is_some() {
        let may_be_counts = bare().all(|c| table.columns[c.idx].meaning == Meaning::BareStage);
        if !may_be_counts || !has_any_unit && timeline.series.is_empty() {
            return Err(ambiguous_unit(bare()));
        }
        notes.push(format!("not taken for stages, since {}", ambiguous_unit(bare())));
        stages.retain(|stage| !stage.column.lacks_unit());
    }
    for column in total.iter_mut().chain(stages.iter_mut().map(|stage| &mut stage.column)) {
        column.unit = column.unit.or(if column.lacks_unit() { unit } else { given });
    }
    Ok(())
}

/// Takes out the columns that would be counted twice if the stages were laid end to end.
pub(super) fn remove_overlaps(
    table: &Table,
    whole: Option<RowLength>,
    rounding: Nanos,
    stages: &mut Vec<StageColumn>,
    notes: &mut Vec<String>,
) {
    let exceed =
        |stages: &[StageColumn]| {
            most(table.rows.iter().filter_map(|row| {
                Some(is_beyond_rounding(sum(stages, row), whole?(row)?, rounding))
            }))
        };
    let is_stated = whole.is_some();
    while (!is_stated || exceed(stages))
        && let Some(idx) = subtotal(table, stages, if is_stated { 25 } else { 0 })
    {
        notes.push(format!(
            "`{}` is the sum of other stages, and was kept as an attribute so as not to count them \
             twice. Leave it out to silence this",
            stages.remove(idx).column.title
        ));
    }
    while let Some(idx) = loose_subtotal(table, stages, whole) {
        notes.push(format!(
            "`{}` moves with other stages as their total does, and was kept as an attribute so as \
             not to count them twice. Leave it out to silence this",
            stages.remove(idx).column.title
        ));
    }
    if exceed(stages) {
        notes.push(format!(
            "{} add up to more than the request in most rows, so they overlap or differ in unit, \
             and were kept as attributes, not stages. Log a start and an end for each, or leave \
             out the columns that contain others",
            titles(columns(stages))
        ));
        stages.clear();
    }
}

/// Readings of one clock, misnamed as durations, rise along every row and dwarf their gaps.
pub(super) fn refuse_instants(table: &Table, stages: &[StageColumn]) -> Result<(), String> {
    let looks_so = |row: &Row| {
        let times: Vec<Nanos> = columns(stages).filter_map(|stage| stage.get(row)).collect();
        matches!(times[..], [first, _, .., last] if first < last && last - first < first / 10)
            && times.is_sorted()
    };
    if table.rows.len() >= 3 && nearly_all(table.rows.iter().map(looks_so)) {
        return Err(format!(
            "{} look like instants, not durations. If they are, end their names in `_ts`; if not, \
             add a `total_ms` column",
            titles(columns(stages))
        ));
    }
    Ok(())
}

#[inline]
pub(super) fn is_beyond_rounding(sum: Nanos, whole: Nanos, rounding: Nanos) -> bool {
    sum.saturating_sub(whole) > rounding.saturating_add(whole / 100 * SLACK_PERCENT)
}

pub(super) fn columns(stages: &[StageColumn]) -> impl Iterator<Item = &TimeColumn> {
    stages.iter().map(|stage| &stage.column)
}

fn sum(stages: &[StageColumn], row: &Row) -> Nanos {
    columns(stages).filter_map(|stage| stage.get(row)).fold(0, Nanos::saturating_add)
}

/// Where no name has a unit, a column of an unknown name is a stage if the total needs it.
fn add_unnamed_stages(
    table: &Table,
    total: &TimeColumn,
    stages: &mut Vec<StageColumn>,
    notes: &mut Vec<String>,
) {
    let unknown = table.all(Meaning::Unknown).filter(|column| column.content == Content::Numbers);
    let unknown: Vec<StageColumn> = unknown
        .filter(|column| !column.header.words.is_empty())
        .map(|column| StageColumn {
            name: column.header.words.join("_"),
            column: TimeColumn::new(table, column),
        })
        .collect();
    let fills_total = |stages: &[StageColumn]| {
        nearly_all(table.rows.iter().filter_map(|row| {
            let sum: f64 = columns(stages).filter_map(|stage| table.number(row, stage.idx)).sum();
            Some((0.9..=1.02).contains(&(sum / table.number(row, total.idx)?)))
        }))
    };
    let mut all = [&stages[..], &unknown[..]].concat();
    if unknown.is_empty() || fills_total(stages) {
        return;
    }
    if fills_total(&all) {
        all.sort_by_key(|stage| stage.column.idx);
        *stages = all;
    } else {
        notes.push(format!(
            "{} may not be times, and were kept as attributes. To make one a stage, put the unit \
             in its name, as in `lookup_ms`",
            titles(columns(&unknown))
        ));
    }
}

/// A stage that, in nearly every row, is the sum of a run of two or more others, or exceeds it by
/// at most `excess_percent`. Of several, the one that comes closest.
fn subtotal(table: &Table, stages: &[StageColumn], excess_percent: Nanos) -> Option<usize> {
    if !(3..=MAX_STAGES_SEARCHED).contains(&stages.len()) {
        return None;
    }
    let times = |row| columns(stages).map(|stage| stage.get(row).unwrap_or(0)).collect();
    let rows: Vec<Vec<Nanos>> = table.rows.iter().take(100).map(times).collect();
    let steps: Vec<Nanos> = columns(stages).map(|stage| stage.resolution(table)).collect();
    let mut candidates = Vec::new();
    for idx in 0..stages.len() {
        // Without a total to exceed, a few steady values could add up by chance.
        let distinct: foldhash::HashSet<Nanos> = rows.iter().map(|row| row[idx]).collect();
        let dwarfs_rounding = upper_median(distinct.iter().copied()) > Some(10 * steps[idx]);
        if excess_percent == 0 && (distinct.len() < 3 || !dwarfs_rounding) {
            continue;
        }
        let others: Vec<usize> = (0..stages.len()).filter(|&other| other != idx).collect();
        for run in (2..=others.len()).flat_map(|len| others.windows(len)) {
            let rounding = run.iter().chain([&idx]).map(|&member| steps[member]).sum::<Nanos>() / 2;
            let excess = |row: &[Nanos]| row[idx] - run.iter().map(|&at| row[at]).sum::<Nanos>();
            let allowed = |row: &[Nanos]| -rounding..=rounding + row[idx] / 100 * excess_percent;
            if nearly_all(rows.iter().map(|row| allowed(row).contains(&excess(row)))) {
                candidates.push((upper_median(rows.iter().map(|row| excess(row).abs())), idx));
            }
        }
    }
    candidates.into_iter().min().map(|(_, idx)| idx)
}

/// A stage that holds a run of others and something more.
fn loose_subtotal(
    table: &Table,
    stages: &[StageColumn],
    whole: Option<RowLength>,
) -> Option<usize> {
    let holds_a_run = |&idx: &usize| {
        let others = Vec::from_iter(columns(stages).filter(|it| it.idx != stages[idx].column.idx));
        // Without a total, nothing tells one stage inside another from two that grow alike.
        let shortest = if whole.is_some() { 1 } else { 2 };
        let mut runs = (shortest..=others.len()).flat_map(|len| others.windows(len));
        runs.any(|run| holds(table, stages, idx, run, whole))
    };
    (0..stages.len()).filter(|_| stages.len() <= MAX_STAGES_COMPARED).find(holds_a_run)
}

/// In a log without a total, the stage that holds all the others is one.
pub(super) fn take_unnamed_total(
    table: &Table,
    stages: &mut Vec<StageColumn>,
) -> Option<TimeColumn> {
    let holds_all = |&idx: &usize| {
        let others = Vec::from_iter(columns(stages).filter(|it| it.idx != stages[idx].column.idx));
        holds(table, stages, idx, &others, None)
    };
    let is_searched = (3..=MAX_STAGES_COMPARED).contains(&stages.len());
    let idx = (0..stages.len()).filter(|_| is_searched).find(holds_all)?;
    Some(stages.remove(idx).column)
}

fn holds(
    table: &Table,
    stages: &[StageColumn],
    idx: usize,
    inner: &[&TimeColumn],
    whole: Option<RowLength>,
) -> bool {
    let nesting = |row| {
        Some(Nesting {
            outer: stages[idx].column.get(row)?,
            inner: inner.iter().filter_map(|it| it.get(row)).fold(0, Nanos::saturating_add),
            slack: whole.and_then(|whole| Some(whole(row)?.saturating_sub(sum(stages, row)))),
        })
    };
    let rows = || table.rows.iter().take(MAX_ROWS_COMPARED).filter_map(nesting);
    // Most pairs fail at once.
    most(rows().take(5).map(|it| it.outer >= it.inner / 2)) && {
        let rounding = stages[idx].column.resolution(table) * (inner.len() as Nanos + 1) / 2;
        holds_the_others(&Vec::from_iter(rows()), rounding)
    }
}

//! The search for an attribute that the slow requests of a stage share.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tailsight_analysis::stats::median;
use tailsight_model::{SpanIdx, Sym, Value, privacy};
use tailsight_report::RequestClass;

use crate::case::{Case, Row, View};
use crate::contrast::{Contrast, MIN_COVERAGE, Table, threshold};
use crate::key_words::{Keys, is_measure, is_searched};
use crate::lengths::{self, Curve};

/// A key with more values than this share of the requests is an id.
const MAX_DISTINCT_SHARE: f64 = 0.2;
const MAX_SPANS_SEARCHED: usize = 64;
/// A class must be this much slower than other requests of the same lengths.
const MIN_FACTOR_BEYOND_LENGTH: f64 = 1.25;

pub(super) struct Class<'a> {
    pub members: RequestClass,
    pub contrast: Contrast<'a>,
    pub requests: HashSet<usize>,
}

pub(super) struct Search<'a> {
    pub found: Vec<Class<'a>>,
    /// How many attributes vary at all.
    pub keys_tried: usize,
}

/// The key under which a request's instance is searched; no attribute has an empty one.
const INSTANCE: Sym = Sym::EMPTY;

pub(super) fn search<'a>(case: &'a Case, keys: Keys) -> Search<'a> {
    let mut search = Search { found: Vec::new(), keys_tried: 0 };
    for view in case.open_views() {
        let columns = columns(case, view, keys);
        search.keys_tried = search.keys_tried.max(columns.len());
        let independent = if keys == Keys::Places { independent_share(view) } else { 1.0 };
        let is_beyond_chance =
            |class: &Class| class.contrast.table.thinned(independent).is_telling(columns.len());
        let found = best_class(case, view, &columns).filter(is_beyond_chance);
        search.found.extend(found.filter(|class| holds_outside_slices(case, view, class)));
    }
    search
}

/// A few slices of time hold a few incidents, each with all its victims on one host.
fn holds_outside_slices(case: &Case, view: &View, class: &Class) -> bool {
    const MIN_ROWS: usize = 5;
    let is_outside =
        |row: &&Row| case.group.is_sliced && case.study.slice_of(case.root(row)).is_none();
    let slow = || view.rows.iter().filter(is_outside).filter(|row| view.is_slow(row));
    let members = slow().filter(|row| class.requests.contains(&row.request)).count();
    slow().count() < MIN_ROWS || members as f64 >= MIN_COVERAGE * slow().count() as f64
}

/// The members of one slow batch are all on one host, and count as one.
fn independent_share(view: &View) -> f64 {
    let mut slow: Vec<_> =
        view.rows.iter().filter(|row| view.is_slow(row)).map(|row| (row.start, row.end)).collect();
    let count = slow.len().max(1);
    slow.sort_unstable();
    slow.dedup_by(|later, earlier| {
        (later.0 - earlier.0).max((later.1 - earlier.1).abs()) <= (earlier.1 - earlier.0) / 100
    });
    slow.len() as f64 / count as f64
}

/// For each key, its value in each request that can be compared on it. That may be none.
type Columns = BTreeMap<String, HashMap<usize, Option<Value>>>;

/// One key's values by request; `None` where it is of one of many like calls, and so says nothing.
#[derive(Default)]
struct Found {
    values: HashMap<usize, Option<Value>>,
    /// The stage's own span, or one around it, has the key.
    is_own: bool,
}

fn columns(case: &Case, view: &View, keys: Keys) -> Columns {
    let strings = &case.study.recording.strings;
    let mut by_key = HashMap::<Sym, Option<Found>>::default();
    let rows = Vec::from_iter(
        view.rows
            .iter()
            .filter(|row| case.attribution.profile.cell(row.request, view.stage).is_some()),
    );
    let is_length = |key| lengths::named(case, view).contains(&key);
    let is_url = |key| case.study.keys.url.contains(&key);
    for row in &rows {
        for_each_attribute(case, row, |key, value, is_own| {
            // A call's statement says which step it is, and nothing about the request.
            let is_input = || !is_length(key) && !case.study.keys.operation.contains(&key);
            let is_searched = || is_url(key) || (is_searched(strings.get(key), keys) && is_input());
            if let Some(column) =
                by_key.entry(key).or_insert_with(|| is_searched().then(Default::default))
            {
                column.values.entry(row.request).or_insert(value);
                column.is_own |= is_own;
            }
        });
    }
    let finish = |(key, column): (Sym, Option<Found>)| {
        let Found { values, is_own } = column?;
        // A host needs a peer, and a span that others lack says nothing about them.
        let value = |row: &&Row| match values.get(&row.request) {
            Some(&value) => Some((row.request, Some(value?))),
            None => (is_own && keys == Keys::Inputs).then_some((row.request, None)),
        };
        let column = HashMap::from_iter(rows.iter().filter_map(value));
        let first = *column.values().next()?;
        let values = rows.iter().filter_map(|&row| Some((column.get(&row.request)?, row)));
        // The URLs of one route differ in where they went, and others in what they asked.
        let is_of_place = || {
            rows.iter().all(|it| {
                case.study.is_call(it.span) && case.study.ask_the_same(it.span, rows[0].span)
            }) && rows
                .iter()
                .any(|it| case.study.address_of(it.span) != case.study.address_of(rows[0].span))
        };
        let is_kept = column.values().any(|&it| it != first)
            && (!is_url(key) || is_of_place() == (keys == Keys::Places))
            && (keys == Keys::Places
                || !(lengths::is_of_batch(values.clone()) || is_of_process(case, values)));
        is_kept.then(|| {
            (if key == INSTANCE { "instance" } else { strings.get(key) }.to_owned(), column)
        })
    };
    by_key.into_iter().filter_map(finish).collect()
}

/// An address, say, that each process writes on all of its requests.
fn is_of_process<'a>(
    case: &Case,
    mut values: impl Iterator<Item = (&'a Option<Value>, &'a Row)>,
) -> bool {
    let mut firsts = HashMap::default();
    values.all(|(value, row)| {
        *firsts.entry(case.study.process_of(row.span)).or_insert(value) == value
    })
}

/// Nearest first: the stage's own span, those around it, then the request's other spans.
fn for_each_attribute(case: &Case, row: &Row, mut visit: impl FnMut(Sym, Option<Value>, bool)) {
    let (recording, forest) = (&case.study.recording, &case.study.forest);
    let resource = recording.resource_of(row.span);
    if !resource.instance.is_empty() && resource.attributes.is_empty() {
        visit(INSTANCE, Some(Value::Text(resource.instance)), true);
    }
    // One of many like calls says nothing about the request.
    let name = |span: SpanIdx| recording.spans.name[span as usize];
    let is_single = |&span: &SpanIdx| {
        let siblings = forest.parent(span).map_or(&[][..], |it| forest.children(it));
        siblings.iter().take(MAX_SPANS_SEARCHED).filter(|&&it| name(it) == name(span)).count() <= 1
    };
    let lineage =
        std::iter::successors(Some(row.span), |&span| forest.parent(span)).take(MAX_SPANS_SEARCHED);
    for span in lineage {
        let speaks = !case.study.is_call(span) || is_single(&span);
        recording
            .spans
            .attributes(span)
            .for_each(|(key, value)| visit(key, speaks.then_some(value), true));
    }
    resource.attributes.iter().for_each(|&(key, value)| visit(key, Some(value), true));
    let others = forest.children(case.root(row));
    let others =
        others.iter().copied().filter(|_| others.len() <= MAX_SPANS_SEARCHED).filter(is_single);
    others
        .flat_map(|span| recording.spans.attributes(span))
        .for_each(|(key, value)| visit(key, Some(value), false));
}

#[derive(Clone)]
enum Test {
    OneOf(Vec<Value>),
    AtLeast(f64),
}

fn best_class<'a>(case: &Case, view: &'a View, columns: &Columns) -> Option<Class<'a>> {
    let strings = &case.study.recording.strings;
    let mut candidates: Vec<(f64, &String, Test)> = Vec::new();
    for (key, column) in columns {
        let known = Vec::from_iter(
            view.rows.iter().filter_map(|row| Some((row, *column.get(&row.request)?))),
        );
        let (slow, all) =
            (known.iter().filter(|it| view.is_slow(it.0)).count() as f64, known.len() as f64);
        let mut tables = HashMap::<Value, Table>::default();
        for (row, value) in known.iter().filter_map(|&(row, value)| Some((row, value?))) {
            let table = tables.entry(value).or_insert(Table { slow, all, ..Table::default() });
            table.met += 1.0;
            table.met_slow += f64::from(u8::from(view.is_slow(row)));
        }
        let number = |row: &Row| (*column.get(&row.request)?)?.number(strings);
        let points = Vec::from_iter(known.iter().filter_map(|it| Some((number(it.0)?, it.0))));
        let is_size = tables.len() > 2
            && is_measure(key)
            && !points.is_empty()
            && !lengths::is_outcome(&points);
        if let Some((least, table)) =
            is_size.then(|| threshold(view, columns.len(), number)).flatten()
        {
            candidates.push((table.surprise(), key, Test::AtLeast(least)));
        }

        if tables.len() as f64 <= (MAX_DISTINCT_SHARE * all).max(2.0) {
            let tried = columns.len() * tables.len();
            let mut tables: Vec<_> = tables.into_iter().collect();
            tables.sort_by(|a, b| {
                b.1.surprise()
                    .total_cmp(&a.1.surprise())
                    .then_with(|| a.0.text(strings).cmp(&b.0.text(strings)))
            });
            candidates.extend(
                values_that_tell(&tables, tried)
                    .map(|(table, values)| (table.surprise(), key, Test::OneOf(values))),
            );
        }
    }
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    candidates.into_iter().take(5).find_map(|(_, key, test)| {
        let meets =
            |row: &Row| match (&test, columns[key].get(&row.request).and_then(Option::as_ref)) {
                (Test::OneOf(values), Some(value)) => values.contains(value),
                (Test::AtLeast(least), Some(value)) => {
                    value.number(strings).is_some_and(|number| number >= *least)
                }
                (_, None) => false,
            };
        let contrast = Contrast::new(case, view, |row| {
            columns[key].contains_key(&row.request).then(|| meets(row))
        });
        let members = match &test {
            &Test::AtLeast(least) => RequestClass::AtLeast { key: key.clone(), least },
            Test::OneOf(values) => RequestClass::OneOf {
                key: key.clone(),
                values: values
                    .iter()
                    .map(|&it| privacy::shown_or_stand_in(key, it, strings).into())
                    .collect(),
            },
        };
        (!contrast.claims.is_empty() && !is_down_to_length(case, view, meets)).then(|| Class {
            members,
            contrast,
            requests: view.rows.iter().filter(|it| meets(it)).map(|it| it.request).collect(),
        })
    })
}

/// The best value, with up to two more if each makes the class clearly better.
fn values_that_tell(tables: &[(Value, Table)], tried: usize) -> Option<(Table, Vec<Value>)> {
    let mut enriched =
        tables.iter().filter(|(_, table)| table.met_slow * table.all > table.met * table.slow);
    let &(value, mut union) = enriched.next()?;
    let mut values = vec![value];
    for &(value, table) in enriched.take(2) {
        let wider = Table {
            met: union.met + table.met,
            met_slow: union.met_slow + table.met_slow,
            ..union
        };
        if wider.surprise() > union.surprise() + (1000.0 * tried as f64).ln() {
            union = wider;
            values.push(value);
        }
    }
    union.is_telling(tried).then_some((union, values))
}

/// A tenant that merely sends long inputs is not slow: long inputs are.
fn is_down_to_length(case: &Case, view: &View, meets: impl Fn(&Row) -> bool) -> bool {
    let slow_members = || view.rows.iter().filter(|row| view.is_slow(row) && meets(row));
    let curves = lengths::curves(case, view, |row| !meets(row));
    let expected = |row: &Row| lengths::expected(case, view, &curves, row).max(1.0);
    let beyond = median(slow_members().map(|row| row.time / expected(row)));
    // Where hardly any other request is as long, and those few are slow too, the two cannot be told
    // apart. Length is then the plainer cause, unless the time is out of all proportion to it.
    let is_only_longer = |curve: &Curve| {
        let length = |row: &Row| curve.side.length(case, row);
        let theirs = median(slow_members().filter_map(length));
        let as_long =
            || view.rows.iter().filter(|row| !meets(row) && length(row) >= Some(theirs / 1.5));
        let times_as_long = theirs / curve.usual_length;
        times_as_long >= 2.0
            && beyond < 2.0 * times_as_long
            && 2 * as_long().filter(|row| view.is_slow(row)).count() >= as_long().count()
    };
    !curves.is_empty() && (beyond < MIN_FACTOR_BEYOND_LENGTH || curves.iter().any(is_only_longer))
}

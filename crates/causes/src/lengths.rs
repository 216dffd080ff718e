//! What a stage should have cost, given the length of a request's input or output.

use tailsight_analysis::stats::{correlation, median, quantile_of, weighted_quantile};
use tailsight_model::Sym;

use crate::case::{Case, Row, View};
use crate::contrast::threshold;
use crate::key_words::is_measure;

const NEIGHBOURS: usize = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Input,
    Output,
    /// A number that behaves as a length.
    Named(Sym),
}

impl Side {
    pub(super) fn unit(self, case: &Case) -> String {
        match self {
            Side::Input => "input tokens".to_owned(),
            Side::Output => "output tokens".to_owned(),
            Side::Named(key) => case.text(key),
        }
    }

    /// What splits requests by it.
    pub(super) fn class_key(self) -> Option<&'static str> {
        match self {
            Side::Input => Some("input_length"),
            Side::Output => Some("output_length"),
            Side::Named(_) => None,
        }
    }

    pub(super) fn length(self, case: &Case, row: &Row) -> Option<f64> {
        match self {
            Side::Input => case.study.input_length(row.span),
            Side::Output => case.study.nearby_number(row.span, &case.study.keys.output_tokens),
            Side::Named(key) => case.study.nearby_number(row.span, &[key]),
        }
        .filter(|&length| length > 0.0)
    }
}

/// A stage's time against one length, with no shape assumed.
pub(super) struct Curve {
    pub side: Side,
    pub usual_length: f64,
    pub usual_time: f64,
    /// (length, time, request), shortest first.
    points: Vec<(f64, f64, usize)>,
}

impl Curve {
    /// Over the rows that `keep` lets through; `None` if they state no such length.
    pub(super) fn new(
        case: &Case,
        view: &View,
        side: Side,
        keep: impl Fn(&Row) -> bool,
    ) -> Option<Curve> {
        let rows = view.rows.iter().filter(|row| row.time > 0.0 && keep(row));
        let mut points: Vec<_> =
            rows.filter_map(|row| Some((side.length(case, row)?, row.time, row.request))).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let usual = |figure: fn(&(f64, f64, usize)) -> f64| {
            let weighted = |point| (figure(point), case.group.requests[point.2].weight);
            weighted_quantile(points.iter().map(weighted), 0.5)
        };
        let (usual_length, usual_time) = (usual(|point| point.0), usual(|point| point.1));
        (!points.is_empty()).then_some(Curve { side, usual_length, usual_time, points })
    }

    /// The median time of the other requests nearest in length. Beyond them it grows as it did from
    /// the usual length to theirs.
    pub(super) fn expected(&self, row: &Row, length: f64) -> f64 {
        let below = self.points.partition_point(|point| point.0 < length);
        let above = self.points.partition_point(|point| point.0 <= length);
        let window = &self.points
            [below.saturating_sub(NEIGHBOURS)..(above + NEIGHBOURS).min(self.points.len())];
        let mut nearest: Vec<_> = window.iter().filter(|point| point.2 != row.request).collect();
        let distance = |other: f64| (other / length).ln().abs();
        nearest.sort_by(|a, b| distance(a.0).total_cmp(&distance(b.0)));
        nearest.truncate(NEIGHBOURS.max((above - below).saturating_sub(1)));
        // A few of like length say more than many of quite another.
        let alike = nearest.partition_point(|it| distance(it.0) <= std::f64::consts::LN_2);
        if alike >= 2 {
            nearest.truncate(alike);
        }
        let [their_length, their_time] = [
            median(nearest.iter().map(|point| point.0)),
            median(nearest.iter().map(|point| point.1)),
        ];
        if nearest.is_empty() || length <= their_length {
            return if nearest.is_empty() { self.usual_time } else { their_time };
        }
        let (more_length, more_time) =
            (their_length - self.usual_length, their_time - self.usual_time);
        let has_slope =
            more_length >= 0.15 * self.usual_length && more_time >= 0.03 * self.usual_time;
        if has_slope {
            their_time + (length - their_length) * more_time / more_length
        } else {
            their_time
        }
    }

    /// The length from which the stage is slow, if its slow requests are the long ones.
    pub(super) fn long_from(&self, case: &Case, view: &View) -> Option<f64> {
        threshold(view, 2, |row| self.side.length(case, row)).map(|(length, _)| length)
    }
}

/// The keys of the numbers that the stage's time grows with, other than token counts.
pub(super) fn named<'a>(case: &Case, view: &'a View) -> &'a [Sym] {
    view.lengths.get_or_init(|| {
        let slowest = view.rows.iter().max_by(|a, b| a.time.total_cmp(&b.time));
        let mut keys =
            slowest.map(|row| case.study.nearby_number_keys(row.span)).unwrap_or_default();
        keys.retain(|&key| {
            is_measure(case.study.recording.strings.get(key))
                && is_length(case, view, Side::Named(key))
        });
        keys
    })
}

fn is_length(case: &Case, view: &View, side: Side) -> bool {
    let points = Vec::from_iter(
        view.rows
            .iter()
            .filter(|row| row.time > 0.0)
            .filter_map(|row| Some((side.length(case, row)?, row))),
    );
    let part = |is_slow: bool| points.iter().filter(move |it| view.is_slow(it.1) == is_slow);
    let [(usual, usual_time), (long, long_time)] = [false, true].map(|is_slow| {
        (median(part(is_slow).map(|it| it.0)), median(part(is_slow).map(|it| it.1.time)))
    });
    if usual <= 0.0 || long < 1.25 * usual || is_outcome(&points) {
        return false;
    }
    // Beyond some size a request may take a slower path instead, whatever its size then is.
    let grows = |is_slow: bool| {
        let count = part(is_slow).count() as f64;
        count >= 5.0
            && correlation(part(is_slow).map(|it| (it.0.ln(), it.1.time.ln())))
                >= (3.0 / count.sqrt()).clamp(0.2, 0.8)
    };
    let is_constant =
        |is_slow: bool| part(is_slow).all(|it| it.0 == if is_slow { long } else { usual });
    grows(false)
        || grows(true)
        || (is_constant(true)
            && long >= 3.0 * usual
            && long_time / usual_time <= 1.5 * long / usual)
}

/// Whether a number tells how the request went or when it came, and not what it asked for.
pub(super) fn is_outcome(points: &[(f64, &Row)]) -> bool {
    let counts_up =
        points.windows(2).filter(|it| it[1].0 > it[0].0).count() * 10 > points.len() * 9;
    let [low, high] = [0.1, 0.9].map(|it| {
        quantile_of(points.iter().map(|(value, row)| (row.time / value).log(1000.0)), it)
    });
    let is_its_time = (low - low.round()).abs() < 0.015 && (high - low.round()).abs() < 0.015;
    counts_up || is_its_time || is_of_batch(points.iter().map(|it| (it.0.to_bits(), it.1)))
}

/// Whether requests that ran together agree on a value, which others do not.
pub(super) fn is_of_batch<'a, T: PartialEq>(values: impl Iterator<Item = (T, &'a Row)>) -> bool {
    let mut values = Vec::from_iter(values);
    values.sort_by_key(|it| (it.1.end, it.1.start));
    let mut agreed = [[0.0; 2]; 2];
    for pair in values.windows(2) {
        let (a, b) = (pair[0].1, pair[1].1);
        let are_mates = (a.start - b.start).abs().max(b.end - a.end) <= (a.end - a.start) / 100;
        agreed[usize::from(are_mates)][usize::from(pair[0].0 == pair[1].0)] += 1.0;
    }
    let [others, mates] = agreed.map(|[no, yes]: [f64; 2]| no / (no + yes));
    agreed[1][1] >= 10.0 && mates < 0.1 * others
}

/// The curves of a stage, as far as lengths are stated.
pub(super) fn curves(case: &Case, view: &View, keep: impl Fn(&Row) -> bool) -> Vec<Curve> {
    [Side::Input, Side::Output]
        .into_iter()
        .chain(named(case, view).iter().map(|&key| Side::Named(key)))
        .filter_map(|side| Curve::new(case, view, side, &keep))
        .collect()
}

/// The most that either length accounts for; the stage's median if none is stated.
pub(super) fn expected(case: &Case, view: &View, curves: &[Curve], row: &Row) -> f64 {
    let by_length =
        curves.iter().filter_map(|curve| Some(curve.expected(row, curve.side.length(case, row)?)));
    by_length.reduce(f64::max).unwrap_or(view.median)
}

//! What a stage should have cost, given the length of a request's input or output.

use tailsight_analysis::stats::{median, weighted_quantile};

use super::case::{Case, Row, View};
use super::contrast::threshold;

const NEIGHBOURS: usize = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Input,
    Output,
}

impl Side {
    pub(super) fn name(self) -> &'static str {
        if self == Side::Input { "input" } else { "output" }
    }

    pub(super) fn length(self, case: &Case, row: &Row) -> Option<f64> {
        match self {
            Side::Input => case.study.input_length(row.span),
            Side::Output => case.study.nearby_number(row.span, &case.study.keys.output_tokens),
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

/// Both curves of a stage, as far as lengths are stated.
pub(super) fn curves(case: &Case, view: &View, keep: impl Fn(&Row) -> bool) -> Vec<Curve> {
    [Side::Input, Side::Output]
        .into_iter()
        .filter_map(|side| Curve::new(case, view, side, &keep))
        .collect()
}

/// The most that either length accounts for; the stage's median if none is stated.
pub(super) fn expected(case: &Case, view: &View, curves: &[Curve], row: &Row) -> f64 {
    let by_length =
        curves.iter().filter_map(|curve| Some(curve.expected(row, curve.side.length(case, row)?)));
    by_length.reduce(f64::max).unwrap_or(view.median)
}

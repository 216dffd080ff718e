//! Whether one timing is a total of others, though there would be room for it beside them.

use tailsight_model::Nanos;
use tailsight_model::quantile::upper_median;

/// With fewer, two timings may move together by chance.
const MIN_REQUESTS: usize = 10;
/// How much less than its parts the rest of a total varies.
const MIN_STEADINESS: f64 = 4.0;

/// One request's timings.
#[derive(Clone, Copy)]
pub(super) struct Nesting {
    pub outer: Nanos,
    /// The sum of the timings that `outer` may hold.
    pub inner: Nanos,
    /// What the request leaves if `outer` and all the others run in turn.
    pub slack: Option<Nanos>,
}

/// A total moves with its parts, so what it has beyond them stays steady while they vary. Two stages
/// that grow with one input move together too, but then it is the request's slack that stays steady.
pub(super) fn holds_the_others(requests: &[Nesting], rounding: Nanos) -> bool {
    let margin = |it: &Nesting| it.outer.saturating_sub(it.inner);
    let n_holding = requests.iter().filter(|it| margin(it) >= -rounding).count();
    let [margins, inner, slack] = [
        spreads(requests.iter().map(margin)),
        spreads(requests.iter().map(|it| it.inner)),
        spreads(requests.iter().filter_map(|it| it.slack)),
    ];
    let has_slack = requests.iter().any(|it| it.slack.is_some());
    let is_steady = |by: usize| {
        inner[by] > MIN_STEADINESS * margins[by].max(rounding as f64)
            && (!has_slack || slack[by] >= inner[by] / 2.0)
    };
    requests.len() >= MIN_REQUESTS && 50 * n_holding >= 49 * requests.len() && (0..2).any(is_steady)
}

/// The median and the mean distance from the median. One sees the bulk, and the other the tail.
fn spreads(values: impl Iterator<Item = Nanos> + Clone) -> [f64; 2] {
    let middle = upper_median(values.clone()).unwrap_or(0);
    let distances = Vec::from_iter(values.map(|value| value.abs_diff(middle) as f64));
    let mean = distances.iter().sum::<f64>() / distances.len().max(1) as f64;
    [upper_median(distances).unwrap_or(0.0), mean]
}

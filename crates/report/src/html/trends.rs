//! Latency against time and against input length.

use maud::html;

use super::markup::{join, name, text};
use super::plot::{self, Plot};
use super::scale::Scale;
use super::{Html, Links, Runs, card, of_run};
use crate::charts::{OverTime, Quantity, Scatter, Strip};
use crate::number::{figure, timestamp};

const THINNED: &str = "A dot is a request, at its start; where many coincide, one stands for them.";
/// Fewer dots than this are drawn larger.
const FEW_DOTS: usize = 100;

/// A card for each run, all with the same upright axes.
pub fn over_time(id: &str, runs: &Runs<OverTime>, links: Option<&dyn Links>) -> Html {
    let y = axis_of(runs.iter().filter_map(|(_, chart)| chart.latency.as_ref()), 1).of_time();
    let highest = |quantity| {
        let strips = runs
            .iter()
            .flat_map(|(_, chart)| &chart.strips)
            .filter(|strip| strip.quantity == quantity);
        strips.flat_map(|strip| &strip.points).map(|point| point[1]).fold(0.0, f64::max)
    };
    let one = |&(run, chart): &(&str, &OverTime)| {
        let (heading, x) =
            (of_run("Latency over time", run), Scale::linear(chart.length_ms).of_time());
        let start = chart.began_at.map_or("the first request".to_owned(), timestamp);
        let latency =
            chart.latency.as_ref().map(|points| scatter(Plot { x, y }, points, &heading, links));
        let thinned = if latency.is_some() { THINNED } else { "" };
        let strips = chart.strips.iter().map(|one| strip(x, one, highest(one.quantity)));
        let content = html! { (join(latency)) (join(strips)) div.plot { (plot::axis(&x)) } };
        card(&format!("{id}{run}"), &heading, &format!("From {start}. {thinned}"), content)
    };
    let drawn = runs.iter().filter(|(_, it)| it.latency.is_some() || !it.strips.is_empty());
    join(drawn.map(one))
}

/// A card for each run, all on the same axes.
pub fn by_length(id: &str, runs: &Runs<Scatter>, links: Option<&dyn Links>) -> Html {
    let [x, y] = [0, 1].map(|coordinate| axis_of(runs.iter().map(|run| run.1), coordinate));
    let caption = "Input tokens, on a log axis. A slow request with a short input was held up by something else.";
    let one = |&(run, points): &(&str, &Scatter)| {
        let heading = of_run("Latency against input length", run);
        let dots = scatter(Plot { x, y: y.of_time() }, points, &heading, links);
        card(
            &format!("{id}{run}"),
            &heading,
            caption,
            html! { (dots) div.plot { (plot::axis(&x)) } },
        )
    };
    join(runs.iter().map(one))
}

fn axis_of<'a>(all: impl Iterator<Item = &'a Scatter> + Clone, coordinate: usize) -> Scale {
    let points = all.flat_map(|scatter| scatter.ordinary.iter().chain(&scatter.tail));
    Scale::log_around(points.map(|point| point[coordinate]))
}

fn scatter(plot: Plot, points: &Scatter, label: &str, links: Option<&dyn Links>) -> Html {
    let class = if points.ordinary.len() < FEW_DOTS { "ordinary few" } else { "ordinary" };
    let marks = html! {
        (plot.dots(class, &points.ordinary))
        (plot.line("median", &points.median))
        (plot.dots("tail", &points.tail))
    };
    let median = (points.median.len() > 1).then_some(("median", "median"));
    let legend = [("tail", "the tail"), ("ordinary", "other requests")].into_iter().chain(median);
    let chart = plot.framed("tall", label, 6, marks);
    let dots = points.traces.iter().map(|(at, trace)| format!("{} {trace}", plot.position(*at)));
    html! {
        (plot::legend(legend))
        @if let Some(links) = links {
            div.dotted data-link=(text(&links.request(""))) data-dots=(Vec::from_iter(dots).join(",")) {
                (chart)
            }
        } @else { (chart) }
    }
}

fn strip(x: Scale, strip: &Strip, highest: f64) -> Html {
    let (label, unit, class) = match strip.quantity {
        Quantity::MeanLatency => ("Mean latency", " ms", "c0"),
        Quantity::Rate => ("Requests a second", "", "c5"),
        Quantity::QueueDepth => ("Queue depth", "", "c1"),
        Quantity::Waiting => ("Waiting, by the server's count", "", "c1"),
        Quantity::InFlight => ("Requests in flight", "", "c1"),
        Quantity::KvPercent => ("KV cache in use", "%", "c3"),
        Quantity::GpuClock => ("GPU clock", " MHz", "c2"),
    };
    let values = || strip.points.iter().map(|point| point[1]);
    let [least, most] = [f64::min, f64::max].map(|pick| values().reduce(pick).unwrap_or(0.0));
    let y =
        Scale::linear(if strip.quantity == Quantity::KvPercent { 100.0 } else { highest.max(2.0) });
    let plot = Plot { x, y: if strip.quantity == Quantity::MeanLatency { y.of_time() } else { y } };
    let marks = html! { (plot.area(class, &strip.points)) (plot.line(class, &strip.points)) };
    let shown = |value: f64| figure(value).trim_end_matches(".0").to_owned();
    html! {
        h3.strip { (label) " " small {
            @if !strip.source.is_empty() { (name(&strip.source)) ", " }
            (shown(least)) " to " (shown(most)) (unit)
        } }
        (plot.framed("low", label, 3, marks))
    }
}

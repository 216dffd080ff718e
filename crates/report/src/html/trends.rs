//! Latency against time and against input length.

use super::markup::name;
use super::plot::{self, Plot};
use super::scale::Scale;
use super::{Html, card};
use crate::charts::{OverTime, Quantity, Scatter, Strip};
use crate::number::{figure, timestamp};

const THINNED: &str = "A dot is a request; where many coincide, one stands for them.";

pub fn over_time(id: &str, chart: &OverTime) -> Html {
    let x = Scale::linear(chart.length_ms).of_time();
    let start = chart.began_at.map_or("the first request".to_owned(), timestamp);
    let latency = chart.latency.as_ref().map(|points| scatter(x, points, "Latency over time"));
    let thinned = if latency.is_some() { THINNED } else { "" };
    let strips: Html = chart.strips.iter().map(|one| strip(x, one)).collect();
    let content = html!(r#"{}{}<div class="plot">{}</div>"#, latency, strips, plot::axis(&x));
    card(id, "Latency over time", &format!("From {start}. {thinned}"), content)
}

pub fn by_length(id: &str, points: &Scatter) -> Html {
    let x = Scale::log_around(points.ordinary.iter().chain(&points.tail).map(|point| point[0]));
    let heading = "Latency against input length";
    let content =
        html!(r#"{}<div class="plot">{}</div>"#, scatter(x, points, heading), plot::axis(&x));
    let caption = "Input tokens, on a log axis. A slow request with a short input was held up by something else.";
    card(id, heading, caption, content)
}

fn scatter(x: Scale, points: &Scatter, label: &str) -> Html {
    let latencies = points.ordinary.iter().chain(&points.tail).map(|point| point[1]);
    let plot = Plot { x, y: Scale::log_around(latencies).of_time() };
    let marks = html!(
        "{}{}{}",
        plot.dots("ordinary", &points.ordinary),
        plot.line("median", &points.median),
        plot.dots("tail", &points.tail)
    );
    let legend =
        plot::legend([("tail", "the tail"), ("ordinary", "other requests"), ("median", "median")]);
    html!("{}{}", legend, plot.framed("tall", label, 6, marks))
}

fn strip(x: Scale, strip: &Strip) -> Html {
    let (label, unit, class) = match strip.quantity {
        Quantity::MeanLatency => ("Mean latency", " ms", "c0"),
        Quantity::Rate => ("Requests a second", "", "c5"),
        Quantity::QueueDepth => ("Queue depth", "", "c1"),
        Quantity::InFlight => ("Requests in flight", "", "c1"),
        Quantity::KvPercent => ("KV cache in use", "%", "c3"),
        Quantity::GpuClock => ("GPU clock", " MHz", "c2"),
    };
    let values = || strip.points.iter().map(|point| point[1]);
    let [least, most] = [f64::min, f64::max].map(|pick| values().reduce(pick).unwrap_or(0.0));
    let y =
        Scale::linear(if strip.quantity == Quantity::KvPercent { 100.0 } else { most.max(2.0) });
    let plot = Plot { x, y: if strip.quantity == Quantity::MeanLatency { y.of_time() } else { y } };
    let marks = html!("{}{}", plot.area(class, &strip.points), plot.line(class, &strip.points));
    let shown = |value: f64| figure(value).trim_end_matches(".0").to_owned();
    let source = (!strip.source.is_empty()).then(|| format!("{}, ", name(&strip.source)));
    html!(
        "<h3 class=\"strip\">{} <small>{}{} to {}{}</small></h3>{}",
        label,
        source,
        shown(least),
        shown(most),
        unit,
        plot.framed("low", label, 3, marks)
    )
}

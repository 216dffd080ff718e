//! An endpoint's latency by stage over time, on which a range is chosen by dragging.

use std::ops::Range;

use maud::html;
use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND, to_ms};
use tailsight_report::charts::StageName;
use tailsight_report::html::markup::{join, num, pct, text};
use tailsight_report::html::plot;
use tailsight_report::html::scale::Scale;
use tailsight_report::html::stages::{COLOURS, colour};
use tailsight_report::html::{self as parts, Html};
use tailsight_report::number::{counted, duration, figure, timestamp};

use super::View;
use super::frame::chip;
use super::marks::Marks;
use crate::api::{self, History, Step};
use crate::error::Unanswered;
use crate::parameters::BASELINE;
use crate::questions::{self, overlap};

/// What the chart covers, where that is more than the range in question.
pub(super) const SHOWN: [&str; 2] = ["chart_from", "chart_to"];
/// A stage that never has this much of the highest bar gets no colour of its own.
const MIN_COLOURED_SHARE: f64 = 0.02;
const MAX_TICKS: Nanos = 6;
const KEYS: &str = "The arrow keys choose a bar, Shift adds more, and Enter opens them.";
const DAY: Nanos = 24 * 3600 * SECOND;

struct Chart<'a> {
    history: &'a History,
    shown: Range<Nanos>,
    is_of_mean: bool,
    marks: Marks,
}

/// `coloured` are the stages that have colours elsewhere on the page. `compared` are the ranges
/// before and after, in a comparison.
pub(super) fn card(
    view: &View,
    coloured: &[StageName],
    compared: Option<[Range<Nanos>; 2]>,
) -> Result<Html, Unanswered> {
    let View { app, asked, range, .. } = view;
    let Some(endpoint) = asked.get("endpoint") else { return Ok(Html::default()) };
    let shown = (asked.range(SHOWN)?.iter().chain(compared.iter().flatten()))
        .fold(range.clone(), |all, one| all.start.min(one.start)..all.end.max(one.end));
    // A young store's few minutes would be one bar of a week.
    let first = app.source.extent()?.map_or(0, |it| it.start / SECOND * SECOND);
    let shown = if shown.contains(&first) { first..shown.end } else { shown };
    let history = &api::history(app, endpoint, &shown, None, asked.percentile()?)?;
    let is_of_mean = asked.get("split") == Some("mean");
    let marks = Marks::of(app, endpoint, &shown, (!is_of_mean).then_some(history.percentile));
    let chart = Chart { history, shown, is_of_mean, marks };

    let here = (*asked).clone().during(range).with_range(SHOWN, &chart.shown);
    let (keys, caption) = match view.path == super::compare::PATH {
        true => (BASELINE, "Drag over a time to compare with it."),
        false => (["from", "to"], "Drag over a time to diagnose it."),
    };
    let bands = match &compared {
        Some([before, after]) => html! {
            (chart.band("baseline", Some("before"), before))
            (chart.band("chosen", Some("after"), after))
        },
        None => join(
            (overlap(range, &chart.shown) != chart.shown)
                .then(|| chart.band("chosen", None, range)),
        ),
    };
    let step_ms = history.steps.first().map_or(1000, |step| step.to_ms - step.from_ms);
    let [from_ms, to_ms] = [chart.shown.start, chart.shown.end].map(|time| num(to_ms(time)));
    let overlay = html! {
        svg.drag data-link=(text(&view.link(&here))) data-keys=(keys.join(" "))
            data-from=(from_ms) data-to=(to_ms) data-step=(step_ms) {
            (bands) rect.dragged height="100%" {}
        }
    };
    let percentile = format!("p{}", history.percentile);
    let length = chart.shown.end - chart.shown.start;
    let wider = (chart.shown.start - length).max(0)
        ..(chart.shown.end + length).min(questions::present().max(chart.shown.end));
    let chips = [
        Some((&*percentile, (*asked).clone().without(&["split"]), !chart.is_of_mean)),
        Some(("mean", (*asked).clone().with("split", "mean"), chart.is_of_mean)),
        asked.get(SHOWN[0]).map(|_| ("zoom in", here.clone().without(&SHOWN), false)),
        Some(("zoom out", here.clone().with_range(SHOWN, &wider), false)),
    ];
    let chips = chips.into_iter().flatten().map(|(it, to, is)| chip(it, &view.link(&to), is));
    let bar = match chart.is_of_mean {
        true => "Each bar is the mean, split by where requests spent their time".to_owned(),
        false => {
            format!(
                "Each bar is {percentile}, split by where the slowest requests spent their time"
            )
        }
    };
    let is_narrowed = asked.only(&[&["where", "metric", "by"]]).pairs().next().is_some();
    let scope = if is_narrowed { ", over all requests, end to end" } else { "" };
    let caption = format!("{bar}{scope}. {caption}");
    let content =
        html! { nav.chips.corner { (join(chips)) } (chart.draw(view, coloured, overlay)) };
    Ok(parts::card("history", "Latency by stage", &caption, content))
}

impl Chart<'_> {
    fn parts<'a>(&self, step: &'a Step) -> &'a [f64] {
        if self.is_of_mean { &step.mean_ms } else { &step.tail_ms }
    }

    /// From 0 to 100.
    fn x(&self, time: Nanos) -> f64 {
        let share = (time - self.shown.start) as f64 / (self.shown.end - self.shown.start) as f64;
        100.0 * share.clamp(0.0, 1.0)
    }

    fn band(&self, class: &str, label: Option<&str>, range: &Range<Nanos>) -> Html {
        let [from, to] = [range.start, range.end].map(|time| self.x(time));
        html! {
            rect.(class) x=(pct(from)) width=(pct(to - from)) height="100%" {}
            @if let Some(label) = label { text x=(pct(from.midpoint(to))) y="15" { (label) } }
        }
    }

    fn draw(&self, view: &View, coloured: &[StageName], overlay: Html) -> Html {
        let History { steps, stages, .. } = self.history;
        let height = |step: &Step| self.parts(step).iter().sum::<f64>().max(step.p50_ms);
        let highest = steps.iter().map(height).fold(0.0, f64::max);
        let peak = |at: usize| steps.iter().map(|it| self.parts(it)[at]).fold(0.0, f64::max);
        let mut seen: Vec<usize> =
            (0..stages.len()).filter(|&at| peak(at) >= MIN_COLOURED_SHARE * highest).collect();
        seen.sort_by(|&a, &b| peak(b).total_cmp(&peak(a)));
        let mut coloured = coloured.to_vec();
        for stage in seen.iter().map(|&at| &stages[at]) {
            if coloured.len() < COLOURS.len() && coloured.iter().all(|own| own.id != stage.id) {
                coloured.push(StageName::new(&stage.id, &stage.name));
            }
        }
        view.paint(&mut coloured);
        // The steadiest lies lowest, so that a change shows at the top.
        seen.retain(|&at| coloured.iter().any(|own| own.id == stages[at].id));
        seen.reverse();
        let layers: Vec<_> =
            seen.iter().map(|&at| (at, colour(&coloured, &stages[at].id))).collect();

        let y = Scale::linear(1.05 * self.marks.with_limit(highest)).of_time();
        let bars = join(steps.iter().map(|step| self.bar(step, &layers, y)));
        let per_second = |step: &Step| 1e3 * step.requests / (step.to_ms - step.from_ms) as f64;
        let rate = Scale::linear(steps.iter().map(per_second).fold(0.0, f64::max));
        let rates =
            steps.iter().map(|it| self.rect(it, "c5 pale", [0.0, rate.percent(per_second(it))]));
        let bars =
            html! { (plot::levels(&y, 6)) (bars) (self.marks.draw(|time| self.x(time), &y)) };
        let rates = html! { (plot::levels(&rate, 3)) (join(rates)) };
        let legend = layers.iter().rev().map(|&(at, class)| (class, stages[at].name.as_str()));
        html! {
            (plot::legend(legend.chain([("rest", "other stages"), ("median", "p50")])))
            div.draggable tabindex="0" role="group" aria-label=(KEYS) {
                (plot::frame("tall", "Latency by stage over time", bars))
                (overlay)
                h3.strip { "Requests a second" }
                (plot::frame("low", "Requests a second", rates))
            }
            div.plot { (self.axis()) }
            p.keys { (KEYS) }
        }
    }

    fn bar(&self, step: &Step, layers: &[(usize, &str)], y: Scale) -> Html {
        let (parts, stages) = (self.parts(step), &self.history.stages);
        let rest = parts.iter().sum::<f64>() - layers.iter().map(|it| parts[it.0]).sum::<f64>();
        let mut top = 0.0;
        let layer = |(class, ms): (&str, f64)| {
            top += ms;
            (ms > 0.0).then(|| self.rect(step, class, [top - ms, top].map(|it| y.percent(it))))
        };
        let stacked =
            [("rest", rest)].into_iter().chain(layers.iter().map(|it| (it.1, parts[it.0])));
        let rects = join(stacked.filter_map(layer));
        let shares = layers
            .iter()
            .rev()
            .map(|&(at, _)| format!("{} {}", stages[at].name, figure(parts[at])));
        let tip = format!(
            "{}, p50 {}, p{} {}. In ms: {}",
            counted(step.requests.round() as u64, "request"),
            duration(step.p50_ms),
            self.history.percentile,
            duration(step.percentile_ms),
            shares.collect::<Vec<_>>().join(", ")
        );
        let median = y.percent(step.p50_ms);
        let median = self.rect(step, "median", [median - 0.3, median + 0.3]);
        clock(step.from_ms * MILLISECOND, SECOND, |clock, label| {
            html! { g { title data-clock=(clock) { (label) ": " (text(&tip)) } (rects) (median) } }
        })
    }

    /// Between two heights in percent.
    fn rect(&self, step: &Step, class: &str, [low, high]: [f64; 2]) -> Html {
        let [from, to] = [step.from_ms, step.to_ms].map(|ms| self.x(ms * MILLISECOND));
        let [x, width, y, height] = [from, 0.9 * (to - from), 100.0 - high, high - low].map(pct);
        html! { rect.(class) x=(x) width=(width) y=(y) height=(height) {} }
    }

    fn axis(&self) -> Html {
        let step = api::usual_step(&self.shown, MAX_TICKS);
        let times = (self.shown.start / step + 1..).map(|nth| nth * step);
        let times = times.take_while(|time| *time < self.shown.end);
        let tick = |time| {
            let x = pct(self.x(time));
            clock(
                time,
                step,
                |clock, label| html! { text x=(x) y="13" data-clock=(clock) { (label) } },
            )
        };
        html! { svg.axis aria-hidden="true" { (join(times.map(tick))) } }
    }
}

/// As much of a time as tells it from those a `step` away. `element` gets the attribute with
/// which a script puts it in the reader's zone, and the text that it must start with.
pub(super) fn clock(time: Nanos, step: Nanos, element: impl FnOnce(String, &str) -> Html) -> Html {
    let part = match step {
        DAY.. => 5..10,
        _ if step >= 60 * SECOND => 11..16,
        _ => 11..19,
    };
    let clock = format!("{} {} {}", time / MILLISECOND, part.start, part.end);
    element(clock, timestamp(time).get(part).unwrap_or_default())
}

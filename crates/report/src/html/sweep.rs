//! The page of `sweep`: latency against throughput, goodput against the load, and the stages.

use maud::html;

use super::markup::{join, name};
use super::plot::{self, Plot};
use super::scale::Scale;
use super::stages::{COLOURS, NO_COLOUR};
use super::{Html, Invocation, card, document, prose, repeat};
use crate::number::{duration, rate};
use crate::text::outline;
use crate::{LimitUnit, StepOutcome, Sweep, SweepStep};

/// Beyond the highest figure on an axis.
const ROOM: f64 = 1.05;
/// The bars' axis ends at this many times the longest bar that met the objectives. A backlog's is
/// as long as its step happened to be, and would leave the others no room.
const MAX_OF_LONGEST_MET: f64 = 4.0;

pub fn sweep_page(report: &Sweep, invocation: &Invocation) -> String {
    let mut steps = report.by_rate();
    steps.retain(|step| step.outcome.is_evidence() || step.outcome == StepOutcome::Baseline);
    let loaded: Vec<_> = steps.iter().copied().filter(|step| step.rate.is_some()).collect();
    let body = prose::titled(&outline::of_report(report, ""), |_, table| {
        let timed = (0..report.objectives.len())
            .filter(|&nth| report.objectives[nth].unit == LimitUnit::Ms)
            .filter_map(|nth| latency(report, &loaded, nth));
        let charts = join(timed.chain(goodput(report, &loaded)));
        html! { div.pair { (charts) } (join(stages(&steps))) (table) }
    });
    let title = format!("Sweep of {}", report.target);
    document(&title, html! { (body) (repeat::section(invocation, Html::default())) })
}

/// The figure of the `nth` objective against throughput.
fn latency(report: &Sweep, steps: &[&SweepStep], nth: usize) -> Option<Html> {
    let objective = &report.objectives[nth];
    let point = |step: &&SweepStep| Some([step.throughput, step.measured[nth]?]);
    let having = |keep: &dyn Fn(&SweepStep) -> bool| -> Vec<_> {
        steps.iter().filter(|step| keep(step)).filter_map(point).collect()
    };
    let all = having(&|_| true);
    let most = ROOM * all.iter().map(|point| point[0]).reduce(f64::max)?;
    let is_end_to_end = !objective.name.contains(' ') && objective.name != "p50";
    let medians = curve(steps, |step| {
        Some([step.throughput, step.latency_ms.filter(|_| is_end_to_end)?.p50])
    });
    let heights = all.iter().chain(&medians).map(|point| point[1]).chain([objective.limit]);
    let plot = Plot { x: Scale::linear(most), y: Scale::log_around(heights).of_time() };
    let knee = steps.iter().find(|step| step.rate == report.knee_rate).map(|it| it.throughput);
    let marks = html! {
        (plot.line("c0 dashed", &[[0.0, objective.limit], [most, objective.limit]]))
        @if let Some(at) = knee { (plot.line("c3 dashed", &[[at, 0.0], [at, f64::MAX]])) }
        (plot.line("rest", &medians))
        (plot.line("c1", &curve(steps, |step| point(&step))))
        (plot.dots("c1 few", &having(&|step| !step.outcome.is_miss())))
        (plot.dots("c0 few", &having(&|step| step.outcome.is_miss())))
    };
    let limit = format!("limit, {}", duration(objective.limit));
    let legend = [
        Some(("c1", "met")),
        Some(("c0", "missed")),
        is_end_to_end.then_some(("rest stroke", "p50")),
        Some(("c0 stroke", limit.as_str())),
        knee.map(|_| ("c3 stroke", "knee")),
    ];
    let heading = format!("{} against throughput", objective.name);
    let caption = "Requests completed a second, across; time on a log axis. A dot is a step.";
    let content = chart(&plot, &heading, legend.into_iter().flatten(), marks);
    Some(card(&format!("objective{nth}"), &heading, caption, content))
}

fn goodput(report: &Sweep, steps: &[&SweepStep]) -> Option<Html> {
    let throughput = |step: &SweepStep| Some([step.rate?, step.throughput]);
    let goodput = |step: &SweepStep| Some([step.rate?, step.goodput]);
    let done: Vec<_> = steps.iter().copied().filter_map(throughput).collect();
    let good: Vec<_> = steps.iter().copied().filter_map(goodput).collect();
    let most = ROOM * done.iter().flatten().copied().reduce(f64::max)?;
    let plot = Plot { x: Scale::linear(most), y: Scale::linear(most) };
    let marks = html! {
        (plot.line("rest", &[[0.0, 0.0], [most, most]]))
        (join(report.met_rate.map(|at| plot.line("median dashed", &[[at, 0.0], [at, most]]))))
        (plot.line("c1", &curve(steps, throughput)))
        (plot.dots("c1 few", &done))
        (plot.line("c2", &curve(steps, goodput)))
        (plot.dots("c2 few", &good))
    };
    let met = report.met_rate.map(|at| format!("highest rate met, {}", rate(at)));
    let legend = [("rest stroke", "sent"), ("c1", "throughput"), ("c2", "goodput")];
    let legend = legend.into_iter().chain(met.as_deref().map(|met| ("median", met)));
    let heading = "Throughput and goodput against load";
    let caption = "Requests a second. Goodput: those done within the limits.";
    Some(card("goodput", heading, caption, chart(&plot, heading, legend, marks)))
}

/// One point for each rate: the mean of its steps' points.
fn curve(steps: &[&SweepStep], point: impl Fn(&SweepStep) -> Option<[f64; 2]>) -> Vec<[f64; 2]> {
    let mean = |same: &[&SweepStep]| {
        let points: Vec<_> = same.iter().filter_map(|step| point(step)).collect();
        let sum = |axis: usize| points.iter().map(|point| point[axis]).sum::<f64>();
        (!points.is_empty()).then(|| [0, 1].map(|axis| sum(axis) / points.len() as f64))
    };
    steps.chunk_by(|a, b| a.rate == b.rate).filter_map(mean).collect()
}

fn chart<'a>(
    plot: &Plot,
    label: &str,
    legend: impl Iterator<Item = (&'a str, &'a str)>,
    marks: Html,
) -> Html {
    html! {
        (plot::legend(legend))
        (plot.framed("tall", label, 6, marks))
        div.plot { (plot::axis(&plot.x)) }
    }
}

fn stages(steps: &[&SweepStep]) -> Option<Html> {
    let total = |step: &&SweepStep| step.stages.iter().map(|stage| stage.mean_ms).sum::<f64>();
    let longest = steps.iter().map(total).reduce(f64::max).filter(|ms| *ms > 0.0)?;
    let met = steps.iter().filter(|step| !step.outcome.is_miss()).map(total).reduce(f64::max);
    let end = met.map_or(longest, |met| longest.min(MAX_OF_LONGEST_MET * met));
    let x = Scale::linear(end).of_time();
    let coloured = largest_stages(steps);
    // The stage that grows has the first colour and comes last, so that it moves no other.
    let parts = || coloured.iter().copied().zip(COLOURS);
    let row = |step: &&SweepStep| {
        let time = |name: &str| step.stages.iter().find(|it| it.name == name).map(|it| it.mean_ms);
        let own: Vec<_> =
            parts().filter_map(|(name, class)| Some((name, class, time(name)?))).collect();
        let rest = total(step) - own.iter().map(|part| part.2).sum::<f64>();
        let mut at = 0.0;
        let bar = |(stage, class, ms): (&str, &str, f64)| {
            at += ms;
            let tip = format!("{}: {}", name(stage), duration(ms));
            (ms > end / 1000.0 && at - ms < end).then(|| plot::bar(&x, [at - ms, at], class, &tip))
        };
        let all = own.into_iter().chain([("everything else", NO_COLOUR, rest)]).rev();
        let at_rate = step.rate.map_or("one at a time".to_owned(), |it| format!("{}/s", rate(it)));
        plot::row(
            html! { (at_rate) " " small { (step.outcome.describe()) } },
            html! { (plot::grid(&x)) (join(all.filter_map(bar))) },
            html! { (duration(total(step))) },
        )
    };
    let legend = parts().map(|(name, class)| (class, name)).chain([(NO_COLOUR, "everything else")]);
    let rows = plot::rows("", steps.iter().map(row), Some(&x));
    let cut = if longest > end { " Bars that reach the edge are cut." } else { "" };
    let caption = format!("Mean time on the critical path.{cut}");
    Some(card("stages", "Stages at each step", &caption, html! { (rows) (plot::legend(legend)) }))
}

/// Those that are ever a visible part of a step, the longest first.
fn largest_stages<'a>(steps: &[&'a SweepStep]) -> Vec<&'a str> {
    const MIN_OF_LARGEST: f64 = 0.03;
    let visible = steps.iter().flat_map(|step| {
        let least = MIN_OF_LARGEST * step.stages.first().map_or(0.0, |stage| stage.mean_ms);
        step.stages.iter().filter(move |stage| stage.mean_ms >= least)
    });
    let mut stages: Vec<_> = visible.collect();
    stages.sort_by(|a, b| b.mean_ms.total_cmp(&a.mean_ms));
    let mut names = Vec::new();
    for stage in stages {
        if names.len() < COLOURS.len() && !names.contains(&stage.name.as_str()) {
            names.push(stage.name.as_str());
        }
    }
    names
}

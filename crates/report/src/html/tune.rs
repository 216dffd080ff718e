//! The page of `tune`: what each setting gains in the objective, and what it costs elsewhere.

use maud::html;

use super::markup::{join, name};
use super::plot::{self, Plot};
use super::scale::Scale;
use super::{Html, Invocation, card, document, prose, repeat};
use crate::number::{duration, rate};
use crate::text::outline;
use crate::{Goal, LimitUnit, TrialOutcome, Tune, TuneTrial};

pub fn tune_page(report: &Tune, invocation: &Invocation) -> String {
    let body = prose::titled(&outline::of_report(report, ""), |_, table| {
        let timed = (0..report.objectives.len())
            .filter(|&nth| report.objectives[nth].unit == LimitUnit::Ms);
        let charts = timed.flat_map(|nth| [trade_off(report, nth), ranking(report, nth)]).flatten();
        html! { div.pair { (join(charts)) } (table) }
    });
    document("Tuning", html! { (body) (repeat::section(invocation, Html::default())) })
}

/// Each trial that ran to its end, with its colour and the `nth` objective's figure.
fn measured(report: &Tune, nth: usize) -> Vec<(&TuneTrial, &'static str, f64)> {
    let whole =
        report.trials.iter().enumerate().filter(|it| it.1.outcome == TrialOutcome::Measured);
    let class = |at| match at {
        0 => "c0",
        _ if at == report.best.trial => "c2",
        _ => "c1",
    };
    whole.filter_map(|(at, it)| Some((it, class(at), (*it.measured.get(nth)?)?))).collect()
}

fn trade_off(report: &Tune, nth: usize) -> Option<Html> {
    let (objective, trials) = (&report.objectives[nth], measured(report, nth));
    let across = |trial: &TuneTrial| match report.goal {
        Goal::Latency => Some(trial.latency_ms?.p50),
        Goal::Rate => trial.rate,
    };
    let places = Vec::from_iter(trials.iter().filter_map(|it| across(it.0)));
    let x = Scale::log_around(places.iter().copied());
    let (x, against) = match report.goal {
        _ if places.is_empty() => return None,
        Goal::Latency => (x.of_time(), "the median latency"),
        Goal::Rate => (x, "the rate"),
    };
    let heights = trials.iter().map(|it| it.2).chain([objective.limit]);
    let plot = Plot { x, y: Scale::log_around(heights).of_time() };
    let dot = |&(trial, class, ms): &(_, &str, _)| {
        Some(plot.dots(&format!("{class} few"), &[[across(trial)?, ms]]))
    };
    let marks = html! {
        (plot.line("rest dashed", &[[f64::MIN_POSITIVE, objective.limit], [f64::MAX, objective.limit]]))
        @for class in ["c1", "c0", "c2"] { (join(trials.iter().filter(|it| it.1 == class).filter_map(dot))) }
    };
    let limit = format!("limit, {}", duration(objective.limit));
    let best = (report.best.trial > 0).then_some(("c2", "best"));
    let legend = [("c0", "today"), ("c1", "others")]
        .into_iter()
        .chain(best)
        .chain([("rest stroke", &*limit)]);
    let heading = format!("{} against {against}", objective.name);
    let content = html! {
        (plot::legend(legend))
        (plot.framed("tall", &heading, 6, marks))
        div.plot { (plot::axis(&plot.x)) }
    };
    Some(card(
        &format!("objective{nth}"),
        &heading,
        "A dot is a trial. Both axes are logarithmic.",
        content,
    ))
}

fn ranking(report: &Tune, nth: usize) -> Option<Html> {
    let mut trials = measured(report, nth);
    let is_by_rate = report.goal == Goal::Rate;
    if is_by_rate {
        trials.retain(|it| it.0.meets_objectives && nth == 0);
        trials.iter_mut().for_each(|it| it.2 = it.0.rate.unwrap_or_default());
    }
    trials.sort_by(|a, b| a.2.total_cmp(&b.2));
    let x = Scale::linear(trials.last()?.2);
    let (x, show): (_, fn(f64) -> String) =
        if is_by_rate { (x, rate) } else { (x.of_time(), duration) };
    let row = |&(trial, class, value): &(&TuneTrial, _, _)| {
        let bar = plot::bar(&x, [0.0, value], class, &trial.why);
        plot::row(
            html! { (name(&trial.name())) },
            html! { (plot::grid(&x)) (bar) },
            html! { (show(value)) },
        )
    };
    let figure = if is_by_rate { "Highest rate" } else { &report.objectives[nth].name };
    let rows = plot::rows("", trials.iter().map(row), Some(&x));
    Some(card(
        &format!("ranking{nth}"),
        &format!("{figure} of each setting"),
        "From one trial each.",
        rows,
    ))
}

//! The text of `tailsight whatif`: the answer, the check that it rests on, and what it assumes.

use super::input;
use super::page::{BOLD, CULPRIT, DIM, PLAIN, Page};
use super::table::Table;
use crate::number::{counted, duration, figure, fine_percent, list, signed_percent};
use crate::{
    CohortChange, Fidelity, Forecast, Prediction, QueueSettings, Ranks, Report, SettingSource,
    WhatIf,
};

const RANKS: [&str; 3] = ["p50", "p95", "p99"];
/// A smaller change is "about the same".
const MIN_CHANGE: f64 = 0.05;

impl Report for WhatIf {
    fn write_text(&self, page: &mut Page) {
        let rate = self.rate.map(|rate| format!(" ({}/s)", figure(rate))).unwrap_or_default();
        page.title(&self.group, &format!("{}{rate}", counted(self.requests, "request")));
        page.gap();
        for (nth, queue) in self.queues.iter().enumerate() {
            page.labelled(if nth == 0 { "Today" } else { "" }, &today(queue));
        }
        // Without a queue the replay is exact, and proves nothing.
        if let Some(check) = check(&self.baseline.latency).filter(|_| !self.queues.is_empty()) {
            page.labelled("Check", &check);
        }
        page.gap();
        page.paragraph(BOLD, &self.verdict());
        self.write_tables(page);
        page.gap();
        for (nth, prediction) in self.predictions.iter().enumerate() {
            let is_told = nth == 0 || page.shows_all || prediction.calibration.is_some();
            if self.predictions.len() > 1 && is_told {
                page.gap();
                page.paragraph(BOLD, &prediction.change);
            }
            if is_told {
                write_remarks(page, prediction, nth == 0 || page.shows_all);
            }
        }
        page.gap();
        for (nth, caveat) in self.caveats.iter().enumerate() {
            page.labelled(if nth == 0 { "Note" } else { "" }, caveat);
        }
        input::write(page, &self.input);
    }
}

impl WhatIf {
    fn verdict(&self) -> String {
        if let Some(reason) = &self.refused {
            return format!("No prediction. {reason}");
        }
        let Some(best) = self.predictions.first() else {
            return "Nothing that was tried would gain 5%. Name a change to a stage, such as --speedup \
                    STAGE=2; analyze says which stage."
                .to_owned();
        };
        let change = &best.change;
        let subject = if self.is_search {
            format!("The best change found, {change},")
        } else {
            change.clone()
        };
        if best.is_overloaded {
            let limit = figure(best.throughput_limit.unwrap_or_default());
            return format!(
                "{subject} would overload it: it serves {limit} requests a second at most, so latency \
                 would grow for as long as the traffic lasted."
            );
        }
        let latency = &self.baseline.latency;
        let (before, after) =
            (latency.simulated_ms.unwrap_or(latency.measured_ms), best.latency_ms);
        let moves = |rank: &str, before: f64, after: f64| match after / before - 1.0 {
            change if change <= -MIN_CHANGE => {
                format!("cut {rank} by {}, to", signed_percent(change).trim_start_matches('-'))
            }
            change if change >= MIN_CHANGE => {
                format!("raise {rank} by {}, to", signed_percent(change).trim_start_matches('+'))
            }
            _ => format!("leave {rank} at about"),
        };
        let [low, high] = best.interval_ms.p99.map(duration);
        let range = best.interval_ms.p99;
        if !best.unseen.is_empty() && range[0] < 0.8 * before.p99 && range[1] > 1.2 * before.p99 {
            return format!(
                "The recording cannot tell what {change} would do: p99, {} today, might be anything \
                 from {low} to {high}.",
                duration(before.p99)
            );
        }
        let doubt = if best.unseen.is_empty() { "" } else { " That rests on a guess: see below." };
        format!(
            "{subject} would {} {} ({low} to {high}), and {} {}.{doubt}",
            moves("p99", before.p99, after.p99),
            duration(after.p99),
            moves("p50", before.p50, after.p50),
            duration(after.p50)
        )
    }

    fn write_tables(&self, page: &mut Page) {
        if self.predictions.is_empty() {
            return;
        }
        let latency = |it: &Prediction| {
            Some(Forecast { predicted_ms: it.latency_ms, interval_ms: it.interval_ms })
        };
        self.write_table(page, "latency", Some(&self.baseline.latency), latency);
        self.write_table(page, "first token", self.baseline.ttft.as_ref(), |it| it.ttft.clone());
        let per_token = self.baseline.time_per_token.as_ref();
        self.write_table(page, "time per token", per_token, |it| it.time_per_token.clone());
    }

    fn write_table(
        &self,
        page: &mut Page,
        name: &str,
        baseline: Option<&Fidelity>,
        forecast: impl Fn(&Prediction) -> Option<Forecast>,
    ) {
        let Some(baseline) = baseline else { return };
        let cells = |ranks: Ranks<f64>, ranges: Option<Ranks<[f64; 2]>>, limit: Option<f64>| {
            // A search needs the room for its changes.
            let range = |nth: usize| {
                let ranges = ranges.filter(|_| nth == 2 || !self.is_search)?;
                Some(ranges.all()[nth].map(figure).join(".."))
            };
            let pairs =
                (0..3).flat_map(|nth| [figure(ranks.all()[nth]), range(nth).unwrap_or_default()]);
            Vec::from_iter(pairs.chain(limit.filter(|_| name == "latency").map(figure)))
        };
        let heading = format!("{name} (ms)");
        let mut table = Table::new(&["p50", "90%", "p95", "90%", "p99", "90%", "max/s", &heading])
            .left_aligning(&[1, 3, 5]);
        table.row(DIM, cells(baseline.measured_ms, None, None), "measured");
        if let Some(simulated) = baseline.simulated_ms {
            table.row(PLAIN, cells(simulated, None, self.baseline.throughput_limit), "unchanged");
        }
        for (nth, prediction) in self.predictions.iter().enumerate() {
            let Some(Forecast { predicted_ms, interval_ms }) = forecast(prediction) else {
                continue;
            };
            let mark = if prediction.unseen.is_empty() { "" } else { " (a guess)" };
            let name = if self.is_search { &prediction.change } else { "predicted" };
            let cells = cells(predicted_ms, Some(interval_ms), prediction.throughput_limit);
            table.row(if nth == 0 { CULPRIT } else { PLAIN }, cells, &format!("{name}{mark}"));
        }
        page.gap();
        table.write(page);
    }
}

fn today(queue: &QueueSettings) -> String {
    let settings = queue.settings.iter().map(|setting| {
        let source = match setting.source {
            SettingSource::Inferred => "",
            SettingSource::LowerBound => " or more",
            SettingSource::Config => " (config)",
            SettingSource::Flag => " (given)",
        };
        format!("{} {}{source}", setting.name, setting.value)
    });
    let cost = queue.cost.trim_end_matches('.');
    format!("{}: {}. {cost}.", queue.name, Vec::from_iter(settings).join(", "))
}

fn check(latency: &Fidelity) -> Option<String> {
    let errors = latency.error?.all().map(signed_percent);
    let errors = errors.iter().zip(RANKS).map(|(error, rank)| format!("{error} at {rank}"));
    Some(format!("Replayed unchanged, the model is off by {}.", list(&Vec::from_iter(errors))))
}

fn write_remarks(page: &mut Page, prediction: &Prediction, is_in_full: bool) {
    let most = if page.shows_all { usize::MAX } else { 2 };
    let mut write = |label: &str, sentences: Vec<String>| {
        for (nth, sentence) in sentences.iter().enumerate() {
            page.labelled(if nth == 0 { label } else { "" }, sentence);
        }
    };
    if is_in_full {
        let cohorts =
            |loses: bool| prediction.cohorts.iter().filter(move |it| it.loses == loses).map(cohort);
        let shares = [
            (prediction.refused_share, "be turned away"),
            (prediction.defaulted_share, "get a default"),
        ];
        let shares = shares.into_iter().filter(|(share, _)| *share > 0.0);
        let prices = shares
            .map(|(share, fate)| format!("{} of the requests would {fate}.", fine_percent(share)));
        write("Loses", prices.chain(cohorts(true)).collect());
        write("Who", cohorts(false).take(most).collect());
        write(
            "Set",
            prediction
                .server_settings
                .iter()
                .map(|it| format!("{}: {}", it.server, it.setting))
                .collect(),
        );
        write("If", prediction.assumptions.clone());
    }
    write("Guess", prediction.unseen.clone());
    if let Some(calibration) = &prediction.calibration {
        page.labelled("Next", &calibration.setup);
        page.command("", &calibration.command);
    }
}

fn cohort(cohort: &CohortChange) -> String {
    let pairs = cohort.baseline_ms.all().into_iter().zip(cohort.latency_ms.all());
    let changes = pairs
        .zip(RANKS)
        .map(|((before, after), rank)| format!("{rank} {} to {}", figure(before), figure(after)));
    let requests = crate::number::count(cohort.requests);
    format!("The {requests} {}: {} ms.", cohort.name, Vec::from_iter(changes).join(", "))
}

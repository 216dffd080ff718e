//! The text of `tailsight whatif`: the answer, the check that it rests on, and what it assumes.

use super::input;
use super::page::{BOLD, CULPRIT, DIM, PLAIN, Page};
use super::table::Table;
use crate::number::{counted, duration, figure, fine_percent, list, percent, signed_percent};
use crate::{
    Baseline, CohortChange, Fidelity, Forecast, LimitUnit, Prediction, QueueSettings, Ranks,
    Report, SettingSource, SloResult, StageFidelity, WhatIf,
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
        if let Some(check) = check(&self.baseline).filter(|_| !self.queues.is_empty()) {
            page.labelled("Check", &check);
        }
        page.gap();
        page.paragraph(
            BOLD,
            &format!("{}{}{}", self.objective_verdict(), self.verdict(), self.stall_verdict()),
        );
        self.write_tables(page);
        page.gap();
        for (nth, line) in self.slo_lines().iter().enumerate() {
            page.labelled(if nth == 0 { "SLO" } else { "" }, line);
        }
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
        if best.refused_share >= 0.5 {
            return format!(
                "{subject} would turn away {} of the requests.",
                percent(best.refused_share)
            );
        }
        if best.is_overloaded {
            let limit = figure(best.throughput_limit.unwrap_or_default());
            return format!(
                "{subject} would overload it: it serves {limit} requests a second at most, so latency \
                 would grow for as long as the traffic lasted, unless clients wait for their replies."
            );
        }
        let (today, forecast) = self.lead(best);
        let (before, after) =
            (today.simulated_ms.unwrap_or(today.measured_ms), forecast.predicted_ms);
        let p99 = if self.leads_with_ttft(best) { "the first token's p99" } else { "p99" };
        let moves = |rank: &str, before: f64, after: f64| match after / before - 1.0 {
            change if change <= -MIN_CHANGE => {
                format!("cut {rank} by {}, to", signed_percent(change).trim_start_matches('-'))
            }
            change if change >= MIN_CHANGE => {
                format!("raise {rank} by {}, to", signed_percent(change).trim_start_matches('+'))
            }
            _ => format!("leave {rank} at about"),
        };
        let [low, high] = forecast.interval_ms.p99.map(duration);
        if self.cannot_tell(best) {
            return format!(
                "The recording cannot tell what {change} would do: {p99}, {} today, might be anything \
                 from {low} to {high}.",
                duration(before.p99)
            );
        }
        let doubt = if best.unseen.is_empty() { "" } else { " That rests on a guess: see below." };
        format!(
            "{subject} would {} {} ({low} to {high}), and {} {}.{doubt}",
            moves(p99, before.p99, after.p99),
            duration(after.p99),
            moves("p50", before.p50, after.p50),
            duration(after.p50)
        )
    }

    /// It comes first, since it is what was asked.
    fn objective_verdict(&self) -> &'static str {
        let holds = |slo: &Option<SloResult>| slo.as_ref().map(|it| it.holds);
        let changed = self.predictions.first().and_then(|it| holds(&it.slo));
        match (holds(&self.baseline.slo).filter(|_| self.refused.is_none()), changed) {
            (None, _) => "",
            (Some(true), _) if self.is_search => "The objective holds already. ",
            (Some(false), Some(false) | None) if self.is_search => {
                "No change that was tried meets the objective. "
            }
            (Some(true), Some(true)) => "The objective would still hold. ",
            (Some(false), Some(true)) => "The objective would be met. ",
            (Some(_), _) => "The objective would be missed. ",
        }
    }

    /// Smaller steps are for the sake of this, which no percentile shows.
    fn stall_verdict(&self) -> String {
        let stall = self.predictions.first().and_then(|it| it.longest_stall_ms);
        stall.map_or(String::new(), |it| {
            let [before, after] = it.map(duration);
            format!(" The longest wait between two tokens would go from {before} to {after}.")
        })
    }

    fn leads_with_ttft(&self, prediction: &Prediction) -> bool {
        self.metric == "ttft" && prediction.ttft.is_some()
    }

    /// The figure that matters most: today, and with the change.
    fn lead(&self, prediction: &Prediction) -> (&Fidelity, Forecast) {
        let ttft = self.baseline.ttft.as_ref().zip(prediction.ttft.clone());
        ttft.filter(|_| self.leads_with_ttft(prediction))
            .unwrap_or((&self.baseline.latency, latency(prediction)))
    }

    fn slo_lines(&self) -> Vec<String> {
        let line = |subject: &str, slo: &SloResult| {
            let pairs = self.objectives.iter().zip(&slo.figures);
            let figures = pairs.filter_map(|(objective, figure)| {
                let (name, figure) = (&objective.name, (*figure)?);
                let [value, limit] = [figure, objective.limit].map(match objective.unit {
                    LimitUnit::Ms => duration,
                    LimitUnit::Share => fine_percent,
                });
                (objective.unit == LimitUnit::Ms || figure > objective.limit)
                    .then(|| format!("{name} {value} against {limit}"))
            });
            let verdict = match (slo.chance, slo.holds) {
                (None, true) => "holds".to_owned(),
                (None, false) => "is missed".to_owned(),
                (Some(chance), true) => format!("holds in {} of runs", percent(chance)),
                (Some(chance), false) => format!("is missed in {} of runs", percent(1.0 - chance)),
            };
            format!("{subject} it {verdict}: {}.", list(&Vec::from_iter(figures)))
        };
        let changed = (self.predictions.iter())
            .filter_map(|it| Some(line(&format!("With {}", it.change), it.slo.as_ref()?)));
        self.baseline.slo.iter().map(|slo| line("Today", slo)).chain(changed).collect()
    }

    /// It is a guess that could well go either way.
    fn cannot_tell(&self, prediction: &Prediction) -> bool {
        let (today, forecast) = self.lead(prediction);
        let (today, [low, high]) = (today.measured_ms.p99, forecast.interval_ms.p99);
        !prediction.unseen.is_empty() && low < 0.8 * today && high > 1.2 * today
    }

    fn write_tables(&self, page: &mut Page) {
        let Some(best) = self.predictions.first() else { return };
        let ttft = best.ttft.as_ref().and(self.baseline.ttft.as_ref());
        let (first, second) = if self.leads_with_ttft(best) { (ttft, None) } else { (None, ttft) };
        self.write_table(page, "first token", first, |it| it.ttft.clone());
        self.write_table(page, "latency", Some(&self.baseline.latency), |it| Some(latency(it)));
        self.write_table(page, "first token", second, |it| it.ttft.clone());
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
        let is_long =
            self.predictions.iter().filter_map(&forecast).any(|it| it.interval_ms.p95[1] >= 1e3);
        let cells = |ranks: Ranks<f64>, ranges: Option<Ranks<[f64; 2]>>, limit: Option<f64>| {
            // A search needs the room for its changes, and long figures for themselves.
            let range = |nth: usize| {
                let ranges =
                    ranges.filter(|_| nth == 2 || !(self.is_search || is_long && nth == 1))?;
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
            let mut cells = cells(predicted_ms, Some(interval_ms), prediction.throughput_limit);
            if self.is_search && self.cannot_tell(prediction) {
                cells.iter_mut().step_by(2).for_each(|figure| *figure = "?".to_owned());
            }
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

fn latency(prediction: &Prediction) -> Forecast {
    Forecast { predicted_ms: prediction.latency_ms, interval_ms: prediction.interval_ms }
}

fn check(baseline: &Baseline) -> Option<String> {
    let errors = |fidelity: &Fidelity| {
        let errors = fidelity.error?.all().map(signed_percent);
        let errors = errors.iter().zip(RANKS).map(|(error, rank)| format!("{error} at {rank}"));
        Some(list(&Vec::from_iter(errors)))
    };
    let ttft =
        baseline.ttft.as_ref().and_then(errors).map(|it| format!("; for the first token, by {it}"));
    let off = |stage: &StageFidelity| (stage.simulated_ms - stage.measured_ms).abs();
    let worst = baseline.stages.iter().max_by(|a, b| off(a).total_cmp(&off(b))).map(|it| {
        let [simulated, measured] = [it.simulated_ms, it.measured_ms].map(duration);
        format!(" Its worst stage is {}: {simulated} on average, against {measured}.", it.name)
    });
    let [ttft, worst] = [ttft, worst].map(Option::unwrap_or_default);
    Some(format!(
        "Replayed unchanged, the model is off by {}{ttft}.{worst}",
        errors(&baseline.latency)?
    ))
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
    let changes = |[before, after]: [Ranks<f64>; 2], n_ranks: usize| {
        let pairs = before.all().into_iter().zip(after.all()).zip(RANKS).take(n_ranks);
        let changes = pairs.map(|((before, after), rank)| {
            format!("{rank} {} to {}", figure(before), figure(after))
        });
        Vec::from_iter(changes).join(", ") + " ms"
    };
    let latency = [cohort.baseline_ms, cohort.latency_ms];
    let figures = match cohort.ttft_ms {
        Some(ttft) => format!("{}; first token {}", changes(latency, 2), changes(ttft, 2)),
        None => changes(latency, 3),
    };
    format!("The {} {}: {figures}.", crate::number::count(cohort.requests), cohort.name)
}

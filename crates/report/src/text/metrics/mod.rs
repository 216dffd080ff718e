//! `metrics` as text: for each model the verdict, its means, its intervals and the caveats.

mod hardware;
mod intervals;

use super::page::{BOLD, DIM, PLAIN, Page};
use super::table::Table;
use crate::number::{count, counted, duration, figure, fine_percent, list, percent};
use crate::recording_help::UNKNOWN_SERVER;
use crate::{Level, MetricSeries, Metrics, Period, Quantile, Report, UnrecognisedTarget};

const MAX_SERIES_IN_FULL: usize = 3;
const MAX_SERIES_LISTED: usize = 20;
const MAX_BATCH_SIZES: usize = 6;

impl Report for Metrics {
    fn write_text(&self, page: &mut Page) {
        let busy = self.series.iter().filter(|series| is_busy(series)).count();
        let in_full = if page.shows_all { usize::MAX } else { busy.clamp(1, MAX_SERIES_IN_FULL) };
        let (first, rest) = self.series.split_at(in_full.min(self.series.len()));
        let mut noted = Vec::new();
        for (nth, series) in first.iter().enumerate() {
            write_series(page, series);
            if nth == 0 || rest.is_empty() || series.change.is_some() {
                intervals::write(page, series);
            }
            write_caveats(page, series, &mut noted);
        }
        write_other_series(page, rest);
        hardware::write(page, self);
        for unknown in &self.unrecognised {
            page.gap();
            page.paragraph(BOLD, &unknown.summary());
            page.paragraph(PLAIN, UnrecognisedTarget::REMEDY);
        }
        super::input::write(page, &self.input);
        self.write_next(page);
    }
}

impl UnrecognisedTarget {
    pub const REMEDY: &str = "It reads histograms and summaries of times, and the metrics of Triton, vLLM, SGLang, TGI, TEI, llama.cpp, KServe, TorchServe, BentoML, Ray Serve, DCGM and cAdvisor. Check the port, and that the server has its metrics turned on and has served a request.";

    pub fn summary(&self) -> String {
        let (target, series) = (&self.target, count(self.series));
        match &self.examples[..] {
            [] => format!("{target} holds no samples."),
            names => format!(
                "Tailsight knows none of the {series} series of {target}, such as {}.",
                list(names)
            ),
        }
    }
}

impl Metrics {
    fn write_next(&self, page: &mut Page) {
        if self.input.spans > 0 && self.input.requests > 0 {
            return page.labelled(
                "Next",
                "The input also has a time for each request: tailsight analyze shows their tail.",
            );
        }
        let mut servers: Vec<_> = self.series.iter().map(|s| (&s.server, &s.tracing)).collect();
        servers.sort();
        servers.dedup_by_key(|it| (it.1.as_str(), it.0.split(' ').next()));
        if !servers.is_empty() {
            page.labelled("Next", "Means cannot show which stage makes the slow requests slow.");
        }
        for (server, tracing) in servers {
            let server = if server == UNKNOWN_SERVER { "this service" } else { server };
            page.labelled("", &format!("For {server}, {tracing}"));
        }
    }
}

fn is_busy(series: &MetricSeries) -> bool {
    let whole = &series.whole;
    [whole.requests, whole.failures, whole.output_tokens].iter().any(|count| *count > Some(0))
}

fn write_series(page: &mut Page, series: &MetricSeries) {
    page.gap();
    write_heading(page, series);
    page.gap();
    page.paragraph(BOLD, &series.verdict);
    if let Some(change) = &series.change {
        page.paragraph(BOLD, &change.summary);
    }
    page.gap();
    write_means(page, series);
    page.gap();
    super::findings::write(page, &series.findings);
    let load = load(series);
    if !load.is_empty() {
        page.labelled("Load", &load.join(" "));
    }
}

/// `noted` holds the caveats given so far, since those of a server hold for all its models.
fn write_caveats<'a>(page: &mut Page, series: &'a MetricSeries, noted: &mut Vec<&'a String>) {
    page.gap();
    let known = noted.len();
    for caveat in &series.caveats {
        if !noted.contains(&caveat) {
            page.labelled(if noted.len() == known { "Note" } else { "" }, caveat);
            noted.push(caveat);
        }
    }
}

fn write_heading(page: &mut Page, series: &MetricSeries) {
    let whole = &series.whole;
    let noun = if series.server == UNKNOWN_SERVER { "observation" } else { "request" };
    let mut size = whole.requests.map_or("totals".to_owned(), |n| counted(n, noun));
    size += &match whole.interval_ms {
        Some(interval) => format!(" over {}", duration(interval)),
        None if series.since_start => " since the server started".to_owned(),
        None => " between the scrapes".to_owned(),
    };
    if let Some(rate) = whole.requests_per_second {
        size += &format!(" ({}/s)", figure(rate));
    }
    if let Some(failures @ 1..) = whole.failures {
        size += &format!(", and {} that failed", count(failures));
    }
    let name = match series.name.starts_with(&series.server) || series.server == UNKNOWN_SERVER {
        true => series.name.clone(),
        false => format!("{} ({})", series.name, series.server),
    };
    page.title(&name, &size);
}

fn write_means(page: &mut Page, series: &MetricSeries) {
    let Period { latencies, stages, .. } = &series.whole;
    let rows: Vec<_> =
        stages.iter().chain(latencies).filter(|row| row.mean_ms > Some(0.0)).collect();
    if rows.is_empty() {
        return;
    }
    let mut table = Table::new(&["mean", "share", "p50", "p99", "stage (times in ms)"]);
    for row in &rows {
        let at = |percentile| {
            let is_it = |q: &&Quantile| q.name == row.name && q.percentile == percentile;
            series.quantiles.iter().find(is_it).map(bounds).unwrap_or_default()
        };
        let mean = row.mean_ms.map(figure).unwrap_or_default();
        let cells = vec![mean, row.share.map(percent).unwrap_or_default(), at(50.0), at(99.0)];
        table.row(PLAIN, cells, &row.name);
    }
    table.write(page);
    let mut divisors: Vec<(String, Vec<String>)> = Vec::new();
    for row in &rows {
        let divisor = format!(
            "{} {}",
            count(row.count),
            if row.count == 1 { row.unit() } else { &row.denominator }
        );
        match divisors.iter_mut().find(|(known, _)| *known == divisor) {
            Some((_, names)) => names.push(row.name.clone()),
            None => divisors.push((divisor, vec![row.name.clone()])),
        }
    }
    let count_of = |name: &String| rows.iter().find(|row| row.name == *name).map(|row| row.count);
    divisors.sort_by_key(|(_, names)| (names.len(), count_of(&names[0])));
    let (usual, _) = divisors.pop().unwrap_or_default();
    let mut text = format!("Means are over {usual}");
    for (divisor, names) in divisors {
        text += &format!("; {} over {divisor}", list(&names));
    }
    page.hanging(&[(PLAIN, "  ")], DIM, &(text + "."));
}

fn bounds(quantile: &Quantile) -> String {
    let low = figure(quantile.low_ms);
    match quantile.high_ms.map(figure) {
        Some(high) if high == low => low,
        Some(high) => format!("{low}..{high}"),
        None => format!("over {low}"),
    }
}

fn load(series: &MetricSeries) -> Vec<String> {
    let whole = &series.whole;
    let level = |what: &str, level: Level, shown: fn(f64) -> String| match series.since_start {
        true => format!("{what} {} at the scrape.", shown(level.mean)),
        false => format!("{what} {} on average, {} at most.", shown(level.mean), shown(level.max)),
    };
    let used = |rate: &f64| *rate > 0.0;
    let tokens = whole.input_tokens.zip(whole.output_tokens).filter(|tokens| *tokens != (0, 0));
    let sentences = [
        whole.batch_size.map(|size| format!("Mean batch size {}.", figure(size))),
        whole.batch_tokens.map(|size| format!("{} tokens a batch.", figure(size))),
        batch_costs(series),
        tokens.map(|(read, made)| format!("{} tokens in, {} out.", count(read), count(made))),
        whole.queue_depth.map(|depth| level("Waiting:", depth, figure)),
        whole.running.map(|running| level("Running:", running, figure)),
        whole.kv_usage.map(|usage| level("KV cache:", usage, fine_percent)),
        whole.preemptions.filter(|n| *n > 0).map(|n| format!("{}.", counted(n, "preemption"))),
        whole
            .cache_hit_rate
            .filter(used)
            .map(|rate| format!("Cache hits: {}.", fine_percent(rate))),
        (whole.prefix_cache_hit_rate.filter(used))
            .map(|rate| format!("Prefix cache hits: {} of prompt tokens.", fine_percent(rate))),
        whole
            .speculative_acceptance
            .map(|rate| format!("Drafted tokens accepted: {}.", percent(rate))),
        whole
            .speculative_length
            .map(|length| format!("{} tokens a speculative step.", figure(length))),
        series.littles_law.as_ref().map(|law| law.summary.clone()),
    ];
    sentences.into_iter().flatten().collect()
}

/// Where every batch has one row, the stages say the same.
fn batch_costs(series: &MetricSeries) -> Option<String> {
    let mut commonest: Vec<_> = series.batches.iter().collect();
    commonest.sort_by_key(|batch| std::cmp::Reverse(batch.executions));
    commonest.truncate(MAX_BATCH_SIZES);
    commonest.sort_by_key(|batch| batch.size);
    let costs =
        commonest.iter().map(|batch| format!("{} at size {}", duration(batch.mean_ms), batch.size));
    (commonest.last()?.size > 1)
        .then(|| format!("One execution takes {}.", list(&costs.collect::<Vec<_>>())))
}

fn write_other_series(page: &mut Page, all: &[MetricSeries]) {
    if all.is_empty() {
        return;
    }
    page.gap();
    page.paragraph(BOLD, &format!("{} more; --all shows each in full", count(all.len() as u64)));
    let mut table = Table::new(&["requests", "failed", "mean", "model: top stage (times in ms)"]);
    for series in all.iter().take(MAX_SERIES_LISTED) {
        let whole = &series.whole;
        let top = (whole.stages.iter().filter_map(|stage| Some((stage.share?, &stage.name))))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let cells = vec![
            whole.requests.map(count).unwrap_or_default(),
            whole.failures.filter(|n| *n > 0).map(count).unwrap_or_default(),
            whole.request_ms().map(figure).unwrap_or_default(),
        ];
        let top = top.map_or(String::new(), |(share, name)| format!(": {name} {}", percent(share)));
        table.row(PLAIN, cells, &format!("{}{top}", series.name));
    }
    if all.len() > MAX_SERIES_LISTED {
        table.row(DIM, Vec::new(), &format!("{} smaller", all.len() - MAX_SERIES_LISTED));
    }
    table.write(page);
}

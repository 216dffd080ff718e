//! A day of scrapes of one made-up vLLM pod, with as many series and bytes as a real page has.

use std::fmt::Write;
use std::io;
use std::path::Path;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use super::START;

pub const SCRAPES_A_DAY: u64 = 5760;
const INTERVAL_MS: u64 = 15_000;
const LABELS: &str = r#"engine="0",model_name="chat""#;
const HELP: &str = "What the engine has measured of this kind since it started.";
/// The requests between two scrapes are so many kinds, with a few of each.
const KINDS: usize = 16;
/// A real page also has many that a server never uses.
const IDLE_COUNTERS: usize = 38;

struct Request {
    input: f64,
    output: f64,
    queue: f64,
    prefill: f64,
    gap: f64,
}

impl Request {
    fn decode(&self) -> f64 {
        self.output * self.gap
    }
}

type Measure = fn(&Request) -> f64;

/// A name, the first edge, the number of edges, and what is observed. Each edge is 1.6 of the last.
const HISTOGRAMS: [(&str, f64, i32, Measure); 15] = [
    ("request_prompt_tokens", 50.0, 10, |it| it.input),
    ("request_generation_tokens", 10.0, 10, |it| it.output),
    ("iteration_tokens_total", 8.0, 13, |it| it.input + it.output),
    ("request_max_num_generation_tokens", 10.0, 10, |it| it.output),
    ("request_params_n", 1.0, 5, |_| 1.0),
    ("request_params_max_tokens", 10.0, 10, |_| 512.0),
    ("request_prefill_kv_computed_tokens", 50.0, 10, |it| it.input),
    ("time_to_first_token_seconds", 0.001, 22, |it| it.queue + it.prefill),
    ("inter_token_latency_seconds", 0.01, 19, |it| it.gap),
    ("request_time_per_output_token_seconds", 0.01, 19, |it| it.gap),
    ("e2e_request_latency_seconds", 0.3, 21, |it| it.queue + it.prefill + it.decode()),
    ("request_queue_time_seconds", 0.3, 21, |it| it.queue),
    ("request_inference_time_seconds", 0.3, 21, |it| it.prefill + it.decode()),
    ("request_prefill_time_seconds", 0.3, 21, |it| it.prefill),
    ("request_decode_time_seconds", 0.3, 21, Request::decode),
];
const COUNTERS: [(&str, Measure); 5] = [
    ("request_success", |_| 1.0),
    ("prompt_tokens", |it| it.input),
    ("generation_tokens", |it| it.output),
    ("prefix_cache_queries", |it| it.input),
    ("prefix_cache_hits", |it| (it.input / 3.0).floor()),
];

/// How much a pod's folder holds.
#[derive(Clone, Copy, Default)]
pub struct Scraped {
    pub bytes: u64,
    pub samples: u64,
    /// Those that ended between the first scrape and the last.
    pub requests: u64,
}

struct Histogram {
    /// Each edge with its count.
    buckets: Vec<(f64, u64)>,
    sum: f64,
}

/// Each file is named after its time, which wavers by a few milliseconds.
pub fn write_pod(folder: &Path, scrapes: u64, seed: u64) -> io::Result<Scraped> {
    std::fs::create_dir_all(folder)?;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut histograms = HISTOGRAMS.map(|(_, first, edges, _)| {
        let edges = (0..edges).map(|nth| (first * 1.6f64.powi(nth) * 1e3).round() / 1e3);
        Histogram { buckets: edges.chain([f64::INFINITY]).map(|it| (it, 0)).collect(), sum: 0.0 }
    });
    let (mut counters, mut scraped) = ([0.0; COUNTERS.len()], Scraped::default());
    for nth in 0..scrapes {
        let gauges = [rng.random_range(5..30).into(), rng.random_range(0..2).into(), rng.random()];
        let page = page(&histograms, counters, gauges).map_err(io::Error::other)?;
        let time = START / 1_000_000 + nth * INTERVAL_MS + rng.random_range(0..20);
        std::fs::write(folder.join(format!("{time}.prom")), &page)?;
        scraped.bytes += page.len() as u64;
        scraped.samples += page.lines().filter(|line| !line.starts_with('#')).count() as u64;
        scraped.requests = counters[0] as u64;
        for _ in 0..KINDS {
            let (request, count) = (request(&mut rng), rng.random_range(1..9));
            for (histogram, (name, .., measure)) in histograms.iter_mut().zip(HISTOGRAMS) {
                let each = if name.starts_with("inter_token") { request.output as u64 } else { 1 };
                let (value, count) = (measure(&request), count * each);
                histogram.sum += count as f64 * value;
                let above = histogram.buckets.iter_mut().filter(|bucket| value <= bucket.0);
                above.for_each(|bucket| bucket.1 += count);
            }
            for (counter, (_, measure)) in counters.iter_mut().zip(COUNTERS) {
                *counter += count as f64 * measure(&request);
            }
        }
    }
    Ok(scraped)
}

fn request(rng: &mut Xoshiro256PlusPlus) -> Request {
    let mut around = |mean: f64| mean * rng.sample::<f64, _>(Exp1);
    let (input, output) = (around(600.0).ceil(), around(150.0).ceil());
    Request { input, output, queue: around(0.05), prefill: input * 2e-4, gap: 0.02 + around(0.005) }
}

fn page(
    histograms: &[Histogram],
    counters: [f64; COUNTERS.len()],
    gauges: [f64; 3],
) -> Result<String, std::fmt::Error> {
    let describe = |page: &mut String, name: &str, kind: &str| {
        writeln!(page, "# HELP vllm:{name} {HELP}\n# TYPE vllm:{name} {kind}")
    };
    let single = |page: &mut String, name: &str, kind: &str, value: f64| {
        describe(page, name, kind)?;
        writeln!(page, "vllm:{name}{{{LABELS}}} {value:?}")
    };
    let created = |page: &mut String, name: &str| {
        single(page, &format!("{name}_created"), "gauge", 1_767_225_000.581_300_3)
    };
    let mut page = String::new();
    let names = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"];
    for (name, value) in names.into_iter().zip(gauges) {
        single(&mut page, name, "gauge", value)?;
    }
    let idle = (0..IDLE_COUNTERS).map(|nth| (format!("unused_feature_{nth}"), 0.0));
    for (name, value) in COUNTERS.iter().map(|it| it.0.to_owned()).zip(counters).chain(idle) {
        single(&mut page, &format!("{name}_total"), "counter", value)?;
        created(&mut page, &name)?;
    }
    for (Histogram { buckets, sum }, (name, ..)) in histograms.iter().zip(HISTOGRAMS) {
        describe(&mut page, name, "histogram")?;
        let mut total = 0;
        for &(edge, count) in buckets {
            let edge = if edge.is_finite() { edge.to_string() } else { "+Inf".to_owned() };
            writeln!(page, "vllm:{name}_bucket{{{LABELS},le=\"{edge}\"}} {count}.0")?;
            total = count;
        }
        writeln!(page, "vllm:{name}_count{{{LABELS}}} {total}.0")?;
        writeln!(page, "vllm:{name}_sum{{{LABELS}}} {sum:?}")?;
        created(&mut page, name)?;
    }
    Ok(page)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_scrapes_read_whole() {
        let folder = tempfile::tempdir().unwrap();
        let scraped = super::write_pod(folder.path(), 5, 1).unwrap();
        let read =
            tailsight_formats::load(&[folder.path().into()], &Default::default(), &()).unwrap();
        let samples: usize = read.series.all().iter().map(|it| it.points.len()).sum();
        assert_eq!((samples as u64, read.log.problems().count()), (scraped.samples, 0));
    }
}

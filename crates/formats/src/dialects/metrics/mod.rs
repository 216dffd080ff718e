//! What each server means by its metrics, as data. A new server is one new file.

mod container;
mod host;
mod llama_cpp;
mod rules;
mod sglang;
mod tei;
mod tgi;
mod triton;
mod vllm;

use foldhash::HashMap;
use tailsight_model::signals::{Counter, Detail, Meaning, Signal, Timing};
use tailsight_model::{Recording, SeriesKey, Strings, Sym};

use rules::{ANY_STAGE, Dialect, Entry};

const DIALECTS: &[&Dialect] = &[
    &triton::DIALECT,
    &vllm::DIALECT,
    &sglang::DIALECT,
    &tgi::DIALECT,
    &tei::DIALECT,
    &llama_cpp::DIALECT,
    &container::CPU_QUOTA,
    &container::PROCESS,
    &host::SAMPLED,
    &host::CONTAINER_PRESSURE,
    &host::NODE_EXPORTER,
];
const GPU_PREFIXES: &[&str] = &["DCGM_FI_DEV_", "nv_gpu_", "tailsight_gpu_"];

/// When a metric is worth asking a store for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MetricUse {
    Always,
    /// Every program or container of a cluster has it. It matters only where `label` has the value
    /// that it has for an inference server.
    Beside {
        label: &'static str,
    },
}

/// `None` for a metric that no dialect reads.
pub fn metric_use(name: &str) -> Option<MetricUse> {
    if container::PROCESS.look_up(name).is_some() {
        return Some(MetricUse::Beside { label: "instance" });
    }
    if host::NODE_EXPORTER.look_up(name).is_some() {
        return Some(MetricUse::Beside { label: "node" });
    }
    if [&container::CPU_QUOTA, &host::CONTAINER_PRESSURE]
        .iter()
        .any(|it| it.look_up(name).is_some())
    {
        return Some(MetricUse::Beside { label: "pod" });
    }
    let is_gpu = GPU_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let is_read = is_gpu || DIALECTS.iter().any(|dialect| dialect.look_up(name).is_some());
    is_read.then_some(MetricUse::Always)
}

/// Looks each name up once.
#[derive(Default)]
pub(crate) struct Lexicon(HashMap<Sym, Option<Entry>>);

impl Lexicon {
    pub(crate) fn look_up(&mut self, name: Sym, strings: &Strings) -> Option<Entry> {
        let find = || DIALECTS.iter().find_map(|dialect| dialect.look_up(strings.get(name)));
        *self.0.entry(name).or_insert_with(find)
    }
}

/// Gives a meaning to every series that a dialect knows.
pub(crate) fn interpret(recording: &mut Recording) {
    if recording.series.is_empty() {
        return;
    }
    let model_key = recording.strings.intern("model");
    let mut lexicon = Lexicon::default();
    let mut found = Vec::new();
    for (idx, series) in recording.series.all().iter().enumerate() {
        let Some(entry) = lexicon.look_up(series.key.name, &recording.strings) else { continue };
        let meaning = meaning(&entry, &series.key, model_key, &recording.strings);
        found.extend(meaning.map(|meaning| (idx, series.key.target, entry, meaning)));
    }
    drop_repeats(recording, &mut found);
    // An old name and its successor can stand in one scrape, and count the same events.
    let mut best = HashMap::default();
    for (_, target, entry, meaning) in &found {
        let rank =
            best.entry((*target, &meaning.owner, entry.rule, entry.signal)).or_insert(entry.rank);
        *rank = entry.rank.min(*rank);
    }
    recording.series.meanings = (found.iter())
        .filter(|(_, target, entry, meaning)| {
            best[&(*target, &meaning.owner, entry.rule, entry.signal)] == entry.rank
        })
        .map(|(idx, _, _, meaning)| (*idx, meaning.clone()))
        .collect();
}

/// Keeps the first of the ranks that report the same figure, and a gauge without its parts.
fn drop_repeats(recording: &Recording, found: &mut Vec<(usize, Sym, Entry, Meaning)>) {
    let strings = &recording.strings;
    // Which figure it is, and its place among the series that give that figure.
    let identify = |idx: usize, entry: &Entry| {
        let (key, dialect) = (&recording.series.all()[idx].key, entry.dialect);
        let part = dialect.gauge_part_label.filter(|_| matches!(entry.signal, Signal::Gauge(_)));
        if part.is_none() && dialect.rank_labels.is_empty() {
            return None;
        }
        let label = |name: &str| key.label(strings.find(name)?);
        let rank = |name: &&str| strings.get(label(name)?).parse::<u32>().ok();
        let mut figure = key.clone();
        figure.labels.retain(|&(name, _)| {
            Some(strings.get(name)) != part && !dialect.rank_labels.contains(&strings.get(name))
        });
        let is_part = part.and_then(label).is_some();
        Some((figure, (is_part, Vec::from_iter(dialect.rank_labels.iter().map(rank)))))
    };
    let mut firsts = HashMap::default();
    for (figure, place) in found.iter().filter_map(|(idx, _, entry, _)| identify(*idx, entry)) {
        let first = firsts.entry(figure).or_insert_with(|| place.clone());
        *first = place.min(first.clone());
    }
    found.retain(|(idx, _, entry, _)| {
        identify(*idx, entry).is_none_or(|(figure, place)| firsts[&figure] == place)
    });
}

fn meaning(entry: &Entry, key: &SeriesKey, model_key: Sym, strings: &Strings) -> Option<Meaning> {
    let dialect = entry.dialect;
    let label = |name: &str| key.label(strings.find(name)?);
    let number = |name: &str| strings.get(label(name)?).parse::<f64>().ok();
    let reason = dialect.detail_labels.iter().find_map(|name| label(name));
    let has_failed = reason.is_some_and(|reason| dialect.failures.contains(&strings.get(reason)));
    let stage = || {
        let name = strings.get(label("stage")?);
        dialect.stages.iter().find(|stage| stage.0 == name).map(|stage| Timing::Stage(stage.1))
    };
    let signal = match entry.signal {
        Signal::Sum(ANY_STAGE) => Signal::Sum(stage()?),
        Signal::Count(ANY_STAGE) => Signal::Count(stage()?),
        Signal::Bucket(ANY_STAGE) => Signal::Bucket(stage()?),
        signal => signal,
    };
    let (signal, detail) = match signal {
        Signal::Bucket(_) => (signal, Detail::of_number(number("le")? * entry.unit_ms)?),
        Signal::Counter(Counter::CpuStealMs) => {
            let is_steal = label("mode").is_none_or(|mode| strings.get(mode) == "steal");
            (signal, is_steal.then_some(Detail::None)?)
        }
        Signal::Quantile(_) => (signal, Detail::of_number(number("quantile")?)?),
        Signal::Counter(Counter::BatchesOfSize | Counter::BatchTimeOfSize) => {
            (signal, Detail::of_number(number("batch_size")?)?)
        }
        Signal::Counter(counter)
            if counter == Counter::Failures || (counter == Counter::Requests && has_failed) =>
        {
            (Signal::Counter(Counter::Failures), reason.map_or(Detail::None, Detail::Text))
        }
        signal => (signal, Detail::None),
    };
    let is_detail = |name: &str| {
        [&["le", "quantile", "batch_size"], dialect.detail_labels, dialect.rank_labels]
            .iter()
            .any(|names| names.contains(&name))
    };
    let model = dialect.model_labels.iter().find_map(|name| label(name));
    let mut owner: Vec<(Sym, Sym)> = (key.labels.iter().copied())
        .filter(|&(name, _)| {
            !is_detail(strings.get(name)) && !dialect.model_labels.contains(&strings.get(name))
        })
        .chain(model.map(|model| (model_key, model)))
        .collect();
    owner.sort_unstable();
    let is_a_count = matches!(signal, Signal::Bucket(_) | Signal::Count(_));
    let scale = if is_a_count { 1.0 } else { entry.unit_ms };
    Some(Meaning { server: &dialect.server, signal, detail, scale, owner })
}

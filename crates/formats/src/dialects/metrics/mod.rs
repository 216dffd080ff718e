//! What each server means by its metrics, as data. A new server is one new file.

mod bentoml;
mod container;
mod host;
mod kserve;
mod llama_cpp;
mod ordinary;
mod ray_serve;
mod rules;
mod settings;
mod sglang;
mod tei;
mod tgi;
mod torchserve;
mod triton;
mod vllm;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use tailsight_model::signals::{
    Counter, Detail, METRIC_LABEL, Meaning, STATUS_LABEL, Signal, Timing,
};
use tailsight_model::time::Unit;
use tailsight_model::{Recording, SeriesKey, Status, Strings, Sym};

use self::ordinary::Family;
use self::rules::{ANY_STAGE, Dialect, Entry};
pub use self::settings::stated_settings;
use crate::request_log::OutcomeKind;

const DIALECTS: &[&Dialect] = &[
    &triton::DIALECT,
    &vllm::DIALECT,
    &sglang::DIALECT,
    &tgi::DIALECT,
    &tei::DIALECT,
    &llama_cpp::DIALECT,
    &kserve::DIALECT,
    &torchserve::DIALECT,
    &bentoml::DIALECT,
    &ray_serve::PROXY,
    &ray_serve::DEPLOYMENT,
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

/// As far as a name tells before everything is read.
pub(crate) fn signal_of(name: &str, strings: &Strings) -> Option<Signal> {
    let known = DIALECTS.iter().find_map(|dialect| dialect.look_up(name));
    Some(known.or_else(|| Family::of(name, strings)?.entry(Some(Unit::Seconds)))?.signal)
}

/// Whether it is a part of a histogram or summary of times that only grows.
pub(crate) fn is_ordinary_counter(name: &str, strings: &Strings) -> bool {
    let entry = Family::of(name, strings).and_then(|it| it.entry(Some(Unit::Seconds)));
    entry.is_some_and(|it| it.signal.is_cumulative())
}

/// Gives a meaning to every series that a dialect knows. `unit` is for a histogram that names none.
pub(crate) fn interpret(recording: &mut Recording, unit: Option<Unit>) {
    if recording.series.is_empty() {
        return;
    }
    let [model_key, _] = ["model", STATUS_LABEL].map(|key| recording.strings.intern(key));
    let mut lexicon = Lexicon::default();
    let mut found = Vec::new();
    for (idx, series) in recording.series.all().iter().enumerate() {
        let Some(entry) = lexicon.look_up(series.key.name, &recording.strings) else { continue };
        let meaning = meaning(&entry, &series.key, model_key, &recording.strings);
        found.extend(meaning.map(|meaning| (idx, series.key.target, entry, meaning)));
    }
    add_ordinary(recording, unit, &mut found);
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

/// A known server's other histograms count the same requests again, or its housekeeping.
fn add_ordinary(
    recording: &mut Recording,
    unit: Option<Unit>,
    found: &mut Vec<(usize, Sym, Entry, Meaning)>,
) {
    let [model_key, metric_key, job_key] =
        ["model", METRIC_LABEL, "job"].map(|it| recording.strings.intern(it));
    let all = recording.series.all();
    let exporter = |idx: usize| (all[idx].key.target, all[idx].key.label(job_key));
    let served = found.iter().filter(|it| !it.3.server.timers.is_empty());
    let known: HashSet<_> = served.map(|it| exporter(it.0)).collect();
    let mut without_unit = BTreeSet::new();
    for idx in (0..all.len()).filter(|&idx| !known.contains(&exporter(idx))) {
        let (key, strings) = (&all[idx].key, &recording.strings);
        let Some(family) = Family::of(strings.get(key.name), strings) else { continue };
        let name = family.name.to_owned();
        let Some(entry) = family.entry(unit) else {
            without_unit.insert(name);
            continue;
        };
        if let Some(mut meaning) = meaning(&entry, key, model_key, strings) {
            meaning.owner.retain(|it| it.0 != metric_key);
            meaning.owner.push((metric_key, recording.strings.intern(&name)));
            meaning.owner.sort_unstable();
            found.push((idx, key.target, entry, meaning));
        }
    }
    recording.series.without_unit = Vec::from_iter(without_unit);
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
    let is_failure = |status: &Sym| {
        // Some group the codes, as in `5xx`.
        let code = strings.get(*status).to_ascii_lowercase().replace("xx", "00");
        OutcomeKind::Unspecified.status(code.as_bytes()) != Status::Ok
    };
    let statuses = || dialect.status_labels.iter().filter_map(|name| label(name));
    let failure = statuses().find(is_failure);
    let (signal, detail) = match signal {
        Signal::Count(_) if let Some(status) = failure => {
            (Signal::Counter(Counter::Failures), Detail::Text(status))
        }
        Signal::Sum(_) if failure.is_some() => (Signal::Sum(Timing::FailedRequest), Detail::None),
        Signal::Bucket(_) | Signal::Quantile(_) if failure.is_some() => return None,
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
        [
            &["le", "quantile", "batch_size"],
            dialect.detail_labels,
            dialect.rank_labels,
            dialect.status_labels,
        ]
        .iter()
        .any(|names| names.contains(&name))
    };
    let model = dialect.model_labels.iter().find_map(|name| label(name));
    let endpoint = || {
        let path = format!("/{}", strings.get(label(dialect.method_label?)?));
        strings.find("endpoint").zip(strings.find(&path))
    };
    let mut owner: Vec<(Sym, Sym)> = (key.labels.iter().copied())
        .filter(|&(name, _)| {
            !is_detail(strings.get(name)) && !dialect.model_labels.contains(&strings.get(name))
        })
        .chain(model.map(|model| (model_key, model)))
        .chain(endpoint())
        .chain(strings.find(STATUS_LABEL).zip(statuses().next()))
        .collect();
    owner.sort_unstable();
    let is_a_count = matches!(entry.signal, Signal::Bucket(_) | Signal::Count(_));
    let scale = if is_a_count { 1.0 } else { entry.unit_ms };
    Some(Meaning { server: &dialect.server, signal, detail, scale, owner })
}

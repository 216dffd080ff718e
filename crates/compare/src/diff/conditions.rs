//! Whether two runs can be compared, and whether it is the workload or the service that changed.

use tailsight_report::RunCondition;
use tailsight_report::number::{figure, fine_percent, list};

use super::change::Test;
use super::estimate::Estimate;
use super::machine::Machine;
use super::run::{Run, Share, Tracing};

/// At a utilisation of 0.7, this much more work adds 30% to a queue's latency.
const MIN_WORKLOAD_CHANGE: f64 = 0.1;
/// Standard errors by which two rates, lengths or shares must differ.
const ERRORS: f64 = 3.0;
const MIN_SHARE_CHANGE: f64 = 0.001;
const MIN_SAMPLING_FACTOR: f64 = 1.25;
/// Like for like says little if fewer of the requests have their like in the other run.
const MIN_OVERLAP: f64 = 0.2;
/// Of a run's length. A smaller loss of processor time hardly shows in a percentile.
const MIN_MACHINE_CHANGE: f64 = 0.05;
const MAX_VERSIONS_LISTED: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// The workload asks more of the service, or less.
    Heavier,
    Lighter,
    /// The machine left the service less of its processors, or more.
    Busier,
    Quieter,
    /// More requests went without a proper answer.
    Price,
    /// The two runs do not measure the same thing.
    Distorts,
    Neutral,
}

pub(super) struct Conditions(Vec<(RunCondition, Effect)>);

impl Conditions {
    pub(super) fn new(runs: [&Run; 2]) -> Conditions {
        let [before, after] = runs.map(|run| &run.workload);
        let all = [
            amount("rate", [&before.rate, &after.rate], ["less traffic", "more traffic"], "/s"),
            amount(
                "input_length",
                [&before.input_tokens, &after.input_tokens],
                ["shorter inputs", "longer inputs"],
                " tokens",
            ),
            amount(
                "output_length",
                [&before.output_tokens, &after.output_tokens],
                ["shorter outputs", "longer outputs"],
                " tokens",
            ),
            cached_tokens([&before.uncached, &after.uncached]),
            cache(runs.map(|run| run.workload.cache_hits)),
            price("failures", runs.map(failures)),
            price("fallbacks", fallbacks(runs)),
            versions(runs),
            machine(runs, "cpu_contention", "waiting behind other processes", |it| it.contended),
            machine(runs, "cpu_throttle", "time stopped by the CPU quota", |it| it.throttled),
        ];
        let tracing = runs[0].tracing.as_ref().zip(runs[1].tracing.as_ref());
        let recording = tracing.into_iter().flat_map(|(a, b)| [sampling([a, b]), view([a, b])]);
        Conditions(all.into_iter().chain(recording).flatten().collect())
    }

    /// Those that differ, with this effect.
    pub(super) fn with(&self, effect: Effect) -> impl Iterator<Item = &RunCondition> {
        self.0.iter().filter(move |(it, own)| it.differs && *own == effect).map(|(it, _)| it)
    }

    /// The same as a list in words; `None` if there are none.
    pub(super) fn words(&self, effects: &[Effect]) -> Option<String> {
        let all = effects.iter().flat_map(|&effect| self.with(effect));
        Some(list(&Vec::from_iter(all.map(|it| it.summary.clone())))).filter(|it| !it.is_empty())
    }

    pub(super) fn into_report(self) -> Vec<RunCondition> {
        self.0.into_iter().map(|(condition, _)| condition).collect()
    }
}

type Checked = Option<(RunCondition, Effect)>;

/// `difference` is what to call it, if the two differ.
fn condition(
    name: &str,
    values: Option<[f64; 2]>,
    [before, after]: [String; 2],
    difference: Option<String>,
) -> RunCondition {
    let differs = difference.is_some();
    let words = difference.unwrap_or_else(|| name.replace('_', " "));
    let summary = match before == after {
        true => format!("{words} ({before})"),
        false => format!("{words} ({before} to {after})"),
    };
    RunCondition { name: name.to_owned(), values, differs, summary }
}

/// The two values, and if they differ, the one of `words` for a fall or for a rise.
fn compared(
    sides: [&Option<Estimate>; 2],
    words: [&str; 2],
) -> Option<([f64; 2], Option<String>, Effect)> {
    // The workload is what it was, however much it varied from run to run.
    let [before, after] = sides.map(|it| it.clone().map(Estimate::without_drift));
    let change = Test::plain(ERRORS).of([&before?, &after?]);
    let is_clear = change.is_significant() || change.interval().is_none();
    let has_risen = change.amount() > 0.0;
    let difference = (is_clear && change.reaches(MIN_WORKLOAD_CHANGE))
        .then(|| words[usize::from(has_risen)].to_owned());
    Some((change.values(), difference, if has_risen { Effect::Heavier } else { Effect::Lighter }))
}

fn amount(name: &str, sides: [&Option<Estimate>; 2], words: [&str; 2], unit: &str) -> Checked {
    let (values, difference, effect) = compared(sides, words)?;
    let texts = values.map(|value| figure(value) + unit);
    Some((condition(name, Some(values), texts, difference), effect))
}

/// It is the tokens that no cache held that cost time.
fn cached_tokens(uncached: [&Option<Estimate>; 2]) -> Checked {
    let (values, difference, effect) =
        compared(uncached, ["more cached tokens", "fewer cached tokens"])?;
    let shares = Some(values.map(|it| 1.0 - it)).filter(|it| *it != [0.0; 2])?;
    Some((condition("cached_tokens", Some(shares), shares.map(fine_percent), difference), effect))
}

/// `words` are for a fall and for a rise, by at least `least`.
fn share(name: &str, [before, after]: [Share; 2], least: f64, words: [String; 2]) -> RunCondition {
    let pooled =
        (before.share * before.among + after.share * after.among) / (before.among + after.among);
    let noise = (pooled * (1.0 - pooled) * (1.0 / before.among + 1.0 / after.among)).sqrt();
    let (change, values) = (after.share - before.share, [before.share, after.share]);
    let differs = change.abs() >= least.max(MIN_SHARE_CHANGE).max(ERRORS * noise);
    let difference = differs.then(|| words[usize::from(change > 0.0)].clone());
    condition(name, Some(values), values.map(fine_percent), difference)
}

fn cache([before, after]: [Option<Share>; 2]) -> Checked {
    let sides = [before?, after?];
    sides.iter().find(|side| side.share > 0.0)?;
    // It is the misses that cost time.
    let least = MIN_WORKLOAD_CHANGE * (1.0 - sides[0].share);
    let words = ["fewer cache hits", "more cache hits"].map(str::to_owned);
    let effect = if sides[1].share < sides[0].share { Effect::Heavier } else { Effect::Lighter };
    Some((share("cache_hit_rate", sides, least, words), effect))
}

fn price(name: &str, [before, after]: [Option<Share>; 2]) -> Checked {
    let sides = [before?, after?];
    let words = ["fewer", "more"].map(|word| format!("{word} {name}"));
    let effect = if sides[1].share > sides[0].share { Effect::Price } else { Effect::Neutral };
    Some((share(name, sides, MIN_WORKLOAD_CHANGE * sides[0].share, words), effect))
}

fn failures(run: &Run) -> Option<Share> {
    Some(Share { share: run.failures.as_ref()?.value, among: run.requests as f64 })
}

/// A service writes the attribute only once it has a fallback, so its absence means none.
fn fallbacks(runs: [&Run; 2]) -> [Option<Share>; 2] {
    let is_used = runs.iter().any(|run| run.fallbacks.is_some());
    let none = |run: &Run| is_used.then_some(Share { share: 0.0, among: run.requests as f64 });
    runs.map(|run| run.fallbacks.or(none(run)))
}

fn versions(runs: [&Run; 2]) -> Checked {
    // A bare number would read as a count.
    let shown = |it: &String| if it.parse::<u64>().is_ok() { format!("v{it}") } else { it.clone() };
    let texts = runs.map(|run| match run.versions.len() {
        0..=MAX_VERSIONS_LISTED => Vec::from_iter(run.versions.iter().map(shown)).join(", "),
        many => format!("{many} of them"),
    });
    let difference = (runs[0].versions != runs[1].versions).then(|| "other versions".to_owned());
    let is_known = runs.iter().all(|run| !run.versions.is_empty());
    is_known.then(|| (condition("versions", None, texts, difference), Effect::Neutral))
}

fn machine(runs: [&Run; 2], name: &str, noun: &str, share: fn(&Machine) -> f64) -> Checked {
    let shares = Some([share(&runs[0].machine?), share(&runs[1].machine?)]);
    let [before, after] = shares.filter(|it| *it != [0.0; 2])?;
    let (word, effect) =
        if after > before { ("more", Effect::Busier) } else { ("less", Effect::Quieter) };
    let difference =
        ((after - before).abs() >= MIN_MACHINE_CHANGE).then(|| format!("{word} {noun}"));
    Some((condition(name, shares, [before, after].map(fine_percent), difference), effect))
}

fn sampling(sides: [&Tracing; 2]) -> Checked {
    let shares = sides.map(|side| side.traced_share.min(1.0));
    let texts = shares.map(|share| fine_percent(share) + " traced");
    let (least, most) = (shares[0].min(shares[1]), shares[0].max(shares[1]));
    let (difference, effect) = match sides.iter().any(|side| side.is_biased) {
        true => (Some("a sample that is unlike the counters"), Effect::Distorts),
        false if least * MIN_SAMPLING_FACTOR > 1.0 => return None,
        false => {
            ((most >= least * MIN_SAMPLING_FACTOR).then_some("other sampling"), Effect::Neutral)
        }
    };
    Some((condition("sampling", Some(shares), texts, difference.map(str::to_owned)), effect))
}

fn view(sides: [&Tracing; 2]) -> Checked {
    let texts = sides.map(|side| if side.is_joined { "client and server" } else { "one side" });
    let difference = Some("timing from another place".to_owned());
    (texts[0] != texts[1])
        .then(|| (condition("view", None, texts.map(str::to_owned), difference), Effect::Distorts))
}

/// The mean time outside queues before and after, over requests of the same lengths and cache
/// outcome. `None` if the runs have too few such requests in common.
pub(super) fn like_for_like_ms(runs: [&Run; 2]) -> Option<[f64; 2]> {
    let classes = runs.map(|run| &run.workload.work);
    let totals = classes.map(|classes| classes.values().map(|(_, count)| count).sum::<f64>());
    let (mut overlap, mut work) = (0.0, [0.0; 2]);
    for (class, before) in classes[0] {
        let Some(after) = classes[1].get(class) else { continue };
        let common = (before.1 / totals[0]).min(after.1 / totals[1]);
        overlap += common;
        work = [work[0] + common * before.0 / before.1, work[1] + common * after.0 / after.1];
    }
    (overlap >= MIN_OVERLAP).then(|| work.map(|sum| sum / overlap))
}

//! Finds the ranges on the host that are steps, with their kinds and sizes.

use foldhash::HashMap;
use tailsight_model::profile::{HostEvent, HostKind, Profile};
use tailsight_model::{Nanos, Sym, matches_pattern};
use tailsight_report::DeviceActivity as Activity;

use super::host::Host;
use super::{NO_STEP, names};

/// A range that the program named is a step if it comes so often.
const MIN_REPEATS: usize = 3;
/// Ranges with less, such as those that a library puts around its own calls, are no steps.
const MIN_SHARE_OF_WORK: f64 = 0.2;
/// A step's input is looked for among its first so many operators.
const FIRST_OPERATORS: usize = 4;
/// So many ranges of other threads may begin while one runs.
const MAX_OVERLAPPING: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct HostRange {
    pub start: Nanos,
    pub end: Nanos,
    pub thread: u32,
    pub kind: usize,
    pub size: f64,
    /// It carries on sequences of the step before, so the time between the two was no lack of work.
    pub continues: bool,
}

#[derive(Default)]
pub(super) struct Ranges {
    /// In order of start. None lies inside another of its thread.
    pub all: Vec<HostRange>,
    pub kinds: Vec<String>,
    pub is_of_tokens: bool,
}

/// What a range's name says: its kind, its tokens, and whether it continues the step before.
type Meaning = (String, f64, bool);

pub(super) fn find(profile: &Profile, host: &Host, wanted: Option<&str>) -> Ranges {
    let of = |kinds: &[HostKind], meaning: &dyn Fn(&str) -> Option<Meaning>| {
        let mut meanings = HashMap::<Sym, Option<Meaning>>::default();
        let events = host.events.iter().zip(&host.activities);
        let events = events.filter(|(it, own)| {
            kinds.contains(&it.kind) && matches!(own, Activity::HostCode | Activity::Operator)
        });
        let with_meaning = |(it, _): (&HostEvent, _)| {
            Some((
                *it,
                meanings
                    .entry(it.name)
                    .or_insert_with(|| meaning(profile.strings.get(it.name)))
                    .clone()?,
            ))
        };
        Vec::from_iter(events.filter_map(with_meaning))
    };
    let plain = |name: &str| Some((names::shown(&without_number(name)), 0.0, false));
    let (named, any) =
        ([HostKind::Annotation], [HostKind::Annotation, HostKind::Operator, HostKind::Frame]);
    if let Some(pattern) = wanted {
        let is_wanted =
            |name: &str| matches_pattern(pattern, name) || without_number(name) == pattern;
        return Ranges::new(host, of(&any, &|name| plain(name).filter(|_| is_wanted(name))));
    }
    let of_server = of(&named, &|name| vllm_step(name).or_else(|| sglang_step(name)));
    if !of_server.is_empty() {
        return Ranges { is_of_tokens: true, ..Ranges::new(host, of_server) };
    }
    let is_stated = |name: &str| name.starts_with("ProfilerStep#") || name == "model_run";
    let stated = of(&any[..2], &|name| plain(name).filter(|_| is_stated(name)));
    // One long profiler step may hold many requests, and so may a range around the whole loop.
    let is_own = |name: &str| !is_stated(name) && !name.starts_with("## Call Compiled");
    let own = (stated.len() < MIN_REPEATS)
        .then(|| repeated(of(&named, &|name| plain(name).filter(|_| is_own(name)))));
    let own =
        own.map(|it| Ranges::new(host, it)).filter(|it| it.all.len() > MIN_REPEATS * stated.len());
    match own {
        Some(own)
            if own.share_of_work(host)
                > if stated.is_empty() { MIN_SHARE_OF_WORK } else { 0.5 } =>
        {
            own
        }
        _ if !stated.is_empty() => Ranges::new(host, stated),
        _ => Ranges::new(
            host,
            repeated(of(&[HostKind::Frame], &|name| plain(name.strip_prefix("nn.Module: ")?))),
        ),
    }
}

fn repeated(mut all: Vec<(HostEvent, Meaning)>) -> Vec<(HostEvent, Meaning)> {
    let mut counts = HashMap::<String, usize>::default();
    all.iter().for_each(|it| *counts.entry(it.1.0.clone()).or_default() += 1);
    all.retain(|it| counts[&it.1.0] >= MIN_REPEATS);
    all
}

/// `step` for `step 12`, and `ProfilerStep` for `ProfilerStep#12`.
fn without_number(name: &str) -> String {
    let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
    let bare = stem.trim_end_matches(['#', ' ', '_', '-', ':', '=']);
    if bare.len() < stem.len() && stem.len() < name.len() && !bare.is_empty() { bare } else { name }
        .to_owned()
}

fn number_after(text: &str, before: &str) -> Option<f64> {
    let rest = text.split_once(before)?.1.trim_start_matches("sq");
    rest[..rest.find(|it: char| !it.is_ascii_digit()).unwrap_or(rest.len())].parse().ok()
}

/// `execute_context_R(T)_generation_R(T)`, of so many requests and tokens, and its other forms.
fn vllm_step(name: &str) -> Option<Meaning> {
    let rest = name.strip_prefix("execute_")?;
    let tokens = |part: &str| number_after(rest.split_once(part)?.1, "(");
    let (prefill, decode, size) = match tokens("context_").zip(tokens("generation_")) {
        Some((prefill, decode)) => (prefill, decode, prefill + decode),
        None => number_after(rest, "new_")
            .zip(number_after(rest, "cached_"))
            .map(|it| (it.0, it.1, it.0 + it.1))?,
    };
    let kind = match (prefill > 0.0, decode > 0.0) {
        (true, true) => "mixed",
        (true, false) => "prefill",
        (false, _) => "decode",
    };
    Some((kind.to_owned(), size, decode > 0.0))
}

/// `step[EXTEND bs=15 toks=15360]` or `step[DECODE bs=32]`.
fn sglang_step(name: &str) -> Option<Meaning> {
    let mode = name.strip_prefix("step[")?.split([' ', ']']).next()?;
    let size = number_after(name, "toks=").or(number_after(name, "bs="))?;
    let kind =
        if mode == "EXTEND" { "prefill".to_owned() } else { names::shown(&mode.to_lowercase()) };
    Some((kind, size, mode != "EXTEND"))
}

impl Ranges {
    /// `found` is by thread and start.
    pub(super) fn new(host: &Host, mut found: Vec<(HostEvent, Meaning)>) -> Ranges {
        found.dedup_by(|inner, outer| {
            inner.0.thread == outer.0.thread && inner.0.start < outer.0.end
        });
        found.sort_by_key(|it| it.0.start);
        let (mut ranges, mut places) = (Ranges::default(), HashMap::<String, usize>::default());
        for (HostEvent { start, end, thread, .. }, (name, size, continues)) in found {
            let kind = *places.entry(name).or_insert_with_key(|name| {
                ranges.kinds.push(name.clone());
                ranges.kinds.len() - 1
            });
            ranges.all.push(HostRange { start, end, thread, kind, size, continues });
        }
        ranges.size_by_input(host);
        ranges
    }

    /// An operator's input may as well be a weight, so the size is the first that varies between steps.
    fn size_by_input(&mut self, host: &Host) {
        let sizes = |range: &HostRange| {
            let operators = host
                .events_in(range.thread, range.start, range.end)
                .filter(|it| it.1.input_sizes != [0; 2]);
            Vec::from_iter(
                operators
                    .take(FIRST_OPERATORS)
                    .flat_map(|it| it.1.input_sizes.map(|size| (it.1.name, size))),
            )
        };
        let mut by_kind = Vec::from_iter(self.kinds.iter().map(|_| Vec::new()));
        self.all.iter_mut().filter(|it| it.size == 0.0).for_each(|it| by_kind[it.kind].push(it));
        for mut own in by_kind {
            let all = Vec::from_iter(own.iter().map(|it| sizes(it)));
            // Where the operators themselves differ, the steps have already taken different paths.
            let is_common = |&nth: &usize| {
                all.iter().all(|it| it.get(nth).is_some_and(|input| input.0 == all[0][nth].0))
            };
            let common = (0..all.first().map_or(0, Vec::len)).take_while(is_common);
            if let Some(nth) =
                common.into_iter().find(|&nth| all.iter().any(|it| it[nth] != all[0][nth]))
            {
                own.iter_mut().zip(&all).for_each(|(range, it)| range.size = it[nth].1.into());
            }
        }
    }

    /// Of the operators and launches, by their number.
    fn share_of_work(&self, host: &Host) -> f64 {
        let is_work = |it: &&HostEvent| matches!(it.kind, HostKind::Operator | HostKind::Call);
        let work = || host.events.iter().filter(is_work);
        let outside = work().filter(|it| self.at(it.thread, it.start) == NO_STEP).count();
        1.0 - outside as f64 / work().count().max(1) as f64
    }

    /// The one of that thread, or else of another, since a backward pass has a thread of its own.
    pub(super) fn at(&self, thread: u32, time: Nanos) -> u32 {
        let begun = self.all.partition_point(|it| it.start <= time);
        let mut open =
            (0..begun).rev().take(MAX_OVERLAPPING).filter(|&nth| self.all[nth].end > time);
        let own = open.clone().find(|&nth| self.all[nth].thread == thread);
        own.or_else(|| open.next()).map_or(NO_STEP, |nth| nth as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_annotation_gives_the_kind_and_the_tokens() {
        for (name, kind, tokens) in [
            ("execute_context_1(888_788544)_generation_0(0)", "prefill", 888.0),
            ("execute_context_2(100)_generation_7(7)", "mixed", 107.0),
            (
                "execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_32(sq32sk5sqsq1sqsk9)",
                "decode",
                32.0,
            ),
            ("execute_new_0_cached_5", "decode", 5.0),
            ("step[EXTEND bs=15 toks=15360]", "prefill", 15360.0),
            ("step[DECODE bs=32]", "decode", 32.0),
        ] {
            let (found, size, _) = vllm_step(name).or_else(|| sglang_step(name)).unwrap();
            assert_eq!((found.as_str(), size), (kind, tokens), "{name}");
        }
        assert_eq!(vllm_step("execute_model"), None);
    }
}

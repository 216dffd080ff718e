//! A run from traces or a request log.

use std::collections::BTreeSet;

use tailsight_analysis::Study;
use tailsight_analysis::groups::Group;
use tailsight_analysis::stats::mean_to_ms;
use tailsight_analysis::tail::{Attribution, Excess};
use tailsight_analysis::traces::{CACHED_TOKENS, Request, Seen};
use tailsight_model::quantile::{RANK_TOLERANCE, nearest_rank};
use tailsight_model::time::to_ms;
use tailsight_model::{Nanos, Repairs, SpanIdx, StageKind, Status, Sym, vocabulary};

use super::arrivals::Pairing;
use super::estimate::{
    BLOCKS, BlockMean, Draws, Estimate, WHOLE_RUN, drawn, resamples, shared_draws,
};
use super::run::{MEAN, Run, RunStage, Share, Tracing, Workload};

/// Two for each block.
pub(super) const MIN_REQUESTS: usize = 2 * BLOCKS;
/// With fewer requests beyond a percentile, resampling cannot show how far it might move.
const MIN_BEYOND: f64 = 5.0;
/// A service whose last so many requests all failed has not recovered.
const LAST_REQUESTS: usize = 5;
/// Requests between two running totals of the blocks' weights.
const STRIDE: usize = 16;
/// Lengths within a factor of about 1.2 are alike.
const CLASSES_PER_DOUBLING: f64 = 4.0;

/// `paired` also has this run's number in the pairing.
pub(super) fn run(
    study: &Study,
    whole: &Group,
    paired: Option<(&Pairing, usize)>,
) -> (Run, Repairs) {
    let has_warm_up =
        |(pairing, _): &(&Pairing, usize)| pairing.runs.iter().any(|it| it.warm_up > 0);
    let common = paired
        .filter(has_warm_up)
        .map(|(it, nth)| without_first(study, whole, it.runs[nth].warm_up));
    let group = common.as_ref().unwrap_or(whole);
    let attribution = Attribution::new(study, group);
    let count = group.requests.len();
    let n_blocks = if count >= MIN_REQUESTS { BLOCKS } else { 0 };
    let resamples = if n_blocks > 0 { resamples(n_blocks) } else { Vec::new() };
    let blocks = Blocks::new(&attribution, resamples, paired);
    let counters = study.check_against_counters(whole);
    let untraced = seen_by_client_only(study, group);
    let traced_share = match group.requests.iter().any(|request| request.is_weighted) {
        true => count as f64 / attribution.cohorts.total_weight,
        false => counters
            .and_then(|check| check.traced_share)
            .unwrap_or(count as f64 / (count + untraced.len()) as f64),
    };
    let mut run = Run {
        name: group.name.clone(),
        requests: count as u64,
        n_blocks,
        figures: blocks.figures(study.options.percentile),
        stages: blocks.stages(),
        machine: super::machine::Machine::during(study, group),
        failures: failures(study, group, &untraced).estimate(&blocks.resamples),
        ends_in_failure: group
            .requests
            .iter()
            .rev()
            .take(LAST_REQUESTS)
            .all(|it| it.status != Status::Ok),
        tracing: Some(Tracing {
            traced_share,
            is_biased: counters.is_some_and(|check| {
                ["lost_slow", "favoured_slow"].contains(&check.verdict.as_str())
            }),
            is_joined: group.seen == Seen::Both,
            is_thinned: group.is_thinned,
        }),
        ..Run::default()
    };
    read_attributes(study, group, &blocks, &mut run);
    let served = count as f64 / traced_share.max(f64::MIN_POSITIVE);
    let rate = |length| Estimate::of_events(served * 1000.0 / to_ms(length), count as f64);
    run.workload.rate = arriving(study, group).map(rate);
    (run, attribution.profile.repairs)
}

/// For how long requests arrived. A server that falls behind answers for much longer.
fn arriving(study: &Study, group: &Group) -> Option<Nanos> {
    let start = |it: &Request| study.recording.spans.start[it.root as usize];
    let (recorded, starts) = (group.recorded?, || group.requests.iter().map(start));
    let span = Some(starts().max()? - starts().min()?).filter(|it| *it > 0 && group.timelines == 1);
    // The first and the last are one gap short of the whole.
    let whole = span.map(|it| it + it / (group.requests.len() as Nanos - 1));
    Some(whole.map_or(recorded, |it| it.min(recorded)))
}

fn without_first(study: &Study, group: &Group, count: usize) -> Group {
    let rest = &group.requests[count..];
    let start = |nth: usize| study.recording.spans.start[rest[nth].root as usize];
    Group { recorded: Some(start(rest.len() - 1) - start(0)), ..group.with_requests(rest.to_vec()) }
}

/// The requests of a joined group that the server's traces lack. Those that it turned away are
/// among them, and a run must not look better for having lost them.
fn seen_by_client_only<'a>(study: &'a Study, group: &Group) -> Vec<&'a Request> {
    let alike =
        |seen| study.groups().iter().filter(move |it| it.seen == seen && it.labels == group.labels);
    if group.seen != Seen::Both {
        return Vec::new();
    }
    let is_only_one = alike(Seen::Both).count() == 1;
    let is_ours =
        |other: &&Group| is_only_one || other.name.replace(" (client only)", "") == group.name;
    alike(Seen::ClientOnly).filter(is_ours).flat_map(|other| &other.requests).collect()
}

fn failures(study: &Study, group: &Group, untraced: &[&Request]) -> BlockMean {
    let mut all: Vec<&Request> = group.requests.iter().chain(untraced.iter().copied()).collect();
    all.sort_by_key(|request| study.recording.spans.start[request.root as usize]);
    let mut failed = BlockMean::default();
    for (nth, request) in all.iter().enumerate() {
        // A weight already stands for the requests that were not traced.
        let weight = if untraced.is_empty() { request.weight } else { 1.0 };
        failed.add(nth * BLOCKS / all.len(), f64::from(request.status != Status::Ok), weight);
    }
    failed
}

/// A group's requests cut into blocks of time.
struct Blocks<'a> {
    attribution: &'a Attribution,
    /// The block of each request.
    numbers: Vec<u8>,
    resamples: Vec<Draws>,
    /// Empty unless the runs are paired.
    shared: Vec<Draws>,
    /// Each block's weight among the fastest 0, `STRIDE`, 2 `STRIDE`... requests, so that a
    /// resample's percentile takes a search and not a pass.
    running: Vec<[f64; BLOCKS]>,
    weights: [f64; BLOCKS],
}

impl<'a> Blocks<'a> {
    fn new(
        attribution: &'a Attribution,
        resamples: Vec<Draws>,
        paired: Option<(&Pairing, usize)>,
    ) -> Blocks<'a> {
        let count = attribution.profile.len();
        let number = |request: usize| match paired {
            Some((it, nth)) => (it.runs[nth].edges.partition_point(|&at| at <= request) - 1) as u8,
            None => (request * BLOCKS / count) as u8,
        };
        let mut blocks = Blocks {
            attribution,
            numbers: (0..count).map(number).collect(),
            resamples,
            shared: paired.map_or(Vec::new(), |(it, _)| shared_draws(&it.stretches)),
            running: Vec::new(),
            weights: [0.0; BLOCKS],
        };
        for stride in attribution.cohorts.ranked.chunks(STRIDE) {
            blocks.running.push(blocks.weights);
            for request in stride.iter().map(|&request| request as usize) {
                blocks.weights[blocks.block_of(request)] += attribution.profile.weight[request];
            }
        }
        blocks
    }

    fn block_of(&self, request: usize) -> usize {
        self.numbers[request].into()
    }

    fn estimate(&self, of: impl Fn(&Draws) -> f64) -> Estimate {
        let replicates = Vec::from_iter(self.resamples.iter().map(&of));
        let mut estimate = Estimate::new(of(&WHOLE_RUN), &replicates);
        estimate.shared = self.shared.iter().map(of).collect();
        estimate
    }

    fn mean(&self, mean: &BlockMean) -> Option<Estimate> {
        let mut estimate = mean.estimate(&self.resamples)?;
        estimate.shared = self.shared.iter().map(|it| mean.of(it).unwrap_or(0.0)).collect();
        Some(estimate)
    }

    fn weighted(&self, request: u32, draws: &Draws) -> (u32, f64) {
        let at = request as usize;
        (request, self.attribution.profile.weight[at] * draws[self.block_of(at)])
    }

    fn quantile_ms(&self, share: f64, draws: &Draws) -> f64 {
        let Attribution { profile, cohorts, .. } = self.attribution;
        let wanted = drawn(&self.weights, draws) * (share - RANK_TOLERANCE);
        let start = self.running.partition_point(|below| drawn(below, draws) < wanted).max(1) - 1;
        let rest = cohorts.ranked[start * STRIDE..].iter().map(|&at| self.weighted(at, draws));
        nearest_rank(rest, wanted - drawn(&self.running[start], draws), 1.0)
            .map_or(0.0, |request| to_ms(profile.latency[request as usize]))
    }

    fn figures(&self, asked: f64) -> Vec<(String, Estimate)> {
        let profile = &self.attribution.profile;
        let mut percentiles = vec![50.0, 95.0, 99.0, asked];
        percentiles.sort_by(f64::total_cmp);
        percentiles.dedup();
        let at_percentile = |percentile: f64| {
            let at = |draws: &Draws| self.quantile_ms(percentile / 100.0, draws);
            let is_firm = profile.len() as f64 * (100.0 - percentile) >= 100.0 * MIN_BEYOND;
            let estimate =
                if is_firm { self.estimate(at) } else { Estimate::new(at(&WHOLE_RUN), &[]) };
            (format!("p{percentile}"), estimate)
        };
        let mut mean = BlockMean::default();
        for (request, (&latency, &weight)) in
            profile.latency.iter().zip(&profile.weight).enumerate()
        {
            mean.add(self.block_of(request), to_ms(latency), weight);
        }
        let mean = self.mean(&mean).map(|mean| (MEAN.to_owned(), mean));
        percentiles.into_iter().map(at_percentile).chain(mean).collect()
    }

    fn stages(&self) -> Vec<RunStage> {
        let Attribution { profile, labels, typical, .. } = self.attribution;
        let empty = BlockMean { counts: self.weights, ..BlockMean::default() };
        let mut means = vec![(empty, 0); profile.stage_count()];
        for (request, weight) in profile.weight.iter().enumerate() {
            for cell in profile.cells(request) {
                let (mean, requests) = &mut means[cell.stage.index()];
                mean.sums[self.block_of(request)] += weight * to_ms(cell.critical);
                *requests += 1;
            }
        }
        let tails: Vec<Excess> = self.resamples.iter().map(|draws| self.tail(draws)).collect();
        let stage = |(idx, (mean, requests)): (usize, (BlockMean, u64))| {
            let in_tail = |tail: &Excess| mean_to_ms(typical.stage(idx) + tail.stages[idx]);
            let replicates: Vec<f64> = tails.iter().map(in_tail).collect();
            Some(RunStage {
                id: labels[idx].id.clone(),
                name: labels[idx].name.clone(),
                kind: profile.catalog().stages[idx].kind.name().to_owned(),
                requests,
                mean: self.mean(&mean).filter(|_| requests > 0)?,
                tail: Some(Estimate::new(mean_to_ms(self.attribution.tail_time(idx)), &replicates)),
            })
        };
        means.into_iter().enumerate().skip(1).filter_map(stage).collect()
    }

    /// A resample has a tail of its own, as large a share of it as the run's.
    fn tail(&self, draws: &Draws) -> Excess {
        let Attribution { profile, cohorts, typical, .. } = self.attribution;
        let own: f64 = cohorts.tail().iter().map(|&at| profile.weight[at as usize]).sum();
        let mut missing = own / cohorts.total_weight * drawn(&self.weights, draws);
        let slowest = cohorts.ranked.iter().rev().map(|&at| self.weighted(at, draws));
        let mut tail: Vec<(u32, f64)> = (slowest.filter(|&(_, weight)| weight > 0.0))
            .map_while(|(request, weight)| {
                let taken = weight.min(missing);
                missing -= taken;
                (taken > 0.0).then_some((request, taken))
            })
            .collect();
        tail.reverse();
        Excess::new(profile, &tail, typical)
    }
}

/// Fills in what the requests were, and which of them fell back.
fn read_attributes(study: &Study, group: &Group, blocks: &Blocks, run: &mut Run) {
    let (recording, profile) = (&study.recording, &blocks.attribution.profile);
    let strings = &recording.strings;
    let [cache_keys, fallback_keys] =
        [vocabulary::CACHE_HIT, vocabulary::FALLBACK_USED].map(|key| recording.keys(&[key]));
    let version_keys = recording.keys(&[vocabulary::MODEL_VERSION, &["service.version"]].concat());
    let (mut lengths, mut workload) = ([BlockMean::default(); 2], Workload::default());
    let (cached_keys, mut uncached) = (study.keys_ending(CACHED_TOKENS), BlockMean::default());
    let (mut fell_back, mut hit, mut is_cached) = (0.0, 0.0, false);
    let (mut spans, mut versions) = (Vec::<SpanIdx>::new(), BTreeSet::new());
    for (nth, request) in group.requests.iter().enumerate() {
        collect_spans(study, request.root, &mut spans);
        // Background work had no part in what the caller got.
        let served = study.forest.joins.innermost(request.root);
        spans.retain(|&span| {
            recording.spans.start[span as usize] <= recording.spans.end[served as usize]
                || !recording.resource_of(span).shares_clock_with(recording.resource_of(served))
                || span == request.root
        });
        let first = |keys: &[Sym]| {
            spans.iter().find_map(|&span| recording.spans.first_attribute(span, keys))
        };
        let truths = |keys: &[Sym]| -> Vec<bool> {
            let truth = |&span| recording.spans.first_attribute(span, keys)?.truth(strings);
            spans.iter().filter_map(truth).collect()
        };
        let tokens = [&study.keys.input_tokens, &study.keys.output_tokens].map(|keys| {
            first(keys)?.number(strings).filter(|tokens| tokens.is_finite() && *tokens >= 0.0)
        });
        for (mean, tokens) in lengths.iter_mut().zip(tokens) {
            tokens.into_iter().for_each(|it| mean.add(blocks.block_of(nth), it, request.weight));
        }
        if let Some(input) = tokens[0].filter(|it| *it > 0.0 && !cached_keys.is_empty()) {
            let cached =
                first(&cached_keys).and_then(|it| it.number(strings)).filter(|it| *it >= 0.0);
            let share = 1.0 - (cached.unwrap_or(0.0) / input).min(1.0);
            uncached.add(blocks.block_of(nth), share, input * request.weight);
        }
        let has_hit = truths(&cache_keys).into_iter().reduce(|a, b| a && b);
        let weight_if = |holds: bool| if holds { request.weight } else { 0.0 };
        is_cached |= has_hit.is_some();
        hit += weight_if(has_hit == Some(true));

        fell_back += weight_if(truths(&fallback_keys).contains(&true));
        let resource = recording.resource_of(study.forest.joins.innermost(request.root));
        let of_resource = version_keys.iter().find_map(|&key| resource.attribute(key));
        versions
            .extend(first(&version_keys).into_iter().chain(of_resource).map(|it| it.text(strings)));

        let size = |tokens: f64| (tokens.max(1.0).log2() * CLASSES_PER_DOUBLING) as i32;
        let work = (profile.cells(nth))
            .filter(|cell| profile.catalog()[cell.stage].kind != StageKind::Queue)
            .map(|cell| to_ms(cell.critical));
        let class = workload.work.entry((tokens.map(|it| it.map(size)), has_hit)).or_default();
        *class = (class.0 + request.weight * work.sum::<f64>(), class.1 + request.weight);
    }
    let total = blocks.attribution.cohorts.total_weight;
    let share = |weight: f64| Share { share: weight / total, among: profile.len() as f64 };
    let [input_tokens, output_tokens] = lengths.map(|mean| mean.estimate(&blocks.resamples));
    let cache_hits = is_cached.then(|| share(hit));
    let uncached = uncached.estimate(&blocks.resamples);
    run.workload = Workload { input_tokens, output_tokens, uncached, cache_hits, ..workload };

    run.fallbacks = (fell_back > 0.0).then(|| share(fell_back));
    run.versions = versions.into_iter().map(Into::into).collect();
}

/// All the spans of a request, outermost first.
fn collect_spans(study: &Study, root: SpanIdx, spans: &mut Vec<SpanIdx>) {
    spans.clear();
    spans.push(root);
    let mut next = 0;
    while let Some(&span) = spans.get(next) {
        spans.extend(study.forest.children(span));
        next += 1;
    }
}

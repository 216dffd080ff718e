//! Everything that the engines served while a group's requests ran, as the simulator takes it.

use foldhash::{HashMap, HashSet};
use tailsight_analysis::Study;
use tailsight_analysis::path::Catalog;
use tailsight_analysis::stats::{median, quantile_of};
use tailsight_analysis::traces::Request;
use tailsight_model::signals::Counter;
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, SpanIdx, Sym, vocabulary};
use tailsight_sim::llm::{Job, Run, Timing};

use super::generation::{Exclusion, Generation, Reader};

pub(super) struct Traffic {
    /// In order of their start, one for each job of `run`.
    pub generations: Vec<Generation>,
    pub run: Run,
    /// The places of the group's own requests. The others only keep them company.
    pub own: Vec<usize>,
    pub catalog: Catalog,
    /// One for each of the group's requests that was left out.
    pub exclusions: Vec<Exclusion>,
    /// Those left out because they ran on another model.
    pub elsewhere: usize,
    pub name: String,
}

pub(super) fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

impl Traffic {
    pub(super) fn new(study: &Study, requests: &[Request]) -> Traffic {
        let (mut reader, mut exclusions) = (Reader::new(study), Vec::new());
        let read = |request| reader.read(request).map_err(|it| exclusions.push(it)).ok();
        let mut generations: Vec<Generation> = requests.iter().filter_map(read).collect();
        let model = commonest(generations.iter().map(|generation| model_of(study, generation)));
        let readable = generations.len();
        generations.retain(|generation| model_of(study, generation) == model);
        let elsewhere = readable - generations.len();

        let own_roots: HashSet<SpanIdx> = generations.iter().map(|it| it.request.root).collect();
        let company = company(study, requests, &generations);
        generations
            .extend(company.into_iter().filter(|generation| model_of(study, generation) == model));
        generations.sort_by_key(|generation| start_of(study, generation));
        let is_own = |&idx: &usize| own_roots.contains(&generations[idx].request.root);
        let (service, model) = model;
        let names = [model, study.recording.strings.get(service).to_owned()];
        Traffic {
            own: (0..generations.len()).filter(is_own).collect(),
            run: run(study, &generations),
            generations,
            catalog: reader.tracer.catalog,
            exclusions,
            elsewhere,
            name: names.into_iter().find(|name| !name.is_empty()).unwrap_or("engine".to_owned()),
        }
    }
}

pub(super) fn start_of(study: &Study, generation: &Generation) -> Nanos {
    study.recording.spans.start[generation.request.root as usize]
}

fn model_of(study: &Study, generation: &Generation) -> (Sym, String) {
    let model = study.nearby_attribute(generation.span, &study.keys.model);
    let name = model.map(|model| model.text(&study.recording.strings).into_owned());
    (study.recording.resource_of(generation.span).service, name.unwrap_or_default())
}

fn commonest(models: impl Iterator<Item = (Sym, String)>) -> (Sym, String) {
    let mut counts = HashMap::<_, (usize, std::cmp::Reverse<usize>)>::default();
    for (nth, model) in models.enumerate() {
        counts.entry(model).or_insert((0, std::cmp::Reverse(nth))).0 += 1;
    }
    counts.into_iter().max_by_key(|&(_, rank)| rank).map(|(model, _)| model).unwrap_or_default()
}

/// Requests of other groups, and those that a filter took out, that ran meanwhile.
fn company(study: &Study, requests: &[Request], own: &[Generation]) -> Vec<Generation> {
    let spans = &study.recording.spans;
    let from = own.iter().map(|generation| start_of(study, generation)).min();
    let to = own.iter().map(|generation| start_of(study, generation) + generation.latency).max();
    let taken: HashSet<SpanIdx> = requests.iter().map(|it| study.root_of(it.root)).collect();
    let is_other = |&root: &SpanIdx| {
        let is_meanwhile =
            Some(spans.end[root as usize]) > from && Some(spans.start[root as usize]) < to;
        is_meanwhile && study.forest.is_root(root) && !taken.contains(&root)
    };
    let mut reader = Reader::new(study);
    let others = spans.indices().filter(is_other);
    others.filter_map(|root| reader.read(&Request::new(study, root)).ok()).collect()
}

fn run(study: &Study, generations: &[Generation]) -> Run {
    let origin = generations.first().map_or(0, |first| start_of(study, first));
    let (mut instances, counted) = (HashMap::<Sym, u32>::default(), counted_drafts(study));
    let mut jobs = Vec::new();
    for generation in generations {
        let known = instances.len() as u32;
        let instance = study.recording.resource_of(generation.span).instance;
        let (drafted, accepted) = own_drafts(generation).unwrap_or(counted);
        let sent = seconds(start_of(study, generation) - origin);
        let prompt = generation.prompt.unwrap_or(1).max(1);
        jobs.push(Job {
            instance: *instances.entry(instance).or_insert(known),
            cached: generation.cached.unwrap_or(0).min(prompt - 1),
            drafted,
            accepted,
            ..Job::new(sent, prompt, generation.output)
        });
    }
    let ways_in = ways_in(generations, &jobs);
    let mut timings = Vec::new();
    for ((generation, job), way_in) in generations.iter().zip(&mut jobs).zip(ways_in) {
        timings.push(generation.phases.map(|phases| {
            job.before = seconds(phases.ready) + way_in;
            job.after = seconds(generation.latency - phases.end);
            job.after_first_token =
                generation.ttft.map_or(0.0, |at| seconds(at - phases.first_token));
            let since_arrival = |time: Nanos| (seconds(time) - job.before).max(0.0);
            Timing {
                start: phases.start.map_or(0.0, since_arrival),
                first_token: since_arrival(phases.first_token),
                end: since_arrival(phases.end),
            }
        }));
    }
    let preemptions = study.recording.keys(&[vocabulary::PREEMPTIONS]);
    let phases = || generations.iter().filter_map(|generation| generation.phases);
    Run {
        jobs,
        timings,
        has_starts: 10 * phases().filter(|it| it.start.is_some()).count() >= 9 * phases().count(),
        has_preemptions: total(study, Counter::Preemptions) > 0.0
            || generations
                .iter()
                .any(|generation| study.nearby_number(generation.span, &preemptions) > Some(0.0)),
        has_cache_counts: generations.iter().any(|generation| generation.cached.is_some()),
    }
}

/// Of each request's untimed gap before the queue, the seconds that were no wait for the engine. A
/// request that found the engine busy is taken to have needed what those did that found it idle.
fn ways_in(generations: &[Generation], jobs: &[Job]) -> Vec<f64> {
    let mut busy_until = HashMap::<u32, f64>::default();
    let gap = |(generation, job): (&Generation, &Job)| {
        let Some(phases) = generation.phases else { return (0.0, false) };
        let until = busy_until.entry(job.instance).or_insert(f64::MIN);
        let was_idle = *until <= job.sent + seconds(phases.ready);
        *until = until.max(job.sent + seconds(phases.end));
        (seconds(phases.queued - phases.ready), was_idle)
    };
    let gaps: Vec<(f64, bool)> = generations.iter().zip(jobs).map(gap).collect();
    let idle = || gaps.iter().filter(|(_, was_idle)| *was_idle).map(|(gap, _)| *gap);
    // One or two idle moments may be the server's warming up.
    let usual = match idle().count() {
        3.. => median(idle()),
        _ => median(idle()).min(quantile_of(gaps.iter().map(|(gap, _)| *gap), 0.1)),
    };
    gaps.iter().map(|&(gap, was_idle)| if was_idle { gap } else { gap.min(usual) }).collect()
}

/// Tokens drafted and accepted in a mean step.
fn own_drafts(generation: &Generation) -> Option<(f64, f64)> {
    let [drafted, accepted, steps_with_drafts] = generation.drafts;
    let later_tokens = generation.output - 1;
    // The last step's drafts may be accepted beyond the end of the reply.
    let steps = later_tokens.saturating_sub(accepted?).max(steps_with_drafts.unwrap_or(0)).max(1);
    let per_step = |tokens: u32| f64::from(tokens) / f64::from(steps);
    Some((per_step(drafted?), (per_step(later_tokens) - 1.0).max(0.0)))
}

/// The same for all requests, from the server's counters; zeros if it has none.
fn counted_drafts(study: &Study) -> (f64, f64) {
    let counters = [Counter::DraftTokens, Counter::AcceptedTokens, Counter::OutputTokens];
    let [drafted, accepted, output] = counters.map(|counter| total(study, counter));
    let steps = output - accepted;
    if steps > 0.0 { (drafted / steps, accepted / steps) } else { (0.0, 0.0) }
}

/// Between the first scrape and the last.
fn total(study: &Study, counter: Counter) -> f64 {
    let tracks = study.counters.tracks.iter().filter(|it| !it.is_duplicate && !it.is_since_start());
    tracks.flat_map(|track| &track.steps).map(|step| step.count(counter)).sum()
}

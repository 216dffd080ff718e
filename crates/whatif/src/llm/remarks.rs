//! What a prediction says besides its percentiles: the limit, who may lose, and what is unknown.

use tailsight_analysis::stats::{median, quantile_of};
use tailsight_model::What;
use tailsight_report::Flag::Current;
use tailsight_report::number::{count, counted, percent};
use tailsight_report::{Calibration, ServerSetting};
use tailsight_sim::llm::{Job, Replay, capacity};

use super::MS_PER_SECOND;
use super::scenario::Plan;
use super::stage_edits::prefix_hit_rate;
use crate::model::{Cohort, Draw, Model, Remarks};

/// Of the engines' decoding time, the share in steps of a new size that makes a prediction a guess.
const MIN_UNSEEN_SHARE: f64 = 0.05;
/// A step this much larger or smaller than any seen is of a new size.
const NEW_SIZE: f64 = 1.2;
/// A prompt or a reply is long from this many times the median.
const LONG: f64 = 2.0;
const CENTRAL: Draw = Draw { seed: 0, is_central: true };

pub(super) fn about(plan: &Plan) -> Remarks {
    let (replay, jobs, _) = plan.simulate(CENTRAL);
    let most_rows = replay.time_by_rows.len().saturating_sub(1) as u32;
    let sequences = most_rows.div_ceil(1 + plan.setup.limits.draft_tokens).max(1);
    let throughput_limit = throughput_limit(plan, &jobs, sequences);
    let offered = plan.engines.rate().filter(|_| plan.engines.closed_loop.is_none());
    let is_changed = !plan.changes.is_empty();
    let new_steps = new_steps(plan, &replay).filter(|_| is_changed);
    Remarks {
        throughput_limit,
        is_overloaded: plan.setup.limits.max_queue.is_none()
            && offered
                .zip(throughput_limit)
                .is_some_and(|(rate, limit)| rate * plan.traffic > limit),
        longest_stall_ms: longest_stall_ms(plan, &replay),
        cohorts: cohorts(plan),
        calibration: new_steps.is_some().then(|| calibration(plan, sequences)),
        unseen: new_steps
            .into_iter()
            .chain(new_heights(plan, sequences).filter(|_| is_changed))
            .collect(),
        assumptions: plan
            .changes
            .iter()
            .filter_map(|change| assumption(plan, &change.what))
            .collect(),
        server_settings: (plan.changes.iter())
            .filter(|change| !change.what.is_of_stage() || !plan.edits.has_outer())
            .flat_map(|change| ServerSetting::for_tokens(&change.what))
            .collect(),
    }
}

/// Chunks are for the sake of the replies that a prefill would stop, which no mean shows.
fn longest_stall_ms(plan: &Plan, changed: &Replay) -> Option<[f64; 2]> {
    plan.changes.iter().find(|it| matches!(it.what, What::StepTokens(_)))?;
    let today = Plan::new(plan.engines, &[]).ok()?.simulate(CENTRAL).0;
    Some([&today, changed].map(|it| MS_PER_SECOND * it.longest_step))
}

/// Of the group's own requests. Without a known limit, batches are as large as they have been.
fn throughput_limit(plan: &Plan, jobs: &[Job], sequences: u32) -> Option<f64> {
    let (server, mut settings) = (&plan.engines.server, plan.settings());
    if settings.limits.kv_tokens.is_none() {
        settings.limits.slots.get_or_insert(sequences.max(server.peak_running));
    }
    let own_share = plan.engines.traffic.own.len() as f64 / jobs.len() as f64;
    Some(capacity(jobs, &settings, &server.cost)? * f64::from(plan.setup.instances) * own_share)
}

fn new_steps(plan: &Plan, replay: &Replay) -> Option<String> {
    let [fewest, most] = plan.engines.server.seen_rows;
    let time_in = |is_meant: &dyn Fn(f64) -> bool| {
        let decoding = replay.time_by_rows.iter().enumerate().skip(1);
        decoding.filter(|&(rows, _)| is_meant(rows as f64)).map(|(_, time)| time).sum::<f64>()
    };
    let share =
        time_in(&|rows| rows > NEW_SIZE * most || rows * NEW_SIZE < fewest) / time_in(&|_| true);
    (share >= MIN_UNSEEN_SHARE).then(|| match most {
        ..=1.0 => "The cost of a step with several tokens is unknown: every recorded step decoded \
                   one. This assumes that each further token costs as much as the first; on a GPU \
                   it costs far less."
            .to_owned(),
        _ => format!(
            "{} of the decoding would be in steps of a size that was never seen (they decoded {} to \
             {} tokens).",
            percent(share),
            count(fewest as u64),
            count(most as u64)
        ),
    })
}

/// Limits that the recording never reached, and the prediction may.
fn new_heights(plan: &Plan, sequences: u32) -> Option<String> {
    let (peak, limits) = (plan.engines.server.peak_running, plan.setup.limits);
    let unknown = match (limits.slots, limits.kv_tokens) {
        (None, _) => "max-batch=N",
        (_, None) => "kv-tokens=N",
        _ => return None,
    };
    (f64::from(sequences) > NEW_SIZE * f64::from(peak)).then(|| {
        format!(
            "Up to {} would run at once, and no more than {} did. This assumes that the server has \
             room for them; give its limit with {Current} {unknown}.",
            counted(sequences.into(), "sequence"),
            count(peak.into())
        )
    })
}

/// A closed loop with replies of many lengths runs through every size of step as it drains.
fn calibration(plan: &Plan, sequences: u32) -> Calibration {
    let (jobs, limits) = (&plan.jobs, plan.setup.limits);
    let sequences = limits.slots.map_or(sequences, |slots| slots.min(2 * sequences));
    let range = |tokens: fn(&Job) -> u32| {
        let lengths = || jobs.iter().map(|job| f64::from(tokens(job)));
        let [low, high] = [0.1, 0.9].map(|share| quantile_of(lengths(), share));
        if low < high { format!("{low}-{high}") } else { low.to_string() }
    };
    let speculation = match limits.draft_tokens {
        0 => String::new(),
        tokens => format!(" and {}", counted(tokens.into(), "draft token")),
    };
    let setup = format!(
        "Give a server room for {}{speculation}, and pass its recording to whatif after this one.",
        counted(sequences.into(), "sequence")
    );
    Calibration::closed_loop(setup, sequences, [range(|job| job.prompt), range(|job| job.output)])
}

fn assumption(plan: &Plan, what: &What) -> Option<String> {
    let Plan { engines, setup, edits, .. } = plan;
    let (server, today) = (&engines.server, engines.today.limits);
    let sentence = match what {
        What::Traffic(_) if engines.closed_loop.is_some() => {
            "There are that many times the clients."
        }
        What::Traffic(_) => "The same requests arrive faster or slower.",
        What::Balance => {
            "The replicas are alike, each has hardware of its own, and a prompt finds as much of itself cached on any of them."
        }
        What::Instances(_) if setup.instances > engines.today.instances && !setup.is_balanced => {
            "Each instance has hardware of its own, and requests go to them in turn."
        }
        What::Speculative { draft_tokens: 1.., .. } => {
            "Verifying a draft token costs what another sequence's token does, and drafting nothing."
        }
        What::Continuous(_) if setup.limits.mode == today.mode => {
            "The server already batches this way, so that changes nothing."
        }
        What::MaxBatch(slots) if today.slots.is_none() && *slots >= server.peak_running => {
            "Nobody was seen to wait for a slot, so more of them help only with more traffic."
        }
        What::KvTokens(tokens) if today.kv_tokens.is_none() && *tokens >= server.peak_kv_tokens => {
            "The KV cache was never seen to be full, so a larger one helps only with larger batches."
        }
        What::StepTokens(_) => {
            "Running sequences go first in a step, and prompts fill the rest in order of arrival."
        }
        What::Priority(Some(_)) => "Those requests are admitted first, and evict nobody.",
        What::Admit(_) => {
            "The percentiles are of the requests that are served, and nobody retries."
        }
        What::Cache(_) if !edits.has_outer() => {
            let today = percent(prefix_hit_rate(&engines.server.jobs));
            return Some(format!("That share of all prompt tokens is cached; today {today} is."));
        }
        _ if what.is_of_stage() && edits.has_outer() => {
            "No stage that runs beside the changed one holds the request up instead."
        }
        _ => return None,
    };
    Some(sentence.to_owned())
}

fn cohorts(plan: &Plan) -> Vec<Cohort> {
    let jobs = || plan.engines.traffic.own.iter().map(|&idx| &plan.jobs[idx]);
    let mut cohorts = Vec::new();
    let mut split = |is_second: &dyn Fn(&Job) -> bool, names| {
        cohorts.extend(Cohort::pair(names, jobs().map(|job| Some(is_second(job)))));
    };
    if let Some(first) = &plan.setup.priority {
        let names = [format!("requests with {first}"), format!("requests without {first}")];
        split(&|job| !job.is_urgent, names);
    }
    let lengths: [fn(&Job) -> u32; 2] = [|job| job.prompt, |job| job.output];
    for (noun, tokens) in ["prompts", "replies"].into_iter().zip(lengths) {
        let edge = (LONG * median(jobs().map(|job| f64::from(tokens(job))))) as u32;
        let names =
            ["of up to", "over"].map(|side| format!("{noun} {side} {} tokens", count(edge.into())));
        split(&|job| tokens(job) > edge, names);
    }
    cohorts
}

//! Today's settings and cost in words, and what holds for every prediction.

use tailsight_analysis::stats::median;
use tailsight_model::{Change, What};
use tailsight_report::Flag::Where;
use tailsight_report::number::{counted, duration, list, percent};
use tailsight_report::{QueueSettings, Setting, SettingSource};
use tailsight_sim::llm::{Job, Mode};

use super::Engines;
use super::generation::Exclusion;
use super::stage_edits::prefix_hit_rate;

/// A fit that is further off than this deserves a word.
const NOTABLE_MISFIT: f64 = 0.1;

pub(super) fn describe(engines: &Engines) -> QueueSettings {
    let Engines { today, server, .. } = engines;
    let (limits, jobs) = (today.limits, &server.jobs);
    let has_prompts =
        engines.traffic.generations.iter().any(|generation| generation.prompt.is_some());
    let total = |tokens: fn(&Job) -> f64| jobs.iter().map(tokens).sum::<f64>();
    let acceptance = (100.0 * total(|job| job.accepted) / total(|job| job.drafted)).round() / 100.0;
    let speculative = What::Speculative { draft_tokens: limits.draft_tokens, acceptance };
    let kv_tokens = What::KvTokens(today.kv_size().unwrap_or(server.peak_kv_tokens));
    // Each with whether the recording shows it, and not just a bound for it.
    let all = [
        Some((What::Instances(today.instances), true)),
        Some((What::MaxBatch(limits.slots.unwrap_or(server.peak_running)), limits.slots.is_some())),
        has_prompts.then_some((kv_tokens, limits.kv_tokens.is_some())),
        limits.step_tokens.map(|most| (What::StepTokens(Some(most)), true)),
        Some((What::Continuous(limits.mode == Mode::Continuous), true)),
        (limits.draft_tokens > 0).then_some((speculative, true)),
        today.priority.is_some().then(|| (What::Priority(today.priority.clone()), true)),
        limits.max_queue.map(|waiting| (What::Admit(waiting), true)),
    ];
    let setting = |(what, is_shown): (What, bool)| {
        let is_among = |all: &[Change]| all.iter().any(|it| it.what.kind() == what.kind());
        let source = match is_shown {
            _ if is_among(engines.current) => SettingSource::Flag,
            _ if is_among(&engines.stated) => SettingSource::Config,
            true => SettingSource::Inferred,
            false => SettingSource::LowerBound,
        };
        Setting { name: what.kind().name().to_owned(), value: what.value(), source }
    };
    let settings = all.into_iter().flatten().map(setting).collect();
    QueueSettings { name: engines.traffic.name.clone(), settings, cost: cost_in_words(engines) }
}

fn cost_in_words(engines: &Engines) -> String {
    let server = &engines.server;
    let usual = |figure: fn(&Job) -> f64| median(server.jobs.iter().map(figure));
    let context = usual(|job| f64::from(job.prompt) + f64::from(job.output) / 2.0);
    let width = 1.0 + usual(|job| job.drafted);
    let time = |seconds: f64| duration(1000.0 * seconds);
    let step = |rows: f64| {
        let sequences = (rows / width).round().max(1.0);
        let took = time(server.cost.decode(sequences * width, sequences * context));
        format!("{took} with {}", counted(sequences as u64, "sequence"))
    };
    let mut steps = server.seen_rows.map(step).to_vec();
    steps.dedup();
    let prompt = usual(|job| f64::from(job.prompt - job.cached));
    let budget = server.settings.limits.step_tokens;
    let chunk = budget.map_or(prompt, |most| prompt.min(most.into()));
    let prefill = time(server.cost.prompt(chunk) * prompt / chunk);
    format!(
        "A step costs {}; a prefill of {} {prefill}",
        list(&steps),
        counted(prompt as u64, "token")
    )
}

pub(super) fn caveats(engines: &Engines) -> Vec<String> {
    let Engines { traffic, server, .. } = engines;
    let requests = |number: usize| counted(number as u64, "request");
    let failed = traffic.exclusions.iter().filter(|&&it| it == Exclusion::Failed).count();
    let unreadable = traffic.exclusions.len() - failed;
    let others = traffic.generations.len() - traffic.own.len();
    let read = traffic.own.len() + traffic.exclusions.len() + traffic.elsewhere;
    let misfit = server.misfit[0];
    let notes = [
        (read < engines.group.requests.len()).then(|| {
            let all = requests(engines.group.requests.len());
            format!("Of {all}, only the stretch with most of the slow ones was replayed.")
        }),
        engines.closed_loop.as_ref().map(|closed| closed.in_words()),
        (!traffic.run.has_starts).then(|| {
            "The input does not say when a request's prefill began, so that was estimated from the \
             first tokens. The server's traces or timings would settle it."
                .to_owned()
        }),
        (server.shared_prefix > 0).then(|| {
            format!(
                "Prefills take as long as if {} of the prompt tokens came from a prefix cache, and \
                 are replayed so.",
                percent(prefix_hit_rate(&server.jobs))
            )
        }),
        (misfit > NOTABLE_MISFIT).then(|| {
            format!(
                "Like steps took unlike times: decodes are {} from the fit on average. The ranges \
                 allow for so unsteady a machine.",
                percent(misfit)
            )
        }),
        (others > 0).then(|| {
            format!(
                "Replayed too, since they shared the engine: {}.",
                counted(others as u64, "other request")
            )
        }),
        (failed > 0).then(|| {
            format!("Left out, since they failed or were turned away: {}.", requests(failed))
        }),
        (unreadable > 0).then(|| {
            format!(
                "Left out, for want of a token count or with several prompts: {}.",
                requests(unreadable)
            )
        }),
        (traffic.elsewhere > 0).then(|| {
            format!(
                "Left out, since they ran on another model than {}: {}. Choose it with {Where}.",
                traffic.name,
                requests(traffic.elsewhere)
            )
        }),
    ];
    notes.into_iter().flatten().collect()
}

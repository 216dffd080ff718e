//! One verdict for a group, and the sentences that give its reason.

use tailsight_analysis::tail::MIN_REQUESTS_FOR_INTERVALS;
use tailsight_report::number::{count, counted, duration, fine_percent, list, relative};
use tailsight_report::{DiffVerdict, Quantile};

use super::change::Change;
use super::conditions::{Effect, like_for_like_ms};
use super::of_metrics::MIN_BLOCKS;
use super::pair::{Pair, StagePair, shortest_run};
use super::run::MEAN;

/// This many more of all requests failing is a regression, however fast they fail.
const GRAVE_FAILURE_RISE: f64 = 0.01;
/// Each of the two stages of a move changes by this share of the mean latency.
const MIN_MOVE: f64 = 0.1;

pub(super) struct Judgement {
    pub verdict: DiffVerdict,
    pub summary: String,
    pub attribution: Option<&'static str>,
    pub more_requests: Option<u64>,
    pub moved: Option<[String; 2]>,
}

impl Judgement {
    fn new(verdict: DiffVerdict, reason: &str) -> Judgement {
        let (initial, rest) = verdict.name().split_at(1);
        let summary = format!("{}{rest}: {reason}", initial.to_uppercase());
        Judgement { verdict, summary, attribution: None, more_requests: None, moved: None }
    }

    /// What is missing from a run may be its slowest part. A regression in the rest still stands,
    /// unless a sampler may have made it.
    pub(super) fn unless(self, doubts: &[String], is_tail_sampled: bool) -> Judgement {
        let stands = self.verdict == DiffVerdict::Regressed && !is_tail_sampled;
        if doubts.is_empty() || stands || self.verdict == DiffVerdict::Inconclusive {
            return self;
        }
        let reason =
            format!("it would be {}, but {}. Record it again.", self.verdict.name(), list(doubts));
        Judgement::new(DiffVerdict::Inconclusive, &reason)
    }

    fn and(mut self, sentence: Option<String>) -> Judgement {
        self.summary.extend(sentence.map(|sentence| format!(" {sentence}")));
        self
    }
}

type Figures<'a> = Vec<(&'a str, Change)>;

pub(super) fn judge(pair: &Pair) -> Judgement {
    let select = |holds: &dyn Fn(&Change) -> bool| -> Figures {
        let large = pair.figures.iter().filter(|(_, change)| change.reaches(pair.threshold));
        large.filter(|(_, change)| holds(change)).copied().collect()
    };
    let worse = select(&|change| change.is_significant() && change.amount() > 0.0);
    let better = select(&|change| change.is_significant() && change.amount() < 0.0);
    let price = pair.conditions.words(&[Effect::Price]);
    let bought = price.as_ref().map(|price| match better.is_empty() {
        true => format!("There are {price}."),
        false => format!("The gain was bought with {price}."),
    });
    if let Some(distortion) = pair.conditions.words(&[Effect::Distorts]) {
        let reason = format!("the runs cannot be compared, because of {distortion}.");
        return Judgement::new(DiffVerdict::Inconclusive, &reason)
            .and(Some("Record both in the same way, or compare their metrics alone.".to_owned()))
            .and(price.map(|price| format!("There are {price}.")));
    }
    if !worse.is_empty() {
        let gain = (!better.is_empty()).then(|| format!("In exchange, {}.", changes(&better)));
        return changed(pair, DiffVerdict::Regressed, &worse).and(gain).and(bought);
    }
    if let Some(judgement) = failing(pair, &better) {
        return judgement;
    }
    let in_doubt = select(&|change| change.is_likely() && change.amount() > 0.0);
    let judgement = if let Some(rise) = rise_in_histogram(pair) {
        Judgement::new(DiffVerdict::Inconclusive, &rise)
    } else if better.is_empty() {
        let workload = pair.conditions.words(&[Effect::Heavier, Effect::Lighter]);
        let is_level = !pair.is_short() && select(&Change::is_likely).is_empty();
        (moved(pair).filter(|_| is_level).or_else(|| unchanged(pair)))
            .unwrap_or_else(|| inconclusive(pair))
            .and(workload.map(|workload| format!("The later run has {workload}.")))
    } else if in_doubt.is_empty() {
        changed(pair, DiffVerdict::Improved, &better)
    } else {
        let reason =
            format!("{}, but {}, which may be noise.", changes(&better), changes(&in_doubt));
        asking_for_more(pair, &reason, growth_to_show(&in_doubt))
    };
    judgement.and(bought)
}

/// Failures come in bursts, as slow requests do, so a small rise must show beyond one stretch of
/// time, or last to the end.
fn failing(pair: &Pair, better: &[(&str, Change)]) -> Option<Judgement> {
    const ERRORS: f64 = 2.5;
    /// No chance burst takes this share of a run.
    const OUTAGE: f64 = 0.1;
    pair.conditions.with(Effect::Price).find(|it| it.name == "failures")?;
    let [before, after] = [pair.runs[0].failures.as_ref()?, pair.runs[1].failures.as_ref()?];
    let rise = Some(after.value - before.value).filter(|rise| *rise >= GRAVE_FAILURE_RISE)?;
    let price = pair.conditions.words(&[Effect::Price])?;
    let reason = match better.is_empty() {
        true => format!("there are {price}."),
        false => format!("{}, but the gain was bought with {price}.", changes(better)),
    };
    let needed = ERRORS * before.standard_error().hypot(after.standard_error());
    let has_died = pair.runs[1].ends_in_failure && !pair.runs[0].ends_in_failure;
    let judgement = match rise >= needed.min(OUTAGE) || has_died {
        true => Judgement::new(DiffVerdict::Regressed, &reason),
        false => {
            let reason = reason + " The failures came in bursts, which may be chance.";
            asking_for_more(pair, &reason, Some((needed / rise).powi(2)))
        }
    };
    let workload = pair.conditions.words(&[Effect::Heavier]);
    Some(judgement.and(workload.map(|workload| format!("The later run has {workload}."))))
}

/// The last percentile of those given, and the first: enough to see whom the change touches.
fn changes(figures: &[(&str, Change)]) -> String {
    let mut shown: Figures = figures.iter().filter(|it| it.0 != MEAN).rev().copied().collect();
    match shown.len() {
        0 => shown = figures.to_vec(),
        1 => {}
        many => shown = vec![shown[0], shown[many - 1]],
    }
    let described = |&(name, change): &(&str, Change)| {
        let [before, after] = change.values();
        let name = if name == MEAN { "the mean" } else { name };
        let verb = if after > before { "rose" } else { "fell" };
        let share = relative(before, after).map(|share| format!(" ({share})"));
        let [before, after] = change.values().map(duration);
        format!("{name} {verb} from {before} to {after}{}", share.unwrap_or_default())
    };
    list(&Vec::from_iter(shown.iter().map(described)))
}

fn changed(pair: &Pair, verdict: DiffVerdict, figures: &[(&str, Change)]) -> Judgement {
    let (sign, effect, of_machine) = match verdict {
        DiffVerdict::Regressed => (1.0, Effect::Heavier, Effect::Busier),
        _ => (-1.0, Effect::Lighter, Effect::Quieter),
    };
    let machine = pair.conditions.words(&[of_machine]);
    let machine = machine.map(|it| format!("The machine changed too, and may be why: {it}."));
    let reason = changes(figures) + ".";
    let place = largest_stage(pair, sign, figures);
    let Some(workload) = pair.conditions.words(&[effect]) else {
        let despite = (pair.conditions.words(&[Effect::Heavier, Effect::Lighter]))
            .map(|workload| format!("That is in spite of {workload}."));
        let is_known = pair.runs.iter().all(|run| run.workload.rate.is_some());
        let attribution = Some(if is_known && machine.is_none() { "service" } else { "unclear" });
        return Judgement {
            attribution,
            ..Judgement::new(verdict, &reason).and(place).and(machine).and(despite)
        };
    };
    // Counters cannot pick out like requests, so they can only allow for the rate.
    let can_match =
        !pair.is_of_metrics() || pair.conditions.with(effect).all(|it| it.name == "rate");
    let work = like_for_like_ms(pair.runs).filter(|_| can_match);
    let is_same_work = work.is_some_and(|[a, b]| (b - a).abs() < pair.threshold * a);
    let alike = work.map(|work| {
        let [before, after] = work.map(duration);
        format!("Outside queues, like requests took {before} before and {after} after.")
    });
    let (attribution, cause) = match is_same_work {
        true => ("workload", format!("That points to the workload, not the service: {workload}.")),
        false => ("unclear", format!("The workload changed too, and may be why: {workload}.")),
    };
    // A gain that a lighter workload may explain verifies no fix.
    let is_faster = work.is_some_and(|[a, b]| b < a) && !is_same_work;
    let is_unproven = verdict == DiffVerdict::Improved && !is_faster;
    let remedy = is_unproven.then(|| "Repeat it with the same workload.".to_owned());
    let verdict = if is_unproven { DiffVerdict::Inconclusive } else { verdict };
    let judgement = Judgement::new(verdict, &reason).and(place).and(Some(cause)).and(alike);
    Judgement { attribution: Some(attribution), ..judgement.and(machine).and(remedy) }
}

/// Where most of the change lies: in the tail, unless the typical request changed too.
fn largest_stage(pair: &Pair, sign: f64, figures: &[(&str, Change)]) -> Option<String> {
    let is_in_tail = figures.first().is_some_and(|(name, _)| !["p50", MEAN].contains(name));
    let of = |it: &StagePair| if is_in_tail { it.tail } else { Some(it.mean) };
    let (stage, change) = (pair.stages.iter().filter_map(|it| Some((it.stage, of(it)?))))
        .max_by(|a, b| (sign * a.1.amount()).total_cmp(&(sign * b.1.amount())))
        .filter(|(_, it)| pair.stages.len() > 1 && sign * it.amount() > 0.0 && it.is_likely())?;
    Some(format!(
        "The largest {} is in {}: {} {}.",
        if sign > 0.0 { "rise" } else { "fall" },
        stage.name,
        duration(change.amount().abs()),
        if is_in_tail { "in the tail" } else { "on average" }
    ))
}

/// A steady mean must not hide a tail that the buckets show to have grown.
fn rise_in_histogram(pair: &Pair) -> Option<String> {
    let risen = |[before, after]: [&Quantile; 2]| {
        let most = before.high_ms.filter(|most| after.low_ms > most * (1.0 + pair.threshold))?;
        Some(format!(
            "the mean shows no clear rise, but p{} went from at most {} to at least {}. Traces would tell whether that is noise.",
            before.percentile,
            duration(most),
            duration(after.low_ms)
        ))
    };
    pair.bounds().filter_map(risen).last()
}

/// Both stages must be in both runs: a renamed or subdivided span moves no time.
fn moved(pair: &Pair) -> Option<Judgement> {
    let mean = pair.figure(MEAN)?;
    let largest = |sign: f64| {
        pair.stages.iter().find(|it| {
            it.is_in == [true; 2]
                && sign * it.mean.amount() >= MIN_MOVE * mean.before
                && it.mean.is_likely()
        })
    };
    let (shrunk, grown) = (largest(-1.0)?, largest(1.0)?);
    let [lost, gained] = [shrunk, grown].map(|it| it.mean.amount().abs());
    let is_offset = !mean.reaches(pair.threshold) || mean.amount().abs() < lost.min(gained) / 2.0;
    if !is_offset || !(shrunk.mean.is_significant() || grown.mean.is_significant()) {
        return None;
    }
    let [before, after] = mean.values().map(duration);
    let reason = format!(
        "{} takes {} less and {} takes {} more. The client is no better off, as far as this shows: the mean was {before} and is {after}.",
        shrunk.stage.name,
        duration(lost),
        grown.stage.name,
        duration(gained),
    );
    let moved = Some([shrunk, grown].map(|it| it.stage.name.clone()));
    Some(Judgement { moved, ..Judgement::new(DiffVerdict::Moved, &reason) })
}

/// How far a figure's interval may reach and still be no change. The far tail rests on a hundredth
/// of the requests or fewer, and gets twice the room.
fn allowance_ms(pair: &Pair, name: &str, change: &Change) -> f64 {
    let room = if name.starts_with("p99") { 2.0 } else { 1.0 };
    room * pair.threshold * change.before
}

fn unchanged(pair: &Pair) -> Option<Judgement> {
    if pair.is_one_run_twice() {
        return Some(Judgement::new(DiffVerdict::Unchanged, "both runs have the very same times."));
    }
    pair.figure(MEAN)?.interval()?;
    let is_steady = |(name, change): &(&str, Change)| {
        let is_within = |end: &f64| end.abs() <= allowance_ms(pair, name, change);
        !change.reaches(pair.threshold) && change.interval().iter().flatten().all(is_within)
    };
    if pair.is_short() || !pair.figures.iter().all(is_steady) {
        return None;
    }
    let threshold = fine_percent(pair.threshold);
    let reason = match pair.is_of_metrics() {
        true => format!("the mean is within {threshold} of what it was."),
        false => format!("p50, p95, p99 and the mean are within {threshold} of what they were."),
    };
    let open_rise = pair.figure("p99").and_then(|p99| {
        let most = p99.interval()?[1] / p99.before;
        (most > pair.threshold)
            .then(|| format!("A rise of up to {} at p99 is not ruled out.", fine_percent(most)))
    });
    Some(Judgement::new(DiffVerdict::Unchanged, &reason).and(open_rise))
}

fn inconclusive(pair: &Pair) -> Judgement {
    let fewest = pair.fewest_requests();
    let unknown = |reason: &str| Judgement::new(DiffVerdict::Inconclusive, reason);
    if pair.figures.is_empty() {
        return unknown(
            "these metrics do not have that time for both runs. Compare traces instead.",
        );
    }
    if let more @ 1.. = (MIN_REQUESTS_FOR_INTERVALS as u64).saturating_sub(fewest) {
        let reason = format!(
            "with only {}, a change cannot be told from noise. It would take at least {} more.",
            counted(fewest, "request"),
            count(more)
        );
        return Judgement { more_requests: Some(more), ..unknown(&reason) };
    }
    if pair.runs.iter().any(|run| run.n_blocks == 0) {
        return unknown(&format!(
            "there are too few scrapes to tell a change from noise. Each run needs {} while it is busy.",
            MIN_BLOCKS + 1
        ));
    }
    let large: Figures =
        pair.figures.iter().filter(|(_, change)| change.reaches(pair.threshold)).copied().collect();
    if !large.is_empty() {
        let reason = format!("{}, but that could be noise.", changes(&large));
        return asking_for_more(pair, &reason, growth_to_show(&large));
    }
    let growth_to_rule_out = |(name, change): &(&str, Change)| {
        let ([low, high], allowed) = (change.interval()?, allowance_ms(pair, name, change));
        let room = (allowed - change.amount().abs()).max(allowed / 2.0);
        Some(((high - low) / 2.0 / room).powi(2))
    };
    let reason = format!(
        "no change of {} shows, but the runs are too noisy to rule one out.",
        fine_percent(pair.threshold)
    );
    asking_for_more(
        pair,
        &reason,
        pair.figures.iter().filter_map(growth_to_rule_out).reduce(f64::max),
    )
}

/// By what factor the runs must grow before the clearest of these changes, if real, is significant.
/// Noise shrinks with the square root of the requests.
fn growth_to_show(figures: &[(&str, Change)]) -> Option<f64> {
    let growth = |(_, change): &(&str, Change)| {
        let towards_zero = change.interval()?[usize::from(change.amount() < 0.0)];
        Some((1.0 - towards_zero / change.amount()).powi(2))
    };
    figures.iter().filter_map(growth).reduce(f64::min)
}

/// Without a `growth`, the figure in doubt has too few requests beyond it to have an interval.
fn asking_for_more(pair: &Pair, reason: &str, growth: Option<f64>) -> Judgement {
    /// The estimate is rough, so never ask for a trifle.
    const MIN_GROWTH: f64 = 1.5;
    const MAX_GROWTH: f64 = 200.0;
    const GROWTH_FOR_AN_INTERVAL: f64 = 5.0;
    let growth = growth.filter(|it| it.is_finite()).unwrap_or(GROWTH_FOR_AN_INTERVAL);
    let judgement = Judgement::new(DiffVerdict::Inconclusive, reason);
    if growth > MAX_GROWTH {
        let remedy = match pair.pairing {
            Some(_) => "Record on a quieter machine, or at a lower rate.",
            None => "Replay the same arrivals in both.",
        };
        return judgement.and(Some(format!("Longer runs would hardly help. {remedy}")));
    }
    let more = (shortest_run(pair.runs) as f64 * (growth.max(MIN_GROWTH) - 1.0)).max(10.0);
    let step = 10f64.powf(more.log10().floor() - 1.0);
    let more = ((more / step).ceil() * step) as u64;
    let sentence =
        format!("It would take about {} more requests in each run to tell.", count(more));
    Judgement { more_requests: Some(more), ..judgement.and(Some(sentence)) }
}

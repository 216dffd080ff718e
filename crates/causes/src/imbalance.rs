//! Requests queued on one replica, which got far more of them than the others did.

use std::collections::BTreeMap;

use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_model::{StageKind, Sym};
use tailsight_report::{CauseId, Evidence, NextStep, Strength};

use crate::case::{Case, Item, Part};
use crate::counters::{Counted, Counters};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::Imbalance, Rank::Shape, examine).also_typical().counted(count);

/// Times the others' mean traffic.
pub(super) const BUSIER: f64 = 1.5;

fn examine(case: &Case) -> Verdict {
    let (study, recording) = (case.study, &case.study.recording);
    let place = |item: &Item| match &item.part {
        Part::Backlog(visit, _) => Some(visit.station.jobs[visit.job].first),
        _ => None,
    };
    let instance = |span| recording.resource_of(span).instance;
    let waits = case.open_items().filter_map(|(_, it)| Some((it, place(it)?)));
    let Some((main, span)) = waits.max_by(|a, b| a.0.worth.total_cmp(&b.0.worth)) else {
        return Verdict::Silent;
    };
    let claims = case.claim(|it| place(it).is_some_and(|it| instance(it) == instance(span)));

    // Only replicas that were there at the time could have taken the requests.
    let at = recording.spans.start[span as usize];
    let mut rates = BTreeMap::<Sym, f64>::new();
    for life in study
        .lives()
        .values()
        .filter(|it| it.service == case.service_of(span) && (it.first..it.last).contains(&at))
    {
        *rates.entry(life.instance).or_default() +=
            life.entries as f64 * 1e9 / (life.last - life.first) as f64;
    }
    let own = rates.remove(&instance(span)).unwrap_or(0.0);
    let rest = rates.values().sum::<f64>() / rates.len() as f64;
    let is_elsewhere = |&other: &u32| instance(other) != instance(span);
    let waits_elsewhere =
        study.spans_named_like(span).filter(is_elsewhere).filter_map(|it| case.request_of(it));
    let time = |request| {
        case.attribution.profile.cell(request, main.booked_to).map_or(0.0, |it| it.critical as f64)
    };
    let elsewhere =
        tailsight_analysis::stats::quantile_of(waits_elsewhere.take(2000).map(time), 0.9);
    let waited = case.median_of(&claims, |it| Some(it.waited));
    if rates.is_empty()
        || own < BUSIER * rest
        || waited < 4.0 * elsewhere
        || case.is_ordinary_wait(&claims)
    {
        return Verdict::Silent;
    }
    let evidence = Evidence::Uneven {
        replica: case.text(instance(span)),
        rates: [own, rest],
        queued: [ms(waited), ms(elsewhere)],
    };
    Verdict::explains(Strength::Direct, claims, evidence)
        .then(NextStep::SplitBy("instance".to_owned()))
}

fn count(counters: &Counters) -> Option<Counted> {
    counters.worst_replica(|name, own, rest| {
        let (ran, queued, others_queued) =
            (own.each(own.work_ms), own.each(own.queue_ms), rest.each(rest.queue_ms));
        let evidence = Evidence::Uneven {
            replica: name.to_owned(),
            rates: [own.rate(), rest.rate()],
            queued: [queued, others_queued],
        };
        (own.rate() >= BUSIER * rest.rate() && queued >= 2.0 * others_queued && queued >= 0.5 * ran)
            .then_some(Counted { kind: StageKind::Queue, ms: queued - others_queued, evidence })
    })
}

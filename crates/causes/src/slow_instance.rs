//! One host, GPU or model version is slower than the others.

use tailsight_analysis::activity::Visit;
use tailsight_report::{CauseId, Evidence, NextStep, Strength};

use crate::case::{Case, Claims, Part};
use crate::classes::search;
use crate::counters::{Counted, Counters};
use crate::key_words::Keys;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::SlowInstance, Rank::Work, examine).counted(count);

fn examine(case: &Case) -> Verdict {
    let search = search(case, Keys::Places);
    let Some(main) = search.found.first() else {
        return match search.keys_tried {
            0 => Verdict::Silent,
            _ => case.no_link(
                case.open_views(),
                "the slow requests are spread over hosts and versions as the others are",
            ),
        };
    };
    let same = search.found.iter().filter(|class| class.members == main.members);
    let mut claims: Claims = same.flat_map(|class| class.contrast.claims.iter().copied()).collect();
    // Its slower work is why it has a queue.
    let is_its_queue = |visit: &Visit| {
        case.request_of(visit.station.jobs[visit.job].main)
            .is_some_and(|it| main.requests.contains(&it))
            && visit.station.jobs.len() < case.group.requests.len()
    };
    claims.extend(
        case.claim(|item| matches!(&item.part, Part::Backlog(visit, _) if is_its_queue(visit))),
    );
    let evidence = Evidence::Place {
        class: main.members.clone(),
        share: main.contrast.met_share,
        effect: main.contrast.effect(case),
    };
    // A split goes by the request's own service, which may have places of its own.
    let recording = &case.study.recording;
    let service = claims.first().map(|it| recording.resource_of(case.item(it.0).row.span).service);
    let next_step = match service.map(|it| recording.strings.get(it)) {
        Some(inner)
            if !inner.is_empty() && case.group.service.as_deref().is_some_and(|it| it != inner) =>
        {
            NextStep::Service(inner.to_owned())
        }
        _ => NextStep::SplitBy(main.members.key().to_owned()),
    };
    Verdict::explains(Strength::Correlated, claims, evidence).then(next_step)
}

fn count(counters: &Counters) -> Option<Counted> {
    const MIN_SLOWDOWN: f64 = 1.3;
    counters.worst_replica(|name, own, rest| {
        let [(ran, queued), (others_ran, others_queued)] =
            [own, rest].map(|it| (it.each(it.work_ms), it.each(it.queue_ms)));
        let evidence =
            Evidence::SlowReplica { replica: name.to_owned(), time: ran, usual: others_ran };
        let ms = ran - others_ran + (queued - others_queued).max(0.0);
        (own.slowdown_from(rest) >= MIN_SLOWDOWN
            && own.rate() < crate::imbalance::BUSIER * rest.rate())
        .then_some(Counted { kind: counters.work, ms, evidence })
    })
}

//! The slow requests ran slow steps, and a profile of the same time shows what those lost.

use tailsight_analysis::stats::{mean_to_ms, median};
use tailsight_analysis::steps::{Joined, Stay};
use tailsight_report::{CauseId, Evidence, Inside, LossDetail, StepLoss, Strength};

use crate::case::{Case, Claims, Item, View};
use crate::step_losses::{could_be_chance, losses};
use crate::verdict::{Cause, Rank, Verdict};

/// What happened to a step. The cause's id stands for any of those.
pub(super) const EVENT: Cause =
    Cause::new(CauseId::Compilation, Rank::Event, |it| examine(it, true));
/// An operator is only a place, so whatever says why it was slow goes first.
pub(super) const PLACE: Cause =
    Cause::new(CauseId::SlowOperator, Rank::Shape, |it| examine(it, false));

pub(crate) const UNUSED: &str = "The profile was not used: none of its steps lies in the time that \
    the slow requests lost. It may be of another time, or of another process.";

/// A request's steps explain its time only if they lost this share of it.
const MIN_SHARE: f64 = 0.3;
const MAX_STAGES: usize = 3;

fn joined<'a>(case: &'a Case, view: &View) -> Option<(Vec<(usize, &'a Item)>, Joined<'a>)> {
    let items = Vec::from_iter(case.slow_items().filter(|it| it.1.stage == view.stage));
    let stay =
        |(_, it): &(usize, &Item)| Stay { span: it.row.span, start: it.row.start, end: it.row.end };
    let joined = case.study.steps_during(&Vec::from_iter(items.iter().map(stay)))?;
    Some((items, joined))
}

fn views<'a>(case: &'a Case) -> impl Iterator<Item = &'a View> {
    let is_possible = !case.study.recording.profiles.is_empty() && case.has_clock();
    let views = is_possible.then(|| case.open_views()).into_iter().flatten();
    views.filter(|view| case.is_work(view.stage) || case.is_gap(view.stage)).take(MAX_STAGES)
}

/// For the report, whichever cause takes the time.
pub(crate) fn inside(case: &Case) -> Option<Inside> {
    views(case).find_map(|view| {
        // Those that waited behind a slow request repeat its stay.
        let own = case.items_in(view).filter(|it| case.subject(it.1).request == it.1.victim);
        let stays =
            own.map(|(_, it)| Stay { span: it.row.span, start: it.row.start, end: it.row.end });
        Some(case.study.steps_during(&Vec::from_iter(stays))?.describe(case.name(view.stage)))
    })
}

fn examine(case: &Case, is_event: bool) -> Verdict {
    let found = views(case).filter_map(|view| explain(case, view, is_event));
    match found.max_by(|a, b| case.worth(&a.0).total_cmp(&case.worth(&b.0))) {
        Some((claims, loss)) => {
            let cause = loss.cause;
            Verdict::explains(Strength::Direct, claims, Evidence::InSteps(loss)).for_cause(cause)
        }
        None => Verdict::Silent,
    }
}

fn explain(case: &Case, view: &View, is_event: bool) -> Option<(Claims, StepLoss)> {
    let (items, joined) = joined(case, view)?;
    let is_wanted = |it: &StepLoss| {
        is_event
            != matches!(it.cause, CauseId::SlowOperator | CauseId::Untraced | CauseId::LongInput)
    };
    let loss_of = |nth: usize| {
        let stay = joined.stays[nth].as_ref()?;
        let own = match joined.sizes[nth] {
            Some(sizes) => StepLoss {
                cause: CauseId::LongInput,
                ms: mean_to_ms(stay.excess(|_| true)),
                place: None,
                detail: LossDetail::Size(sizes),
            },
            None => losses(joined.timeline(), stay).into_iter().find(is_wanted)?,
        };
        Some(own).filter(|it| is_wanted(it) && it.ms >= MIN_SHARE * mean_to_ms(items[nth].1.excess))
    };
    let found = Vec::from_iter((0..items.len()).filter_map(|nth| Some((nth, loss_of(nth)?))));
    // The same cause in another operator is another fault, or chance.
    let is_like = |a: &StepLoss, b: &StepLoss| a.identity() == b.identity();
    let claims_of = |leader: &StepLoss| -> Claims {
        let alike = found.iter().filter(|it| is_like(&it.1, leader));
        alike.map(|(nth, it)| (items[*nth].0, it.ms / mean_to_ms(items[*nth].1.excess))).collect()
    };
    let leader = found
        .iter()
        .map(|it| (&it.1, case.worth(&claims_of(&it.1))))
        .max_by(|a, b| a.1.total_cmp(&b.1))?
        .0;
    let mut members = Vec::from_iter(found.iter().filter(|it| is_like(&it.1, leader)));
    members.sort_by_key(|it| items[it.0].1.subject);
    members.dedup_by_key(|it| items[it.0].1.subject);
    let loss = match leader.detail {
        LossDetail::Size([_, usual]) => {
            let size = median(members.iter().filter_map(|it| Some(joined.sizes[it.0]?[0])));
            StepLoss {
                ms: median(members.iter().map(|it| it.1.ms)),
                detail: LossDetail::Size([size, usual]),
                ..leader.clone()
            }
        }
        _ => {
            let mean = joined.mean(|nth| members.iter().any(|it| it.0 == nth));
            losses(joined.timeline(), &mean).into_iter().find(|it| it.cause == leader.cause)?
        }
    };
    (!could_be_chance(&loss, members.len())).then(|| (claims_of(leader), loss))
}

//! What happened to a group in the range that its tail does not show: failures, fallbacks, a new
//! version, and a lasting change.

use maud::html;
use tailsight_analysis::Study;
use tailsight_analysis::failures::{Outcome, failing_stage};
use tailsight_analysis::services::version_changes;
use tailsight_model::Nanos;
use tailsight_model::time::SECOND;
use tailsight_report::Group;
use tailsight_report::html::Html;
use tailsight_report::html::markup::{join, text, with_whole_times};
use tailsight_report::number::{duration, fine_percent};

use super::{View, compare, request};
use crate::parameters::{self, BASELINE, show_time};

/// Of the group at this place in `study`.
pub(super) fn render(view: &View, study: &Study, nth: usize, report: &Group) -> Html {
    let group = &study.groups()[nth];
    let failed = format!("{} of the requests failed.", fine_percent(report.failures.share));
    let outcomes = [
        (report.failures.total > 0).then_some((Outcome::Error, &*failed)),
        Some((Outcome::Fallback, "Some requests used their fallback.")),
    ];
    let failures = outcomes.into_iter().flatten().filter_map(|(outcome, lead)| {
        let stage = failing_stage(study, group, outcome)?;
        let link = view.shared().with("request", stage.example).link(request::PATH);
        Some(notice(&format!("{lead} {}", stage.sentence()), &link, "Open one"))
    });
    let version = version_changes(study, [group]).pop().map(|it| {
        let at = it.at / SECOND * SECOND;
        (at, format!("{} changed to version {} at {}.", it.service, it.version, show_time(at)))
    });
    let lasting = report.episodes.iter().filter(|it| it.kind == "ongoing").find_map(|it| {
        let at = parameters::time(it.began_at.as_ref()?).ok()? / SECOND * SECOND;
        let [now, before] = [it.p50_ms, it.usual_p50_ms].map(duration);
        let stage =
            it.stage.as_ref().map(|it| format!(", most of the rise in {it}")).unwrap_or_default();
        Some((
            at,
            format!("Since {}, p50 has been {now} against {before} before{stage}.", show_time(at)),
        ))
    });
    let changes = Vec::from_iter(version.into_iter().chain(lasting));
    let words = Vec::from_iter(changes.iter().map(|it| it.1.as_str())).join(" ");
    let change = changes.first().and_then(|it| comparison(view, it.0));
    html! { (join(failures)) (join(change.map(|it| notice(&words, &it, "Compare before and after")))) }
}

fn comparison(view: &View, at: Nanos) -> Option<String> {
    let asked = view.shared().during(&(at..view.range.end));
    (view.range.start < at)
        .then(|| asked.with_range(BASELINE, &(view.range.start..at)).link(compare::PATH))
}

fn notice(words: &str, link: &str, action: &str) -> Html {
    html! { p.notice.news { (with_whole_times(words)) " " a.action href=(text(link)) { (action) } } }
}

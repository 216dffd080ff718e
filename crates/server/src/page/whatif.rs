//! What a change would buy one endpoint, from its requests in one range.

use maud::html;
use tailsight_model::ChangeKind;
use tailsight_report::html::markup::join;
use tailsight_report::html::{Html, card, prose};

use super::{View, chart};
use crate::error::Unanswered;
use crate::questions::{self, CURRENT};

pub(super) const PATH: &str = "whatif";

fn example(kind: ChangeKind) -> &'static str {
    use ChangeKind::*;
    match kind {
        Buckets => "32,128",
        Priority => "tier=gold",
        MaxBatch => "16",
        Window => "5ms",
        Instances => "2",
        Admit => "100",
        Balance | Continuous => "true",
        KvTokens => "65536",
        StepTokens => "512",
        Speculative => "4,0.7",
        Speedup => "STAGE=2",
        Remove | BatchCalls => "STAGE",
        Timeout => "STAGE=30ms",
        Cache => "STAGE=0.8",
        Traffic => "1.5",
    }
}

pub(super) fn form(view: &View) -> Html {
    let fields = (ChangeKind::ALL.iter().map(|&kind| view.fields(kind.name(), example(kind))))
        .chain([view.fields(CURRENT, "max-batch=8")]);
    let caption = "They combine. With none, the best ones are searched for. With several queues, \
                   write MODEL=VALUE. \"current\" corrects one of today's settings.";
    card(
        "changes",
        "Changes to try",
        caption,
        view.form("fields", &view.shared(), join(fields), "Predict"),
    )
}

pub(super) fn render(view: &View) -> Result<Html, Unanswered> {
    let window = view
        .app
        .window_to_replay(&view.app.of_endpoint_alone(view.asked, &view.range)?, &view.range)?;
    let mut report = questions::whatif(view.asked, &window)?;
    view.hide_context(&mut report.input);
    Ok(html! {
        (view.tabs())
        (join(super::diagnosis::thinning(view, &window)?))
        (prose::of_report(&report, &window.arguments.selection()))
        (form(view))
        (chart::card(view, &[])?)
    })
}

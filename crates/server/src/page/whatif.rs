//! What a change would buy one endpoint, from its requests in one range.

use tailsight_report::html;
use tailsight_report::html::{Html, card, prose};

use super::{View, chart};
use crate::error::Unanswered;
use crate::questions::{self, CHANGES};

pub(super) const PATH: &str = "whatif";
/// One for each of [`CHANGES`].
const EXAMPLES: [&str; CHANGES.len()] = [
    "32,128",
    "tier=gold",
    "16",
    "5ms",
    "2",
    "100",
    "true",
    "65536",
    "4,0.7",
    "STAGE=2",
    "STAGE",
    "STAGE=30ms",
    "STAGE",
    "STAGE=0.8",
    "1.5",
    "max-batch=8",
];

pub(super) fn form(view: &View) -> Html {
    let fields = CHANGES.iter().zip(EXAMPLES).map(|(key, example)| view.fields(key, example));
    let caption = "They combine. With none, the best ones are searched for. With several queues, \
                   write MODEL=VALUE. \"current\" corrects one of today's settings.";
    card(
        "changes",
        "Changes to try",
        caption,
        view.form("fields", &view.shared(), fields.collect(), "Predict"),
    )
}

pub(super) fn render(view: &View) -> Result<Html, Unanswered> {
    let window = view
        .app
        .window_to_replay(&view.app.of_endpoint_alone(view.asked, &view.range)?, &view.range)?;
    let mut report = questions::whatif(view.asked, &window)?;
    view.hide_context(&mut report.input);
    Ok(html!(
        "{}{}{}{}{}",
        view.tabs(),
        super::diagnosis::thinning(view, &window)?,
        prose::of_report(&report, &window.arguments),
        form(view),
        chart::card(view, &[])?
    ))
}

//! What surrounds every view: the document, the choice of a range, and the tabs.

use maud::{DOCTYPE, html};
use tailsight_model::time::SECOND;
use tailsight_report::html::Html;
use tailsight_report::html::markup::{join, name, text, with_whole_times};

use super::{SHARED, View, chart, compare, diagnosis, request, whatif};
use crate::error::Unanswered;
use crate::parameters::{BASELINE, Parameters, RANGE, SELECTION, show_time};

const RECENT: [&str; 6] = ["5m", "15m", "1h", "6h", "24h", "7d"];
const TABS: [(&str, &str); 4] = [
    (diagnosis::PATH, "Diagnosis"),
    (compare::PATH, "Compare"),
    (request::PATH, "Request"),
    (whatif::PATH, "What if"),
];

/// `root` leads from the page to the overview.
fn document(root: &str, title: &str, controls: Html, body: Html) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                link rel="stylesheet" href={ (text(root)) "page.css" };
                script src={ (text(root)) "page.js" } defer {}
                title { (name(title)) " · Tailsight" }
            }
            body {
                main { div.bar { a.brand href=(text(root)) { "Tailsight" } (controls) } (body) }
                p #stale role="status" hidden {}
            }
        }
    };
    page.into_string()
}

/// For a question whose range is not known.
pub(super) fn bare(root: &str, error: &Unanswered) -> String {
    document(root, "No answer", Html::default(), notice(error))
}

fn notice(error: &Unanswered) -> Html {
    let heading = match error {
        Unanswered::BadQuestion(_) => "That cannot be answered",
        Unanswered::NoData(_) => "Nothing to show",
        Unanswered::Unavailable(_) => "The store cannot be read",
    };
    let message = error.to_string();
    html! {
        section.card role="alert" {
            h2 { (heading) }
            p.sentence { (with_whole_times(&message)) @if !message.ends_with(['.', '?']) { "." } }
        }
    }
}

pub(super) fn chip(label: &str, link: &str, is_current: bool) -> Html {
    html! { a href=(text(link)) aria-current=(is_current) { (name(label)) } }
}

pub(super) fn field(label: &str, key: &str, value: &str, example: &str) -> Html {
    html! {
        label {
            (label) input name=(key) value=(text(value)) placeholder=(example) spellcheck="false";
        }
    }
}

/// A script makes it a picker, in the reader's zone.
pub(super) fn time_field(label: &str, key: &str, value: &str) -> Html {
    html! { label { (label) input.time name=(key) value=(text(value)) spellcheck="false"; } }
}

impl View<'_> {
    /// `mistyped` is the question as it was given, if its times could not be read.
    pub(super) fn document(&self, mistyped: Option<&Parameters>, body: Html) -> String {
        let rangeless = self.asked.clone().without(RANGE).without(&chart::SHOWN);
        let recent = |since: &&str| {
            let link = self.link(&rangeless.clone().with("since", since));
            chip(since, &link, self.asked.get("since") == Some(since))
        };
        let times = [("from", self.range.start), ("to", self.range.end)].map(|(key, time)| {
            let typed = mistyped.and_then(|it| it.get(key)).map(str::to_owned);
            time_field(key, key, &typed.unwrap_or(show_time(time)))
        });
        let controls = html! {
            (self.liveness(&rangeless))
            nav.chips aria-label="Recent" { (join(RECENT.iter().map(recent))) }
            details.picker open[mistyped.is_some()] {
                summary { "Pick times" }
                (self.form("times", &rangeless, join(times), "Show"))
            }
            button #zone type="button" hidden {}
        };
        document("./", self.subject().unwrap_or("Services"), controls, body)
    }

    fn liveness(&self, rangeless: &Parameters) -> Html {
        let [from, to] = [self.range.start, self.range.end].map(show_time);
        // With no range given, a store that gets nothing shows the last time in which it did.
        let is_silent = self.range.end < crate::questions::present() - 60 * SECOND;
        let (pause, resume) = (
            self.asked.clone().during(&self.range),
            rangeless.clone().without(&["request"]).without(&BASELINE),
        );
        html! {
            // The overview has the present alerts, whatever its range.
            p.liveness data-renews[self.is_live() || self.path.is_empty()] {
                @if self.is_live() {
                    span.state.within { "live" } " "
                    @if is_silent { "No spans since " time { (to) } ". " }
                    a href=(text(&self.link(&pause))) { "Pause" }
                } @else {
                    span.state.paused { "paused" } " " time { (from) } " to " time { (to) } " "
                    a href=(text(&self.link(&resume))) { "Back to live" }
                }
            }
        }
    }

    /// With the chart if it can be drawn, so that another range can be dragged.
    pub(super) fn failure(&self, error: &Unanswered) -> Html {
        let controls = match self.path {
            "" => Html::default(),
            request::PATH => request::form(self),
            whatif::PATH => whatif::asked_changes(self),
            path => {
                let compared =
                    (path == compare::PATH).then(|| compare::ranges(self).ok()).flatten();
                let chart = chart::card(self, &[], compared.map(|it| it.ranges)).ok();
                html! { (join(chart)) (self.selection_form()) }
            }
        };
        html! { @if !self.path.is_empty() { (self.tabs()) } (notice(error)) (controls) }
    }

    /// To this view.
    pub(super) fn link(&self, asked: &Parameters) -> String {
        format!("./{}", asked.link(self.path))
    }

    /// What the views of one endpoint share. A live view leads to live ones.
    pub(super) fn shared(&self) -> Parameters {
        self.asked.only(&[&[RANGE], SHARED].concat())
    }

    pub(super) fn tabs(&self) -> Html {
        let tab = |(path, label): &(&str, &str)| {
            chip(label, &self.shared().link(path), *path == self.path)
        };
        html! {
            div.tabs {
                b {
                    a href={ "./" (text(&self.asked.only(&[RANGE]).link(""))) } { "Services" } " › "
                    (name(self.subject().unwrap_or("all requests")))
                    @for condition in self.asked.all("where") { " " small { (name(condition)) } }
                }
                nav aria-label="Views" { (join(TABS.iter().map(tab))) }
            }
        }
    }

    /// Sends `fields` to this view, together with `kept`.
    pub(super) fn form(&self, class: &str, kept: &Parameters, fields: Html, button: &str) -> Html {
        html! {
            form.(class) action={ "./" (self.path) } {
                @for (key, value) in kept.pairs() {
                    input type="hidden" name=(text(key)) value=(text(value));
                }
                (fields) button { (button) }
            }
        }
    }

    /// One for each value that `key` has, or else an empty one.
    fn fields(&self, key: &str, example: &str) -> Html {
        let values: Vec<_> = self.asked.all(key).collect();
        let values = if values.is_empty() { vec![""] } else { values };
        join(values.into_iter().map(|value| field(key, key, value, example)))
    }

    /// The flags that choose requests.
    pub(super) fn selection_form(&self) -> Html {
        let examples = ["99", "latency or ttft", "an inner one", "instance", "tenant=ads"];
        let fields = join(SELECTION.iter().zip(examples).map(|(key, it)| self.fields(key, it)));
        html! {
            details open[SELECTION.iter().any(|key| self.asked.get(key).is_some())] {
                summary { "Choose requests" }
                (self.form("fields", &self.asked.clone().without(SELECTION), fields, "Apply"))
            }
        }
    }
}

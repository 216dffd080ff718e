//! What surrounds every view: the document, the choice of a range, and the tabs.

use maud::{DOCTYPE, html};
use tailsight_report::html::Html;
use tailsight_report::html::markup::{join, name, text, with_whole_times};

use super::{View, chart, compare, diagnosis, request, whatif};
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
            body { main {
                div.bar { a.brand href=(text(root)) { "Tailsight" } (controls) }
                (body)
            } }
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

impl View<'_> {
    pub(super) fn document(&self, body: Html) -> String {
        let rangeless = self.asked.clone().without(RANGE).without(&chart::SHOWN).without(&BASELINE);
        let recent = |since: &&str| {
            let link = self.link(&rangeless.clone().with("since", since));
            chip(since, &link, self.asked.get("since") == Some(since))
        };
        let times = [("from", self.range.start), ("to", self.range.end)];
        let fields = times.map(|(key, time)| field(key, key, &show_time(time), ""));
        let controls = html! {
            nav.chips aria-label="Recent" { (join(RECENT.iter().map(recent))) }
            (self.form("times", &rangeless, join(fields), "Show"))
        };
        document("./", self.asked.get("endpoint").unwrap_or("Services"), controls, body)
    }

    /// With the chart if it can be drawn, so that another range can be dragged.
    pub(super) fn failure(&self, error: &Unanswered) -> Html {
        let controls = match self.path {
            "" => Html::default(),
            request::PATH => html! { (self.tabs()) (request::form(self)) },
            whatif::PATH => html! { (self.tabs()) (whatif::form(self)) },
            _ => {
                html! { (self.tabs()) (join(chart::card(self, &[]).ok())) (self.selection_form()) }
            }
        };
        html! { (controls) (notice(error)) }
    }

    /// To this view.
    pub(super) fn link(&self, asked: &Parameters) -> String {
        format!("./{}", asked.link(self.path))
    }

    /// What the views of one endpoint share, with the range pinned so that a link stays true.
    pub(super) fn shared(&self) -> Parameters {
        self.asked.only(&[&["endpoint"], SELECTION, &chart::SHOWN]).during(&self.range)
    }

    pub(super) fn tabs(&self) -> Html {
        let tab = |(path, label): &(&str, &str)| {
            chip(label, &self.shared().link(path), *path == self.path)
        };
        html! {
            div.tabs {
                b {
                    a href={ "./" (text(&self.asked.only(&[RANGE]).link(""))) } { "Services" } " › "
                    (name(self.asked.get("endpoint").unwrap_or("all requests")))
                }
                nav { (join(TABS.iter().map(tab))) }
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
    pub(super) fn fields(&self, key: &str, example: &str) -> Html {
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

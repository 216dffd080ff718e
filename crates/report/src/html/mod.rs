//! Reports as web pages that need no script and no network.
//!
//! Each part is a function from report values to [`Html`], and [`document`] wraps any of them, so
//! a live page can use the same parts with the same [`STYLE`].

mod analyze;
pub mod batches;
mod diff;
pub mod findings;
pub mod markup;
pub mod plot;
mod profile;
pub mod prose;
pub mod repeat;
pub mod scale;
pub mod stages;
mod sweep;
pub mod trends;
mod tune;
pub mod waterfall;

pub use analyze::{analysis_page, group_section};
pub use diff::{changes, diff_page, diff_sections};
use markup::{name, text};
pub use maud::Markup as Html;
use maud::{DOCTYPE, PreEscaped, html};
pub use profile::{profile_diff_page, profile_page};
pub use sweep::sweep_page;
pub use tune::tune_page;

pub const STYLE: &str = include_str!("style.css");

/// Should escaping ever fail, the browser still runs nothing and fetches nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
                      base-uri 'none'; form-action 'none'";

/// How the page was asked for, without secrets.
pub struct Invocation {
    pub command: String,
    /// The inputs and filters alone, for suggesting the next command.
    pub arguments: String,
}

/// Where a server's page leads from a group's section. A file has nowhere to lead to.
pub trait Links {
    /// To the prediction for a finding's trial.
    fn trial(&self, trial: &crate::Trial) -> String;
    /// `None` if the step is taken elsewhere.
    fn next_step(&self, finding: &crate::Finding) -> Option<String>;
    /// To a request with all its spans. The id comes last, so that a script can add another.
    fn request(&self, trace: &str) -> String;
}

pub fn document(title: &str, body: Html) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (name(title)) " · Tailsight" }
                style { (PreEscaped(STYLE)) }
            }
            body { main { p.brand { "Tailsight" } (body) } }
        }
    };
    page.into_string()
}

/// What one chart draws of each run, with a name such as `before`. A lone run's name is empty.
pub type Runs<'a, T> = [(&'a str, &'a T)];

fn of_run(heading: &str, run: &str) -> String {
    if run.is_empty() { heading.to_owned() } else { format!("{heading}, {run}") }
}

/// One chart or table under its heading. `caption` says how to read it.
pub fn card(id: &str, heading: &str, caption: &str, content: Html) -> Html {
    html! {
        section.card id=(id) {
            h2 { (text(heading)) }
            @if !caption.is_empty() { p.caption { (markup::with_whole_times(caption)) } }
            (content)
        }
    }
}

//! Reports as web pages that need no script and no network.
//!
//! Each part is a function from report values to [`Html`], and [`document`] wraps any of them, so
//! a live page can use the same parts with the same [`STYLE`].

#[macro_use]
pub mod markup;

mod analyze;
pub mod batches;
mod diff;
pub mod findings;
pub mod plot;
pub mod prose;
pub mod repeat;
pub mod scale;
pub mod stages;
mod sweep;
pub mod trends;
pub mod waterfall;

pub use analyze::{analysis_page, group_section};
pub use diff::{changes, diff_page, diff_sections};
pub use markup::Html;
pub use sweep::sweep_page;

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

pub fn document(title: &str, body: Html) -> String {
    html!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{}\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <link rel=\"icon\" href=\"data:,\"><title>{} · Tailsight</title>\n<style>{}</style></head>\n\
         <body><main><p class=\"brand\">Tailsight</p>\n{}</main></body></html>\n",
        Html::fixed(POLICY),
        markup::name(title),
        Html::fixed(STYLE),
        body
    )
    .into_string()
}

/// What one chart draws of each run, with a name such as `before`. A lone run's name is empty.
pub type Runs<'a, T> = [(&'a str, &'a T)];

fn of_run(heading: &str, run: &str) -> String {
    if run.is_empty() { heading.to_owned() } else { format!("{heading}, {run}") }
}

/// One chart or table under its heading. `caption` says how to read it.
pub fn card(id: &str, heading: &str, caption: &str, content: Html) -> Html {
    let caption = (!caption.is_empty()).then(|| html!(r#"<p class="caption">{}</p>"#, caption));
    html!(
        "<section class=\"card\" id=\"{}\"><h2>{}</h2>{}{}</section>\n",
        id,
        heading,
        caption,
        content
    )
}

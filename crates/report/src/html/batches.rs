//! What the batches held.

use maud::html;

use super::markup::{join, name};
use super::scale::Scale;
use super::{Html, card, of_run, plot};
use crate::charts::{BatchClass, BatchMakeup};
use crate::number::{count, duration, percent};

pub fn composition(id: &str, run: &str, all: &[BatchMakeup]) -> Html {
    let is_padded =
        all.iter().flat_map(|makeup| &makeup.by_size).any(|class| class.padding_share.is_some());
    let legend = is_padded.then(|| plot::legend([("c1", "real tokens"), ("c0", "padding")]));
    let caption = "How many batches there were of each kind, and how long one took.";
    let content = html! {
        @for makeup in all {
            (join(classes(&makeup.stage, "Requests in the batch", &makeup.by_size)))
            (join(classes(&makeup.stage, "Tokens of its longest input", &makeup.by_longest)))
        }
        (join(legend))
    };
    card(id, &of_run("Batch composition", run), caption, content)
}

fn classes(stage: &str, heading: &str, classes: &[BatchClass]) -> Option<Html> {
    let x = Scale::linear(classes.iter().map(|class| class.batches).max()? as f64);
    let row = |class: &BatchClass| {
        let mut range = class.range.map(count).to_vec();
        range.dedup();
        let all = class.batches as f64;
        let padding = class.padding_share.filter(|share| *share > 0.0).map(|share| {
            plot::bar(&x, [all * (1.0 - share), all], "c0", &format!("{} padding", percent(share)))
        });
        plot::row(
            html! { (range.join("–")) },
            html! { (plot::bar(&x, [0.0, all], "c1", &count(class.batches))) (join(padding)) },
            html! { (count(class.batches)) " " small { "× " (duration(class.mean_ms)) } },
        )
    };
    let rows = plot::rows("classes", classes.iter().map(row), None);
    Some(html! { h3 { (heading) " " small { (name(stage)) } } (rows) })
}

//! SVG that fills any width. Marks stretch with it; labels are placed in percent and keep their size.

use maud::html;

use super::Html;
use super::markup::{join, name, num, pct, text};
use super::scale::Scale;

/// Marks are drawn on a square of this side.
const SIDE: f64 = 1000.0;

pub struct Plot {
    pub x: Scale,
    pub y: Scale,
}

impl Plot {
    pub(super) fn position(&self, [x, y]: [f64; 2]) -> String {
        let on_square = |percent: f64| num((percent * SIDE / 100.0).round());
        format!("{} {}", on_square(self.x.percent(x)), on_square(100.0 - self.y.percent(y)))
    }

    pub fn dots(&self, class: &str, points: &[[f64; 2]]) -> Html {
        html! { path.dots.(class) d={ @for &it in points { "M" (self.position(it)) "h0" } } {} }
    }

    pub fn line(&self, class: &str, points: &[[f64; 2]]) -> Html {
        html! { polyline.line.(class) points={ @for &it in points { (self.position(it)) " " } } {} }
    }

    pub fn area(&self, class: &str, points: &[[f64; 2]]) -> Html {
        let foot = |point: Option<&[f64; 2]>| point.map(|point| [point[0], 0.0]);
        let outline = foot(points.first()).into_iter().chain(points.iter().copied());
        let outline = outline.chain(foot(points.last()));
        html! { polygon.area.(class) points={ @for it in outline { (self.position(it)) " " } } {} }
    }

    /// With grid lines, and at most `y_ticks` labels on the left. `size` is a class.
    pub fn framed(&self, size: &str, label: &str, y_ticks: usize, marks: Html) -> Html {
        frame(size, label, html! { (grid(&self.x)) (levels(&self.y, y_ticks)) (stretched(marks)) })
    }
}

pub fn frame(size: &str, label: &str, content: Html) -> Html {
    html! { div.plot.(size) { svg role="img" aria-label=(text(label)) { (content) } } }
}

pub fn levels(y: &Scale, ticks: usize) -> Html {
    html! {
        @for (at, label) in y.at_most(ticks) {
            @let y = pct(100.0 - at);
            line.grid x2="100%" y1=(y) y2=(y) {}
            text.y x="-7" y=(y) { (label) }
        }
    }
}

pub fn stretched(marks: Html) -> Html {
    html! { svg viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" { (marks) } }
}

pub fn grid(x: &Scale) -> Html {
    html! { @for (at, _) in x.ticks() { (upright("grid", at)) } }
}

pub fn upright(class: &str, percent: f64) -> Html {
    html! { line.(class) x1=(pct(percent)) x2=(pct(percent)) y2="100%" {} }
}

pub fn axis(x: &Scale) -> Html {
    html! {
        svg.axis aria-hidden="true" {
            @for (at, label) in x.ticks() { text x=(pct(at)) y="13" { (label) } }
        }
    }
}

/// `tip` shows under the pointer.
pub fn bar(x: &Scale, [from, to]: [f64; 2], class: &str, tip: &str) -> Html {
    /// In percent: the shortest span stays visible.
    const MIN_WIDTH: f64 = 0.2;
    let width = (x.percent(to) - x.percent(from)).max(MIN_WIDTH);
    html! {
        rect.(class) x=(pct(x.percent(from))) width=(pct(width)) height="100%" {
            title { (text(tip)) }
        }
    }
}

/// A row of a chart: its name, its marks and its figure. Rows go inside [`rows`].
pub fn row(label: Html, marks: Html, figure: Html) -> Html {
    html! { div.row { span { (label) } svg { (marks) } span { (figure) } } }
}

pub fn rows(class: &str, rows: impl Iterator<Item = Html>, x: Option<&Scale>) -> Html {
    html! {
        div.rows.(class) { (join(rows)) @if let Some(x) = x { div.row { span {} (axis(x)) } } }
    }
}

/// Each entry is a class and what it stands for.
pub fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Html {
    html! { ul.legend { @for (class, label) in entries { li { i.(class) {} (name(label)) } } } }
}

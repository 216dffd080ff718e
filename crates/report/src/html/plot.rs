//! SVG that fills any width. Marks stretch with it; labels are placed in percent and keep their size.

use super::Html;
use super::markup::name;
use super::scale::Scale;

/// Marks are drawn on a square of this side.
const SIDE: f64 = 1000.0;

pub struct Plot {
    pub x: Scale,
    pub y: Scale,
}

impl Plot {
    fn position(&self, [x, y]: [f64; 2]) -> Html {
        let on_square = |percent: f64| (percent * SIDE / 100.0).round();
        html!("{} {}", on_square(self.x.percent(x)), on_square(100.0 - self.y.percent(y)))
    }

    pub fn dots(&self, class: &str, points: &[[f64; 2]]) -> Html {
        let path: Html = points.iter().map(|&point| html!("M{}h0", self.position(point))).collect();
        html!(r#"<path class="dots {}" d="{}"/>"#, class, path)
    }

    pub fn line(&self, class: &str, points: &[[f64; 2]]) -> Html {
        let path: Html = points.iter().map(|&point| html!("{} ", self.position(point))).collect();
        html!(r#"<polyline class="line {}" points="{}"/>"#, class, path)
    }

    pub fn area(&self, class: &str, points: &[[f64; 2]]) -> Html {
        let foot = |point: Option<&[f64; 2]>| point.map(|point| [point[0], 0.0]);
        let outline = foot(points.first()).into_iter().chain(points.iter().copied());
        let path: Html = outline
            .chain(foot(points.last()))
            .map(|point| html!("{} ", self.position(point)))
            .collect();
        html!(r#"<polygon class="area {}" points="{}"/>"#, class, path)
    }

    /// With grid lines, and at most `y_ticks` labels on the left. `size` is a class.
    pub fn framed(&self, size: &str, label: &str, y_ticks: usize, marks: Html) -> Html {
        frame(
            size,
            label,
            html!("{}{}{}", grid(&self.x), levels(&self.y, y_ticks), stretched(marks)),
        )
    }
}

pub fn frame(size: &str, label: &str, content: Html) -> Html {
    html!(
        r#"<div class="plot {}"><svg role="img" aria-label="{}">{}</svg></div>"#,
        size,
        label,
        content
    )
}

pub fn levels(y: &Scale, ticks: usize) -> Html {
    let level = |(at, text): (f64, String)| {
        html!(
            r#"<line class="grid" x2="100%" y1="{0}%" y2="{0}%"/><text class="y" x="-7" y="{0}%">{1}</text>"#,
            100.0 - at,
            text
        )
    };
    y.at_most(ticks).into_iter().map(level).collect()
}

pub fn stretched(marks: Html) -> Html {
    html!(r#"<svg viewBox="0 0 {0} {0}" preserveAspectRatio="none">{1}</svg>"#, SIDE, marks)
}

pub fn grid(x: &Scale) -> Html {
    x.ticks().into_iter().map(|(at, _)| upright("grid", at)).collect()
}

pub fn upright(class: &str, percent: f64) -> Html {
    html!(r#"<line class="{0}" x1="{1}%" x2="{1}%" y2="100%"/>"#, class, percent)
}

pub fn axis(x: &Scale) -> Html {
    let label = |(at, text): (f64, String)| html!(r#"<text x="{}%" y="13">{}</text>"#, at, text);
    html!(
        r#"<svg class="axis" aria-hidden="true">{}</svg>"#,
        x.ticks().into_iter().map(label).collect::<Html>()
    )
}

/// `tip` shows under the pointer.
pub fn bar(x: &Scale, [from, to]: [f64; 2], class: &str, tip: &str) -> Html {
    /// In percent: the shortest span stays visible.
    const MIN_WIDTH: f64 = 0.2;
    let width = (x.percent(to) - x.percent(from)).max(MIN_WIDTH);
    html!(
        r#"<rect class="{}" x="{}%" width="{}%" height="100%"><title>{}</title></rect>"#,
        class,
        x.percent(from),
        width,
        tip
    )
}

/// A row of a chart: its name, its marks and its figure. Rows go inside [`rows`].
pub fn row(label: Html, marks: Html, figure: Html) -> Html {
    html!(
        r#"<div class="row"><span>{}</span><svg>{}</svg><span>{}</span></div>"#,
        label,
        marks,
        figure
    )
}

pub fn rows(class: &str, rows: Html, x: Option<&Scale>) -> Html {
    let axis = x.map(|x| html!(r#"<div class="row"><span></span>{}</div>"#, axis(x)));
    html!(r#"<div class="rows {}">{}{}</div>"#, class, rows, axis)
}

/// Each entry is a class and what it stands for.
pub fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Html {
    let entry = |(class, text)| html!(r#"<li><i class="{}"></i>{}</li>"#, class, name(text));
    html!(r#"<ul class="legend">{}</ul>"#, entries.into_iter().map(entry).collect::<Html>())
}

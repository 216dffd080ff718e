//! The page of `profile`: a slow step beside a typical one, with the host above the device.

use maud::html;

use super::markup::join;
use super::scale::Scale;
use super::{Html, Invocation, card, document, plot, prose, repeat};
use crate::number::duration;
use crate::text::outline::{self, Block};
use crate::{DeviceActivity, Mark, Profile, ProfileDiff, StepKind, StepPicture};

/// In the order of the legend.
const COLOURS: [(&str, &str); 7] = [
    ("c1", "compute"),
    ("c3", "communication"),
    ("c4", "copies and memory"),
    ("c2", "host: operators and launches"),
    ("c5", "host: other code"),
    ("c0", "compiling"),
    ("c6", "host: waiting for the device"),
];

pub fn profile_page(report: &Profile, invocation: &Invocation) -> String {
    let blocks = outline::of_report(report, "");
    let titles = blocks
        .iter()
        .filter_map(|it| if let Block::Title { name, .. } = it { Some(name) } else { None });
    let devices = Vec::from_iter(titles);
    let body = prose::titled(&blocks, |nth, tables| {
        let kinds =
            report.steps.iter().enumerate().filter(|it| devices.get(nth) == Some(&&it.1.device));
        html! { (join(kinds.map(|(nth, kind)| pictures(nth, kind)))) (tables) }
    });
    document("Profile", html! { (body) (repeat::section(invocation, Html::default())) })
}

pub fn profile_diff_page(report: &ProfileDiff, invocation: &Invocation) -> String {
    document(
        "Two profiles",
        html! { (prose::of_report(report, "")) (repeat::section(invocation, Html::default())) },
    )
}

fn pictures(nth: usize, kind: &StepKind) -> Html {
    let x =
        Scale::linear(kind.pictures.iter().fold(0.0, |most, it| it.length_ms.max(most))).of_time();
    let lane = |label: &str, marks: &[Mark]| {
        let bar = |mark: &Mark| {
            let tip = format!("{}, {}", mark.name, duration(mark.ms[1] - mark.ms[0]));
            plot::bar(&x, mark.ms, colour(mark.activity), &tip)
        };
        (!marks.is_empty()).then(|| {
            plot::row(
                html! { (label) },
                html! { (plot::grid(&x)) (join(marks.iter().map(bar))) },
                html! {},
            )
        })
    };
    let one = |(picture, title): (&StepPicture, &str)| {
        let lanes = [lane("host", &picture.host), lane("device", &picture.device)];
        html! {
            h3 { (title) " " small { (duration(picture.length_ms)) } }
            (plot::rows("bands", lanes.into_iter().flatten(), Some(&x)))
        }
    };
    let marks = || kind.pictures.iter().flat_map(|it| it.host.iter().chain(&it.device));
    let legend = COLOURS.into_iter().filter(|it| marks().any(|mark| colour(mark.activity) == it.0));
    let (heading, first) = match kind.pictures.len() {
        1 => (format!("The {} step", kind.name), "From its start to the end of its work"),
        _ => (format!("The slowest {} step beside a typical one", kind.name), "Slowest"),
    };
    let content = html! { (plot::legend(legend)) (join(kind.pictures.iter().zip([first, "Typical"]).map(one))) };
    card(
        &format!("step{nth}"),
        &heading,
        "Point at a bar for its name. Short events are drawn together.",
        content,
    )
}

fn colour(activity: DeviceActivity) -> &'static str {
    use DeviceActivity::*;
    COLOURS[match activity {
        Compute => 0,
        Communication => 1,
        Copy | HostCopy | Allocation => 2,
        Launch | Operator => 3,
        Compilation => 5,
        Sync => 6,
        HostCode | Driver | Queued | BetweenSteps | Unobserved => 4,
    }]
    .0
}

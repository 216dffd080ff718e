//! The page, in a real browser.

use super::served::*;
use crate::support::browser::Browser;
use crate::support::spans::{pipeline, requests};
use crate::support::{SCRIPT, *};

pub(super) const TEN_MINUTES: &str = "from=2026-01-01T00:00:00Z&to=2026-01-01T00:10:00Z";

/// A request a second. `forward` has the tail at first, and `tokenize` a longer one from half time.
pub(super) fn with_incident(endpoint: &str, stage: &str) -> Served {
    let mut served = Served::start(&[]);
    served.send(&requests(600, |nth| {
        let noise = (nth * 37 % 11) as f64 / 10.0;
        let tokenize = if nth >= 300 && nth.is_multiple_of(5) { 200.0 + noise } else { 2.0 };
        let forward = if nth % 10 == 3 { 60.0 } else { 10.0 } + noise;
        pipeline(endpoint, &[(stage, tokenize), ("forward", forward)])
    }));
    served.wait_for_requests(TEN_MINUTES, 600);
    served
}

#[track_caller]
pub(super) fn assert_shows(browser: &mut Browser, served: &Served, words: &str) {
    assert_contains(browser.evaluate("document.body.innerText").as_str().unwrap(), words);
    assert_eq!(browser.console(), [""; 0]);
    assert!(browser.requests().iter().all(|url| url.starts_with(&served.url)));
}

#[test]
#[ignore = "needs Chromium"]
fn an_incident_is_found_diagnosed_compared_and_opened() {
    let (served, mut browser) = (with_incident("POST /embed", "tokenize"), Browser::start());
    browser.visit(&format!("{}/?{TEN_MINUTES}", served.url));
    assert_shows(&mut browser, &served, "POST /embed no budget 600");
    browser.follow(|it| it.click(".endpoints a"));
    assert_shows(&mut browser, &served, "of that is in tokenize");

    browser.follow(|it| it.drag(".drag", [0.0, 0.45]));
    assert_shows(&mut browser, &served, "of that is in forward");
    let healthy = browser.evaluate("location.href").as_str().unwrap().to_owned();
    assert_contains(&healthy, "to=2026-01-01T00:04:3");
    browser.follow(|it| it.drag(".drag", [0.99, 0.55]));
    assert_shows(&mut browser, &served, "of that is in tokenize");

    browser.follow(|it| it.click(".tabs nav a:nth-child(2)"));
    browser.follow(|it| it.drag(".drag", [0.0, 0.4]));
    assert_shows(&mut browser, &served, "Regressed");
    assert_contains(
        &browser.evaluate("location.search").to_string(),
        "baseline_to=2026-01-01T00:04:0",
    );

    // The address alone brings a view back.
    browser.visit(&healthy);
    assert_shows(&mut browser, &served, "of that is in forward");
    browser.follow(|it| it.click("#slowest a"));
    assert_shows(&mut browser, &served, "Beside a typical request");
    assert_eq!(browser.evaluate("document.querySelectorAll('#waterfall .spans rect').length"), 6);

    browser.follow(|it| it.click(".tabs nav a:nth-child(4)"));
    assert_eq!(browser.text("#changes option"), "forward");
    browser.fill("[name^=speedup]", "2");
    browser.follow(|it| it.click("#changes button"));
    assert_shows(&mut browser, &served, "--speedup forward=2");
}

#[test]
#[ignore = "needs Chromium"]
fn an_empty_server_says_how_to_send_it_data_and_shows_it_by_itself() {
    let (served, mut browser) = (Served::start(&[]), Browser::start());
    browser.visit(&served.url);
    assert_shows(&mut browser, &served, &format!("OTEL_EXPORTER_OTLP_ENDPOINT={}", served.url));
    served.send(
        &placed(pipeline("embed", &[("forward", 9.0)]), 1, now_us() - 1_000_000)
            .collect::<Vec<_>>(),
    );
    browser.wait_until("document.querySelector('.endpoints') !== null");
    assert_shows(&mut browser, &served, "embed no budget 1");
}

#[test]
#[ignore = "needs Chromium"]
fn names_like_a_script_stay_text_in_every_view_on_a_phone() {
    let (served, mut browser) = (with_incident(SCRIPT, SCRIPT), Browser::start());
    browser.resize([360, 740]);
    browser.visit(&format!("{}/?from=2026-01-01T00:05:00Z&to=2026-01-01T00:10:00Z", served.url));
    let tabs = (2..=4).map(|nth| format!(".tabs nav a:nth-child({nth})"));
    for link in [None, Some(".endpoints a".to_owned())].into_iter().chain(tabs.map(Some)) {
        link.iter().for_each(|link| browser.follow(|it| it.click(link)));
        assert_shows(&mut browser, &served, SCRIPT);
        assert_eq!(browser.evaluate("document.querySelectorAll('body script, img').length"), 0);
        assert!(
            number(&browser.evaluate("document.documentElement.scrollWidth")) <= 360.0,
            "{link:?}"
        );
    }
}

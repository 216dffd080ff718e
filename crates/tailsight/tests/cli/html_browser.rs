//! `--html`, opened from a file in a real browser.

use serde_json::json;

use crate::html::{named_like_a_script, page_in};
use crate::support::browser::Browser;
use crate::support::{EMBEDDING, Folder, SCRIPT, analyze, assert_contains};

const WATERFALLS_IN_VIEW: &str = "[...document.querySelectorAll('.waterfall')].filter(it => {
    const box = it.getBoundingClientRect();
    return box.height > 0 && box.top >= 0 && box.top < innerHeight
}).map(it => it.querySelector('h3').innerText)";

fn opened(folder: &Folder, args: &[&str]) -> Browser {
    page_in(folder, args);
    let mut browser = Browser::start();
    browser.open(&folder.path("page.html"));
    browser
}

#[track_caller]
fn assert_quiet(browser: &Browser, folder: &Folder) {
    assert_eq!(browser.console(), [""; 0]);
    assert_eq!(browser.requests(), [format!("file://{}", folder.path("page.html"))]);
}

#[test]
#[ignore = "needs Chromium"]
fn clicking_a_finding_shows_its_waterfall_with_no_errors_and_no_requests() {
    let folder = Folder::with(&[]);
    let mut browser = opened(&folder, &["analyze", EMBEDDING]);
    let examples = &analyze(&[EMBEDDING])["groups"][0]["findings"][0]["examples"];
    assert_eq!(browser.evaluate(WATERFALLS_IN_VIEW), json!([]));
    for (link, example) in [(".finding h2 a", 0), (".finding .chips a:nth-child(2)", 1)] {
        browser.click(link);
        let shown = browser.evaluate(WATERFALLS_IN_VIEW);
        assert_contains(&shown[0].to_string(), examples[example].as_str().unwrap());
        assert!(shown[1].is_null(), "{shown}");
    }
    assert_quiet(&browser, &folder);
}

#[test]
#[ignore = "needs Chromium"]
fn a_span_named_like_a_script_stays_text_on_a_dark_phone() {
    let folder = Folder::with(&[("in", named_like_a_script().as_bytes())]);
    let mut browser = opened(&folder, &["analyze", &folder.path("in")]);
    assert_eq!(browser.evaluate("document.querySelectorAll('script, img').length"), 0);
    let span =
        browser.evaluate("document.querySelector('.spans .row:nth-child(2) span').textContent");
    assert_eq!(span.as_str().unwrap().trim(), SCRIPT);

    let background = "getComputedStyle(document.body).backgroundColor";
    let [light, dark] = ["light", "dark"].map(|scheme| {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.call("Emulation.setEmulatedMedia", features);
        browser.evaluate(background)
    });
    assert_ne!(light, dark);
    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
    browser.call("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360);
    assert_quiet(&browser, &folder);
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_of_a_diff_is_as_quiet() {
    let folder = Folder::with(&[]);
    let mut browser = opened(&folder, &["diff", EMBEDDING, "--split", "25s"]);
    assert_contains(&browser.evaluate("document.body.innerText").to_string(), "What changed");
    assert_quiet(&browser, &folder);
}

#[test]
#[ignore = "needs Chromium"]
fn the_browser_notices_an_error_and_a_request() {
    let folder = Folder::with(&[("page.html", b"<img src=missing.png><script>oops()</script>")]);
    let mut browser = Browser::start();
    browser.open(&folder.path("page.html"));
    assert_contains(&browser.console().concat(), "oops is not defined");
    assert_contains(&browser.requests().concat(), "missing.png");
}

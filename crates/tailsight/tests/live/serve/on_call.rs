//! What someone on call relies on in the page, in a real browser.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::browser::{TEN_MINUTES, assert_shows, with_incident};
use super::served::*;
use crate::support::browser::Browser;
use crate::support::spans::{Span, pipeline, requests, span};
use crate::support::*;

const EMBED: &str = "endpoint=api:+POST+/embed";
const FIRST_HALF: &str = "from=2026-01-01T00:00:00Z&to=2026-01-01T00:05:00Z";
const SECOND_HALF: &str = "from=2026-01-01T00:05:00Z&to=2026-01-01T00:10:00Z";
const SCREENS: [[u32; 2]; 2] = [[1280, 800], [390, 740]];

fn opened(served: &Served, path: &str) -> Browser {
    let mut browser = Browser::start();
    browser.visit(&format!("{}/{path}", served.url));
    browser
}

fn with_requests(count: u64, request: impl Fn(u64) -> Vec<Span>) -> Served {
    let mut served = Served::start(&[]);
    served.send(&requests(count, request));
    served.wait_for_requests(DAY, count as usize);
    served
}

fn tab(browser: &mut Browser, nth: usize) {
    browser.follow(|it| it.click(&format!(".tabs nav a:nth-child({nth})")));
}

/// An expression of `it`, for each such element.
fn each(browser: &mut Browser, selector: &str, expression: &str) -> Value {
    browser
        .evaluate(&format!("[...document.querySelectorAll('{selector}')].map(it => {expression})"))
}

/// A gateway before two replicas, of which the second is slow.
fn through_gateway(nth: u64) -> Vec<Span> {
    let (replica, ms) =
        if nth % 10 == 3 { ("gpu-b", 300.0) } else { ("gpu-a", 20.0 + (nth % 7) as f64) };
    let mut served = span(3, 2, "generate", 2.0, 2.0 + ms).kind("server").service("model");
    served.resource.push(("service.instance.id", replica.into()));
    let root = span(1, 0, "POST /chat", 0.0, ms + 4.0).with("replica", replica);
    vec![root, span(2, 1, "POST", 1.0, 3.0 + ms).kind("client"), served]
}

/// One worker takes 50 ms for each, and every ten seconds eight come at once.
fn queued() -> Vec<Span> {
    let mut arrivals = Vec::from_iter((0..1200).map(|nth| f64::from(nth) * 250.0));
    arrivals
        .extend((0..240).map(|nth| f64::from(nth / 8) * 10_000.0 + 5100.0 + f64::from(nth % 8)));
    arrivals.sort_by(f64::total_cmp);
    let mut free = 0.0f64;
    let request = |(arrival, trace): (f64, u64)| {
        let start = free.max(arrival) + 0.1;
        free = start + 50.0;
        let spans = [
            span(1, 0, "POST /embed", arrival, free),
            span(2, 1, "queue", arrival, start),
            span(3, 1, "forward", start, free),
        ];
        spans.map(|span| Span { trace, ..span })
    };
    arrivals.into_iter().zip(1..).flat_map(request).collect()
}

#[test]
#[ignore = "needs Chromium"]
fn a_view_is_live_through_its_tabs_until_it_says_that_it_is_not() {
    let mut served = Served::start(&[]);
    let send = |served: &Served, traces: std::ops::Range<u64>| {
        let one = |nth| {
            placed(
                pipeline("embed", &[("forward", 9.0)]),
                nth,
                now_us() - 30_000_000 + nth as i64 * 200_000,
            )
        };
        served.send(&Vec::from_iter(traces.flat_map(one)));
    };
    send(&served, 1..51);
    served.wait_for_requests("since=5m", 50);
    let mut browser = opened(&served, "?since=5m");
    browser.follow(|it| it.click(".endpoints a"));
    send(&served, 51..71);
    browser.wait_until("document.querySelector('h1').innerText.includes('70 requests')");
    tab(&mut browser, 3);
    browser.follow(|it| it.click(".tabs b a"));
    assert_eq!(browser.evaluate("location.search"), "?since=5m");
    assert_contains(&browser.text(".liveness"), "live Pause");

    browser.follow(|it| it.click(".liveness a"));
    assert_contains(&browser.text(".liveness"), "paused");
    browser.follow(|it| it.click(".liveness a"));
    assert_contains(&browser.text(".liveness"), "live Pause");

    browser.fill("[name=search]", "emb");
    browser.wait_until("document.querySelector('#stale').innerText.includes('while you use it')");
    assert_eq!(browser.evaluate("document.querySelector('[name=search]').value"), "emb");
    browser.follow(|it| it.click("#stale a"));
    served.process.stop(Signal::TERM);
    browser.wait_until("document.querySelector('.liveness .state').innerText === 'offline'");
}

#[test]
#[ignore = "needs Chromium"]
fn a_comparison_runs_forward_in_time_between_separate_ranges() {
    let served = with_incident("POST /embed", "tokenize");
    let chart = TEN_MINUTES.replace("from", "chart_from").replace("to=", "chart_to=");
    let mut browser = opened(&served, &format!("compare?{EMBED}&{FIRST_HALF}&{chart}"));
    browser.follow(|it| it.drag(".drag", [0.55, 0.99]));
    assert_shows(&mut browser, &served, "Regressed");
    tab(&mut browser, 1);
    tab(&mut browser, 2);
    assert_shows(&mut browser, &served, "The baseline is the later time");

    let baseline = FIRST_HALF.replace("from", "baseline_from").replace("to=", "baseline_to=");
    browser.visit(&format!("{}/compare?{EMBED}&{TEN_MINUTES}&{baseline}", served.url));
    assert_shows(&mut browser, &served, "300 requests before, 300 after");
    browser.visit(&format!("{}/compare?{EMBED}&since=7d&to=2026-01-02T00:00:00Z", served.url));
    assert_shows(&mut browser, &served, "300 requests before, 300 after");
}

#[test]
#[ignore = "needs Chromium"]
fn the_guilty_group_comes_first_and_an_inner_service_under_its_own_name() {
    let served = with_requests(300, through_gateway);
    let mut browser =
        opened(&served, &format!("endpoint?endpoint=api:+POST+/chat&{DAY}&by=replica"));
    assert_contains(&browser.text("h1"), "[replica=gpu-b]");
    assert_contains(&browser.text("#slowest tbody tr"), "304 ms");
    assert_contains(&browser.text("#slowest tbody tr"), "[replica=gpu-b]");

    browser.visit(&format!("{}/endpoint?endpoint=api:+POST+/chat&{DAY}&service=model", served.url));
    assert_contains(&browser.text(".tabs b"), "Services › model");
    assert_contains(&browser.text("h1"), "generate");
}

#[test]
#[ignore = "needs Chromium"]
fn a_trace_id_is_found_whatever_the_range() {
    let served = with_incident("POST /embed", "tokenize");
    let mut browser = opened(&served, "?from=2026-01-01T00:00:00Z&to=2026-01-01T00:01:00Z");
    browser.fill("[name=request]", &format!("{:032x}", 501));
    browser.follow(|it| it.press("Enter"));
    assert_shows(&mut browser, &served, "at 2026-01-01T00:08:20");
    assert_contains(&browser.text(".tabs b"), "api: POST /embed");
}

#[test]
#[ignore = "needs Chromium"]
fn nothing_is_cut_or_overprinted_on_any_screen() {
    let long = "tokenize_with_the_vocabulary_of_the_second_generation_of_models";
    let served = with_requests(600, |nth| {
        let ms = if nth >= 300 && nth % 5 == 0 { 2850.0 } else { 2.0 };
        let mut spans = pipeline("POST /embed", &[(long, ms), ("forward", 10.0)]);
        spans[1] = spans[1].clone().with("tokens", 12);
        spans
    });
    let mut browser = Browser::start();
    let is_cut = "it.scrollWidth > it.clientWidth + 1 && it.innerText";
    for screen in SCREENS.into_iter().chain([[800, 600]]) {
        browser.resize(screen);
        for path in ["?", "endpoint?", "compare?", "request?", "whatif?speedup=forward=2&"] {
            browser.visit(&format!("{}/{path}{EMBED}&{SECOND_HALF}", served.url));
            let cut = each(&mut browser, "html, .scrolls, .note > b", is_cut);
            assert!(items(&cut).iter().all(|it| *it == false), "{path} at {screen:?}: {cut}");
        }
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_stage_has_one_colour_in_every_view() {
    let (served, mut browser) = (with_incident("POST /embed", "tokenize"), Browser::start());
    let mut seen = std::collections::BTreeSet::new();
    let colour = "it.innerText.trim() + ' ' + getComputedStyle(it.querySelector('i, rect')).color";
    for range in [FIRST_HALF, SECOND_HALF] {
        for path in ["endpoint", "compare", "request", "whatif"] {
            browser.visit(&format!("{}/{path}?{EMBED}&{range}", served.url));
            let drawn = each(&mut browser, ".legend li:has(i), .spans .row:has(rect)", colour);
            for words in items(&drawn).iter().map(|it| it.as_str().unwrap()) {
                let stage = ["tokenize", "forward"].into_iter().find(|it| words.starts_with(it));
                seen.extend(stage.map(|it| (it, words[words.find("rgb").unwrap()..].to_owned())));
            }
        }
    }
    assert_eq!(seen.len(), 2, "{seen:?}");
}

#[test]
#[ignore = "needs Chromium"]
fn a_mistyped_address_says_so_and_can_be_put_right() {
    let served = with_incident("POST /embed", "tokenize");
    let mut browser = opened(&served, &format!("endpoint?{EMBED}&{TEN_MINUTES}&percentil=90"));
    assert_contains(&browser.text("[role=alert]"), "Did you mean percentile?");

    browser.visit(&format!(
        "{}/endpoint?{EMBED}&from=2026-01-01T00:0&to=2026-01-01T00:10:00Z",
        served.url
    ));
    assert_contains(&browser.text("[role=alert]"), "give a time such as");
    browser.evaluate("document.querySelector('.picker input.time').value += '5:00Z'");
    browser.follow(|it| it.click(".picker button"));
    assert_shows(&mut browser, &served, "300 requests");
}

#[test]
#[ignore = "needs Chromium"]
fn the_cause_is_on_the_first_screen_and_its_suggestions_are_links() {
    let mut served = Served::start(&[]);
    served.send(&queued());
    served.wait_for_requests(DAY, 1440);
    let mut browser = Browser::start();
    for screen in SCREENS {
        browser.resize(screen);
        browser.visit(&format!("{}/endpoint?{EMBED}&{FIRST_HALF}", served.url));
        assert_contains(&browser.text(".finding h2"), "saturation");
        let bottom =
            browser.evaluate("document.querySelector('.finding p').getBoundingClientRect().bottom");
        assert!(number(&bottom) < f64::from(screen[1]), "{bottom} at {screen:?}");
    }
    browser.follow(|it| it.click(".finding .action[href^=whatif]"));
    assert_shows(&mut browser, &served, "would cut p99");
    assert_contains(&browser.text("#changes"), "instances, today 1");
    assert!(!browser.text("#changes").contains("kv-tokens"));

    browser.visit(&format!("{}/whatif?{EMBED}&{FIRST_HALF}", served.url));
    let suggested = browser.text("#suggestions a");
    browser.follow(|it| it.click("#suggestions a"));
    assert_shows(&mut browser, &served, &format!("{suggested} would cut p99"));
    browser.follow(|it| it.click("#asked a"));
    assert!(!browser.evaluate("location.search").as_str().unwrap().contains("instances"));

    let served = with_requests(300, |nth| {
        pipeline(
            "POST /embed",
            &[("forward", if nth % 20 == 7 { 200.0 } else { 10.0 + (nth % 3) as f64 })],
        )
    });
    browser.visit(&format!("{}/endpoint?{EMBED}&{FIRST_HALF}", served.url));
    browser.follow(|it| it.click(".action[href^=request]"));
    assert_contains(&browser.text("h1"), "200 ms");
}

#[test]
#[ignore = "needs Chromium"]
fn the_overview_leads_with_trouble_and_has_each_replica() {
    let served = with_requests(600, |nth| match nth % 6 {
        0 => {
            let mut spans = pipeline("POST /rank", &[("forward", 5.0)]);
            spans[0] = spans[0]
                .clone()
                .with("http.response.status_code", if nth % 60 == 0 { 500 } else { 200 });
            spans
        }
        1 => through_gateway(nth / 6),
        _ => pipeline("POST /embed", &[("forward", 9.0)]),
    });
    let mut browser = opened(&served, &format!("?{DAY}"));
    let names =
        |browser: &mut Browser, table| each(browser, &format!("{table} tbody a"), "it.innerText");
    assert_eq!(
        names(&mut browser, "#endpoints"),
        json!(["api POST /rank", "api POST /chat", "api POST /embed"])
    );
    assert_eq!(browser.text("#endpoints .firing"), "10%");
    // The rate is that of the ten minutes, and not of the day.
    assert_contains(&browser.text("#endpoints"), "400 0.67");
    assert_eq!(names(&mut browser, "#services"), json!(["model", "gpu-b", "gpu-a"]));
    assert_contains(&browser.text("#services"), "model behind api 100");

    browser.press("/");
    browser.call("Input.insertText", json!({"text": "GPU-B"}));
    browser.follow(|it| it.press("Enter"));
    assert_eq!(names(&mut browser, "#endpoints"), json!([]));
    browser.follow(|it| it.click("#services .replica a"));
    assert_contains(&browser.text("h1"), "generate 10 requests");
}

#[test]
#[ignore = "needs Chromium"]
fn an_alert_names_where_requests_fail_and_stays_on_the_chart_after_a_restart() {
    let files = Folder::with(&[("budget", b"version = 1\nlatency = { p99 = \"25ms\" }")]);
    let flags = [
        "--budget",
        &files.path("budget"),
        "--window",
        "3s",
        "--hold",
        "1s",
        "--min-requests",
        "20",
    ];
    let mut served = Served::on(&files.path("store"), &flags);
    let (address, mut next) = (served.address.clone(), now_us() / 50_000 - 140);
    let mut send = |version: &'static str, is_failing: bool| {
        let (due, mut all) = (next..now_us() / 50_000 + 20, Vec::new());
        for nth in due.clone() {
            let mut spans = pipeline("POST /embed", &[("lookup", 2.0), ("forward", 9.0)]);
            for span in spans.iter_mut().take(if is_failing && nth % 4 == 0 { 2 } else { 0 }) {
                *span = span.clone().with("http.response.status_code", 500);
            }
            spans.iter_mut().for_each(|it| it.resource.push(("service.version", version.into())));
            all.extend(placed(spans, nth as u64, nth * 50_000));
        }
        next = due.end.max(next);
        exchange(&address, EXPORT_HEAD, &export(&crate::support::spans::otlp(&all))).unwrap();
    };
    for (version, is_failing, news) in
        [("1.0", true, "Firing TailsightErrors"), ("1.1", false, "Resolved TailsightErrors")]
    {
        served.process.wait_until(|it| (send(version, is_failing), it.stderr().contains(news)).1);
    }
    served.wait_for("alerts", |it| !items(&it["resolved"]).is_empty());
    served.process.stop(Signal::TERM);

    let served = Served::on(&files.path("store"), &flags[..2]);
    let mut browser = opened(&served, "?since=5m");
    // A quarter failed, give or take a request. The last windows before it ended had far fewer.
    assert_contains(&browser.text("#past-alerts"), "error rate is 2");
    assert_contains(&browser.text("#past-alerts"), "100% of them had a failure in lookup");
    browser.follow(|it| it.click(".endpoints a"));
    assert_contains(&browser.text(".news"), "100% of them had a failure in lookup. Open one");
    assert_contains(&browser.text(".news + .news"), "api changed to version 1.1");
    let marks = each(&mut browser, ":is(.alerted, .version, .limit) text", "it.textContent");
    assert_eq!(marks, json!(["alert", "api 1.1", "limit 25 ms"]));
}

#[test]
#[ignore = "needs Chromium"]
fn a_dot_opens_its_request_with_every_span() {
    let served = with_requests(200, |nth| {
        let calls = vec![("lookup", 0.1); 60];
        pipeline(
            "POST /embed",
            &[&calls[..], &[("forward", if nth == 100 { 900.0 } else { 10.0 })]].concat(),
        )
    });
    let mut browser = opened(&served, &format!("endpoint?{EMBED}&{FIRST_HALF}"));
    let at = browser.evaluate(
        "{ const it = document.querySelector('.dotted .dots.tail'); it.scrollIntoView({block: 'center'});
           const box = it.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }",
    );
    browser.follow(|it| {
        for kind in ["mousePressed", "mouseReleased"] {
            let event =
                json!({"type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": 1});
            it.call("Input.dispatchMouseEvent", event);
        }
    });
    assert_contains(&browser.text("h1"), &format!("trace {:016x}", 101));
    let rows = "document.querySelector('.spans').querySelectorAll('rect').length";
    assert_eq!(browser.evaluate(rows), 62);
    browser.follow(|it| it.click("#waterfall .chips a"));
    assert_eq!(browser.evaluate(rows), 3);
}

#[test]
#[ignore = "needs Chromium"]
fn times_are_picked_in_the_local_zone_or_with_the_keyboard() {
    let (served, mut browser) = (with_incident("POST /embed", "tokenize"), Browser::start());
    browser.call("Emulation.setTimezoneOverride", json!({"timezoneId": "Asia/Kolkata"}));
    browser.visit(&format!("{}/endpoint?{EMBED}&{TEN_MINUTES}", served.url));
    browser.follow(|it| it.click("#zone"));
    assert_contains(&browser.text(".liveness"), "2026-01-01T05:30:00+05:30");
    assert_eq!(each(&mut browser, "#history .axis text", "it.textContent")[0], "05:32");
    browser.click(".picker summary");
    browser.evaluate("document.querySelector('.picker input.time').value = '2026-01-01T05:35'");
    browser.follow(|it| it.click(".picker button"));
    assert_contains(
        &browser.evaluate("decodeURIComponent(location.search)").to_string(),
        SECOND_HALF,
    );

    while browser.evaluate("document.activeElement.matches('.draggable')") == false {
        browser.press("Tab");
    }
    ["Home", "ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight"]
        .into_iter()
        .for_each(|key| browser.press(key));
    browser.follow(|it| it.press("Enter"));
    assert_contains(
        &browser.evaluate("location.search").to_string(),
        "from=2026-01-01T00:05:05Z&to=2026-01-01T00:05:20Z",
    );
}

#[test]
#[ignore = "needs Chromium and curl"]
fn the_welcome_pages_loop_sends_a_last_line_that_has_no_newline() {
    let mut served = Served::start(&[]);
    let lines = crate::support::spans::otlp(&requests(3, |_| vec![span(1, 0, "embed", 0.0, 9.0)]));
    let files = Folder::with(&[("traces.jsonl", lines.trim_end().as_bytes())]);
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &welcome_lines(&served, "while")]).current_dir(files.path(""));
    assert_eq!(
        crate::process::Process::start(shell.env("no_proxy", "127.0.0.1")).finish().code,
        Some(0)
    );
    served.wait_for_requests(DAY, 3);
}

#[test]
#[ignore = "needs Chromium and Triton"]
fn the_welcome_pages_lines_for_triton_bring_its_requests() {
    let mut served = Served::start(&[]);
    let lines = welcome_lines(&served, "tritonserver");
    let settings = lines.split_whitespace().filter(|word| word.contains('='));
    let triton = crate::servers::Triton::start(&Vec::from_iter(settings));
    triton.serve(100);
    let listed = served.wait_for_requests("since=5m", 100);
    let mut browser = opened(&served, "");
    browser.follow(|it| it.click(".endpoints a"));
    assert_eq!(items(&listed["endpoints"]).len(), 1, "{listed}");
    assert_shows(&mut browser, &served, "of that is in preprocess compute_infer");
}

fn welcome_lines(served: &Served, first_word: &str) -> String {
    let all = each(&mut opened(served, ""), "#welcome pre", "it.innerText");
    items(&all)
        .iter()
        .filter_map(Value::as_str)
        .find(|it| it.starts_with(first_word))
        .unwrap()
        .to_owned()
}

//! What the page's views say, without a browser.

use super::served::*;
use crate::support::spans::{pipeline, requests};
use crate::support::*;

#[test]
fn a_young_server_compares_the_halves_of_its_range() {
    let mut served = Served::start(&[]);
    let stages = [("parse", 0.01), ("tokenize", 1.0), ("forward", 9.0), ("reply", 0.01)];
    served.send(&requests(40, |_| pipeline("embed", &stages)));
    served.wait_for_requests(DAY, 40);
    let page = served.text("/compare?endpoint=embed");
    for words in ["two halves", "20 requests before, 20 after", ">before</text>", "<time>2026-"] {
        assert_contains(&page, words);
    }
    assert!(!page.contains("Filters left out") && !page.contains("--all"), "{page}");
}

#[test]
fn a_wrong_address_gets_a_page_that_leads_home() {
    let served = Served::start(&[]);
    served.send(&pipeline("embed", &[("forward", 9.0)]));
    assert_eq!(served.get("/endpoint/").status, 404);
    assert_contains(&served.text("/endpoint/"), r#"href="./../page.css""#);
    assert_contains(&served.text("/request?endpoint=embde"), "?</p>");
    let posted = crate::client::post(&format!("{}/v1/trace", served.url), &[JSON], "{}");
    assert_contains(posted.json()["message"].as_str().unwrap(), "/v1/traces");
}

#[test]
fn numbered_names_are_one_endpoint_however_slowly_they_come() {
    let mut served = Served::start(&[]);
    let all = requests(40, |nth| pipeline(&format!("predict tenant-{nth}"), &[("model", 9.0)]));
    for (nth, part) in (1..).zip(all.chunks(20)) {
        served.send(part);
        served.wait_for_requests(DAY, 10 * nth);
    }
    let id = "api: predict tenant-{id}";
    let listed = served.api(&format!("endpoints?{DAY}"))["endpoints"].clone();
    assert_eq!((items(&listed).len(), listed[0]["id"].as_str()), (1, Some(id)));
    let endpoint = "endpoint=api:+predict+tenant-%7Bid%7D";
    // The second range has too few of them for `analyze` to fold.
    for range in [DAY, "from=2026-01-01T00:00:00Z&to=2026-01-01T00:00:03Z"] {
        for path in ["endpoint", "request", "api/v1/history", "api/v1/analyze", "api/v1/explain"] {
            assert_eq!(served.get(&format!("/{path}?{endpoint}&{range}")).status, 200, "{path}");
        }
    }
}

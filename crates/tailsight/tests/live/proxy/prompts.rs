//! What the prompts' prefixes tell, in a diagnosis and in a replay.

use std::sync::Mutex;

use serde_json::json;

use super::{Proxy, finding};
use crate::client::post;
use crate::load::load;
use crate::load::server::{Request, Server};
use crate::support::*;

fn shared_len(a: &str, b: &str) -> usize {
    a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()
}

/// It caches its last prompt, and takes 0.1 ms for each token of four characters beyond that.
fn caching_server() -> Server {
    let last = Mutex::new(String::new());
    Server::answering(move |request, replier| {
        let body = request.json();
        let prompt: String =
            items(&body["messages"]).iter().map(|it| it["content"].as_str().unwrap()).collect();
        let cached =
            shared_len(&std::mem::replace(&mut *last.lock().unwrap(), prompt.clone()), &prompt) / 4;
        let computed = prompt.len() / 4 - cached;
        let timings = json!({"cache_n": cached, "prompt_n": computed, "prompt_ms": computed / 10, "predicted_n": 1, "predicted_ms": 1});
        let token = json!({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}], "timings": timings});
        replier.events(&[(computed as u64 / 10 + 1, token)]);
    })
}

fn words(seed: u64) -> String {
    let word = |nth| format!("{:x} ", tailsight_net::ids::splitmix(seed, nth) >> 36);
    (0..250).map(word).collect()
}

fn converse(system: impl Fn(u64) -> String, requests: u64) -> Proxy {
    let server = caching_server();
    let mut proxy = Proxy::start(&server.url, &[]);
    for nth in 0..requests {
        let messages = json!([{"role": "system", "content": system(nth)}, {"role": "user", "content": format!("{nth}?")}]);
        post(&proxy.at("/v1/chat/completions"), &[], json!({"messages": messages}).to_string());
    }
    proxy.stop();
    proxy
}

#[test]
fn a_time_at_the_head_is_named_whether_it_changes_always_or_seldom() {
    for (every, requests, scope, share) in
        [(1, 24, "typical", "each request"), (8, 40, "tail", "10% of the requests")]
    {
        let head = "You are the helper of a shop. It is now ";
        let proxy = converse(|nth| format!("{head}{}. {}", nth / every, words(1)), requests);
        let report = analyze(&[&proxy.out]);
        let found = finding(&report, "cache_miss");
        assert_eq!([&found["scope"], &found["evidence"]], [scope, "direct"]);
        let summary = found["summary"].as_str().unwrap();
        assert_contains(
            summary,
            &format!("system message differs from about character 40 in {share}"),
        );
    }
}

#[test]
fn prompts_with_nothing_in_common_or_with_their_time_last_are_not_blamed() {
    let systems: [fn(u64) -> String; 2] = [words, |nth| format!("{} It is now {nth}.", words(1))];
    for system in systems {
        let report = analyze(&[&converse(system, 12).out]);
        assert!(
            !report.to_string().contains("differs from"),
            "{:#}",
            report["groups"][0]["findings"]
        );
    }
}

#[test]
fn a_replay_shares_the_prefixes_that_were_shared() {
    let proxy = converse(|nth| words(nth % 2) + &words(10 + nth), 6);
    let server = caching_server();
    load(&server.at("/v1/chat/completions"), &format!("--replay {} --model m", proxy.out));
    let prompt = |it: &Request| it.json()["messages"][0]["content"].as_str().unwrap().to_owned();
    let sent = Vec::from_iter(server.requests().iter().map(prompt));
    for own in &sent {
        let mut shares =
            Vec::from_iter(sent.iter().map(|it| 100 * shared_len(own, it) / own.len()));
        shares.sort_unstable();
        assert!(matches!(shares[..], [0, 0, 0, 42..=52, 42..=52, 100]), "{shares:?}");
    }
    assert_eq!(sent.len(), 6);
}

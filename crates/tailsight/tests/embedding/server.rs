//! The server's vectors, replies and traces.

use std::process::Command;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::{Reply, post};
use crate::process::{Process, take_turn};
use crate::support::{Folder, analyze, assert_contains, items, number, repository};
use crate::{installed, server_binary};

/// For each component of a unit vector. Both sides compute in 32 bits, in different orders.
const TOLERANCE: f64 = 1e-5;

struct Server {
    process: Process,
    url: String,
    folder: Folder,
}

impl Server {
    fn start(flags: &str) -> Server {
        let folder = Folder::with(&[]);
        let mut command = Command::new(server_binary());
        command.args(["--listen", "127.0.0.1:0", "--traces", &folder.path("traces.jsonl")]);
        command.arg("--model").arg(installed("servers/embedding/model"));
        let mut process = Process::start(command.args(flags.split(' ')));
        process.wait_until(|process| process.stderr().ends_with('\n'));
        let said = process.stderr();
        let address = said.strip_prefix("Listening on ").unwrap_or_else(|| panic!("{said}"));
        Server { process, url: format!("{}/v1/embeddings", address.trim()), folder }
    }

    fn embed(&self, priority: &str, body: Value) -> Reply {
        post(&self.url, &[("x-priority", priority)], body.to_string())
    }

    fn stop(&mut self, signal: Signal) -> String {
        self.process.stop(signal).text();
        self.folder.path("traces.jsonl")
    }
}

fn texts() -> Vec<String> {
    let sentence = "A batch is padded to its longest input, and every member waits for it. ";
    let short = ["Where does p99 go?", "", "Naïve café, 延迟很高 🐢\r\n", "hello [SEP] world"];
    // One for each bucket, and one that is cut to 256 tokens.
    short.map(String::from).into_iter().chain([1, 4, 10, 30].map(|n| sentence.repeat(n))).collect()
}

fn reference(texts: &[String]) -> Value {
    let mut command = Command::new(installed("servers/embedding/python/bin/python"));
    command.arg(repository().join("crates/tailsight/tests/servers/reference_embeddings.py"));
    command.arg(installed("servers/embedding/reference")).args(texts);
    Process::start(&mut command).finish().json()
}

#[track_caller]
fn largest_difference(embedding: &Value, reference: &Value) -> f64 {
    let actual: Vec<f64> = match embedding["embedding"].as_str() {
        Some(text) => {
            let bytes = BASE64_STANDARD.decode(text).unwrap();
            bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word).into()).collect()
        }
        None => items(&embedding["embedding"]).iter().map(number).collect(),
    };
    let expected = items(&reference["vector"]);
    assert_eq!((actual.len(), expected.len()), (384, 384));
    let differences = actual.iter().zip(expected).map(|(a, b)| (a - number(b)).abs());
    differences.max_by(f64::total_cmp).unwrap()
}

/// The lengths in each batch, as the traces have them.
fn batches(traces: &str) -> Vec<Vec<u64>> {
    let mut batches = std::collections::BTreeMap::<u64, Vec<u64>>::new();
    for line in std::fs::read_to_string(traces).unwrap().lines() {
        let export: Value = serde_json::from_str(line).unwrap();
        let spans = items(&export["resourceSpans"][0]["scopeSpans"][0]["spans"]);
        for span in spans.iter().filter(|span| span["name"] == "forward") {
            let tag = |key: &str| {
                let tag = items(&span["attributes"]).iter().find(|tag| tag["key"] == key).unwrap();
                tag["value"]["intValue"].as_str().unwrap().parse().unwrap()
            };
            batches.entry(tag("batch.id")).or_default().push(tag("gen_ai.usage.input_tokens"));
        }
    }
    batches.into_values().collect()
}

#[test]
#[ignore = "needs .ci/install-embedding"]
fn vectors_equal_the_reference_under_every_policy() {
    let _turn = take_turn();
    let texts = texts();
    let expected = reference(&texts);
    let all_at_once = "buckets,priority,token-budget --workers 2";
    for policy in ["fifo", "buckets", "priority", "token-budget", all_at_once] {
        let mut server = Server::start(&format!("--window 200ms --policy {policy}"));
        // Two callers whose inputs interleave, in opposite orders and both encodings.
        let ask = |priority, input: Vec<&String>, format| {
            server.embed(priority, json!({"input": input, "encoding_format": format})).json()
        };
        let (forwards, backwards) = thread::scope(|scope| {
            let other = scope.spawn(|| ask("background", texts.iter().rev().collect(), "base64"));
            (ask("interactive", texts.iter().collect(), "float"), other.join().unwrap())
        });
        let replies = items(&forwards["data"]).iter().chain(items(&backwards["data"]).iter().rev());
        let differences: Vec<f64> = (replies.zip(items(&expected).iter().cycle()))
            .map(|(embedding, reference)| largest_difference(embedding, reference))
            .collect();
        println!("{policy}: {:e}", differences.iter().copied().fold(0.0, f64::max));
        assert_eq!(differences.len(), 2 * texts.len());
        assert!(differences.iter().all(|&by| by < TOLERANCE), "{policy}: {differences:?}");
        let n_tokens: f64 = items(&expected).iter().map(|text| number(&text["tokens"])).sum();
        assert_eq!(number(&forwards["usage"]["prompt_tokens"]), n_tokens);

        // The comparison means little unless inputs were padded, and the policy was in force.
        let batches = batches(&server.stop(Signal::TERM));
        let range = |batch: &Vec<u64>| (*batch.iter().min().unwrap(), *batch.iter().max().unwrap());
        assert!(batches.iter().map(range).any(|(shortest, longest)| shortest < longest));
        let is_bucketed = batches.iter().map(range).all(|(shortest, longest)| {
            [32, 128].iter().all(|&bound| (shortest <= bound) == (longest <= bound))
        });
        let is_in_budget = batches.iter().all(|batch| batch.len() as u64 * range(batch).1 <= 256);
        assert!(is_bucketed || !policy.contains("buckets"), "{batches:?}");
        assert!(is_in_budget || !policy.contains("token-budget"), "{batches:?}");
    }
}

#[test]
#[ignore = "needs .ci/install-embedding"]
fn bad_and_surplus_requests_are_refused_with_a_reason() {
    let _turn = take_turn();
    let mut server = Server::start("--max-queue 2 --window 1s");
    for (priority, body, status, words) in [
        ("urgent", json!({"input": "a"}), 400, "x-priority must be interactive or background"),
        ("background", json!({"input": [1, 2]}), 400, "a string or a list of strings"),
        ("background", json!({"input": []}), 400, "1 to 2048 strings"),
        ("background", json!({"text": "a"}), 400, "missing field `input`"),
        ("background", json!({"input": "a", "dimensions": 8}), 400, "cannot be shortened"),
        ("background", json!({"input": ["a", "b", "c"]}), 429, "the queue is full"),
    ] {
        let reply = server.embed(priority, body);
        assert_eq!(reply.status, status);
        assert_contains(reply.json()["error"]["message"].as_str().unwrap(), words);
    }
    // The refused request's first two inputs have left the queue.
    let reply = server.embed("interactive", json!({"input": ["a", "b"]}));
    assert_eq!(reply.status, 200);
    assert_contains(reply.header("server-timing"), "forward;dur=");
    assert_eq!(analyze(&[server.stop(Signal::INT)])["input"]["requests"], 7);
}

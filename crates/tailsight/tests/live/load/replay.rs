//! `--replay`: the times, lengths and priorities of a recording.

use serde_json::json;

use super::server::Server;
use super::*;
use crate::support::spans::{otlp, requests, span};
use crate::support::*;

const MS: i64 = 1_000_000;

fn completions() -> (Server, String) {
    let server = Server::answering(|_, replier| replier.json(r#"{"usage":{"prompt_tokens":999}}"#));
    let url = server.at("/v1/completions");
    (server, url)
}

fn column(out: &Out, key: &str) -> Value {
    out.lines().iter().map(|line| line[key].clone()).collect()
}

#[test]
fn traces_are_replayed_with_their_times_lengths_and_priorities() {
    let mut spans = requests(4, |nth| {
        let root = span(1, 0, "POST /embed", 0.0, 9.0)
            .with("request.priority", ["a", "b"][nth as usize % 2]);
        vec![root, span(2, 1, "model", 1.0, 8.0).with("gen_ai.usage.input_tokens", 10 + nth)]
    });
    spans.push(crate::support::spans::Span { trace: 9, ..span(1, 0, "GET /other", 500.0, 501.0) });
    let files = Folder::with(&[("traces", otlp(&spans).as_bytes())]);
    let ((server, url), out) = (completions(), Out::new());
    let run = out.run(&url, "--speed 20", &["--replay", &files.path("traces")]);
    assert_contains(&run.stderr, "Replaying POST /embed, and not 1 smaller group");
    assert_eq!(out.offsets(), [0, 50 * MS, 100 * MS, 150 * MS]);
    assert_eq!(column(&out, "priority"), json!(["a", "b", "a", "b"]));
    let mut lengths: Vec<_> =
        server.requests().iter().map(|it| words(&it.json()["prompt"])).collect();
    lengths.sort_unstable();
    assert_eq!(lengths, [10, 11, 12, 13]);
}

#[test]
fn a_runs_own_folder_replays_what_it_asked_for() {
    let (_server, url) = completions();
    let flags = "--rate 200 --requests 30 --input-tokens pareto:9:90 --output-tokens 1-50";
    let (_, first) = load(&url, flags);
    let (_, second) = load_with(&url, "--seed 2", &["--replay", &first.path]);
    assert!(first.offsets().iter().zip(second.offsets()).all(|(a, b)| (a - b).abs() <= 1));
    for key in ["asked_input_tokens", "asked_output_tokens"] {
        assert_eq!(column(&first, key), column(&second, key));
    }
}

#[test]
fn an_azure_workload_loses_only_its_bad_rows() {
    let rows = "\u{feff}TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 18:17:04.0319600,30,8\r\n\
                soon,1,1\r\n2023-11-16 18:17:03.9799600,48,10\r\n2023-11-16 18:27:00,1,1\r\n\
                2023-11-16 18:17:04,\"4,808\",10\r\n2023-11-16 18:17:04,4.808,10\r\n";
    let files =
        Folder::with(&[("azure.csv", rows.as_bytes()), ("untimed.csv", b"total_ms\n5\n6\n")]);
    let ((_server, url), out) = (completions(), Out::new());
    let run = out.run(&url, "--duration 100ms", &["--replay", &files.path("azure.csv")]);
    assert_contains(&run.stderr, "skipped 3 lines, the first at line 3");
    assert_eq!(out.offsets(), [0, 52 * MS]);
    assert_eq!(column(&out, "asked_input_tokens"), json!([48, 30]));
    assert_eq!(column(&out, "asked_output_tokens"), json!([10, 8]));
    let all_warm_up = Out::new().run(&url, "--warm-up 1h", &["--replay", &files.path("azure.csv")]);
    assert_contains(&all_warm_up.error(), "Shorten --warm-up");
    let untimed = Out::new().run(&url, "", &["--replay", &files.path("untimed.csv")]);
    assert_contains(&untimed.error(), "a request log with a timestamp");
}

#[test]
fn mooncakes_prompts_share_the_blocks_that_they_shared() {
    let rows = [(0, 1030, [7, 1, 2]), (40, 1100, [7, 1, 3]), (40, 1200, [7, 4, 5])].map(
        |(at, len, ids)| {
            json!({"timestamp": at, "input_length": len, "output_length": 2, "hash_ids": ids})
                .to_string()
        },
    );
    let files = Folder::with(&[("mooncake.jsonl", rows.join("\n").as_bytes())]);
    let (server, url) = completions();
    let (_, out) = load_with(&url, "", &["--replay", &files.path("mooncake.jsonl")]);
    assert_eq!(out.offsets(), [0, 40 * MS, 40 * MS]);
    let prompts = server.requests().into_iter().map(|it| it.json()["prompt"].take());
    let mut prompts: Vec<Vec<String>> =
        prompts.map(|it| it.as_str().unwrap().split(' ').map(String::from).collect()).collect();
    prompts.sort_by_key(Vec::len);
    assert_eq!(Vec::from_iter(prompts.iter().map(Vec::len)), [1030, 1100, 1200]);
    let shared_blocks =
        |other: &[String]| prompts[0].iter().zip(other).take_while(|(a, b)| a == b).count() / 512;
    assert_eq!([shared_blocks(&prompts[1]), shared_blocks(&prompts[2])], [2, 1]);
    assert_ne!(prompts[0][1024..], prompts[1][1024..1030]);
}

#[test]
#[ignore = "needs ../shared"]
fn the_published_workloads_and_real_recordings_are_replayed() {
    let (_server, url) = completions();
    let cases = [
        ("public/llm/workloads/azure-2023-code.csv.gz", [4808, 10]),
        ("public/llm/workloads/azure-2023-conv.csv.gz", [374, 44]),
        ("public/llm/workloads/mooncake-conversation.jsonl.gz", [6758, 500]),
        ("public/llm/workloads/mooncake-synthetic.jsonl.gz", [40160, 6]),
        ("recordings/llm/llama.cpp/baseline/requests.jsonl", [60, 16]),
    ];
    for (file, lengths) in cases {
        let out = Out::new();
        let run = out.run(&url, "--speed 100 --requests 4 --json", &["--replay", &shared(file)]);
        assert!(!run.stderr.contains("skipped"), "{}", run.stderr);
        assert_eq!(run.json()["run"]["requests"]["ok"], 4);
        let first = &out.lines()[0];
        assert_eq!(
            [&first["asked_input_tokens"], &first["asked_output_tokens"]],
            lengths,
            "{file}"
        );
    }
}

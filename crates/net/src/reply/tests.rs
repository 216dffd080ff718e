//! Replies as they come off the wire, cut at every byte.

use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;
use crate::response::ResponseParser;

const EVENTS: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n";

/// Times are the number of bytes that had come.
#[derive(Clone, Debug, PartialEq)]
struct Seen {
    chunks: Vec<usize>,
    first_answer: Option<usize>,
    tokens: [Option<u64>; 2],
    timings: Vec<(&'static str, f64)>,
    stages: Vec<(String, f64)>,
    failure: Option<Failure>,
}

/// Feeds the pieces that end at `cuts`, and then the rest, and hangs up.
fn read(wire: &[u8], cuts: impl IntoIterator<Item = usize>, reading: Reading) -> Seen {
    let (origin, mut from) = (Instant::now(), 0);
    let time = |bytes: usize| origin + Duration::from_secs(bytes as u64);
    let (mut response, mut reply) = (ResponseParser::new(false), Reply::new(reading));
    let fed = cuts.into_iter().chain([wire.len()]).try_for_each(|to| {
        response.feed(&wire[std::mem::replace(&mut from, to)..to], time(to), &mut reply).map(drop)
    });
    let failure = fed.and_then(|()| response.end()).and_then(|()| reply.finish(time(wire.len())));
    let bytes = |at: &Instant| (*at - origin).as_secs() as usize;
    Seen {
        chunks: reply.chunks.iter().map(bytes).collect(),
        first_answer: reply.first_answer.as_ref().map(bytes),
        tokens: [reply.numbers.input_tokens(), reply.numbers.output_tokens()],
        timings: reply.numbers.timings().collect(),
        stages: reply.stages,
        failure: failure.err(),
    }
}

/// Reads it byte by byte, and checks that a cut anywhere changes only the times, each to the end
/// of the piece that brought the byte.
#[track_caller]
fn read_at_every_cut(wire: &[u8], reading: Reading) -> Seen {
    let exact = read(wire, 1..wire.len(), reading);
    // A pass for each cut would take minutes on the long ones, so those get many cuts a pass.
    let period = if wire.len() < 1000 { wire.len() } else { 61 };
    let passes = (0..period).map(|first| Vec::from_iter((first..wire.len()).step_by(period)));
    for cuts in passes.chain([Vec::new()]) {
        let later = |at: &usize| cuts.iter().copied().find(|cut| cut >= at).unwrap_or(wire.len());
        let expected = Seen {
            chunks: exact.chunks.iter().map(later).collect(),
            first_answer: exact.first_answer.as_ref().map(later),
            ..exact.clone()
        };
        assert_eq!(read(wire, cuts.clone(), reading), expected, "cut at {cuts:?}");
    }
    exact
}

/// The wire, and where on it each HTTP chunk's data ends.
fn chunked(head: &str, chunks: &[&[u8]]) -> (Vec<u8>, Vec<usize>) {
    let mut wire = format!("{head}Transfer-Encoding: chunked\r\n\r\n").into_bytes();
    let mut ends = Vec::new();
    for chunk in chunks {
        wire.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk].concat());
        ends.push(wire.len());
        wire.extend(b"\r\n");
    }
    wire.extend(b"0\r\n\r\n");
    (wire, ends)
}

/// With each event in a chunk of its own; the times are their places in the list.
#[track_caller]
fn read_events(events: &[&str], reading: Reading) -> Seen {
    let (wire, ends) = chunked(EVENTS, &events.iter().map(|it| it.as_bytes()).collect::<Vec<_>>());
    let mut seen = read_at_every_cut(&wire, reading);
    for at in seen.chunks.iter_mut().chain(&mut seen.first_answer) {
        *at = ends.partition_point(|end| end < at);
    }
    seen
}

#[test]
fn the_first_token_is_the_first_content_and_tokens_come_from_usage() {
    let seen = read_events(
        &[
            ": keep-alive\n\n",
            "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\",\"tool_calls\":[]}}],\"usage\":null}\n\n",
            "data:{\"choices\":[{\"delta\":{\"content\":null,\"reasoning_content\":\"Hm\"}}]}\r\n\r\n",
            "data: {\"choices\":\r\ndata: [{\"delta\":{\"content\":\"日本, two\"}}]}\r\r",
            "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"index\":0}]}}],\"error\":null}\n\n",
            "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"length\"}]}\n\n",
            "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":7}}\n\n",
            "data: [DONE]",
        ],
        Reading::Tokens,
    );
    assert_eq!((seen.chunks, seen.first_answer), (vec![2, 3, 4], Some(3)));
    assert_eq!((seen.tokens, seen.failure), ([Some(9), Some(7)], None));
}

#[test]
fn in_the_responses_api_only_deltas_are_tokens() {
    let events = [
        r#"{"type":"response.created","response":{"text":{"format":{"type":"text"}},"error":null}}"#,
        r#"{"type":"response.output_item.added","item":{"type":"message"}}"#,
        r#"{"delta":"Hm","type":"response.reasoning_summary_text.delta"}"#,
        r#"{"type":"response.output_text.delta","delta":"a"}"#,
        r#"{"type":"response.output_text.done","text":"a"}"#,
        r#"{"type":"response.completed","response":{"usage":{"input_tokens":9,"output_tokens":2,"input_tokens_details":{"cached_tokens":4}}}}"#,
    ]
    .map(|data| format!("data: {data}\n\n"));
    for reading in [Reading::Tokens, Reading::Anything] {
        let seen = read_events(&events.each_ref().map(String::as_str), reading);
        assert_eq!((seen.chunks, seen.first_answer), (vec![2, 3], Some(3)));
        assert_eq!((seen.tokens, seen.failure), ([Some(9), Some(2)], None));
        assert_eq!(seen.timings, [("usage.input_tokens_details.cached_tokens", 4.0)]);
    }
}

#[test]
fn chunks_are_never_taken_for_a_count_of_tokens() {
    let seen = read_events(&["data: {\"choices\":[{\"text\":\"a\"}]}\n\n"; 3], Reading::Tokens);
    assert_eq!((seen.chunks.len(), seen.tokens), (3, [None, None]));
}

#[test]
fn an_error_after_the_status_200_fails_the_request_and_keeps_its_tokens() {
    let token = "data: {\"token\":{\"id\":3,\"text\":\"a\"}}\n\n";
    for error in [
        "data: {\"error\":{\"code\":500,\"message\":\"no memory\"}}\n\n",
        "data: {\"error\":\"no memory\",\"error_type\":\"generation\"}\n\n",
        "event: error\ndata: no memory\n\n",
    ] {
        let seen = read_events(&[token, error], Reading::Tokens);
        assert_eq!(seen.chunks, [0]);
        assert_eq!(seen.failure, Some(FailureKind::InReply.because("no memory")));
    }
}

#[test]
fn an_event_may_be_an_error_by_its_type() {
    for error in [
        r#"{"object":"error","message":"no memory","type":"InternalServerError"}"#,
        r#"{"type":"response.failed","response":{"error":{"message":"no memory"}}}"#,
    ] {
        for reading in [Reading::Tokens, Reading::Anything] {
            let seen = read_events(&[&format!("data: {error}\n\n"), "data: [DONE]\n\n"], reading);
            assert!(seen.chunks.is_empty() && seen.failure.unwrap().detail.contains("no memory"));
        }
    }
    let fine = "data: {\"type\":\"response.completed\",\"response\":{\"error\":null}}\n\n";
    assert_eq!(read_events(&[fine], Reading::Anything).failure, None);
}

#[test]
fn a_stream_succeeds_only_if_it_says_that_it_is_over() {
    const TOKEN: &str = r#"{"choices":[{"text":"a","finish_reason":null}],"done":false}"#;
    let failure = |data: &[&str], reading| {
        let events: Vec<_> = data.iter().map(|data| format!("data: {data}\n\n")).collect();
        let events: Vec<_> = events.iter().map(String::as_str).collect();
        read_events(&events, reading).failure.map(|it| it.kind)
    };
    for last in [
        "[DONE]",
        r#"{"choices":[{"finish_reason":"stop"}]}"#,
        r#"{"done":true}"#,
        r#"{"content":"","stop":true}"#,
        r#"{"generated_text":"","details":null}"#,
        r#"{"details":{"finish_reason":"length"}}"#,
    ] {
        assert_eq!(failure(&[TOKEN, last], Reading::Tokens), None, "{last}");
    }
    let aborted = [TOKEN, r#"{"choices":[{"finish_reason":"abort"}]}"#, "[DONE]"];
    for data in [&[][..], &["[DONE]"], &[TOKEN], &aborted] {
        assert_eq!(failure(data, Reading::Tokens), Some(FailureKind::InReply), "{data:?}");
    }
    assert_eq!(failure(&[TOKEN], Reading::Anything), None);
}

#[test]
fn a_whole_reply_of_a_known_protocol_must_be_json_and_no_error() {
    let failure = |header: &str, body: &str, reading| {
        let wire = format!("HTTP/1.1 200 OK\r\n{header}\r\n\r\n{body}");
        read_at_every_cut(wire.as_bytes(), reading).failure.map(|it| it.detail)
    };
    let (json, html) = ("content-type: application/json", "content-type: text/html");
    for (header, body, fault) in [
        (json, r#"{"error":{"message":"dead"}}"#, Some("dead")),
        (json, r#"{"choices":[{"finish_reason":"error"}]}"#, Some("its finish_reason is error")),
        (json, "", Some("the reply is not JSON")),
        (html, "<html>Sign in</html>", Some("the reply is not JSON")),
        (html, "{}", None),
        (json, r#" {"error":null,"score":NaN}"#, None),
        ("content-encoding: gzip", "\x1f", None),
    ] {
        assert_eq!(failure(header, body, Reading::Tokens).as_deref(), fault, "{body}");
        assert_eq!(failure(header, body, Reading::Anything), None, "{body}");
    }
}

#[test]
fn events_sent_as_plain_text_are_read_as_events() {
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\n";
    let (wire, ends) = chunked(head, &[b"data: {\"content\":\"a\"}\n\n", b"data: [DONE]\n\n"]);
    for reading in [Reading::Tokens, Reading::Anything] {
        let seen = read_at_every_cut(&wire, reading);
        assert_eq!((seen.chunks, seen.failure), (vec![ends[0]], None));
    }
}

#[test]
fn an_event_of_no_known_shape_is_content_only_where_the_protocol_is_unknown() {
    let events = ["data: hello\n\n", "data: {\"word\":1}\n\n", "data: {\"choices\":[]}\n\n"];
    assert_eq!(read_events(&events, Reading::Anything).chunks, [0, 1]);
    assert!(read_events(&events, Reading::Tokens).chunks.is_empty());
}

#[test]
fn half_a_character_is_still_a_token() {
    let (wire, _) = chunked(EVENTS, &[b"data: {\"content\":\"\xe6\x97\"}\n\n"]);
    assert_eq!(read_at_every_cut(&wire, Reading::Tokens).chunks.len(), 1);
}

#[test]
fn headers_give_stages_and_counts() {
    let stages = |headers: &str| {
        let wire = format!("HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 200 OK\r\n{headers}\r\n\r\n[[0.5]]");
        let seen = read_at_every_cut(wire.as_bytes(), Reading::Tokens);
        let stages: Vec<_> = seen.stages.iter().map(|(name, ms)| format!("{name}={ms}")).collect();
        (stages.join(" "), seen.tokens[0])
    };
    let tei =
        "x-inference-time: 9\r\nX-Queue-Time: 4\r\nx-tokenization-time: 0\r\nx-compute-tokens: 12";
    assert_eq!(stages(tei), ("tokenize=0 queue=4 inference=9".to_owned(), Some(12)));
    let standard = "Server-Timing: miss, db;desc=\"a, \\\"b;dur=9\";dur=1.5, bad;dur=NaN\r\n\
                    server-timing: model ; DUR=\"20\",db;dur=1,\"x\";dur=1";
    assert_eq!(stages(standard), ("db=2.5 model=20".to_owned(), None));
}

#[test]
fn a_reply_that_breaks_off_anywhere_is_a_failure() {
    let (chunked, _) = chunked(EVENTS, &[b"data: {\"response\":\"a\",\"done\":true}\n\n"]);
    let counted = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";
    // The chunk of length zero ends the data, whatever becomes of the last line break.
    for wire in [&chunked[..chunked.len() - 2], counted] {
        assert_eq!(read(wire, [], Reading::Tokens).failure, None);
        for len in 0..wire.len() {
            let failure = read(&wire[..len], [], Reading::Tokens).failure;
            assert_eq!(failure.map(|it| it.kind), Some(FailureKind::Closed), "{len} bytes");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_never_panics_and_cuts_never_change_what_is_read(
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
    ) {
        let event = b"data: {\"choices\":[{\"text\":\"a\"}],\"usage\":{\"completion_tokens\":3}}\r\n\r\n";
        let (mut wire, _) = chunked(EVENTS, &[event, event]);
        edits.iter().for_each(|(at, byte)| *at.get_mut(&mut wire) = *byte);
        let [whole, bytewise] = [0..0, 1..wire.len()].map(|cuts| read(&wire, cuts, Reading::Tokens));
        prop_assert_eq!(
            (whole.chunks.len(), whole.tokens, whole.failure),
            (bytewise.chunks.len(), bytewise.tokens, bytewise.failure)
        );
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// The recording client's own account of the request is the truth.
fn check_transcript(body_file: &Path, truth: &Value) {
    let beside = |end: &str| std::fs::read_to_string(body_file.with_extension(end)).unwrap();
    let is_framing = |line: &&str| {
        let name = line.split(':').next().unwrap().to_ascii_lowercase();
        ["", "transfer-encoding", "content-length"].contains(&&*name)
    };
    let head = beside("headers");
    let head: String =
        head.lines().filter(|it| !is_framing(it)).flat_map(|it| [it, "\r\n"]).collect();
    let arrivals: Vec<(f64, usize)> = serde_json::from_str(&beside("chunks.json")).unwrap();
    let body = std::fs::read(body_file).unwrap();
    let mut rest = &body[..];
    let chunks: Vec<_> = arrivals.iter().map(|(_, len)| rest.split_off(..*len).unwrap()).collect();
    assert!(rest.is_empty());

    let (wire, ends) = chunked(&head, &chunks);
    let seen = read_at_every_cut(&wire, Reading::Tokens);
    let times = seen.chunks.iter().map(|at| arrivals[ends.partition_point(|end| end < at)].0);
    let times: Vec<Value> = times.map(Value::from).collect();
    assert_eq!(times.first().unwrap_or_default(), &truth["ttft_ms"]);
    assert_eq!(Value::from(times), truth["content_chunk_ms"]);
    let count = |paths: [&str; 3]| paths.iter().find_map(|path| truth.pointer(path)?.as_u64());
    let input = count(["/usage/prompt_tokens", "/ollama/prompt_eval_count", "/timings/prompt_n"]);
    let output = count(["/usage/completion_tokens", "/ollama/eval_count", "/timings/predicted_n"]);
    assert_eq!(seen.tokens, [input, output]);
    assert_eq!(seen.failure.is_none(), truth["status"] == 200);
    assert_eq!(input.is_some(), seen.failure.is_none());
}

#[test]
#[ignore = "needs ../shared"]
fn real_transcripts_cut_at_any_byte_give_the_right_first_token_and_counts() {
    let servers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/recordings/llm");
    let mut checked = 0;
    for scenario in entries(&servers).iter().flat_map(|server| entries(server)) {
        let log = std::fs::read_to_string(scenario.join("requests.jsonl")).unwrap_or_default();
        for truth in log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let stem = scenario.join("raw").join(truth["id"].as_str().unwrap());
            let files = ["sse", "ndjson", "json"].map(|end| stem.with_extension(end));
            for file in files.iter().filter(|file| file.exists()) {
                println!("{}", file.display());
                check_transcript(file, &truth);
                checked += 1;
            }
        }
    }
    assert!(checked >= 89, "only {checked} transcripts in {}", servers.display());
}

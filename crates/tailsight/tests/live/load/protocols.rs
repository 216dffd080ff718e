//! Each protocol: how it is recognised, what is sent, and what is made of the reply.

use serde_json::{Value, json};

use super::server::{Server, sleep};
use super::*;
use crate::support::*;

const FEW: &str = "--concurrency 1 --requests 3 --input-tokens 7 --output-tokens 5";

fn models(owner: &str, names: &[&str]) -> (&'static str, Value) {
    let models: Vec<_> = names.iter().map(|id| json!({"id": id, "owned_by": owner})).collect();
    ("/v1/models", json!({"data": models}))
}

#[track_caller]
fn assert_stage(report: &Value, name: &str, kind: &str, ms: f64) {
    let stage = named(stages(report), name);
    assert_eq!(stage["kind"], kind, "{name}");
    assert_close(&stage["duration_ms"]["p50"], ms, 0.001);
}

#[test]
fn a_chat_stream_gives_the_first_token_every_chunk_and_llama_cpps_stages() {
    let server = Server::start(&[models("llamacpp", &["smol"])], |_, replier| {
        let text = |text: &str| json!({"choices": [{"delta": {"content": text}}]});
        let last = json!({"choices": [{"finish_reason": "length"}],
            "usage": {"prompt_tokens": 31, "completion_tokens": 5},
            "timings": {"prompt_ms": 25.0, "predicted_ms": 0.001}});
        replier.events(&[(0, text("")), (40, text("a b")), (10, text("c")), (0, last)]);
    });
    let (report, out) = load(&server.url, FEW);
    let request = &server.requests()[0];
    let mut body = request.json();
    assert_eq!(request.path(), "/v1/chat/completions");
    assert_eq!(words(&body["messages"][0]["content"].take()), 7);
    let expected = json!({"model": "smol", "messages": [{"role": "user", "content": null}],
        "max_tokens": 5, "ignore_eos": true, "stream": true, "stream_options": {"include_usage": true}});
    assert_eq!(body, expected);

    let line = &out.lines()[0];
    let id = line["id"].as_str().unwrap();
    assert_eq!(request.header("x-request-id"), Some(id));
    assert_eq!(request.header("accept-encoding"), Some("identity"));
    assert_eq!(request.header("traceparent").unwrap(), format!("00-{id}-{}-01", &id[16..]));
    assert!(number(&line["first_token_ms"]) >= 40.0, "{line}");
    assert_eq!(items(&line["chunks_ms"]).len(), 2);
    assert_eq!([&line["input_tokens"], &line["output_tokens"]], [31, 5]);
    assert_eq!([&report["run"]["output_tokens"], &report["run"]["chunks"]], [15, 6]);
    assert_stage(&report, "prefill", "prefill", 25.0);
    assert_stage(&report, "decode", "decode", 0.001);
    assert!(server.requests().iter().all(|it| it.connection == request.connection));
}

#[test]
fn vllm_gets_priorities_and_gives_its_queue_time_without_a_stream() {
    let server = Server::start(&[models("vllm", &["a", "b"])], |_, replier| {
        sleep(20);
        let times =
            json!({"queue_time_ms": 9, "time_to_first_token_ms": 4, "generation_time_ms": 6});
        replier.json(json!({"choices": [{"text": "hi"}], "metrics": times}));
    });
    let url = server.at("/v1/completions");
    assert_contains(&Out::new().run(&url, FEW, &[]).error(), "Choose one with --model: a, b");

    let flags = "--concurrency 4 --requests 20 --model b --no-stream --priority now=1,later=1";
    let extra = r#"{"max_tokens": null, "max_completion_tokens": "{{output_tokens}}"}"#;
    let (report, out) = load_with(&url, flags, &["--extra", extra]);
    let mut levels = std::collections::BTreeSet::new();
    for request in server.requests() {
        let body = request.json();
        levels.insert(format!("{}={}", request.header("x-priority").unwrap(), body["priority"]));
        assert_eq!((&body["stream"], &body["model"]), (&false.into(), &"b".into()));
        assert_eq!((body.get("max_tokens"), &body["max_completion_tokens"]), (None, &16.into()));
    }
    assert_eq!(Vec::from_iter(levels), ["later=1", "now=0"]);
    assert_eq!(report["run"]["ttft_ms"], Value::Null);
    assert_stage(&report, "queue", "queue", 9.0);
    assert_eq!(items(&analyze(&[&out.path, "--by", "priority"])["groups"]).len(), 2);
}

#[test]
fn a_server_with_no_list_of_models_gets_only_the_standard_members() {
    let server = Server::answering(|_, replier| replier.json(r#"{"usage":{"prompt_tokens":9}}"#));
    let (report, _) = load(&server.at("/v1/embeddings"), &format!("{FEW} --priority now"));
    let body = server.requests()[0].json();
    assert_eq!((body.as_object().unwrap().len(), words(&body["input"])), (1, 7));
    assert_eq!(report["run"]["input_tokens"], 27);

    let (report, _) = load(&server.url, &format!("{FEW} --protocol chat"));
    assert_eq!(report["run"]["url"], server.at("/v1/chat/completions"));
    assert_eq!(server.requests()[3].json().get("ignore_eos"), None);
}

#[test]
fn ollama_is_spoken_to_in_its_own_protocol_which_has_timings() {
    let tags = ("/api/tags", json!({"models": [{"name": "smol:latest", "digest": "0f"}]}));
    let server = Server::start(&[models("library", &["smol:latest"]), tags], |_, replier| {
        let last = json!({"done": true, "load_duration": 7e6, "prompt_eval_duration": 11e6,
            "eval_duration": 1e3, "prompt_eval_count": 17, "eval_count": 5});
        let first = json!({"message": {"content": "a"}});
        replier.stream(
            "application/x-ndjson",
            &[(30, format!("{first}\n")), (0, format!("{last}\n"))],
        );
    });
    let (report, _) = load(&server.url, FEW);
    let request = &server.requests()[0];
    assert_eq!(
        (request.path(), &request.json()["options"]["num_predict"]),
        ("/api/chat", &5.into())
    );
    assert_eq!([&report["run"]["input_tokens"], &report["run"]["output_tokens"]], [51, 15]);
    assert_stage(&report, "model load", "other", 7.0);
    assert_stage(&report, "prefill", "prefill", 11.0);
    for (path, key) in [("/api/generate", "prompt"), ("/api/embed", "input")] {
        load(&server.at(path), FEW);
        assert_eq!(words(&server.requests().last().unwrap().json()[key]), 7);
    }
}

#[test]
fn sglang_is_not_taken_for_ollama_and_openais_models_get_their_own_limit() {
    let tags = ("/api/tags", json!({"models": [{"name": "m", "digest": "sha256:sglang00"}]}));
    for (routes, limit) in [
        (vec![models("sglang", &["m"]), tags], "max_tokens"),
        (vec![models("system", &["gpt-5"])], "max_completion_tokens"),
        (vec![models("library", &["gpt-oss"])], "max_tokens"),
    ] {
        let server = Server::start(&routes, |_, replier| replier.json("{}"));
        load(&server.url, &format!("{FEW} --no-stream"));
        let request = &server.requests()[0];
        assert_eq!((request.path(), &request.json()[limit]), ("/v1/chat/completions", &5.into()));
        assert_eq!(request.json().to_string().matches("max_").count(), 1);
    }
}

#[test]
fn tei_and_tgi_give_their_stages_in_headers() {
    let info = ("/info", json!({"model_type": {"embedding": {"pooling": "mean"}}}));
    let server = Server::start(&[info], |request, replier| {
        sleep(20);
        let first = if request.path() == "/embed" { "tokenization" } else { "validation" };
        let times = format!("x-{first}-time: 1\r\nx-queue-time: 5\r\nx-inference-time: 12");
        replier.whole(&format!("200 OK\r\n{times}\r\nx-compute-tokens: 9"), "[[0.5]]");
    });
    for (url, protocol) in [(server.url.clone(), "tei"), (server.at("/generate"), "tgi")] {
        let (report, _) = load(&url, FEW);
        assert_eq!(
            (&report["run"]["protocol"], &report["run"]["input_tokens"]),
            (&protocol.into(), &27.into())
        );
        assert_eq!(words(&server.requests().last().unwrap().json()["inputs"]), 7);
        assert_stage(&report, "tokenize", "tokenize", 1.0);
        assert_stage(&report, "queue", "queue", 5.0);
        assert_stage(&report, "inference", "compute", 12.0);
    }
}

#[test]
fn a_body_of_ones_own_is_not_taken_for_tgis_by_its_route() {
    let server = Server::answering(|_, replier| replier.events(&[(0, json!({"word": "a"}))]));
    let run = load_with(&server.at("/generate"), FEW, &["--body", "{}"]).0["run"].take();
    assert_eq!(run["protocol"], "http");
    assert_eq!([&run["requests"]["ok"], &run["chunks"]], [3, 3]);
}

#[test]
fn server_timing_becomes_stages_less_its_total() {
    let server = Server::answering(|request, replier| {
        sleep(20);
        let timing = match request.path() {
            "/total" => "total;dur=19, queue;dur=4, model;dur=15",
            _ => "queue;dur=90000, model;dur=90000, other;dur=90000",
        };
        replier.whole(&format!("200 OK\r\nserver-timing: {timing}"), "");
    });
    let (report, _) = load(&server.at("/total"), FEW);
    assert!(server.requests()[0].head.starts_with("GET /total HTTP/1.1\r\n"));
    assert_stage(&report, "model", "compute", 15.0);
    assert!(!names(stages(&report)).contains(&"total"));
    let (report, _) = load(&server.at("/impossible"), FEW);
    assert_eq!(repairs(&report["diagnosis"]), ["bad_value=3"]);
    assert!(!names(stages(&report)).contains(&"model"));
}

fn kserve(extensions: &[&str]) -> Server {
    let input = |name, datatype, shape| json!({"name": name, "datatype": datatype, "shape": shape});
    let inputs = [
        input("ids", "INT64", vec![-1, -1]),
        input("image", "FP16", vec![-1, 3, 2]),
        input("text", "BYTES", vec![-1, 1]),
        input("mask", "BOOL", vec![-1, -1]),
    ];
    let config = json!({"max_batch_size": 8, "input": [{"name": "mask", "optional": true}]});
    let index =
        json!([{"name": "old", "state": "UNAVAILABLE"}, {"name": "bert", "state": "READY"}]);
    let pages = [
        ("/v2", json!({"extensions": extensions})),
        ("/v2/repository/index", index),
        ("/v2/models/bert", json!({"inputs": inputs})),
        ("/v2/models/bert/config", config),
    ];
    Server::start(&pages, |_, replier| replier.json("{}"))
}

#[test]
fn kserve_inputs_are_made_from_the_models_metadata() {
    let server = kserve(&["binary_tensor_data"]);
    let (_, out) = load(&server.url, &format!("{FEW} --priority now"));
    let request = &server.requests()[0];
    let body = request.json();
    assert_eq!(request.path(), "/v2/models/bert/infer");
    assert_eq!((&body["id"], &body["parameters"]["priority"]), (&out.lines()[0]["id"], &1.into()));
    assert_eq!(names(&body["inputs"]), ["ids", "image", "text"]);
    let shapes: Value = items(&body["inputs"]).iter().map(|it| it["shape"].clone()).collect();
    assert_eq!(shapes, json!([[1, 7], [1, 3, 2], [1, 1]]));
    let json_len = request.header("inference-header-content-length").unwrap().parse().unwrap();
    let (ids, rest) = request.body.split_at(json_len).1.split_at(7 * 8);
    assert_eq!(ids, 1i64.to_le_bytes().repeat(7));
    let (len, text) = rest[6 * 2..].split_at(4);
    assert_eq!(len, (text.len() as u32).to_le_bytes());
    assert_eq!(body["inputs"][2]["parameters"]["binary_data_size"], text.len() + 4);

    let server = kserve(&[]);
    load(&server.at("/v2/models/bert"), &format!("{FEW} --shape mask=2,2"));
    let inputs = server.requests()[0].json()["inputs"].take();
    assert_eq!(named(&inputs, "mask")["data"], json!([true, true, true, true]));
    assert_eq!(words(&named(&inputs, "text")["data"][0]), 7);
    let refusal = |flags: &str| Out::new().run(&server.url, &format!("{FEW} {flags}"), &[]).error();
    assert_contains(&refusal("--shape nose=1"), "no input nose. Give --shape one of ids, image");
    assert_contains(&refusal("--model old"), "did not give the metadata of the model old");
}

#[test]
fn templates_are_filled_in_and_lines_are_sent_as_they_are() {
    let server = Server::answering(|_, replier| replier.json("{}"));
    let template = r#"{"q":{"t":"{{ text }}","n":{{n}}},"k":{{output_tokens}},"id":"{{id}}"}"#;
    let lines = "\u{feff}{\"a\": \"{{text}}\"}\r\n\r\n[2]\r\n";
    let files = Folder::with(&[("lines", lines.as_bytes()), ("bad", b"{}\n{\"a\":\n")]);
    let (_, out) = load_with(&server.at("/score"), FEW, &["--body", template, "--method", "put"]);
    let (request, line) = (&server.requests()[2], &out.lines()[2]);
    let body = request.json();
    assert!(request.head.starts_with("PUT /score "));
    assert_eq!((words(&body["q"]["t"]), &body["id"]), (7, &line["id"]));
    assert_eq!([&body["q"]["n"], &body["k"]], [2, 5]);

    load_with(&server.at("/score"), FEW, &["--bodies", &files.path("lines")]);
    let bodies =
        server.requests().into_iter().skip(3).map(|it| String::from_utf8(it.body).unwrap());
    assert_eq!(Vec::from_iter(bodies), ["{\"a\": \"{{text}}\"}", "[2]", "{\"a\": \"{{text}}\"}"]);

    let refusal = |more: &[&str]| Out::new().run(&server.url, FEW, more).error();
    assert_contains(&refusal(&["--bodies", &files.path("bad")]), "bad: line 2, column 5");
    assert_contains(&refusal(&["--body", "{{promt}}"]), "unknown placeholder {{promt}}");
    assert_contains(&refusal(&["--model", "m"]), "Name it with --protocol");
}

#[test]
fn a_seed_gives_the_same_arrivals_and_bodies_on_any_number_of_threads() {
    let run = |flags: &str| {
        let server = Server::answering(|_, replier| replier.json("{}"));
        let mix = "--rate 400 --requests 100 --input-tokens 12=80%,140-250=20% --priority a=1,b=3";
        let (_, out) = load(&server.at("/v1/embeddings"), &format!("{mix} {flags}"));
        let (requests, lines) = (server.requests(), out.lines());
        let sent = |line: &Value| {
            let it = requests.iter().find(|it| it.header("x-request-id") == line["id"].as_str());
            assert_eq!(words(&it.unwrap().json()["input"]), line["asked_input_tokens"]);
            (it.unwrap().json(), line["priority"].clone())
        };
        (out.offsets(), lines.iter().map(sent).collect::<Vec<_>>(), lines[0]["id"].clone())
    };
    let [first, again, other] = ["--seed 5", "--seed 5 --threads 3", "--seed 6"].map(run);
    assert!((&first.0, &first.1) == (&again.0, &again.1) && first.2 != again.2);
    assert!(first.0 != other.0 && first.1[0].0 != other.1[0].0);
    let [first, again] = ["", ""].map(run);
    assert_eq!(first.0, again.0);
    for ((body, class), (new_body, new_class)) in first.1.iter().zip(&again.1) {
        assert!(body != new_body && class == new_class);
        assert_eq!(words(&body["input"]), words(&new_body["input"]));
    }
}

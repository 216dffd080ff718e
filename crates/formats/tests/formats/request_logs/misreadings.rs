//! Tables whose names alone would be read wrongly.

use tailsight_formats::Stamp;
use tailsight_model::Status;

use super::*;

/// Milliseconds that vary by up to `range`, and differently for each `salt`.
fn noise(nth: usize, salt: usize, range: usize) -> usize {
    (nth * 7919 + salt * 104_729).pow(2) / 1013 % range
}

fn table(header: &str, n_rows: usize, row: impl FnMut(usize) -> String) -> String {
    format!("{header}\n{}\n", Vec::from_iter((0..n_rows).map(row)).join("\n"))
}

#[test]
fn a_clock_is_no_duration() {
    let log =
        check("msec,total_ms\n1773480000.25,5\n1773480001.25,7\n", &["request 5", "request 7"]);
    assert_eq!(log.spans.start[0], 1_773_480_000_250_000_000);
    check("latency_ns\n1500000000\n1500000001\n", &["request 1500", "request 1500.000001"]);

    let row = |nth| format!("{},{}", nth * 2, 20 + noise(nth, 1, 9));
    let since_launch = read(table("elapsed_s,latency_ms", 25, row));
    assert_eq!(since_launch.spans.start[24], 48_000_000_000);
    assert!(since_launch.spans.duration(24) < 30_000_000);

    let sorted = read(table("latency_ms,queue_ms", 25, |nth| format!("{},1", 20 + nth * nth)));
    assert_eq!(requests(&sorted)[24], "request 596: queue 0+1");
}

#[test]
fn a_stated_start_and_end_outrank_other_dates() {
    let times = "2026-03-14T10:00:00.1Z,2026-03-14T10:00:00.3Z";
    let header = "startTime,endTime,createdAt";
    check(format!("{header}\n{times},2026-03-14T10:00:05Z\n"), &["request 200"]);
    check(format!("{header}\n{times},2026-03-14T10:00:00.2Z\n"), &["request 200"]);
    let a_day_before = format!("{header}\n{times},2026-03-13T10:00:00Z\n");
    check_with_problems(a_day_before, &["request 200"], &["`createdAt` lies long before"]);
    check(
        format!(
            "context.trace_id,context.span_id,parent_id,name,{header}\n\
                 a1,b1,,agent,{times},2026-03-14T10:00:00Z\na1,b2,b1,llm,{times},2026-03-14T10:00:00Z\n"
        ),
        &["agent 200: llm 0+200"],
    );
}

#[test]
fn rows_are_found_inside_an_object_and_ids_inside_rows() {
    let row = |id, parent, ms| {
        format!(
            r#"{{"context": {{"trace_id": "a1", "span_id": "{id}"}}, "parent_id": {parent}, "name": "{id}]", "start_ms": 5, "duration_ms": {ms}}}"#
        )
    };
    let rows = format!("[{},\n{}]", row("b1", "null", 9), row("b2", "\"b1\"", 4));
    for page in [
        format!(
            r#"{{"note": "[\"", "tags": [{{"a": 1}}], "spans": {rows}, "meta": {{"took_ms": 3}}}}"#
        ),
        format!(r#"{{"result": {{"rows": {rows}}}}}"#),
    ] {
        check(page, &["b1] 9: b2] 0+4"]);
    }
    check_refused(
        r#"{"runs": [{"name": "a", "duration_s": 30}, {"name": "b", "duration_s": 60}]}"#,
        "not in a format",
    );
}

#[test]
fn a_total_a_status_and_a_path_are_found_under_nested_keys() {
    let row = r#"{"ts": 1773480000281, "req": {"url": "/a"}, "res": {"statusCode": 500}, "timing": {"total_ms": 9, "db_ms": 2, "model_ms": 6}}"#;
    let later = row.replace("281", "381");
    let log = check(format!("{row}\n{later}\n"), &["/a 9: db 0+2, model 2+6"; 2]);
    assert_eq!(log.spans.status[0], Status::Failed);

    let hit = r#"{"_id": "a", "_source": {"@timestamp": "2026-03-14T10:00:00Z", "event": {"duration": 5000000}}}"#;
    let reply = format!(r#"{{"took": 5, "hits": {{"total": 2, "hits": [{hit}, {hit}]}}}}"#);
    check_refused(&reply, "the unit of `event.duration`");
    assert_eq!(requests(&read_in(reply, Some(Unit::Nanoseconds)).unwrap()), ["request 5"; 2]);
}

#[test]
fn a_programs_other_messages_are_no_faults() {
    let pair = |nth| {
        format!(
            "{{\"reqId\": {nth}, \"msg\": \"incoming\"}}\n{{\"reqId\": {nth}, \"took_ms\": 7}}\n"
        )
    };
    let log = check_with_problems(
        String::from_iter((0..5).map(pair)),
        &["request 7"; 5],
        &["other messages"],
    );
    assert_eq!(log.log.repairs.iter().count(), 0);
}

#[test]
fn a_list_of_attempts_is_their_sum() {
    check(
        "total_s,upstream_s\n0.02,0.019\n0.54,\"0.52, 0.016\"\n",
        &["request 20: upstream 0+19", "request 540: upstream 0+536"],
    );
}

#[test]
fn a_failure_that_was_never_timed_is_in_no_percentile() {
    let untimed = "/a (failed, not timed) 0";
    let log = check(
        "path,total_ms,status\n/a,9,200\n/a,0,429\n/a,,500\n/a,-1,500\n/a,7,500\n",
        &["/a 9", untimed, untimed, untimed, "/a 7"],
    );
    assert_eq!(log.spans.status[1], Status::Rejected);
    check("path,total_ms,status\n/a,0,200\n/a,0,429\n", &["/a 0"; 2]);
}

#[test]
fn timings_that_are_not_used_are_named() {
    let line = r#"{"e2e_ms": 90, "ttft": 5, "engine": {"gpu_ms": 70, "n_steps": 4}}"#;
    check_with_problems(
        format!("{line}\n{line}\n"),
        &["request 90"; 2],
        &["`ttft`, `engine.gpu_ms`"],
    );
}

#[test]
fn a_total_is_no_stage_even_where_there_is_room_for_it() {
    let parts = |nth| (noise(nth, 1, 40), 20 + noise(nth, 2, 30));
    let row = |nth, client: &str| {
        let (queue, model) = parts(nth);
        let server = queue + model + 3 + noise(nth, 3, 2);
        let client = client.replace('N', &(server + 400 + noise(nth, 4, 9)).to_string());
        format!("{queue},{model},{server}{client}")
    };
    let log = read(table("queue_ms,model_ms,handler_ms,total_ms", 25, |nth| row(nth, ",N")));
    assert!(!requests(&log)[0].contains("handler") && problems(&log)[0].contains("`handler_ms`"));

    let log = read(table("queue_ms,model_ms,handler_ms", 25, |nth| row(nth, "")));
    let (queue, model) = parts(0);
    assert_eq!(log.spans.duration(0) / 1_000_000, (queue + model + 3 + noise(0, 3, 2)) as i64);

    // Two stages that grow with one input.
    let alike = |nth| {
        format!("{0},{1},{2}", 50 + 9 * nth % 200, 53 + 9 * nth % 200, 105 + 2 * (9 * nth % 200))
    };
    assert!(problems(&read(table("encode_ms,decode_ms,total_ms", 25, alike))).is_empty());
}

#[test]
fn a_timestamp_is_a_start_or_an_end_as_the_timeline_shows() {
    // One worker, and one job in twenty is long.
    let (mut arrival, mut free) = (1_773_480_000_000, 0);
    let jobs = Vec::from_iter((0..300).map(|nth| {
        arrival += 1 + noise(nth, 1, 90);
        let (start, work) =
            (free.max(arrival), if nth % 20 == 7 { 200 } else { 20 + noise(nth, 2, 10) });
        free = start + work;
        [arrival, start, free]
    }));
    for stamp in [0, 2] {
        let with_stages = table("timestamp,queue_ms,model_ms", 300, |nth| {
            let [arrival, start, end] = jobs[nth];
            format!("{},{},{}", jobs[nth][stamp], start - arrival, end - start)
        });
        let totals = table("timestamp,total_ms", 300, |nth| {
            format!("{},{}", jobs[nth][stamp], jobs[nth][2] - jobs[nth][0])
        });
        for log in [with_stages, totals].map(read) {
            assert_eq!(
                (log.spans.start[0] / 1_000_000, problems(&log)),
                (jobs[0][0] as i64, vec![])
            );
        }
    }
}

#[test]
fn where_both_fit_the_flag_is_named_and_decides() {
    let log = table("timestamp,total_ms", 40, |nth| {
        format!("{},{}", 1_773_480_000_001 + nth * 1000, 50 + nth % 7)
    });
    let ambiguous = read(&log);
    assert!(problems(&ambiguous)[0].contains("--stamp start or end"));
    assert_eq!(ambiguous.spans.end[0], 1_773_480_000_001_000_000);
    for (stamp, start) in [(Stamp::Start, 1_773_480_000_001), (Stamp::End, 1_773_479_999_951)] {
        let options = ReadOptions { stamp: Some(stamp), ..ReadOptions::default() };
        let log = load_bytes(&[("log", log.as_bytes())], &options).unwrap();
        assert_eq!((log.spans.start[0] / 1_000_000, problems(&log)), (start, vec![]));
    }
}

#[test]
fn text_that_is_no_table_is_not_taken_for_one() {
    let prose = "loaded a shard\n".repeat(9);
    for text in [
        format!("vocabulary: a, latency, time\n{prose}2, 3, 6\n{prose}"),
        "2026-03-14 09:20:00 metrics are on, latency\n7,8\n".to_owned(),
    ] {
        check_refused(text, "not in a format");
    }
}

#[test]
fn a_refusal_shows_the_first_line_without_its_secrets() {
    let refusal = |text: &str| read_in(text, None).map(|_| ()).unwrap_err();
    assert!(
        refusal("\n== served /a in 5 ms\n")
            .contains("It begins `== served /a in 5 ms`. For a text log")
    );
    for line in [
        "password=hunter2 user=bob",
        "password: hunter2 and more",
        "GET https://bob:hunter2@host/a ok",
        "GET /a?key=hunter2 ok",
        "Authorization: Bearer hunter2",
        "serve --api-key hunter2 --port 80",
        "token:hunter2",
        r#"{"prompt": "hunter2", "n": 1}"#,
        "mail from hunter2@example.com",
        "using hf_hunter2abcdefghijklmnop now",
    ] {
        let refusal = refusal(line);
        assert!(refusal.contains("It begins") && !refusal.contains("hunter2"), "{refusal}");
    }
    assert!(refusal("t0,t1\n1.5,1.7\n").contains("a request log as a table"));
    let summary = "Type,Name,Request Count,Failure Count,Median Response Time\nGET,/a,5,0,12\n";
    assert!(refusal(summary).contains("from Locust"));
}

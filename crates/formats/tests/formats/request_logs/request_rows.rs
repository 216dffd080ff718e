//! One row for each request.

use tailsight_model::{Clock, Origin, SpanId, SpanKind, Status, TraceId};

use super::*;

#[test]
fn stages_lie_end_to_end_and_leave_the_rest_as_a_gap() {
    let log = check(
        "request_id,timestamp,endpoint,tokenize_ms,queue_ms,forward_ms,total_ms,input_tokens,host,service,status
         a,2026-03-14T10:00:00.120Z,/embed?key=1,0.5,12,30,45,17,gpu-1,api,200
         b,2026-03-14T10:00:01.250Z,/rank,0.5,,28,29,21,gpu-2,api,200",
        &["/embed 45: tokenize 0+0.5, queue 0.5+12, forward 12.5+30", "/rank 29: tokenize 0+0.5, forward 0.5+28"],
    );
    assert_eq!(
        attributes(&log, 4),
        "request.id=b endpoint=/rank gen_ai.usage.input_tokens=21 host.name=gpu-2 http.response.status_code=200"
    );
    let resource = log.resource_of(0);
    assert_eq!(
        [resource.service, resource.instance].map(|sym| log.strings.get(sym)),
        ["api", "gpu-1"]
    );
    assert_eq!((log.spans.start[0], resource.clock), (1_773_482_400_120_000_000, Clock::Wall));
    assert_eq!((log.spans.kind[0], log.log.spans_read), (SpanKind::Server, 7));
    assert_eq!(
        log.spans.role(1).map(|role| (role.kind, role.origin)),
        Some((None, Origin::Derived))
    );
}

#[test]
fn sorted_columns_are_put_in_the_order_of_a_request() {
    check_with_problems(
        "forward_ms,postprocess_ms,queue_ms,tokenize_ms\n20,1,5,2\n",
        &["request 28: tokenize 0+2, queue 2+5, forward 7+20, postprocess 27+1"],
        &["taken to run as `tokenize_ms`, `queue_ms`, `forward_ms`, `postprocess_ms`"],
    );
    check("forward_ms,output_queue_ms\n20,5\n", &["request 25: forward 0+20, output_queue 20+5"]);
}

#[test]
fn without_a_total_or_a_clock_the_stages_add_up_and_the_rows_keep_their_order() {
    let log = check(
        "Queue Wait (ms),forwardMs\n1,20\n1,20\n",
        &["request 21: queue_wait 0+1, forward 1+20"; 2],
    );
    assert_eq!((log.resource_of(0).clock, log.spans.start[3]), (Clock::Absent, 21_000_000));
    assert_eq!(log.spans.trace_ids().len(), 2);
}

#[test]
fn milestones_means_settings_and_counts_are_no_stages() {
    let log = check(
        "queue_ms,ttft_s,ttfb_ms,headers_ms,itl_ms,ms_per_token,timeout_ms,send_lag_us,max_wait_ms,\
         cpu_time_ms,audio_seconds,queue_depth,total_tokens,score,cold_start_ms,e2e_ms
         5,0.25,240,230,20,21,30000,5,10,90,4,3,60,0.9,100,900",
        &["request 900: queue 0+5, cold_start 5+100"],
    );
    assert!(attributes(&log, 0).starts_with("tailsight.ttft_ms=250 ttfb_ms=240 headers_ms=230"));
    check("id,ttft_ms,decode_ms\n1,200,700\n", &["request 900: ttft 0+200, decode 200+700"]);
    let two_totals = "id,client_latency_ms,server_latency_ms\n1,20,15\n";
    check_with_problems(two_totals, &["request 20"], &["`server_latency_ms` may overlap"]);
}

#[test]
fn rounding_is_absorbed_but_overlap_is_reported() {
    check("queue_ms,forward_ms,total_ms\n5,5,9\n", &["request 9: queue 0+4.5, forward 4.5+4.5"]);
    check_with_problems(
        "user_ms,item_ms,total_ms\n10,30,31\n25,12,26\n",
        &["request 31", "request 26"],
        &["`user_ms`, `item_ms` add up to more than the request"],
    );
    check_with_problems(
        "a_ms,b_ms,total_ms\n1,2,4\n40,45,50\n1,3,4\n",
        &["request 4: a 0+1, b 1+2", "request 50", "request 4: a 0+1, b 1+3"],
        &["line 3: the stages add up to more"],
    );
}

#[test]
fn a_subtotal_is_not_counted_twice() {
    check_with_problems(
        "queue_ms,prefill_ms,decode_ms,model_ms,total_ms\n3,10,50,61,65\n90,20,70,91,182\n",
        &[
            "request 65: queue 0+3, prefill 3+10, decode 13+50",
            "request 182: queue 0+90, prefill 90+20, decode 110+70",
        ],
        &["`model_ms` is the sum"],
    );
    check_with_problems(
        "queue_ms,forward_ms,all_ms\n3,50,53\n9,70,79\n20,61,81\n",
        &[
            "request 53: queue 0+3, forward 3+50",
            "request 79: queue 0+9, forward 9+70",
            "request 81: queue 0+20, forward 20+61",
        ],
        &["`all_ms` is the sum"],
    );
}

#[test]
fn pairs_of_instants_keep_their_place() {
    let log = check(
        "id,forward_start_ms,forward_end_ms,queue_start_ms,queue_end_ms
         1,1012,1040,1000,1010
         2,2000,2030,,",
        &["request 40: queue 0+10, forward 12+28", "request 30: forward 0+30"],
    );
    let resource = log.resource_of(0);
    assert_eq!((resource.clock, log.strings.get(resource.instance)), (Clock::Monotonic, "log"));
}

#[test]
fn a_series_on_its_own_clock_is_dated_by_the_wall_clock_and_never_subtracted_from_it() {
    let log = check_with_problems(
        "request_id,arrival_time,queued_ts,scheduled_ts,first_token_ts,last_token_ts
         a,1777000000.5,500.0,500.25,500.5,502.0
         b,1777000010.5,510.0,511.0,511.5,512.0
         c,1777000020.5,520.0,521.0,521.5,",
        &[
            "request 2000: queue 0+250, prefill 250+250, decode 500+1500",
            "request 2000: queue 0+1000, prefill 1000+500, decode 1500+500",
        ],
        &["measured from `queued_ts` to `last_token_ts`", "line 4: `last_token_ts` has no value"],
    );
    assert_eq!(log.spans.start[0], 1_777_000_000_500_000_000);
    assert_eq!(attributes(&log, 0), "tailsight.ttft_ms=500 request.id=a");
}

#[test]
fn an_instant_that_only_slow_requests_have_keeps_its_place() {
    check(
        "start_ms,first_token_at_ms,end_ms\n100,,105\n200,,204\n300,,306\n400,450,500\n",
        &[
            "request 5",
            "request 4",
            "request 6",
            "request 100: start_to_first_token 0+50, decode 50+50",
        ],
    );
}

#[test]
fn instants_are_never_summed_as_durations() {
    check(
        "arrival_s,scheduled_s,first_token_s,finished_s\n10,10.5,11,13\n",
        &["request 3000: queue 0+500, prefill 500+500, decode 1000+2000"],
    );
    check_refused("id,a_ms,b_ms,c_ms\n1,900,905,920\n2,950,951,980\n3,990,999,1010\n", "instants");
}

#[test]
fn whole_seconds_do_not_measure_short_requests() {
    check_with_problems(
        "start,end,queue_ms,forward_ms\n1777000000,1777000000,5,30\n1777000003,1777000004,7,31\n",
        &["request 35: queue 0+5, forward 5+30", "request 38: queue 0+7, forward 7+31"],
        &["whole seconds"],
    );
    check_refused("id,start_ns,end_ns\n1,1.777E+18,1.777E+18\n", "too coarse");
}

#[test]
fn statuses_and_errors_mark_failures() {
    use Status::*;
    let statuses = |log: &str| read(log).spans.status;
    assert_eq!(
        statuses("total_ms,status\n1,200\n1,404\n1,429\n1,503\n1,504\n1,0\n"),
        [Ok, Failed, Rejected, Rejected, TimedOut, Failed]
    );
    assert_eq!(
        statuses("total_ms,status\n1,OK\n1,connection_error\n1,DEADLINE_EXCEEDED\n1,done\n"),
        [Ok, Failed, TimedOut, Ok]
    );
    assert_eq!(
        statuses("total_ms,error\n1,\n1,False\n1,None\n1,boom\n1,read timed out\n"),
        [Ok, Ok, Ok, Failed, TimedOut]
    );
    check_with_problems(
        "total_ms,status\n1,0\n2,1\n",
        &["request 1", "request 2"],
        &["not HTTP's"],
    );
}

#[test]
fn only_an_exact_repeat_shares_its_ids_and_times() {
    let log = read("request_id,total_ms\na,5\na,6\nb,7\nc,8\na,5\n");
    let identity = |span: usize| (log.spans.trace[span], log.spans.id[span], log.spans.start[span]);
    assert_eq!(identity(0), identity(4));
    assert_eq!(log.spans.trace_ids().len(), 4);

    let n_traces = |logs: &[&str]| {
        let inputs: Vec<_> = logs.iter().map(|log| ("log", log.as_bytes())).collect();
        load_bytes(&inputs, &ReadOptions::default()).unwrap().spans.trace_ids().len()
    };
    assert_eq!(n_traces(&["request_id,total_ms\na,5\n"; 2]), 2);
    assert_eq!(n_traces(&["ts,total_ms\n1777000000.25,5\n1777000000.25,5\n"]), 1);
    assert_eq!(n_traces(&["ts,total_ms\n1777000000,5\n1777000000,5\n"]), 2);
}

#[test]
fn a_client_log_keeps_the_ids_that_it_sent() {
    let log = check("id,trace_id,parent_span_id,path,e2e_ms\nr0,abc1,0f,/chat,9\n", &["/chat 9"]);
    assert_eq!((log.spans.trace_id(0), log.spans.id[0]), (TraceId(0xabc1), SpanId(15)));
}

#[test]
fn an_audio_rate_is_no_sampling_weight() {
    assert_eq!(attributes(&read("total_ms,sample_rate\n5,10\n"), 0), "sampleRate=10");
    let audio = read("total_ms,sample_rate\n5,16000\n");
    assert_eq!(attributes(&audio, 0), "sample_rate=16000");
}

//! One row for each span.

use tailsight_model::{SpanKind, Status};

use super::*;

#[test]
fn parents_link_spans_and_pods_name_services() {
    let log = check(
        "TraceID,SpanID,ParentID,PodName,OperationName,StartTimeUnixNano,EndTimeUnixNano,Duration
         a1,02,01,cart-api-579b9bff58-t2dbm,Get,1777000000002000001,1777000000005000501,3000
         a1,01,root,web-0,GET /,1777000000000000000,1777000000010000001,10000",
        &["GET / 10.000001: Get 2.000001+3.0005"],
    );
    let names = |span| {
        [log.resource_of(span).service, log.resource_of(span).instance]
            .map(|sym| log.strings.get(sym))
    };
    assert_eq!([names(0), names(1)], [["cart-api", "cart-api-579b9bff58-t2dbm"], ["web", "web-0"]]);
}

#[test]
fn spans_may_be_numbered_from_zero() {
    check(
        "trace_id,span_id,parent_id,name,start_ms,duration_ms\nt,0,,call,100,9\nt,1,0.0,db,102,4\n",
        &["call 9: db 2+4"],
    );
}

#[test]
fn clickhouse_exports_count_in_nanoseconds() {
    let log = check(
        "Timestamp,TraceId,SpanId,ParentSpanId,SpanName,SpanKind,ServiceName,ResourceAttributes,SpanAttributes,Duration,StatusCode
2026-03-14 10:00:00.000000000,a1,01,,predict,Server,api,\"{'host.name':'h1'}\",\"{'batch.size':'4','q':'x'}\",9000000,Error
2026-03-14 10:00:00.002000000,a1,02,01,forward,Internal,api,{},{},5000000,Unset",
        &["predict 9: forward 2+5"],
    );
    assert_eq!(attributes(&log, 0), "host.name=h1 batch.size=4 q=x StatusCode=Error");
    assert_eq!(log.strings.get(log.resource_of(0).instance), "h1");
    assert_eq!((log.spans.kind[0], log.spans.status[0]), (SpanKind::Server, Status::Failed));
}

#[test]
fn scattered_rows_get_a_root_that_covers_them() {
    let log = check(
        "request_id,endpoint,stage,start_ms,end_ms
         a,/embed,queue,100,110
         b,/embed,queue,105,140
         b,/embed,forward,140,160
         a,/embed,forward,112,140
         a,/embed,queue,90000,90001",
        &[
            "/embed 40: queue 0+10, forward 12+28",
            "/embed 1: queue 0+1",
            "/embed 55: queue 0+35, forward 35+20",
        ],
    );
    assert_eq!(attributes(&log, roots(&log)[0]), "request.id=a endpoint=/embed");
}

#[test]
fn the_row_that_contains_the_rest_is_the_root() {
    check(
        "request_id,name,start_ms,end_ms\na,queue,101,110\na,serve,100,150\nb,serve,200,203\n",
        &["serve 50: queue 1+9", "serve 3"],
    );
}

#[test]
fn durations_alone_lie_end_to_end_under_their_total() {
    check(
        "stage,request_id,duration_ms\nqueue,a,2\nforward,a,20\ntotal,a,25\nqueue,b,1\nforward,b,9\n\
         queue,a,3\ntotal,a,4\n",
        &[
            "total 25: queue 0+2, forward 2+20",
            "total 4: queue 0+3",
            "request 10: queue 0+1, forward 1+9",
        ],
    );
    check(
        "request_id,stage,ms\na,tokenize,5\na,queue,20\na,forward,26\n",
        &["request 51: tokenize 0+5, queue 5+20, forward 25+26"],
    );
    check_with_problems(
        "request_id,stage,duration_ms\na,user,20\na,item,22\na,total,23\n",
        &["total 23"],
        &["request \"a\": the stages add up to more"],
    );
}

#[test]
fn a_plain_timestamp_may_be_the_start_the_end_or_that_of_the_request() {
    for times in [["0.100", "0.110"], ["0.110", "0.140"], ["0.100", "0.100"], ["0", "0"]] {
        let [first, second] = times;
        check(
            format!(
                "request_id,stage,timestamp,duration_ms\na,queue,177700000{first},10\n\
                 a,forward,177700000{second},30\n"
            ),
            &["request 40: queue 0+10, forward 10+30"],
        );
    }
}

#[test]
fn rows_that_may_be_stages_are_not_taken_for_requests_in_silence() {
    check_refused("stage,duration_ms\nqueue,2\nforward,20\n", "Add a `request_id`");
    check_with_problems(
        "request_id,what,duration_ms\na,x,2\na,y,20\n",
        &["request 2", "request 20"],
        &["the ids in `request_id` repeat"],
    );
    check("request_id,stage,total_ms\na,prod,2\nb,canary,3\n", &["request 2", "request 3"]);
}

//! Spans of the `tracing` crate, alone and mixed with stages.

use serde_json::json;
use tailsight_instrument::current;
use tracing::field::Empty;
use tracing::{Instrument, debug_span, info_span};
use tracing_subscriber::layer::SubscriberExt;

use crate::support::*;

fn traced(probe: &Probe) -> tracing::subscriber::DefaultGuard {
    let subscriber = tracing_subscriber::registry().with(probe.tracer.tracing_layer());
    tracing::subscriber::set_default(subscriber)
}

#[test]
fn a_server_span_is_a_request_and_its_fields_are_tags() {
    let probe = Probe::new();
    let _default = traced(&probe);
    info_span!("start-up").in_scope(|| info_span!("load").in_scope(|| {}));
    let request = info_span!("http", otel.kind = "server", otel.name = %"POST /embed", traceparent = TRACEPARENT);
    request.in_scope(|| {
        let _verbose = debug_span!("internals").entered();
        let read = info_span!(
            "read",
            otel.kind = "client",
            prompt = "private",
            peer.service = "redis",
            keys = 40,
            cache.hit = Empty,
            otel.status_code = Empty
        );
        read.record("cache.hit", false).record("otel.status_code", "ERROR");
    });
    drop(request);

    let spans = probe.spans();
    assert_eq!(spans.paths(), ["POST /embed", "POST /embed > read"]);
    let read = spans.one("read");
    assert_eq!(json!(read.tags), json!({"peer.service": "redis", "keys": 40, "cache.hit": false}));
    assert_eq!((read.error(), &read.json["kind"]), (Some("error"), &json!(3)));
    assert_eq!(read.json["traceId"], TRACE_ID);
}

#[tokio::test]
async fn the_two_kinds_of_span_nest_in_each_other_and_across_tasks() {
    let probe = Probe::new();
    let _default = traced(&probe);
    let handle = async {
        let inner = async {
            tokio::task::yield_now().await;
            current().stage("own").time(|| drop(info_span!("innermost")));
        };
        tokio::spawn(inner.instrument(info_span!("task"))).await.unwrap();
        drop(info_span!(parent: None, "unrelated"));
    };
    probe.tracer.request("embed").run(handle).await;
    assert_eq!(
        probe.spans().paths(),
        ["embed", "embed > task", "embed > task > own", "embed > task > own > innermost"]
    );
}

#[test]
fn spans_may_be_left_out_of_order_and_name_their_parent() {
    let probe = Probe::new();
    let _default = traced(&probe);
    let request = info_span!("job", otel.kind = "consumer");
    let [first, second] =
        [info_span!(parent: &request, "first"), info_span!(parent: &request, "second")];
    let (first, second) = (first.entered(), second.entered());
    drop(first);
    current().stage("inner").end();
    drop((second, request));
    assert_eq!(probe.spans().paths()[3], "job > second > inner");
    assert_eq!(current().traceparent(), None);
}

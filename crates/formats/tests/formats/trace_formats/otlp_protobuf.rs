use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::json;

use super::otlp_json::sample_lines;
use super::otlp_messages::*;
use super::{EPOCH, SAMPLE_SPANS, check, lines, read, read_in_chunks, refusal, repairs, zstd};

fn text(key: &str, text: &str) -> KeyValue {
    KeyValue {
        key: key.into(),
        value: Some(AnyValue { text: Some(text.into()), ..AnyValue::default() }),
    }
}

fn request(service: &str, ip: &str, items: Vec<Vec<u8>>) -> Request {
    let resource = Resource { attributes: vec![text("service.name", service), text("ip", ip)] };
    let scopes = vec![Scope { items }];
    Request {
        resources: vec![ResourceItems { resource: Some(resource), scopes, schema_url: "s".into() }],
    }
}

fn sample_spans() -> [Span; 2] {
    let at = |micros: u64| EPOCH as u64 + micros * 1000;
    let span = |id: u64, name: &str, kind, start, end| Span {
        trace_id: 0xa1u128.to_be_bytes().into(),
        span_id: id.to_be_bytes().into(),
        name: name.into(),
        kind,
        start: at(start),
        end: at(end),
        flags: 0x101,
        ..Span::default()
    };
    let root = Span {
        trace_state: "ot=th:c".into(),
        attributes: vec![text("route", "/é")],
        ..span(1, "embed", 2, 0, 900)
    };
    let child = Span {
        parent_span_id: root.span_id.clone(),
        attributes: vec![text("peer.service", "gpu")],
        events: vec![Event { time: at(300), name: "retry".into() }],
        status: Some(Status { code: 2 }),
        ..span(2, "forward", 3, 100, 700)
    };
    [root, child]
}

fn sample_bodies() -> [Vec<u8>; 2] {
    let [root, child] = sample_spans().map(|span| vec![span.encode_to_vec()]);
    [request("api", "10.0.0.1", root), request("model", "10.0.0.2", child)]
        .map(|request| request.encode_to_vec())
}

fn prefixed(records: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let frame = |record: Vec<u8>| [&(record.len() as u32).to_be_bytes()[..], &record].concat();
    records.into_iter().flat_map(frame).collect()
}

fn tempo_reply(body: &[u8], status: i32) -> Vec<u8> {
    TempoReply { trace: Request::decode(body).ok(), metrics: vec![8, 1], status }.encode_to_vec()
}

#[test]
fn the_sample_reads_in_every_framing() {
    check(sample_bodies().concat(), &SAMPLE_SPANS, &[]);
    check(tempo_reply(&sample_bodies().concat(), 0), &SAMPLE_SPANS, &[]);
    check(prefixed([Vec::new()].into_iter().chain(sample_bodies())), &SAMPLE_SPANS, &[]);
    check(prefixed(sample_bodies().map(|body| zstd(&body))), &SAMPLE_SPANS, &[]);
    check(prefixed(sample_lines().map(|line| zstd(line.as_bytes()))), &SAMPLE_SPANS, &[]);
}

#[test]
fn a_partial_tempo_reply_is_reported() {
    check(tempo_reply(&sample_bodies().concat(), 1), &SAMPLE_SPANS, &[("cut_short", 1)]);
}

#[test]
fn metrics_and_logs_do_not_become_spans() {
    // The name and the description are as long as a span's two ids.
    let (name, description) = ("requests.latency".into(), "how long".into());
    let metric = Metric { name, description, sum: Some(Status { code: 1 }) };
    let log = LogRecord { time: 1, flags: 1, trace_id: vec![1; 16], span_id: vec![1; 8] };
    let other = [metric.encode_to_vec(), log.encode_to_vec()]
        .map(|item| request("other", "", vec![item]).encode_to_vec());
    assert!(refusal(other.concat()).contains("holds no spans"));
    let records = [other, sample_bodies()].concat();
    check(records.concat(), &SAMPLE_SPANS, &[]);
    check(prefixed(records), &SAMPLE_SPANS, &[]);
}

#[test]
fn a_torn_tail_keeps_the_spans_before_it() {
    let spans = sample_spans().map(|span| span.encode_to_vec());
    let body = request("api", "10.0.0.1", spans.into()).encode_to_vec();
    for file in [prefixed([body.clone()]), tempo_reply(&body, 0), body] {
        check(&file[..file.len() - 20], &SAMPLE_SPANS[..1], &[("cut_short", 1)]);
    }
}

#[test]
fn reading_goes_on_after_damage() {
    let [a, b] = sample_bodies();
    let junk = b"\xffnot protobuf at all".to_vec();
    let framed = |body: &[u8]| prefixed([zstd(body)]);
    for file in [
        [a.clone(), junk.clone(), b.clone()].concat(),
        [framed(&a), junk, framed(&b)].concat(),
        prefixed([zstd(&a), zstd(&b)[..30].to_vec(), zstd(&b)]),
        [a, request("s", "", vec![vec![0x0f]]).encode_to_vec(), b].concat(),
    ] {
        check(file, &SAMPLE_SPANS, &[("bad_record", 1)]);
    }
}

fn any_attribute() -> impl Strategy<Value = KeyValue> {
    let none = AnyValue::default;
    let value = prop_oneof![
        ".{0,8}|x{250,260}".prop_map(move |text| AnyValue { text: Some(text), ..none() }),
        any::<bool>().prop_map(move |truth| AnyValue { truth: Some(truth), ..none() }),
        any::<i64>().prop_map(move |int| AnyValue { int: Some(int), ..none() }),
        (-1e9..1e9).prop_map(move |double| AnyValue { double: Some(double), ..none() }),
        vec(any::<u8>(), 0..4).prop_map(move |bytes| AnyValue { bytes: Some(bytes), ..none() }),
    ];
    (".{0,6}", value).prop_map(|(key, value)| KeyValue { key, value: Some(value) })
}

fn any_span() -> impl Strategy<Value = Span> {
    let id = |len: usize| vec(any::<u8>(), len);
    let event = (0..5000u64, ".{0,4}").prop_map(|(time, name)| Event { time, name });
    let link = (id(16), id(8)).prop_map(|(trace_id, span_id)| Link { trace_id, span_id });
    let ids = (id(16), id(8), prop_oneof![id(0), id(8)]);
    let times = (prop_oneof![0..2u64, Just(EPOCH as u64)], 0..1u64 << 40);
    let details = (vec(any_attribute(), 0..4), vec(event, 0..3), vec(link, 0..3));
    (ids, times, details, ".{0,200}", 0..7, 0..3).prop_map(
        |((trace_id, span_id, parent_span_id), (start, length), details, name, kind, code)| Span {
            trace_id,
            span_id,
            parent_span_id,
            name,
            kind,
            start,
            end: start + length,
            attributes: details.0,
            events: details.1,
            links: details.2,
            status: Some(Status { code }),
            ..Span::default()
        },
    )
}

fn as_json(span: &Span) -> serde_json::Value {
    let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let attribute = |KeyValue { key, value }: &KeyValue| {
        let AnyValue { text, truth, int, double, .. } = value.clone().unwrap();
        let value = json!({"stringValue": text, "boolValue": truth, "intValue": int, "doubleValue": double});
        json!({"key": key, "value": value})
    };
    let event = |event: &Event| json!({"name": event.name, "timeUnixNano": event.time});
    let link = |link: &Link| json!({"traceId": hex(&link.trace_id), "spanId": hex(&link.span_id)});
    json!({
        "traceId": hex(&span.trace_id), "spanId": hex(&span.span_id),
        "parentSpanId": hex(&span.parent_span_id), "name": span.name, "kind": span.kind,
        "startTimeUnixNano": span.start, "endTimeUnixNano": span.end,
        "status": {"code": span.status.as_ref().unwrap().code},
        "attributes": span.attributes.iter().map(attribute).collect::<Vec<_>>(),
        "events": span.events.iter().map(event).collect::<Vec<_>>(),
        "links": span.links.iter().map(link).collect::<Vec<_>>(),
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn protobuf_reads_as_json_does(
        batches in vec(vec(any_span(), 1..4), 1..4),
        chunk_bytes in 1..2000usize,
    ) {
        let json: Vec<_> = batches.iter().flatten().map(as_json).collect();
        let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": "s"}}]});
        let json = json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": json}]}]});
        let expected = read(json.to_string().as_bytes()).unwrap();
        prop_assert_eq!(expected.log.spans_read as usize, batches.concat().len());

        let body = |spans: &Vec<Span>| {
            request("s", "", spans.iter().map(Span::encode_to_vec).collect()).encode_to_vec()
        };
        let bodies: Vec<_> = batches.iter().map(body).collect();
        for file in [bodies.concat(), tempo_reply(&bodies.concat(), 0), prefixed(bodies)] {
            let actual = read_in_chunks(&file, chunk_bytes).unwrap();
            prop_assert_eq!(lines(&actual), lines(&expected));
            prop_assert_eq!(repairs(&actual), repairs(&expected));
        }
    }

    #[test]
    fn damage_never_costs_the_records_before_it(
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
        is_prefixed: bool,
    ) {
        let [sound, mut spoiled] =
            sample_bodies().map(|body| if is_prefixed { prefixed([body]) } else { body });
        for (place, byte) in damage {
            *place.get_mut(&mut spoiled) = byte;
        }
        let recording = read(&[sound, spoiled].concat()).unwrap();
        prop_assert_eq!(&lines(&recording)[0], SAMPLE_SPANS[0]);
    }
}

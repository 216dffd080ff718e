//! OTLP's messages for prost, an encoder that shares no code with our reader.

/// Declares messages as `Name { tag field: Type = (prost's options) }`.
macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $type:ty = ($($options:tt)*),)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name { $(#[prost($($options)*, tag = $tag)] pub $field: $type,)* }
    )*};
}

messages! {
    TempoReply {
        "1" trace: Option<Request> = (message, optional),
        "2" metrics: Vec<u8> = (bytes = "vec"),
        "3" status: i32 = (int32),
    }
    Request {
        "1" resources: Vec<ResourceItems> = (message, repeated),
    }
    ResourceItems {
        "1" resource: Option<Resource> = (message, optional),
        "2" scopes: Vec<Scope> = (message, repeated),
        "3" schema_url: String = (string),
    }
    Resource {
        "1" attributes: Vec<KeyValue> = (message, repeated),
    }
    // Spans, metrics or log records, already encoded.
    Scope {
        "2" items: Vec<Vec<u8>> = (bytes = "vec", repeated),
    }
    Span {
        "1" trace_id: Vec<u8> = (bytes = "vec"),
        "2" span_id: Vec<u8> = (bytes = "vec"),
        "3" trace_state: String = (string),
        "4" parent_span_id: Vec<u8> = (bytes = "vec"),
        "5" name: String = (string),
        "6" kind: i32 = (int32),
        "7" start: u64 = (fixed64),
        "8" end: u64 = (fixed64),
        "9" attributes: Vec<KeyValue> = (message, repeated),
        "11" events: Vec<Event> = (message, repeated),
        "13" links: Vec<Link> = (message, repeated),
        "15" status: Option<Status> = (message, optional),
        "16" flags: u32 = (fixed32),
    }
    Event {
        "1" time: u64 = (fixed64),
        "2" name: String = (string),
    }
    Link {
        "1" trace_id: Vec<u8> = (bytes = "vec"),
        "2" span_id: Vec<u8> = (bytes = "vec"),
    }
    Status {
        "3" code: i32 = (int32),
    }
    KeyValue {
        "1" key: String = (string),
        "2" value: Option<AnyValue> = (message, optional),
    }
    AnyValue {
        "1" text: Option<String> = (string, optional),
        "2" truth: Option<bool> = (bool, optional),
        "3" int: Option<i64> = (int64, optional),
        "4" double: Option<f64> = (double, optional),
        "7" bytes: Option<Vec<u8>> = (bytes = "vec", optional),
    }
    Metric {
        "1" name: String = (string),
        "2" description: String = (string),
        "7" sum: Option<Status> = (message, optional),
    }
    LogRecord {
        "1" time: u64 = (fixed64),
        "8" flags: u32 = (fixed32),
        "9" trace_id: Vec<u8> = (bytes = "vec"),
        "10" span_id: Vec<u8> = (bytes = "vec"),
    }
}

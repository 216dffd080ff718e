//! Jaeger's query API: version 3, or else version 1, which newer Jaegers have dropped.

use std::ops::Range;

use serde_json::Value;
use tailsight_model::Nanos;
use tailsight_model::time::MICROSECOND;
use tailsight_net::Call;
use tailsight_report::Flag;

use super::hit::{Hit, integer, otlp_traces};
use crate::Error;
use crate::caller::{Caller, short_list};

pub(super) struct Jaeger {
    has_v3: bool,
    services: Vec<String>,
}

impl Jaeger {
    pub(super) async fn recognise(caller: &Caller) -> Option<Jaeger> {
        for (path, key) in [("api/v3/services", "services"), ("api/services", "data")] {
            let reply = caller.probe(Call { path, ..Call::default() }).await.unwrap_or_default();
            // Its web page answers for any path that it does not know.
            let Ok(Value::Object(mut reply)) = serde_json::from_slice(&reply) else { continue };
            let has_v3 = key == "services";
            let listed = reply.remove(key).or((has_v3 && reply.is_empty()).then_some(Value::Null));
            if let Some(Ok(services)) = listed.map(serde_json::from_value::<Option<Vec<String>>>) {
                let mut services = services.unwrap_or_default();
                services.sort();
                return Some(Jaeger { has_v3, services });
            }
        }
        None
    }

    /// A search needs one. Some stores list only recent services, so any name is tried.
    pub(super) fn service<'a>(
        &'a self,
        caller: &Caller,
        asked: Option<&'a str>,
    ) -> Result<&'a str, Error> {
        let is_its_own = |name: &&String| *name == "jaeger" || name.starts_with("jaeger-");
        let others: Vec<&String> = self.services.iter().filter(|it| !is_its_own(it)).collect();
        match (asked, &others[..]) {
            (Some(name), _) => Ok(name),
            (None, [only]) => Ok(only),
            (None, _) => Err(caller.error(format!(
                "is a Jaeger, which is searched by service. Give {} NAME{}",
                Flag::Service,
                self.known_services()
            ))),
        }
    }

    pub(super) fn known_services(&self) -> String {
        match self.services.is_empty() {
            true => String::new(),
            false => format!(". It has: {}", short_list(&self.services)),
        }
    }

    pub(super) async fn search(
        &self,
        caller: &Caller,
        service: &str,
        window: &Range<Nanos>,
        limit: usize,
    ) -> Result<Vec<Hit>, Error> {
        let limit = limit.to_string();
        let reply = if self.has_v3 {
            let [from, to] = [window.start, window.end].map(rfc3339);
            // Every version takes these spellings, and passes over the name that it does not know.
            let query = [
                ("query.service_name", service),
                ("query.start_time_min", &from),
                ("query.start_time_max", &to),
                ("query.num_traces", &limit),
                ("query.search_depth", &limit),
            ];
            caller.get("api/v3/traces", &query, is_no_match).await?
        } else {
            let [from, to] = [window.start, window.end].map(|it| (it / MICROSECOND).to_string());
            let query = [("service", service), ("start", &from), ("end", &to), ("limit", &limit)];
            caller.get("api/traces", &query, |_| false).await?
        };
        self.traces(caller, reply, window)
    }

    pub(super) async fn trace(&self, caller: &Caller, id: u128) -> Result<Option<Hit>, Error> {
        let path = format!("api/{}traces/{id:032x}", if self.has_v3 { "v3/" } else { "" });
        Ok(self.traces(caller, caller.get(&path, &[], |_| true).await?, &(0..0))?.pop())
    }

    /// Older servers of version 3 send a document for each trace.
    fn traces(
        &self,
        caller: &Caller,
        reply: Option<Vec<u8>>,
        window: &Range<Nanos>,
    ) -> Result<Vec<Hit>, Error> {
        let mut found = Vec::new();
        for document in serde_json::Deserializer::from_slice(&reply.unwrap_or_default()).into_iter()
        {
            let Ok(Value::Object(mut document)) = document else { return Err(caller.bad_reply()) };
            let mut faults = ["error", "errors"].into_iter().filter_map(|key| document.get(key));
            if let Some(fault) = faults.find(|it| !it.is_null() && **it != Value::Array(Vec::new()))
            {
                return Err(caller.error(format!(
                    "gave only a part of its answer: {}. Check its log, and try again",
                    caller.quote(&fault.to_string())
                )));
            }
            match (document.remove("result"), document.remove("data")) {
                (Some(result), _) => found.push(result),
                (_, Some(Value::Array(traces))) => found.extend(traces),
                (_, Some(Value::Null)) => {}
                _ => return Err(caller.bad_reply()),
            }
        }
        Ok(match self.has_v3 {
            true => otlp_traces(found, window),
            false => found.iter().map(|trace| v1_trace(trace, window)).collect(),
        })
    }
}

/// Version 3 says "not found" if nothing matches, in an error of its own making.
fn is_no_match(body: &[u8]) -> bool {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    ["httpCode", "http_code"].iter().any(|&key| reply["error"][key] == 404)
}

fn v1_trace(trace: &Value, window: &Range<Nanos>) -> Hit {
    let times = |span: &Value| {
        let [start, length] = ["startTime", "duration"].map(|key| integer(&span[key]).unwrap_or(0));
        [start, start.saturating_add(length)].map(|time| time.saturating_mul(MICROSECOND))
    };
    let times: Vec<_> = trace["spans"].as_array().into_iter().flatten().map(times).collect();
    let id = tailsight_formats::trace_id(trace["traceID"].as_str().unwrap_or_default().as_bytes());
    Hit::of_spans(id.0, &times, window, format!("{{\"data\":[{trace}]}}"))
}

fn rfc3339(time: Nanos) -> String {
    jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default().to_string()
}

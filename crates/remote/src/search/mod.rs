//! Stores that answer a search with a limited list of traces, and have no next page.

mod jaeger;
mod otlp;
mod plan;
mod tempo;
mod walk;

use std::ops::Range;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tailsight_collect::{Call, Reply};
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_model::{Excerpt, Nanos, Slice};
use tailsight_report::number::counted;
use walk::Walk;

use crate::caller::Caller;
use crate::{Ask, Error, Fetched, all_of, describe_range, one_stretch_note};

const TIMEOUT: Duration = Duration::from_secs(120);
const SEARCHES_AT_ONCE: usize = 4;

pub struct Api {
    caller: Caller,
    flavour: Flavour,
}

enum Flavour {
    Jaeger(jaeger::Jaeger),
    Tempo,
}

/// A trace that a search found.
struct Hit {
    id: u128,
    start: Nanos,
    duration: Nanos,
    /// How many of its spans the search matched.
    matches: usize,
    /// `None` where a search gives summaries.
    trace: Option<Trace>,
}

struct Trace {
    /// One line, in a format that the readers know.
    json: Vec<u8>,
    spans: u64,
}

impl Api {
    pub(crate) async fn recognise(caller: Caller) -> Option<Api> {
        let flavour = match jaeger::Jaeger::recognise(&caller).await {
            Some(jaeger) => Flavour::Jaeger(jaeger),
            None => tempo::answers(&caller).await.then_some(Flavour::Tempo)?,
        };
        Some(Api { caller, flavour })
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self.flavour {
            Flavour::Jaeger(_) => "Jaeger",
            Flavour::Tempo => "Tempo",
        }
    }

    pub(crate) async fn fetch(&self, ask: &Ask<'_>) -> Result<Fetched, Error> {
        let service = match &self.flavour {
            Flavour::Jaeger(jaeger) => Some(jaeger.service(&self.caller, ask.service)?),
            Flavour::Tempo => ask.service,
        };
        let walk = Walk::new(self, service, ask);
        let mut slices = plan::slices(&walk, ask).await?;
        take_slices(&walk, &slices).await?;
        let fetched_time: Nanos = slices.iter().map(|it| it.whole.end - it.whole.start).sum();
        let share = fetched_time as f64 / (ask.range.end - ask.range.start) as f64;
        // A probe that met a short burst makes a quiet range look busy. The slices then show that.
        if share < 1.0 && walk.cost() <= share * ask.max_spans as f64 {
            slices = vec![all_of(&ask.range)];
            take_slices(&walk, &slices).await?;
        }

        let (bytes, lost) = walk.finish();
        if bytes.is_empty() {
            let of_service = service.map(|name| format!(" of {name:?}")).unwrap_or_default();
            let known = match &self.flavour {
                Flavour::Jaeger(jaeger) => jaeger.known_services(),
                Flavour::Tempo => String::new(),
            };
            return Err(self.caller.fault(format!(
                "has no traces{of_service} {}. Check the time range and the service{known}",
                describe_range(&ask.range)
            )));
        }
        let mut notes = Vec::new();
        if lost > 0 {
            let traces = counted(lost, "trace");
            notes.push(format!("{traces} that a search listed could not be found afterwards"));
        }
        if ask.needs_one_stretch && slices[0].core != ask.range {
            notes.push(one_stretch_note(&slices[0].core));
        }
        Ok(Fetched {
            bytes,
            excerpt: Excerpt { slices, ..Excerpt::default() },
            notes,
            sample: None,
        })
    }

    /// The finest step of a search's times.
    fn tick(&self) -> Nanos {
        match self.flavour {
            Flavour::Jaeger(_) => MILLISECOND,
            Flavour::Tempo => SECOND,
        }
    }

    async fn search(
        &self,
        service: Option<&str>,
        window: &Range<Nanos>,
        limit: usize,
    ) -> Result<Vec<Hit>, Error> {
        match &self.flavour {
            Flavour::Jaeger(jaeger) => {
                jaeger.search(&self.caller, service.unwrap_or_default(), window, limit).await
            }
            Flavour::Tempo => tempo::search(&self.caller, service, window, limit).await,
        }
    }

    /// `None` if the store does not have it. It starts in `window`.
    async fn trace(&self, id: u128, window: &Range<Nanos>) -> Result<Option<Hit>, Error> {
        match &self.flavour {
            Flavour::Jaeger(jaeger) => jaeger.trace(&self.caller, id).await,
            Flavour::Tempo => tempo::trace(&self.caller, id, window).await,
        }
    }
}

async fn take_slices(walk: &Walk<'_>, slices: &[Slice]) -> Result<(), Error> {
    let lanes = (SEARCHES_AT_ONCE / slices.len()).max(1);
    let windows = slices.iter().flat_map(|slice| parts(&slice.whole, lanes));
    let walks = stream::iter(windows).map(|window| walk.take_all(window));
    walks.buffer_unordered(SEARCHES_AT_ONCE).try_collect().await
}

/// `None` for "not found".
async fn get(
    caller: &Caller,
    path: &str,
    query: &[(&str, &str)],
) -> Result<Option<Vec<u8>>, Error> {
    let call = Call { path, query, timeout: TIMEOUT, ..Call::default() };
    match caller.call(&call, |reply| reply.status == 500).await? {
        Reply { status: 404, .. } => Ok(None),
        Reply { refusal: None, body, .. } => Ok(Some(body)),
        // Such a reply may quote the credentials.
        Reply { status: 300..=399 | 401 | 403 | 407, refusal: Some(refusal), .. } => {
            Err(refusal.into())
        }
        Reply { status, body, .. } => Err(caller.fault(format!(
            "answered {status}: {}. Check its log, and try a shorter range",
            caller.quote(&String::from_utf8_lossy(&body))
        ))),
    }
}

fn garbled(caller: &Caller) -> Error {
    caller.fault("sent a reply that is cut short or not its API's. Check for a proxy in between")
}

fn parts(range: &Range<Nanos>, count: usize) -> impl Iterator<Item = Range<Nanos>> + use<> {
    let (start, length) = (range.start, i128::from(range.end - range.start));
    let edge = move |nth: usize| start + (length * nth as i128 / count as i128) as Nanos;
    (0..count).map(move |nth| edge(nth)..edge(nth + 1))
}

/// JSON from protobuf writes a 64-bit number as text, or as a number.
fn integer(value: &serde_json::Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

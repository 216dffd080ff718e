//! Stores that answer a search with a limited list of traces, and have no next page.

mod jaeger;
mod otlp;
mod plan;
mod tempo;
mod walk;

use std::ops::Range;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_model::{Nanos, Selection, Slice};
use tailsight_net::{Call, Response};
use tailsight_report::Flag;
use tailsight_report::number::{counted, fine_percent};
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
        let (mut notes, horizon) = (Vec::new(), self.horizon());
        if ask.range.start >= horizon {
            return Err(self.caller.fault(format!("{}. Take a longer range", tempo::BLIND_SPOT)));
        }
        if ask.range.end > horizon {
            notes.push(format!("it {}, so those were left out", tempo::BLIND_SPOT));
        }
        let ask = &Ask { range: ask.range.start..ask.range.end.min(horizon), ..ask.clone() };
        let walk = Walk::new(self, service, ask);
        let mut slices = plan::slices(&walk, ask).await?;
        take_slices(&walk, &mut slices, horizon).await?;
        let fetched_time: Nanos = slices.iter().map(|it| it.whole.end - it.whole.start).sum();
        let share = fetched_time as f64 / (ask.range.end - ask.range.start) as f64;
        // A probe that met a short burst makes a quiet range look busy. The slices then show that.
        if share < 1.0 && walk.cost() <= share * ask.max_spans as f64 {
            slices = vec![all_of(&ask.range)];
            take_slices(&walk, &mut slices, horizon).await?;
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
        if slices.iter().any(|slice| slice.weight != 1.0) {
            notes.push(slices_note(&slices, &ask.range));
        }
        if lost > 0 {
            let traces = counted(lost, "trace");
            notes.push(format!("{traces} that a search listed could not be found afterwards"));
        }
        if ask.needs_one_stretch && slices[0].core != ask.range {
            notes.push(one_stretch_note(&slices[0].core));
        }
        Ok(Fetched {
            bytes,
            selection: Selection { slices, ..Selection::default() },
            notes,
            sample: None,
        })
    }

    /// No search may reach past it.
    fn horizon(&self) -> Nanos {
        match self.flavour {
            Flavour::Jaeger(_) => Nanos::MAX,
            Flavour::Tempo => tempo::horizon(),
        }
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

fn slices_note(slices: &[Slice], range: &Range<Nanos>) -> String {
    let read: Nanos = slices.iter().map(|it| it.core.end - it.core.start).sum();
    format!(
        "the range has too many spans, so only {} of time, {} of it, were read. Slow requests \
         between them are not seen. Raise {flag}, or take a shorter range",
        counted(slices.len() as u64, "slice"),
        fine_percent((read as f64 / (range.end - range.start) as f64).min(1.0)),
        flag = Flag::MaxSpans
    )
}

/// Cuts them off at `horizon`.
async fn take_slices(walk: &Walk<'_>, slices: &mut [Slice], horizon: Nanos) -> Result<(), Error> {
    for Slice { whole, .. } in slices.iter_mut() {
        *whole = whole.start.min(horizon)..whole.end.min(horizon);
    }
    let lanes = (SEARCHES_AT_ONCE / slices.len()).max(1);
    let windows = slices.iter().flat_map(|slice| parts(&slice.whole, lanes));
    let walks = stream::iter(windows).map(|window| walk.take_all(window));
    walks.buffer_unordered(SEARCHES_AT_ONCE).try_collect().await
}

/// `None` for a "not found" whose body `means_none`. A proxy that has lost the store says it too.
async fn get(
    caller: &Caller,
    path: &str,
    query: &[(&str, &str)],
    means_none: fn(&[u8]) -> bool,
) -> Result<Option<Vec<u8>>, Error> {
    let call = Call { path, query, timeout: TIMEOUT, ..Call::default() };
    let may_pass =
        |reply: &Response| reply.status == 500 || (reply.status == 404 && !means_none(&reply.body));
    match caller.call(&call, may_pass).await? {
        Response { status: 404, body, .. } if means_none(&body) => Ok(None),
        Response { refusal: None, body, .. } => Ok(Some(body)),
        // Such a reply may quote the credentials.
        Response { status: 300..=399 | 401 | 403 | 407, refusal: Some(refusal), .. } => {
            Err(refusal.into())
        }
        Response { status, body, .. } => Err(caller.fault(format!(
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

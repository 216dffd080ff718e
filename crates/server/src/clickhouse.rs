//! A ClickHouse table as a [`Source`]. It is only read, and all that is kept of it here can be
//! fetched again, so any number of servers can stand side by side.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use tailsight_analysis::{KindRules, Options, timings};
use tailsight_collect::now;
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, SampleReason, SampleSize, Slice, SourceCoverage, Status, TraceId};
use tailsight_net::Endpoint;
use tailsight_pipeline::{ExtractError, open_extract};
use tailsight_remote::clickhouse::{ClickHouse, Ledger, Sample, Setup};
use tailsight_remote::{Ask, Fetched};
use tailsight_store::{
    Change, Detail, Ended, EndpointSummary, Error, Extract, Query, Source, StageSummary, Step,
    Summary,
};
use tokio::runtime::{Builder, Runtime};

use crate::app::App;
use crate::health::locked;

/// A server or a shard that hangs must not hold up the alert that says so.
const PATIENCE: Duration = Duration::from_secs(15);
/// A question may rightly take minutes. Meanwhile the table is pinged this often.
const PING_EVERY: Duration = Duration::from_secs(5);
/// Totals need only the sample, and not the slices that come with it.
const SPANS_FOR_TOTALS: u64 = 100_000;
/// One view of the page asks about one range several times.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// What is usual is taken from no more, and anew after a sixth of it: each time is a scan.
const LONGEST_USUAL: Nanos = 3600 * SECOND;
/// `/metrics` gains the requests of this much time at once, when they are as old again.
const METRICS_STEP: Nanos = 15 * SECOND;

/// Not the server's, which ends while a query may still be waiting.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.expect("the server has just started one like it")
});

pub struct Table {
    pub server: Endpoint,
    pub setup: Setup,
}

pub(crate) struct TableSource {
    table: Table,
    kinds: KindRules,
    /// Opened when first needed and after each fault, so that it may be down at the start.
    opened: Mutex<Option<Arc<ClickHouse>>>,
    latest: Mutex<Option<(Instant, Arc<Digest>)>>,
    usual: Mutex<Option<(Range<Nanos>, Summary)>>,
    ledger: Mutex<Ledger>,
}

/// The requests that were fetched for a range.
#[derive(Default)]
struct Digest {
    range: Range<Nanos>,
    /// Each with no requests yet, and with its stages.
    endpoints: Vec<(EndpointSummary, Vec<StageSummary>)>,
    requests: Vec<Request>,
    sample: Option<Sample>,
}

struct Request {
    endpoint: usize,
    timed: tailsight_analysis::TimedRequest,
    path: Vec<(usize, Nanos)>,
}

impl TableSource {
    /// It is to be asked where a thread may block.
    pub(crate) fn new(table: Table, kinds: KindRules) -> TableSource {
        let (opened, latest, usual, ledger) = Default::default();
        TableSource { table, kinds, opened, latest, usual, ledger }
    }

    fn ask<T>(
        &self,
        question: impl AsyncFnOnce(&ClickHouse) -> Result<T, tailsight_remote::Error>,
    ) -> Result<T, Error> {
        let (Table { server, setup }, known) = (&self.table, locked(&self.opened).clone());
        let open = async {
            match known {
                Some(store) => store.ping().await.map(|()| store),
                None => ClickHouse::open(server, setup).await.map(Arc::new),
            }
        };
        let outcome = RUNTIME.block_on(async {
            let store = in_time(server, open).await?;
            *locked(&self.opened) = Some(store.clone());
            tokio::select! {
                answer = question(&store) => answer.map_err(|error| error.to_string()),
                cause = outage(server, &store) => Err(cause),
            }
        });
        outcome.map_err(|cause| {
            *locked(&self.opened) = None;
            Error::ClickHouse(cause)
        })
    }

    fn fetch(
        &self,
        query: &Query,
        needs_one_stretch: bool,
    ) -> Result<(Extract, Option<Sample>), Error> {
        let request = query.trace.map(|trace| format!("{:032x}", trace.0));
        let ask = Ask {
            range: query.range.start.max(0)..query.range.end.min(now() + SECOND),
            service: None,
            max_spans: query.max_spans,
            percentile: 99.0,
            endpoint: None,
            request: request.as_deref(),
            needs_one_stretch,
            progress: &|_| {},
        };
        let Some(Fetched { bytes, selection, notes, sample, .. }) =
            self.ask(async |it| it.fetch(&ask).await)?
        else {
            let extent = self.extent()?.map(|range| [range.start, range.end]);
            return Ok((Extract { extent, ..Extract::default() }, None));
        };
        let reason = SampleReason::LongRange;
        let coverage = SourceCoverage {
            sample: sample.as_ref().map(|it| SampleSize { reason, spans: it.spans, kept_spans: 0 }),
            selection: Some(selection),
            ..SourceCoverage::default()
        };
        Ok((Extract { otlp: bytes, coverage, notes, ..Extract::default() }, sample))
    }

    fn fetch_ended(&self, query: &Query, ledger: &mut Ledger) -> Result<Extract, Error> {
        let (mut extract, range) = (self.extract(query)?, query.range.clone());
        let (stragglers, traces) = self.ask(async |it| it.stragglers(ledger, &range).await)?;
        extract.otlp.extend(traces);
        let (mut others, selection) =
            (BTreeMap::new(), extract.coverage.selection.get_or_insert_default());
        if let Some(drawn) = &mut selection.drawn {
            drawn.extend(stragglers.iter().map(|it| (it.id, it.weight)));
        } else if let Some(first) = stragglers.iter().map(|it| it.start).min() {
            let core = first..range.start;
            selection.slices.insert(0, Slice { whole: first..first, core, weight: 1.0 });
            for it in &stragglers {
                others
                    .entry(it.id.0)
                    .and_modify(|least| *least = it.weight.min(*least))
                    .or_insert(it.weight);
            }
        }
        let (arrived, read_from) = (stragglers.iter().map(|it| it.id.0).collect(), range.start);
        extract.ended = Some(Ended { range, read_from, others, arrived, ..Ended::default() });
        Ok(extract)
    }

    fn digest(&self, range: Range<Nanos>) -> Result<Digest, Error> {
        let query = Query { range: range.clone(), max_spans: SPANS_FOR_TOTALS, trace: None };
        let (extract, sample) = self.fetch(&query, false)?;
        self.fill(Digest { range, sample, ..Digest::default() }, extract)
    }

    /// With one `ledger`, ranges that follow each other count each request once.
    fn totals_of_ended(&self, range: Range<Nanos>, ledger: &mut Ledger) -> Result<Summary, Error> {
        let query = Query { range, max_spans: SPANS_FOR_TOTALS, trace: None };
        Ok(self.fill(Digest::default(), self.fetch_ended(&query, ledger)?)?.totals())
    }

    fn fill(&self, mut digest: Digest, extract: Extract) -> Result<Digest, Error> {
        use tailsight_analysis::Error::NothingSelected;

        let options = Options { kinds: self.kinds.clone(), ..Options::default() };
        let study =
            match open_extract(&mut Extract { withholds_content: true, ..extract }, "", options) {
                Ok(study) => study,
                Err(
                    ExtractError::Empty(_) | ExtractError::Unanswerable(NothingSelected { .. }),
                ) => return Ok(digest),
                Err(ExtractError::Unreadable(error)) => return Err(error.into()),
                Err(ExtractError::Unanswerable(error)) => {
                    return Err(Error::ClickHouse(error.to_string()));
                }
            };
        for (endpoint, group) in timings(&study).filter(|group| !group.is_probe()).enumerate() {
            let stages =
                group.stages.iter().map(|it| StageSummary::new(&it.id, &it.name, it.kind.name()));
            let [service, name] = [group.endpoint.service, group.endpoint.name].map(str::to_owned);
            digest.endpoints.push((
                EndpointSummary { service, name, ..EndpointSummary::default() },
                stages.collect(),
            ));
            digest.requests.extend(group.requests().enumerate().map(|(nth, timed)| Request {
                endpoint,
                timed,
                path: group.critical_path(nth).collect(),
            }));
        }
        Ok(digest)
    }

    fn recent_digest(&self, range: Range<Nanos>) -> Result<Arc<Digest>, Error> {
        let latest = locked(&self.latest).clone();
        if let Some((_, digest)) =
            latest.filter(|(at, it)| it.range == range && at.elapsed() < FRESH_FOR)
        {
            return Ok(digest);
        }
        let digest = Arc::new(self.digest(range)?);
        *locked(&self.latest) = Some((Instant::now(), digest.clone()));
        Ok(digest)
    }
}

async fn in_time<T>(
    server: &Endpoint,
    call: impl Future<Output = Result<T, tailsight_remote::Error>>,
) -> Result<T, String> {
    let late =
        |_| format!("{} does not answer. Check that it and its shards are up", server.name());
    tokio::time::timeout(PATIENCE, call).await.map_err(late)?.map_err(|error| error.to_string())
}

/// Ends, with the reason, when the table no longer answers.
async fn outage(server: &Endpoint, store: &ClickHouse) -> String {
    loop {
        tokio::time::sleep(PING_EVERY).await;
        if let Err(cause) = in_time(server, store.ping()).await {
            return cause;
        }
    }
}

impl Digest {
    fn totals(&self) -> Summary {
        self.summary(self.requests.iter().map(|request| (request, 1.0, 1.0)))
    }

    /// Each request comes with a factor for its weight, and one for its times.
    fn summary<'a>(&self, requests: impl IntoIterator<Item = (&'a Request, f64, f64)>) -> Summary {
        let mut endpoints = BTreeMap::new();
        for (Request { endpoint, timed, path }, share, stretch) in requests {
            let (own, stages) =
                endpoints.entry(endpoint).or_insert_with(|| self.endpoints[*endpoint].clone());
            let (weight, stretched) =
                (timed.weight * share, |time: Nanos| (time as f64 * stretch) as Nanos);
            own.latency.add(stretched(timed.latency), weight);
            own.failed += if timed.status == Status::Ok { 0.0 } else { weight };
            own.served += if timed.is_served { weight } else { 0.0 };
            for &(stage, time) in path {
                stages[stage].add(stretched(time), stretched(timed.latency), weight);
            }
        }
        let mut summary = Summary::default();
        for (mut endpoint, stages) in endpoints.into_values() {
            stages
                .into_iter()
                .filter(|stage| stage.critical.sum > 0.0)
                .for_each(|it| endpoint.add(it));
            summary.absorb(Summary { endpoints: vec![endpoint] });
        }
        summary
    }
}

impl Source for TableSource {
    fn extent(&self) -> Result<Option<Range<Nanos>>, Error> {
        self.ask(async |store| store.whole_range().await)
    }

    fn extract(&self, query: &Query) -> Result<Extract, Error> {
        Ok(self.fetch(query, false)?.0)
    }

    fn locate(&self, trace: TraceId, range: Range<Nanos>) -> Result<Option<Nanos>, Error> {
        let range = range.start.max(0)..range.end.min(now() + SECOND);
        self.ask(async |store| store.start_of(trace, &range).await)
    }

    fn extract_ended(&self, query: &Query) -> Result<Extract, Error> {
        self.fetch_ended(query, &mut locked(&self.ledger))
    }

    fn extract_unbroken(&self, query: &Query) -> Result<Extract, Error> {
        Ok(self.fetch(query, true)?.0)
    }

    fn history(
        &self,
        range: Range<Nanos>,
        step: Nanos,
        detail: Detail,
    ) -> Result<Vec<Step>, Error> {
        let digest = self.recent_digest(range.clone())?;
        let is_wanted = |request: &&Request| match detail {
            Detail::Endpoints => true,
            Detail::Endpoint(name) => digest.endpoints[request.endpoint].0.answers_to(name),
        };
        let (wanted, mut steps) =
            (digest.requests.iter().filter(is_wanted), BTreeMap::<_, Vec<_>>::new());
        if let Some(sample) = &digest.sample {
            let by_trace: BTreeMap<TraceId, &Request> =
                wanted.map(|it| (it.timed.trace, it)).collect();
            for like in self.ask(async |store| store.series(sample, &range, step).await)? {
                if let Some(&request) = by_trace.get(&like.trace) {
                    steps.entry(like.step).or_default().push((request, like.share, like.stretch));
                }
            }
        } else {
            wanted.for_each(|it| {
                steps.entry(it.timed.start / step).or_default().push((it, 1.0, 1.0))
            });
        }
        let summarised = |(nth, requests): (i64, Vec<_>)| {
            let mut summary = digest.summary(requests);
            if matches!(detail, Detail::Endpoints) {
                summary.endpoints.iter_mut().for_each(|endpoint| endpoint.stages = Vec::new());
            }
            Step { range: nth * step..(nth + 1) * step, summary }
        };
        Ok(steps.into_iter().map(summarised).collect())
    }

    fn totals(&self, range: Range<Nanos>) -> Result<Summary, Error> {
        Ok(self.recent_digest(range)?.totals())
    }

    fn usual(&self, range: Range<Nanos>) -> Result<Summary, Error> {
        let length = (range.end - range.start).min(LONGEST_USUAL);
        let end = range.end - range.end % (length / 6).max(1);
        let range = end - length..end;
        if let Some((_, summary)) =
            locked(&self.usual).as_ref().filter(|(known, _)| *known == range)
        {
            return Ok(summary.clone());
        }
        let summary = self.digest(range.clone())?.totals();
        *locked(&self.usual) = Some((range, summary.clone()));
        Ok(summary)
    }
}

/// Feeds the histograms of `/metrics`, until the future is dropped. Time that could not be read is
/// made up for when it can.
pub(crate) async fn follow(app: Arc<App>, source: Arc<TableSource>) {
    let (mut from, ledger) = (now() - METRICS_STEP, Arc::new(Mutex::default()));
    loop {
        let end = (now() - METRICS_STEP).max(from) + 1;
        let (source, ledger) = (source.clone(), ledger.clone());
        match tokio::task::spawn_blocking(move || {
            source.totals_of_ended(from..end, &mut locked(&ledger))
        })
        .await
        {
            Ok(Ok(new)) => {
                let change = Change { second: from / SECOND, old: Summary::default(), new };
                // As if it had been seen long ago: it is settled already.
                locked(&app.histograms).note(change, 0);
                locked(&app.histograms).count_settled(now());
                app.health.store_worked();
                from = end;
            }
            Ok(Err(error)) => app.health.store_failed(&error),
            Err(_) => return,
        }
        tokio::time::sleep(Duration::from_nanos(METRICS_STEP as u64)).await;
    }
}

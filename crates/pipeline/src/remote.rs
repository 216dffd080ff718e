//! Jaeger, Tempo and ClickHouse among a command's inputs.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail};
use tailsight_analysis::{Instant, Options};
use tailsight_collect::Observer;
use tailsight_formats::InMemory;
use tailsight_model::{Nanos, Recording};
use tailsight_net::{Endpoint, Login};
use tailsight_remote::clickhouse::Setup;
use tailsight_remote::{Ask, Fetched, Store};
use tailsight_report::ANALYZE;
use tailsight_report::Flag::{From as FromTime, Since, To};

use crate::{Inputs, block_on, config, read_secret};

/// What the stores among the inputs gave.
pub struct TraceStores<'a> {
    input: &'a Inputs,
    /// `None` for a command that reads no traces.
    selection: Option<&'a Options>,
    observer: &'a dyn Observer,
    fetched: Vec<(String, &'static str, Fetched)>,
}

impl<'a> TraceStores<'a> {
    pub fn new(
        input: &'a Inputs,
        selection: Option<&'a Options>,
        observer: &'a dyn Observer,
    ) -> TraceStores<'a> {
        TraceStores { input, selection, observer, fetched: Vec::new() }
    }

    /// Fetches from the servers that are stores, and returns the others.
    pub fn fetch(
        &mut self,
        servers: Vec<Endpoint>,
        range: Option<Range<Nanos>>,
    ) -> Result<Vec<Endpoint>> {
        let (mut others, servers): (Vec<_>, Vec<_>) =
            servers.into_iter().partition(|server| server.name().ends_with("/metrics"));
        if servers.is_empty() {
            return Ok(others);
        }
        let setup = clickhouse_setup(self.input.table.clone(), self.input.config.as_deref())?;
        block_on(async {
            for server in servers {
                let name = server.name().to_owned();
                if self.fetched.iter().any(|(known, ..)| *known == name) {
                    continue;
                }
                match Store::recognise(&server, &setup).await? {
                    Some(store) => self.fetch_from(name, &store, range.clone()).await?,
                    None => others.push(server),
                }
            }
            Ok(others)
        })
    }

    pub fn take_inputs(&mut self) -> impl Iterator<Item = InMemory> {
        self.fetched.iter_mut().map(|(name, _, fetched)| fetched.take_input(name))
    }

    pub fn describe(self, recording: &mut Recording) {
        for (name, kind, fetched) in self.fetched {
            fetched.describe(&name, kind, recording);
        }
    }

    async fn fetch_from(
        &mut self,
        name: String,
        store: &Store,
        range: Option<Range<Nanos>>,
    ) -> Result<()> {
        let (kind, input, observer) = (store.kind(), self.input, self.observer);
        let Some(selection) = self.selection else {
            bail!("{name} is a {kind}, from which only traces are read. Use {ANALYZE}");
        };
        let Some(range) = range.filter(|range| !range.is_empty()) else {
            bail!(
                "{name} is a {kind}, which needs a time range in the past. Give {Since} 1h, or \
                 {FromTime} and {To} with dates"
            );
        };
        // It would count from whatever was fetched, and cut a sample that is right only as a whole.
        if matches!(selection.to, Some(Instant::AfterFirst(_) | Instant::BeforeLast(_))) {
            bail!("{name} is a {kind}, for which {To} cannot be an offset. Give it a date");
        }
        let conditions: Vec<String> =
            selection.conditions.iter().map(ToString::to_string).collect();

        let ask = Ask {
            range,
            service: selection.service.as_deref(),
            max_spans: input.max_spans,
            percentile: selection.percentile,
            endpoint: conditions.iter().find_map(|condition| condition.strip_prefix("name=")),
            request: input.request.as_deref(),
            needs_one_stretch: input.needs_one_stretch,
            progress: &|state| observer.progress(&format!("{kind}: {state}")),
        };
        let fetched = store.fetch(&ask).await;
        observer.clear();
        self.fetched.push((name, kind, fetched?));
        Ok(())
    }
}

/// `table` wins over the config file's.
pub fn clickhouse_setup(table: Option<String>, config: Option<&Path>) -> Result<Setup> {
    let config = config.map(config::clickhouse).transpose()?.unwrap_or_default();
    Ok(Setup { table: table.or(config.table), columns: config.columns, login: clickhouse_login()? })
}

/// From the variables that ClickHouse's own client and image read.
fn clickhouse_login() -> Result<Option<Login>> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let password = match variable("CLICKHOUSE_PASSWORD_FILE") {
        // Its name is not shown either: it may be the password, set by mistake.
        Some(path) => Some(
            read_secret(Path::new(&path))
                .context("cannot read the file that CLICKHOUSE_PASSWORD_FILE names")?,
        ),
        None => variable("CLICKHOUSE_PASSWORD"),
    };
    Ok(match (variable("CLICKHOUSE_USER"), password) {
        (None, None) => None,
        (user, password) => {
            Some(Login::new(user.unwrap_or("default".to_owned()), password.unwrap_or_default()))
        }
    })
}

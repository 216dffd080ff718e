//! Jaeger, Tempo and ClickHouse among a command's inputs.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail};
use tailsight_analysis::Instant;
use tailsight_formats::InMemory;
use tailsight_model::{Nanos, Recording};
use tailsight_net::{Endpoint, Login};
use tailsight_remote::clickhouse::Setup;
use tailsight_remote::{Ask, Fetched, Store};

use crate::arguments::{InputArgs, SelectionArgs};
use crate::console::Console;
use crate::{config, network};

#[derive(clap::Args)]
#[group(skip)]
pub struct RemoteArgs {
    /// ClickHouse's table of spans [default: the Collector's otel_traces]
    #[arg(long, value_name = "[DATABASE.]TABLE", help_heading = "Access to URLs")]
    table: Option<String>,
    /// With more spans than this in Jaeger, Tempo or ClickHouse, fetch a weighted sample
    #[arg(long, value_name = "N", default_value = "500000", help_heading = "Access to URLs")]
    #[arg(value_parser = clap::value_parser!(u64).range(1000..=1_000_000_000))]
    max_spans: u64,
    /// The request that the command is about.
    #[arg(skip)]
    pub request: Option<String>,
    /// The command replays the requests, and so needs all of one stretch of time.
    #[arg(skip)]
    pub needs_one_stretch: bool,
}

/// What the stores among the inputs gave.
pub struct Traces<'a> {
    input: &'a InputArgs,
    /// `None` for a command that reads no traces.
    selection: Option<&'a SelectionArgs>,
    fetched: Vec<(String, &'static str, Fetched)>,
}

impl<'a> Traces<'a> {
    pub fn new(input: &'a InputArgs, selection: Option<&'a SelectionArgs>) -> Traces<'a> {
        Traces { input, selection, fetched: Vec::new() }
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
        let setup =
            clickhouse_setup(self.input.remote.table.clone(), self.input.config.as_deref())?;
        network::block_on(async {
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
        let (kind, remote) = (store.kind(), &self.input.remote);
        let Some(selection) = self.selection else {
            bail!("{name} is a {kind}, from which only traces are read. Use tailsight analyze");
        };
        let Some(range) = range.filter(|range| !range.is_empty()) else {
            bail!(
                "{name} is a {kind}, which needs a time range in the past. Give --since 1h, or \
                 --from and --to with dates"
            );
        };
        // It would count from whatever was fetched, and cut a sample that is right only as a whole.
        if matches!(selection.to, Some(Instant::AfterFirst(_) | Instant::BeforeLast(_))) {
            bail!("{name} is a {kind}, for which --to cannot be an offset. Give it a date");
        }
        let conditions: Vec<String> =
            selection.conditions.iter().map(ToString::to_string).collect();
        let console = Console::new();
        let ask = Ask {
            range,
            service: selection.service.as_deref(),
            max_spans: remote.max_spans,
            percentile: selection.percentile,
            endpoint: conditions.iter().find_map(|condition| condition.strip_prefix("name=")),
            request: remote.request.as_deref(),
            needs_one_stretch: remote.needs_one_stretch,
            progress: &|state| console.progress(&format!("{kind}: {state}")),
        };
        let fetched = store.fetch(&ask).await;
        console.clear();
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
            network::read_secret(Path::new(&path))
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

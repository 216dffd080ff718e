//! Finds the table, and the types of its columns.

use tailsight_net::Login;
use tailsight_report::Flag;

use super::client::Client;
use super::mapping::{COLLECTORS, Columns, Schema};
use super::rows::Row;
use super::sql::{identifier, list, literal};
use super::table::Table;
use crate::Error;
use crate::caller::short_list;

const USUAL_NAME: &str = "otel_traces";

/// What the user said about their ClickHouse.
#[derive(Clone, Default)]
pub struct Setup {
    /// `TABLE` or `DATABASE.TABLE`. Without it, the Collector's table is sought.
    pub table: Option<String>,
    /// Without them, the table is the Collector's.
    pub columns: Option<Columns>,
    pub login: Option<Login>,
}

struct Candidate {
    database: String,
    name: String,
    engine: String,
    is_in_own_database: bool,
}

impl Candidate {
    fn shown(&self) -> String {
        format!("{}.{}", self.database, self.name)
    }

    fn is_distributed(&self) -> bool {
        self.engine.starts_with("Distributed(")
    }
}

pub(super) async fn table(client: &mut Client, setup: &Setup) -> Result<Table, Error> {
    let found = match &setup.table {
        Some(name) => named(client, name).await?,
        None if setup.columns.is_some() => {
            let message = format!("it needs a table. Give {} DATABASE.TABLE", Flag::Table);
            return Err(Error::Mapping(message));
        }
        None => collectors(client).await?,
    };
    if found.is_distributed() {
        client.learn_shards(&found.engine).await;
    }
    let query = format!(
        "SELECT name, type FROM system.columns WHERE database = {} AND table = {}",
        literal(&found.database),
        literal(&found.name)
    );
    let schema = Schema(client.rows(&query, |row| Ok((row.text()?, row.text()?))).await?);
    let name = format!("{}.{}", identifier(&found.database), identifier(&found.name));
    match &setup.columns {
        Some(columns) => Table::new(name, found.shown(), columns, &schema).map_err(Error::Mapping),
        None => {
            let columns = Columns::of_collector(&schema);
            Table::new(name, found.shown(), &columns, &schema).map_err(|fault| {
                client.caller.error(format!(
                    "has a table that is not the Collector's: {fault}. Say which column holds \
                     what, under [clickhouse.columns] in the file of {}",
                    Flag::Config
                ))
            })
        }
    }
}

async fn candidates(client: &Client, filter: &str) -> Result<Vec<Candidate>, Error> {
    let query = format!(
        "SELECT database, name, engine_full, toUInt8(database = currentDatabase()) FROM system.tables \
         WHERE database != 'system' AND ({filter}) ORDER BY database, name"
    );
    let candidate = |row: &mut Row| {
        let (database, name, engine) = (row.text()?, row.text()?, row.text()?);
        Ok(Candidate { database, name, engine, is_in_own_database: row.truth()? })
    };
    client.rows(&query, candidate).await
}

async fn named(client: &Client, name: &str) -> Result<Candidate, Error> {
    let filter = format!("name = {0} OR concat(database, '.', name) = {0}", literal(name));
    let mut found = candidates(client, &filter).await?;
    prefer(&mut found, |it| it.is_in_own_database);
    if found.is_empty() {
        let all = candidates(client, "lower(database) != 'information_schema'").await?;
        let all: Vec<String> = all.iter().map(Candidate::shown).collect();
        let message =
            format!("has no table {name:?} that this user may read. It has: {}", short_list(&all));
        return Err(client.caller.error(message));
    }
    only_one(client, found)
}

/// A Distributed table comes first: the local one beside it holds one shard's spans.
async fn collectors(client: &Client) -> Result<Candidate, Error> {
    let query = format!(
        "SELECT database, table FROM system.columns WHERE name IN ({}) GROUP BY database, table \
         HAVING count() = {}",
        list(COLLECTORS.map(literal)),
        COLLECTORS.len()
    );
    let shaped = client.rows(&query, |row| Ok((row.text()?, row.text()?))).await?;
    let mut found = candidates(client, "engine NOT IN ('MaterializedView', 'Null')").await?;
    found.retain(|it| {
        shaped.iter().any(|(database, name)| (database, name) == (&it.database, &it.name))
    });
    prefer(&mut found, Candidate::is_distributed);
    prefer(&mut found, |it| it.name == USUAL_NAME);
    prefer(&mut found, |it| it.is_in_own_database);
    if found.is_empty() {
        return Err(client.caller.error(format!(
            "is a ClickHouse with no table like the Collector's otel_traces that this user may \
             read. For another table of spans, give {} and map its columns with {}",
            Flag::Table,
            Flag::Config
        )));
    }
    only_one(client, found)
}

fn prefer(found: &mut Vec<Candidate>, is_better: fn(&Candidate) -> bool) {
    if found.iter().any(is_better) {
        found.retain(is_better);
    }
}

fn only_one(client: &Client, found: Vec<Candidate>) -> Result<Candidate, Error> {
    <[Candidate; 1]>::try_from(found).map(|[only]| only).map_err(|several| {
        let names: Vec<String> = several.iter().map(Candidate::shown).collect();
        client.caller.error(format!(
            "has several tables of spans: {}. Choose one with {}",
            short_list(&names),
            Flag::Table
        ))
    })
}

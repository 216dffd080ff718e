//! An open table, and which times it has spans of.

use std::ops::Range;

use tailsight_model::Nanos;
use tailsight_model::time::SECOND;
use tailsight_net::Endpoint;

use super::client::Client;
use super::discovery::{self, Setup};
use super::rows::Row;
use super::table::Table;
use crate::caller::short_list;
use crate::{Ask, Error, describe_range};

/// The spans of a trace are sought this long before and after those that are known.
pub(super) const REACH: Nanos = 60 * SECOND;

pub struct ClickHouse {
    pub(super) client: Client,
    pub(super) table: Table,
}

/// The spans of a range, or of one service in it.
pub(super) struct Extent {
    pub(super) spans: u64,
    /// From the first start to just after the last.
    pub(super) range: Range<Nanos>,
}

impl ClickHouse {
    pub async fn open(server: &Endpoint, setup: &Setup) -> Result<ClickHouse, Error> {
        let mut client = Client::new(server, setup.login.clone());
        client.forbid_partial_answers().await?;
        let table = discovery::table(&mut client, setup).await?;
        Ok(ClickHouse { client, table })
    }

    /// Fails unless the server answers, and every shard of the table. It reads no rows.
    pub async fn ping(&self) -> Result<(), Error> {
        let query = format!("SELECT count() FROM {} WHERE 0", self.table.name);
        self.client.bytes(&query).await.map(drop)
    }

    /// From the first span's start to the last's that is not in the future. Unless one is, the
    /// engine knows them without reading the table.
    pub async fn whole_range(&self) -> Result<Option<Range<Nanos>>, Error> {
        let Some(Extent { range, .. }) = self.extent_where("").await? else { return Ok(None) };
        let present = crate::now() + REACH;
        if range.end > present {
            // The last hour is cheap to read, and has the answer while spans still arrive.
            for from in [present - 3600 * SECOND, 0] {
                if let Some(past) = self.extent(&(from..present), None).await? {
                    return Ok(Some(range.start..past.range.end));
                }
            }
        }
        Ok(Some(range))
    }

    pub(super) async fn extent(
        &self,
        range: &Range<Nanos>,
        service: Option<&str>,
    ) -> Result<Option<Extent>, Error> {
        let filter = self.table.filter(std::slice::from_ref(range), service);
        self.extent_where(&format!("WHERE {filter}")).await
    }

    pub(super) async fn extent_where(&self, clause: &str) -> Result<Option<Extent>, Error> {
        let Table { name, start, .. } = &self.table;
        let [first, last] =
            ["min", "max"].map(|end| start.nanos_of(&format!("{end}({})", start.column)));
        let query = format!("SELECT count(), {first}, {last} FROM {name} {clause}");
        let extent =
            |row: &mut Row| Ok(Extent { spans: row.count()?, range: row.int()?..row.int()? + 1 });
        Ok(self.client.rows(&query, extent).await?.pop().filter(|extent| extent.spans > 0))
    }

    /// What to tell a user whose question has no spans.
    pub(crate) async fn explain_absence(&self, ask: &Ask<'_>) -> Result<Error, Error> {
        let (table, range) = (&self.table, describe_range(&ask.range));
        let filter = table.filter(std::slice::from_ref(&ask.range), None);
        let query = format!(
            "SELECT {} AS _service FROM {} WHERE {filter} GROUP BY _service ORDER BY _service LIMIT 100",
            table.service, table.name
        );
        let services = self.client.rows(&query, |row| row.text()).await?;
        let message = match ask.service.filter(|_| !services.is_empty()) {
            Some(name) => {
                format!("of {name:?} {range}. Its services then are: {}", short_list(&services))
            }
            None => match self.whole_range().await? {
                Some(all) => format!("{range}. It has some {}", describe_range(&all)),
                None => "at all. Check that the collector writes to it".to_owned(),
            },
        };
        Ok(self.client.caller.error(format!("has, in {}, no spans {message}", table.shown)))
    }
}

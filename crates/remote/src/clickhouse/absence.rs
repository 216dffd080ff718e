//! What to tell a user whose question has no spans.

use super::ClickHouse;
use crate::caller::some_of;
use crate::{Ask, Error, describe_range};

impl ClickHouse {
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
                format!("of {name:?} {range}. Its services then are: {}", some_of(&services))
            }
            None => match self.whole_range().await? {
                Some(all) => format!("{range}. It has some {}", describe_range(&all)),
                None => "at all. Check that the collector writes to it".to_owned(),
            },
        };
        Ok(self.client.caller.fault(format!("has, in {}, no spans {message}", table.shown)))
    }
}

//! How old stored data is. Only the time that a server has seen pass counts, since it cannot tell a
//! long stop from a step of the wall clock, and a step must delete nothing.

use serde::{Deserialize, Serialize};
use tailsight_model::Nanos;
use tailsight_model::time::SECOND;

use crate::database::setting;
use crate::{Error, Writer};

const SETTING: &str = "clock";
/// The clock is read several times a second.
const MAX_TICK: Nanos = 10 * SECOND;
const SAVE_INTERVAL: Nanos = 60 * SECOND;
const MAX_GAPS: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Clock {
    last_read: Option<Nanos>,
    /// The stretches that were skipped, in order.
    gaps: Vec<[Nanos; 2]>,
    /// After a step back: the batches up to this id had arrived by this time, whatever they say.
    stepped_back: Option<(i64, Nanos)>,
    #[serde(skip)]
    saved: Option<Nanos>,
}

impl Clock {
    pub(crate) fn load(writer: &Writer) -> Result<Clock, Error> {
        writer.store.read(|connection| {
            let saved: String = setting(connection, SETTING)?.unwrap_or_default();
            let clock: Clock = serde_json::from_str(&saved).unwrap_or_default();
            // The first stores have only their data to say when they were last used.
            let newest = connection.query_row(
                "SELECT coalesce((SELECT received FROM batches ORDER BY id DESC LIMIT 1),
                     (SELECT max(updated) FROM cells INDEXED BY sealed_cells WHERE is_sealed),
                     (SELECT max(time) FROM scrapes))",
                [],
                |row| row.get(0),
            )?;
            Ok(Clock { last_read: clock.last_read.or(newest), ..clock })
        })
    }

    /// Gaps from before `longest_age` are forgotten.
    pub(crate) fn read(
        &mut self,
        writer: &Writer,
        now: Nanos,
        longest_age: Nanos,
    ) -> Result<(), Error> {
        let last = self.last_read.replace(now).unwrap_or(now);
        if now - last > MAX_TICK {
            self.gaps.push([last, now]);
        } else if last - now > MAX_TICK {
            self.gaps.retain(|[from, _]| *from < now);
            self.gaps.iter_mut().for_each(|[_, to]| *to = now.min(*to));
            let newest = "SELECT coalesce(max(id), 0) FROM batches";
            let id = writer.store.read(|it| Ok(it.query_row(newest, [], |row| row.get(0))?))?;
            self.stepped_back = Some((id, now));
        } else if self.saved.is_some_and(|saved| (now - saved).abs() < SAVE_INTERVAL) {
            return Ok(());
        }
        let oldest = self.time_before(now, longest_age);
        self.gaps.retain(|[_, to]| *to > oldest);
        self.gaps.drain(..self.gaps.len().saturating_sub(MAX_GAPS));
        self.saved = Some(now);
        writer.set(SETTING, serde_json::to_string(self).unwrap_or_default())
    }

    /// What arrived before this time is older than `age`.
    pub(crate) fn time_before(&self, now: Nanos, age: Nanos) -> Nanos {
        let skip = |time: Nanos, [from, to]: &[Nanos; 2]| {
            if time < *to { time - (to - from) } else { time }
        };
        self.gaps.iter().rev().fold(now - age, skip)
    }

    pub(crate) fn arrival_of(&self, batch: i64, received: Nanos) -> Nanos {
        self.stepped_back
            .filter(|&(id, _)| batch <= id)
            .map_or(received, |(_, by)| received.min(by))
    }
}

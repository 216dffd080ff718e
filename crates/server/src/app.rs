//! What the routes and the alerts share.

use std::sync::{Arc, LazyLock, Mutex};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tailsight_analysis::KindRules;
use tailsight_compare::Budget;
use tailsight_store::Source;
use tokio::sync::Semaphore;

use crate::alerts::Board;
use crate::error::Unanswered;
use crate::health::Health;
use crate::metrics::Histograms;
use crate::page::Palettes;

pub(crate) struct App {
    pub source: Arc<dyn Source>,
    /// The address of the ClickHouse that the source is, if it is one.
    pub table: Option<String>,
    pub kinds: KindRules,
    pub budget: Option<Budget>,
    /// Where users reach the server, without a slash at its end.
    pub url: String,
    pub needs_token: bool,
    pub health: Arc<Health>,
    pub board: Mutex<Board>,
    pub histograms: Mutex<Histograms>,
    pub palettes: Mutex<Palettes>,
    /// Otherwise the privacy rule guards all that is read.
    pub keeps_content: bool,
    pub lanes: Arc<Lanes>,
}

/// Questions take turns, since each may hold a large part of the memory, but only with their like.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    /// From histograms, in moments.
    Totals,
    /// From the spans of a range, in seconds.
    Spans,
    /// A what-if may take minutes.
    Search,
}

pub(crate) struct Lanes {
    turns: [Arc<Semaphore>; 3],
    /// In the shared pool, a search's jobs would go before every other question's and the alerts'.
    searchers: LazyLock<HalfOfTheCores>,
}

/// For parallel work that must leave room for other work. Without threads it uses the shared pool.
pub(crate) struct HalfOfTheCores(Option<ThreadPool>);

impl HalfOfTheCores {
    pub(crate) fn new() -> HalfOfTheCores {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        HalfOfTheCores(ThreadPoolBuilder::new().num_threads(cores.div_ceil(2)).build().ok())
    }

    pub(crate) fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.0 {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}

impl Lanes {
    pub(crate) fn new() -> Lanes {
        Lanes {
            turns: [2, 1, 1].map(|it| Arc::new(Semaphore::new(it))),
            searchers: LazyLock::new(HalfOfTheCores::new),
        }
    }

    /// `None` if the work panics.
    async fn run<T: Send + 'static>(
        self: Arc<Lanes>,
        lane: Lane,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let turn = self.turns[lane as usize].clone().acquire_owned().await;
        let outcome = tokio::task::spawn_blocking(move || {
            // The work goes on if the client hangs up, and so must its turn.
            let _turn = turn;
            match lane {
                Lane::Search => self.searchers.run(work),
                Lane::Totals | Lane::Spans => work(),
            }
        });
        outcome.await.ok()
    }
}

impl App {
    /// Runs `work` in its turn, where it may block.
    pub(crate) async fn answer<T: Send + 'static>(
        self: Arc<App>,
        lane: Lane,
        work: impl FnOnce(&App) -> Result<T, Unanswered> + Send + 'static,
    ) -> Result<T, Unanswered> {
        let outcome = self.lanes.clone().run(lane, move || work(&self)).await;
        let crashed = "this question made Tailsight fail. The server's log says where";
        outcome.unwrap_or_else(|| Err(Unanswered::Unavailable(crashed.to_owned())))
    }
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;

    #[tokio::test]
    #[allow(clippy::await_holding_lock)]
    async fn a_search_holds_up_no_other_question() {
        let lanes = Arc::new(Lanes::new());
        let (begun, mut has_begun) = tokio::sync::mpsc::unbounded_channel();
        let gate = Arc::new(std::sync::RwLock::new(()));
        let (closed, own_gate, own_lanes) = (gate.write(), gate.clone(), lanes.clone());
        let wait = move |_| drop((begun.send(()), own_gate.read()));
        let search =
            tokio::spawn(own_lanes.run(Lane::Search, || (0..999).into_par_iter().for_each(wait)));
        has_begun.recv().await;
        for lane in [Lane::Totals, Lane::Spans] {
            assert_eq!(lanes.clone().run(lane, || (0..5).into_par_iter().sum()).await, Some(10));
        }
        drop(closed);
        assert_eq!(search.await.unwrap(), Some(()));
    }
}

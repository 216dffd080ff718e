//! What the routes and the alerts share.

use std::sync::{Arc, Mutex};

use tailsight_analysis::KindRules;
use tailsight_compare::Budget;
use tailsight_store::Source;
use tokio::sync::Semaphore;

use crate::alerts::Board;
use crate::error::Unanswered;
use crate::health::Health;
use crate::metrics::Histograms;

pub(crate) struct App {
    pub source: Box<dyn Source>,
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
    /// Questions take turns, since each may hold a large part of the memory.
    pub turn: Arc<Semaphore>,
}

impl App {
    /// Runs `work` in its turn, where it may block.
    pub(crate) async fn answer<T: Send + 'static>(
        self: Arc<App>,
        work: impl FnOnce(&App) -> Result<T, Unanswered> + Send + 'static,
    ) -> Result<T, Unanswered> {
        let turn = self.turn.clone().acquire_owned().await;
        let outcome = tokio::task::spawn_blocking(move || {
            // The work goes on if the client hangs up, and so must its turn.
            let _turn = turn;
            work(&self)
        });
        let crashed = "this question made Tailsight fail. The server's log says where";
        outcome.await.unwrap_or_else(|_| Err(Unanswered::Unavailable(crashed.to_owned())))
    }
}

//! Alerts from a budget. `conditions` says what is wrong in the latest window, `blame` where,
//! `states` whether that has lasted, and `notify` tells others.

mod blame;
mod conditions;
mod drift;
mod notify;

mod states;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailsight_collect::now;
use tailsight_compare::Budget;
use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_net::Endpoint;
use tailsight_store::{EndpointSummary, Writer, folds_into};
use tokio::task::block_in_place;
use tokio::time::MissedTickBehavior;

use self::notify::Notifier;
pub(crate) use self::states::RESOLVED;
use self::states::States;
use crate::api::Alert;
use crate::app::{App, HalfOfTheCores};
use crate::health::locked;

const EVALUATIONS_PER_WINDOW: Nanos = 20;
/// A window ends this long ago at most, by when exporters have sent all of its traces.
const MAX_DELAY: Nanos = 10 * SECOND;
/// In the store, so that a restart resolves what was firing and announces nothing twice.
const SAVED_ALERTS: &str = "firing_alerts";
const SAVED_HISTORY: &str = "resolved_alerts";
const MAX_HISTORY: usize = 500;

pub struct Alerting {
    pub budget: Budget,
    pub window: Nanos,
    /// For how long something must be wrong to fire, and right again to be resolved.
    pub hold: Nanos,
    /// A limit is not judged on fewer.
    pub min_requests: u64,
    pub alertmanagers: Vec<Endpoint>,
    pub webhooks: Vec<Endpoint>,
}

/// The latest evaluation, for the page and the API.
#[derive(Default)]
pub(crate) struct Board {
    pub evaluated_at: Option<Nanos>,
    pub alerts: Vec<Alert>,
    /// The latest first.
    pub resolved: Vec<Alert>,
    /// By service and endpoint, for those that had a limit judged: whether any was broken.
    is_over: BTreeMap<(String, String), bool>,
}

impl Board {
    /// With the history that a store has, which a server without a budget shows too.
    pub(crate) fn remembering(store: &Writer) -> Board {
        Board { resolved: saved(store, SAVED_HISTORY), ..Board::default() }
    }

    pub(crate) fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.alerts.iter().filter(|alert| alert.status == states::FIRING)
    }

    pub(crate) fn state_of(
        &self,
        budget: Option<&Budget>,
        endpoint: &EndpointSummary,
    ) -> &'static str {
        let covers = |budget: &Budget| budget.covers(&[&endpoint.name, &endpoint.full_name()]);
        // Numbered names may be folded in the alerts' window and not in the range, or the reverse.
        let own = self.is_over.iter().filter(|((service, name), _)| {
            *service == endpoint.service
                && (folds_into(name, &endpoint.name) || folds_into(&endpoint.name, name))
        });
        match own.map(|(_, is_over)| *is_over).max() {
            Some(true) => "over",
            Some(false) => "within",
            None if budget.is_some_and(covers) => "not_checked",
            None => "none",
        }
    }
}

impl Alerting {
    /// Evaluates until the future is dropped. Without `memory`, a restart forgets what was firing.
    pub(crate) async fn watch(mut self, app: Arc<App>, memory: Option<Arc<Writer>>) {
        let firing = memory.as_ref().map(|it| saved(it, SAVED_ALERTS)).unwrap_or_default();
        let mut states = States::new(self.hold, self.window, firing, now());
        let (managers, hooks) = (&mut self.alertmanagers, &mut self.webhooks);
        let mut notifier = Notifier::new(std::mem::take(managers), std::mem::take(hooks));
        let interval = (self.window / EVALUATIONS_PER_WINDOW).clamp(250 * MILLISECOND, 15 * SECOND);
        let mut ticks = tokio::time::interval(Duration::from_nanos(interval as u64));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (alerting, delay) = (Arc::new(self), |window: Nanos| (window / 2).min(MAX_DELAY));
        // In the shared pool, a check would hold up whoever is waiting for the page.
        let pool = Arc::new(HalfOfTheCores::new());
        loop {
            ticks.tick().await;
            let end = (now() - delay(alerting.window)) / SECOND * SECOND;
            let (own_app, own, pool) = (app.clone(), alerting.clone(), pool.clone());
            let evaluate = move || conditions::evaluate(&own_app, &own, end - own.window..end);
            let evaluate = move || pool.run(evaluate);
            let Ok(evaluation) = tokio::task::spawn_blocking(evaluate).await else { continue };

            let time = now();
            let changes = states.update(evaluation.conditions, evaluation.is_blind, time);
            let (alerts, is_over) = (states.all(), evaluation.is_over);
            let mut resolved = changes.clone();
            resolved.retain(|alert| alert.status == RESOLVED);
            resolved.extend(locked(&app.board).resolved.iter().cloned());
            resolved.truncate(MAX_HISTORY);
            *locked(&app.board) =
                Board { evaluated_at: Some(time), alerts, resolved: resolved.clone(), is_over };
            let firing: Vec<Alert> = locked(&app.board).firing().cloned().collect();
            changes.iter().for_each(|alert| app.health.observer.note(&notify::line(alert)));
            notifier.send(&app, &firing, &changes).await;
            if let Some(store) = memory.as_ref().filter(|_| !changes.is_empty()) {
                for (key, alerts) in [(SAVED_HISTORY, &resolved), (SAVED_ALERTS, &firing)] {
                    let json = serde_json::to_string(alerts).unwrap_or_default();
                    block_in_place(|| store.set(key, json))
                        .unwrap_or_else(|error| app.health.store_failed(&error));
                }
            }
        }
    }
}

fn saved(store: &Writer, key: &str) -> Vec<Alert> {
    let json = store.setting::<String>(key).ok().flatten().unwrap_or_default();
    let mut alerts: Vec<Alert> = serde_json::from_str(&json).unwrap_or_default();
    // An older server's may quote what is withheld now. One that is still true comes back.
    alerts.iter_mut().for_each(|alert| drop(alert.annotations.remove("finding")));
    alerts
}

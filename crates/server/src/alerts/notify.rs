//! Tells Alertmanagers and webhooks. One that is down is tried again at each evaluation.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tailsight_net::{Endpoint, Error};
use tailsight_report::text::printable;

use super::states::{FIRING, RESOLVED};
use crate::api::Alert;
use crate::app::App;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Beyond this, the oldest that could not be delivered are dropped.
const MAX_UNDELIVERED: usize = 1000;

/// Each receiver with the changes that it has yet to get.
pub(super) struct Notifier {
    alertmanagers: Vec<(Endpoint, VecDeque<Alert>)>,
    webhooks: Vec<(Endpoint, VecDeque<Alert>)>,
}

impl Notifier {
    pub(super) fn new(alertmanagers: Vec<Endpoint>, webhooks: Vec<Endpoint>) -> Notifier {
        let webhooks = webhooks.into_iter().map(Endpoint::with_secret_path);
        Notifier {
            alertmanagers: alertmanagers.into_iter().map(|it| (it, VecDeque::new())).collect(),
            webhooks: webhooks.map(|webhook| (webhook, VecDeque::new())).collect(),
        }
    }

    pub(super) async fn send(&mut self, app: &App, firing: &[Alert], changes: &[Alert]) {
        for (_, undelivered) in self.alertmanagers.iter_mut().chain(&mut self.webhooks) {
            undelivered.extend(changes.iter().cloned());
            undelivered.drain(..undelivered.len().saturating_sub(MAX_UNDELIVERED));
        }
        let managers =
            self.alertmanagers.iter_mut().map(|(to, it)| to_alertmanager(to, it, firing));
        let webhooks = self.webhooks.iter_mut().map(|(to, it)| to_webhook(to, it, &app.url));
        let (managers, webhooks) = tokio::join!(join_all(managers), join_all(webhooks));
        for (nth, outcome) in managers.into_iter().chain(webhooks).enumerate() {
            if let Err(error) = outcome {
                app.health.figures.notification_failures.add(1);
                app.health
                    .warn(&format!("receiver {nth}"), &format!("cannot send alerts: {error}"));
            }
        }
    }
}

/// Alertmanager forgets what it is not told again.
async fn to_alertmanager(
    to: &Endpoint,
    undelivered: &mut VecDeque<Alert>,
    firing: &[Alert],
) -> Result<(), Error> {
    let resolved = undelivered.iter().filter(|alert| alert.status == RESOLVED);
    let alerts: Vec<Value> = (resolved.chain(firing))
        .map(|it| {
            json!({"labels": it.labels, "annotations": it.annotations, "startsAt": it.starts_at,
                "endsAt": it.ends_at, "generatorURL": it.generator_url})
        })
        .collect();
    if !alerts.is_empty() {
        to.post_json("api/v2/alerts", &alerts.into(), TIMEOUT).await?;
    }
    undelivered.clear();
    Ok(())
}

/// One post for each change, in order. Its shape is that of Alertmanager's webhook, with `text`
/// for chat services.
async fn to_webhook(
    to: &Endpoint,
    undelivered: &mut VecDeque<Alert>,
    url: &str,
) -> Result<(), Error> {
    while let Some(alert) = undelivered.front() {
        // Slack reads these three as markup, and a span's name could call the whole channel.
        let text =
            printable(&line(alert)).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let body = json!({
            "version": "4", "receiver": "tailsight", "status": alert.status, "alerts": [alert],
            "groupLabels": alert.labels, "commonLabels": alert.labels,
            "commonAnnotations": alert.annotations, "externalURL": url, "text": text,
        });
        let outcome = to.post_json("", &body, TIMEOUT).await;
        // One that will never be taken must not hold up the rest.
        let is_final = matches!(&outcome, Err(Error::Refused { status, .. })
            if matches!(status.as_u16(), 400 | 413 | 422));
        if outcome.is_ok() || is_final {
            undelivered.pop_front();
        }
        outcome?;
    }
    Ok(())
}

/// For a log or a chat.
pub(super) fn line(alert: &Alert) -> String {
    let [summary, finding] = ["summary", "finding"].map(|key| alert.annotations.get(key));
    let name = alert.labels.get("alertname").map_or("", String::as_str);
    let (summary, url) = (summary.map_or("", String::as_str), &alert.generator_url);
    match finding {
        _ if alert.status != FIRING => format!("Resolved {name}, which last said: {summary}"),
        Some(finding) => format!("Firing {name}: {summary} Why: {finding} {url}"),
        None => format!("Firing {name}: {summary} {url}"),
    }
}

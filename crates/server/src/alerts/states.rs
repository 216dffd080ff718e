//! When a condition becomes an alert, and when that ends. It knows no clock.

use std::collections::BTreeMap;

use tailsight_model::Nanos;
use tailsight_model::time::SECOND;
use tailsight_report::CauseId;

use super::conditions::NO_DATA;
use crate::api::Alert;
use crate::parameters::show_time;

pub(super) const PENDING: &str = "pending";
pub(super) const FIRING: &str = "firing";
pub(crate) const RESOLVED: &str = "resolved";
/// Alertmanager ends an alert that is not sent again. This is long enough for a restart.
const LIFETIME: Nanos = 300 * SECOND;
/// A sender can make up endpoints without end.
const MAX_ALERTS: usize = 500;

pub(super) type Labels = BTreeMap<String, String>;

/// What is not listed is neither broken nor surely sound, as with too few requests.
pub(super) enum Condition {
    Broken {
        annotations: Labels,
        url: String,
        /// How far it is over its limit, in that limit's unit. Zero if it has none.
        excess: f64,
    },
    /// With room to spare.
    Sound,
}

#[derive(Default)]
pub(super) struct Conditions {
    pub known: BTreeMap<Labels, Condition>,
    /// Those that are sound unless they are listed, by `alertname`.
    pub sound_by_default: Vec<&'static str>,
    /// The exceptions: whatever has all the labels of one of these.
    pub unsure: Vec<Labels>,
}

struct Tracked {
    alert: Alert,
    broken_since: Nanos,
    unbroken_since: Option<Nanos>,
    sound_since: Option<Nanos>,
    /// Its last figure is that of the recovery, so it is resolved with its worst.
    worst: Option<(f64, Labels, String)>,
    /// When it last had a cause, and its annotations then.
    explained: Option<(Nanos, Labels)>,
}

pub(super) struct States {
    hold: Nanos,
    window: Nanos,
    started: Nanos,
    tracked: BTreeMap<Labels, Tracked>,
}

impl States {
    pub(super) fn new(hold: Nanos, window: Nanos, firing: Vec<Alert>, now: Nanos) -> States {
        let track = |alert: Alert| (alert.labels.clone(), Tracked::new(alert, now));
        States { hold, window, started: now, tracked: firing.into_iter().map(track).collect() }
    }

    pub(super) fn all(&self) -> Vec<Alert> {
        self.tracked.values().map(|tracked| tracked.alert.clone()).collect()
    }

    /// Returns the alerts that began to fire or were resolved. While `is_blind`, none is resolved.
    pub(super) fn update(
        &mut self,
        mut conditions: Conditions,
        is_blind: bool,
        now: Nanos,
    ) -> Vec<Alert> {
        for (labels, condition) in &conditions.known {
            // The server's own absence is no news.
            let is_early = labels["alertname"] == NO_DATA && now - self.started < self.window;
            let is_new = matches!(condition, Condition::Broken { .. }) && (is_blind || !is_early);
            if is_new && self.tracked.len() < MAX_ALERTS && !self.tracked.contains_key(labels) {
                let alert = Alert {
                    status: PENDING.to_owned(),
                    labels: labels.clone(),
                    annotations: Labels::new(),
                    starts_at: show_time(now),
                    ends_at: String::new(),
                    generator_url: String::new(),
                };
                self.tracked.insert(labels.clone(), Tracked::new(alert, now));
            }
        }
        let mut changes = Vec::new();
        self.tracked.retain(|labels, tracked| {
            let by_default = labels.get("alertname").is_some_and(|name| {
                conditions.sound_by_default.contains(&&**name)
                    && !conditions
                        .unsure
                        .iter()
                        .any(|some| some.iter().all(|(key, it)| labels.get(key) == Some(it)))
            });
            let condition = conditions.known.remove(labels);
            let before = tracked.alert.status.clone();
            tracked.alert.ends_at = show_time(now + LIFETIME);
            match condition.or(by_default.then_some(Condition::Sound)) {
                Some(Condition::Broken { mut annotations, url, excess }) => {
                    tracked.keep_cause(&mut annotations, now, self.window);
                    if tracked.worst.as_ref().is_none_or(|it| it.0 <= excess) {
                        tracked.worst = Some((excess, annotations.clone(), url.clone()));
                    }
                    (tracked.alert.annotations, tracked.alert.generator_url) = (annotations, url);
                    (tracked.unbroken_since, tracked.sound_since) = (None, None);
                    if now - tracked.broken_since >= self.hold {
                        tracked.alert.status = FIRING.to_owned();
                    }
                }
                _ if before == PENDING => return false,
                _ if is_blind => (tracked.unbroken_since, tracked.sound_since) = (None, None),
                condition => {
                    let unbroken_for = now - *tracked.unbroken_since.get_or_insert(now);
                    tracked.sound_since = condition.map(|_| tracked.sound_since.unwrap_or(now));
                    // Just under its limit it may well be back, so that takes a window longer.
                    if tracked.sound_since.is_some_and(|since| now - since >= self.hold)
                        || unbroken_for >= self.hold + self.window
                    {
                        tracked.alert.status = RESOLVED.to_owned();
                        tracked.alert.ends_at = show_time(now);
                        if let Some((_, annotations, url)) = tracked.worst.take() {
                            (tracked.alert.annotations, tracked.alert.generator_url) =
                                (annotations, url);
                        }
                    }
                }
            }
            changes.extend((tracked.alert.status != before).then(|| tracked.alert.clone()));
            tracked.alert.status != RESOLVED
        });
        changes
    }
}

impl Tracked {
    /// Of a large window only a few moments are read whole, and they may not show the cause. One that
    /// was found in the same stage, in a window with mostly the same requests, still holds.
    fn keep_cause(&mut self, annotations: &mut Labels, now: Nanos, window: Nanos) {
        match annotations.get("cause") {
            Some(cause) if cause != CauseId::Unexplained.name() => {
                self.explained = Some((now, annotations.clone()));
            }
            Some(_) => {
                let holds = |(then, earlier): &&(Nanos, Labels)| {
                    now - then < window / 2 && earlier.get("stage") == annotations.get("stage")
                };
                if let Some((_, earlier)) = self.explained.as_ref().filter(holds) {
                    let of_cause =
                        earlier.iter().filter(|it| ["cause", "finding"].contains(&&**it.0));
                    annotations.extend(of_cause.map(|(key, value)| (key.clone(), value.clone())));
                }
            }
            None => {}
        }
    }

    fn new(alert: Alert, now: Nanos) -> Tracked {
        Tracked {
            alert,
            broken_since: now,
            unbroken_since: None,
            sound_since: None,
            worst: None,
            explained: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter a tick: `B`roken, `s`ound, `?` for neither and `x` for blind. The hold is two ticks
    /// and the window three. The answer has `F` where it fires and `R` where it is resolved.
    fn changes(name: &str, ticks: &str) -> String {
        let mut states = States::new(2, 3, Vec::new(), 0);
        let tick = |(now, letter)| {
            let condition = match letter {
                'B' => Some(Condition::Broken {
                    annotations: Labels::new(),
                    url: String::new(),
                    excess: 0.0,
                }),
                's' => Some(Condition::Sound),
                _ => None,
            };
            let labels = Labels::from([("alertname".to_owned(), name.to_owned())]);
            let known = condition.map(|condition| (labels, condition)).into_iter().collect();
            let conditions = Conditions { known, ..Conditions::default() };
            match &states.update(conditions, letter == 'x', now)[..] {
                [] => '.',
                [alert] if alert.status == FIRING => 'F',
                _ => 'R',
            }
        };
        (0..).zip(ticks.chars()).map(tick).collect()
    }

    #[test]
    fn an_alert_does_not_flap() {
        assert_eq!(changes("a", "BBsBBsBB?BB"), "...........");
        assert_eq!(changes("a", "BBBssBssBsss"), "..F........R");
        assert_eq!(changes("a", "BBB????B??????"), "..F..........R");
    }

    #[test]
    fn a_cause_outlasts_an_unexplained_check_only_while_their_windows_overlap() {
        let mut states = States::new(0, 10, Vec::new(), 0);
        let mut tick = |now, stage: &str, cause: &str| {
            let pairs = [("stage", stage), ("cause", cause)];
            let annotations = Labels::from(pairs.map(|it| (it.0.to_owned(), it.1.to_owned())));
            let labels = Labels::from([("alertname".to_owned(), "a".to_owned())]);
            let known =
                [(labels, Condition::Broken { annotations, url: String::new(), excess: 0.0 })];
            states.update(Conditions { known: known.into(), ..Conditions::default() }, false, now);
            states.all()[0].annotations["cause"].clone()
        };
        assert_eq!(tick(0, "queue", "padding"), "padding");
        assert_eq!(tick(1, "queue", "unexplained"), "padding");
        assert_eq!(tick(2, "forward", "unexplained"), "unexplained");
        assert_eq!(tick(5, "queue", "unexplained"), "unexplained");
    }

    #[test]
    fn nothing_is_resolved_while_the_store_cannot_be_read() {
        assert_eq!(changes("a", "BBBsxxxxxxxsss"), "..F..........R");
    }

    #[test]
    fn a_server_that_has_just_started_does_not_miss_data() {
        assert_eq!(changes(NO_DATA, "BBBBBB"), ".....F");
    }
}

//! Where prompts depart from each other. Times are milliseconds.

use super::Victims;
use crate::number::{duration, figure, fine_percent};

/// Prompts that differ early on, and go on with text that was sent before.
#[derive(Clone, Debug, PartialEq)]
pub struct Departure {
    /// Such as `system message`, and the character in it.
    pub part: String,
    pub at: f64,
    /// Of all requests.
    pub share: f64,
    pub repeated_chars: f64,
    pub cost: f64,
    /// The server timed its work on the prompt.
    pub is_timed: bool,
}

impl Departure {
    pub(super) const REMEDY: &str = "Move what varies there (a time, an id, a user's name) to the \
        end of the prompt, or round it so that it changes seldom.";

    pub(super) fn sentence(&self, who: Victims) -> String {
        let Departure { part, at, share, .. } = self;
        format!(
            "The {part} differs from {} in {}, which {} {}. {who} sent about {} characters after that which earlier requests had too, and a prefix cache ends at the first difference.",
            if *at < 1.0 {
                "its first characters".to_owned()
            } else {
                format!("about character {}", figure(*at).trim_end_matches(".0"))
            },
            if *share >= 0.9 {
                "each request".to_owned()
            } else {
                format!("{} of the requests", fine_percent(*share))
            },
            if self.is_timed { "costs" } else { "may cost" },
            duration(self.cost),
            figure(self.repeated_chars)
        )
    }
}

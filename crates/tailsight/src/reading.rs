//! What the user sees while the inputs are read.

use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tailsight_formats::Progress;
use tailsight_pipeline::Watchers;

use crate::console::Console;

/// A quicker read is over before a bar could be of use.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);

pub fn reading<T>(read: impl FnOnce(Watchers) -> Result<T>) -> Result<T> {
    let bar = Bar { bar: ProgressBar::hidden(), began: Instant::now(), shown: Once::new() };
    let outcome = read(Watchers { observer: &Console::new(), bytes: &bar });
    bar.bar.finish_and_clear();
    outcome
}

/// Drawn on standard error, and only if that is a terminal.
struct Bar {
    bar: ProgressBar,
    began: Instant,
    shown: Once,
}

impl Progress for Bar {
    fn begin(&self, total: Option<u64>) {
        let template = match total {
            Some(_) => "Reading {bar:40} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
            None => "Reading {spinner} {decimal_bytes}",
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.bar.set_style(style);
        }
        self.bar.set_position(0);
        self.bar.set_length(total.unwrap_or(u64::MAX));
    }

    fn advance(&self, bytes: u64) {
        if self.began.elapsed() > PROGRESS_DELAY {
            self.shown.call_once(|| self.bar.set_draw_target(ProgressDrawTarget::stderr()));
        }
        self.bar.inc(bytes);
    }
}

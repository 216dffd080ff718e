//! Standard error during a long wait: a line of progress that is redrawn on a terminal, and written
//! now and then elsewhere.

use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::ProgressBar;
use tailsight_collect::Observer;

use crate::output;

const SECONDS_PER_LOGGED_LINE: u64 = 30;

pub struct Console {
    spinner: ProgressBar,
    lines_logged: AtomicU64,
}

impl Console {
    pub fn new() -> Console {
        Console { spinner: ProgressBar::new_spinner(), lines_logged: AtomicU64::new(0) }
    }
}

impl Observer for Console {
    fn progress(&self, state: &str) {
        let seconds = self.spinner.elapsed().as_secs();
        let line = format!("{seconds} s: {state}");
        let lines_due = seconds / SECONDS_PER_LOGGED_LINE;
        if !self.spinner.is_hidden() {
            self.spinner.set_message(tailsight_report::text::printable(&line));
            self.spinner.tick();
        } else if self.lines_logged.swap(lines_due, Ordering::Relaxed) < lines_due {
            output::note(&line);
        }
    }

    fn clear(&self) {
        self.spinner.finish_and_clear();
        self.spinner.reset();
    }

    fn note(&self, message: &str) {
        self.spinner.suspend(|| output::note(message));
    }

    fn warn(&self, message: &str) {
        self.spinner.suspend(|| output::complain("warning", message));
    }
}

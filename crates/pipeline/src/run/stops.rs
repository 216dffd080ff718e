//! The user's ways to say "stop".

use std::io;
use std::task::Poll;

#[cfg(unix)]
use tokio::signal::unix::Signal;
#[cfg(windows)]
use tokio::signal::windows::CtrlC as Signal;

/// From its creation on, these signals no longer end the process.
pub struct Stops {
    signals: Vec<Signal>,
    /// Whether [`Stops::next`] has ever returned.
    pub has_come: bool,
}

impl Stops {
    #[cfg(unix)]
    pub fn catch() -> io::Result<Stops> {
        use tokio::signal::unix::{SignalKind, signal};

        let mut signals = vec![signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
        // A lost terminal is a stop. `nohup` leaves none, and its hang-ups must stay ignored.
        if io::IsTerminal::is_terminal(&io::stderr()) {
            signals.push(signal(SignalKind::hangup())?);
        }
        Ok(Stops { signals, has_come: false })
    }

    #[cfg(windows)]
    pub fn catch() -> io::Result<Stops> {
        Ok(Stops { signals: vec![tokio::signal::windows::ctrl_c()?], has_come: false })
    }

    pub async fn next(&mut self) {
        let poll = |context: &mut std::task::Context| {
            let has_come =
                self.signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if has_come { Poll::Ready(()) } else { Poll::Pending }
        };
        std::future::poll_fn(poll).await;
        self.has_come = true;
    }
}

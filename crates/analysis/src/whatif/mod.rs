//! What a change would buy: fits a model to the recording, and replays its arrivals.

mod change;
mod clients;
mod model;

pub use change::Change;

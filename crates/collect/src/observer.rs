//! How this crate reaches the user, without knowing of a terminal.

pub trait Observer: Send + Sync {
    fn note(&self, message: &str);
    fn warn(&self, message: &str);
    /// The state of a long wait, which replaces the last one.
    fn progress(&self, _state: &str) {}
    /// The wait is over.
    fn clear(&self) {}
}

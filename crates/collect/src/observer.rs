//! How this crate reaches the user, without knowing of a terminal.

pub trait Observer: Send + Sync {
    fn note(&self, message: &str);
    fn warn(&self, message: &str);
}

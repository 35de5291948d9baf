//! The reply to Redis's INFO, while it is being built.

pub trait Info {
    /// Returns whether the section was asked for. Only then may lines be added.
    fn begin_section(&mut self, name: &str) -> bool;

    /// Neither may hold a control character.
    fn add(&mut self, name: &str, value: &str);
}

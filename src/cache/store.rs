//! What the cache needs from the place where entries live.

use std::time::Duration;

use super::Stamp;
use crate::schema::{Definition, Row};

pub trait Store {
    /// Whether evictions are addressed to this node. If not, it may remember nothing.
    fn is_primary(&self) -> bool;

    /// Whether more entries would soon push other keys out, or leave no room for them.
    fn is_nearly_full(&self) -> bool {
        false
    }

    /// Writes an entry that expires after `life`, unless writing is not safe now. Returns whether it did.
    fn put(&mut self, def: &Definition, key: &[u8], row: &Row, stamp: Stamp, life: Option<Duration>) -> bool;

    fn remove(&mut self, key: &[u8]) -> Removal;

    /// The row has changed. Clients may hold a copy even if the store has none.
    fn touch(&mut self, _key: &[u8]) {}

    fn stamp(&mut self, key: &[u8]) -> Option<Stamp>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    Removed,
    Missing,
    /// The entry may exist, but cannot be deleted now.
    Refused,
}

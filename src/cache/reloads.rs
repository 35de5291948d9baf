//! One table's rows that are to be read again with no client waiting.
//!
//! A key stays listed until its read has been stored, so further changes and hits meanwhile add nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use crate::base::{HashMap, Tick};
use crate::schema::Key;

/// The wait before a changed row is read, and so the least time between two reads of a busy one.
pub const RELOAD_DELAY: Duration = Duration::from_millis(25);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Reloads {
    /// How often each key has been tried.
    attempts: HashMap<Key, u32>,
    due: BinaryHeap<Reverse<(Tick, Key)>>,
}

impl Reloads {
    /// Returns whether there was room.
    pub fn add(&mut self, key: &[u8], due: Tick, most_keys: usize) -> bool {
        if self.attempts.contains_key(key) {
            return true;
        }
        let has_room = self.attempts.len() < most_keys;
        if has_room {
            self.attempts.insert(key.into(), 0);
            self.due.push(Reverse((due, key.into())));
        }
        has_room
    }

    pub fn len(&self) -> usize {
        self.attempts.len()
    }

    pub fn next_due(&self) -> Option<Tick> {
        self.due.peek().map(|Reverse((due, _))| *due)
    }

    /// The caller must end each key's turn with `finish` or `retry`.
    pub fn pop_due(&mut self, now: Tick) -> Option<Key> {
        self.next_due().filter(|&due| due <= now).and_then(|_| self.due.pop()).map(|Reverse((_, key))| key)
    }

    pub fn finish(&mut self, key: &[u8]) {
        self.attempts.remove(key);
        if self.attempts.is_empty() {
            self.attempts.shrink_to(1024);
            self.due.shrink_to(1024);
        }
    }

    /// Tries again, a little later each time, unless the key has had `most_attempts`. Returns whether it will.
    pub fn retry(&mut self, key: Key, now: Tick, most_attempts: u32) -> bool {
        let Some(attempts) = self.attempts.get_mut(&key) else { return false };
        *attempts = attempts.saturating_add(1);
        if *attempts >= most_attempts {
            self.finish(&key);
            return false;
        }
        self.due.push(Reverse((now.after((RELOAD_DELAY * *attempts).min(LONGEST_WAIT)), key)));
        true
    }
}

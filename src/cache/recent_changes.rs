//! A table's recent changes, kept for as long as a read could have missed them.
//!
//! A change overtakes a read if the cache learnt of it after the read was sent, or if it was not yet known to be visible
//! when the read ran. When there are too many changes to keep apart, they merge into one for the whole table.

use crate::base::{HashMap, Tick};
use crate::schema::{Definition, Mark, Note, Notes};

use super::spelling;

const MOST_ROWS: usize = 16_384;

#[derive(Clone, Copy, Debug, Default)]
pub struct KnownChange {
    /// When the cache learnt of the change.
    pub at: Tick,
    /// The change is visible once the watermark reaches this.
    pub mark: Mark,
}

/// When a read was sent, and the watermark that held before it ran.
#[derive(Clone, Copy, Debug)]
pub struct ReadStart {
    pub sent: Tick,
    pub visible: Mark,
}

impl ReadStart {
    /// The worker found this watermark just before it read.
    pub fn with_watermark(self, visible: Mark) -> Self {
        Self { visible: self.visible.max(visible), ..self }
    }
}

impl KnownChange {
    /// One that did not come from the binlog, and so waits for no watermark.
    pub fn unlogged(at: Tick) -> Self {
        Self { at, mark: Mark::default() }
    }

    pub fn overtakes(self, start: ReadStart) -> bool {
        self.at > start.sent || self.mark > start.visible
    }

    fn merge(&mut self, other: Self) {
        *self = Self { at: self.at.max(other.at), mark: self.mark.max(other.mark) };
    }
}

#[derive(Default)]
pub struct RecentChanges {
    /// By fingerprint, class or note.
    rows: HashMap<u64, KnownChange>,
    table: KnownChange,
    /// The latest new key that may end any absence, because it is unknown or its table is collated.
    new_key: KnownChange,
    /// The latest change to an ancestor.
    cascade: KnownChange,
}

impl RecentChanges {
    pub fn add_row(&mut self, fingerprint: u64, change: KnownChange) {
        let has_room = self.rows.len() < MOST_ROWS;
        if has_room { self.rows.entry(fingerprint).or_default() } else { &mut self.table }.merge(change);
    }

    pub fn add_ancestor(&mut self, note: Note, change: KnownChange) {
        self.add_row(note.number().into(), change);
        self.cascade.merge(change);
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    pub fn last_cascade(&self) -> KnownChange {
        self.cascade
    }

    pub fn add_table(&mut self, change: KnownChange) {
        self.table.merge(change);
    }

    pub fn add_new_key(&mut self, change: KnownChange) {
        self.new_key.merge(change);
    }

    pub fn last_new_key(&self) -> Tick {
        self.new_key.at
    }

    /// Whether a read may have missed a change to the whole table.
    pub fn overtake_table(&self, start: ReadStart) -> bool {
        self.table.overtakes(start)
    }

    /// Whether a read of the row at `key` may have missed a change.
    pub fn overtake_row(&self, def: &Definition, key: &[u8], start: ReadStart) -> bool {
        let overtakes = |fingerprint| self.rows.get(&fingerprint).is_some_and(|change| change.overtakes(start));
        self.table.overtakes(start) || (!self.rows.is_empty() && spelling::any_fingerprint(def, key, overtakes))
    }

    /// Whether a read of a row with these notes may have missed a change to an ancestor.
    pub fn overtake_notes(&self, notes: &Notes, start: ReadStart) -> bool {
        notes.iter().any(|note| self.rows.get(&note.number().into()).is_some_and(|change| change.overtakes(start)))
    }

    /// Whether a read that found nothing at `key` may have missed a change.
    pub fn overtake_absence(&self, def: &Definition, key: &[u8], start: ReadStart) -> bool {
        self.new_key.overtakes(start) || self.overtake_row(def, key, start)
    }

    /// Forgets what no read from `oldest` on can miss.
    pub fn prune(&mut self, oldest: ReadStart) {
        self.rows.retain(|_, change| change.overtakes(oldest));
        if self.rows.is_empty() {
            self.rows.shrink_to(64);
        }
    }
}

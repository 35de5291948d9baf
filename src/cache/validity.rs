//! Which of a table's entries in Redis have been dropped without being deleted.
//!
//! A floor is a time: entries that were read before it are dead. So raising the table's floor drops all of them in
//! constant time. A mask is a floor for one key, or for one class of spellings, whose entries could not be deleted.

use std::mem::take;

use super::doubts::Doubts;
use super::saved::Span;
use super::{Stamp, spelling};
use crate::base::{HashMap, Tick};
use crate::schema::Definition;

pub struct Validity {
    floor: Tick,
    /// Whether anything was stored or inherited since the floor last rose.
    has_entries: bool,
    /// A floor for only the entries that were stored without a feed's protection. SYNC raises it.
    unwatched_floor: Tick,
    has_unwatched_entries: bool,
    /// By fingerprint or class.
    masks: HashMap<u64, Tick>,
    doubts: Doubts,
    /// The stamps of other processes that count too until the floor rises, and when each span began on this clock.
    inherited: Vec<(Span, Tick)>,
}

impl Validity {
    pub fn new(now: Tick) -> Self {
        Self {
            floor: now,
            has_entries: false,
            unwatched_floor: now,
            has_unwatched_entries: false,
            masks: HashMap::default(),
            doubts: Doubts::default(),
            inherited: Vec::new(),
        }
    }

    pub fn floor(&self) -> Tick {
        self.floor
    }

    pub fn has_entries(&self) -> bool {
        self.has_entries
    }

    pub fn note_stored(&mut self, stamp: Stamp) {
        self.has_entries = true;
        self.has_unwatched_entries |= !stamp.is_watched;
        self.doubts.add_in_use(&stamp.notes);
    }

    /// Whether this process gave out the stamp, since the floor last rose.
    pub fn is_own(&self, stamp: Stamp, now: Tick) -> bool {
        (self.floor..=now).contains(&stamp.sent)
    }

    /// Returns whether that leaves dead entries in Redis.
    pub fn drop_all(&mut self, at: Tick) -> bool {
        (self.floor, self.masks, self.inherited) = (at, HashMap::default(), Vec::new());
        self.doubts = Doubts::default();
        take(&mut self.has_entries)
    }

    /// Returns whether that leaves dead entries in Redis.
    pub fn drop_unwatched(&mut self, at: Tick) -> bool {
        self.unwatched_floor = at;
        take(&mut self.has_unwatched_entries)
    }

    pub fn is_dropped_as_unwatched(&self, stamp: Stamp) -> bool {
        !stamp.is_watched && stamp.sent < self.unwatched_floor
    }

    pub fn mask(&mut self, fingerprint: u64, at: Tick) {
        self.masks.insert(fingerprint, at);
    }

    /// Whether a mask has come over the key since `read`.
    pub fn is_masked(&self, def: &Definition, key: &[u8], read: Tick) -> bool {
        let is_later = |fingerprint| self.masks.get(&fingerprint).is_some_and(|&mask| mask > read);
        !self.masks.is_empty() && spelling::any_fingerprint(def, key, is_later)
    }

    pub fn doubts(&self) -> &Doubts {
        &self.doubts
    }

    pub fn doubts_mut(&mut self) -> &mut Doubts {
        &mut self.doubts
    }

    pub fn mask_count(&self) -> usize {
        self.masks.len()
    }

    pub fn latest_mask(&self) -> Option<Tick> {
        self.masks.values().copied().max()
    }

    /// A sweep that began at `started` has deleted the entries under the earlier masks and doubts. Returns whether
    /// there were any.
    pub fn note_swept(&mut self, started: Tick) -> bool {
        let before = self.masks.len() + self.doubts.len();
        self.doubts.lift(started);
        self.masks.retain(|_, mask| *mask > started);
        self.masks.shrink_to_fit();
        self.masks.len() + self.doubts.len() < before
    }

    pub fn inherit(&mut self, spans: Vec<(Span, Tick)>) {
        self.has_entries |= !spans.is_empty();
        self.inherited = spans;
    }

    pub fn inherited(&self) -> impl Iterator<Item = Span> {
        self.inherited.iter().map(|(span, _)| *span)
    }

    /// When an entry that another process stamped was read, on this process's clock.
    pub fn inherited_read_time(&self, stamp: Stamp) -> Option<Tick> {
        self.inherited.iter().find_map(|(span, began)| span.translate(stamp.sent, *began))
    }
}

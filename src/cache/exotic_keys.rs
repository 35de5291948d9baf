//! The exotic keys that a table has stored, so that another spelling can evict just the rows that it names.
//!
//! Storing a row only notes its key. MySQL is asked for the keys' points when an INVALIDATE first needs them. A key stays
//! after its entry has gone, until the table or all of its exotic rows are dropped.

use std::sync::Arc;

use indexmap::IndexSet;
use smallvec::SmallVec;

use crate::base::{HashMap, Hasher};
use crate::schema::{Key, Point};

/// Keys that are longer than this on average use up the room sooner.
const USUAL_KEY_BYTES: usize = 84;
const KEYS_PER_JOB: usize = 4000;

#[derive(Default)]
pub struct ExoticKeys {
    /// Counts the times that the keys were forgotten.
    generation: u64,
    /// Whether Redis may hold exotic rows that are not among `keys`.
    has_gaps: bool,
    keys: IndexSet<Arc<[u8]>, Hasher>,
    bytes: usize,
    /// How many of the first keys are in `by_point`.
    placed: usize,
    /// Places in `keys`. Those under `None` may equal any key.
    by_point: HashMap<Option<u64>, SmallVec<[u32; 2]>>,
}

/// Keys whose points are wanted.
pub struct UnplacedKeys {
    pub keys: Vec<Arc<[u8]>>,
    /// Whether there were no others.
    pub are_all: bool,
    generation: u64,
    first: usize,
}

impl ExoticKeys {
    pub fn note(&mut self, key: &[u8], most_keys: usize) {
        if self.has_gaps || self.keys.contains(key) {
            return;
        }
        self.keys.insert(key.into());
        self.bytes += key.len();
        if self.keys.len() > most_keys || self.bytes > most_keys * USUAL_KEY_BYTES {
            self.note_gap();
        }
    }

    /// There may be exotic rows that were not noted.
    pub fn note_gap(&mut self) {
        self.clear();
        self.has_gaps = true;
    }

    /// All exotic rows have been dropped.
    pub fn clear(&mut self) {
        *self = Self { generation: self.generation + 1, ..Self::default() };
    }

    pub fn may_have_any(&self) -> bool {
        self.has_gaps || !self.keys.is_empty()
    }

    pub fn unplaced(&self) -> UnplacedKeys {
        let rest = &self.keys[self.placed..];
        let keys = rest.iter().take(KEYS_PER_JOB).cloned().collect();
        UnplacedKeys { keys, are_all: rest.len() <= KEYS_PER_JOB, generation: self.generation, first: self.placed }
    }

    pub fn place(&mut self, unplaced: &UnplacedKeys, points: &[Option<Point>]) {
        if unplaced.generation != self.generation {
            return;
        }
        // Another job may have placed some of them.
        for point in points.iter().skip(self.placed - unplaced.first) {
            self.by_point.entry(point.map(|point| point as u64)).or_default().push(self.placed as u32);
            self.placed += 1;
        }
    }

    /// The placed keys that may equal one with this point. `None` if any exotic row may.
    pub fn at(&self, point: Point) -> Option<Vec<Key>> {
        let places = [Some(point as u64), None].into_iter().filter_map(|point| self.by_point.get(&point)).flatten();
        (!self.has_gaps).then(|| places.map(|&place| Key::from_slice(&self.keys[place as usize])).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST_KEYS: usize = 1000;

    #[test]
    fn jobs_may_overlap_or_come_late_and_too_many_keys_leave_a_gap() {
        let (mut exotic, key) = (ExoticKeys::default(), |text: &str| Key::from_slice(text.as_bytes()));
        exotic.note(b"a", MOST_KEYS);
        let first = exotic.unplaced();
        ["b", "a", "c"].iter().for_each(|text| exotic.note(text.as_bytes(), MOST_KEYS));
        let second = exotic.unplaced();
        exotic.place(&first, &[Some(1)]);
        exotic.place(&second, &[Some(1), Some(2), None]);
        exotic.place(&first, &[Some(1)]);
        assert_eq!([exotic.at(1), exotic.at(2)], [Some(vec![key("a"), key("c")]), Some(vec![key("b"), key("c")])]);

        (0..MOST_KEYS).for_each(|number| exotic.note(&number.to_le_bytes(), MOST_KEYS));
        assert_eq!(exotic.at(1), None);
        exotic.clear();
        exotic.note(b"d", MOST_KEYS);
        exotic.place(&second, &[Some(1), Some(2), None]);
        assert_eq!((exotic.at(1), exotic.unplaced().keys.len()), (Some(Vec::new()), 1));
    }
}

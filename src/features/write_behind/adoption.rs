//! How far the streams have been read into the queue, after a start, a promotion or the arrival of a slot.

use crate::base::{HashMap, HashSet};
use crate::schema::Slots;

#[derive(Default)]
pub struct Adoption {
    /// The slots whose streams have been read to their end.
    read: HashSet<u16>,
    /// For a stream that has been read in part, the id at which to go on.
    resume: HashMap<u16, u64>,
    /// The slots to look at, last first. `None` if they have to be listed anew.
    unread: Option<Vec<u16>>,
}

impl Adoption {
    pub fn is_complete(&self) -> bool {
        self.unread.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn has_read(&self, slot: u16) -> bool {
        self.read.contains(&slot)
    }

    /// Keys may have arrived or been loaded: in one slot, or with `None` in any.
    pub fn start_over(&mut self, slot: Option<u16>) {
        let Some(slot) = slot else { return *self = Self::default() };
        self.read.remove(&slot);
        self.resume.remove(&slot);
        self.unread = None;
    }

    /// One of `own` that has not been read to its end.
    pub fn next_slot(&mut self, own: &Slots) -> Option<u16> {
        let unread = self.unread.get_or_insert_with(|| {
            let mut slots: Vec<u16> = own.iter().filter(|slot| !self.read.contains(slot)).collect();
            slots.reverse();
            slots
        });
        while unread.pop_if(|slot| self.read.contains(slot) || !own.contains(*slot)).is_some() {}
        unread.last().copied()
    }

    pub fn first_unread_id(&self, slot: u16) -> u64 {
        self.resume.get(&slot).copied().unwrap_or(0)
    }

    pub fn pause(&mut self, slot: u16, next_id: u64) {
        self.resume.insert(slot, next_id);
    }

    /// The slot's stream has been read to its end. A slot that is not among `own` yet may get its stream later.
    pub fn finish(&mut self, slot: u16, own: &Slots) {
        self.resume.remove(&slot);
        if own.contains(slot) {
            self.read.insert(slot);
        }
    }
}

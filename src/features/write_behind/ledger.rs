//! Which entries of the streams the queue knows, and the removal of those that MySQL has applied.
//!
//! Trimming a stream's front is far cheaper than deleting entries one by one. So an applied entry stays for a moment if
//! an older one is still queued. That is safe, because the checkpoints cover it.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::queue::Entry;
use crate::base::{HashMap, Tick};

/// How long an applied entry waits for the older ones.
const PATIENCE: Duration = Duration::from_millis(250);

/// An entry's stream id and writer.
type Place = (u64, u64);

#[derive(Default)]
pub struct Ledger {
    slots: HashMap<u16, Stream>,
    /// The applied entries that could not be trimmed at once, each with the time at which to delete it.
    stragglers: VecDeque<(Tick, u16, Place)>,
}

#[derive(Default)]
struct Stream {
    queued: BTreeSet<Place>,
    applied: BTreeSet<Place>,
}

fn place(entry: &Entry) -> Place {
    (entry.id, entry.lane.writer)
}

impl Ledger {
    pub fn knows(&self, slot: u16, id: u64, writer: u64) -> bool {
        self.slots
            .get(&slot)
            .is_some_and(|own| own.queued.contains(&(id, writer)) || own.applied.contains(&(id, writer)))
    }

    pub fn add(&mut self, entry: &Entry) {
        self.slots.entry(entry.lane.slot).or_default().queued.insert(place(entry));
    }

    /// The entry has left the queue.
    pub fn remove(&mut self, entry: &Entry) {
        if let Some(stream) = self.slots.get_mut(&entry.lane.slot) {
            stream.queued.remove(&place(entry));
        }
    }

    /// Takes note of one slot's applied entries, which have been removed. Gives the id up to which to trim its stream.
    ///
    /// Only a stream that has been read whole may be trimmed.
    pub fn settle(&mut self, slot: u16, applied: &[&Entry], may_trim: bool, now: Tick) -> Option<u64> {
        let stream = self.slots.entry(slot).or_default();
        let oldest = if may_trim { stream.queued.first().map_or(u64::MAX, |(id, _)| *id) } else { 0 };
        let later = stream.applied.split_off(&(oldest, 0));
        let mut end = std::mem::replace(&mut stream.applied, later).last().map(|(id, _)| *id);
        for entry in applied {
            if entry.id < oldest {
                end = end.max(Some(entry.id));
            } else {
                stream.applied.insert(place(entry));
                self.stragglers.push_back((now.after(PATIENCE), slot, place(entry)));
            }
        }
        end
    }

    pub fn has_stragglers(&self) -> bool {
        !self.stragglers.is_empty()
    }

    /// The slot and id of an applied entry that has waited long enough, and has not been trimmed meanwhile.
    pub fn next_straggler(&mut self, now: Tick) -> Option<(u16, u64)> {
        loop {
            let (_, slot, place) = self.stragglers.pop_front_if(|(due, ..)| *due <= now)?;
            if self.slots.get_mut(&slot).is_some_and(|stream| stream.applied.remove(&place)) {
                return Some((slot, place.0));
            }
        }
    }
}

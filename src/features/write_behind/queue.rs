//! The write-behind queue as the main thread holds it: the accepted writes in order, and each row as they leave it.
//!
//! Redis Streams are the lasting copy. An entry is known by its writer, its slot and its stream id, and MySQL keeps
//! a checkpoint for each writer, slot and table. So an entry that is read twice is applied once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::projection::RowCopy;
use crate::base::{Clock, HashMap, Tick};
use crate::schema::{Action, Key, TableName, Ties, Write};

/// A row with nothing queued is remembered this long, so that its next write need not fetch it.
const LINGER: Duration = Duration::from_secs(1);
/// The rows are spread over this many maps, because a large one would take long to grow.
const ROW_MAPS: usize = 32;

/// The entries that one process has accepted for one cluster slot. Without a cluster the slot is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lane {
    pub writer: u64,
    pub slot: u16,
}

pub struct Entry {
    /// Its place in this process's queue.
    pub number: u64,
    pub lane: Lane,
    /// The stream id as one number. It rises within a lane.
    pub id: u64,
    pub key: Key,
    pub write: Write,
    /// The database whose checkpoints say if it has been applied.
    pub database: Option<Arc<str>>,
    /// Whether the row was missing when it was accepted. An upsert is then tried as an insert first. The streams do not
    /// say, so it is `None` for an entry that was found there.
    pub creates: Option<bool>,
    pub bytes: usize,
    pub accepted: Tick,
}

impl Entry {
    /// Whether it is expected to create its row.
    pub fn inserts(&self) -> bool {
        self.creates == Some(true) || matches!(self.write.action, Action::Insert(_))
    }

    /// Whether it is an update that no constraint relates to another row.
    pub fn is_plain(&self, ties: &Ties) -> bool {
        let has_constraints = !ties.unique_keys.is_empty() || !ties.references.is_empty();
        !self.creates.unwrap_or(has_constraints && self.write.may_create()) && ties.is_plain(&self.write)
    }

    /// Whether it may be the upsert that creates the parent of another table's row.
    fn may_create_unnoticed(&self) -> bool {
        self.creates.is_none() && self.write.may_create()
    }

    /// Whether the checkpoints in this database can tell if it has been applied.
    pub fn is_tracked_in(&self, database: &str) -> bool {
        self.database.as_deref().is_none_or(|own| own == database)
    }
}

#[derive(Default)]
pub struct PendingRow {
    pub entries: VecDeque<Arc<Entry>>,
    /// The row after all of `entries`, if that is known.
    pub copy: Option<RowCopy>,
    /// When another writer was last heard to change it.
    pub changed: Tick,
    /// When its last entry was retired.
    pub idle_since: Tick,
}

/// One table's part of the queue. Entries are listed by their numbers.
#[derive(Default)]
pub struct Backlog {
    ties: Option<Arc<Ties>>,
    len: usize,
    heads: BTreeMap<u64, Arc<Entry>>,
    tied: BTreeMap<u64, Arc<Entry>>,
}

impl Backlog {
    /// `None` for writes that were found in the streams, until MySQL has been asked.
    pub fn ties(&self) -> Option<&Arc<Ties>> {
        self.ties.as_ref()
    }

    /// Each row's oldest entry.
    pub fn heads(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.heads.values()
    }

    /// The entries that are not known to be plain updates.
    pub fn tied(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.tied.values()
    }
}

fn map_of(key: &[u8]) -> usize {
    xxh3_64(key) as usize % ROW_MAPS
}

#[derive(Default)]
pub struct Queue {
    entries: BTreeMap<u64, Arc<Entry>>,
    backlogs: HashMap<TableName, Backlog>,
    rows: [HashMap<Key, PendingRow>; ROW_MAPS],
    idle: VecDeque<(Tick, Key)>,
    /// When any row may last have changed.
    all_changed: Tick,
    last_number: u64,
    bytes: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.values()
    }

    /// The database with the oldest entry's checkpoints, if it is not this one.
    pub fn other_database(&self, database: &str) -> Option<&str> {
        self.entries().next().filter(|oldest| !oldest.is_tracked_in(database))?.database.as_deref()
    }

    /// `None` if the table has no queued writes.
    pub fn backlog(&self, table: &TableName) -> Option<&Backlog> {
        self.backlogs.get(table)
    }

    pub fn backlogs(&self) -> impl Iterator<Item = (&TableName, &Backlog)> {
        self.backlogs.iter()
    }

    pub fn set_ties(&mut self, table: &TableName, ties: &Arc<Ties>) {
        if let Some(backlog) = self.backlogs.get_mut(table) {
            backlog.ties = Some(ties.clone());
        }
    }

    fn has_rows(&self) -> bool {
        !self.entries.is_empty() || !self.idle.is_empty()
    }

    pub fn row(&self, key: &[u8]) -> Option<&PendingRow> {
        if self.has_rows() { self.rows[map_of(key)].get(key) } else { None }
    }

    pub fn has_writes_for(&self, key: &[u8]) -> bool {
        self.row(key).is_some_and(|row| !row.entries.is_empty())
    }

    pub fn set_copy(&mut self, key: &[u8], copy: Option<RowCopy>) {
        if let Some(row) = self.rows[map_of(key)].get_mut(key) {
            row.copy = copy;
        }
    }

    /// Another writer has changed these rows, so their copies have to be read again.
    pub fn note_changes(&mut self, keys: &[Key], clock: &Clock) {
        if !self.has_rows() {
            return;
        }
        let now = clock.event();
        for key in keys {
            if let Some(row) = self.rows[map_of(key)].get_mut(key) {
                row.changed = now;
            }
        }
    }

    pub fn note_change_to_all(&mut self, clock: &Clock) {
        self.all_changed = clock.event();
    }

    pub fn all_changed(&self) -> Tick {
        self.all_changed
    }

    /// `copy` is the row after the entry. The entry's number is given here.
    pub fn push(&mut self, entry: Entry, copy: Option<RowCopy>) {
        self.last_number += 1;
        self.bytes += entry.bytes;
        let entry = Arc::new(Entry { number: self.last_number, ..entry });
        let backlog = match self.backlogs.get_mut(&entry.write.table) {
            Some(backlog) => backlog,
            None => self.backlogs.entry(entry.write.table.clone()).or_default(),
        };
        backlog.len += 1;
        if let Some(copy) = &copy {
            backlog.ties = Some(copy.def.ties.clone());
        }
        if entry.may_create_unnoticed() || !backlog.ties.as_ref().is_some_and(|ties| entry.is_plain(ties)) {
            backlog.tied.insert(entry.number, entry.clone());
        }
        let row = self.rows[map_of(&entry.key)].entry(entry.key.clone()).or_default();
        if row.entries.is_empty() {
            backlog.heads.insert(entry.number, entry.clone());
        }
        row.entries.push_back(entry.clone());
        row.copy = copy;
        self.entries.insert(entry.number, entry);
    }

    /// Removes its row's oldest entry, which MySQL has applied or refused.
    pub fn retire(&mut self, entry: &Entry, now: Tick) {
        let row = self.entries.remove(&entry.number).and_then(|_| self.rows[map_of(&entry.key)].get_mut(&entry.key));
        let Some(row) = row else { return };
        self.bytes -= entry.bytes;
        row.entries.pop_front();
        row.copy.take_if(|copy| copy.is_partial);
        if row.entries.is_empty() {
            row.idle_since = now;
            self.idle.push_back((now, entry.key.clone()));
        }
        if let Some(next) = row.entries.front()
            && let Some(backlog) = self.backlogs.get_mut(&next.write.table)
        {
            backlog.heads.insert(next.number, next.clone());
        }
        if let Some(backlog) = self.backlogs.get_mut(&entry.write.table) {
            backlog.heads.remove(&entry.number);
            backlog.tied.remove(&entry.number);
            backlog.len -= 1;
            if backlog.len == 0 {
                self.backlogs.remove(&entry.write.table);
            }
        }
    }

    pub fn tidy(&mut self, now: Tick) {
        let had_rows = self.has_rows();
        while let Some((since, key)) = self.idle.pop_front_if(|(since, _)| now.since(*since) > LINGER) {
            let rows = &mut self.rows[map_of(&key)];
            if rows.get(&key).is_some_and(|row| row.entries.is_empty() && row.idle_since == since) {
                rows.remove(&key);
            }
        }
        if had_rows && !self.has_rows() {
            (self.rows, self.idle) = Default::default();
        }
    }
}

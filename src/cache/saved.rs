//! Entries that another process stored: an earlier run of this Redis, or a replica's primary.
//!
//! A primary describes its live entries as spans of stamps. Whoever has the same data, the same definition, and the
//! binlog position that goes with them may serve those entries once the log has been applied from there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Table;
use crate::base::{Clock, HashSet, Tick};
use crate::schema::{Name, Note, TableId};

/// Entries survive this many restarts or failovers.
const MOST_SPANS: usize = 8;
/// The manifest is written several times a second, so it has to stay small.
const MOST_DOUBTS: usize = 8192;

/// A range of stamps, on the clock of the process that gave them out.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Span {
    from: Tick,
    until: Tick,
    /// The time of day at `from`. It only ages entries, and has no part in the staleness bound.
    unix_micros: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedTable {
    pub name: Name,
    fingerprint: u64,
    spans: Vec<Span>,
    /// Entries with one of these notes may be dead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    doubted: Vec<Note>,
}

/// What this process describes with one `SavedTable`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SavedId {
    Loaded(TableId),
    /// Entries of another process that no table has claimed yet.
    Offered(Box<Name>),
}

/// Whose descriptions may have appeared, changed or gone.
pub enum SavedChanges {
    Some(HashSet<SavedId>),
    All,
}

impl Span {
    /// When an entry with this stamp was read. The answer and `began`, the span's start, are on this process's clock.
    pub fn translate(&self, stamp: Tick, began: Tick) -> Option<Tick> {
        (self.from..self.until).contains(&stamp).then(|| began.after(stamp.since(self.from)))
    }
}

impl SavedTable {
    /// `slot_floor` is `Shard::latest_return`.
    pub(super) fn describe(table: &Table, slot_floor: Option<Tick>, clock: &Clock) -> Self {
        let doubts = table.validity().doubts();
        let (doubted, unlisted_doubt) =
            if doubts.len() <= MOST_DOUBTS { (doubts.notes(), None) } else { (Vec::new(), doubts.latest()) };
        // Some entries from before a mask, a doubt or a slot's return are dead, though they are still in Redis.
        let partial_floor = table.validity().latest_mask().max(unlisted_doubt).max(slot_floor);
        let from = table.last_dropped().max(partial_floor.unwrap_or_default());
        let own = Span { from, until: clock.now().horizon(), unix_micros: clock.to_unix_micros(from) };
        let earlier = table.validity().inherited().filter(|_| partial_floor.is_none());
        let spans = [own].into_iter().chain(earlier).take(MOST_SPANS).collect();
        Self { name: table.def().name(), fingerprint: table.fingerprint(), spans, doubted }
    }

    pub(super) fn doubted(&self) -> &[Note] {
        &self.doubted
    }

    pub(super) fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// Each span, and when it began on this process's clock.
    pub(super) fn spans(&self, clock: &Clock) -> Vec<(Span, Tick)> {
        self.spans.iter().map(|&span| (span, clock.at_unix_micros(span.unix_micros))).collect()
    }
}

/// Entries of other processes, which a table may inherit when it is loaded.
#[derive(Default)]
pub struct Offers {
    /// An ordered map grows without the pause of a rehash.
    tables: BTreeMap<Name, SavedTable>,
}

impl Offers {
    pub fn new(tables: Vec<SavedTable>) -> Self {
        Self { tables: tables.into_iter().map(|own| (own.name.clone(), own)).collect() }
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.tables.keys()
    }

    pub fn get(&self, name: &Name) -> Option<&SavedTable> {
        self.tables.get(name)
    }

    pub fn take(&mut self, name: &Name) -> Option<SavedTable> {
        self.tables.remove(name)
    }

    /// Returns whether there were any.
    pub fn discard(&mut self, picks: impl Fn(&Name) -> bool) -> bool {
        let before = self.tables.len();
        self.tables.retain(|name, _| !picks(name));
        self.tables.len() < before
    }

    pub fn insert(&mut self, saved: SavedTable) {
        self.tables.insert(saved.name.clone(), saved);
    }

    /// Whether the primary has moved to another definition than the table's since it made the `earlier` offers.
    pub fn show_ddl(&self, earlier: &Self, table: &Table) -> bool {
        let name = table.def().name();
        let [old, new] = [earlier, self].map(|offers| offers.get(&name).map(SavedTable::fingerprint));
        new.is_some_and(|new| new != table.fingerprint()) && new != old
    }
}

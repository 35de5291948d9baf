//! Work that the cache leaves for the runtime to pick up.

use std::mem::take;

use super::{SavedChanges, SavedId, Table};
use crate::base::{HashSet, Tick};
use crate::schema::TableName;

/// Beyond this many, the manifest is simply written anew.
const MOST_SAVED_CHANGES: usize = 2048;

pub struct Chores {
    wants_sweep: bool,
    wants_save: bool,
    saved_changes: SavedChanges,
    next_reload: Option<Tick>,
    /// Mirrored tables with changes whose rows are not known.
    gapped_mirrors: HashSet<TableName>,
    dropped_indexes: Vec<Box<dyn Send>>,
}

impl Chores {
    /// They start with a sweep, because a dump may have brought entries from an earlier run.
    pub fn new() -> Self {
        Self {
            wants_sweep: true,
            wants_save: false,
            saved_changes: SavedChanges::All,
            next_reload: None,
            gapped_mirrors: HashSet::default(),
            dropped_indexes: Vec::new(),
        }
    }

    /// Those of a new cache, with the work that is left from this one.
    pub fn successor(&mut self) -> Self {
        Self { gapped_mirrors: self.take_gapped_mirrors(), dropped_indexes: self.take_dropped_indexes(), ..Self::new() }
    }

    /// Redis holds dead entries.
    pub fn request_sweep(&mut self) {
        self.wants_sweep = true;
    }

    pub fn take_sweep_request(&mut self) -> bool {
        take(&mut self.wants_sweep)
    }

    /// Which entries are alive has changed in a way that replaying the binlog would not repeat.
    pub fn request_save(&mut self) {
        self.wants_save = true;
    }

    pub fn take_save_request(&mut self) -> bool {
        take(&mut self.wants_save)
    }

    /// The manifest must describe this anew before it gives a later position.
    pub fn note_saved_change(&mut self, id: SavedId) {
        match &mut self.saved_changes {
            SavedChanges::Some(ids) if ids.len() < MOST_SAVED_CHANGES => _ = ids.insert(id),
            changes => *changes = SavedChanges::All,
        }
    }

    pub fn note_all_saved_changed(&mut self) {
        self.saved_changes = SavedChanges::All;
    }

    pub fn take_saved_changes(&mut self) -> SavedChanges {
        std::mem::replace(&mut self.saved_changes, SavedChanges::Some(HashSet::default()))
    }

    pub fn next_reload(&self) -> Option<Tick> {
        self.next_reload
    }

    pub fn set_next_reload(&mut self, due: Option<Tick>) {
        self.next_reload = due;
    }

    pub fn request_reload_by(&mut self, due: Tick) {
        self.next_reload = Some(self.next_reload.map_or(due, |next| next.min(due)));
    }

    /// Redis may lack rows of the table, and nobody knows which. If it is a mirror, it has to be read whole.
    pub fn report_gap(&mut self, table: &Table) {
        if let Some(def) = table.def().as_table().filter(|_| table.is_mirror()) {
            self.gapped_mirrors.insert(def.name.clone());
        }
    }

    pub fn take_gapped_mirrors(&mut self) -> HashSet<TableName> {
        take(&mut self.gapped_mirrors)
    }

    /// Freeing a large index takes too long for the main thread.
    pub fn free_later(&mut self, index: impl Send + 'static) {
        self.dropped_indexes.push(Box::new(index));
    }

    pub fn take_dropped_indexes(&mut self) -> Vec<Box<dyn Send>> {
        take(&mut self.dropped_indexes)
    }
}

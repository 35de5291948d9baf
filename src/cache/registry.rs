//! The tables and queries that are loaded, and the ways to find them.
//!
//! Removal takes two steps, so that thousands can be forgotten without a pause. `start_removing` hides a table from
//! every lookup, and touches none of its memory. `finish_removing` takes it out of the indexes.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::hash::Hash;

use indexmap::{IndexMap, IndexSet};

use super::{Reason, Store, Table};
use crate::base::{HashMap, HashSet, Hasher};
use crate::schema::{Definition, Name, TableId, TableName};

#[derive(Default)]
pub struct Registry {
    tables: IndexMap<TableId, Entry, Hasher>,
    /// Those between the two steps of their removal.
    leaving: IndexMap<TableId, (Box<Table>, Reason), Hasher>,
    /// The keys of these three are boxed, because a hash map moves all of its entries when it grows.
    labels: HashMap<Box<[u8]>, TableId>,
    stems: HashMap<Box<[u8]>, TableId>,
    names: HashMap<Box<Name>, TableId>,
    /// For each table or view, the definitions that have it among their sources.
    made_from: BTreeMap<TableName, HashSet<TableId>>,
    queries: IndexSet<TableId, Hasher>,
    /// The place in `queries` at which `prune_indexes` goes on.
    next_to_prune: usize,
    /// Those that `get_mut` has given out since `tidy` last found them at rest. No other has any work in progress.
    active: Vec<TableId>,
    last_id: u64,
    /// Tables that the feed need no longer watch.
    forgotten: Vec<(TableId, Definition)>,
}

struct Entry {
    table: Box<Table>,
    is_active: bool,
}

impl Registry {
    /// No id is repeated, so a late result finds no table.
    pub fn new_id(&mut self) -> TableId {
        self.last_id += 1;
        TableId(self.last_id)
    }

    pub fn insert(&mut self, table: Table) {
        let (id, def) = (table.id(), table.def());
        self.stems.insert(def.stem()[..].into(), id);
        self.names.insert(def.name().into(), id);
        for source in def.sources() {
            self.made_from.entry(source.clone()).or_default().insert(id);
        }
        if let Definition::Table(def) = def {
            self.labels.insert(def.label.as_bytes().into(), id);
        } else {
            self.queries.insert(id);
        }
        self.tables.insert(id, Entry { table: Box::new(table), is_active: false });
    }

    pub fn start_removing(&mut self, ids: &[TableId], reason: Reason) {
        self.leaving.reserve(ids.len());
        for id in ids {
            if let Some(entry) = self.tables.swap_remove(id) {
                self.leaving.insert(*id, (entry.table, reason));
            }
        }
    }

    /// One of those whose removal is unfinished.
    pub fn next_leaving(&self) -> Option<TableId> {
        self.leaving.last().map(|(id, _)| *id)
    }

    pub fn leaving_with_stem(&self, stem: &[u8]) -> Option<TableId> {
        self.stems.get(stem).copied().filter(|id| self.leaving.contains_key(id))
    }

    pub fn finish_removing(&mut self, id: TableId) -> Option<(Box<Table>, Reason)> {
        let (table, reason) = self.leaving.swap_remove(&id)?;
        let def = table.def();
        unlist(&mut self.stems, &def.stem()[..], id);
        unlist(&mut self.names, &def.name(), id);
        unlist(&mut self.labels, def.label().as_bytes(), id);
        self.queries.swap_remove(&id);
        for source in def.sources() {
            if self.made_from.get_mut(source).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.made_from.remove(source);
            }
        }
        self.forgotten.push((id, def.clone()));
        Some((table, reason))
    }

    pub fn take_forgotten(&mut self) -> Option<(TableId, Definition)> {
        self.forgotten.pop()
    }

    pub fn get(&self, id: TableId) -> Option<&Table> {
        self.tables.get(&id).map(|entry| &*entry.table)
    }

    pub fn get_mut(&mut self, id: TableId) -> Option<&mut Table> {
        let entry = self.tables.get_mut(&id)?;
        if !entry.is_active {
            entry.is_active = true;
            self.active.push(id);
        }
        Some(&mut entry.table)
    }

    fn unless_leaving(&self, id: Option<&TableId>) -> Option<TableId> {
        id.copied().filter(|id| !self.leaving.contains_key(id))
    }

    pub fn with_label(&self, label: &[u8]) -> Option<TableId> {
        self.unless_leaving(self.labels.get(label))
    }

    pub fn with_stem(&self, stem: &[u8]) -> Option<TableId> {
        self.unless_leaving(self.stems.get(stem))
    }

    pub fn with_name(&self, name: &Name) -> Option<TableId> {
        self.unless_leaving(self.names.get(name))
    }

    pub fn has_queries(&self) -> bool {
        !self.queries.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = TableId> {
        self.tables.keys().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Table> {
        self.tables.values().map(|entry| &*entry.table)
    }

    /// This does not make them active, so it must start no work.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Table> {
        self.tables.values_mut().map(|entry| &mut *entry.table)
    }

    pub fn ids_where(&self, picks: impl Fn(&Table) -> bool) -> Vec<TableId> {
        self.iter().filter(|table| picks(table)).map(Table::id).collect()
    }

    /// Every table that is not at rest, and some that are.
    pub fn active(&self) -> impl Iterator<Item = &Table> {
        self.active.iter().filter_map(|&id| self.get(id))
    }

    /// Has `tidy_one` see each active table, and sets those aside that are then at rest.
    pub fn tidy(&mut self, mut tidy_one: impl FnMut(&mut Table)) {
        self.active.retain(|id| {
            let Some(entry) = self.tables.get_mut(id) else { return false };
            tidy_one(&mut entry.table);
            entry.is_active = !entry.table.is_at_rest();
            entry.is_active
        });
    }

    /// The definitions that have the table or view among their sources. Some may be leaving.
    pub fn made_from<'a>(&'a self, name: &TableName) -> impl Iterator<Item = TableId> + use<'a> {
        self.made_from.get(name).into_iter().flatten().copied()
    }

    /// The queries that a change to the table can affect. Those that are kept for a set time are left out.
    pub fn dependents(&self, name: &TableName) -> impl Iterator<Item = &Table> {
        let tables = self.made_from(name).filter_map(|id| self.get(id));
        tables.filter(|table| table.def().as_query().is_some() && !table.is_timed())
    }

    /// Checks the next `count` indexed results, or fewer, for still being in Redis. It goes through the queries in turn.
    pub fn prune_indexes(&mut self, store: &mut dyn Store, mut count: usize) {
        for _ in 0..self.queries.len().min(count) {
            self.next_to_prune %= self.queries.len();
            if let Some(entry) = self.tables.get_mut(&self.queries[self.next_to_prune]) {
                count -= entry.table.index_mut().prune(store, count);
            }
            if count == 0 {
                return;
            }
            self.next_to_prune += 1;
        }
    }
}

/// A newer table may have taken the key.
fn unlist<K: Borrow<Q> + Hash + Eq, Q: Hash + Eq + ?Sized>(index: &mut HashMap<K, TableId>, key: &Q, id: TableId) {
    if index.get(key) == Some(&id) {
        index.remove(key);
    }
}

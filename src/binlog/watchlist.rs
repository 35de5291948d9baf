//! The MySQL tables that something cached depends on. The main thread writes it and the feed reads it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::HashSet;
use crate::schema::{
    Ancestor, Cause, ChangeKinds, Definition, Facet, FacetId, TableDef, TableId, TableName, TableTag, Watched,
};
use parking_lot::Mutex;

/// What depends on one MySQL table.
#[derive(Clone, Default)]
pub struct Watch {
    /// The table's own rows.
    pub rows: Option<(TableId, Arc<TableDef>)>,
    /// Tables that foreign keys change when this one does.
    pub descendants: Vec<(TableId, Cause)>,
    /// Those of them whose rows take note of this table's, so that they need not be dropped; see `cascades`.
    pub noted_by: Vec<(TableId, Arc<Ancestor>)>,
    pub readers: Option<Readers>,
}

/// What all the queries that read one table need to know of its rows.
#[derive(Clone)]
pub struct Readers {
    table: TableTag,
    /// These only grow while any query is left, which costs at most some needless decoding.
    kinds: ChangeKinds,
    facets: Vec<Facet>,
    facet_ids: Arc<[FacetId]>,
    is_decodable: bool,
}

impl Readers {
    fn new(name: &TableName) -> Self {
        let (kinds, facets, facet_ids) = Default::default();
        Self { table: TableTag::of(name), kinds, facets, facet_ids, is_decodable: true }
    }

    fn add(&mut self, watched: Watched) {
        self.kinds = self.kinds.with(watched.kinds);
        self.is_decodable &= watched.is_decodable;
        for facet in watched.facets {
            if !self.facet_ids.contains(&facet.id()) {
                self.facet_ids = self.facet_ids.iter().copied().chain([facet.id()]).collect();
                self.facets.push(facet);
            }
        }
    }

    pub fn table(&self) -> TableTag {
        self.table
    }

    pub fn kinds(&self) -> ChangeKinds {
        self.kinds
    }

    pub fn facets(&self) -> &[Facet] {
        &self.facets
    }

    pub fn facet_ids(&self) -> &Arc<[FacetId]> {
        &self.facet_ids
    }

    pub fn is_decodable(&self) -> bool {
        self.is_decodable
    }
}

#[derive(Default)]
pub struct Watchlist(Mutex<BTreeMap<TableName, Listing>>);

#[derive(Default)]
struct Listing {
    /// The feed keeps this while it reads a transaction, so a change may have to copy it.
    watch: Arc<Watch>,
    /// Those behind `Watch::readers`. The feed does not need them, so they are never copied.
    queries: HashSet<TableId>,
}

impl Listing {
    fn watch_mut(&mut self) -> &mut Watch {
        Arc::make_mut(&mut self.watch)
    }
}

impl Watchlist {
    pub fn add(&self, id: TableId, def: &Definition) {
        let mut listings = self.0.lock();
        match def {
            Definition::Table(table) => {
                listings.entry(table.name.clone()).or_default().watch_mut().rows = Some((id, table.clone()));
                for ancestor in &table.lineage.ancestors {
                    listings
                        .entry(ancestor.table.clone())
                        .or_default()
                        .watch_mut()
                        .noted_by
                        .push((id, ancestor.clone()));
                }
                for change in table.lineage.outdating_changes() {
                    listings.entry(change.parent).or_default().watch_mut().descendants.push((id, change.cause));
                }
            }
            Definition::Query(query) => {
                for watched in query.watched() {
                    let listing = listings.entry(watched.table.clone()).or_default();
                    listing.queries.insert(id);
                    listing.watch_mut().readers.get_or_insert_with(|| Readers::new(&watched.table)).add(watched);
                }
            }
        }
        for cascade in def.cascades_to_drop() {
            listings
                .entry(cascade.parent.clone())
                .or_default()
                .watch_mut()
                .descendants
                .push((id, cascade.cause.clone()));
        }
    }

    pub fn remove(&self, id: TableId, def: &Definition) {
        let mut listings = self.0.lock();
        for name in def.sources() {
            let Some(listing) = listings.get_mut(name) else { continue };
            if def.as_table().is_some() {
                let watch = listing.watch_mut();
                watch.rows.take_if(|(own, _)| *own == id);
                watch.descendants.retain(|(descendant, _)| *descendant != id);
                watch.noted_by.retain(|(descendant, _)| *descendant != id);
            } else if listing.queries.remove(&id) && listing.queries.is_empty() {
                listing.watch_mut().readers = None;
            }
            let Watch { rows, descendants, readers, .. } = &*listing.watch;
            if rows.is_none() && descendants.is_empty() && readers.is_none() {
                listings.remove(name);
            }
        }
    }

    pub(super) fn names(&self) -> Vec<TableName> {
        self.0.lock().keys().cloned().collect()
    }

    pub(super) fn get(&self, name: &TableName) -> Option<Arc<Watch>> {
        self.0.lock().get(name).map(|listing| listing.watch.clone())
    }
}

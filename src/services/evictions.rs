//! Evictions that a client or a trigger asks for.

use std::time::Duration;

use super::tables::{self, Loaded};
use super::{Call, Context, Event};
use crate::base::error::{Code, Result, shown};
pub use crate::cache::Announcer;
use crate::cache::{Coverage, Reason};
use crate::ports::Permission;
use crate::schema::{Key, Mark, Name, TableId, TableName, has_own_slot, slot};

/// How far an INVALIDATE has got.
pub struct Invalidated {
    /// How many of its rows were cached.
    pub cached: usize,
    /// The keys that need `Cache::finish_invalidating`, and whether each counts in `cached`.
    pub open: Vec<(Key, bool)>,
    pub announcer: Announcer,
}

/// Evicts rows by any spelling of their ids, as far as that can be done without MySQL.
pub fn invalidate(
    cx: &mut Context,
    call: &Call,
    table: &Loaded,
    keys: Vec<Key>,
    announcer: Announcer,
) -> Result<Invalidated> {
    let is_elsewhere = |key: &&Key| {
        !cx.cache.is_home_of(key) && has_own_slot(key) && call.routed_by.is_some_and(|id| slot(id) != slot(key))
    };
    if let Some(key) = keys.iter().find(is_elsewhere) {
        return Err(Code::BadId.because(format!("another shard has {}; spell the id as it is there", shown(key))));
    }
    keys.iter().try_for_each(|key| call.authorize(key, Permission::Delete))?;
    drop_dependents(cx, &table.def.name, announcer);
    let mut so_far = Invalidated { cached: 0, open: Vec::new(), announcer };
    for key in &keys {
        let Some(outcome) = cx.cache.begin_invalidating(cx.redis, table.id, key, announcer) else { continue };
        so_far.cached += usize::from(outcome.was_cached);
        if outcome.is_open {
            so_far.open.push((key.clone(), outcome.was_cached));
        }
    }
    cx.emit(if table.def.is_collated() {
        Event::AllRowsInDoubt
    } else {
        Event::RowsChanged { keys, queue_writer: None }
    });
    Ok(so_far)
}

/// The same for rows of a table that is not loaded.
pub fn invalidate_unloaded(cx: &mut Context, name: &TableName, announcer: Announcer) {
    drop_dependents(cx, name, announcer);
    if announcer == Announcer::Trigger {
        cx.cache.doubt_unloaded(name, Duration::ZERO);
    }
}

/// Drops the results that a reported change to the table may reach, and its entries from an earlier run.
pub fn drop_dependents(cx: &mut Context, name: &TableName, announcer: Announcer) {
    discard_saved(cx, Some(name));
    if cx.catalog.queries.is_empty() {
        return;
    }
    let name = cx.tables.stored_name(name.clone());
    match announcer {
        // The caller may know of a change that the binlog does not.
        Announcer::Client => cx.cache.drop_dependents(&name, Reason::Invalidate, |_| true),
        // Where the binlog reports the change too, it does so more precisely.
        Announcer::Trigger => {
            let own_feed = cx.tables.blueprint().ok().and_then(|blueprint| blueprint.tables.get(&name)?.policy.feed);
            let trusts_binlog = own_feed.unwrap_or(cx.rules().feed).allows_binlog();
            cx.cache.drop_dependents(&name, Reason::Hook, |coverage| !trusts_binlog || *coverage != Coverage::Binlog);
        }
    }
}

/// Gives up the entries from an earlier run that are yet to be claimed: those of one table, or with `None` all.
pub fn discard_saved(cx: &mut Context, name: Option<&TableName>) {
    let is_named = |own: &Name, name: &TableName| own.as_table().is_some_and(|own| own.lowercase() == name.lowercase());
    cx.cache.discard_offered(|own| name.is_none_or(|name| is_named(own, name)));
    cx.emit(Event::SavedEntriesInDoubt);
}

pub fn flush_all(cx: &mut Context) {
    discard_saved(cx, None);
    let ids = cx.cache.ids();
    drop_flushed(cx, ids);
    cx.emit(Event::AllFlushed);
}

/// Drops the results that read a table, which need not be loaded or even have a key. Returns whether that is all there
/// is to drop.
pub fn flush_dependents(cx: &mut Context, spelled: &[u8]) -> Result<bool> {
    let name = cx.tables.stored_name(cx.tables.blueprint()?.scope.resolve(spelled)?);
    discard_saved(cx, Some(&name));
    let has_dependents = cx.cache.dependents(&name).next().is_some();
    cx.cache.drop_dependents(&name, Reason::Flush, |_| true);
    Ok(has_dependents && tables::id_of(cx, &name).is_none())
}

pub fn flush(cx: &mut Context, id: TableId) {
    if let Some(table) = tables::by_id(cx, id) {
        cx.emit(Event::TableFlushed(table.def.name.clone()));
    }
    drop_flushed(cx, vec![id]);
}

fn drop_flushed(cx: &mut Context, ids: Vec<TableId>) {
    let is_mirror = |id: &TableId| cx.cache.table(*id).is_some_and(|table| table.is_mirror());
    let (mirrors, others): (Vec<_>, Vec<_>) = ids.into_iter().partition(is_mirror);
    // A mirror stays watched, so that no change goes unmirrored.
    for id in mirrors {
        cx.cache.drop_table(id, Mark::default(), Reason::Flush);
    }
    // The definitions go too, so that a FLUSH after ALTER TABLE is all that a manual feed needs.
    cx.cache.forget_many(others, Reason::Flush);
}

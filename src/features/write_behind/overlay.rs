//! Rows with queued writes: what reads and further writes see of them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::WriteBehind;
use super::projection::RowCopy;
use crate::base::Tick;
use crate::base::error::{Code, Result, shown};
use crate::cache::{CopyAge, Found, Tolerance};
use crate::ports::{Entry, Need, Permission};
use crate::schema::{Definition, Key, WriteMode, has_own_slot, key, slot};
use crate::services::reads::{self, MaybeRow};
use crate::services::tables::{Loaded, TableRef};
use crate::services::writes::{self, WriteRequest};
use crate::services::{Call, Context, NoReply};

/// A row in use is read again this often, to pick up what triggers and other writers have done to it.
const REFRESH_AGE: Duration = Duration::from_secs(1);

/// What a call asks of the queue's copy of a row.
#[derive(Clone, Copy)]
struct Demand {
    tolerance: Tolerance,
    wants_fresh: bool,
}

/// The row as its queued writes leave it, or `None` if it has none.
pub fn row_for_read(
    behind: &mut WriteBehind,
    cx: &mut Context,
    call: &Call,
    table: TableRef,
    asked: &Key,
    wants_fresh: bool,
) -> Result<Option<MaybeRow>, NoReply> {
    let may_be_queued_here = || !cx.redis.is_replica() && (!cx.redis.is_cluster() || has_own_slot(asked));
    if table.def.policy.write == WriteMode::Behind && may_be_queued_here() {
        behind.prepare_slot(cx, call, asked)?;
    }
    if behind.queue.len() == 0 {
        return Ok(None);
    }
    let own = match cx.cache.own_spelling(table.id, asked).filter(|_| behind.queue.row(asked).is_none()) {
        Some(own) => call.authorize(own, Permission::Read).map(|()| own)?,
        None => asked,
    };
    if !behind.queue.has_writes_for(own) {
        return Ok(None);
    }
    let tolerance = if cx.health.is_down() && !wants_fresh { Tolerance::Outage } else { Tolerance::Bound };
    match usable_copy(behind, cx, call, table, own, Demand { tolerance, wants_fresh }) {
        Some(copy) if !copy.is_partial => Ok(Some(copy.row)),
        _ if behind.has_earlier_writes(call, own) => Err(behind.await_turn(call, &table.def.name)),
        _ => Ok(None),
    }
}

/// The row that a write would change, with its own key.
pub fn row_for_write(
    behind: &mut WriteBehind,
    cx: &mut Context,
    call: &Call,
    request: &WriteRequest,
    asked: &Key,
) -> Result<(Key, RowCopy), NoReply> {
    let (key, copy) = find_for_write(behind, cx, call, &request.table, asked)?;
    let own = copy.row.as_ref().map_or(key, |row| row.0.clone());
    if own != *asked {
        writes::permissions_for(&request.write).iter().try_for_each(|&permission| call.authorize(&own, permission))?;
        check_routing(call.routed_by, &own)?;
    }
    Ok((own, copy))
}

/// Looks in the queue, then in the cache, and then asks MySQL.
fn find_for_write(
    behind: &mut WriteBehind,
    cx: &mut Context,
    call: &Call,
    table: &Loaded,
    asked: &Key,
) -> Result<(Key, RowCopy), NoReply> {
    // While MySQL is down, writes go on from whatever is known.
    let tolerance = if cx.health.is_down() { Tolerance::Any } else { Tolerance::Bound };
    let fetched = call.fetched().filter(|fetched| fetched.table == table.id);
    let key = match (fetched.map(|fetched| &fetched.row), cx.cache.own_spelling(table.id, asked)) {
        (Some(Some(row)), _) => row.0.clone(),
        (None, Some(own)) if behind.queue.has_writes_for(own) => own.clone(),
        _ => asked.clone(),
    };
    if let Some(copy) = usable_copy(behind, cx, call, table.borrowed(), &key, Demand { tolerance, wants_fresh: false })
    {
        return Ok((key, copy));
    }
    if behind.queue.has_writes_for(&key) {
        return Err(behind.await_turn(call, &table.def.name));
    }
    // The fetched row may lack writes that have been applied since it was asked for.
    let fetched = fetched.filter(|own| behind.queue.row(&key).is_none_or(|row| row.idle_since < own.asked));
    let (key, def, now) = (if fetched.is_some() { key } else { asked.clone() }, &table.def, cx.now());
    let stored = Definition::Table(def.clone());
    let copy = match cx.cache.find(table.id, &key, tolerance, now, |key| cx.redis.read(&stored, key, Need::Row, now)) {
        Found::Row { entry: Entry::Row(row), stamp, own_key } => {
            let row = Rc::new((own_key.unwrap_or_else(|| key.clone()), row));
            RowCopy::new(def, Some(row), now, cx.cache.proven_until(table.id, stamp))
        }
        Found::Absent => RowCopy::new(def, None, now, now),
        _ => match fetched {
            // The cache has not kept the row, so it may lack a change. It is good for this write, and then read again.
            Some(fetched) => RowCopy::new(def, fetched.row.clone(), Tick::default(), fetched.asked),
            None => return Err(reads::fetch_for_write(cx, table, key)),
        },
    };
    Ok((key, copy))
}

/// The queue's copy of the row, if it is good enough. Asks for a new one where that is due.
fn usable_copy(
    behind: &mut WriteBehind,
    cx: &Context,
    call: &Call,
    table: TableRef,
    key: &Key,
    demand: Demand,
) -> Option<RowCopy> {
    let row = behind.queue.row(key)?;
    let changed = match demand {
        Demand { wants_fresh: true, .. } => Tick::NEVER,
        Demand { tolerance: Tolerance::Any, .. } => row.changed,
        _ => row.changed.max(behind.queue.all_changed()),
    };
    let copy = row.copy.as_ref().filter(|copy| {
        // An insert under another spelling ends an absence without being noted under this key.
        let may_exist = copy.row.is_none() && row.entries.is_empty() && table.def.is_collated();
        let age = CopyAge { taken: copy.taken, proven: copy.proven, changed };
        Arc::ptr_eq(&copy.def, table.def)
            && !may_exist
            && cx.cache.may_serve_copy(table.id, age, call.arrived, demand.tolerance)
    });
    let copy = copy.cloned();
    if copy.as_ref().map_or(!row.entries.is_empty(), |copy| call.arrived.since(copy.taken) > REFRESH_AGE) {
        behind.tables.of(&table.def.name).refresher.want(key, table.def);
    }
    copy
}

/// In a cluster a row's queued writes are in its key's slot, so a call for it has to be routed there.
pub fn check_routing(routed_by: Option<&[u8]>, key: &[u8]) -> Result<()> {
    if routed_by.is_some_and(|id| has_own_slot(key) && slot(id) != slot(key)) {
        let own = shown(key::parts(key).next().unwrap_or_default());
        return Err(
            Code::BadId.because(format!("in a cluster, a write-behind row must be named as it is stored: {own}"))
        );
    }
    Ok(())
}

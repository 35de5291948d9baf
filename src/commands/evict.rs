//! INVALIDATE and FLUSH.

use std::time::Duration;

use super::ids;
use crate::cache::{Reason, Witness};
use crate::engine::{Call, Engine, Halt};
use crate::error::{Code, Result};
use crate::host::{Permission, Server, Waker};
use crate::model::{Mark, TableId};
use crate::reply::Reply;

pub fn invalidate(engine: &mut Engine, call: &Call) -> Result<Reply, Halt> {
    check_primary()?;
    ids::check_size(call.arguments)?;
    let is_plugin = call.client.is_some_and(|client| engine.plugins.includes(client.id()));
    // A writer in MySQL holds its row locks until the plug-in has its answer.
    let (call, witness) =
        if is_plugin { (&call.without_blocking(), Witness::Trigger) } else { (call, Witness::Client) };
    let outcome = engine.on_table(call, |engine, table, def| {
        let keys = ids::all(def, &call.arguments[2..])?;
        keys.iter().try_for_each(|key| call.authorize(key, Permission::Write))?;
        let mut keyspace = engine.keyspace(Some(call));
        Ok(Reply::count(keys.iter().filter(|key| engine.cache.invalidate(&mut keyspace, table, key, witness)).count()))
    });
    if let (Err(Halt::Load(name)), true) = (&outcome, is_plugin) {
        engine.cache.doubt_unloaded(name, Duration::ZERO);
    }
    unless_nothing_is_cached(call, outcome, Reply::Integer(0))
}

pub fn flush(engine: &mut Engine, call: &Call) -> Result<Reply, Halt> {
    check_primary()?;
    Waker::wake();
    if call.arguments[1] == b"*" {
        engine.cache.ids().into_iter().for_each(|table| flush_table(engine, table));
        return Ok(Reply::Ok);
    }
    let outcome = engine.on_table(call, |engine, table, _| {
        flush_table(engine, table);
        Ok(Reply::Ok)
    });
    unless_nothing_is_cached(call, outcome, Reply::Ok)
}

fn flush_table(engine: &mut Engine, id: TableId) {
    let Some((name, is_mirror)) = engine.cache.table(id).map(|table| (table.def.name.clone(), table.is_mirror()))
    else {
        return;
    };
    engine.stop_warming(|warming| warming.lowercase() == name.lowercase(), "by FLUSH");
    if is_mirror {
        // It stays watched, so that no change goes unmirrored.
        engine.cache.drop_table(id, Mark::default(), Reason::Flush);
    } else {
        // The definition goes too, so that a FLUSH after ALTER TABLE is all that a manual feed needs.
        engine.cache.forget(id, Reason::Flush);
    }
}

/// A table that is not loaded has no entries. A caller that can wait still does, to hear of a misspelt name.
fn unless_nothing_is_cached(call: &Call, outcome: Result<Reply, Halt>, reply: Reply) -> Result<Reply, Halt> {
    if matches!(outcome, Err(Halt::Load(_))) && !call.may_block() { Ok(reply) } else { outcome }
}

pub fn check_primary() -> Result<()> {
    if Server::now().is_replica() {
        return Err(Code::ReadOnly.because("a replica's entries are the primary's; send this to the primary"));
    }
    Ok(())
}

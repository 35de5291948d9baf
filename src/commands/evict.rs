//! INVALIDATE and FLUSH.

use super::{ids, on_table};
use crate::ports::Reply;
use crate::runtime::{Turn, operations};
use crate::schema::Name;
use crate::services::evictions::{self, Announcer};
use crate::services::{Call, Context, NoReply, Outcome, tables, topology};

pub fn invalidate(turn: &mut Turn, call: &Call) -> Outcome {
    topology::check_primary(&turn.cx)?;
    ids::check_size(call.arguments)?;
    topology::check_not_moving(&mut turn.cx, call)?;
    let (call, announcer) = match turn.node.plugins.note_call(&mut turn.cx, call) {
        // A writer in MySQL holds its row locks until the plug-in has its answer.
        true => (&call.without_blocking(), Announcer::Trigger),
        false => (call, Announcer::Client),
    };
    let outcome = on_table(turn, call, |turn, table| {
        let keys = ids::in_one_slot(&table.def, call)?;
        let so_far = evictions::invalidate(&mut turn.cx, call, &table, keys, announcer)?;
        turn.source.spellings.finish(&mut turn.cx, call, table, so_far)
    });
    if let Err(NoReply::Load(Name::Table(name))) = &outcome {
        evictions::invalidate_unloaded(&mut turn.cx, name, announcer);
    }
    unless_nothing_is_cached(call, outcome, Reply::Integer(0))
}

pub fn flush(turn: &mut Turn, call: &Call) -> Outcome {
    topology::check_primary(&turn.cx)?;
    let outcome = flush_named(&mut turn.cx, call, call.arguments[1]).map(|()| Reply::Ok);
    operations::save_flush(turn, call);
    unless_nothing_is_cached(call, outcome, Reply::Ok)
}

fn flush_named(cx: &mut Context, call: &Call, name: &[u8]) -> Result<(), NoReply> {
    if name == b"*" {
        evictions::flush_all(cx);
    } else if let Some(name) = tables::named_query(cx, name) {
        if let Ok(query) = tables::find_query(cx, call, name) {
            evictions::flush(cx, query.id);
        }
    } else if !evictions::flush_dependents(cx, name)? {
        let table = tables::find_table(cx, call, name)?;
        evictions::flush(cx, table.id);
    }
    Ok(())
}

/// A table that is not loaded has no entries. A caller that can wait still does, to hear of a misspelt name.
fn unless_nothing_is_cached(call: &Call, outcome: Outcome, reply: Reply) -> Outcome {
    if matches!(outcome, Err(NoReply::Load(_))) && !call.may_block { Ok(reply) } else { outcome }
}

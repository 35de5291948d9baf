//! The operations that take several features, in the order in which each has its say.

use super::Turn;
use crate::features::sync::Syncs;
use crate::features::warm::Pace;
use crate::features::{doctor, hooks, status};
use crate::ports::{Info, Reply};
use crate::schema::{Key, TableId};
use crate::services::reads::{self, Request};
use crate::services::tables::Loaded;
use crate::services::writes::WriteRequest;
use crate::services::{Call, Feature, Fields, Outcome, Role};

pub fn read(turn: &mut Turn, call: &Call, request: Request, keys: &[Key]) -> Outcome {
    reads::read(&mut turn.cx, &mut turn.node.write_behind, call, request, keys)
}

pub fn write(turn: &mut Turn, call: &Call, mut request: WriteRequest) -> Outcome {
    let queued = turn.node.write_behind.accept(&mut turn.cx, call, &mut request)?;
    queued.ok_or_else(|| turn.source.write_through.accept(&turn.cx, call, request))
}

/// Succeeds once reads show everything that MySQL had committed before the call.
pub fn sync(turn: &mut Turn, call: &Call) -> Outcome {
    let Turn { cx, source, .. } = turn;
    source.syncs.confirm_address(cx, call)?;
    if cx.role == Role::Replica {
        return source.manifest_reader.sync(cx, call);
    }
    Syncs::await_start(cx)?;
    source.hook_trust.await_probe(cx, call)?;
    source.syncs.pass_feed(cx, call)
}

pub fn drain(turn: &mut Turn, call: &Call) -> Outcome {
    turn.node.write_behind.drain(&mut turn.cx, call)?;
    // So that cached queries show the writes too.
    if turn.cx.catalog.queries.is_empty() { Ok(Reply::Ok) } else { sync(turn, call) }
}

pub fn warm(turn: &mut Turn, call: &Call, table: &Loaded, pace: Pace) -> Outcome {
    let Err(no_feed) = turn.source.warming.start(&turn.cx, table, pace) else { return Ok(Reply::Ok) };
    // The hooks may have been installed a moment ago.
    turn.source.hook_trust.await_probe(&turn.cx, call)?;
    Err(no_feed.into())
}

/// Saves the manifest now, so that a SAVE or FAILOVER behind a FLUSH cannot bring the rows back.
pub fn save_flush(turn: &mut Turn, call: &Call) {
    turn.deliver_events();
    // In a cluster, MULTI has one slot, which may not be the manifest's.
    if call.may_block || !turn.cx.redis.is_cluster() {
        turn.source.manifest_writer.save(&mut turn.cx);
    }
    turn.cx.redis.wake();
}

/// Of one table or query, or with `None` of everything.
pub fn status(turn: &mut Turn, table: Option<TableId>) -> Fields {
    let (cx, features) = turn.split();
    let features: Vec<&dyn Feature> = features.map(|feature| &*feature).collect();
    table.map_or_else(|| status::of_all(cx, &features), |id| status::of_one(cx, &features, id))
}

/// The lines of `INFO mycache`.
pub fn info(turn: &mut Turn, reply: &mut dyn Info) {
    let (cx, features) = turn.split();
    let features: Vec<&dyn Feature> = features.map(|feature| &*feature).collect();
    status::info(cx, &features, reply);
}

pub fn doctor(turn: &mut Turn, call: &Call) -> Outcome {
    let (cx, features) = turn.split();
    let problems = features.flat_map(|feature| feature.problems(cx)).chain(cx.feed.problems(cx.now())).collect();
    doctor::run(cx, call, hooks::check, problems)
}

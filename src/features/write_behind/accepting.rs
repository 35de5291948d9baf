//! Takes a write: checks it against the row as it is known, and puts it into the queue.

use std::fmt::Display;

use super::projection::{self, RowCopy};
use super::queue::Entry;
use super::{WriteBehind, overlay};
use crate::base::error::{Code, Error, Result};
use crate::base::{Problem, Tick};
use crate::ports::{Purpose, Redis, Reply};
use crate::schema::{Action, Field, IdOwner, Key, Name, Value, Write, has_own_slot, slot};
use crate::services::writes::{self, WriteRequest};
use crate::services::{Call, Context, NoReply};

const MOST_QUEUED_BYTES: usize = 256 << 20;

/// `None` if the write has to go through instead.
pub fn accept(
    behind: &mut WriteBehind,
    cx: &mut Context,
    call: &Call,
    request: &mut WriteRequest,
) -> Result<Option<Reply>, NoReply> {
    check_room(behind, cx, call, request)?;
    match &request.key {
        Some(key) => accept_by_key(behind, cx, call, request, key),
        None if request.table.def.policy.id_owner == IdOwner::Redis => insert_with_new_id(behind, cx, call, request),
        None => Ok(None),
    }
}

fn refusal(why: impl Display) -> String {
    format!("write-behind is refused: {why}")
}

/// Why Redis could lose the queue.
pub fn risk_of_loss(redis: &dyn Redis) -> Option<Problem> {
    let (risk, fix) = if !redis.counts_blocked_writes() {
        ("this Redis lets WAIT succeed before a replica has the write", "upgrade to Redis 7.0.12 or later")
    } else if !redis.has_aof() {
        ("Redis's append-only file is off", "CONFIG SET appendonly yes")
    } else if redis.evicts_any_key() {
        ("Redis may evict any key, the queue included", "CONFIG SET maxmemory-policy volatile-lru")
    } else {
        return None;
    };
    Some(Problem::new(refusal(risk), fix))
}

/// Whether the queue can keep this write safe now.
fn check_room(behind: &WriteBehind, cx: &Context, call: &Call, request: &WriteRequest) -> Result<(), NoReply> {
    let (queue, rules, def) = (&behind.queue, cx.rules(), &request.table.def);
    if let Some(problem) = risk_of_loss(cx.redis).or_else(|| cx.redis.missing_command(Purpose::Queueing)) {
        return Err(Code::Err.because(problem.to_string()).into());
    }
    if let Some(obstacle) = &def.queue_obstacle {
        // It may have been put right since the table was loaded.
        let refused = || Code::Err.because(refusal(obstacle)).into();
        return Err(if call.has_waited() { refused() } else { NoReply::Load(Name::Table(def.name.clone())) });
    }
    if request.bytes > rules.max_row_bytes {
        return Err(Code::Err.because(refusal("the write is larger than mycache.max-row-bytes")).into());
    }
    if queue.len() >= rules.max_queued_writes || queue.bytes() > MOST_QUEUED_BYTES {
        return Err(Code::Overloaded.because(format!("{} writes are already queued for MySQL", queue.len())).into());
    }
    if !cx.redis.has_whole_aof() {
        let error = Code::TryAgain.because("write-behind waits until Redis has written its append-only file");
        return Err(if cx.clock.since(call.arrived) > rules.timeout { error.into() } else { NoReply::NextTick });
    }
    if cx.redis.takes_writes() { Ok(()) } else { Err(NoReply::NextTick) }
}

fn accept_by_key(
    behind: &mut WriteBehind,
    cx: &mut Context,
    call: &Call,
    request: &WriteRequest,
    asked: &Key,
) -> Result<Option<Reply>, NoReply> {
    let (write, def) = (&request.write, &request.table.def);
    // An insert has no id for Redis to route by, so it may be on any shard.
    let is_elsewhere = || matches!(write.action, Action::Insert(_)) && !cx.topology.slots().contains(slot(asked));
    if cx.redis.is_cluster() && (!has_own_slot(asked) || is_elsewhere()) {
        return Ok(None);
    }
    behind.prepare_slot(cx, call, asked)?;
    let (key, before) = overlay::row_for_write(behind, cx, call, request, asked)?;
    if before.row.is_none() {
        if !write.may_create() {
            return Ok(Some(writes::reply_without_row(write)));
        }
        // Until MySQL has the row, nothing could say which other spellings find it.
        if def.is_collated() && !behind.queue.has_writes_for(&key) {
            return Ok(None);
        }
        if key != *asked {
            return Err(behind.await_turn(call, &def.name));
        }
    }
    if projection::needs_verdict(def, write, before.row.is_some()) {
        return if behind.has_earlier_writes(call, &key) { Err(behind.await_turn(call, &def.name)) } else { Ok(None) };
    }
    let counter = write.counter().map(|counter| def.column(counter.as_bytes())).transpose()?;
    if before.is_partial && counter.zip(before.row.as_ref()).is_some_and(|(column, row)| row.1.get(column).is_none()) {
        return Err(behind.await_turn(call, &def.name));
    }
    if let Some(row) = &before.row {
        behind.large_copies.admit(cx, call, &mut behind.queue, &key, &row.1)?;
    }
    let after = enqueue(behind, cx, request, &key, &before)?;
    let value = counter.zip(after.row.as_ref()).and_then(|(column, row)| row.1.get(column));
    Ok(Some(writes::reply_to(def, write, &key, value)))
}

fn insert_with_new_id(
    behind: &mut WriteBehind,
    cx: &mut Context,
    call: &Call,
    request: &mut WriteRequest,
) -> Result<Option<Reply>, NoReply> {
    let def = request.table.def.clone();
    behind.await_streams(cx, call)?;
    let (id, key) = behind.ids.next(cx, call, &def)?;
    let Action::Insert(fields) = &request.write.action else { return Err(Error::internal().into()) };
    let name = def.key_names()[0];
    let others = fields.iter().filter(|field| field.0 != name).cloned();
    let fields = [Field(name.into(), Value::Number(id))].into_iter().chain(others).collect();
    (request.write, request.key) = (Write::new(&def, Some(&key), Action::Insert(fields)), Some(key.clone()));
    behind.prepare_slot(cx, call, &key)?;
    if projection::needs_verdict(&def, &request.write, false) {
        behind.ids.pass(&request.write);
        return Ok(None);
    }
    enqueue(behind, cx, request, &key, &RowCopy::new(&def, None, Tick::default(), Tick::default()))?;
    Ok(Some(writes::reply_to(&def, &request.write, &key, None)))
}

/// Returns the row as the write leaves it.
fn enqueue(
    behind: &mut WriteBehind,
    cx: &mut Context,
    request: &WriteRequest,
    key: &Key,
    before: &RowCopy,
) -> Result<RowCopy> {
    let mut after = before.after(key, &request.write)?;
    let entry = behind.streams.append(cx, &behind.queue, key, &request.write)?;
    // An insert or a delete leaves nothing of what MySQL had.
    if !matches!(request.write.action, Action::Update(..)) {
        (after.taken, after.proven) = (entry.accepted, entry.accepted);
    }
    // For plain HGETALL and client-side caches. The module's own reads look at the queue first.
    if behind.queue.has_writes_for(key) {
        cx.redis.touch(key);
    } else {
        cx.cache.remove(cx.redis, request.table.id, key);
    }
    behind.push(cx, Entry { creates: Some(before.row.is_none()), ..entry }, Some(after.clone()));
    Ok(after)
}

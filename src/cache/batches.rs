//! Queues misses, and forms the reads that the runtime sends to MySQL.

use std::rc::Rc;

use crate::base::Tick;
use crate::base::error::{Code, Error, Result};
use crate::config::Rules;
use crate::schema::{Definition, Key, Mark, Row, TableId};

use super::aliases::Aliases;
use super::judge::Judge;
use super::misses::{Misses, Readers};
use super::open_changes::OpenChanges;
use super::recent_changes::ReadStart;
use super::turns::Turns;
use super::{Count, Reason, Table};

const MOST_QUEUED_BYTES: usize = 32 << 20;
const ALWAYS_QUEUED: usize = 100;

/// One read for a worker to run.
pub struct Batch {
    pub table: TableId,
    pub sent: Tick,
    pub def: Definition,
    pub keys: Vec<Key>,
    /// Those of `keys` whose rows a transaction may still hold, so that the worker should try to lock them first.
    pub to_lock: Vec<Key>,
    /// Some row has a change that is not known to be visible, so the worker should ask before it reads.
    pub wants_watermark: bool,
    /// Nothing else would notice DDL in time, so the worker should compare the definition before it reads.
    pub wants_recheck: bool,
    /// Some reader must see every commit that returned before it asked.
    pub wants_fresh: bool,
    /// Logged statements have cost the query results, so its rows' keys are worth another SELECT.
    pub wants_row_keys: bool,
}

/// What became of a batch.
pub enum Fetched {
    /// An outcome for each key. Before the read, the watermark was `visible` and no transaction held the `free` keys.
    Rows {
        found: Vec<Result<Option<(Key, Row)>>>,
        visible: Mark,
        free: Vec<Key>,
    },
    /// The table no longer fits its definition.
    Outdated,
    Failed(Error),
}

/// A reader's result: the row under its own key, or that there is none.
pub type Answer = Result<Option<Rc<(Key, Row)>>>;

/// A warm-up's read of keys that are not known yet. Until it ends, its table keeps every change that it could miss.
#[derive(Clone, Copy)]
pub struct RangeRead {
    pub table: TableId,
    pub(super) start: ReadStart,
    /// See `Batch::wants_watermark`.
    pub wants_watermark: bool,
}

/// Refuses `keys` more misses if they would overfill the queues. A table with `own` ids queued is not refused for the
/// backlog of others.
pub fn check_room<'a>(queues: impl Iterator<Item = &'a Misses>, own: usize, keys: usize, most: usize) -> Result<()> {
    if own < ALWAYS_QUEUED {
        return Ok(());
    }
    let (queued, bytes) = queues.fold((0, 0), |sum, own| (sum.0 + own.queued(), sum.1 + own.queued_bytes()));
    if queued + keys > most || bytes > MOST_QUEUED_BYTES {
        return Err(Code::Overloaded.because(format!("{queued} ids are already waiting for MySQL")));
    }
    Ok(())
}

/// See `Misses::queue_backups`.
pub fn queue_backups(table: &mut Table, rules: &Rules, judge: Judge, turns: &mut Turns, now: Tick) {
    if table.def().as_query().is_none() {
        return;
    }
    let doubted: Vec<Tick> =
        table.misses().starts().filter(|&start| judge.doubts_result(table, start)).map(|start| start.sent).collect();
    table.misses_mut().queue_backups(rules.timeout, now, |start| doubted.contains(&start.sent));
    turns.join(table);
}

pub fn enqueue(table: &mut Table, key: Key, readers: Readers, judge: Judge, turns: &mut Turns) {
    let may_join = !readers.wants_fresh && judge.may_join(table, &key);
    table.misses_mut().want(key, readers, may_join);
    turns.join(table);
}

/// The table's next batch, if it has misses and may send one.
pub fn next(
    table: &mut Table,
    start: ReadStart,
    rules: &Rules,
    judge: Judge,
    open: &OpenChanges,
    aliases: &Aliases,
) -> Option<Batch> {
    if !table.misses().may_send(rules, start.sent) {
        return None;
    }
    let read = table.misses_mut().send(start)?;
    let wants_fresh = read.keys.values().any(|sent| sent.early.wants_fresh);
    let keys: Vec<Key> = read.keys.keys().cloned().collect();
    let to_lock = judge.keys_to_lock(table, &keys, open, aliases);
    table.stats_mut().add(Count::Queries);
    table.stats_mut().add_many(Count::RowsLocked, to_lock.len());
    Some(Batch {
        table: table.id(),
        sent: start.sent,
        def: table.def().clone(),
        to_lock,
        wants_watermark: judge.wants_watermark(table, &keys, start),
        wants_recheck: judge.wants_recheck(table, start.sent, wants_fresh),
        wants_fresh,
        wants_row_keys: table.stats().broad_evictions.get(Reason::Statement) > 0,
        keys,
    })
}

pub fn begin_range(table: &mut Table, start: ReadStart) -> RangeRead {
    table.misses_mut().track(start);
    table.stats_mut().add(Count::Queries);
    let wants_watermark = table.changes().overtake_table(start) || table.changes().last_cascade().overtakes(start);
    RangeRead { table: table.id(), start, wants_watermark }
}

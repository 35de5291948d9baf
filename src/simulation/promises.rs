//! The five promises of docs/freshness.md, and that an acknowledged write is shown and applied once.
//!
//! MySQL goes through one numbered state for each transaction. The promises give a read the oldest state that it may
//! show, and it has to match that one or a later visible one. No uncommitted value is in any state.

use std::collections::BTreeMap;

use super::database::Database;
use super::jobs::REJECTED_AMOUNT;
use super::keyspace::{Keys, Value};
use super::process::{MAX_STALE_MICROS, Process};
use super::tables::{RowId, Table, group_of, number};
use crate::ports::Reply;
use crate::schema::{Action, Row, Write, key, result_set};
use crate::services::{Role, tables};

#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Row(RowId),
    /// The query's result for this parameter.
    Group(i64),
}

/// What one read is owed.
#[derive(Clone, Copy, Debug)]
pub struct Owed {
    subject: Subject,
    oldest_state: usize,
    promise: &'static str,
    /// The bits of the increments that it must show.
    acknowledged: i64,
}

/// The increments of one row so far, each a bit.
#[derive(Default)]
struct Increments {
    sent: i64,
    /// Those that the module has acknowledged, and that Redis has not lost.
    acknowledged: i64,
}

#[derive(Default)]
pub struct Promises {
    increments: BTreeMap<RowId, Increments>,
    /// For each row of a table with hooks, the first state with its last change whose notice Redis acknowledged.
    announced: BTreeMap<RowId, usize>,
    states_seen: usize,
    /// How many writes were acknowledged that MySQL will reject. `None` once Redis has lost data.
    pub doomed: Option<usize>,
}

impl Promises {
    pub fn new() -> Self {
        Self { doomed: Some(0), ..Self::default() }
    }

    /// A bit that no write to the row has used, if one is left.
    pub fn new_increment(&mut self, row: RowId) -> Option<i64> {
        let increments = self.increments.entry(row).or_default();
        let bit = Some(increments.sent + 1).filter(|&bit| bit < REJECTED_AMOUNT)?;
        increments.sent |= bit;
        Some(bit)
    }

    pub fn acknowledge(&mut self, row: RowId, amount: i64) {
        match amount {
            REJECTED_AMOUNT => self.doomed = self.doomed.map(|count| count + 1),
            _ => self.increments.entry(row).or_default().acknowledged |= amount,
        }
    }

    pub fn acknowledged(&self) -> Vec<(RowId, i64)> {
        self.increments.iter().map(|(&row, own)| (row, own.acknowledged)).collect()
    }

    /// Redis has gone back to these keys, and has lost the queued writes that they lack.
    pub fn lose_writes_outside(&mut self, keys: &Keys, database: &Database) {
        let mut kept = BTreeMap::<RowId, i64>::new();
        if let Some(Value::Stream(entries)) = keys.get(&b"mycache:@queue"[..]) {
            for (_, fields) in entries {
                let write: Write = serde_json::from_slice(&fields[5]).unwrap();
                let (table, Action::Update(changes, _)) = (Table::of(&write.table), &write.action) else { continue };
                *kept.entry((table, table.row_of(&fields[1]))).or_default() |=
                    number(changes[0].field().1.bytes().unwrap());
            }
        }
        for (row, increments) in &mut self.increments {
            increments.acknowledged &= database.state().get(*row).unwrap() | kept.get(row).unwrap_or(&0);
        }
        self.doomed = None;
    }

    /// Takes note of the transactions that have become visible.
    pub fn catch_up(&mut self, database: &Database) {
        for (index, transaction) in database.log.iter().enumerate().take(database.visible()).skip(self.states_seen) {
            let announced = transaction.changes.iter().filter(|change| change.is_announced);
            self.announced.extend(announced.map(|change| (change.row, index + 1)));
        }
        self.states_seen = database.visible();
    }

    /// For a read that arrives at `process` now.
    pub fn owed(&self, subject: Subject, wants_fresh: bool, process: &Process, database: &Database, now: u64) -> Owed {
        let row = if let Subject::Row(row) = subject { Some(row) } else { None };
        let row_on_primary = row.filter(|_| !process.keyspace.is_replica);
        let follower = process.connection().and_then(|connection| connection.borrow().follower.clone());
        let handled =
            follower.filter(|_| !row.is_some_and(|row| row.0.has_hooks())).map_or(0, |own| own.borrow().handled);
        let owed = [
            (handled.min(database.visible()), "2, never stuck"),
            (database.returned.partition_point(|returned| returned + MAX_STALE_MICROS <= now), "3, bounded"),
            (if wants_fresh { database.visible() } else { process.synced }, "4, current on request"),
            (row_on_primary.and_then(|row| self.announced.get(&row)).copied().unwrap_or(0), "5, current with hooks"),
        ];
        let (oldest_state, promise) = owed.into_iter().max().unwrap();
        let acknowledged = row_on_primary.and_then(|row| self.increments.get(&row)).map_or(0, |own| own.acknowledged);
        Owed { subject, oldest_state, promise, acknowledged }
    }

    pub fn check_reply(&self, owed: Owed, reply: &Reply, database: &Database) {
        let value = match reply {
            Reply::Nil => None,
            Reply::Row { row, .. } | Reply::Rows { result: row, .. } => Some(value_of(owed.subject, &row.1)),
            _ => panic!("a read gave neither a row nor an error"),
        };
        self.check(owed, value, database, "a read gave");
    }

    fn check(&self, owed: Owed, value: Option<i64>, database: &Database, what: &str) {
        let states = &database.states[owed.oldest_state..];
        let is_right = match (owed.subject, value) {
            (Subject::Row(row), Some(value)) if row.0.is_counter() => {
                let required = states[0].get(row).unwrap() | owed.acknowledged;
                let sent = self.increments.get(&row).map_or(0, |own| own.sent);
                value & required == required && value & !REJECTED_AMOUNT & !sent == 0
            }
            (Subject::Row(row), _) => states.iter().any(|state| state.get(row) == value),
            (Subject::Group(group), _) => states.iter().any(|state| Some(state.group(group)) == value),
        };
        let Owed { subject, oldest_state, promise, acknowledged } = owed;
        assert!(
            is_right,
            "a promise is broken: {what} {value:x?} for {subject:?}. It is owed the writes {acknowledged:#x}, and by \
             promise {promise}, state {oldest_state} or later"
        );
    }

    /// Checks every entry that the node would serve if it were asked now.
    pub fn check_entries(&self, process: &mut Process, database: &Database, now: u64) {
        let entries = process.keyspace.keys.iter().filter_map(|(key, value)| match value {
            Value::Entry(stamp, row, _) => Some((key.clone(), *stamp, value_of(subject_of(key), row))),
            _ => None,
        });
        let (entries, tick): (Vec<_>, _) = (entries.collect(), process.now());
        let cx = process.node.turn(&mut process.keyspace).cx;
        let served = entries.into_iter().filter(|(key, stamp, _)| {
            let table =
                tables::owner_of(&cx, key).filter(|&id| cx.role != Role::Unknown && cx.cache.holds(id, key, *stamp));
            table.is_some_and(|id| tick.since(cx.cache.proven_until(id, *stamp)) < cx.rules().max_stale)
        });
        for (key, _, value) in served.collect::<Vec<_>>() {
            // A read gets a row with queued writes from the queue, not from its entry.
            let owed = Owed { acknowledged: 0, ..self.owed(subject_of(&key), false, process, database, now) };
            self.check(owed, Some(value), database, "an entry holds");
        }
    }
}

fn subject_of(key: &[u8]) -> Subject {
    match key::label("mycache", key) {
        Some(label) => {
            let table: Table = str::from_utf8(&label).unwrap().parse().unwrap();
            Subject::Row((table, table.row_of(key)))
        }
        None => Subject::Group(group_of(key)),
    }
}

fn value_of(subject: Subject, row: &Row) -> i64 {
    number(match subject {
        Subject::Row(_) => row.get(1).unwrap(),
        Subject::Group(_) => result_set::Unpacked::new(row).unwrap().rows().next().unwrap()[0].unwrap(),
    })
}

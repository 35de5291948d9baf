//! Commits a batch of one table's queued writes together with its checkpoints, so that it can be repeated safely.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::applying::Applying;
use super::checkpoints::{Checkpoints, Rejection};
use super::order::Precedents;
use super::queue::{Entry, Lane};
use crate::base::error::{Code, Error, Result};
use crate::mysql::Session;
use crate::mysql::writes::transaction::Transaction;
use crate::mysql::writes::{locking, ties};
use crate::ports::{Job, Link, Subject};
use crate::schema::{TableName, Ties};

/// What became of the entries that were not applied, by their numbers.
pub type Setbacks = BTreeMap<u64, Setback>;

pub enum Setback {
    Rejected(Rejection),
    /// It stays in the queue, and so do the later writes to its row.
    PutOff(Obstacle),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    /// Another transaction has a lock that it needs.
    Lock,
    /// The same, but the batch had to wait to find that out, or was rolled back. It must not join one again.
    CostlyLock,
    /// It has to follow a write that is still queued.
    EarlierWrite,
    /// The batch ended early, so as not to keep its locks.
    Time,
}

/// Whether the error may come from an administrator who is halfway through changing grants or swapping a table.
pub fn may_be_maintenance(error: &Error) -> bool {
    matches!(error.number, Some(1044 | 1142 | 1143 | 1146))
}

pub struct ApplyBatch {
    pub table: TableName,
    pub ties: Arc<Ties>,
    /// In the order of the queue.
    pub entries: Vec<Arc<Entry>>,
    pub reach: Reach,
    pub precedents: Precedents,
    /// This process's own.
    pub writer: u64,
    /// Whether an error that may be maintenance fails the whole batch, instead of rejecting one write.
    pub awaits_maintenance: bool,
    /// Set if it needs more time than `timeout-ms`.
    pub own_timeout: Option<Duration>,
}

pub enum Reach {
    /// The front of the table's queue, less the rows whose oldest entries are `passed`. It waits for no row.
    Table { passed: Vec<Arc<Entry>> },
    /// One row that has often been found locked. It waits for one of its locks, before it holds any. `tries` picks which.
    Row { tries: u32 },
}

impl Job for ApplyBatch {
    type Output = Setbacks;

    fn run(&self, session: &mut Session, _: &Link) -> Result<Setbacks> {
        match Transaction::run(session, |transaction| self.attempt(transaction, None)) {
            Err(error) if error.is_too_large() && self.entries.len() == 1 => {
                Transaction::run(session, |transaction| self.attempt(transaction, Some(&error)))
            }
            outcome => outcome,
        }
    }

    fn subject(&self) -> Subject {
        if self.is_alone() { Self::row_subject(&self.table) } else { Self::table_subject(&self.table) }
    }

    fn timeout(&self) -> Option<Duration> {
        self.own_timeout
    }
}

impl ApplyBatch {
    pub fn table_subject(table: &TableName) -> Subject {
        Subject::of::<Self>(table)
    }

    pub fn row_subject(table: &TableName) -> Subject {
        Subject::of::<Self>((table, "row"))
    }

    pub fn is_alone(&self) -> bool {
        matches!(self.reach, Reach::Row { .. })
    }

    /// With a `refusal`, the writes are rejected without being tried.
    fn attempt(&self, transaction: &mut Transaction, refusal: Option<&Error>) -> Result<Setbacks> {
        let lanes: BTreeSet<Lane> = self.entries.iter().map(|entry| entry.lane).collect();
        let mut checkpoints = match self.reach {
            Reach::Table { .. } => Checkpoints::lock(transaction, &self.table, &lanes, self.writer)?,
            // It locks the checkpoints last, because the table's other rows need them meanwhile.
            Reach::Row { tries } if self.await_lock(transaction, tries)? => {
                Checkpoints::peek(transaction, &self.table, &lanes)?
            }
            Reach::Row { .. } => {
                let locked = self.entries.iter().map(|entry| (entry.number, Setback::PutOff(Obstacle::Lock)));
                return transaction.roll_back().map(|()| locked.collect());
            }
        };
        let (repeated, fresh): (Vec<&Entry>, Vec<&Entry>) =
            self.entries.iter().map(Arc::as_ref).partition(|entry| checkpoints.covers(entry));
        let recalled = checkpoints.recall(transaction, &repeated)?;
        let mut applying = Applying::new(transaction, self);
        applying.recall(repeated.into_iter().zip(recalled));
        let setbacks = match refusal {
            Some(error) => applying.refuse(&fresh, error),
            None => applying.apply(&fresh)?,
        };
        if fresh.iter().all(|entry| is_put_off(&setbacks, entry)) {
            return transaction.roll_back().map(|()| setbacks);
        }
        transaction.resume_waiting();
        if self.is_alone() {
            checkpoints = Checkpoints::lock(transaction, &self.table, &lanes, self.writer)?;
            if fresh.iter().any(|entry| checkpoints.covers(entry)) {
                return Err(Code::TryAgain.because("another node is applying the same writes"));
            }
        }
        self.record(&mut checkpoints, &fresh, &setbacks);
        let rejected = fresh.iter().filter_map(|&entry| match setbacks.get(&entry.number)? {
            Setback::Rejected(why) => Some((entry, why)),
            Setback::PutOff(_) => None,
        });
        checkpoints.store(transaction, &self.table, rejected)?;
        transaction.commit().map(|()| setbacks)
    }

    /// Returns false if it waited in vain. A transaction that holds nothing is the one that MySQL ends in a deadlock.
    fn await_lock(&self, transaction: &mut Transaction, tries: u32) -> Result<bool> {
        let locks = locking::statements(transaction.session, &self.ties, &[&self.entries[0].write]);
        let Some(lock) = locks.get(tries as usize % locks.len().max(1)) else { return Ok(true) };
        match transaction.execute(lock) {
            Err(error) if error.is_lock_conflict() || error.is_server_timeout() => Ok(false),
            Err(error) if error.is_transient() => Err(error),
            _ => Ok(true),
        }
    }

    /// Has the checkpoints cover those of the `fresh` entries that were not put off.
    pub fn record(&self, checkpoints: &mut Checkpoints, fresh: &[&Entry], setbacks: &Setbacks) {
        let (mut left, done): (Vec<&Entry>, Vec<&Entry>) = fresh.iter().partition(|entry| is_put_off(setbacks, entry));
        let Reach::Table { passed } = &self.reach else { return checkpoints.cover_rows(&done) };
        left.extend(passed.iter().map(Arc::as_ref));
        left.retain(|entry| done.last().is_some_and(|last| entry.number < last.number));
        checkpoints.cover_lanes(&done, &left);
    }
}

fn is_put_off(setbacks: &Setbacks, entry: &Entry) -> bool {
    matches!(setbacks.get(&entry.number), Some(Setback::PutOff(_)))
}

/// For writes that were found in the streams, whose table need not be served any more.
pub struct ReadTies(pub TableName);

impl Job for ReadTies {
    type Output = Ties;

    fn run(&self, session: &mut Session, _: &Link) -> Result<Ties> {
        ties::read(session, &self.0)
    }

    fn subject(&self) -> Subject {
        ApplyBatch::table_subject(&self.0)
    }
}

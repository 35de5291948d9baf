//! Runs a batch's statements without waiting for locks. A write that meets one is put off, and the rest go on.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::batch::{ApplyBatch, Obstacle, Setback, Setbacks, may_be_maintenance};
use super::checkpoints::Rejection;
use super::order::Order;
use super::queue::Entry;
use crate::base::HashSet;
use crate::base::error::{Error, Result};
use crate::mysql::writes::locking::{self, RowLock};
use crate::mysql::writes::statements::{self, ROWS_PER_STATEMENT};
use crate::mysql::writes::transaction::Transaction;
use crate::schema::{Action, Change, Field, Key, Write};

pub const AFTER_REJECTED_INSERT: &str = "the insert of this row was rejected, so this write might have hit another row";
const LONGEST_REASON: usize = 200;
/// Writes that fail together are tried again in this many parts.
const PARTS: usize = 8;
/// How many such parts one transaction tries, which bounds how long failures make it keep its locks.
const MOST_RETRIES: usize = 160;
const SAVEPOINT: &str = "SAVEPOINT piece";
const TO_SAVEPOINT: &str = "ROLLBACK TO piece";

pub struct Applying<'a, 's> {
    transaction: &'a mut Transaction<'s>,
    job: &'a ApplyBatch,
    order: Order<'a>,
    setbacks: Setbacks,
    /// The rows whose insert was rejected.
    doomed: HashSet<&'a Key>,
    /// The rows that have been locked for plain updates.
    locked: HashSet<&'a Key>,
    /// The first entries of the rows that were not found then. An upsert among them is tried as an insert first.
    missing: HashSet<u64>,
    retries: usize,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Going,
    /// A statement has waited for a lock, so the others of its kind might too.
    HasWaited,
    /// MySQL has rolled the whole transaction back.
    Undone,
}

impl<'a, 's> Applying<'a, 's> {
    pub fn new(transaction: &'a mut Transaction<'s>, job: &'a ApplyBatch) -> Self {
        let (setbacks, doomed, locked, missing) = Default::default();
        Self {
            transaction,
            job,
            order: Order::new(job),
            setbacks,
            doomed,
            locked,
            missing,
            retries: 0,
            state: State::Going,
        }
    }

    /// Takes note of the entries that MySQL has dealt with before, each with its rejection if it had one.
    pub fn recall(&mut self, repeated: impl Iterator<Item = (&'a Entry, Option<Rejection>)>) {
        for (entry, rejection) in repeated {
            match rejection {
                Some(why) => self.reject(entry, &why.0),
                // Redis set it aside without sending it.
                None if self.doomed.contains(&entry.key) => self.reject(entry, AFTER_REJECTED_INSERT),
                None => {}
            }
        }
    }

    pub fn refuse(mut self, entries: &[&'a Entry], error: &Error) -> Setbacks {
        entries.iter().for_each(|entry| self.reject(entry, &error.to_string()));
        self.setbacks
    }

    /// The writes that constraints tie to other rows go first. They are those that MySQL may have to wait for, and the
    /// transaction then holds as little as it can.
    pub fn apply(mut self, entries: &[&'a Entry]) -> Result<Setbacks> {
        self.transaction.stop_waiting();
        let (tied, plain) = self.order.stages(entries);
        for run in tied.chunk_by(|a, b| (a.write.action == Action::Delete) == (b.write.action == Action::Delete)) {
            pieces(run).into_iter().try_for_each(|piece| self.apply_piece(piece))?;
        }
        if self.state == State::HasWaited {
            self.state = State::Going;
        }
        pieces(&plain).into_iter().try_for_each(|piece| self.update_free_rows(piece))?;
        if self.state == State::Undone {
            for entry in entries {
                if !matches!(self.setbacks.get(&entry.number), Some(Setback::PutOff(_))) {
                    self.setbacks.insert(entry.number, Setback::PutOff(Obstacle::Time));
                }
            }
        }
        Ok(self.setbacks)
    }

    /// Deals with the entries that cannot be tried now, and gives the rest.
    fn admit(&mut self, entries: &[&'a Entry]) -> Vec<&'a Entry> {
        let mut admitted = Vec::with_capacity(entries.len());
        for &entry in entries {
            if self.order.holds_back(entry) {
                self.put_off(&[entry], Obstacle::EarlierWrite);
            } else if self.state != State::Going {
                self.put_off(&[entry], Obstacle::Time);
            } else if self.doomed.contains(&entry.key) {
                self.reject(entry, AFTER_REJECTED_INSERT);
            } else {
                admitted.push(entry);
            }
        }
        admitted
    }

    /// The entries are plain updates, and those of one row are next to each other.
    fn update_free_rows(&mut self, entries: &[&'a Entry]) -> Result<()> {
        let entries = self.admit(entries);
        let rows: Vec<&[&Entry]> = entries.chunk_by(|a, b| a.key == b.key).collect();
        if rows.is_empty() {
            return Ok(());
        }
        let writes: Vec<&Write> = rows.iter().map(|row| &row[0].write).collect();
        self.transaction.defer(SAVEPOINT);
        let locks = match locking::take_free_rows(self.transaction, &self.job.ties, &writes) {
            // The whole table is locked.
            Err(error) if error.is_lock_conflict() => {
                return self.back_off(&error).map(|_| self.put_off(&entries, Obstacle::Lock));
            }
            locks => locks?,
        };
        let (mut taken, mut unknown) = (Vec::new(), Vec::new());
        for (row, lock) in rows.into_iter().zip(locks) {
            match lock {
                RowLock::Taken => {
                    self.locked.insert(&row[0].key);
                    taken.extend(row);
                }
                RowLock::Busy => self.put_off(row, Obstacle::Lock),
                RowLock::Unknown => {
                    self.missing.insert(row[0].number);
                    unknown.extend(row);
                }
            }
        }
        self.apply_piece(&taken)?;
        self.apply_piece(&unknown)
    }

    /// Tries the entries together, and if that fails in parts, in their order.
    fn apply_piece(&mut self, entries: &[&'a Entry]) -> Result<()> {
        let entries = self.admit(entries);
        if entries.is_empty() {
            return Ok(());
        }
        self.transaction.defer(SAVEPOINT);
        self.lock_ahead(&entries);
        let failure = match apply_together(self.transaction, &entries, &self.missing) {
            Ok(true) => return Ok(()),
            Ok(false) => None,
            Err(error) => Some(error),
        };
        match &failure {
            Some(error) if error.is_lock_conflict() => {
                let obstacle = self.back_off(error)?;
                if entries.len() == 1 || obstacle == Obstacle::CostlyLock {
                    self.put_off(&entries, obstacle);
                    return Ok(());
                }
            }
            Some(error) if self.ends_batch(error) => return Err(error.clone()),
            // This fails if the error has undone the whole transaction.
            _ => _ = self.transaction.execute(TO_SAVEPOINT)?,
        }
        match (&entries[..], failure) {
            ([entry], Some(error)) if self.order.may_clear(entry, &error) => {
                self.put_off(&entries, Obstacle::EarlierWrite)
            }
            ([entry], Some(error)) => self.reject(entry, &error.to_string()),
            ([entry], None) => self.reject(entry, "the row no longer exists"),
            _ if self.retries >= MOST_RETRIES => self.put_off(&entries, Obstacle::Time),
            _ => {
                self.retries += PARTS.min(entries.len());
                entries.chunks(entries.len().div_ceil(PARTS)).try_for_each(|part| self.apply_piece(part))?;
            }
        }
        Ok(())
    }

    fn lock_ahead(&mut self, entries: &[&'a Entry]) {
        let mut seen = HashSet::default();
        let needs_locks = |entry: &&&'a Entry| {
            !self.locked.contains(&entry.key) && (seen.insert(&entry.key) || !entry.is_plain(&self.job.ties))
        };
        let writes: Vec<&Write> = entries.iter().filter(needs_locks).map(|entry| &entry.write).collect();
        self.transaction.lock_ahead(&self.job.ties, &writes);
    }

    /// Whether the error says nothing against any one write.
    fn ends_batch(&self, error: &Error) -> bool {
        error.is_transient() || error.is_too_large() || (self.job.awaits_maintenance && may_be_maintenance(error))
    }

    /// Undoes the piece that has met a lock. A deadlock undoes everything, as does `innodb_rollback_on_timeout`.
    fn back_off(&mut self, conflict: &Error) -> Result<Obstacle> {
        match self.transaction.execute(TO_SAVEPOINT) {
            Ok(_) if !self.transaction.has_waited_for(conflict) => return Ok(Obstacle::Lock),
            Ok(_) => self.state = State::HasWaited,
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => self.state = State::Undone,
        }
        Ok(Obstacle::CostlyLock)
    }

    fn put_off(&mut self, entries: &[&'a Entry], obstacle: Obstacle) {
        for entry in entries {
            self.order.leave(entry);
            self.setbacks.insert(entry.number, Setback::PutOff(obstacle));
        }
    }

    fn reject(&mut self, entry: &'a Entry, why: &str) {
        self.setbacks.insert(entry.number, Setback::Rejected(Rejection(why.chars().take(LONGEST_REASON).collect())));
        if matches!(entry.write.action, Action::Insert(_)) {
            self.doomed.insert(&entry.key);
        }
    }
}

/// Cuts the entries where they come to more rows than one statement takes.
fn pieces<'e, 'a>(entries: &'e [&'a Entry]) -> Vec<&'e [&'a Entry]> {
    let (mut pieces, mut rows, mut start) = (Vec::new(), HashSet::default(), 0);
    for (index, entry) in entries.iter().enumerate() {
        if rows.len() == ROWS_PER_STATEMENT && !rows.contains(&entry.key) {
            pieces.push(&entries[start..index]);
            rows.clear();
            start = index;
        }
        rows.insert(&entry.key);
    }
    pieces.push(&entries[start..]);
    pieces
}

/// Merges each row's updates and sends many rows to a statement. False if they cannot be merged, or a row is missing.
///
/// The entries are all deletes, or none is.
fn apply_together(transaction: &mut Transaction, entries: &[&Entry], missing: &HashSet<u64>) -> Result<bool> {
    if entries[0].write.action == Action::Delete {
        let deletes: Vec<String> = entries.iter().map(|entry| statements::delete(&entry.write)).collect();
        return transaction.execute(&deletes.join("; ")).map(|_| true);
    }
    if let [entry] = entries {
        return Ok(transaction.apply(&entry.write, "")?.matched > 0);
    }
    let (mut inserts, mut updates) = (Vec::new(), IndexMap::<&Key, (&Write, Vec<Change>), RandomState>::default());
    for Entry { key, write, creates, number, .. } in entries {
        match (&write.action, write.new_row()) {
            (Action::Update(changes, _), row)
                if row.is_none() || !(*creates == Some(true) || missing.contains(number)) =>
            {
                if merge(&mut updates.entry(key).or_insert((write, Vec::new())).1, changes).is_none() {
                    return Ok(false);
                }
            }
            (_, Some(row)) if !updates.contains_key(key) => inserts.push((&write.table, row)),
            _ => return Ok(false),
        }
    }
    let updates = statements::updates(updates.values().map(|(write, changes)| (&write.table, (&write.id, changes))));
    for (sql, rows) in statements::inserts(&inserts).into_iter().chain(updates) {
        if transaction.execute(&sql)?.matched != rows as u64 {
            return Ok(false);
        }
    }
    Ok(true)
}

fn merge(merged: &mut Vec<Change>, changes: &[Change]) -> Option<()> {
    for change in changes {
        match (merged.iter_mut().find(|earlier| earlier.field().0 == change.field().0), change) {
            (None, _) => merged.push(change.clone()),
            (Some(earlier), Change::Set(_)) => *earlier = change.clone(),
            (Some(Change::Set(Field(_, value)) | Change::Add(Field(_, value))), Change::Add(Field(_, amount))) => {
                *value = value.plus(amount)?;
            }
        }
    }
    Some(())
}

//! Commits writes whose callers are waiting. Several can share a commit, but never a failure or a wait for a lock.

use std::sync::Arc;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::error::{Code, Error, Result};
use crate::base::{Presence, Tick};
use crate::mysql::writes::statements::{self, is_any_row, is_row, list};
use crate::mysql::writes::transaction::Transaction;
use crate::mysql::{Flavor, Record, Session};
use crate::ports::{CallId, Job, Link, Subject};
use crate::schema::sql::{self, identifier};
use crate::schema::{Action, Key, KeyType, TableDef, TableName, Write};

const DEADLOCK: u16 = 1213;
const ATTEMPTS: usize = 3;

#[derive(Clone)]
pub struct Request {
    pub def: Arc<TableDef>,
    /// In a spelling that the caller may write to. `None` for an insert that leaves its key to MySQL.
    pub key: Option<Key>,
    pub write: Write,
    pub call: CallId,
    pub caller: Presence,
}

/// How a write is tried. It moves down this list until one gives its verdict.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// With others, and without waiting for a lock.
    Sharing,
    /// By itself, and still without waiting.
    Alone,
    /// By itself, for as long as its locks take.
    Waiting,
}

pub struct CommitWrites {
    /// Either inserts or updates, of different rows of one table.
    pub requests: Vec<Request>,
    pub manner: Manner,
    pub deadline: Tick,
    /// Set once a failure no longer proves that nothing was written.
    is_in_doubt: AtomicBool,
}

pub enum Verdict {
    /// With the row's own key, and the counter's new value.
    Written(Key, Option<Vec<u8>>),
    NoRow,
    Refused(Error),
    /// Nothing was written. It has to be tried by itself.
    Deferred,
    /// Nothing was written, because another transaction has a lock that it needs.
    Locked,
    /// Nothing was written, because the row has this key, which the caller may not be allowed.
    Respelled(Key),
}

impl Job for CommitWrites {
    type Output = Vec<Verdict>;

    fn run(&self, session: &mut Session, _: &Link) -> Result<Vec<Verdict>> {
        if self.is_in_doubt() {
            return Err(Code::MysqlErr.because("the connection to MySQL was lost"));
        }
        if self.manner != Manner::Waiting {
            return match Transaction::run(session, |transaction| self.attempt(transaction)) {
                Err(error) if error.is_lock_conflict() && !self.is_in_doubt() => Ok(self.give_way()),
                outcome => outcome,
            };
        }
        let mut attempts =
            std::iter::repeat_with(|| Transaction::run(session, |transaction| self.attempt(transaction)));
        let is_deadlock = |outcome: &Result<_>| outcome.as_ref().is_err_and(|error| error.number == Some(DEADLOCK));
        let outcome = attempts.by_ref().take(ATTEMPTS - 1).find(|outcome| !is_deadlock(outcome));
        outcome.or_else(|| attempts.next()).ok_or_else(Error::internal)?
    }

    fn subject(&self) -> Subject {
        Self::subject_for(&self.requests[0].def.name, self.manner)
    }
}

impl CommitWrites {
    pub fn new(requests: Vec<Request>, manner: Manner, deadline: Tick) -> Self {
        Self { requests, manner, deadline, is_in_doubt: false.into() }
    }

    /// The writes that wait for locks have their own, so that they take no connection from the table's other rows.
    pub fn subject_for(table: &TableName, manner: Manner) -> Subject {
        Subject::of::<Self>((table, manner == Manner::Waiting))
    }

    /// The verdicts after it has met a lock, and has been rolled back.
    pub fn give_way(&self) -> Vec<Verdict> {
        self.requests
            .iter()
            .map(|_| if self.requests.len() > 1 { Verdict::Deferred } else { Verdict::Locked })
            .collect()
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(SeqCst)
    }

    pub fn set_in_doubt(&self, is_in_doubt: bool) {
        self.is_in_doubt.store(is_in_doubt, SeqCst);
    }

    fn attempt(&self, transaction: &mut Transaction) -> Result<Vec<Verdict>> {
        if !self.requests[0].def.is_transactional() {
            // Its statements cannot be rolled back, so the connection is tried first.
            transaction.execute("DO 0")?;
            self.set_in_doubt(true);
        }
        let may_wait = self.manner == Manner::Waiting;
        if !may_wait {
            transaction.stop_waiting();
        }
        let verdicts = match &self.requests[..] {
            [first, _, ..] if matches!(first.write.action, Action::Update(..)) => self.update_together(transaction)?,
            requests => {
                if !may_wait {
                    let writes: Vec<&Write> = requests.iter().map(|request| &request.write).collect();
                    transaction.lock_ahead(&requests[0].def.ties, &writes);
                }
                let verdicts = requests.iter().map(|request| match request.run(transaction)? {
                    // It may well fit in a transaction of its own.
                    Verdict::Refused(error) if error.is_too_large() && requests.len() > 1 => Err(error),
                    verdict => Ok(verdict),
                });
                verdicts.collect::<Result<_>>()?
            }
        };
        // The refusal may have come after the change, as from a trigger.
        if let [Verdict::Refused(error)] = &verdicts[..]
            && !transaction.undo()?
        {
            self.set_in_doubt(true);
            return Err(error.clone());
        }
        if Tick::now() > self.deadline {
            return Err(Code::MysqlTimeout.because("MySQL was too slow"));
        }
        // A caller that has had an error may be about to send the write again.
        if self.requests.iter().any(|request| request.caller.has_ended()) {
            return Err(Code::Err.because("a write's client has gone"));
        }
        self.set_in_doubt(true);
        transaction.commit().inspect_err(|error| self.set_in_doubt(error.number != Some(DEADLOCK)))?;
        Ok(verdicts)
    }

    /// Updates the rows that can be locked without waiting.
    fn update_together(&self, transaction: &mut Transaction) -> Result<Vec<Verdict>> {
        let def = &self.requests[0].def;
        let ids: Vec<_> = self.requests.iter().map(|request| &request.write.id).collect();
        let locked = transaction.select_free(&select(def, &[], &is_any_row(&ids)))?;
        let locked: Vec<Key> = locked.records.iter().filter_map(|record| key_in(def, record).ok()).collect();
        let is_free = |request: &&Request| request.key.as_ref().is_some_and(|key| locked.contains(key));
        let free: Vec<&Write> = self.requests.iter().filter(is_free).map(|request| &request.write).collect();
        let updates = free.iter().filter_map(|write| match &write.action {
            Action::Update(changes, _) => Some((&write.table, (&write.id, changes))),
            _ => None,
        });
        let mut script: Vec<String> = statements::updates(updates).into_iter().map(|(sql, _)| sql).collect();
        let mut counters: Vec<&str> = free.iter().filter_map(|write| write.counter()).collect();
        counters.sort_unstable();
        counters.dedup();
        script.push(if counters.is_empty() { "DO 0".into() } else { select(def, &counters, &is_any_row(&ids)) });
        let tied: Vec<&Write> = free.iter().copied().filter(|write| !def.ties.is_plain(write)).collect();
        transaction.lock_ahead(&def.ties, &tied);
        let rows = transaction.execute(&script.join("; "))?.records;
        let rows: Vec<(Key, &Record)> =
            rows.iter().filter_map(|record| Some((key_in(def, record).ok()?, record))).collect();
        let verdicts = self.requests.iter().map(|request| {
            let Some(key) = request.key.clone().filter(|_| is_free(&request)) else { return Verdict::Deferred };
            let column = counters.iter().position(|own| Some(*own) == request.write.counter());
            let value = column.zip(rows.iter().find(|row| row.0 == key));
            Verdict::Written(key, value.map(|(column, row)| row.1.bytes(def.key.len() + column).to_vec()))
        });
        Ok(verdicts.collect())
    }
}

impl Request {
    /// A refusal undoes only its own statement.
    fn run(&self, transaction: &mut Transaction) -> Result<Verdict> {
        let outcome = match &self.key {
            Some(key) => self.change(transaction, key),
            None => self.insert_without_key(transaction),
        };
        match outcome {
            Err(error) if !error.is_transient() => Ok(Verdict::Refused(error)),
            outcome => outcome,
        }
    }

    fn change(&self, transaction: &mut Transaction, asked: &Key) -> Result<Verdict> {
        let Self { def, write, .. } = self;
        let mut key = asked.clone();
        // Only the row knows how its id is spelled.
        if def.is_collated() && !def.key.iter().any(|column| column.kind == KeyType::Float) {
            let found = transaction.execute(&select(def, &[], &format!("{} FOR UPDATE", is_row(&write.id))))?.records;
            key = found.first().map_or(Ok(key), |record| key_in(def, record))?;
        }
        if key != *asked && !matches!(write.action, Action::Insert(_)) {
            return Ok(Verdict::Respelled(key));
        }
        let then = write.counter().map(|counter| format!("; {}", select(def, &[counter], &is_row(&write.id))));
        let effect = transaction.apply(write, &then.unwrap_or_default())?;
        let value = effect.records.first().map(|record| record.bytes(def.key.len()).to_vec());
        Ok(if effect.matched > 0 { Verdict::Written(key, value) } else { Verdict::NoRow })
    }

    fn insert_without_key(&self, transaction: &mut Transaction) -> Result<Verdict> {
        let (def, row) = (&self.def, self.write.new_row().unwrap_or_default());
        let insert = statements::insert(&def.name, std::slice::from_ref(&row));
        if transaction.session.flavor == Flavor::MariaDb {
            let columns = list(def.key_names().into_iter().map(identifier));
            let records = transaction.execute(&format!("{insert} RETURNING {columns}"))?.records;
            return Ok(Verdict::Written(key_in(def, records.first().ok_or_else(Error::internal)?)?, None));
        }
        let given = |name: &str| row.iter().find(|field| field.0 == name).and_then(|field| field.1.bytes());
        if let Some(name) = def
            .key
            .iter()
            .filter(|key| !def.is_auto_increment(key.column))
            .map(|key| &def.columns[key.column].name)
            .find(|name| given(name).is_none())
        {
            return Ok(Verdict::Refused(
                Code::BadId
                    .because(format!("MySQL cannot report the value that it gives key column '{name}'; supply one")),
            ));
        }
        let id = transaction.execute(&insert)?.insert_id.to_string();
        Ok(Verdict::Written(
            def.key_of(def.key_names().into_iter().map(|name| given(name).unwrap_or(id.as_bytes())))?,
            None,
        ))
    }
}

/// Selects the key, then `others`.
fn select(def: &TableDef, others: &[&str], condition: &str) -> String {
    let columns = list(def.key_names().iter().chain(others).map(|name| identifier(name)));
    format!("SELECT {columns} FROM {} WHERE {condition}", sql::table(&def.name))
}

fn key_in(def: &TableDef, record: &Record) -> Result<Key> {
    def.key_of(record.values())
}

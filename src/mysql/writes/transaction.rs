//! A transaction for writes, on a connection that is otherwise set up for reads.

use super::{locking, statements};
use crate::base::error::{Code, Error, Result};
use crate::mysql::session::Mode;
use crate::mysql::{Flavor, Record, Session};
use crate::schema::{Action, Ties, Write};

pub struct Transaction<'a> {
    pub session: &'a mut Session,
    /// Statements that are sent together with the next one, to save a round trip.
    deferred: Vec<String>,
    /// The same for those that only take locks. The next statement runs even if MySQL refuses them.
    locks_ahead: Vec<String>,
    waits_for_locks: bool,
}

/// What a statement did.
#[derive(Default)]
pub struct Effect {
    /// Rows that it found, whether or not it changed them.
    pub matched: u64,
    pub insert_id: u64,
    pub records: Vec<Record>,
}

const LOCK_WAIT: u16 = 1205;

impl Error {
    /// Whether another transaction had a lock: the wait for it timed out, was not begun, or ended in a deadlock.
    pub fn is_lock_conflict(&self) -> bool {
        matches!(self.number, Some(LOCK_WAIT | 3572 | 1213))
    }

    /// Whether the transaction has outgrown `max_binlog_cache_size` or `max_binlog_stmt_cache_size`.
    pub fn is_too_large(&self) -> bool {
        matches!(self.number, Some(1197 | 1705))
    }

    /// Whether the same write may well succeed later.
    pub fn is_transient(&self) -> bool {
        // A full disk, an interrupted query, a read-only server, and a failed commit or binlog write.
        self.code != Code::MysqlErr
            || self.is_lock_conflict()
            || matches!(
                self.number,
                None | Some(1020 | 1021 | 1030 | 1114 | 1317 | 1290 | 1792 | 1836 | 1047 | 1180 | 1598 | 3100 | 3101)
            )
    }
}

impl<'a> Transaction<'a> {
    /// Runs `work`, which must end with `commit` or `roll_back`, and rolls back if it fails.
    pub fn run<T>(session: &'a mut Session, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut deferred = vec![format!("SET sql_mode = '{}'", session.strict_mode)];
        // Gap locks can hold up the application, but a server that logs statements needs them.
        deferred.extend(session.logs_statements.then(|| "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ".into()));
        deferred.push("BEGIN".into());
        let mut transaction = Self { session, deferred, locks_ahead: Vec::new(), waits_for_locks: true };
        let outcome = work(&mut transaction);
        // After an outage the pool sees to the connection.
        if outcome.as_ref().is_err_and(|error| !error.is_outage() || error.is_lock_conflict()) {
            transaction.roll_back()?;
        }
        outcome
    }

    /// From here on, a statement fails if it needs a lock that another transaction has.
    ///
    /// MySQL has no such setting. It waits for a second, except for the locks that `lock_ahead` covers.
    pub fn stop_waiting(&mut self) {
        let seconds = u8::from(self.session.flavor == Flavor::MySql);
        self.defer(&format!("SET lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}"));
        self.waits_for_locks = false;
    }

    pub fn resume_waiting(&mut self) {
        if !std::mem::replace(&mut self.waits_for_locks, true) {
            self.defer(&format!("SET {}", self.session.lock_timeouts()));
        }
    }

    /// After `stop_waiting`, has the next statement fail at once if these writes to one table would have to wait.
    pub fn lock_ahead(&mut self, ties: &Ties, writes: &[&Write]) {
        if self.session.flavor == Flavor::MySql {
            let locks = locking::statements(self.session, ties, writes);
            self.locks_ahead = locks.into_iter().map(|lock| lock + " NOWAIT").collect();
        }
    }

    /// Runs a SELECT that gives and locks only the rows that no other transaction has locked.
    pub fn select_free(&mut self, select: &str) -> Result<Effect> {
        // With a timeout of 0, MariaDB answers a skipped row by rolling the transaction back.
        let is_mariadb = self.session.flavor == Flavor::MariaDb;
        let setting = if is_mariadb { "SET STATEMENT innodb_lock_wait_timeout = 1 FOR " } else { "" };
        self.execute(&format!("{setting}{select} FOR UPDATE SKIP LOCKED"))
    }

    /// After `stop_waiting`, whether the conflict has cost a wait all the same.
    pub fn has_waited_for(&self, conflict: &Error) -> bool {
        self.session.flavor == Flavor::MySql && conflict.number == Some(LOCK_WAIT)
    }

    pub fn roll_back(&mut self) -> Result<()> {
        self.deferred.clear();
        // The statement that restores the timeouts may have been among those.
        self.waits_for_locks = false;
        self.end("ROLLBACK").map_err(|error| Error { code: Code::MysqlDown, ..error })
    }

    pub fn commit(&mut self) -> Result<()> {
        self.end("COMMIT")
    }

    /// Undoes what has been done so far. False if a table without transactions keeps a change.
    pub fn undo(&mut self) -> Result<bool> {
        const INCOMPLETE_ROLLBACK: &[u8] = b"1196";
        let warnings = self.execute("ROLLBACK AND NO CHAIN NO RELEASE; SHOW WARNINGS")?.records;
        Ok(warnings.iter().all(|warning| warning.bytes(1) != INCOMPLETE_ROLLBACK))
    }

    fn end(&mut self, verb: &str) -> Result<()> {
        self.locks_ahead.clear();
        self.resume_waiting();
        self.execute(&format!("{verb} AND NO CHAIN NO RELEASE; SET sql_mode = ''")).map(drop)
    }

    pub fn defer(&mut self, sql: &str) {
        self.deferred.push(sql.into());
    }

    /// Gives the effect of the first statement, with the records of the last.
    pub fn execute(&mut self, sql: &str) -> Result<Effect> {
        let length = |statements: &[String]| statements.iter().map(|sql| sql.len() + 2).sum::<usize>();
        let room = self.session.longest_packet.saturating_sub(1024 + length(&self.deferred));
        let locks = Some(std::mem::take(&mut self.locks_ahead)).filter(|locks| length(locks) + sql.len() <= room);
        // The server would close the connection, which looks like an outage.
        if sql.len() > room {
            return Err(Error {
                number: Some(1153),
                ..Code::MysqlErr.because("1153 the write exceeds max_allowed_packet")
            });
        }
        let first_lock = self.deferred.len();
        let before: Vec<String> = self.deferred.drain(..).chain(locks.unwrap_or_default()).collect();
        let (script, mut ended) = (before.iter().flat_map(|sql| [sql, "; "]).collect::<String>() + sql, 0);
        match self.send(script, before.len(), &mut ended) {
            Err(error) if (first_lock..before.len()).contains(&ended) && !error.is_transient() => self.execute(sql),
            outcome => outcome,
        }
    }

    /// Gives the effect of the statement at index `main`. `ended` counts those that succeed.
    fn send(&mut self, script: String, main: usize, ended: &mut usize) -> Result<Effect> {
        let (mut results, mut effect) = (self.session.send(Mode::Own, &script)?, Effect::default());
        while let Some(set) = results.iter() {
            if *ended == main {
                (effect.matched, effect.insert_id) = (set.affected_rows(), set.last_insert_id().unwrap_or(0));
            }
            effect.records = set.map(|row| row.map(Record::from)).collect::<Result<_, _>>()?;
            *ended += 1;
        }
        Ok(effect)
    }

    /// Applies one write by itself. `then` follows each statement that may change the row.
    pub fn apply(&mut self, write: &Write, then: &str) -> Result<Effect> {
        let change = match &write.action {
            Action::Insert(_) => None,
            Action::Update(changes, _) => Some(statements::update(&write.table, &[(&write.id, changes)])),
            Action::Delete => Some(statements::delete(write)),
        };
        let effect = change.as_ref().map(|sql| self.execute(&format!("{sql}{then}"))).transpose()?.unwrap_or_default();
        let Some(row) = write.new_row().filter(|_| effect.matched == 0) else { return Ok(effect) };
        match (self.execute(&(statements::insert(&write.table, &[row]) + then)), change) {
            // Another writer may have created the row since the update.
            (Err(error), Some(update)) if error.number == Some(1062) => {
                Some(self.execute(&format!("{update}{then}"))?).filter(|effect| effect.matched > 0).ok_or(error)
            }
            (outcome, _) => outcome.map(|effect| Effect { matched: 1, ..effect }),
        }
    }
}

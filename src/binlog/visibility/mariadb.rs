//! MariaDB counts each commit in `Binlog_commits` as it makes it visible, in log order. So if a transaction was visible
//! at some count, then after n more commits the next n transactions are visible too.
//!
//! The count needs such a starting point, and a new one after DDL, which is logged but not counted. Two signs give one:
//!
//! - `Binlog_snapshot_position` is where a transaction ends. Any other value proves nothing, because a rotation or a
//!   checkpoint event moves it past a commit that is not visible yet.
//! - The server has no commit under way; see `await_commits`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::base::error::Result;
use crate::binlog::cursor::{Place, Position};
use crate::binlog::server;
use crate::mysql::{Record, Session};
use crate::schema::Mark;

const MOST_REMEMBERED: usize = 1024;
/// How long a commit that is not waiting for a replica is given to become visible, while the server answers other
/// queries.
const QUIET: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(1);

pub struct Commits(Mutex<State>);

struct State {
    /// The latest transactions, oldest first. Never empty.
    transactions: VecDeque<Transaction>,
    /// Added to the server's count, this gives a mark that is visible.
    count_to_mark: Option<i128>,
    /// Everything that was logged before this is visible.
    visible_until: Position,
    /// The first snapshot position seen in the current file, which is not taken as proof. If the log rotates during a
    /// commit, the server reports that commit's offset with the new file's name, and a later transaction may happen to
    /// end there. Only the first position in a file can be wrong in this way.
    first_snapshot: Position,
}

struct Transaction {
    mark: Mark,
    start: Position,
    end: Option<Position>,
}

impl Commits {
    pub fn new(first: Mark) -> Self {
        let transactions = [Transaction { mark: first, start: Position::default(), end: None }].into();
        let (visible_until, first_snapshot) = Default::default();
        Self(Mutex::new(State { transactions, count_to_mark: None, visible_until, first_snapshot }))
    }

    pub fn begin(&self, mark: Mark, start: Position) {
        let transactions = &mut self.0.lock().transactions;
        // A stream that was cut sends its last transaction again.
        while transactions.pop_back_if(|known| known.mark >= mark).is_some() {}
        if transactions.len() == MOST_REMEMBERED {
            transactions.pop_front();
        }
        transactions.push_back(Transaction { mark, start, end: None });
    }

    pub fn extend(&self, end: Position) {
        if let Some(latest) = self.0.lock().transactions.back_mut() {
            latest.end = Some(end);
        }
    }

    /// Gives a mark up to which every transaction is visible. `read` is the last transaction that the reader had begun
    /// before this call.
    pub fn watermark(&self, session: &mut Session, read: Mark) -> Result<Mark> {
        let status = Status::of_commits(session)?;
        if self.0.lock().visible_at(status.commits()) >= read {
            return Ok(read);
        }
        let is_proof = self.0.lock().accept_snapshot(status.position());
        if !is_proof && self.0.lock().last_visible() < read {
            self.await_commits(session)?;
        }
        // The count must be read after the position that proved visibility, so it takes a second query. Within one
        // reply the count could be the older of the two, because sessions share the variables that SHOW STATUS prints
        // from.
        let visible = self.0.lock().last_visible();
        let commits = Status::of_commits(session)?.commits();
        let mut state = self.0.lock();
        state.count_to_mark = state.count_to_mark.max(Some(i128::from(visible.0) - i128::from(commits)));
        Ok(state.visible_at(commits).min(read))
    }

    /// Tries to prove that all that has been logged is visible.
    ///
    /// Asking for the end of the log waits for a group of commits that is being written, and asking for the count
    /// waits for one that is being made visible. Between those steps there is room for one group only, and nothing holds
    /// it there but semi-synchronous replication. So it has passed once the count moves, or once all stays quiet.
    fn await_commits(&self, session: &mut Session) -> Result<()> {
        // Asking for the end of the log could wait as long as those commits do.
        if Status::of_activity(session)?.awaits_replica() {
            return Ok(());
        }
        let end = server::end_of_log(session)?.position;
        let (before, began) = (Status::of_activity(session)?, Instant::now());
        loop {
            let (is_quiet, now) = (began.elapsed() >= QUIET, Status::of_activity(session)?);
            let has_moved = now.commits() > before.commits();
            if !has_moved && (now.awaits_replica() || now.replica_waits() != before.replica_waits()) {
                return Ok(());
            }
            if has_moved || is_quiet {
                let mut state = self.0.lock();
                state.visible_until = state.visible_until.max(end);
                if !has_moved {
                    state.first_snapshot = now.position();
                }
                return Ok(());
            }
            std::thread::sleep(began.elapsed().clamp(POLL, QUIET / 4));
        }
    }
}

impl State {
    fn visible_at(&self, commits: u64) -> Mark {
        Mark(self.count_to_mark.and_then(|offset| (offset + i128::from(commits)).try_into().ok()).unwrap_or(0))
    }

    fn last_visible(&self) -> Mark {
        let visible = self.transactions.iter().rfind(|known| known.start < self.visible_until);
        visible.map_or(Mark::default(), |known| known.mark)
    }

    /// Takes the server's snapshot position. Returns whether it proves that all before it is visible.
    fn accept_snapshot(&mut self, position: Position) -> bool {
        if !self.transactions.iter().rev().any(|known| known.end == Some(position)) {
            return false;
        }
        if position.file > self.first_snapshot.file {
            self.first_snapshot = position;
        }
        let is_proof = position.file == self.first_snapshot.file && position != self.first_snapshot;
        if is_proof {
            self.visible_until = self.visible_until.max(position);
        }
        is_proof
    }
}

/// Some of the server's status variables.
struct Status(Vec<Record>);

impl Status {
    fn of_commits(session: &mut Session) -> Result<Self> {
        session.records_in_any_mode("SHOW STATUS LIKE 'Binlog_%'").map(Self)
    }

    /// Slower, and with the variables of semi-synchronous replication too.
    fn of_activity(session: &mut Session) -> Result<Self> {
        let sql =
            "SHOW STATUS WHERE Variable_name LIKE 'Binlog\\_%' OR Variable_name LIKE 'Rpl\\_semi\\_sync\\_master\\_%'";
        session.records(sql).map(Self)
    }

    fn get(&self, name: &str) -> Option<&Record> {
        self.0.iter().find(|record| record.bytes(0) == name.as_bytes())
    }

    fn number(&self, name: &str) -> u64 {
        self.get(name).map_or(0, |record| record.number(1))
    }

    fn commits(&self) -> u64 {
        self.number("Binlog_commits")
    }

    fn position(&self) -> Position {
        let file = self.get("Binlog_snapshot_file").map(|record| record.text(1)).unwrap_or_default();
        Place::new(file, self.number("Binlog_snapshot_position")).map(|place| place.position).unwrap_or_default()
    }

    fn awaits_replica(&self) -> bool {
        self.number("Rpl_semi_sync_master_wait_sessions") > 0
    }

    /// How many commits have finished waiting for a replica, with or without an answer.
    fn replica_waits(&self) -> u64 {
        self.number("Rpl_semi_sync_master_yes_tx") + self.number("Rpl_semi_sync_master_no_tx")
    }
}

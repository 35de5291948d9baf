//! One table's background writer. It has one batch out at a time, and beside that one row that waits for its lock.

use std::sync::Arc;
use std::time::Duration;

use super::batch::{ApplyBatch, Obstacle, Reach, ReadTies, Setback, Setbacks};
use super::delays::Delays;
use super::order::Precedents;
use super::pace::Pace;
use super::queue::{Backlog, Entry, Queue};
use super::selection::{self, MOST_PASSED};
use super::streams;
use crate::base::error::{Code, Error, Result, shown};
use crate::base::{HashSet, Tick};
use crate::schema::{Key, TableName, Ties};
use crate::services::Context;

/// How long a write waits for others to merge with, unless someone is waiting for it.
const GATHERING: Duration = Duration::from_millis(50);

pub struct Applier {
    table: TableName,
    /// This process's own.
    writer: u64,
    has_batch_out: bool,
    has_row_out: bool,
    /// Jobs that MySQL has finished, whose entries are still in the queue.
    committed: Vec<(ApplyBatch, Setbacks)>,
    delays: Delays,
    pace: Pace,
    /// Nothing is due before this. It saves going through the delays at every wake-up.
    quiet_until: Tick,
    /// Why the last batch could not be applied.
    error: Option<Error>,
    /// A row that has waited for its lock in vain.
    locked_row: Option<Key>,
}

/// Has the main thread wake when the entry has waited long enough.
pub fn wake_for(cx: &mut Context, entry: &Entry) {
    cx.alarm.ring_at(cx.redis, entry.accepted, entry.accepted.after(GATHERING));
}

impl Applier {
    pub fn new(table: TableName, writer: u64) -> Self {
        let (committed, delays, pace, quiet_until, error, locked_row) = Default::default();
        Self {
            table,
            writer,
            has_batch_out: false,
            has_row_out: false,
            committed,
            delays,
            pace,
            quiet_until,
            error,
            locked_row,
        }
    }

    pub fn is_idle(&self) -> bool {
        !self.has_batch_out && !self.has_row_out
    }

    /// Why the table's batches fail.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// The same, or why one of its rows is held up.
    pub fn trouble(&self) -> Option<Error> {
        self.error.clone().or_else(|| {
            let key = self.locked_row.as_ref().filter(|key| self.delays.has(key))?;
            Some(Code::MysqlTimeout.because(format!("1205 another transaction keeps {} locked", shown(key))))
        })
    }

    /// The jobs that were out have been abandoned. Repeating a batch is safe.
    pub fn forget_jobs(&mut self) {
        *self = Self { error: self.error.take(), ..Self::new(self.table.clone(), self.writer) };
    }

    /// A call has begun to wait for the table's writes.
    pub fn hurry(&mut self) {
        self.quiet_until = Tick::default();
    }

    /// A batch has applied writes that this table's may have had to follow.
    pub fn hear_of_progress(&mut self, queue: &Queue, job: &ApplyBatch, now: Tick) {
        if self.delays.is_empty() {
            return;
        }
        let own_ties = queue.backlog(&self.table).and_then(Backlog::ties);
        let is_related = job.table == self.table
            || job.ties.descends_from(&self.table)
            || own_ties.is_none_or(|ties| ties.descends_from(&job.table));
        if is_related {
            self.delays.hurry_followers(now);
            self.hurry();
        }
    }

    /// `is_awaited` says that a call waits for the table's writes.
    pub fn start(&mut self, cx: &mut Context, queue: &Queue, is_awaited: bool) -> bool {
        if self.has_batch_out && (self.has_row_out || self.delays.is_empty()) {
            return false;
        }
        let Some(backlog) = queue.backlog(&self.table) else { return false };
        let now = cx.now();
        // During a failover's pause the other node is about to take over.
        let after_pause = if cx.redis.takes_writes() { now } else { now.after(GATHERING) };
        let earliest = self.quiet_until.max(self.pace.not_before()).max(after_pause);
        if earliest > now {
            cx.wake_at(earliest);
            return false;
        }
        let gathering = if is_awaited { Duration::ZERO } else { GATHERING };
        let batch_due = if self.has_batch_out { Tick::NEVER } else { self.batch_due(backlog, gathering) };
        let row = (!self.has_row_out).then(|| self.delays.next_alone(now)).flatten();
        let due = row.map_or(Tick::NEVER, |(_, due, _)| due).min(batch_due);
        if due > now {
            self.quiet_until = due.min(now.after(GATHERING));
            cx.wake_at(self.quiet_until);
            return false;
        }
        let row = row.filter(|(_, due, _)| *due <= now).map(|(key, _, tries)| (key.clone(), tries));
        if let Err(error) = streams::check_database(cx, queue) {
            self.fail(cx, error);
            return false;
        }
        match (backlog.ties(), row) {
            (Some(ties), Some((key, tries))) if cx.may_send(ApplyBatch::row_subject(&self.table)) => {
                self.send_row(cx, queue, ties, &key, tries)
            }
            _ if batch_due > now || !cx.may_send(ApplyBatch::table_subject(&self.table)) => false,
            (Some(ties), _) => self.send_batch(cx, queue, ties, backlog),
            (None, _) => {
                self.has_batch_out = true;
                cx.submit(ReadTies(self.table.clone()));
                true
            }
        }
    }

    fn batch_due(&self, backlog: &Backlog, gathering: Duration) -> Tick {
        let mut due = Tick::NEVER;
        for head in backlog.heads().take(MOST_PASSED + 1) {
            if !self.delays.has(&head.key) {
                return due.min(head.accepted.after(gathering));
            }
            due = due.min(self.delays.due_in_batch(&head.key).unwrap_or(Tick::NEVER));
        }
        due
    }

    fn send_batch(&mut self, cx: &mut Context, queue: &Queue, ties: &Arc<Ties>, backlog: &Backlog) -> bool {
        let (now, database) = (cx.now(), streams::database(cx).unwrap_or_default());
        let is_ready = |head: &Entry| {
            !self.delays.has(&head.key) || self.delays.due_in_batch(&head.key).is_some_and(|due| due <= now)
        };
        let selection = selection::select(queue, backlog.heads(), is_ready, self.pace.most_entries(), database);
        if !self.delays.is_empty() {
            selection.entries.iter().for_each(|entry| self.delays.send_in_batch(&entry.key));
        }
        self.has_batch_out = self.submit(cx, queue, ties, selection.entries, Reach::Table { passed: selection.passed });
        self.has_batch_out
    }

    fn send_row(&mut self, cx: &mut Context, queue: &Queue, ties: &Arc<Ties>, key: &Key, tries: u32) -> bool {
        let (head, database) = (queue.row(key).and_then(|row| row.entries.front()), streams::database(cx));
        let selection = selection::select(
            queue,
            head.into_iter(),
            |_| true,
            self.pace.most_entries(),
            database.unwrap_or_default(),
        );
        self.has_row_out = self.submit(cx, queue, ties, selection.entries, Reach::Row { tries });
        if self.has_row_out {
            self.delays.send_alone(key, cx.now());
        }
        self.has_row_out
    }

    fn submit(
        &self,
        cx: &mut Context,
        queue: &Queue,
        ties: &Arc<Ties>,
        entries: Vec<Arc<Entry>>,
        reach: Reach,
    ) -> bool {
        if entries.is_empty() {
            return false;
        }
        cx.submit(ApplyBatch {
            table: self.table.clone(),
            ties: ties.clone(),
            precedents: Precedents::gather(queue, &self.table, ties, &entries),
            entries,
            reach,
            writer: self.writer,
            awaits_maintenance: self.pace.awaits_maintenance(cx.now()),
            own_timeout: self.pace.own_timeout(cx.rules().timeout),
        });
        true
    }

    pub fn finish_reading_ties(&mut self, cx: &mut Context, queue: &mut Queue, outcome: Result<Ties>) {
        self.has_batch_out = false;
        match outcome {
            Ok(ties) => queue.set_ties(&self.table, &ties.into()),
            Err(error) => self.fail(cx, error),
        }
    }

    pub fn finish(&mut self, cx: &mut Context, job: ApplyBatch, outcome: Result<Setbacks>) {
        let setbacks = match outcome {
            Ok(setbacks) => setbacks,
            Err(error) => {
                self.end_job(&job);
                job.entries.iter().for_each(|entry| self.delays.take_back(&entry.key, cx.now()));
                let can_shrink = error.is_too_large() && job.entries.len() > 1;
                return if can_shrink { self.pace.shrink(job.entries.len()) } else { self.fail(cx, error) };
            }
        };
        if self.error.take().is_some() {
            log::info!("queued writes to {} reach MySQL again", self.table);
        }
        self.pace.succeed(job.entries.len());
        if setbacks.is_empty() {
            self.pace.end_maintenance();
        }
        self.committed.push((job, setbacks));
    }

    fn end_job(&mut self, job: &ApplyBatch) {
        *if job.is_alone() { &mut self.has_row_out } else { &mut self.has_batch_out } = false;
        self.hurry();
    }

    fn fail(&mut self, cx: &mut Context, error: Error) {
        self.pace.fail(&error, cx.now());
        if self.error.replace(error.clone()).is_none() {
            log::warn!("queued writes to {} cannot be applied for now, and are kept: {error}", self.table);
        }
    }

    /// A job that MySQL has finished. The caller must take its entries out of the queue, except for those put off.
    pub fn take_committed(&mut self, now: Tick) -> Option<(ApplyBatch, Setbacks)> {
        let (job, setbacks) = self.committed.pop()?;
        self.end_job(&job);
        let mut put_off = HashSet::default();
        for entry in &job.entries {
            match setbacks.get(&entry.number) {
                // The first obstacle is the row's, and its later writes only follow.
                Some(Setback::PutOff(obstacle)) if put_off.insert(&entry.key) => {
                    self.delays.put_off(&entry.key, *obstacle, now);
                    if job.is_alone() && matches!(obstacle, Obstacle::Lock | Obstacle::CostlyLock) {
                        self.locked_row = Some(entry.key.clone());
                    }
                }
                Some(Setback::PutOff(_)) => {}
                _ => self.delays.end(&entry.key),
            }
        }
        Some((job, setbacks))
    }

    /// The row's writes have all left the queue without being sent.
    pub fn forget_row(&mut self, key: &Key) {
        self.delays.end(key);
    }
}

//! Write-behind: a write is acknowledged once it is in a Redis stream, and applied to MySQL in the background.
//!
//! `accepting` checks a write and queues it. `queue` holds the accepted writes, and `streams` their lasting copy.
//! `overlay` shows them to reads, from copies of their rows that `refresher` keeps current. `applier` sends them to
//! MySQL in batches.

mod accepting;
mod applier;
mod batch;
mod checkpoints;
mod ids;
mod large_copies;
mod overlay;
mod projection;
mod queue;
mod refresher;
mod streams;

use self::applier::Applier;
use self::ids::Ids;
use self::queue::{Entry, Queue};
use self::refresher::Refresher;
use self::streams::Streams;
#[cfg(test)]
pub use self::{
    batch::{ApplyBatch, Rejections},
    checkpoints::{Checkpoint, Rejection},
    queue::Lane,
    refresher::{Refresh, Snapshot},
};
use crate::base::Problem;
use crate::base::error::{Code, Result, shown};
use crate::config::Settings;
use crate::ports::{CallId, Finished, Purpose, Reply};
use crate::schema::{Key, TableDef, TableId, Value, WriteMode};
use crate::services::reads::{MaybeRow, Overlay};
use crate::services::tables::TableRef;
use crate::services::writes::WriteRequest;
use crate::services::{Call, Context, Event, Feature, Fields, NoReply, Role, Urgency};

/// It outlives the source, for as long as the node is a primary.
#[derive(Default)]
pub struct WriteBehind {
    queue: Queue,
    streams: Streams,
    applier: Applier,
    refresher: Refresher,
    large_copies: large_copies::LargeCopies,
    ids: Ids,
    /// Calls to run again when a batch or a refresh ends.
    waiting: Vec<CallId>,
}

impl WriteBehind {
    /// Queues the write and gives its reply. `None` if it has to go through instead, perhaps with a new id.
    pub fn accept(
        &mut self,
        cx: &mut Context,
        call: &Call,
        request: &mut WriteRequest,
    ) -> Result<Option<Reply>, NoReply> {
        if self.covers(&request.table.def)
            && let Some(reply) = accepting::accept(self, cx, call, request)?
        {
            return Ok(Some(reply));
        }
        // It must not overtake queued writes, which may be left from a time when the table was write-behind.
        if request.key.as_ref().is_some_and(|key| self.queue.has_writes_for(key)) {
            return Err(self.await_turn(call));
        }
        Ok(None)
    }

    /// A client's value as it would be queued. `None` if the table queues no writes.
    pub fn checked_value(def: &TableDef, column: usize, value: Option<&[u8]>) -> Option<Result<Value>> {
        (def.policy.write == WriteMode::Behind).then(|| projection::checked(def, column, value))
    }

    /// Succeeds once every write that was accepted before the call has been applied or set aside.
    pub fn drain(&mut self, cx: &mut Context, call: &Call) -> Result<(), NoReply> {
        self.read_streams(cx);
        if !self.streams.are_all_read() {
            return Err(NoReply::NextTick);
        }
        if !self.queue.entries().next().is_some_and(|oldest| self.precedes(oldest, call)) {
            return Ok(());
        }
        let is_late = cx.clock.since(call.arrived) > cx.rules().timeout;
        match self.applier.error().filter(|error| is_late && error.code == Code::MysqlDown) {
            Some(error) => Err(error.clone().into()),
            None => Err(self.applier.await_batch(call)),
        }
    }

    /// Refuses settings under which the queued writes or their checkpoints would not be found.
    pub fn check_settings(&self, old: &Settings, new: &Settings) -> Result<(), String> {
        let address = new.access.address.as_ref().filter(|_| new.access.address != old.access.address);
        let moves_checkpoints = address.is_some_and(|address| self.queue.other_database(&address.database).is_some());
        if moves_checkpoints || (self.queue.len() > 0 && new.place != old.place) {
            let what = "the prefix, the db and the URL's database cannot change while writes are queued";
            return Err(Problem::new(what, "run MYCACHE.DRAIN").to_string());
        }
        Ok(())
    }

    fn await_turn(&mut self, call: &Call) -> NoReply {
        self.waiting.push(call.id);
        NoReply::Parked
    }

    /// Whether the write was accepted before the call arrived.
    fn precedes(&self, entry: &Entry, call: &Call) -> bool {
        entry.accepted <= call.arrived || entry.lane.writer != self.streams.writer()
    }

    /// Whether MySQL may lack a write to the row that was accepted before the call.
    fn has_earlier_writes(&self, call: &Call, key: &Key) -> bool {
        self.queue.row(key).and_then(|row| row.entries.front()).is_some_and(|oldest| self.precedes(oldest, call))
    }

    fn push(&mut self, cx: &mut Context, entry: Entry, copy: Option<projection::RowCopy>) {
        self.ids.pass(&entry.write);
        applier::wake_for(cx, &entry);
        self.queue.push(entry, copy);
    }

    /// Takes in what the streams hold that the queue lacks.
    fn read_streams(&mut self, cx: &mut Context) {
        for entry in self.streams.read_all(cx, &self.queue) {
            self.push(cx, entry, None);
        }
    }

    /// Makes sure that the queue has all writes to the row, and that this node may add to them.
    fn prepare_slot(&mut self, cx: &mut Context, call: &Call, key: &[u8]) -> Result<()> {
        overlay::check_routing(call.routed_by, key)?;
        for entry in self.streams.read_for_row(cx, &self.queue, key)? {
            self.push(cx, entry, None);
        }
        Ok(())
    }

    /// Takes an applied batch out of the queue. It must stay while a refresh is out, whose snapshot may lack it.
    fn retire_batch(&mut self, cx: &mut Context) {
        if !self.refresher.is_running() && self.applier.retire(cx, &mut self.queue, &mut self.streams, &mut self.ids) {
            cx.calls.retry(self.waiting.drain(..));
        }
    }
}

impl Overlay for WriteBehind {
    fn has_writes_for(&self, key: &[u8]) -> bool {
        self.queue.has_writes_for(key)
    }

    fn row(
        &mut self,
        cx: &mut Context,
        call: &Call,
        table: TableRef,
        key: &Key,
        wants_fresh: bool,
    ) -> Result<Option<MaybeRow>, NoReply> {
        if self.queue.len() == 0 && !self.covers(table.def) {
            return Ok(None);
        }
        overlay::row_for_read(self, cx, call, table, key, wants_fresh)
    }

    fn covers(&self, def: &TableDef) -> bool {
        def.policy.write == WriteMode::Behind
    }

    fn check_spelling(&self, cx: &Context, asked: &[u8], own: &[u8]) -> Result<()> {
        overlay::check_routing(cx.redis.is_cluster().then_some(asked), own)
    }
}

impl Feature for WriteBehind {
    fn hear(&mut self, cx: &mut Context, event: &Event) {
        match event {
            // The streams are the new primary's to apply.
            Event::Started if cx.role == Role::Replica => *self = Self::default(),
            Event::Started => {
                self.applier.forget_batch();
                self.streams.read_again(None);
                (self.refresher, self.ids, self.waiting) = Default::default();
            }
            // The copies already show this process's writes, but not those that a former primary is still applying.
            Event::RowsChanged { keys, queue_writer } if *queue_writer != Some(self.streams.writer()) => {
                self.queue.note_changes(keys, cx.clock);
            }
            Event::AllRowsInDoubt => self.queue.note_change_to_all(cx.clock),
            Event::DataReplaced => {
                self.streams.read_again(None);
                self.queue.note_change_to_all(cx.clock);
            }
            Event::SlotsMoved(slots) => slots.iter().for_each(|&slot| self.streams.read_again(Some(slot))),
            // A replica gets its primary's batches of fills by RESTORE too, and has no queue.
            Event::OwnKeyArrived(key) if cx.role != Role::Replica => self.streams.take_arrival(cx, key),
            _ => {}
        }
    }

    fn catch_up(&mut self, cx: &mut Context) {
        self.read_streams(cx);
        self.retire_batch(cx);
    }

    fn start_job(&mut self, cx: &mut Context, urgency: Urgency) -> bool {
        urgency == Urgency::Write
            && (self.refresher.start(cx, &self.queue, self.streams.writer())
                || self.applier.start(cx, &self.queue, !self.waiting.is_empty()))
    }

    fn finish_job(&mut self, cx: &mut Context, finished: &mut Finished) {
        if let Some((job, outcome)) = finished.take() {
            self.applier.finish(cx, job, outcome);
        } else if let Some((job, outcome)) = finished.take() {
            self.refresher.finish(cx, &mut self.queue, &job, outcome, std::mem::take(&mut self.waiting));
        } else {
            return;
        }
        self.retire_batch(cx);
    }

    fn tick(&mut self, cx: &mut Context) {
        self.queue.tidy(cx.now());
    }

    fn degradation(&self, _: &Context) -> Option<Problem> {
        let what = format!("queued writes cannot be applied: {}", self.applier.error()?);
        Some(Problem::new(what, "End what blocks them in MySQL: SHOW PROCESSLIST;"))
    }

    fn status(&self, cx: &Context, table: Option<TableId>) -> Fields {
        if table.is_some() {
            return Vec::new();
        }
        let (stream, dead_letters) = streams::dead_letters(cx).unzip();
        let age = self.queue.entries().next().map(|oldest| cx.clock.since(oldest.accepted));
        vec![
            ("queued_writes", Reply::count(self.queue.len())),
            ("queue_age_ms", Reply::count(age.unwrap_or_default().as_millis())),
            ("queue_error", self.applier.error().map_or(Reply::Nil, |error| Reply::text(error.to_string()))),
            ("writes_applied", Reply::count(self.applier.applied())),
            ("writes_rejected", Reply::count(self.streams.rejected())),
            ("dead_letters", Reply::count(dead_letters.unwrap_or(0))),
            ("dead_letter_stream", stream.map_or(Reply::Nil, |key| Reply::Bulk(key.to_vec()))),
        ]
    }

    fn problems(&self, cx: &Context) -> Vec<Problem> {
        let mut problems = Vec::new();
        if cx.catalog.entries.iter().any(|entry| entry.policy.write == WriteMode::Behind) {
            problems.extend(accepting::risk_of_loss(cx.redis));
            problems.extend(cx.redis.missing_command(Purpose::Queueing));
        }
        problems.extend(self.degradation(cx));
        if let Some((stream, count @ 1..)) = streams::dead_letters(cx) {
            let fix = format!("XRANGE {} - +", shown(stream));
            problems.push(Problem::new(format!("MySQL has rejected {count} queued writes"), fix));
        }
        problems
    }
}

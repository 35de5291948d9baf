//! Write-behind: a write is acknowledged once it is in a Redis stream, and applied to MySQL in the background.
//!
//! `accepting` checks a write and queues it. `queue` holds the accepted writes, and `streams` their lasting copy.
//! `overlay` shows them to reads, from copies of their rows that `refresher` keeps current.
//!
//! Each table has an `applier`, which sends a `selection` of its writes as a `batch`. On the worker, `applying` runs the
//! statements, `order` says which write may overtake which, and `checkpoints` records the progress. The rows that a
//! batch has put off wait in `delays`.

mod accepting;
mod adoption;
mod applier;
mod applying;
mod batch;
mod checkpoints;
mod delays;
mod ids;
mod large_copies;
mod ledger;
mod order;
mod overlay;
mod pace;
mod projection;
mod queue;
mod refresher;
mod selection;
mod streams;
mod table_work;

use self::applying::AFTER_REJECTED_INSERT;
pub use self::batch::{ApplyBatch, ReadTies, Setback, Setbacks};
use self::ids::Ids;
use self::queue::{Entry, Queue};
pub use self::refresher::Refresh;
use self::streams::{Found, Streams};
use self::table_work::Tables;
#[cfg(test)]
pub use self::{
    batch::Obstacle,
    checkpoints::{Checkpoints, Rejection, writer_for},
    queue::Lane,
    refresher::Snapshot,
};
use crate::base::error::{Code, Error, Result, shown};
use crate::base::{HashSet, Problem};
use crate::config::Settings;
use crate::ports::{CallId, Finished, Purpose, Reply};
use crate::schema::{Action, Key, TableDef, TableId, TableName, Value, WriteMode};
use crate::services::reads::{MaybeRow, Overlay};
use crate::services::tables::TableRef;
use crate::services::writes::{self, WriteRequest};
use crate::services::{Call, Context, Event, Feature, Fields, NoReply, Role, Urgency, topology};

/// It outlives the source, for as long as the node is a primary.
pub struct WriteBehind {
    queue: Queue,
    streams: Streams,
    tables: Tables,
    large_copies: large_copies::LargeCopies,
    ids: Ids,
    /// Calls of DRAIN, to run again when a batch ends.
    drains: Vec<CallId>,
    applied: u64,
}

impl Default for WriteBehind {
    fn default() -> Self {
        let (queue, streams, large_copies, ids): (_, Streams, _, _) = Default::default();
        Self {
            queue,
            tables: Tables::new(streams.writer()),
            streams,
            large_copies,
            ids,
            drains: Vec::new(),
            applied: 0,
        }
    }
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
        let Some(key) = &request.key else { return Ok(None) };
        let slot = topology::slot_of(cx, key);
        if !self.streams.are_all_read() && streams::check_slot(cx, slot).is_ok() {
            self.await_slot(cx, slot)?;
        }
        if self.queue.has_writes_for(key) {
            return Err(self.await_turn(call, &request.table.def.name));
        }
        Ok(None)
    }

    /// A client's value as it would be queued. `None` if the table queues no writes.
    pub fn checked_value(def: &TableDef, column: usize, value: Option<&[u8]>) -> Option<Result<Value>> {
        (def.policy.write == WriteMode::Behind).then(|| projection::checked(def, column, value))
    }

    /// Succeeds once every write that was accepted before the call has been applied or set aside.
    pub fn drain(&mut self, cx: &mut Context, call: &Call) -> Result<(), NoReply> {
        self.await_streams(cx, call)?;
        if !self.queue.entries().next().is_some_and(|oldest| self.precedes(oldest, call)) {
            return Ok(());
        }
        let is_late = cx.clock.since(call.arrived) > cx.rules().timeout;
        let mut errors = self.tables.appliers().filter_map(|applier| applier.error());
        if let Some(error) = errors.find(|error| is_late && error.code == Code::MysqlDown) {
            return Err(error.clone().into());
        }
        drop(errors);
        self.tables.iter_mut().for_each(|work| work.applier.hurry());
        self.drains.push(call.id);
        Err(NoReply::ParkedPatiently)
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

    fn await_turn(&mut self, call: &Call, table: &TableName) -> NoReply {
        let work = self.tables.of(table);
        work.waiting.push(call.id);
        work.applier.hurry();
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
        self.tables.of(&entry.write.table);
        applier::wake_for(cx, &entry);
        self.queue.push(entry, copy);
    }

    fn adopt(&mut self, cx: &mut Context, found: Found) {
        for entry in found.entries {
            self.push(cx, entry, None);
        }
    }

    /// Takes in some of what the streams hold that the queue lacks.
    fn read_streams(&mut self, cx: &mut Context) {
        let found = self.streams.read_some(cx);
        self.adopt(cx, found);
        self.streams.tidy(cx);
    }

    /// Succeeds once the queue has all that the streams hold.
    fn await_streams(&mut self, cx: &mut Context, call: &Call) -> Result<(), NoReply> {
        if self.streams.are_all_read() {
            return Ok(());
        }
        // Many calls may be waiting, and together they must not read for long.
        if !call.has_waited() && !cx.redis.is_cluster() && self.await_slot(cx, 0).is_ok() {
            self.read_streams(cx);
        }
        if self.streams.are_all_read() { Ok(()) } else { Err(NoReply::NextTick) }
    }

    /// The same for one slot.
    fn await_slot(&mut self, cx: &mut Context, slot: u16) -> Result<(), NoReply> {
        let found = self.streams.read_for_call(cx, slot);
        let has_more = found.has_more;
        self.adopt(cx, found);
        if has_more { Err(NoReply::NextTick) } else { Ok(()) }
    }

    /// Makes sure that the queue has all writes to the row, and that this node may add to them.
    fn prepare_slot(&mut self, cx: &mut Context, call: &Call, key: &[u8]) -> Result<(), NoReply> {
        overlay::check_routing(call.routed_by, key)?;
        let slot = topology::slot_of(cx, key);
        streams::check_slot(cx, slot)?;
        self.await_slot(cx, slot)
    }

    /// Takes committed batches out of the queue. One must stay while a refresh is out, whose snapshot may lack it.
    fn retire_batches(&mut self, cx: &mut Context) {
        if self.queue.len() == 0 || !cx.redis.takes_writes() {
            return;
        }
        let now = cx.now();
        loop {
            let mut tables = self.tables.iter_mut().filter(|work| !work.refresher.is_running());
            let Some((job, setbacks)) = tables.find_map(|work| work.applier.take_committed(now)) else { return };
            drop(tables);
            let before = self.queue.len();
            self.retire(cx, &job, &setbacks);
            if self.queue.len() < before {
                self.tables.iter_mut().for_each(|work| work.applier.hear_of_progress(&self.queue, &job, now));
            }
            cx.calls.retry(self.tables.of(&job.table).waiting.drain(..).chain(self.drains.drain(..)));
            cx.scheduler.discard(job);
        }
    }

    fn retire(&mut self, cx: &mut Context, job: &ApplyBatch, setbacks: &Setbacks) {
        let (now, mut applied, mut rejected) = (cx.now(), Vec::<&Entry>::new(), Vec::<&Entry>::new());
        for entry in &job.entries {
            match setbacks.get(&entry.number) {
                Some(Setback::PutOff(_)) => continue,
                Some(Setback::Rejected(why)) => {
                    self.streams.reject(cx, entry, &why.0);
                    self.queue.set_copy(&entry.key, None);
                    rejected.push(entry);
                }
                None => applied.push(entry),
            }
            self.queue.retire(entry, now);
        }
        for insert in rejected.iter().filter(|entry| matches!(entry.write.action, Action::Insert(_))) {
            self.ids.doubt(&job.table);
            self.tables.of(&job.table).applier.forget_row(&insert.key);
            for later in self.queue.row(&insert.key).map(|row| row.entries.clone()).unwrap_or_default() {
                self.queue.retire(&later, now);
                self.streams.reject(cx, &later, AFTER_REJECTED_INSERT);
            }
        }
        self.streams.remove_applied(cx, rejected.iter().map(|entry| entry.lane.slot), &applied);
        self.applied += applied.len() as u64;
        let keys: HashSet<&Key> = applied.iter().chain(&rejected).map(|entry| &entry.key).collect();
        let has_new_keys = applied.iter().chain(&rejected).any(|entry| entry.write.may_create());
        writes::evict_written(cx, &job.table, &keys.into_iter().cloned().collect::<Vec<_>>(), has_new_keys);
    }

    /// Why some queued writes are not being applied.
    fn trouble(&self) -> Option<Error> {
        self.tables.appliers().find_map(|applier| applier.trouble())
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
                self.tables.start_over();
                self.streams.read_again(None);
                self.ids.start_over(|table| self.queue.backlog(table).is_some());
                self.drains.clear();
            }
            // The copies already show this process's writes, but not those that a former primary is still applying.
            Event::RowsChanged { keys, queue_writer }
                if !queue_writer.is_some_and(|own| self.tables.is_own_writer(own)) =>
            {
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
        self.retire_batches(cx);
    }

    fn start_job(&mut self, cx: &mut Context, urgency: Urgency) -> bool {
        // A write may have to follow one that has not been read yet.
        let (may_apply, writer) = (self.streams.are_all_read(), self.streams.writer());
        urgency == Urgency::Write
            && self.tables.iter_mut().any(|work| {
                let is_awaited = !work.waiting.is_empty() || !self.drains.is_empty();
                work.refresher.start(cx, &self.queue, writer)
                    || (may_apply && work.applier.start(cx, &self.queue, is_awaited))
            })
    }

    fn finish_job(&mut self, cx: &mut Context, finished: &mut Finished) {
        if let Some((job, outcome)) = finished.take::<ApplyBatch>() {
            self.tables.of(&job.table).applier.finish(cx, job, outcome);
        } else if let Some((ReadTies(table), outcome)) = finished.take() {
            self.tables.of(&table).applier.finish_reading_ties(cx, &mut self.queue, outcome);
        } else if let Some((job, outcome)) = finished.take::<Refresh>() {
            let work = self.tables.of(&job.def.name);
            work.refresher.finish(cx, &mut self.queue, &job, outcome, std::mem::take(&mut work.waiting));
        } else {
            return;
        }
        self.retire_batches(cx);
    }

    fn tick(&mut self, cx: &mut Context) {
        self.queue.tidy(cx.now());
        self.tables.tidy(&self.queue);
        // DRAIN gives up if MySQL stays down.
        if self.tables.appliers().any(|applier| applier.error().is_some()) {
            cx.calls.retry(self.drains.drain(..));
        }
    }

    fn degradation(&self, _: &Context) -> Option<Problem> {
        let what = format!("queued writes cannot be applied: {}", self.trouble()?);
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
            ("queue_error", self.trouble().map_or(Reply::Nil, |error| Reply::text(error.to_string()))),
            ("writes_applied", Reply::count(self.applied)),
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

//! The background writer: one batch at a time, from the front of the queue.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::cache::Tick;
use crate::engine::{Call, Engine, Halt};
use crate::error::{Code, Result};
use crate::host::{self, Server};
use crate::model::{Action, Key, TableName};
use crate::queue::Entry;
use crate::reply::Reply;
use crate::source::writes::behind::{self, AFTER_REJECTED_INSERT, Rejections};

/// How long a write waits for others to merge with, unless someone is waiting for it.
const GATHERING: Duration = Duration::from_millis(50);
const RETRY_PACE: Duration = Duration::from_millis(250);
/// These bound how long a batch holds MySQL's locks, and Redis's main thread at its end.
const MOST_ENTRIES: usize = 8192;
const MOST_ROWS: usize = 2048;
const MOST_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Stage {
    is_running: bool,
    /// A batch that MySQL has committed, and that has not been taken out of the queue yet.
    applied: Option<(Arc<[Arc<Entry>]>, Rejections)>,
    /// Failures in a row. Each makes the next batch smaller.
    failures: u32,
    not_before: Tick,
    has_timer: bool,
}

impl Engine {
    /// Succeeds once every write that was accepted before the call has been applied or set aside.
    pub fn drain(&mut self, call: &Call) -> Result<Reply, Halt> {
        self.adopt_streams();
        if !self.behind.has_adopted_all {
            return Err(Halt::Later);
        }
        if self
            .behind
            .queue
            .entries()
            .next()
            .is_some_and(|oldest| oldest.accepted <= call.arrived || oldest.lane.writer != self.behind.writer)
        {
            let is_late = Tick::now().since(call.arrived) > self.settings.rules.timeout;
            return Err(self
                .behind
                .error
                .clone()
                .filter(|error| is_late && error.code == Code::MysqlDown)
                .map_or(Halt::Drain, Halt::Fail));
        }
        // So that cached queries show them too.
        if self.catalog.queries.is_empty() { Ok(Reply::Ok) } else { self.sync(call) }
    }

    pub(super) fn schedule_batch(&mut self) {
        if !std::mem::replace(&mut self.behind.batch.has_timer, true) {
            host::set_timer(GATHERING + Duration::from_millis(1), || {
                Self::with(|engine| {
                    engine.behind.batch.has_timer = false;
                    engine.pump();
                });
            });
        }
    }

    pub(in crate::engine) fn start_applying(&mut self) -> bool {
        let behind = &mut self.behind;
        let Some(oldest) = behind.queue.entries().next().filter(|_| !behind.batch.is_running) else { return false };
        let now = Tick::now();
        let is_awaited = !behind.waiting.is_empty() || !behind.drains.is_empty();
        let is_ripe = is_awaited || now.since(oldest.accepted) >= GATHERING || behind.queue.len() >= MOST_ENTRIES;
        // During a failover's pause the other node is about to take over.
        if !is_ripe || now < behind.batch.not_before || !Server::now().takes_writes() {
            self.schedule_batch();
            return false;
        }
        let (mut rows, mut bytes) = (HashSet::default(), 0);
        let entries =
            behind.queue.entries().take((MOST_ENTRIES >> behind.batch.failures.min(13)).max(1)).take_while(|entry| {
                rows.insert(&entry.key);
                let has_room = rows.len() <= MOST_ROWS && bytes < MOST_BYTES;
                bytes += entry.bytes;
                has_room
            });
        let entries: Arc<[Arc<Entry>]> = entries.cloned().collect();
        behind.batch.is_running = true;
        let (sent, writer) = (entries.clone(), behind.writer);
        self.submit(
            move |session| behind::apply(session, &sent),
            move |engine, outcome| {
                if engine.behind.writer == writer {
                    engine.finish_applying(entries, outcome);
                }
            },
        );
        true
    }

    fn finish_applying(&mut self, entries: Arc<[Arc<Entry>]>, outcome: Result<Rejections>) {
        let stage = &mut self.behind.batch;
        match outcome {
            Ok(rejections) => {
                if self.behind.error.take().is_some() {
                    log::info!("queued writes reach MySQL again");
                }
                (stage.applied, stage.failures) = (Some((entries, rejections)), stage.failures / 2);
                self.finish_applied_batch();
            }
            Err(error) => {
                // Only a batch that is too slow gains from being smaller.
                stage.failures += u32::from(error.code == Code::MysqlTimeout);
                (stage.is_running, stage.not_before) = (false, Tick::now().after(RETRY_PACE));
                if self.behind.error.replace(error.clone()).is_none() {
                    log::warn!("queued writes cannot be applied for now, and are kept: {error}");
                }
                self.calls.retry(std::mem::take(&mut self.behind.drains));
            }
        }
    }

    /// Takes an applied batch out of the queue, as soon as Redis can be written to and no refresh is out.
    pub(in crate::engine) fn finish_applied_batch(&mut self) {
        let is_ready = |_: &mut _| !self.behind.is_refreshing && Server::now().takes_writes();
        let Some((entries, rejections)) = self.behind.batch.applied.take_if(is_ready) else { return };
        self.behind.batch.is_running = false;
        let (keyspace, now) = (self.keyspace(None), self.cache.now());
        let mut written: HashMap<&TableName, (HashSet<&Key>, bool)> = HashMap::default();
        let (mut ends, mut doomed) = (BTreeMap::new(), Vec::new());
        for entry in entries.iter() {
            self.behind.queue.retire(entry, now);
            ends.insert(entry.lane.slot, entry.id);
            let (keys, has_new_keys) = written.entry(&entry.write.table).or_default();
            keys.insert(&entry.key);
            *has_new_keys |= entry.write.may_create();
            if let Some(rejection) = rejections.get(&entry.number) {
                self.reject(&keyspace, entry, &rejection.0);
                self.behind.queue.set_base(&entry.key, None);
                doomed.extend(matches!(entry.write.action, Action::Insert(_)).then_some(entry));
            }
        }
        self.behind.applied += (entries.len() - rejections.len()) as u64;
        ends.into_iter().for_each(|(slot, id)| keyspace.trim_stream(&self.queue_key(slot), id));
        for insert in doomed {
            self.behind.counters.get_mut(&insert.write.table).into_iter().for_each(|own| own.is_synchronised = false);
            for later in self.behind.queue.row(&insert.key).map(|row| row.entries.clone()).unwrap_or_default() {
                self.behind.queue.retire(&later, now);
                self.reject(&keyspace, &later, AFTER_REJECTED_INSERT);
                keyspace.remove_from_stream(&self.queue_key(later.lane.slot), later.id);
            }
        }
        for (table, (keys, has_new_keys)) in written {
            self.evict_written(table, &keys.into_iter().cloned().collect::<Vec<_>>(), has_new_keys);
        }
        self.calls.retry(self.behind.waiting.drain(..).chain(self.behind.drains.drain(..)));
        // Freeing thousands of entries is work for another thread.
        self.workers.run(move || drop(entries));
    }
}

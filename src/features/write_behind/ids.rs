//! Hands out the ids of new rows, for `id_owner = "redis"`.

use std::sync::Arc;

use crate::base::HashMap;
use crate::base::error::{Code, Result, shown};
use crate::mysql::{Session, rows};
use crate::ports::{Job, Link, Subject};
use crate::schema::{Field, Key, TableDef, TableName, Value, Write, slot};
use crate::services::{Call, Context, NoReply};

#[derive(Default)]
pub struct Ids {
    counters: HashMap<TableName, Counter>,
}

#[derive(Default)]
struct Counter {
    /// The greatest id that is known to be taken.
    last: i128,
    /// Whether `last` accounts for what MySQL has.
    is_synchronised: bool,
}

struct FindGreatestId(Arc<TableDef>);

impl Job for FindGreatestId {
    type Output = i128;

    fn run(&self, session: &mut Session, _: &Link) -> Result<i128> {
        rows::greatest_id(session, &self.0)
    }

    fn subject(&self) -> Subject {
        Subject::of::<Self>(&self.0.name)
    }
}

impl Counter {
    fn pass(&mut self, write: &Write) {
        if let [Field(_, Value::Number(id))] = &write.id[..] {
            self.last = self.last.max(id.parse().unwrap_or(0));
        }
    }
}

impl Ids {
    /// The next free id, with its key. It stays free until `pass` sees it.
    pub fn next(&mut self, cx: &Context, call: &Call, def: &Arc<TableDef>) -> Result<(String, Key), NoReply> {
        let counter = self.counters.entry(def.name.clone()).or_default();
        if let Some((_, greatest)) = call.finished::<FindGreatestId>() {
            *counter = Counter { last: counter.last.max(*greatest?), is_synchronised: true };
        }
        if !counter.is_synchronised {
            return Err(NoReply::job(FindGreatestId(def.clone())));
        }
        // In a cluster each shard hands out the ids of its own slots, so that no two hand out the same.
        let is_own = |id: &String| !cx.redis.is_cluster() || cx.topology.slots().is_settled(slot(id.as_bytes()));
        let id = (counter.last + 1..).take(1 << 20).map(|id| id.to_string()).find(is_own);
        let id = id.ok_or_else(|| Code::TryAgain.because("this node has no slot"))?;
        let exhausted = |_| Code::Err.because(format!("table {} has run out of ids", shown(&def.label)));
        let key = def.key_of([&id]).map_err(exhausted)?;
        Ok((id, key))
    }

    /// Keeps later ids above the one that this write names.
    pub fn pass(&mut self, write: &Write) {
        match self.counters.get_mut(&write.table) {
            Some(counter) => counter.pass(write),
            None => self.counters.entry(write.table.clone()).or_default().pass(write),
        }
    }

    /// MySQL may be another server now. Only the tables with queued writes keep what they know.
    pub fn start_over(&mut self, has_queued_writes: impl Fn(&TableName) -> bool) {
        self.counters.retain(|table, counter| {
            counter.is_synchronised = false;
            has_queued_writes(table)
        });
    }

    /// An insert was rejected, perhaps because another writer has taken its id.
    pub fn doubt(&mut self, table: &TableName) {
        if let Some(counter) = self.counters.get_mut(table) {
            counter.is_synchronised = false;
        }
    }
}

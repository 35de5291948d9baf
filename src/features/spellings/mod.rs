//! Finishes an INVALIDATE whose ids may name cached rows under spellings that only MySQL can tell.
//!
//! The call gets its reply once those rows are gone. The work does not depend on the client's staying, and if MySQL does
//! not answer in good time, every row that the ids could name is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::Tick;
use crate::base::error::Result;
use crate::cache::UnplacedKeys;
use crate::mysql::Session;
use crate::mysql::spellings::KeyFacets;
use crate::ports::{CallId, Finished, Job, Link, Reply, Subject};
use crate::schema::{Key, Point, Spelling, TableDef};
use crate::services::evictions::{self, Invalidated};
use crate::services::tables::Loaded;
use crate::services::{Call, Context, Event, Feature, NoReply, Outcome, Urgency};

#[derive(Default)]
pub struct Spellings {
    waiting: BTreeMap<CallId, Waiting>,
}

struct Waiting {
    table: Loaded,
    so_far: Invalidated,
    /// When it began to wait, or last had an answer from MySQL.
    since: Tick,
    is_sent: bool,
}

pub struct FindSpellings {
    call: CallId,
    pub def: Arc<TableDef>,
    pub named: Vec<Key>,
    pub stored: UnplacedKeys,
}

pub struct FoundSpellings {
    pub named: Vec<Option<Spelling>>,
    pub stored: Vec<Option<Point>>,
}

impl Job for FindSpellings {
    type Output = FoundSpellings;

    fn subject(&self) -> Subject {
        Subject::of::<Self>(&self.def.name)
    }

    fn run(&self, session: &mut Session, link: &Link) -> Result<FoundSpellings> {
        let facets = KeyFacets::read(session, link.connector.points(), &self.def)?;
        Ok(FoundSpellings {
            named: facets.spellings(session, &self.named)?,
            stored: facets.points(session, &self.stored.keys)?,
        })
    }
}

impl Spellings {
    /// Replies, or has the call wait.
    pub fn finish(&mut self, cx: &mut Context, call: &Call, table: Loaded, so_far: Invalidated) -> Outcome {
        let waiting = Waiting { table, so_far, since: cx.now(), is_sent: false };
        if waiting.so_far.open.is_empty() || !call.may_block || cx.health.is_down() {
            return Ok(waiting.evict(cx, Vec::new()));
        }
        self.waiting.insert(call.id, waiting);
        Err(NoReply::ParkedPatiently)
    }

    fn end(&mut self, cx: &mut Context, call: CallId, spellings: Vec<Option<Spelling>>) {
        let Some(waiting) = self.waiting.remove(&call) else { return };
        if cx.cache.table(waiting.table.id).is_some() {
            let reply = waiting.evict(cx, spellings);
            cx.calls.finish(call, reply);
        } else {
            evictions::discard_saved(cx, Some(&waiting.table.def.name));
            cx.calls.retry([call]);
        }
    }
}

impl Waiting {
    /// An id for which there is no spelling may name any row.
    fn evict(self, cx: &mut Context, spellings: Vec<Option<Spelling>>) -> Reply {
        let (Invalidated { mut cached, open, announcer }, mut spellings) = (self.so_far, spellings.into_iter());
        for (key, was_cached) in open {
            let spelling = spellings.next().flatten();
            let is_cached = cx.cache.finish_invalidating(cx.redis, self.table.id, &key, spelling.as_ref(), announcer);
            cached += usize::from(is_cached && !was_cached);
        }
        Reply::count(cached)
    }
}

impl Feature for Spellings {
    fn hear(&mut self, cx: &mut Context, event: &Event) {
        if matches!(event, Event::Stopping) {
            // The calls run again under the next source, unless their clients have gone.
            for waiting in std::mem::take(&mut self.waiting).into_values() {
                waiting.evict(cx, Vec::new());
            }
        }
    }

    fn start_job(&mut self, cx: &mut Context, urgency: Urgency) -> bool {
        if urgency != Urgency::Write {
            return false;
        }
        let may_go = |cx: &Context, waiting: &Waiting| {
            !waiting.is_sent && cx.may_send(Subject::of::<FindSpellings>(&waiting.table.def.name))
        };
        while let Some((&call, waiting)) = self.waiting.iter_mut().find(|(_, waiting)| may_go(cx, waiting)) {
            let Some(stored) = cx.cache.unplaced_keys(waiting.table.id) else {
                self.end(cx, call, Vec::new());
                continue;
            };
            waiting.is_sent = true;
            let named = waiting.so_far.open.iter().map(|(key, _)| key.clone()).collect();
            cx.submit(FindSpellings { call, def: waiting.table.def.clone(), named, stored });
            return true;
        }
        false
    }

    fn finish_job(&mut self, cx: &mut Context, finished: &mut Finished) {
        let Some((job, outcome)) = finished.take::<FindSpellings>() else { return };
        let (Some(waiting), Ok(found)) = (self.waiting.get_mut(&job.call), outcome) else {
            return self.end(cx, job.call, Vec::new());
        };
        cx.cache.place_keys(waiting.table.id, &job.stored, &found.stored);
        if job.stored.are_all {
            self.end(cx, job.call, found.named);
        } else {
            (waiting.is_sent, waiting.since) = (false, cx.now());
        }
    }

    fn tick(&mut self, cx: &mut Context) {
        let is_late = |waiting: &Waiting| cx.clock.since(waiting.since) > cx.rules().timeout / 2;
        let late: Vec<CallId> =
            self.waiting.iter().filter(|(_, waiting)| is_late(waiting)).map(|(&call, _)| call).collect();
        for call in late {
            self.end(cx, call, Vec::new());
        }
    }
}

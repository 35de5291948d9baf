//! Reads one table's rows with queued writes anew from MySQL, and works out what those writes make of them.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::checkpoints::Checkpoints;
use super::projection::RowCopy;
use super::queue::{Lane, Queue};
use super::streams;
use crate::base::error::{Code, Error, Result};
use crate::base::{Allowance, HashSet, Tick};
use crate::cache::{BatchSize, Proof, Reason, Reread};
use crate::mysql::{Points, Session, locks, rows};
use crate::ports::{CallId, Job, Link, Subject};
use crate::schema::{Key, Row, TableDef};
use crate::services::{Context, calls, tables, topology};

#[derive(Default)]
pub struct Refresher {
    wanted: Option<(Arc<TableDef>, HashSet<Key>)>,
    is_running: bool,
    size: BatchSize,
}

pub struct Refresh {
    pub def: Arc<TableDef>,
    pub keys: Vec<Key>,
    pub lanes: BTreeSet<Lane>,
    /// `None` if the table is no longer loaded.
    pub read: Option<Reread>,
    sent: Tick,
    allowance: Allowance,
}

/// Rows, and the checkpoints that say which queued writes they already show.
pub struct Snapshot {
    pub proof: Proof,
    pub checkpoints: Checkpoints,
    /// `None` if the table no longer fits its definition.
    pub rows: Option<rows::Found>,
}

impl Job for Refresh {
    type Output = Snapshot;

    fn run(&self, session: &mut Session, link: &Link) -> Result<Snapshot> {
        let visible = link.watermark(session, self.read.as_ref().is_some_and(|read| read.wants_watermark))?;
        let to_lock = self.read.as_ref().map_or(&[][..], |read| &read.to_lock);
        let free = locks::free_keys(session, &self.def, to_lock)?.into_iter().collect();
        session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        session.run("START TRANSACTION READ ONLY")?;
        let outcome = self.read(session, link.connector.points(), Proof { visible, free });
        if !outcome.as_ref().is_err_and(Error::is_outage) {
            session.run("COMMIT AND NO CHAIN NO RELEASE").map_err(|error| Error { code: Code::MysqlDown, ..error })?;
        }
        outcome
    }

    fn subject(&self) -> Subject {
        Subject::of::<Self>(&self.def.name)
    }
}

impl Refresh {
    fn read(&self, session: &mut Session, points: &Points, proof: Proof) -> Result<Snapshot> {
        let checkpoints = Checkpoints::read(session, &self.def.name, &self.lanes)?;
        self.allowance.reset();
        Ok(Snapshot { proof, checkpoints, rows: rows::fetch(session, points, &self.def, &self.keys, &self.allowance)? })
    }
}

impl Refresher {
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn is_idle(&self) -> bool {
        !self.is_running && self.wanted.is_none()
    }

    /// Rows that were wanted under an older definition are dropped. The calls that wait for them will ask again.
    pub fn want(&mut self, key: &Key, def: &Arc<TableDef>) {
        self.wanted.take_if(|(old, _)| !Arc::ptr_eq(old, def));
        let (_, keys) = self.wanted.get_or_insert_with(|| (def.clone(), HashSet::default()));
        if !keys.contains(key) {
            keys.insert(key.clone());
        }
    }

    /// `writer` is this process's own.
    pub fn start(&mut self, cx: &mut Context, queue: &Queue, writer: u64) -> bool {
        let Some((def, wanted)) = self.wanted.as_mut().filter(|_| !self.is_running) else { return false };
        if !cx.may_send(Subject::of::<Refresh>(&def.name)) {
            return false;
        }
        let (def, keys): (_, Vec<Key>) = (def.clone(), wanted.extract_if(|_| true).take(self.size.rows()).collect());
        self.wanted.take_if(|(_, wanted)| wanted.is_empty());
        let (sent, mut lanes) = (cx.clock.event(), BTreeSet::new());
        for key in &keys {
            lanes.extend(queue.row(key).into_iter().flat_map(|row| &row.entries).map(|entry| entry.lane));
            // For entries that are accepted and applied while the read is on its way.
            lanes.insert(Lane { writer, slot: topology::slot_of(cx, key) });
        }
        let read = tables::id_of(cx, &def.name).and_then(|id| cx.cache.begin_reread(id, &keys));
        self.is_running = true;
        cx.submit(Refresh { def, keys, lanes, read, sent, allowance: cx.allowance() });
        true
    }

    pub fn finish(
        &mut self,
        cx: &mut Context,
        queue: &mut Queue,
        job: &Refresh,
        outcome: Result<Snapshot>,
        waiting: Vec<CallId>,
    ) {
        self.is_running = false;
        self.size.note_read(job.keys.len(), cx.clock.since(job.sent), job.allowance.usage(), cx.rules());
        match outcome.and_then(|snapshot| streams::check_database(cx, queue).map(|()| snapshot)) {
            Ok(snapshot) => {
                replace_copies(cx, queue, job, snapshot);
                cx.calls.retry(waiting);
            }
            Err(error) if error.is_unread() => cx.calls.retry(waiting),
            // A write may be able to go on without MySQL, now that it is known to be down.
            Err(error) => {
                for call in waiting {
                    match cx.calls.get_mut(call).is_some_and(|call| call.take_second_try()) {
                        true => cx.calls.retry([call]),
                        false => calls::fail(cx, call, error.clone()),
                    }
                }
            }
        }
        if let Some(read) = &job.read {
            cx.cache.end_reread(read);
        }
    }
}

/// None of the table's entries is retired while a refresh is out, so the queue has all that the snapshot lacks.
fn replace_copies(cx: &mut Context, queue: &mut Queue, job: &Refresh, snapshot: Snapshot) {
    let Refresh { def, keys, read, sent, .. } = job;
    let Some(rows) = snapshot.rows else {
        if let Some(id) = tables::id_of(cx, &def.name) {
            cx.cache.forget(id, Reason::Ddl);
        }
        return;
    };
    let mut unproven = Vec::new();
    // A row that was left unread is asked for again by the next call that needs it.
    for (key, found) in keys.iter().zip(rows).filter(|(_, found)| !found.as_ref().is_err_and(Error::is_unread)) {
        let found: Option<(Key, Row)> = found.ok().flatten();
        if !read.as_ref().is_some_and(|read| cx.cache.is_reread_current(read, &snapshot.proof, key, found.as_ref())) {
            unproven.push(key.clone());
        }
        let in_mysql = RowCopy::new(def, found.map(|(_, row)| Rc::new((key.clone(), row))), *sent, *sent);
        let entries = queue.row(key).into_iter().flat_map(|row| &row.entries);
        // What cannot be worked out has to wait for MySQL's verdict.
        let copy = entries.filter(|entry| !snapshot.checkpoints.covers(entry)).fold(in_mysql, |copy, entry| {
            copy.after(key, &entry.write).unwrap_or(RowCopy { is_partial: true, ..copy })
        });
        queue.set_copy(key, Some(copy));
    }
    // These serve only the calls that were waiting before the read was sent.
    queue.note_changes(&unproven, cx.clock);
}

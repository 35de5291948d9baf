//! Reads rows with queued writes anew from MySQL, and works out what those writes make of them.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::checkpoints::{self, Checkpoints};
use super::projection::RowCopy;
use super::queue::{Lane, Queue};
use super::streams;
use crate::base::Allowance;
use crate::base::error::{Code, Error, Result};
use crate::base::{HashMap, HashSet, Tick};
use crate::cache::BatchSize;
use crate::cache::{Proof, Reason, Reread};
use crate::mysql::{Points, Session, locks, rows};
use crate::ports::{CallId, Job, Link};
use crate::schema::{Key, Row, TableDef};
use crate::services::{Context, calls, tables, topology};

#[derive(Default)]
pub struct Refresher {
    wanted: HashMap<Key, Arc<TableDef>>,
    is_running: bool,
    size: BatchSize,
}

pub struct Refresh {
    pub lanes: BTreeSet<Lane>,
    pub tables: Vec<TableRows>,
    sent: Tick,
    allowance: Allowance,
}

pub struct TableRows {
    pub def: Arc<TableDef>,
    pub keys: Vec<Key>,
    /// `None` if the table is no longer loaded.
    pub read: Option<Reread>,
}

/// Rows, and the checkpoints that say which queued writes they already show.
pub struct Snapshot {
    pub proof: Proof,
    pub checkpoints: Checkpoints,
    /// For each table. `None` if it no longer fits its definition.
    pub rows: Vec<Option<rows::Found>>,
}

impl Job for Refresh {
    type Output = Snapshot;

    fn run(&self, session: &mut Session, link: &Link) -> Result<Snapshot> {
        let reads = || self.tables.iter().filter_map(|table| Some((&table.def, table.read.as_ref()?)));
        let visible = link.watermark(session, reads().any(|(_, read)| read.wants_watermark))?;
        let mut free = HashSet::default();
        for (def, read) in reads() {
            free.extend(locks::free_keys(session, def, &read.to_lock)?);
        }
        session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        session.run("START TRANSACTION READ ONLY")?;
        let outcome = self.read(session, link.connector.points(), Proof { visible, free });
        if !outcome.as_ref().is_err_and(Error::is_outage) {
            session.run("COMMIT AND NO CHAIN NO RELEASE").map_err(|error| Error { code: Code::MysqlDown, ..error })?;
        }
        outcome
    }
}

impl Refresh {
    fn read(&self, session: &mut Session, points: &Points, proof: Proof) -> Result<Snapshot> {
        let checkpoints = checkpoints::parse(&session.records(&checkpoints::select(&self.lanes))?);
        self.allowance.reset();
        let rows =
            self.tables.iter().map(|table| rows::fetch(session, points, &table.def, &table.keys, &self.allowance));
        Ok(Snapshot { proof, checkpoints, rows: rows.collect::<Result<_>>()? })
    }
}

impl Refresher {
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn want(&mut self, key: &Key, def: &Arc<TableDef>) {
        if !self.wanted.contains_key(key) {
            self.wanted.insert(key.clone(), def.clone());
        }
    }

    /// `writer` is this process's own.
    pub fn start(&mut self, cx: &mut Context, queue: &Queue, writer: u64) -> bool {
        if self.is_running || self.wanted.is_empty() {
            return false;
        }
        let mut job =
            Refresh { lanes: BTreeSet::new(), tables: Vec::new(), sent: cx.clock.event(), allowance: cx.allowance() };
        for (key, def) in self.wanted.extract_if(|_, _| true).take(self.size.rows()) {
            job.lanes.extend(queue.row(&key).into_iter().flat_map(|row| &row.entries).map(|entry| entry.lane));
            // For entries that are accepted and applied while the read is on its way.
            job.lanes.insert(Lane { writer, slot: topology::slot_of(cx, &key) });
            match job.tables.iter_mut().find(|table| Arc::ptr_eq(&table.def, &def)) {
                Some(table) => table.keys.push(key),
                None => job.tables.push(TableRows { def, keys: vec![key], read: None }),
            }
        }
        for table in &mut job.tables {
            table.read = tables::id_of(cx, &table.def.name).and_then(|id| cx.cache.begin_reread(id, &table.keys));
        }
        self.is_running = true;
        cx.submit(job);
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
        let asked = job.tables.iter().map(|table| table.keys.len()).sum();
        self.size.note_read(asked, cx.clock.since(job.sent), job.allowance.usage(), cx.rules());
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
        for read in job.tables.iter().flat_map(|table| &table.read) {
            cx.cache.end_reread(read);
        }
    }
}

/// No entry is retired while a refresh is out, so the queue has all that the snapshot lacks.
fn replace_copies(cx: &mut Context, queue: &mut Queue, job: &Refresh, snapshot: Snapshot) {
    let mut unproven = Vec::new();
    for (TableRows { def, keys, read }, rows) in job.tables.iter().zip(snapshot.rows) {
        let Some(rows) = rows else {
            if let Some(id) = tables::id_of(cx, &def.name) {
                cx.cache.forget(id, Reason::Ddl);
            }
            continue;
        };
        // A row that was left unread is asked for again by the next call that needs it.
        for (key, found) in keys.iter().zip(rows).filter(|(_, found)| !found.as_ref().is_err_and(Error::is_unread)) {
            let found: Option<(Key, Row)> = found.ok().flatten();
            if !read.as_ref().is_some_and(|read| cx.cache.is_reread_current(read, &snapshot.proof, key, found.as_ref()))
            {
                unproven.push(key.clone());
            }
            let in_mysql = RowCopy::new(def, found.map(|(_, row)| Rc::new((key.clone(), row))), job.sent, job.sent);
            let entries = queue.row(key).into_iter().flat_map(|row| &row.entries);
            let unapplied =
                entries.filter(|entry| snapshot.checkpoints.get(&entry.lane).is_none_or(|own| own.applied < entry.id));
            // What cannot be worked out has to wait for MySQL's verdict.
            let copy = unapplied.fold(in_mysql, |copy, entry| {
                copy.after(key, &entry.write).unwrap_or(RowCopy { is_partial: true, ..copy })
            });
            queue.set_copy(key, Some(copy));
        }
    }
    // These serve only the calls that were waiting before the read was sent.
    queue.note_changes(&unproven, cx.clock);
}

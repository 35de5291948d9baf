//! Sends the cache's batches of misses to MySQL, and answers the calls that wait for them.

use std::sync::Arc;
use std::time::Duration;

use super::call::FetchedRow;
use super::reads::{Overlay, Read};
use super::{Context, TURN, View, calls};
use crate::base::error::Result;
use crate::base::{Allowance, Tick};
use crate::cache::{Answer, Batch, Cache, Fetched, Ticket};
use crate::mysql::definitions::{self, Blueprint};
use crate::mysql::{Session, locks, results, rows};
use crate::ports::{CallId, Job, Link, Permission, Subject};
use crate::schema::{Definition, TableTag};

pub struct FetchBatch {
    pub batch: Batch,
    pub allowance: Allowance,
    blueprint: Arc<Blueprint>,
    most_result_bytes: usize,
}

impl Job for FetchBatch {
    type Output = Fetched;

    fn subject(&self) -> Subject {
        subject_of(&self.batch.def)
    }

    fn timeout(&self) -> Option<Duration> {
        self.batch.def.as_query()?.timeout
    }

    fn tables(&self) -> Vec<TableTag> {
        queried_tables(&self.batch.def).collect()
    }

    fn run(&self, session: &mut Session, link: &Link) -> Result<Fetched> {
        let Batch { def, keys, .. } = &self.batch;
        self.allowance.reset();
        if self.batch.wants_fresh {
            link.connector.confirm_if_demoted(session)?;
        }
        if self.batch.wants_recheck {
            match definitions::load(session, &self.blueprint, &def.name()) {
                Ok(current) if current == *def => {}
                Err(error) if error.is_outage() => return Err(error),
                _ => return Ok(Fetched::Outdated),
            }
        }
        // The proofs come first, since they hold only for what is read after them.
        let visible = link.watermark(session, self.batch.wants_watermark)?;
        match def {
            Definition::Table(table) => {
                let free = locks::free_keys(session, table, &self.batch.to_lock)?;
                let found = rows::fetch(session, link.connector.points(), table, keys, &self.allowance)?;
                Ok(found.map_or(Fetched::Outdated, |found| Fetched::Rows { found, visible, free }))
            }
            Definition::Query(query) => {
                let fetch = results::Fetch {
                    points: link.connector.points(),
                    query,
                    most_bytes: self.most_result_bytes,
                    wants_row_keys: self.batch.wants_row_keys,
                    allowance: &self.allowance,
                };
                Ok(fetch.run(session, keys)?.map_or(Fetched::Outdated, |found| Fetched::Rows {
                    found,
                    visible,
                    free: Vec::new(),
                }))
            }
        }
    }
}

fn subject_of(def: &Definition) -> Subject {
    Subject::of::<FetchBatch>(def.stem())
}

fn queried_tables(def: &Definition) -> impl Iterator<Item = TableTag> {
    def.as_query().into_iter().flat_map(|query| &query.dependencies).map(|own| TableTag::of(&own.table))
}

/// Queues the rows that a call lacks.
pub(super) fn want(cache: &mut Cache, read: &Read, call: CallId, deadline: Tick) {
    let request = read.request();
    for (index, key) in read.missing_keys() {
        cache.want(request.target.id, key.clone(), Ticket { call, index }, request.wants_fresh, deadline);
    }
}

pub fn start_batch(cx: &mut Context) -> bool {
    let (scheduler, rules, now) = (&*cx.scheduler, cx.rules(), cx.now());
    let is_admitted = |def: &Definition| scheduler.admits(subject_of(def), queried_tables(def), rules, now);
    let Some(batch) = cx.cache.next_batch(is_admitted) else { return false };
    let Ok(blueprint) = cx.tables.blueprint().cloned() else { return false };
    cx.submit(FetchBatch {
        batch,
        allowance: cx.allowance(),
        blueprint,
        most_result_bytes: cx.rules().max_result_bytes,
    });
    true
}

/// Stores what may be stored, and answers the batch's readers.
pub fn finish_batch(cx: &mut Context, overlay: &impl Overlay, batch: &Batch, fetched: Result<Fetched>) {
    let mut answers = Vec::with_capacity(batch.keys.len());
    cx.redis.expect_rows(batch.keys.len());
    let fetched = fetched.unwrap_or_else(Fetched::Failed);
    cx.cache.settle(cx.redis, batch, fetched, |ticket, found| answers.push((ticket, found)));
    for (ticket, found) in answers {
        if let Err(error) = answer(cx, overlay, ticket, found) {
            calls::fail(cx, ticket.call, error);
        }
    }
}

fn answer(cx: &mut Context, overlay: &impl Overlay, ticket: Ticket, found: Answer) -> Result<()> {
    let Some(call) = cx.calls.get_mut(ticket.call) else { return Ok(()) };
    let Some((read, _)) = call.read() else { return Ok(()) };
    let (request, Some(asked)) = (read.request(), read.missing_key(ticket.index)) else { return Ok(()) };
    let row = found?;
    if matches!(request.view, View::ForWrite) {
        let table = request.target.id;
        cx.calls.retry_with_row(ticket.call, |asked| FetchedRow { table, asked, row });
        return Ok(());
    }
    let reply = request.view.of(&request.target.def, asked, row.clone());
    if let Some((own, _)) = row.as_deref().filter(|row| row.0 != *asked) {
        let (asked, is_covered) = (asked.clone(), request.target.def.as_table().is_some_and(|def| overlay.covers(def)));
        // Now that its spelling is known, the read will find any queued writes, also those applied meanwhile.
        if (is_covered && call.take_second_try()) || overlay.has_writes_for(own) {
            cx.calls.retry([ticket.call]);
            return Ok(());
        }
        call.access().check(own, Permission::Read)?;
        if is_covered {
            overlay.check_spelling(cx, &asked, own)?;
        }
    }
    let Some((read, _)) = cx.calls.get_mut(ticket.call).and_then(|call| call.read()) else { return Ok(()) };
    if let Err(refusal) = read.fill(ticket.index, reply, cx.redis) {
        for (index, key) in read.missing_keys() {
            cx.cache.withdraw(read.request().target.id, key, Ticket { index, ..ticket });
        }
        return Err(refusal);
    }
    if let Some(reply) = read.take_reply() {
        cx.calls.finish(ticket.call, reply);
    }
    Ok(())
}

/// Makes sure that the main thread wakes for the next reload, which may be well before the next tick.
pub fn schedule_reloads(cx: &mut Context) {
    if let Some(due) = cx.cache.next_reload() {
        // One that is overdue is waiting for a connection, or for a write pause to end.
        cx.wake_at(due.max(cx.now().after(TURN * 2)).after(TURN));
    }
}

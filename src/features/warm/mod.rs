//! Warm-ups: loading a table range by range, while no miss is waiting.
//!
//! One range is read at a time, unless that is slow in coming: then other tables go on beside it.

mod mirrors;
mod progress;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use self::mirrors::{IncompleteMirrors, is_mirror, mirror_entry};
pub use self::progress::Pace;
use self::progress::{Stage, WarmUp};
use crate::base::error::{Code, Error, Result, shown};
use crate::base::{Allowance, Problem, Tick};
use crate::cache::{Coverage, RangeRead, Reason};
use crate::config::catalog::Entry;
use crate::mysql::Session;
use crate::mysql::ranges::{self, Range};
use crate::ports::{Finished, Job, Link, Reply, Subject};
use crate::schema::{Key, Mark, Name, Row, TableDef, TableId, TableName};
use crate::services::tables::{self, LOAD_PACE, Loaded};
use crate::services::{Context, Event, Feature, Fields, Urgency};

/// A range is stored in this many turns of the event loop, so that no client waits long behind it.
const TURNS_PER_RANGE: usize = 6;
/// A range that has been out for this long no longer keeps other tables waiting.
const SLOW_RANGE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Warming {
    warm_ups: IndexMap<TableName, WarmUp>,
    incomplete: IncompleteMirrors,
    /// The tables that have a range out, and since when.
    reading: Vec<(TableName, Tick)>,
    /// The range that is being stored, and perhaps the next one.
    unstored: VecDeque<Unstored>,
}

struct Unstored {
    read: RangeRead,
    rows: Vec<(Key, Row)>,
    stored: usize,
    visible: Mark,
    _allowance: Allowance,
}

pub struct ReadRange {
    pub def: Arc<TableDef>,
    pub condition: String,
    pub rows: usize,
    pub read: RangeRead,
    wants_total: bool,
    /// When the pass that sent it began.
    pass: Tick,
    sent: Tick,
    allowance: Allowance,
}

pub struct FoundRange {
    pub range: Range,
    pub total: Option<u64>,
    pub visible: Mark,
}

impl Job for ReadRange {
    /// `None` if the table no longer fits its definition.
    type Output = Option<FoundRange>;

    fn subject(&self) -> Subject {
        subject_of(&self.def)
    }

    fn run(&self, session: &mut Session, link: &Link) -> Result<Self::Output> {
        self.allowance.reset();
        let visible = link.watermark(session, self.read.wants_watermark)?;
        let points = link.connector.points();
        let Some(range) = ranges::read(session, points, &self.def, &self.condition, self.rows, &self.allowance)? else {
            return Ok(None);
        };
        let total = self.wants_total.then(|| ranges::count(session, &self.def)).transpose()?;
        Ok(Some(FoundRange { range, total, visible }))
    }
}

fn subject_of(def: &TableDef) -> Subject {
    Subject::of::<ReadRange>(&def.stem)
}

/// Whether the same read may well succeed later. A deadlock or a changed definition comes from DDL that ran beside it.
fn is_passing(error: &Error) -> bool {
    error.is_outage() || matches!(error.number, Some(1213 | 1412))
}

/// The state for STATUS.
fn describe(cx: &Context, name: &TableName, warm_up: &WarmUp) -> String {
    let coverage = tables::id_of(cx, name).and_then(|id| cx.cache.table(id)).map(|table| table.coverage());
    match (warm_up.stage(), coverage, warm_up.obstacle()) {
        (Stage::Done, ..) => "done".into(),
        (Stage::Stopped(why), ..) => format!("stopped: {why}"),
        (_, Some(Coverage::None(problem)), _) => format!("waiting for a feed: {problem}"),
        (_, None, None) => "waiting for the table".into(),
        (_, None, Some(obstacle)) => format!("waiting for the table: {obstacle}"),
        _ if warm_up.awaits_memory() => "waiting for memory".into(),
        (.., Some(obstacle)) => format!("waiting for MySQL: {obstacle}"),
        _ => "running".into(),
    }
}

impl Warming {
    /// Fails if the table has no feed.
    pub fn start(&mut self, cx: &Context, table: &Loaded, pace: Pace) -> Result<()> {
        if let Some(Coverage::None(problem)) = cx.cache.table(table.id).map(|table| table.coverage()) {
            let label = shown(&table.def.label);
            let refusal = format!("table {label} has no feed, so its rows would expire at once: {problem}");
            return Err(Code::Err.because(refusal));
        }
        self.begin(cx, &table.def.name, pace);
        cx.redis.wake();
        Ok(())
    }

    fn begin(&mut self, cx: &Context, name: &TableName, pace: Pace) {
        self.warm_ups.insert(cx.tables.stored_name(name.clone()), WarmUp::new(pace, None, cx.clock.event()));
    }

    /// For a table that should be in Redis whole, and may not be.
    fn fill(&mut self, cx: &Context, name: &TableName) {
        self.incomplete.add(cx, &cx.tables.stored_name(name.clone()));
        self.begin(cx, name, Pace::default());
    }

    /// A preload begins under the catalog's spelling, before it is known whether the server folds names.
    fn rename(&mut self, cx: &Context, name: &TableName) {
        self.warm_ups.swap_remove(name);
        self.incomplete.remove(name);
        self.fill(cx, name);
    }

    /// A mirror waits for its table, which DDL may have taken away only for a moment. Other warm-ups end.
    fn note_refusal(&mut self, cx: &Context, name: &TableName, error: &Error) {
        let name = &cx.tables.stored_name(name.clone());
        if !is_mirror(cx, name) {
            return self.stop(name, &error.message);
        }
        if !(self.incomplete.contains(name) && self.warm_ups.get(name).is_some_and(WarmUp::is_running)) {
            self.fill(cx, name);
        }
        if let Some(warm_up) = self.warm_ups.get_mut(name) {
            warm_up.retry_later(&error.message, cx.now());
        }
    }

    /// A flush is the operator's wish, so nothing is read again. A mirror that is meant to be a full copy shows as
    /// incomplete, and any other starts over with the rows that change from now on.
    fn note_flush(&mut self, cx: &Context, name: &TableName, why: &str) {
        let is_full_copy = mirror_entry(cx, name).is_some_and(|entry| entry.preload);
        let Some(warm_up) = self.warm_ups.get_mut(name) else { return };
        if is_full_copy {
            warm_up.undo(why);
            self.incomplete.add(cx, name);
        } else {
            warm_up.stop(why);
            self.incomplete.remove(name);
        }
    }

    pub fn stop(&mut self, name: &TableName, why: &str) {
        if let Some(warm_up) = self.warm_ups.get_mut(name) {
            warm_up.stop(why);
        }
    }

    fn preload(&mut self, cx: &Context, is_new: impl Fn(&TableName, &Entry) -> bool) {
        let Some(blueprint) = cx.tables.blueprint().ok().filter(|_| !cx.redis.is_replica()) else { return };
        for (name, _) in blueprint.tables.0.iter().filter(|(name, entry)| entry.preload && is_new(name, entry)) {
            self.fill(cx, name);
        }
    }

    fn running(&self) -> impl Iterator<Item = (&TableName, &WarmUp)> {
        self.warm_ups.iter().filter(|(_, warm_up)| warm_up.is_running())
    }

    fn may_start_range(&self, cx: &Context) -> bool {
        self.reading.iter().all(|(_, sent)| cx.clock.since(*sent) > SLOW_RANGE)
            && self.reading.len() < cx.rules().most_queries_at_once()
            && self.unstored.len() <= 1
            && !cx.cache.has_moving_misses()
    }

    /// The first warm-up that may read now, with its table.
    fn next_to_read(&self, cx: &Context) -> Option<(usize, Loaded)> {
        // It leaves most of the room for reloads to the rows that change.
        let most_reloads = cx.rules().memory.reloads() / 10;
        self.warm_ups.values().enumerate().find_map(|(index, warm_up)| {
            let id = warm_up.table().filter(|_| warm_up.may_read(cx.now()))?;
            let def = cx
                .cache
                .table(id)
                .filter(|table| table.queued() == 0 && table.reloading() < most_reloads)?
                .def()
                .as_table()?;
            let is_out = self.reading.iter().any(|(name, _)| *name == def.name);
            (!is_out && cx.may_send(subject_of(def))).then(|| (index, Loaded { id, def: def.clone() }))
        })
    }
}

impl Feature for Warming {
    fn hear(&mut self, cx: &mut Context, event: &Event) {
        match event {
            Event::Started => self.preload(cx, |_, _| true),
            Event::CatalogChanged(old) => {
                for name in self.incomplete.take_former(cx) {
                    self.stop(&name, "the table is no longer a mirror");
                }
                self.preload(cx, |name, new| {
                    !old.tables.get(name).is_some_and(|old| old.preload && old.policy == new.policy)
                });
            }
            Event::LoadsDue => {
                for (name, _) in self.running() {
                    if tables::id_of(cx, name).is_none() {
                        cx.tables.load(Name::Table(name.clone()), None, cx.clock.now().after(LOAD_PACE));
                    }
                }
            }
            Event::TableRefused(name, error) => self.note_refusal(cx, name, error),
            Event::TableFlushed(name) => self.note_flush(cx, name, "by FLUSH"),
            Event::AllFlushed | Event::RedisFlushed => {
                let cause = if matches!(event, Event::AllFlushed) { "by FLUSH" } else { "by a flush of Redis" };
                for name in self.warm_ups.keys().cloned().collect::<Vec<_>>() {
                    self.note_flush(cx, &name, cause);
                }
            }
            _ => {}
        }
    }

    /// Moves warm-ups on where that takes no query.
    fn catch_up(&mut self, cx: &mut Context) {
        for name in cx.cache.take_gapped_mirrors() {
            self.incomplete.add(cx, &name);
            match self.warm_ups.get_mut(&name).filter(|warm_up| warm_up.is_running()) {
                Some(running) => running.repeat(),
                None => self.begin(cx, &name, Pace::default()),
            }
        }
        let mut misnamed = Vec::new();
        for (name, warm_up) in self.warm_ups.iter_mut().filter(|(_, warm_up)| warm_up.is_running()) {
            let table = tables::id_of(cx, name).and_then(|id| Some((id, cx.cache.table(id)?)));
            if table.and_then(|(_, table)| table.def().as_table()).is_some_and(|def| def.name != *name) {
                misnamed.push(name.clone());
            }
            let table = table.filter(|(_, table)| table.coverage().is_watched());
            let is_all_stored = self.unstored.is_empty() && table.is_some_and(|(_, table)| table.reloading() == 0);
            warm_up.update(table.map(|(id, _)| id), is_all_stored, cx.clock.event());
            if !warm_up.is_running() {
                log::info!("warmed {} rows of {name}", warm_up.done());
            }
            if warm_up.is_whole() {
                self.incomplete.remove(name);
            }
        }
        misnamed.iter().for_each(|name| self.rename(cx, name));
    }

    fn start_job(&mut self, cx: &mut Context, urgency: Urgency) -> bool {
        if urgency != Urgency::Background || !self.may_start_range(cx) {
            return false;
        }
        let Some((index, Loaded { id, def })) = self.next_to_read(cx) else { return false };
        let warm_up = &mut self.warm_ups[index];
        if !cx.redis.takes_writes() || !warm_up.finds_memory(&def, cx.redis.memory_used(), cx.rules(), cx.now()) {
            return false;
        }
        let Stage::Reading(condition) = warm_up.stage().clone() else { return false };
        let Some(read) = cx.cache.begin_range(id) else { return false };
        let (rows, wants_total, pass) = (warm_up.rows_to_read(), warm_up.total().is_none(), warm_up.started());
        let (sent, allowance) = (cx.now(), cx.allowance());
        self.reading.push((def.name.clone(), sent));
        cx.submit(ReadRange { def, condition, rows, read, wants_total, pass, sent, allowance });
        // Tables take turns.
        self.warm_ups.move_index(index, self.warm_ups.len() - 1);
        true
    }

    fn finish_job(&mut self, cx: &mut Context, finished: &mut Finished) {
        let Some((job, outcome)) = finished.take::<ReadRange>() else { return };
        self.reading.retain(|(name, _)| *name != job.def.name);
        let mut warm_up =
            self.warm_ups.values_mut().find(|warm_up| warm_up.started() == job.pass && warm_up.is_running());
        if let Some(warm_up) = &mut warm_up {
            warm_up.note_read(job.rows, cx.clock.since(job.sent), job.allowance.usage(), cx.rules());
        }
        let mut unstored = Unstored {
            read: job.read,
            rows: Vec::new(),
            stored: 0,
            visible: Mark::default(),
            _allowance: job.allowance,
        };
        match (outcome, warm_up) {
            (Ok(None), _) => cx.cache.forget(job.read.table, Reason::Ddl),
            (_, None) => {}
            (Err(error), _) if error.is_unread() => {}
            (Err(error), Some(warm_up)) if is_passing(&error) || is_mirror(cx, &job.def.name) => {
                warm_up.retry_later(&error.message, cx.now())
            }
            (Err(error), Some(warm_up)) => warm_up.stop(&error.to_string()),
            (Ok(Some(found)), Some(warm_up)) => {
                warm_up.advance(&found.range, found.total, cx.now());
                (unstored.rows, unstored.visible) = (found.range.rows, found.visible);
            }
        }
        self.unstored.push_back(unstored);
    }

    /// Stores a part of a range.
    fn work(&mut self, cx: &mut Context) {
        let Some(range) = self.unstored.front_mut() else { return };
        let end = range.rows.len().min(range.stored + range.rows.len().div_ceil(TURNS_PER_RANGE));
        cx.redis.expect_rows(range.rows.len());
        cx.cache.settle_range(cx.redis, range.read, &range.rows[range.stored..end], range.visible);
        range.stored = end;
        if end == range.rows.len() {
            cx.cache.end_range(range.read);
            self.unstored.pop_front();
        }
        cx.redis.wake();
    }

    fn is_busy(&self) -> bool {
        self.running().any(|(_, warm_up)| warm_up.table().is_some() && !warm_up.awaits_memory())
    }

    fn degradation(&self, cx: &Context) -> Option<Problem> {
        self.incomplete.problem(|name| {
            let Some(warm_up) = self.warm_ups.get(name) else { return ("none".into(), "run MYCACHE.WARM for it") };
            let fix = if !warm_up.is_running() {
                "run MYCACHE.WARM for it, with no LIMIT"
            } else if warm_up.awaits_memory() {
                "raise maxmemory, or stop mirroring the table"
            } else if warm_up.obstacle().is_some() {
                "put that right, and it goes on by itself"
            } else {
                "wait for it"
            };
            (describe(cx, name, warm_up), fix)
        })
    }

    /// Sums up the warm-ups that are running, or else all of them.
    fn status(&self, cx: &Context, table: Option<TableId>) -> Fields {
        let all: Vec<_> = match table {
            None => self.warm_ups.iter().collect(),
            Some(id) => {
                tables::by_id(cx, id).and_then(|own| self.warm_ups.get_key_value(&own.def.name)).into_iter().collect()
            }
        };
        let incomplete = match table {
            None => self.incomplete.len(),
            Some(_) => all.iter().filter(|(name, _)| self.incomplete.contains(name)).count(),
        };
        let (running, ended): (Vec<_>, Vec<_>) = all.into_iter().partition(|(_, warm_up)| warm_up.is_running());
        let shown = if running.is_empty() { ended } else { running };
        let state = shown.last().map_or("none".into(), |(name, warm_up)| describe(cx, name, warm_up));
        let warm_ups = || shown.iter().map(|(_, warm_up)| warm_up);
        let total: Option<u64> = warm_ups().map(|warm_up| warm_up.total()).sum();
        let left: Option<Duration> = warm_ups().map(|warm_up| warm_up.time_left(cx.now())).sum();
        vec![
            ("warm_state", Reply::text(state)),
            ("warm_done", Reply::count(warm_ups().map(|warm_up| warm_up.done()).sum::<u64>())),
            ("warm_total", total.map_or(Reply::Nil, Reply::count)),
            ("warm_left_ms", left.map_or(Reply::Nil, |left| Reply::count(left.as_millis()))),
            ("mirrors_incomplete", Reply::count(incomplete)),
        ]
    }
}

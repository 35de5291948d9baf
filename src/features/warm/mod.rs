//! Warm-ups: loading a table range by range, one query at a time, while no miss is waiting.

mod progress;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

pub use self::progress::Pace;
use self::progress::{Stage, WarmUp};
use crate::base::Tick;
use crate::base::error::{Code, Result, shown};
use crate::cache::{Coverage, RangeRead, Reason};
use crate::config::catalog::Entry;
use crate::mysql::Session;
use crate::mysql::ranges::{self, Range};
use crate::ports::{Finished, Job, Link, Reply};
use crate::schema::{Key, Mark, Name, Row, TableDef, TableId, TableName};
use crate::services::tables::{self, LOAD_PACE, Loaded};
use crate::services::{Context, Event, Feature, Fields, Urgency};

/// A range is stored in this many turns of the event loop, so that no client waits long behind it.
const TURNS_PER_RANGE: usize = 6;
/// A warm-up waits while this many of its table's rows are to be read again.
const MOST_RELOADS: usize = 10_000;

#[derive(Default)]
pub struct Warming {
    warm_ups: IndexMap<TableName, WarmUp>,
    is_reading: bool,
    /// The range that is being stored, and perhaps the next one.
    unstored: VecDeque<Unstored>,
}

struct Unstored {
    read: RangeRead,
    rows: Vec<(Key, Row)>,
    stored: usize,
    visible: Mark,
}

pub struct ReadRange {
    pub def: Arc<TableDef>,
    pub condition: String,
    pub rows: usize,
    pub read: RangeRead,
    wants_total: bool,
    /// When the pass that sent it began.
    pass: Tick,
}

pub struct FoundRange {
    pub range: Range,
    pub total: Option<u64>,
    pub visible: Mark,
}

impl Job for ReadRange {
    /// `None` if the table no longer fits its definition.
    type Output = Option<FoundRange>;

    fn run(&self, session: &mut Session, link: &Link) -> Result<Self::Output> {
        let visible = link.watermark(session, self.read.wants_watermark)?;
        let Some(range) = ranges::read(session, link.connector.points(), &self.def, &self.condition, self.rows)? else {
            return Ok(None);
        };
        let total = self.wants_total.then(|| ranges::count(session, &self.def)).transpose()?;
        Ok(Some(FoundRange { range, total, visible }))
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

    pub fn stop(&mut self, name: &TableName, why: &str) {
        if let Some(warm_up) = self.warm_ups.get_mut(name) {
            warm_up.stop(why);
        }
    }

    fn preload(&mut self, cx: &Context, is_new: impl Fn(&TableName, &Entry) -> bool) {
        let Some(blueprint) = cx.tables.blueprint().ok().filter(|_| !cx.redis.is_replica()) else { return };
        for (name, _) in blueprint.tables.0.iter().filter(|(name, entry)| entry.preload && is_new(name, entry)) {
            self.begin(cx, name, Pace::default());
        }
    }

    fn running(&self) -> impl Iterator<Item = (&TableName, &WarmUp)> {
        self.warm_ups.iter().filter(|(_, warm_up)| warm_up.is_running())
    }

    /// The first warm-up that may read now, with its table and the most rows for one query.
    fn next_to_read(&self, cx: &Context) -> Option<(usize, Loaded, usize)> {
        self.warm_ups.values().enumerate().find_map(|(index, warm_up)| {
            let id = warm_up.table().filter(|_| warm_up.may_read(cx.now()))?;
            let table = cx.cache.table(id).filter(|table| table.reloading() < MOST_RELOADS)?;
            Some((index, Loaded { id, def: table.def().as_table()?.clone() }, table.batch_size()))
        })
    }
}

impl Feature for Warming {
    fn hear(&mut self, cx: &mut Context, event: &Event) {
        match event {
            Event::Started => self.preload(cx, |_, _| true),
            Event::CatalogChanged(old) => self.preload(cx, |name, new| {
                !old.tables.get(name).is_some_and(|old| old.preload && old.policy == new.policy)
            }),
            Event::LoadsDue => {
                for (name, _) in self.running() {
                    if tables::id_of(cx, name).is_none() {
                        cx.tables.load(Name::Table(name.clone()), None, cx.clock.now().after(LOAD_PACE));
                    }
                }
            }
            Event::TableRefused(name, error) => self.stop(name, &error.message),
            Event::TableFlushed(name) => self.stop(name, "by FLUSH"),
            Event::AllFlushed => self.warm_ups.values_mut().for_each(|own| own.stop("by FLUSH")),
            Event::RedisFlushed => self.warm_ups.values_mut().for_each(|own| own.stop("by a flush of Redis")),
            _ => {}
        }
    }

    /// Moves warm-ups on where that takes no query.
    fn catch_up(&mut self, cx: &mut Context) {
        for name in cx.cache.take_gapped_mirrors() {
            match self.warm_ups.get_mut(&name).filter(|warm_up| warm_up.is_running()) {
                Some(running) => running.repeat(),
                None => self.begin(cx, &name, Pace::default()),
            }
        }
        for (name, warm_up) in self.warm_ups.iter_mut().filter(|(_, warm_up)| warm_up.is_running()) {
            let table = tables::id_of(cx, name).and_then(|id| Some((id, cx.cache.table(id)?)));
            let table = table.filter(|(_, table)| table.coverage().is_watched());
            let is_all_stored = self.unstored.is_empty() && table.is_some_and(|(_, table)| table.reloading() == 0);
            warm_up.update(table.map(|(id, _)| id), is_all_stored, cx.clock.event());
            if !warm_up.is_running() {
                log::info!("warmed {} rows of {name}", warm_up.done());
            }
        }
    }

    fn start_job(&mut self, cx: &mut Context, urgency: Urgency) -> bool {
        if urgency != Urgency::Background || self.is_reading || self.unstored.len() > 1 || cx.cache.has_waiting_misses()
        {
            return false;
        }
        let Some((index, Loaded { id, def }, batch_size)) = self.next_to_read(cx) else { return false };
        let warm_up = &mut self.warm_ups[index];
        if !cx.redis.takes_writes() || !warm_up.finds_memory(&def, cx.redis.memory_used(), cx.now()) {
            return false;
        }
        let Stage::Reading(condition) = warm_up.stage().clone() else { return false };
        let Some(read) = cx.cache.begin_range(id) else { return false };
        let (rows, wants_total, pass) =
            (warm_up.rows_to_read(batch_size), warm_up.total().is_none(), warm_up.started());
        cx.submit(ReadRange { def, condition, rows, read, wants_total, pass });
        // Tables take turns.
        self.warm_ups.move_index(index, self.warm_ups.len() - 1);
        self.is_reading = true;
        true
    }

    fn finish_job(&mut self, cx: &mut Context, finished: &mut Finished) {
        let Some((job, outcome)) = finished.take::<ReadRange>() else { return };
        self.is_reading = false;
        let warm_up = self.warm_ups.values_mut().find(|warm_up| warm_up.started() == job.pass && warm_up.is_running());
        let mut unstored = Unstored { read: job.read, rows: Vec::new(), stored: 0, visible: Mark::default() };
        match (outcome, warm_up) {
            (Ok(None), _) => cx.cache.forget(job.read.table, Reason::Ddl),
            (_, None) => {}
            (Err(error), Some(warm_up)) if error.is_outage() => warm_up.pause(cx.now()),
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

    /// Sums up the warm-ups that are running, or else all of them.
    fn status(&self, cx: &Context, table: Option<TableId>) -> Fields {
        let all = self.warm_ups.iter().map(|(name, warm_up)| (tables::id_of(cx, name), warm_up));
        let (running, ended): (Vec<_>, Vec<_>) =
            all.filter(|(id, _)| table.is_none() || *id == table).partition(|(_, warm_up)| warm_up.is_running());
        let shown = if running.is_empty() { ended } else { running };
        let state = shown.last().map_or("none".into(), |(id, warm_up)| {
            match (warm_up.stage(), id.and_then(|id| cx.cache.table(id)).map(|table| table.coverage())) {
                (Stage::Done, _) => "done".into(),
                (Stage::Stopped(why), _) => format!("stopped: {why}"),
                (_, Some(Coverage::None(problem))) => format!("waiting for a feed: {problem}"),
                (_, None) => "waiting for the table".into(),
                _ if warm_up.awaits_memory() => "waiting for memory".into(),
                _ => "running".into(),
            }
        });
        let warm_ups = || shown.iter().map(|(_, warm_up)| warm_up);
        let total: Option<u64> = warm_ups().map(|warm_up| warm_up.total()).sum();
        let left: Option<Duration> = warm_ups().map(|warm_up| warm_up.time_left(cx.now())).sum();
        vec![
            ("warm_state", Reply::text(state)),
            ("warm_done", Reply::count(warm_ups().map(|warm_up| warm_up.done()).sum::<u64>())),
            ("warm_total", total.map_or(Reply::Nil, Reply::count)),
            ("warm_left_ms", left.map_or(Reply::Nil, |left| Reply::count(left.as_millis()))),
        ]
    }
}

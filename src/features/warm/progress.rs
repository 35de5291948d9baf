//! How far one table's warm-up has got, and when it may go on.

use std::time::Duration;

use crate::base::shares::WARMING_SHARE;
use crate::base::{Tick, Usage};
use crate::cache::BatchSize;
use crate::config::Rules;
use crate::mysql::ranges::{Range, WHOLE_TABLE};
use crate::schema::{OnChange, TableDef, TableId};

const RETRY_PACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub limit: Option<u64>,
    /// Rows per second.
    pub rate: Option<u64>,
}

#[derive(Clone, PartialEq)]
pub enum Stage {
    /// With the SQL condition for the rows that are left.
    Reading(String),
    /// Every range has been read, but some rows had changed meanwhile and are being read again.
    Finishing,
    Done,
    Stopped(String),
}

pub struct WarmUp {
    stage: Stage,
    done: u64,
    total: Option<u64>,
    awaits_memory: bool,
    /// Why the last attempt to load or read the table failed, if it did.
    obstacle: Option<String>,
    size: BatchSize,
    last_range_bytes: usize,
    pace: Pace,
    /// The definition being read. A new one starts the pass again.
    table: Option<TableId>,
    /// Tells this pass's results from those of one that it replaced.
    started: Tick,
    not_before: Tick,
    /// Whether another pass must follow this one.
    repeats: bool,
}

impl WarmUp {
    pub fn new(pace: Pace, table: Option<TableId>, now: Tick) -> Self {
        Self {
            stage: Stage::Reading(WHOLE_TABLE.into()),
            done: 0,
            total: None,
            awaits_memory: false,
            obstacle: None,
            size: BatchSize::default(),
            last_range_bytes: 0,
            pace,
            table,
            started: now,
            not_before: now,
            repeats: false,
        }
    }

    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    pub fn done(&self) -> u64 {
        self.done
    }

    pub fn total(&self) -> Option<u64> {
        self.total
    }

    pub fn awaits_memory(&self) -> bool {
        self.awaits_memory
    }

    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    /// Whether it has read the table to its end.
    pub fn is_whole(&self) -> bool {
        self.stage == Stage::Done && self.pace.limit.is_none_or(|limit| self.done < limit)
    }

    pub fn table(&self) -> Option<TableId> {
        self.table
    }

    pub fn started(&self) -> Tick {
        self.started
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Reading(_) | Stage::Finishing)
    }

    pub fn may_read(&self, now: Tick) -> bool {
        matches!(self.stage, Stage::Reading(_)) && self.not_before <= now
    }

    pub fn stop(&mut self, why: &str) {
        if self.is_running() {
            self.stage = Stage::Stopped(why.into());
        }
    }

    /// Ends it even if it was done, because its rows are gone.
    pub fn undo(&mut self, why: &str) {
        self.stage = Stage::Stopped(why.into());
    }

    pub fn retry_later(&mut self, obstacle: &str, now: Tick) {
        self.obstacle = Some(obstacle.into());
        self.pause(now);
    }

    fn pause(&mut self, now: Tick) {
        self.not_before = now.after(RETRY_PACE);
    }

    /// The rows that have been read so far may have been dropped, so the whole table has to be read.
    pub fn repeat(&mut self) {
        self.repeats |= self.table.is_some();
        self.pace.limit = None;
    }

    /// `table` is the definition that is loaded now, if it has a feed.
    pub fn update(&mut self, table: Option<TableId>, is_all_stored: bool, now: Tick) {
        if table != self.table {
            *self = Self::new(self.pace, table, now);
        } else if self.stage == Stage::Finishing && self.repeats {
            // It rests for as long as the pass took, so that a table that keeps being dropped is not read non-stop.
            let not_before = now.after(now.since(self.started));
            *self = Self { not_before, ..Self::new(self.pace, table, now) };
        } else if self.stage == Stage::Finishing && is_all_stored {
            self.stage = Stage::Done;
        }
    }

    /// Without room it stops, unless it is a mirror's, which has to become whole and so waits.
    pub fn finds_memory(&mut self, def: &TableDef, memory_used: f32, rules: &Rules, now: Tick) -> bool {
        // The next range is in memory twice while it is stored.
        let needed = rules.memory.share_of(2 * self.last_range_bytes.min(rules.max_row_bytes));
        self.awaits_memory = memory_used + needed >= WARMING_SHARE;
        if self.awaits_memory && def.policy.on_change == OnChange::Mirror {
            self.pause(now);
        } else if self.awaits_memory {
            log::warn!("stopped warming {}: Redis is near maxmemory", def.label);
            self.stop("Redis is near maxmemory");
        }
        !self.awaits_memory
    }

    /// Estimated from the speed so far.
    pub fn time_left(&self, now: Tick) -> Option<Duration> {
        if !self.is_running() {
            return Some(Duration::ZERO);
        }
        let left = self.total?.saturating_sub(self.done) as f64;
        let at_rate = self.pace.rate.map_or(0.0, |rate| left / rate as f64);
        let measured = now.since(self.started).as_secs_f64() * left / self.done as f64;
        (self.done > 0).then(|| Duration::from_secs_f64(measured.max(at_rate)))
    }

    pub fn rows_to_read(&self) -> usize {
        let by_rate = self.pace.rate.map(|rate| rate.div_ceil(10));
        let by_limit = self.pace.limit.map(|limit| limit - self.done);
        by_rate.into_iter().chain(by_limit).fold(self.size.rows(), |rows, most| rows.min(most as usize))
    }

    /// A read of `asked` rows has ended, in whatever way.
    pub fn note_read(&mut self, asked: usize, took: Duration, usage: Usage, rules: &Rules) {
        self.size.note_read(asked, took, usage, rules);
        self.last_range_bytes = usage.bytes;
    }

    /// Takes the next range, and the table's size if that was asked for.
    pub fn advance(&mut self, range: &Range, total: Option<u64>, now: Tick) {
        self.obstacle = None;
        self.done += range.rows.len() as u64;
        self.total = total.or(self.total).map(|total| total.min(self.pace.limit.unwrap_or(u64::MAX)).max(self.done));
        if let Some(rate) = self.pace.rate {
            // A delay earns no burst.
            let earliest = self.not_before.after(Duration::from_secs_f64(range.rows.len() as f64 / rate as f64));
            self.not_before = earliest.max(now);
        }
        self.stage = match (&range.rest, &self.stage) {
            (Some(rest), Stage::Reading(asked)) if rest == asked => {
                Stage::Stopped("the key's order cannot be followed".into())
            }
            (Some(rest), _) if self.pace.limit.is_none_or(|limit| self.done < limit) => Stage::Reading(rest.clone()),
            _ => {
                self.total = Some(self.done);
                Stage::Finishing
            }
        };
    }
}

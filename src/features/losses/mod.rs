//! Notices when broad evictions keep the hit rate down, and says what would help.

use std::collections::VecDeque;
use std::time::Duration;

use crate::base::{Problem, Tick};
use crate::cache::{Count, Reason, Stats};
use crate::services::{Context, Feature};

const SAMPLE_PACE: Duration = Duration::from_secs(5);
/// Together about a minute.
const SAMPLES: usize = 12;
/// Fewer broad evictions than this are an event, such as a migration, and no pattern.
const LEAST_EVICTIONS: u64 = 10;
const LEAST_MISSES: u64 = 50;
const GOOD_HIT_RATE: f64 = 0.9;

#[derive(Default)]
pub struct Losses {
    /// The cache's totals, oldest first.
    samples: VecDeque<(Tick, Stats)>,
}

/// `None` where the user has asked for the eviction, or another problem is reported already.
fn fix(reason: Reason) -> Option<&'static str> {
    Some(match reason {
        Reason::Statement => {
            "set binlog_format = ROW and reconnect the application, or make the grants that DOCTOR names"
        }
        Reason::Cascade => "grant SELECT on the parent tables, and set binlog_format = ROW and binlog_row_image = FULL",
        Reason::Undecodable => "set binlog_row_image = FULL, and rebuild tables that have old time formats",
        Reason::Ddl => "run DDL and GRANT less often, or leave that table out of mycache.tables",
        Reason::Hook | Reason::LostNotice => "follow the binlog, or raise bulk_rows and timeout_ms for the plug-in",
        Reason::Spelling => "give INVALIDATE each id as its row spells it",
        Reason::Invalidate => "stop calling INVALIDATE, which the binlog makes needless",
        Reason::Overflow => "limit the query's rows by a parameter, or give it max_stale_ms",
        Reason::Xa | Reason::UnknownEvent | Reason::Write => "see the reason in docs/freshness.md",
        _ => return None,
    })
}

impl Feature for Losses {
    fn tick(&mut self, cx: &mut Context) {
        if self.samples.back().is_none_or(|(taken, _)| cx.clock.since(*taken) >= SAMPLE_PACE) {
            self.samples.push_back((cx.now(), cx.cache.total_stats()));
            self.samples.drain(..self.samples.len().saturating_sub(SAMPLES));
        }
    }

    fn degradation(&self, cx: &Context) -> Option<Problem> {
        let recent = cx.cache.total_stats().since(&self.samples.front()?.1);
        let (hits, misses) = (recent.get(Count::Hits), recent.get(Count::Misses));
        let (reason, lost) =
            recent.entries_lost.iter().filter(|(reason, _)| fix(*reason).is_some()).max_by_key(|own| own.1)?;
        let hit_rate = hits as f64 / (hits + misses).max(1) as f64;
        let is_pattern = recent.broad_evictions.get(reason) >= LEAST_EVICTIONS;
        if !is_pattern || misses < LEAST_MISSES || hit_rate >= GOOD_HIT_RATE || lost < misses / 4 {
            return None;
        }
        let worst = cx.cache.tables().max_by_key(|(_, table)| table.stats().entries_lost.get(reason));
        let place = worst.map_or(String::new(), |(_, table)| format!(", most of all in {}", table.def().label()));
        let (name, percent): (&str, _) = (reason.into(), hit_rate * 100.0);
        let what = format!(
            "broad evictions keep the hit rate at {percent:.0}%: the reason '{name}' has lately cost {lost} entries{place}"
        );
        Some(Problem::new(what, fix(reason)?))
    }

    fn problems(&self, cx: &Context) -> Vec<Problem> {
        self.degradation(cx).into_iter().collect()
    }
}

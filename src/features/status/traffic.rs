//! The lines of STATUS that count reads, evictions and queries.

use crate::base::Tick;
use crate::cache::{ByReason, Count, Stats, Table, Timings};
use crate::ports::Reply;
use crate::services::{Context, Fields};

pub enum Figure<'a> {
    Count(u64),
    Share(Share),
    ByReason(&'a ByReason),
}

/// In ten thousandths.
pub struct Share(u32);

impl Share {
    fn of(part: u64, whole: u64) -> Self {
        Self((part as f64 / whole.max(1) as f64 * 10_000.0 + 0.5) as u32)
    }

    /// Such as `0.9985`. This is several times as quick as formatting a float.
    pub fn digits(&self) -> [char; 6] {
        let digit = |unit: u32| char::from(b'0' + (self.0 / unit % 10) as u8);
        [digit(10_000), '.', digit(1000), digit(100), digit(10), digit(1)]
    }
}

pub fn of_all(cx: &Context) -> Fields {
    fields(&cx.cache.total_stats(), cx.cache.timings(), cx.now())
}

pub fn of_one(cx: &Context, table: &Table) -> Fields {
    fields(table.stats(), table.timings(), cx.now())
}

pub fn each_figure(stats: &Stats, timings: &Timings, now: Tick, mut visit: impl FnMut(&'static str, Figure)) {
    let (hits, misses) = (stats.get(Count::Hits), stats.get(Count::Misses));
    visit("hit_rate", Figure::Share(Share::of(hits, hits + misses)));
    stats.all().for_each(|(name, count)| visit(name, Figure::Count(count)));
    visit("tables_dropped", Figure::Count(stats.broad_evictions.iter().map(|(_, count)| count).sum()));
    visit("broad_evictions", Figure::ByReason(&stats.broad_evictions));
    visit("entries_lost", Figure::ByReason(&stats.entries_lost));
    for (names, values) in [
        (["mysql_us_p50", "mysql_us_p99", "mysql_us_max"], &timings.latency),
        (["batch_size_p50", "batch_size_p99", "batch_size_max"], &timings.batch_sizes),
    ] {
        names.into_iter().zip(values.summary(now)).for_each(|(name, value)| visit(name, Figure::Count(value)));
    }
}

fn fields(stats: &Stats, timings: &Timings, now: Tick) -> Fields {
    let reply = |figure: Figure| match figure {
        Figure::Count(count) => Reply::count(count),
        Figure::Share(share) => Reply::text(String::from_iter(share.digits())),
        Figure::ByReason(counts) => {
            Reply::Map(counts.iter().map(|(reason, count)| (reason.into(), Reply::count(count))).collect())
        }
    };
    let mut fields = Vec::new();
    each_figure(stats, timings, now, |name, figure| fields.push((name, reply(figure))));
    fields
}

//! STATUS, and the same figures for `INFO mycache`.

use std::time::Duration;

use crate::cache::{Count, Coverage, Stats, Table, Tick};
use crate::engine::{Call, Engine, Halt};
use crate::error::{Code, Error};
use crate::reply::Reply;
use crate::settings::FeedMode;

type Fields = Vec<(&'static str, Reply)>;

pub fn status(engine: &mut Engine, call: &Call) -> Result<Reply, Halt> {
    match call.arguments.len() {
        1 => Ok(Reply::Map(overview(engine))),
        2 => engine.on_table(call, |engine, id, _| {
            Ok(Reply::Map(of_table(engine, engine.cache.table(id).ok_or_else(Error::internal)?)))
        }),
        _ => Err(Code::Err.because("wrong number of arguments for 'mycache.status' command").into()),
    }
}

pub fn overview(engine: &Engine) -> Fields {
    let (cache, location) = (&engine.cache, engine.location());
    let has_hooks =
        cache.rules.feed == FeedMode::Hooks || cache.tables().any(|(_, table)| table.coverage == Coverage::Hooks);
    let coverage = match Coverage::overall(cache.rules.feed, &cache.binlog) {
        Coverage::None(_) if has_hooks => Coverage::Hooks,
        overall => overall,
    };
    let has_unwatched = cache.tables().any(|(_, table)| !table.coverage.is_watched());
    let is_interrupted = coverage == Coverage::Binlog && engine.health.feed_error.is_some();
    let hooked = cache.tables().filter(|(_, table)| table.coverage == Coverage::Hooks);
    let current = if coverage == Coverage::Hooks {
        hooked.map(|(_, table)| table.hooks_current).min()
    } else {
        Some(cache.binlog_current)
    };
    let lag = current.and_then(|current| lag(engine, current));
    let is_behind = is_interrupted || lag.is_some_and(|lag| lag >= cache.rules.max_stale);
    let health = match engine.health.is_up {
        _ if location.is_none() => "unconfigured",
        None => "starting",
        Some(false) => "down",
        Some(true) if is_behind || has_unwatched || !coverage.is_watched() => "degraded",
        Some(true) => "ok",
    };
    let last_error = engine.health.last_error.as_ref().map(Error::to_string);
    let last_error = last_error.or_else(|| location.is_none().then(|| "mycache.url is not set".into()));
    let mut fields = vec![
        ("health", Reply::text(health)),
        ("version", Reply::text(env!("CARGO_PKG_VERSION"))),
        ("mysql", location.map_or(Reply::Nil, Reply::text)),
        ("feed", Reply::text(cache.rules.feed.to_string())),
    ];
    fields.extend(of_coverage(engine, &coverage, lag));
    fields.extend([
        ("tables", Reply::count(cache.tables().count())),
        ("jobs", Reply::count(engine.jobs())),
        ("waiting_calls", Reply::count(engine.waiting_calls())),
        ("queued_ids", Reply::count(cache.tables().map(|(_, table)| table.queued()).sum::<usize>())),
        ("remembered_absences", Reply::count(cache.absences())),
        ("lost_notices", Reply::count(engine.plugins.lost_notices)),
        ("sweeping", Reply::count(engine.is_sweeping())),
    ]);
    fields.extend(of_stats(&cache.total_stats()));
    fields.push(("last_error", last_error.map_or(Reply::Nil, Reply::text)));
    fields
}

fn of_table(engine: &Engine, table: &Table) -> Fields {
    let mut fields = vec![
        ("table", Reply::text(&table.def.label)),
        ("key", Reply::Array(table.def.key_names().into_iter().map(Reply::text).collect())),
        ("columns", Reply::count(table.def.columns.len())),
    ];
    let current = if table.coverage == Coverage::Hooks { table.hooks_current } else { engine.cache.binlog_current };
    fields.extend(of_coverage(engine, &table.coverage, lag(engine, current)));
    fields.push(("queued_ids", Reply::count(table.queued())));
    fields.extend(of_stats(&table.stats));
    fields
}

fn of_coverage(engine: &Engine, coverage: &Coverage, lag: Option<Duration>) -> Fields {
    let cache = &engine.cache;
    let lifetime = coverage.lifetime(&cache.rules).map_or(0, |lifetime| lifetime.as_millis());
    let lag =
        lag.filter(|_| matches!(coverage, Coverage::Binlog | Coverage::Hooks)).map(|lag| Reply::count(lag.as_millis()));
    vec![
        ("mode", Reply::text(coverage.name())),
        ("reason", if let Coverage::None(reason) = coverage { Reply::text(reason) } else { Reply::Nil }),
        ("lifetime_ms", Reply::count(lifetime)),
        ("lag_ms", lag.unwrap_or(Reply::Nil)),
    ]
}

/// How long ago the cache was last proven current.
fn lag(engine: &Engine, current: Tick) -> Option<Duration> {
    (current != Tick::default()).then(|| engine.cache.now().since(current))
}

fn of_stats(stats: &Stats) -> Fields {
    let (hits, misses) = (stats.get(Count::Hits), stats.get(Count::Misses));
    let mut fields = vec![("hit_rate", Reply::text(format!("{:.4}", hits as f64 / (hits + misses).max(1) as f64)))];
    fields.extend(stats.all().map(|(name, count)| (name, Reply::count(count))));
    let by_reason = stats.broad_evictions.iter().map(|(reason, &count)| (reason.into(), Reply::count(count)));
    fields.push(("broad_evictions", Reply::Map(by_reason.collect())));
    fields
}

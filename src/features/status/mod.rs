//! STATUS and `INFO mycache`. Other features add their own lines.

mod info;
mod traffic;

use std::time::Duration;

use strum::IntoEnumIterator;

pub use self::info::info;
use crate::base::error::Code;
use crate::base::{Problem, Tick};
use crate::cache::{Coverage, Table};
use crate::ports::{Purpose, Reply};
use crate::schema::{Definition, FeedMode, OnChange, TableId};
use crate::services::{Context, Feature, Fields, Role, scheduler, tables};

pub fn of_all(cx: &Context, features: &[&dyn Feature]) -> Fields {
    overview(cx, features, Some(of_all_queries(cx)))
}

/// INFO has no place for the list of `queries`.
fn overview(cx: &Context, features: &[&dyn Feature], queries: Option<Reply>) -> Fields {
    let (location, (coverage, lag)) = (cx.scheduler.location(), overall_coverage(cx));
    let (mut tables, mut loaded_queries, mut indexed_results) = (0, 0, 0);
    for (_, table) in cx.cache.tables() {
        *if table.def().as_table().is_some() { &mut tables } else { &mut loaded_queries } += 1;
        indexed_results += table.indexed_results();
    }
    let sum = |count: fn(&Table) -> usize| Reply::count(cx.cache.active_tables().map(count).sum::<usize>());
    let problem =
        degradation(cx, &coverage, lag).or_else(|| features.iter().find_map(|feature| feature.degradation(cx)));
    let health = match cx.health.is_up() {
        _ if location.is_none() => "unconfigured",
        None => "starting",
        Some(false) => "down",
        Some(true) if problem.is_some() => "degraded",
        Some(true) => "ok",
    };
    let last_error = cx.health.concern().map(ToString::to_string).or(cx.health.last_error().map(ToString::to_string));
    let last_error = last_error.or_else(|| location.is_none().then(|| "mycache.url is not set".into()));
    let mut fields = vec![
        ("health", Reply::text(health)),
        (
            "health_reason",
            problem.filter(|_| health == "degraded").map_or(Reply::Nil, |own| Reply::text(own.to_string())),
        ),
        ("version", Reply::text(env!("CARGO_PKG_VERSION"))),
        ("mysql", location.map_or(Reply::Nil, Reply::text)),
        ("mysql_server", cx.scheduler.server_name().map_or(Reply::Nil, Reply::text)),
        ("mysql_database", cx.settings.access.address.as_ref().map_or(Reply::Nil, |own| Reply::text(&own.database))),
        ("sql", Reply::count(cx.rules().allows_sql)),
        ("feed", Reply::text(cx.rules().feed.to_string())),
    ];
    fields.extend(of_coverage(cx, &coverage, None, lag));
    fields.extend([
        ("tables", Reply::count(tables)),
        ("cached_queries", queries.unwrap_or(Reply::Nil)),
        ("loaded_queries", Reply::count(loaded_queries)),
        ("queries_failing", Reply::count(cx.tables.required().failing().len())),
        ("indexed_results", Reply::count(indexed_results)),
        ("jobs", Reply::count(cx.scheduler.running())),
        ("pool_starved", Reply::count(scheduler::starving(cx).is_some())),
        ("waiting_calls", Reply::count(cx.calls.len())),
        ("queued_ids", sum(Table::queued)),
        ("remembered_absences", Reply::count(cx.cache.absences())),
        ("reloading", sum(Table::reloading)),
    ]);
    fields.extend(features.iter().flat_map(|feature| feature.status(cx, None)));
    fields.extend(traffic::of_all(cx));
    let errors = Code::iter().map(|code| (code.into(), Reply::count(cx.calls.errors(code))));
    fields
        .extend([("errors", Reply::Map(errors.collect())), ("last_error", last_error.map_or(Reply::Nil, Reply::text))]);
    fields
}

/// The feed that most tables can count on, and how far it is behind.
fn overall_coverage(cx: &Context) -> (Coverage, Option<Duration>) {
    let hooked = || cx.cache.tables().filter(|(_, table)| *table.coverage() == Coverage::Hooks);
    match Coverage::overall(cx.rules().feed, cx.cache.binlog()) {
        Coverage::None(_) if cx.rules().feed == FeedMode::Hooks || hooked().next().is_some() => {
            (Coverage::Hooks, hooked().map(|(_, table)| table.hooks_current()).min().and_then(|oldest| lag(cx, oldest)))
        }
        overall => (overall, lag(cx, cx.cache.binlog_current())),
    }
}

fn degradation(cx: &Context, coverage: &Coverage, lag: Option<Duration>) -> Option<Problem> {
    let of_tables = cx.cache.tables().map(|(_, table)| table.coverage());
    let no_feed =
        [coverage].into_iter().chain(of_tables).filter(|_| cx.role != Role::Replica).find_map(|own| match own {
            Coverage::None(problem) => Some(problem.clone()),
            _ => None,
        });
    let interrupted = cx.health.feed_error().filter(|_| *coverage == Coverage::Binlog).map(|error| {
        Problem::new(format!("the binlog connection is down: {}", error.message), "check the network and MySQL's log")
    });
    let behind = lag.filter(|lag| *lag >= cx.rules().max_stale).map(|lag| {
        Problem::new(format!("the feed is {} ms behind", lag.as_millis()), "wait for it, or raise mycache.max-stale-ms")
    });
    no_feed
        .or(interrupted)
        .or(behind)
        .or(cx.health.concern().cloned())
        .or_else(|| scheduler::starving(cx))
        .or_else(|| cx.redis.missing_command(Purpose::Hits))
        .or_else(|| cx.tables.required().problem())
}

/// Of one table or query.
pub fn of_one(cx: &Context, features: &[&dyn Feature], id: TableId) -> Fields {
    let Some(table) = cx.cache.table(id) else { return Vec::new() };
    let (def, coverage) = (table.def(), table.coverage());
    let current = if *coverage == Coverage::Hooks { table.hooks_current() } else { cx.cache.binlog_current() };
    let of_feed = of_coverage(cx, coverage, def.ttl(), lag(cx, current));
    let mut fields = match def {
        Definition::Query(def) => {
            let head = vec![("query", Reply::text(&def.name)), ("invalidation", Reply::text(table.invalidation()))];
            [head, of_feed, vec![("indexed_results", Reply::count(table.indexed_results()))]].concat()
        }
        Definition::Table(def) => {
            let head = vec![
                ("table", Reply::text(&def.label)),
                ("key", Reply::Array(def.key_names().into_iter().map(Reply::text).collect())),
                ("columns", Reply::count(def.columns.len())),
            ];
            let on_change = match def.policy.on_change {
                OnChange::Mirror if !table.is_mirror() => "mirror refused: no feed".into(),
                on_change => on_change.to_string(),
            };
            let policy = vec![
                ("on_change", Reply::text(on_change)),
                ("bypassed", Reply::count(table.is_bypassed())),
                ("write", Reply::text(def.policy.write.to_string())),
                ("queued_ids", Reply::count(table.queued())),
                ("reloading", Reply::count(table.reloading())),
            ];
            [head, of_feed, policy, features.iter().flat_map(|feature| feature.status(cx, Some(id))).collect()].concat()
        }
    };
    fields.extend(traffic::of_one(cx, table));
    fields
}

/// A line for each query in the catalog.
fn of_all_queries(cx: &Context) -> Reply {
    let names = cx.tables.blueprint().into_iter().flat_map(|blueprint| blueprint.queries.keys());
    let lines = names.map(|label| {
        let loaded = tables::id_of_query(cx, label.as_bytes()).and_then(|id| cx.cache.table(id));
        let failure = || cx.tables.required().failing().get(label).map(|error| &*error.message);
        let state = loaded.map_or_else(|| failure().unwrap_or("not loaded yet").into(), Table::invalidation);
        Reply::text([label, ": ", &state].concat())
    });
    Reply::Array(lines.collect())
}

fn of_coverage(cx: &Context, coverage: &Coverage, own_ttl: Option<Duration>, lag: Option<Duration>) -> Fields {
    let is_replica = cx.role == Role::Replica;
    let lifetime = cx.rules().lifetime(own_ttl, coverage.is_watched()).map_or(0, |lifetime| lifetime.as_millis());
    let lag = lag.filter(|_| is_replica || matches!(coverage, Coverage::Binlog | Coverage::Hooks));
    vec![
        ("mode", Reply::text(if is_replica { "replica" } else { coverage.name() })),
        ("reason", if let Coverage::None(problem) = coverage { Reply::text(problem.to_string()) } else { Reply::Nil }),
        ("lifetime_ms", Reply::count(lifetime)),
        ("lag_ms", lag.map_or(Reply::Nil, |lag| Reply::count(lag.as_millis()))),
    ]
}

/// How long ago the cache was last proven current.
fn lag(cx: &Context, current: Tick) -> Option<Duration> {
    (current != Tick::default()).then(|| cx.clock.since(current))
}

//! Sends the loads of definitions to MySQL, and takes what they find.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use super::loads::Load;
use super::{STEP, id_of, id_of_query};
use crate::base::Tick;
use crate::base::error::{Code, Error, Result};
use crate::cache::Reason;
use crate::mysql::Session;
use crate::mysql::definitions::{self, Blueprint};
use crate::ports::{CallId, Job, Link, Reply, Subject};
use crate::schema::{Definition, Mark, Name, OnChange, TableId};
use crate::services::{Context, Event, TURN};

/// How often the tables that must stay loaded are asked for.
pub const LOAD_PACE: Duration = Duration::from_secs(1);
/// At that pace `recheck_queries` looks at this many queries, and has up to this many loaded again.
const MOST_LOOKED_AT: usize = 1000;
const MOST_RECHECKED: usize = 20;
/// Where no binlog reports DDL, a query is loaded again once its definition is this old.
const RECHECK_AGE: Duration = Duration::from_secs(5);

pub struct LoadDefinition {
    pub name: Name,
    pub blueprint: Arc<Blueprint>,
    asked: Tick,
}

impl Job for LoadDefinition {
    /// Also whether the server ignores letter case in table names.
    type Output = (Definition, bool);

    fn subject(&self) -> Subject {
        Subject::of::<Self>(&self.name)
    }

    fn run(&self, session: &mut Session, _: &Link) -> Result<Self::Output> {
        Ok((definitions::load(session, &self.blueprint, &self.name)?, session.folds_names))
    }
}

pub fn start_load(cx: &mut Context) -> bool {
    let (now, most) = (cx.now(), cx.rules().most_queries_at_once());
    if cx.feed.is_connecting(now) || cx.tables.blueprint.is_none() {
        return false;
    }
    let next = cx.tables.loads.start_next(now, most).or_else(|| start_required(cx, now, most));
    let Some((name, blueprint)) = next.and_then(|name| Some((name, cx.tables.blueprint.clone()?))) else {
        return false;
    };
    cx.submit(LoadDefinition { name, blueprint, asked: cx.clock.event() });
    true
}

fn start_required(cx: &mut Context, now: Tick, most_running: usize) -> Option<Name> {
    if cx.tables.loads.running() >= most_running {
        return None;
    }
    for _ in 0..STEP {
        let name = cx.tables.required.next_due(now)?;
        if is_missing(cx, &name) && !cx.tables.loads.is_running(&name) {
            cx.tables.loads.start(name.clone(), now);
            return Some(name);
        }
    }
    cx.redis.wake();
    None
}

/// Whether it is one of the catalog's queries or mirrors, and is not loaded.
fn is_missing(cx: &Context, name: &Name) -> bool {
    let Ok(blueprint) = cx.tables.blueprint() else { return false };
    match name {
        Name::Query(name) => id_of_query(cx, name.as_bytes()).is_none() && blueprint.queries.contains_key(name),
        Name::Table(name) => {
            let is_mirror = blueprint.tables.get(name).is_some_and(|entry| entry.policy.on_change == OnChange::Mirror);
            is_mirror && !cx.redis.is_replica() && id_of(cx, name).is_none()
        }
        _ => false,
    }
}

/// About how many of the catalog's queries and mirrors have yet to be loaded, or to fail.
pub fn required_left(cx: &Context) -> usize {
    match cx.tables.required.due() {
        0 => cx.tables.loads.names().filter(|name| is_missing(cx, name)).count(),
        due => due + cx.tables.loads.running(),
    }
}

/// If the table is new to the cache, returns it with the calls that wait for it. Those are the caller's to retry.
pub fn finish_load(
    cx: &mut Context,
    LoadDefinition { name, asked, .. }: LoadDefinition,
    outcome: Result<(Definition, bool)>,
) -> Option<(TableId, Vec<CallId>)> {
    let Load { mut calls, overtaken_by, .. } = cx.tables.loads.end(&name)?;
    let is_overtaken = overtaken_by.iter().any(|concerns| match &outcome {
        Ok((def, _)) => def.is_outdated_by(&**concerns),
        Err(error) => is_refusal(error) && concerns(name.as_origin()),
    });
    if is_overtaken {
        load_again(cx, name);
        cx.calls.retry(calls);
        return None;
    }
    let (def, folds_names) = match outcome {
        Ok(loaded) => loaded,
        Err(error) => {
            // Nobody knows what a refused query reads, so any DDL may have mended it.
            if !overtaken_by.is_empty() {
                cx.tables.required.note_ddl();
            }
            fail_load(cx, name, asked, &error, calls);
            return None;
        }
    };
    cx.tables.folds_names = folds_names;
    calls.extend(cx.tables.loads.cancel(&name));
    if let Some(id) = cx.cache.owner_of(def.stem()) {
        if cx.cache.table(id).is_some_and(|known| *known.def() == def) {
            cx.cache.confirm(id, asked);
            cx.calls.retry(calls);
            return None;
        }
        cx.cache.forget(id, Reason::Ddl);
    }
    Some((adopt(cx, def, asked), calls))
}

/// Starts serving a definition that is not loaded. No DDL that concerns it may have been reported since it was `asked` for.
pub fn adopt(cx: &mut Context, def: Definition, asked: Tick) -> TableId {
    cx.tables.required.note_loaded(&def.name());
    let is_followed = cx.cache.follows(&def);
    let watch = |id| if is_followed { cx.feed.watch(id, &def) } else { Mark::default() };
    let id = cx.cache.adopt(def.clone(), asked, watch);
    if def.shape().is_some() {
        cx.emit(Event::ShapeLoaded(id));
    }
    id
}

/// Has it loaded again if it must stay loaded.
fn load_again(cx: &mut Context, name: Name) {
    cx.tables.loads_due = Tick::default();
    if is_missing(cx, &name) {
        cx.tables.required.add(name);
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.code, Code::NoTable | Code::NoQuery | Code::NoIndex | Code::NoColumn)
}

fn fail_load(cx: &mut Context, name: Name, asked: Tick, error: &Error, calls: Vec<CallId>) {
    if is_refusal(error) {
        refuse(cx, name.clone(), asked, error);
    }
    if is_missing(cx, &name) {
        cx.tables.required.note_failed(name, error, cx.clock.now());
    }
    for call in calls {
        cx.calls.finish(call, Reply::Error(error.clone()));
    }
}

fn refuse(cx: &mut Context, name: Name, asked: Tick, error: &Error) {
    let outdated = match &name {
        Name::Table(name) => cx.cache.made_from(name).collect(),
        _ => Vec::from_iter(cx.cache.id_of(&name)),
    };
    cx.cache.forget_many(outdated, Reason::Ddl);
    let remembered = if let Name::Shape(shape) = &name { Name::Shape(shape.without_text()) } else { name.clone() };
    cx.tables.refusals.put(remembered, (asked, error.clone()));
    match name {
        Name::Query(_) => cx.health.warn_once(&error.message),
        Name::Table(name) => {
            if cx.tables.blueprint().is_ok_and(|blueprint| blueprint.tables.0.contains_key(&name)) {
                cx.health.warn_once(format!("a table in the catalog is not served: {}", error.message));
            }
            cx.emit(Event::TableRefused(name, error.clone()));
        }
        _ => {}
    }
}

/// Stops watching what the cache has forgotten, and asks for what must stay loaded.
pub fn catch_up(cx: &mut Context) {
    let now = cx.now();
    while let Some((id, def)) = cx.cache.take_forgotten() {
        cx.feed.unwatch(id, &def);
        load_again(cx, def.name());
        if cx.clock.since(now) > TURN {
            cx.redis.wake();
            break;
        }
    }
    cx.tables.required.retry_if_due(now);
    if now >= cx.tables.recheck_due {
        cx.tables.recheck_due = now.after(LOAD_PACE);
        recheck_queries(cx, now);
    }
    if now >= cx.tables.loads_due {
        cx.tables.loads_due = now.after(LOAD_PACE);
        cx.emit(Event::LoadsDue);
    }
}

/// Loads queries again that DDL may have broken unnoticed: for want of the binlog, or behind a view whose tables the
/// account cannot see. The queries take turns.
fn recheck_queries(cx: &mut Context, now: Tick) {
    let Some(blueprint) = cx.tables.blueprint.clone().filter(|_| !cx.health.is_down()) else { return };
    let (last, mut rechecked) = (std::mem::take(&mut cx.tables.rechecked), 0);
    let rest = blueprint.queries.range((Bound::Excluded(last), Bound::Unbounded));
    for (looked_at, (name, _)) in (1..).zip(rest) {
        if id_of_query(cx, name.as_bytes()).is_some_and(|id| may_be_broken(cx, id, now)) {
            cx.tables.load(Name::Query(name.clone()), None, now.after(LOAD_PACE));
            rechecked += 1;
        }
        if looked_at == MOST_LOOKED_AT || rechecked == MOST_RECHECKED {
            cx.tables.rechecked = name.clone();
            return;
        }
    }
}

fn may_be_broken(cx: &Context, id: TableId, now: Tick) -> bool {
    let Some(query) = cx.cache.table(id) else { return false };
    let checked = query.definition_known(Tick::default());
    if cx.feed.is_following() {
        checked < cx.tables.last_ddl && query.def().as_query().is_some_and(|def| !def.views.is_empty())
    } else {
        now.since(checked) > RECHECK_AGE
    }
}

//! Finds the table or query that a call names, loading its definition the first time.

use std::collections::VecDeque;
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;

use super::{Call, Context, Event, NoReply, Outcome};
use crate::base::error::{Code, Error, Result};
use crate::base::{HashMap, Tick};
use crate::binlog::Alteration;
use crate::cache::Reason;
use crate::mysql::Session;
use crate::mysql::definitions::{self, Blueprint};
use crate::ports::Subject;
use crate::ports::{CallId, Job, Link, Reply};
use crate::schema::{Definition, Mark, Name, OnChange, Origin, QueryDef, TableDef, TableId, TableName, key};

const MOST_QUEUED: usize = 10_000;
const MOST_REMEMBERED: NonZero<usize> = NonZero::new(2048).unwrap();
/// How long a refusal answers the callers that cannot wait.
const REFUSAL_LIFE: Duration = Duration::from_secs(1);
/// A query that MySQL refused is tried again after this, or after DDL.
const REFUSED_PACE: Duration = Duration::from_secs(30);
/// How often the tables that must stay loaded are asked for.
pub const LOAD_PACE: Duration = Duration::from_secs(1);

/// Picks what a DDL statement or a new catalog has changed.
type Concerns = Rc<dyn Fn(Origin) -> bool>;

#[derive(Default)]
struct Load {
    calls: Vec<CallId>,
    deadline: Tick,
    /// What changed while the load was running. A definition that any of it concerns may be out of date.
    overtaken_by: Vec<Concerns>,
}

pub struct Tables {
    /// `None` while there is no URL.
    blueprint: Option<Arc<Blueprint>>,
    queued: HashMap<Name, Load>,
    order: VecDeque<Name>,
    running: HashMap<Name, Load>,
    /// For callers that cannot wait, who would otherwise never learn that a table does not exist.
    refusals: LruCache<Name, (Tick, Error)>,
    /// Labels by other spellings, such as `database.table`.
    labels: LruCache<Box<[u8]>, String>,
    folds_names: bool,
    /// When the tables that must stay loaded are next asked for.
    loads_due: Tick,
}

impl Tables {
    pub fn new(blueprint: Option<Blueprint>) -> Self {
        Self {
            blueprint: blueprint.map(Arc::new),
            queued: HashMap::default(),
            order: VecDeque::new(),
            running: HashMap::default(),
            refusals: LruCache::new(MOST_REMEMBERED),
            labels: LruCache::new(MOST_REMEMBERED),
            folds_names: false,
            loads_due: Tick::default(),
        }
    }

    pub fn blueprint(&self) -> Result<&Arc<Blueprint>> {
        self.blueprint.as_ref().ok_or_else(|| Code::MysqlDown.because("mycache.url is not set"))
    }

    /// Returns the old one.
    pub fn replace_blueprint(&mut self, new: Arc<Blueprint>) -> Option<Arc<Blueprint>> {
        self.loads_due = Tick::default();
        self.blueprint.replace(new)
    }

    /// A call never joins a running load, which may have missed the table's creation.
    pub fn load(&mut self, name: Name, call: Option<CallId>, deadline: Tick) {
        let load = self.queued.entry(name).or_insert_with_key(|name| {
            self.order.push_back(name.clone());
            Load::default()
        });
        load.calls.extend(call);
        load.deadline = load.deadline.max(deadline);
    }

    pub fn is_loading(&self, name: &Name) -> bool {
        self.queued.contains_key(name) || self.running.contains_key(name)
    }

    /// What is being loaded, or was refused, may be out of date if it depends on something that `concerns` picks.
    pub fn overtake_loads(&mut self, concerns: impl Fn(Origin) -> bool + 'static) {
        self.refusals.clear();
        let concerns: Concerns = Rc::new(concerns);
        for load in self.running.values_mut() {
            load.overtaken_by.push(concerns.clone());
        }
    }

    /// When and why the table or query could not be loaded.
    pub fn refusal(&self, name: &Name) -> Option<&(Tick, Error)> {
        self.refusals.peek(name)
    }

    /// The name as a definition would have it.
    pub fn stored_name(&self, name: TableName) -> TableName {
        if self.folds_names { name.lowercase() } else { name }
    }

    fn label_of(&self, name: &TableName) -> Option<String> {
        let scope = &self.blueprint.as_ref()?.scope;
        Some(if self.folds_names { scope.lowercase().label(&name.lowercase()) } else { scope.label(name) })
    }

    fn next_load(&mut self, now: Tick, most_running: usize) -> Option<Name> {
        while self.running.len() < most_running {
            let index = self.order.iter().position(|name| !self.running.contains_key(name))?;
            let name = self.order.remove(index)?;
            if let Some(load) = self.queued.remove(&name).filter(|load| load.deadline > now) {
                self.running.insert(name.clone(), load);
                return Some(name);
            }
        }
        None
    }

    fn wait_for(&self, call: &Call, name: Name) -> NoReply {
        match self.refusal(&name) {
            Some((at, error)) if !call.may_block && call.arrived.since(*at) < REFUSAL_LIFE => error.clone().into(),
            _ if self.queued.len() >= MOST_QUEUED => {
                Code::Overloaded.because("too many unknown tables are waiting for MySQL").into()
            }
            _ => NoReply::Load(name),
        }
    }
}

/// A definition that is loaded: a table's, unless `D` says otherwise.
#[derive(Clone, Copy)]
pub struct Loaded<D = Arc<TableDef>> {
    pub id: TableId,
    pub def: D,
}

/// A loaded table whose definition is borrowed.
pub type TableRef<'a> = Loaded<&'a Arc<TableDef>>;

impl Loaded {
    pub fn borrowed(&self) -> TableRef<'_> {
        Loaded { id: self.id, def: &self.def }
    }
}

impl Loaded<Definition> {
    pub fn as_table(&self) -> Option<TableRef<'_>> {
        Some(Loaded { id: self.id, def: self.def.as_table()? })
    }
}

impl From<Loaded> for Loaded<Definition> {
    fn from(Loaded { id, def }: Loaded) -> Self {
        Self { id, def: Definition::Table(def) }
    }
}

impl From<Loaded<Arc<QueryDef>>> for Loaded<Definition> {
    fn from(Loaded { id, def }: Loaded<Arc<QueryDef>>) -> Self {
        Self { id, def: Definition::Query(def) }
    }
}

/// `None` if the id is a query's, or has been forgotten.
pub fn by_id(cx: &Context, id: TableId) -> Option<Loaded> {
    Some(Loaded { id, def: cx.cache.table(id)?.def().as_table()?.clone() })
}

pub fn id_of(cx: &Context, name: &TableName) -> Option<TableId> {
    cx.cache.table_id(cx.tables.label_of(name)?.as_bytes())
}

pub fn id_of_query(cx: &Context, name: &[u8]) -> Option<TableId> {
    cx.cache.owner_of(&key::query_stem(cx.prefix(), name))
}

/// The table or query that an entry at `key` would belong to.
pub fn owner_of(cx: &Context, key: &[u8]) -> Option<TableId> {
    cx.cache.owner_of(key::stem_of(cx.prefix(), key)?)
}

/// The table as a client spells it.
pub fn find_table(cx: &mut Context, call: &Call, spelled: &[u8]) -> Result<Loaded, NoReply> {
    let by_other_spelling = || cx.cache.table_id(cx.tables.labels.get(spelled)?.as_bytes());
    if let Some(table) = cx.cache.table_id(spelled).or_else(by_other_spelling).and_then(|id| by_id(cx, id)) {
        return Ok(table);
    }
    let name = cx.tables.blueprint()?.scope.resolve(spelled)?;
    let table =
        id_of(cx, &name).and_then(|id| by_id(cx, id)).ok_or_else(|| cx.tables.wait_for(call, Name::Table(name)))?;
    cx.tables.labels.put(spelled.into(), table.def.label.clone());
    Ok(table)
}

pub fn find_query(cx: &Context, call: &Call, name: &[u8]) -> Result<Loaded<Arc<QueryDef>>, NoReply> {
    if let Some(id) = id_of_query(cx, name)
        && let Some(def) = cx.cache.table(id).and_then(|query| query.def().as_query())
    {
        return Ok(Loaded { id, def: def.clone() });
    }
    cx.tables.blueprint()?.query(name)?;
    Err(cx.tables.wait_for(call, Name::Query(String::from_utf8_lossy(name).into())))
}

/// The query that an argument of STATUS or FLUSH names: as `query.<name>`, or bare if no such table is loaded.
pub fn named_query<'a>(cx: &Context, spelled: &'a [u8]) -> Option<&'a [u8]> {
    let bare = cx.cache.table_id(spelled).is_none().then_some(spelled);
    let blueprint = cx.tables.blueprint().ok()?;
    [spelled.strip_prefix(b"query."), bare].into_iter().flatten().find(|name| blueprint.query(name).is_ok())
}

/// A column or an id that does not fit may fit a newer definition, so the call first has an old one loaded again.
pub fn recheck_on_misfit(cx: &Context, call: &Call, id: TableId, outcome: Outcome) -> Outcome {
    match outcome {
        Err(NoReply::Error(error)) if matches!(error.code, Code::NoColumn | Code::BadId) && call.may_block => {
            let Some(table) = cx.cache.table(id) else { return Err(error.into()) };
            let is_fresh = call.arguments.iter().any(|word| word.eq_ignore_ascii_case(b"FRESH"));
            let leeway = if is_fresh { Duration::ZERO } else { cx.rules().max_stale / 2 };
            let is_old = call.arrived.since(table.definition_known(cx.cache.binlog_current())) > leeway;
            Err(if is_old { NoReply::Load(table.def().name()) } else { error.into() })
        }
        outcome => outcome,
    }
}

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
    if cx.tables.order.is_empty() || cx.feed.is_connecting(cx.now()) {
        return false;
    }
    let Some(blueprint) = cx.tables.blueprint.clone() else { return false };
    let Some(name) = cx.tables.next_load(cx.now(), cx.rules().most_queries_at_once()) else { return false };
    cx.submit(LoadDefinition { name, blueprint, asked: cx.clock.event() });
    true
}

/// If the table is new to the cache, returns it with the calls that wait for it. Those are the caller's to retry.
pub fn finish_load(
    cx: &mut Context,
    LoadDefinition { name, asked, .. }: LoadDefinition,
    outcome: Result<(Definition, bool)>,
) -> Option<(TableId, Vec<CallId>)> {
    let Load { mut calls, overtaken_by, .. } = cx.tables.running.remove(&name)?;
    let def = match outcome {
        Ok((def, folds_names)) => {
            cx.tables.folds_names = folds_names;
            def
        }
        Err(error) => {
            if matches!(error.code, Code::NoTable | Code::NoQuery) {
                refuse(cx, name, asked, &error);
            }
            for call in calls {
                cx.calls.finish(call, Reply::Error(error.clone()));
            }
            return None;
        }
    };
    if overtaken_by.iter().any(|concerns| def.is_outdated_by(&**concerns)) {
        cx.tables.loads_due = Tick::default();
        cx.calls.retry(calls);
        return None;
    }
    calls.extend(cx.tables.queued.remove(&name).into_iter().flat_map(|load| load.calls));
    if let Some(id) = cx.cache.owner_of(def.stem()) {
        if cx.cache.table(id).is_some_and(|known| *known.def() == def) {
            cx.cache.confirm(id, asked);
            cx.calls.retry(calls);
            return None;
        }
        cx.cache.forget(id, Reason::Ddl);
    }
    let is_followed = cx.cache.follows(&def);
    let watch = |id| if is_followed { cx.feed.watch(id, &def) } else { Mark::default() };
    Some((cx.cache.adopt(def.clone(), asked, watch), calls))
}

fn refuse(cx: &mut Context, name: Name, asked: Tick, error: &Error) {
    forget_loaded(cx, &|origin| origin == name.as_origin(), Reason::Ddl);
    cx.tables.refusals.put(name.clone(), (asked, error.clone()));
    match name {
        Name::Query(_) => cx.health.warn_once(&error.message),
        Name::Table(name) => {
            if cx.tables.blueprint().is_ok_and(|blueprint| blueprint.tables.0.contains_key(&name)) {
                cx.health.warn_once(format!("a table in the catalog is not served: {}", error.message));
            }
            cx.emit(Event::TableRefused(name, error.clone()));
        }
    }
}

/// Drops the entries and definitions that depend on something that `concerns` picks, loaded or on their way.
pub fn forget(cx: &mut Context, concerns: impl Fn(Origin) -> bool + 'static, reason: Reason) {
    forget_loaded(cx, &concerns, reason);
    cx.tables.overtake_loads(concerns);
}

/// Like `forget`, for DDL that has changed no row. What it has not outdated stays.
pub fn alter(cx: &mut Context, alteration: Alteration) {
    let name = alteration.table.clone();
    let concerns = move |origin: Origin| origin == Origin::Table(&name);
    let outdated =
        cx.cache.tables().filter(|(_, table)| table.def().is_outdated_by(&concerns) && !alteration.keeps(table.def()));
    for id in outdated.map(|(id, _)| id).collect::<Vec<_>>() {
        cx.cache.forget(id, Reason::Ddl);
    }
    cx.tables.overtake_loads(concerns);
}

fn forget_loaded(cx: &mut Context, concerns: &dyn Fn(Origin) -> bool, reason: Reason) {
    let concerned = cx.cache.tables().filter(|(_, table)| table.def().is_outdated_by(concerns));
    for id in concerned.map(|(id, _)| id).collect::<Vec<_>>() {
        cx.cache.forget(id, reason);
    }
}

/// The mirrors and queries that are not loaded. They are at work without any read, so they have to be.
pub fn missing_from_catalog(cx: &Context) -> Vec<Name> {
    let Ok(blueprint) = cx.tables.blueprint() else { return Vec::new() };
    let entries = blueprint.tables.0.iter().filter(|_| !cx.redis.is_replica());
    let mirrors =
        entries.filter(|(name, entry)| entry.policy.on_change == OnChange::Mirror && id_of(cx, name).is_none());
    let queries = blueprint.queries.keys().filter(|name| id_of_query(cx, name.as_bytes()).is_none());
    let is_due = |name: &Name| cx.tables.refusal(name).is_none_or(|(at, _)| cx.clock.since(*at) > REFUSED_PACE);
    mirrors.map(|(name, _)| Name::Table(name.clone())).chain(queries.cloned().map(Name::Query).filter(is_due)).collect()
}

/// Stops watching what the cache has forgotten, and asks for what must stay loaded.
pub fn catch_up(cx: &mut Context) {
    for (id, def) in cx.cache.take_forgotten() {
        cx.feed.unwatch(id, &def);
        cx.tables.loads_due = Tick::default();
    }
    let now = cx.now();
    if now >= cx.tables.loads_due {
        cx.tables.loads_due = now.after(LOAD_PACE);
        for name in missing_from_catalog(cx) {
            cx.tables.load(name, None, now.after(LOAD_PACE));
        }
        cx.emit(Event::LoadsDue);
    }
}

//! Finds the table or query that a call names, loading its definition the first time.

use std::num::NonZero;
use std::ops::Bound;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;

use super::loads::{Load, Loads};
use super::required::Required;
use super::{Call, Context, Event, NoReply, Outcome, TURN};
use crate::base::Tick;
use crate::base::error::{Code, Error, Result};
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
/// How often the tables that must stay loaded are asked for.
pub const LOAD_PACE: Duration = Duration::from_secs(1);
/// At that pace `recheck_queries` looks at this many queries, and has up to this many loaded again.
const MOST_LOOKED_AT: usize = 1000;
const MOST_RECHECKED: usize = 20;
/// Where no binlog reports DDL, a query is loaded again once its definition is this old.
const RECHECK_AGE: Duration = Duration::from_secs(5);
/// How many definitions one step goes through, where there may be thousands.
const STEP: usize = 64;

pub struct Tables {
    /// `None` while there is no URL.
    blueprint: Option<Arc<Blueprint>>,
    loads: Loads,
    required: Required,
    /// For callers that cannot wait, who would otherwise never learn that a table does not exist.
    refusals: LruCache<Name, (Tick, Error)>,
    /// Labels by other spellings, such as `database.table`.
    labels: LruCache<Box<[u8]>, String>,
    folds_names: bool,
    /// When the tables that must stay loaded are next asked for.
    loads_due: Tick,
    /// The query after which `recheck_queries` goes on.
    rechecked: String,
    recheck_due: Tick,
    /// The alteration that is being applied, and the definitions that have yet to be compared with it.
    altering: Option<(Alteration, Vec<TableId>)>,
    last_ddl: Tick,
}

impl Tables {
    pub fn new(blueprint: Option<Blueprint>) -> Self {
        let mut tables = Self {
            blueprint: None,
            loads: Loads::default(),
            required: Required::default(),
            refusals: LruCache::new(MOST_REMEMBERED),
            labels: LruCache::new(MOST_REMEMBERED),
            folds_names: false,
            loads_due: Tick::default(),
            rechecked: String::new(),
            recheck_due: Tick::default(),
            altering: None,
            last_ddl: Tick::default(),
        };
        if let Some(blueprint) = blueprint {
            tables.replace_blueprint(Arc::new(blueprint));
        }
        tables
    }

    pub fn blueprint(&self) -> Result<&Arc<Blueprint>> {
        self.blueprint.as_ref().ok_or_else(|| Code::MysqlDown.because("mycache.url is not set"))
    }

    /// Returns the old one.
    pub fn replace_blueprint(&mut self, new: Arc<Blueprint>) -> Option<Arc<Blueprint>> {
        let mirrors = new.tables.0.iter().filter(|(_, entry)| entry.policy.on_change == OnChange::Mirror);
        let names =
            mirrors.map(|(name, _)| Name::Table(name.clone())).chain(new.queries.keys().cloned().map(Name::Query));
        self.required.start_over(names, |name| new.queries.contains_key(name));
        self.loads_due = Tick::default();
        self.blueprint.replace(new)
    }

    pub fn load(&mut self, name: Name, call: Option<CallId>, deadline: Tick) {
        self.loads.add(name, call, deadline);
    }

    pub fn is_loading(&self, name: &Name) -> bool {
        self.loads.contains(name)
    }

    pub fn required(&self) -> &Required {
        &self.required
    }

    /// What is being loaded, or was refused, may be out of date if it depends on something that `concerns` picks.
    pub fn overtake_loads(&mut self, concerns: impl Fn(Origin) -> bool + 'static) {
        self.refusals.clear();
        self.loads.overtake(Rc::new(concerns));
    }

    /// Like `overtake_loads`, for a change in MySQL.
    fn note_ddl(&mut self, now: Tick, concerns: impl Fn(Origin) -> bool + 'static) {
        self.last_ddl = now;
        self.required.note_ddl();
        self.overtake_loads(concerns);
    }

    /// When a change in MySQL was last reported that may have outdated a definition.
    pub fn last_ddl(&self) -> Tick {
        self.last_ddl
    }

    /// Whether the server ignores letter case in table names.
    pub fn set_folds_names(&mut self, folds_names: bool) {
        self.folds_names = folds_names;
    }

    /// The name as a definition would have it.
    pub fn stored_name(&self, name: TableName) -> TableName {
        if self.folds_names { name.lowercase() } else { name }
    }

    fn label_of(&self, name: &TableName) -> Option<String> {
        let scope = &self.blueprint.as_ref()?.scope;
        Some(if self.folds_names { scope.lowercase().label(&name.lowercase()) } else { scope.label(name) })
    }

    fn wait_for(&self, call: &Call, name: Name) -> NoReply {
        match self.refusals.peek(&name) {
            Some((at, error)) if !call.may_block && call.arrived.since(*at) < REFUSAL_LIFE => error.clone().into(),
            _ if self.loads.queued() >= MOST_QUEUED => {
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
    cx.cache.adopt(def.clone(), asked, watch)
}

/// Has it loaded again if it must stay loaded.
fn load_again(cx: &mut Context, name: Name) {
    cx.tables.loads_due = Tick::default();
    if is_missing(cx, &name) {
        cx.tables.required.add(name);
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.code, Code::NoTable | Code::NoQuery)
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
        Name::Query(_) => Vec::from_iter(cx.cache.id_of(&name)),
    };
    cx.cache.forget_many(outdated, Reason::Ddl);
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
    let concerned = cx.cache.tables().filter(|(_, table)| table.def().is_outdated_by(&concerns));
    cx.cache.forget_many(concerned.map(|(id, _)| id).collect(), reason);
    cx.tables.note_ddl(cx.clock.event(), concerns);
}

/// Like `forget`, without going through the definitions that depend on none of these tables.
pub fn forget_tables(cx: &mut Context, names: Vec<TableName>, reason: Reason) {
    cx.cache.forget_many(names.iter().flat_map(|name| cx.cache.made_from(name)).collect(), reason);
    cx.tables.note_ddl(cx.clock.event(), move |origin| matches!(origin, Origin::Table(name) if names.contains(name)));
}

/// Like `forget`, for DDL that has changed no row. What it has not outdated stays. Before any later change is applied,
/// `go_on_altering` must have returned false.
pub fn alter(cx: &mut Context, alteration: Alteration) {
    let (name, ids) = (alteration.table.clone(), cx.cache.made_from(&alteration.table).collect());
    cx.tables.altering = Some((alteration, ids));
    cx.tables.note_ddl(cx.clock.event(), move |origin| origin == Origin::Table(&name));
    go_on_altering(cx);
}

/// Compares a few more definitions with the latest alteration. Returns whether there were any.
pub fn go_on_altering(cx: &mut Context) -> bool {
    cx.tables.altering.take_if(|(_, ids)| ids.is_empty());
    let Some((alteration, ids)) = &mut cx.tables.altering else { return false };
    let mut outdated = ids.split_off(ids.len().saturating_sub(STEP));
    outdated.retain(|&id| cx.cache.table(id).is_some_and(|table| !alteration.keeps(table.def())));
    cx.cache.forget_many(outdated, Reason::Ddl);
    true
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

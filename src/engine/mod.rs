//! Connects the cache to Redis and to the background threads.
//!
//! Redis's main thread owns the engine and never waits on the network. Other threads send it messages and wake it.

mod backend;
mod calls;
mod changes;
mod health;
mod hooks;
mod json;
mod policies;
mod reads;
mod sweeper;
mod tables;
mod view;
mod warming;

use std::sync::Arc;
use std::time::Duration;

use self::backend::Backend;
use self::calls::Calls;
pub use self::calls::{Call, Halt, Handler, Job};
pub use self::health::Health;
pub use self::hooks::Report;
use self::hooks::{Hooks, Plugins};
pub use self::reads::{Quantity, Request};
use self::sweeper::Sweeper;
use self::tables::Loads;
pub use self::view::View;
use self::warming::Warming;
pub use self::warming::{Pace, Stage, WarmUp};
use crate::cache::{BinlogState, Cache, Reason, Tick};
use crate::catalog::Catalog;
use crate::feed::{Visibility, probe_interval};
use crate::host::{self, Gil, Keyspace, Memos, Server, ServerEvent, Waker};
use crate::model::{Mark, key};
use crate::settings::Settings;
use crate::source::Workers;
use crate::source::schema::Blueprint;

const BUSY_TICK: Duration = Duration::from_millis(10);
const IDLE_TICK: Duration = Duration::from_millis(100);
/// How long one turn of background work may keep the main thread from its clients.
const TURN: Duration = Duration::from_millis(1);
const MEMOS_AGED_PER_TIDY: usize = 100;
const NOT_CONNECTED: &str = "the binlog has not been reached yet";

static ENGINE: Gil<Engine> = Gil::empty();

pub struct Engine {
    pub settings: Settings,
    pub cache: Cache,
    pub health: Health,
    /// `None` while there is no URL, and before the first tick.
    backend: Option<Backend>,
    /// Set while the binlog is followed.
    visibility: Option<Arc<Visibility>>,
    /// Until the feed first reports, or until this, tables are not loaded: they would only be dropped again.
    feed_due: Tick,
    is_started: bool,
    workers: Workers,
    calls: Calls,
    loads: Loads,
    hooks: Hooks,
    pub plugins: Plugins,
    catalog: Catalog,
    warming: Warming,
    /// When mirrored and warming tables were last asked for.
    residents_loaded: Tick,
    /// When the timer for reloads will fire, if one is set.
    reload_timer: Option<Tick>,
    sweeper: Sweeper,
    tidied: Tick,
}

impl Engine {
    pub fn load(settings: Settings) -> Result<(), String> {
        let catalog = check(&settings, None)?;
        ENGINE.replace(Some(Self {
            cache: Cache::new(settings.rules.clone(), BinlogState::Unavailable(NOT_CONNECTED.into())),
            settings,
            health: Health::default(),
            backend: None,
            visibility: None,
            feed_due: Tick::default(),
            is_started: false,
            workers: Workers::default(),
            calls: Calls::default(),
            loads: Loads::default(),
            hooks: Hooks::default(),
            plugins: Plugins::default(),
            catalog,
            warming: Warming::default(),
            residents_loaded: Tick::default(),
            reload_timer: None,
            sweeper: Sweeper::default(),
            tidied: Tick::default(),
        }));
        host::set_timer(Duration::ZERO, Self::on_tick);
        Ok(())
    }

    /// Runs `work` on the engine. A panic may leave the state halfway, so everything is dropped after one.
    pub fn with<R>(work: impl FnOnce(&mut Self) -> R) -> Option<R> {
        ENGINE.with(|engine| {
            let outcome = crate::contain(|| work(engine));
            if outcome.is_none() {
                engine.calls.abandon();
                engine.restart(Reason::InternalError);
            }
            outcome
        })?
    }

    pub fn configure(&mut self, new: Settings) -> Result<(), String> {
        let catalog = check(&new, (new.catalog == self.settings.catalog).then_some(&self.catalog))?;
        let old = std::mem::replace(&mut self.settings, new);
        let new = &self.settings;
        self.cache.rules = new.rules.clone();
        if old.place != new.place {
            self.sweeper.vacate(old.place.clone());
        }
        if (&old.access, &old.place, &old.tables, old.rules.feed)
            != (&new.access, &new.place, &new.tables, new.rules.feed)
        {
            self.catalog = catalog;
            self.restart(Reason::Settings);
            return Ok(());
        }
        if let Some(backend) = &mut self.backend {
            backend.adjust(&old.rules, &new.rules, &self.workers);
        }
        if catalog == self.catalog { Ok(()) } else { self.apply_catalog(catalog).map_err(|error| error.message) }
    }

    /// Drops everything cached, and connects anew. Waiting calls start again.
    fn restart(&mut self, reason: Reason) {
        self.is_started = true;
        // The catalog was checked against these settings when either was set.
        let blueprint = Blueprint::new(&self.settings, &self.catalog).ok().flatten();
        let backend = blueprint.and_then(|blueprint| Backend::new(&self.settings, blueprint, self.follows_binlog()));
        if let Some(old) = std::mem::replace(&mut self.backend, backend) {
            old.retire(&self.workers);
        }
        self.health = Health::default();
        let state = if Server::now().is_replica() { "this Redis is a replica" } else { NOT_CONNECTED };
        self.cache.restart_feed(BinlogState::Unavailable(state.into()), reason);
        self.visibility = None;
        self.feed_due = self.feed().map_or(Tick::default(), |_| Tick::now().after(self.settings.rules.timeout / 2));
        self.cache.request_sweep();
        (self.loads, self.hooks, self.warming) = Default::default();
        self.preload(|_| true);
        self.calls.retry_all();
        Waker::wake();
    }

    fn start(&mut self) {
        if !self.is_started {
            self.restart(Reason::Settings);
        }
    }

    pub fn notice(&mut self, event: ServerEvent) {
        let reason = if matches!(event, ServerEvent::Flushed { .. }) { Reason::Flush } else { Reason::RedisEvent };
        let affected = match event {
            // Loading a dump also raises events before the engine has started.
            _ if !self.is_started => return,
            ServerEvent::RoleChanged => return self.restart(Reason::RedisEvent),
            ServerEvent::Flushed { db } if db.is_some_and(|db| db != self.settings.place.db) => return,
            ServerEvent::DataReplaced | ServerEvent::Flushed { .. } => self.cache.ids(),
            // A replica trusts no entry, and gets its primary's warm-ups this way.
            ServerEvent::KeyArrived(_) if Server::now().is_replica() => return,
            ServerEvent::KeyArrived(key) => {
                let Some(label) = key::label(&self.settings.place.prefix, key) else { return };
                self.cache.table_id(&label).into_iter().collect()
            }
        };
        affected.into_iter().for_each(|id| self.cache.drop_table(id, Mark::default(), reason));
        self.cache.request_sweep();
    }

    /// Handles what the background threads have sent, then starts what can be started.
    pub fn pump(&mut self) {
        let began = Tick::now();
        // `|` so that neither source can starve the other.
        while self.apply_next_change() | self.complete_next_job() {
            if Tick::now().since(began) > TURN {
                Waker::wake();
                break;
            }
        }
        for (id, def) in self.cache.take_forgotten() {
            self.feed().into_iter().for_each(|feed| feed.watchlist.remove(id, &def));
            self.residents_loaded = Tick::default();
        }
        self.retry_calls();
        self.tend_warm_ups();
        self.load_residents();
        self.dispatch();
        self.store_some_of_range();
        self.schedule_reloads();
        if self.calls.has_retries() {
            Waker::wake();
        }
        self.sweep();
    }

    /// Hands out the free connections, in order of urgency.
    fn dispatch(&mut self) {
        if self.cache.next_reload().is_some() && Server::now().takes_writes() {
            self.cache.queue_reloads();
        }
        while self.has_free_connection()
            && (self.start_hook_probe()
                || self.start_load()
                || self.start_job()
                || self.start_batch()
                || self.start_range())
        {}
    }

    /// Makes sure that the main thread wakes for the next reload, which may be well before the next tick.
    fn schedule_reloads(&mut self) {
        let Some(due) = self.cache.next_reload() else { return };
        let now = Tick::now();
        // One that is overdue is waiting for a lane or for a pause to end.
        let due = due.max(now.after(TURN * 2));
        if self.reload_timer.is_none_or(|set| set <= now || set > due.after(BUSY_TICK)) {
            self.reload_timer = Some(due);
            host::set_timer(due.since(now) + TURN, || _ = Self::with(Self::pump));
        }
    }

    fn on_tick() {
        let next = Self::with(|engine| {
            engine.start();
            engine.expire_calls();
            engine.pump();
            engine.tidy();
            let is_busy = !engine.calls.is_empty() || engine.sweeper.is_busy() || engine.warming.is_busy();
            if is_busy { BUSY_TICK } else { IDLE_TICK.min(probe_interval(engine.settings.rules.max_stale) / 2) }
        });
        host::set_timer(next.unwrap_or(IDLE_TICK), Self::on_tick);
    }

    fn tidy(&mut self) {
        if Tick::now().since(self.tidied) >= IDLE_TICK / 2 {
            self.tidied = Tick::now();
            self.cache.tidy();
            self.check_health();
            self.list_writers();
            Memos::age(MEMOS_AGED_PER_TIDY);
        }
    }

    /// The keyspace as `call` may touch it, or as background work may.
    pub fn keyspace(&self, call: Option<&Call>) -> Keyspace {
        let running = call.and_then(|call| Some((call.client?.server(), call.arguments.get(2).copied())));
        let (server, routed_by) = running.unwrap_or_else(|| (Server::now(), None));
        Keyspace::open(server, self.settings.place.db, routed_by).expect("the database was checked when it was set")
    }

    pub fn waiting_calls(&self) -> usize {
        self.calls.len()
    }

    pub fn is_sweeping(&self) -> bool {
        self.sweeper.is_busy()
    }
}

/// Checks what the settings cannot tell by themselves. Gives their catalog, which is read unless it is `kept`.
fn check(settings: &Settings, kept: Option<&Catalog>) -> Result<Catalog, String> {
    let db = settings.place.db;
    Keyspace::open(Server::now(), db, None)
        .ok_or_else(|| format!("mycache.db is {db}, but Redis has no such database"))?;
    let catalog = kept.cloned().map_or_else(|| Catalog::read(settings.catalog.as_deref()), Ok);
    catalog.and_then(|catalog| Blueprint::new(settings, &catalog).map(|_| catalog)).map_err(|error| error.message)
}

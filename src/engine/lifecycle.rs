//! Starting the engine, and starting over when the settings or the Redis server change under it.

use std::time::Duration;

use super::{Backend, Behind, Calls, ENGINE, Engine, Health, Hooks, Loads, Plugins, Sweeper, Warming, Writes};
use crate::cache::{BinlogState, Cache, Reason, Tick};
use crate::catalog::Catalog;
use crate::host::{self, Keyspace, Server, ServerEvent, Slots, Waker};
use crate::model::{Mark, key};
use crate::settings::Settings;
use crate::source::Workers;
use crate::source::schema::Blueprint;

const NOT_CONNECTED: &str = "the binlog has not been reached yet";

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
            excluded: Tick::default(),
            warming: Warming::default(),
            residents_loaded: Tick::default(),
            reload_timer: None,
            sweeper: Sweeper::default(),
            writes: Writes::default(),
            behind: Behind::default(),
            slots: Slots::default(),
            tidied: Tick::default(),
        }));
        host::set_timer(Duration::ZERO, Self::on_tick);
        Ok(())
    }

    pub fn configure(&mut self, new: Settings) -> Result<(), String> {
        let catalog = check(&new, (new.catalog == self.settings.catalog).then_some(&self.catalog))?;
        let database = |settings: &Settings| settings.access.address.as_ref().map(|address| address.database.clone());
        let moves_checkpoints = database(&new).zip(database(&self.settings)).is_some_and(|(new, old)| new != old);
        if self.behind.queue.len() > 0 && (new.place != self.settings.place || moves_checkpoints) {
            return Err(
                "the prefix, the db and the URL's database cannot change while writes are queued; run MYCACHE.DRAIN"
                    .into(),
            );
        }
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
    pub(super) fn restart(&mut self, reason: Reason) {
        self.is_started = true;
        // The catalog was checked against these settings when either was set.
        let blueprint = Blueprint::new(&self.settings, &self.catalog).ok().flatten();
        let backend = blueprint.and_then(|blueprint| Backend::new(&self.settings, blueprint, self.follows_binlog()));
        if let Some(old) = std::mem::replace(&mut self.backend, backend) {
            old.retire(&self.workers);
        }
        self.health = Health::default();
        let state = match self.feed() {
            Some(_) => NOT_CONNECTED,
            None if Server::now().is_replica() => "this Redis is a replica",
            None => "the binlog is not followed; set mycache.feed to auto",
        };
        self.cache.restart_feed(BinlogState::Unavailable(state.into()), reason);
        self.visibility = None;
        self.feed_due = self.feed().map_or(Tick::default(), |_| Tick::now().after(self.settings.rules.timeout / 2));
        self.cache.request_sweep();
        (self.loads, self.hooks, self.warming) = Default::default();
        self.settle_writes(u64::MAX);
        (self.writes, self.slots) = (Writes::default(), Slots::now());
        if Server::now().is_replica() {
            // The streams are the new primary's to apply.
            self.behind = Behind::default();
        }
        self.behind.forget_jobs();
        self.reread_streams(None);
        self.preload(|_| true);
        self.calls.retry_all();
        Waker::wake();
    }

    pub(super) fn start(&mut self) {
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
            ServerEvent::DataReplaced | ServerEvent::Flushed { .. } => {
                self.reread_streams(None);
                self.outdate_queued_rows();
                self.cache.ids()
            }
            // A replica trusts no entry, and gets its primary's batches of fills this way.
            ServerEvent::KeyArrived(_) if Server::now().is_replica() => return,
            ServerEvent::KeyArrived(key) => {
                if let Some(slot) = self.is_queue_key(key) {
                    return self.reread_streams(Some(slot));
                }
                let Some(stem) = key::stem_of(&self.settings.place.prefix, key) else { return };
                self.cache.owner_of(stem).into_iter().collect()
            }
        };
        if reason == Reason::Flush {
            self.stop_warming(|_| true, "by a flush of Redis");
        }
        affected.into_iter().for_each(|id| self.cache.drop_table(id, Mark::default(), reason));
        self.cache.request_sweep();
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

//! The module's whole state. The host calls in here for every command, timer, event and change of settings.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::features::NodeFeatures;
use super::pump::{self, IDLE_TICK};
use super::source::{self, Source};
use super::{Registered, Turn, calling};
use crate::base::{Clock, Tick};
use crate::cache::Reason;
use crate::config::Settings;
use crate::config::catalog::Catalog;
use crate::features::reload::Candidate;
use crate::mysql::definitions::Blueprint;
use crate::ports::{Client, Connect, Redis, RedisEvent, Reply};
use crate::schema::Mark;
use crate::services::{Alarm, Calls, Context, Event, Role, Topology, evictions, topology};

pub struct Node {
    role: Role,
    clock: Clock,
    settings: Settings,
    catalog: Arc<Catalog>,
    commands: &'static [Registered],
    connect: Connect,
    topology: Topology,
    calls: Calls,
    alarm: Alarm,
    events: VecDeque<Event>,
    features: NodeFeatures,
    source: Source,
    tidied: Tick,
    /// Set from a panic until a new source has been built, which may take several tries.
    has_panicked: bool,
}

impl Node {
    /// Starts no thread. That is left to the first tick or command after Redis has loaded its data.
    pub fn new(
        redis: &mut dyn Redis,
        settings: Settings,
        commands: &'static [Registered],
        clock: Clock,
        connect: Connect,
    ) -> Result<Self, String> {
        select_database(redis, &settings)?;
        let catalog = Candidate::read(&settings, Arc::default()).map_err(|error| error.message)?.catalog;
        Ok(Self {
            role: Role::Unknown,
            source: Source::idle(&clock, &settings, &catalog),
            clock,
            settings,
            catalog,
            commands,
            connect,
            topology: Topology::default(),
            calls: Calls::default(),
            alarm: Alarm::default(),
            events: VecDeque::new(),
            features: NodeFeatures::new(),
            tidied: Tick::default(),
            has_panicked: false,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// `redis` must have the database of the settings selected, here and in every other method.
    pub fn turn<'a>(&'a mut self, redis: &'a mut dyn Redis) -> Turn<'a> {
        let Source { cache, scheduler, feed, tables, health, features } = &mut self.source;
        let Self { role, clock, settings, catalog, topology, calls, alarm, events, .. } = self;
        let role = *role;
        let cx = Context {
            redis,
            role,
            clock,
            settings,
            catalog,
            topology,
            calls,
            alarm,
            events,
            cache,
            scheduler,
            feed,
            tables,
            health,
        };
        Turn { cx, node: &mut self.features, source: features, commands: self.commands }
    }

    /// `arguments` starts with the command's name. Returns the reply, unless the client now waits for it.
    pub fn run(
        &mut self,
        redis: &mut dyn Redis,
        client: &mut dyn Client,
        command: &'static Registered,
        arguments: &[&[u8]],
    ) -> Option<Reply> {
        self.start_if_due(redis);
        let reply = calling::run(&mut self.turn(redis), client, command, arguments);
        self.apply_accepted_catalog(redis);
        reply
    }

    /// Does the background work that is due.
    pub fn wake(&mut self, redis: &mut dyn Redis) {
        self.follow_maxmemory(redis);
        self.start_if_due(redis);
        if self.role == Role::Starting {
            pump::finish_starting(&mut self.turn(redis));
            self.role = Role::Primary;
        }
        if self.role != Role::Unknown {
            pump::pump(&mut self.turn(redis));
            self.apply_accepted_catalog(redis);
        }
    }

    /// The same, with the work that goes by the clock. Returns the time until the next tick.
    pub fn tick(&mut self, redis: &mut dyn Redis) -> Duration {
        pump::begin_tick(&mut self.turn(redis).cx);
        self.wake(redis);
        let tidies = self.clock.since(self.tidied) >= IDLE_TICK / 2;
        if tidies {
            self.tidied = self.clock.now();
        }
        pump::end_tick(&mut self.turn(redis), tidies)
    }

    pub fn hear(&mut self, redis: &mut dyn Redis, event: RedisEvent) {
        let (db, prefix) = (self.settings.place.db, &self.settings.place.prefix);
        let is_own = |key| topology::after_own_mark(prefix, key).is_some();
        match event {
            // Loading a dump raises events too.
            _ if self.role == Role::Unknown => {}
            // A cluster node gets its slots only after this event, so starting is left to whatever runs next.
            RedisEvent::RoleChanged => {
                self.role = Role::Unknown;
                redis.wake();
            }
            RedisEvent::Flushed { db: flushed } if flushed.is_none_or(|flushed| flushed == db) => {
                self.emit(redis, Event::RedisFlushed);
                self.replace_data(redis, Reason::Flush);
            }
            RedisEvent::DataReplaced => self.replace_data(redis, Reason::RedisEvent),
            RedisEvent::KeyArrived(key) if is_own(key) => self.emit(redis, Event::OwnKeyArrived(key.into())),
            RedisEvent::KeyChanged(key) if is_own(key) => self.emit(redis, Event::OwnKeyChanged(key.into())),
            RedisEvent::Flushed { .. } | RedisEvent::KeyArrived(_) | RedisEvent::KeyChanged(_) => {}
        }
    }

    pub fn configure(&mut self, redis: &mut dyn Redis, new: Settings) -> Result<(), String> {
        self.features.write_behind.check_settings(&self.settings, &new)?;
        select_database(redis, &new)?;
        let old = &self.settings;
        let restarts = (&old.access, &old.place, &old.tables, old.rules.feed)
            != (&new.access, &new.place, &new.tables, new.rules.feed);
        let candidate = (new.catalog != old.catalog).then(|| Candidate::read(&new, self.catalog.clone()));
        let candidate = candidate.transpose().map_err(|error| error.message)?;
        if restarts && candidate.is_none() {
            Blueprint::new(&new, &self.catalog).map_err(|error| error.message)?;
        }
        let old = std::mem::replace(&mut self.settings, new);
        let new = &self.settings;
        self.source.cache.set_rules(new.rules.clone());
        if old.place != new.place {
            self.features.sweeper.vacate(old.place.clone());
        }
        if restarts {
            if let Some(candidate) = candidate {
                self.catalog = candidate.catalog;
            }
            self.restart(redis, Reason::Settings);
            return Ok(());
        }
        self.source.feed.set_max_stale(new.rules.max_stale);
        self.source.scheduler.set_rules(&old.rules, &new.rules);
        if let Some(candidate) = candidate {
            self.apply_catalog(redis, &candidate);
        }
        Ok(())
    }

    /// A panic may have left the state halfway, so everything is dropped. If this panics too, whatever runs next
    /// tries again before it does anything else.
    pub fn recover(&mut self, redis: &mut dyn Redis) {
        (self.role, self.has_panicked) = (Role::Unknown, true);
        self.calls.abandon();
        self.events.clear();
        self.restart(redis, Reason::InternalError);
    }

    fn emit(&mut self, redis: &mut dyn Redis, event: Event) {
        self.events.push_back(event);
        self.turn(redis).deliver_events();
    }

    fn follow_maxmemory(&mut self, redis: &dyn Redis) {
        let shares = redis.memory_shares();
        if std::mem::replace(&mut self.settings.rules.memory, shares) != shares {
            self.source.cache.set_memory(shares);
        }
    }

    fn start_if_due(&mut self, redis: &mut dyn Redis) {
        if self.role == Role::Unknown && !redis.is_loading() {
            self.restart(redis, if self.has_panicked { Reason::InternalError } else { Reason::RedisEvent });
        }
    }

    /// Replaces the source with a new one. Waiting calls start again.
    fn restart(&mut self, redis: &mut dyn Redis, reason: Reason) {
        self.role = Role::Unknown;
        self.emit(redis, Event::Stopping);
        let mut turn = self.turn(redis);
        let is_saved = turn.source.manifest_writer.is_saved(&mut turn.cx);
        let may_inherit = !self.has_panicked && (reason == Reason::RedisEvent || is_saved);

        let role = if redis.is_replica() { Role::Replica } else { Role::Starting };
        let binlog = source::first_state(role, &self.settings, &self.catalog);
        // The catalog was checked against these settings when either was set.
        let blueprint = Blueprint::new(&self.settings, &self.catalog).ok().flatten();
        // This panics if the machine refuses a thread, so it comes before anything is taken from the old source.
        let mysql = (self.connect)(&self.settings);
        let mut cache = self.source.cache.successor(self.settings.rules.clone(), binlog, reason);
        self.source.scheduler.discard(cache.take_dropped_indexes());
        self.source = Source::new(cache, mysql, blueprint, may_inherit);

        let mut turn = self.turn(redis);
        turn.cx.role = role;
        turn.cx.emit(Event::Started);
        topology::refresh(&mut turn.cx);
        turn.deliver_events();
        self.calls.start_over();
        (self.role, self.has_panicked) = (role, false);
        redis.wake();
    }

    fn replace_data(&mut self, redis: &mut dyn Redis, reason: Reason) {
        let cx = &mut self.turn(redis).cx;
        for id in cx.cache.ids() {
            cx.cache.drop_table(id, Mark::default(), reason);
        }
        cx.cache.request_sweep();
        evictions::discard_saved(cx, None);
        self.emit(redis, Event::DataReplaced);
        redis.wake();
    }

    fn apply_accepted_catalog(&mut self, redis: &mut dyn Redis) {
        if let Some(candidate) = self.features.reload.take_accepted() {
            self.apply_catalog(redis, &candidate);
        }
    }

    fn apply_catalog(&mut self, redis: &mut dyn Redis, candidate: &Candidate) {
        let mut turn = self.turn(redis);
        turn.node.reload.sweep_excluded(&mut turn.cx, candidate);
        let old = std::mem::replace(&mut self.catalog, candidate.catalog.clone());
        if candidate.blueprint.is_none() || self.role == Role::Unknown {
            return;
        }
        if source::follows_binlog(&self.settings, &old) != source::follows_binlog(&self.settings, &self.catalog) {
            return self.restart(redis, Reason::Settings);
        }
        let mut turn = self.turn(redis);
        turn.node.reload.apply(&mut turn.cx, candidate);
        turn.deliver_events();
    }
}

fn select_database(redis: &mut dyn Redis, settings: &Settings) -> Result<(), String> {
    let db = settings.place.db;
    if redis.select(db) { Ok(()) } else { Err(format!("mycache.db is {db}, but Redis has no such database")) }
}

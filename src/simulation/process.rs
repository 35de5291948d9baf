//! One run of a Redis server with the real node in it, until it is killed.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use super::client::Caller;
use super::connection::{Connection, Port};
use super::keyspace::{Keys, Keyspace};
use crate::base::{Clock, Tick};
use crate::cache::Store;
use crate::commands;
use crate::config::Settings;
use crate::ports::{Connect, RedisEvent, Reply};
use crate::runtime::Node;

pub const MAX_STALE_MICROS: u64 = 200_000;

pub struct Process {
    pub node: Node,
    pub keyspace: Keyspace,
    /// One for each source so far, until its jobs have ended. The last is the present one.
    pub connections: Rc<RefCell<Vec<Rc<RefCell<Connection>>>>>,
    /// No code of it runs before this simulated time.
    pub frozen_until: u64,
    /// This many transactions had returned before a SYNC that it has answered.
    pub synced: usize,
    /// Tells it from other processes, and is where its clock starts.
    pub origin: u64,
    next_tick: u64,
    time: Rc<Cell<u64>>,
}

impl Process {
    pub fn start(keys: Keys, is_replica: bool, catalog: &Path, time: &Rc<Cell<u64>>, origin: u64) -> Self {
        let mut settings = Settings::default();
        let max_stale = (MAX_STALE_MICROS / 1000).to_string();
        for (name, value) in [
            ("url", "mysql://mycache@db/app"),
            ("catalog", catalog.to_str().unwrap()),
            ("max-stale-ms", &max_stale),
            ("sql", "yes"),
            ("max-shapes", "2"),
            ("timeout-ms", "150"),
            ("pool-size", "4"),
            ("ttl", "5"),
            ("verify-rate", "10000"),
        ] {
            settings.set(name, value).unwrap();
        }
        let (shared_time, connections) = (time.clone(), Rc::<RefCell<Vec<_>>>::default());
        // Reading the clock takes a microsecond, so that loops that watch it end.
        let read_clock = move || Tick::from_micros(origin + shared_time.replace(shared_time.get() + 1));
        let all = connections.clone();
        let connect: Connect = Box::new(move |_| {
            let connection = Rc::<RefCell<Connection>>::default();
            all.borrow_mut().push(connection.clone());
            Some(Box::new(Port(connection)))
        });
        let mut keyspace = Keyspace::new(keys, is_replica, time.clone());
        let node =
            Node::new(&mut keyspace, settings, commands::ALL, Clock::new(read_clock, time.get()), connect).unwrap();
        Self { node, keyspace, connections, frozen_until: 0, synced: 0, origin, next_tick: 0, time: time.clone() }
    }

    /// The time on its own clock.
    pub fn now(&self) -> Tick {
        Tick::from_micros(self.origin + self.time.get())
    }

    pub fn is_frozen(&self) -> bool {
        self.time.get() < self.frozen_until
    }

    /// Whether another process has stored the entry at `key`.
    pub fn has_inherited(&mut self, key: &[u8]) -> bool {
        let own = Tick::from_micros(self.origin)..=self.now();
        self.keyspace.stamp(key).is_some_and(|stamp| !own.contains(&stamp.sent))
    }

    pub fn connection(&self) -> Option<Rc<RefCell<Connection>>> {
        self.connections.borrow().last().cloned()
    }

    /// Returns the reply, unless `caller` gets it later.
    pub fn call(&mut self, caller: &mut Caller, words: &[String]) -> Option<Reply> {
        let arguments: Vec<&[u8]> = words.iter().map(String::as_bytes).collect();
        self.node.run(&mut self.keyspace, caller, commands::find(arguments[0]).unwrap(), &arguments)
    }

    pub fn hear(&mut self, event: RedisEvent) {
        self.node.hear(&mut self.keyspace, event);
    }

    /// Runs the timers that are due.
    pub fn run_timers(&mut self) {
        if self.is_frozen() {
            return;
        }
        let now = self.now();
        let has_alarm = self.keyspace.alarms.borrow_mut().extract_if(.., |due| *due <= now).count() > 0;
        if self.keyspace.wants_wake.take() || has_alarm {
            self.node.wake(&mut self.keyspace);
        }
        if self.time.get() >= self.next_tick {
            self.next_tick = self.time.get() + self.node.tick(&mut self.keyspace).as_micros() as u64;
        }
    }
}

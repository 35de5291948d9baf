//! A model of one Redis server outside a cluster: its keys, its append-only file, its replication and its timers.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::rc::Rc;
use std::time::Duration;

use crate::base::{Problem, Shares, Tick};
use crate::cache::{Removal, Stamp, Store};
use crate::ports::{
    Audience, Cluster, Cursor, Entries, Entry, Form, Hashes, Need, Purpose, Reply, Server, StreamEntry, Streams,
};
use crate::schema::{Definition, Key, Row, Slots, TableDef};

#[derive(Clone)]
pub enum Value {
    /// With the simulated time at which it expires.
    Entry(Stamp, Row, u64),
    Hash(BTreeMap<Vec<u8>, Vec<u8>>),
    Stream(Vec<StreamEntry>),
}

pub type Keys = BTreeMap<Key, Value>;

pub struct Keyspace {
    pub keys: Keys,
    /// What the append-only file would give back.
    pub aof: Keys,
    /// The writes that the replica has yet to get: a key, and its new value unless it was deleted.
    pub replication: VecDeque<(Key, Option<Value>)>,
    pub is_replica: bool,
    pub is_paused: bool,
    pub is_full: bool,
    pub wants_wake: Cell<bool>,
    pub alarms: RefCell<Vec<Tick>>,
    time: Rc<Cell<u64>>,
}

impl Keyspace {
    pub fn new(keys: Keys, is_replica: bool, time: Rc<Cell<u64>>) -> Self {
        Self {
            aof: keys.clone(),
            keys,
            replication: VecDeque::new(),
            is_replica,
            is_paused: false,
            is_full: false,
            wants_wake: Cell::default(),
            alarms: RefCell::default(),
            time,
        }
    }

    fn get(&self, key: &[u8]) -> Option<&Value> {
        self.keys.get(key).filter(|value| !matches!(value, Value::Entry(.., expiry) if *expiry <= self.time.get()))
    }

    fn entry(&self, key: &[u8]) -> Option<(Stamp, Row)> {
        if let Value::Entry(stamp, row, _) = self.get(key)? { Some((*stamp, row.clone())) } else { None }
    }

    /// Sets or deletes a key, as a command from the primary does.
    pub fn apply(&mut self, key: &[u8], value: Option<Value>, audience: Audience) {
        for keys in [&mut self.keys, &mut self.aof].into_iter().take(if audience == Audience::All { 2 } else { 1 }) {
            match value.clone() {
                Some(value) => keys.insert(key.into(), value),
                None => keys.remove(key),
            };
        }
    }

    pub fn write(&mut self, key: &[u8], value: Option<Value>, audience: Audience) {
        assert!(self.takes_writes(), "this write would abort Redis, or make a replica differ from its primary");
        self.apply(key, value.clone(), audience);
        self.replication.push_back((key.into(), value));
    }

    fn stream(&self, key: &[u8]) -> Vec<StreamEntry> {
        if let Some(Value::Stream(entries)) = self.get(key) { entries.clone() } else { Vec::new() }
    }

    fn change_stream(&mut self, key: &[u8], change: impl FnOnce(&mut Vec<StreamEntry>)) {
        let mut entries = self.stream(key);
        change(&mut entries);
        self.write(key, (!entries.is_empty()).then_some(Value::Stream(entries)), Audience::All);
    }
}

impl Server for Keyspace {
    fn is_replica(&self) -> bool {
        self.is_replica
    }

    fn is_loading(&self) -> bool {
        false
    }

    fn takes_writes(&self) -> bool {
        !self.is_replica && !self.is_paused
    }

    fn write_refusal(&self, _: &[u8]) -> Option<String> {
        None
    }

    fn select(&mut self, db: i32) -> bool {
        db == 0
    }

    fn memory_used(&self) -> f32 {
        if self.is_full { 1.0 } else { 0.0 }
    }

    fn memory_shares(&self) -> Shares {
        Shares::new(Some(64 << 20), self.memory_used(), false)
    }

    fn has_memory_limit(&self) -> bool {
        true
    }

    fn evicts_keys_that_expire(&self) -> bool {
        true
    }

    fn evicts_any_key(&self) -> bool {
        false
    }

    fn has_aof(&self) -> bool {
        true
    }

    fn has_whole_aof(&self) -> bool {
        true
    }

    fn counts_blocked_writes(&self) -> bool {
        true
    }

    fn missing_command(&self, _: Purpose) -> Option<Problem> {
        None
    }

    fn wake(&self) {
        self.wants_wake.set(true);
    }

    fn wake_at(&self, due: Tick) {
        self.alarms.borrow_mut().push(due);
    }
}

impl Cluster for Keyspace {
    fn is_cluster(&self) -> bool {
        false
    }

    fn own_slots(&self) -> Slots {
        Slots::without_cluster()
    }

    fn lacks_slot(&self, _: u16) -> bool {
        false
    }

    fn owns(&self, _: &[u8]) -> bool {
        true
    }

    fn reaches(&self, _: &[u8]) -> bool {
        true
    }

    fn routes_by_keys_only(&self) -> bool {
        false
    }

    fn endpoint_of(&self, _: u16) -> Option<String> {
        None
    }

    fn is_cluster_down(&self) -> bool {
        false
    }

    fn node_id(&self) -> Vec<u8> {
        Vec::new()
    }

    fn primary_id(&self) -> Option<Vec<u8>> {
        None
    }
}

impl Store for Keyspace {
    fn is_primary(&self) -> bool {
        !self.is_replica
    }

    fn put(&mut self, _: &Definition, key: &[u8], row: &Row, stamp: Stamp, life: Option<Duration>) -> bool {
        let has_room = self.takes_writes() && !self.is_full;
        if has_room {
            let expiry = life.map_or(u64::MAX, |life| self.time.get() + life.as_micros() as u64);
            self.write(key, Some(Value::Entry(stamp, row.clone(), expiry)), Audience::All);
        }
        has_room
    }

    fn remove(&mut self, key: &[u8]) -> Removal {
        match self.takes_writes() {
            false => Removal::Refused,
            true if self.delete(key) => Removal::Removed,
            true => Removal::Missing,
        }
    }

    fn stamp(&mut self, key: &[u8]) -> Option<Stamp> {
        if let Value::Entry(stamp, ..) = self.get(key)? { Some(*stamp) } else { None }
    }
}

impl Entries for Keyspace {
    fn read(&self, _: &Definition, key: &[u8], _: Need, _: Tick) -> Option<(Stamp, Entry)> {
        self.entry(key).map(|(stamp, row)| (stamp, Entry::Row(row)))
    }

    fn peek(&self, _: &TableDef, key: &[u8]) -> Option<(Stamp, Row)> {
        self.entry(key)
    }

    fn offer_reply(&self, _: &[u8], _: Form, _: Stamp, _: usize, _: &Reply) {}

    fn expect_rows(&mut self, _: usize) {}

    fn has_room(&self, _: bool) -> bool {
        !self.is_full
    }

    fn time_to_live(&self, key: &[u8]) -> Option<i64> {
        self.get(key).map(|_| -1)
    }

    /// Gives one key, and takes long enough for a scan to need several turns.
    fn scan(&self, cursor: &mut Cursor, visit: &mut dyn FnMut(&[u8])) -> bool {
        self.time.set(self.time.get() + 150);
        let last =
            cursor.0.as_ref().and_then(|last| last.downcast_ref::<Key>()).map_or(Bound::Unbounded, Bound::Excluded);
        let Some((next, _)) = self.keys.range::<Key, _>((last, Bound::Unbounded)).next() else { return false };
        visit(next);
        cursor.0 = Some(Box::new(next.clone()));
        true
    }

    fn delete_altered(&mut self) -> bool {
        true
    }

    fn has_tracking_clients(&self) -> bool {
        false
    }

    fn withdraw(&self, _: &[u8]) {}
}

impl Hashes for Keyspace {
    fn field(&self, key: &[u8], field: &[u8]) -> Option<Vec<u8>> {
        if let Value::Hash(fields) = self.get(key)? { fields.get(field).cloned() } else { None }
    }

    fn set_hash(&mut self, key: &[u8], pairs: &[&[u8]], audience: Audience) {
        let mut fields = if let Some(Value::Hash(fields)) = self.get(key) { fields.clone() } else { BTreeMap::new() };
        fields.extend(pairs.chunks(2).map(|pair| (pair[0].to_vec(), pair[1].to_vec())));
        self.write(key, Some(Value::Hash(fields)), audience);
    }

    fn delete(&mut self, key: &[u8]) -> bool {
        let exists = self.keys.contains_key(key);
        if exists {
            self.write(key, None, Audience::All);
        }
        exists
    }
}

impl Streams for Keyspace {
    fn stream_id_after(&self, last: u64) -> u64 {
        (self.time.get() / 1000 * 1000).max(last + 1)
    }

    fn append(&mut self, key: &[u8], id: Option<u64>, fields: &[&[u8]]) -> bool {
        let last = self.stream(key).last().map_or(0, |(id, _)| *id);
        let id = id.unwrap_or_else(|| self.stream_id_after(last));
        if id > last {
            self.change_stream(key, |entries| entries.push((id, fields.iter().map(|field| field.to_vec()).collect())));
        }
        id > last
    }

    fn stream_entries(&self, key: &[u8], first: u64, bytes: usize) -> Vec<StreamEntry> {
        let mut given = 0;
        let entries = self.stream(key).into_iter().filter(|(id, _)| *id >= first).take_while(|(_, fields)| {
            let has_room = given < bytes;
            given += fields.iter().map(Vec::len).sum::<usize>();
            has_room
        });
        entries.collect()
    }

    fn stream_length(&self, key: &[u8]) -> usize {
        self.stream(key).len()
    }

    fn trim_stream(&mut self, key: &[u8], id: u64) {
        self.change_stream(key, |entries| entries.retain(|(own, _)| *own > id));
    }

    fn remove_from_stream(&mut self, key: &[u8], id: u64) {
        self.change_stream(key, |entries| entries.retain(|(own, _)| *own != id));
    }
}

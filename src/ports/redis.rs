//! The Redis server that the module runs in, for the length of one command, timer or event.

use std::any::Any;

use super::{Protocol, Reply};
use crate::base::{Problem, Shares, Tick};
use crate::cache::{Stamp, Store};
use crate::schema::{Definition, Row, Slots, TableDef};

pub trait Redis: Server + Cluster + Entries + Hashes + Streams {}

impl<T: Server + Cluster + Entries + Hashes + Streams> Redis for T {}

/// What Redis reports.
pub enum RedisEvent<'a> {
    RoleChanged,
    /// Keys have appeared that did not see the evictions of the time in between.
    DataReplaced,
    /// One database, or with `None` all.
    Flushed {
        db: Option<i32>,
    },
    /// One key was moved or restored into place.
    KeyArrived(&'a [u8]),
    /// A key that may be one of the module's own was written or deleted.
    KeyChanged(&'a [u8]),
}

/// What the module needs some of Redis's own commands for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Storing,
    Queueing,
    /// Serving the entries of a primary, or of an earlier run.
    Inheriting,
    /// Serving hits, in the node's present role.
    Hits,
}

/// The server's role, limits and timers.
pub trait Server {
    fn is_replica(&self) -> bool;

    fn is_loading(&self) -> bool;

    /// False on a replica, while loading, and during a write pause. Every function that writes needs it.
    fn takes_writes(&self) -> bool;

    /// The error that Redis would give a script that wrote to this key.
    fn write_refusal(&self, key: &[u8]) -> Option<String>;

    /// Has keys looked for in this database from now on. Returns whether it exists.
    fn select(&mut self, db: i32) -> bool;

    /// The share of `maxmemory` in use, or 0 if there is no limit.
    fn memory_used(&self) -> f32;

    fn memory_shares(&self) -> Shares;

    fn has_memory_limit(&self) -> bool;

    fn evicts_keys_that_expire(&self) -> bool;

    fn evicts_any_key(&self) -> bool;

    fn has_aof(&self) -> bool;

    /// False until the rewrite that starts the append-only file has ended.
    fn has_whole_aof(&self) -> bool;

    /// Whether `WAIT` covers what the module wrote while the client was blocked.
    fn counts_blocked_writes(&self) -> bool;

    /// A command that this purpose needs, and that `rename-command` has taken away.
    fn missing_command(&self, purpose: Purpose) -> Option<Problem>;

    /// Has the runtime's background work run soon.
    fn wake(&self);

    fn wake_at(&self, due: Tick);
}

pub trait Cluster {
    fn is_cluster(&self) -> bool;

    /// The slots of this node's shard. Slow.
    fn own_slots(&self) -> Slots;

    /// True if Redis says that this shard lacks the slot. It is quick, but a server that cannot tell gives false.
    fn lacks_slot(&self, slot: u16) -> bool;

    /// Whether this node may create the key, which takes owning its slot outright.
    fn owns(&self, key: &[u8]) -> bool;

    /// A running command can reach only the keys in the slot that it was routed by.
    fn reaches(&self, key: &[u8]) -> bool;

    /// Whether the server leaves it to the module to redirect a call by its id, as Redis 8.8 does.
    fn routes_by_keys_only(&self) -> bool;

    /// The `host:port` that Redis would redirect to for this slot.
    fn endpoint_of(&self, slot: u16) -> Option<String>;

    fn is_cluster_down(&self) -> bool;

    /// Empty outside a cluster.
    fn node_id(&self) -> Vec<u8>;

    /// The id of the node that this one replicates.
    fn primary_id(&self) -> Option<Vec<u8>>;
}

/// How a reply is encoded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Pairs(Protocol),
    Columns(Protocol),
    Json,
    JsonColumns,
}

impl Form {
    pub const ALL: [Self; 6] = [
        Self::Pairs(Protocol::Resp2),
        Self::Pairs(Protocol::Resp3),
        Self::Json,
        Self::JsonColumns,
        Self::Columns(Protocol::Resp2),
        Self::Columns(Protocol::Resp3),
    ];

    /// JSON is the same in both.
    pub fn protocol(self) -> Protocol {
        if let Self::Pairs(protocol) | Self::Columns(protocol) = self { protocol } else { Protocol::Resp2 }
    }
}

/// What a reader wants of an entry.
#[derive(Clone, Copy)]
pub enum Need<'a> {
    Row,
    /// The row, or better its reply in this form.
    Reply(Form),
    /// The other columns may be left NULL.
    Columns(&'a [usize]),
}

pub enum Entry {
    Row(Row),
    Ready(Reply),
}

/// A place in a scan of the keyspace. What it holds is up to `Entries::scan`. The default is the start.
#[derive(Default)]
pub struct Cursor(pub Option<Box<dyn Any>>);

/// The hashes that hold rows and results.
pub trait Entries: Store {
    fn read(&self, def: &Definition, key: &[u8], need: Need, now: Tick) -> Option<(Stamp, Entry)>;

    /// The entry, without counting as an access.
    fn peek(&self, def: &TableDef, key: &[u8]) -> Option<(Stamp, Row)>;

    /// Reports the reply to a hit, which a later `read` may give as `Entry::Ready`.
    fn offer_reply(&self, key: &[u8], form: Form, stamp: Stamp, row_bytes: usize, reply: &Reply);

    /// Must come before the rows of each read are stored. Many rows may be written in a quicker way.
    fn expect_rows(&mut self, count: usize);

    /// Whether Redis has the memory for another entry.
    fn has_room(&self, expires: bool) -> bool;

    /// In milliseconds, or -1 for good. `None` if there is no such key.
    fn time_to_live(&self, key: &[u8]) -> Option<i64>;

    /// Gives `visit` the names of the next few keys, of any kind. Returns whether there are more.
    fn scan(&self, cursor: &mut Cursor, visit: &mut dyn FnMut(&[u8])) -> bool;

    /// Deletes the entries that other clients have changed. Returns false if some are left for a sweep.
    fn delete_altered(&mut self) -> bool;

    /// Whether any client keeps a client-side cache. Slow.
    fn has_tracking_clients(&self) -> bool;

    /// Tells the clients that have a copy of the key's row to drop it.
    fn withdraw(&self, key: &[u8]);
}

/// Who hears of a write.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    All,
    /// Not the append-only file.
    Replicas,
}

/// The module's own small hashes, which are no entries.
pub trait Hashes {
    fn field(&self, key: &[u8], field: &[u8]) -> Option<Vec<u8>>;

    /// `pairs` are fields and values in turn. A key of another type is replaced.
    fn set_hash(&mut self, key: &[u8], pairs: &[&[u8]], audience: Audience);

    /// Returns whether the key existed.
    fn delete(&mut self, key: &[u8]) -> bool;
}

/// An entry's id, and its fields and values in turn.
pub type StreamEntry = (u64, Vec<Vec<u8>>);

/// Redis Streams. An id is one number, which rises with the time of day. A stream that is left empty is deleted.
pub trait Streams {
    /// An id for now that is above `last`.
    fn stream_id_after(&self, last: u64) -> u64;

    /// Adds an entry, with the next id if none is given. Fails if the key is no stream, or the id is too low.
    fn append(&mut self, key: &[u8], id: Option<u64>, fields: &[&[u8]]) -> bool;

    /// The entries from id `first` on. It stops after the one with which their fields come to `bytes`.
    fn stream_entries(&self, key: &[u8], first: u64, bytes: usize) -> Vec<StreamEntry>;

    fn stream_length(&self, key: &[u8]) -> usize;

    /// Removes the entries up to and including `id`.
    fn trim_stream(&mut self, key: &[u8], id: u64);

    fn remove_from_stream(&mut self, key: &[u8], id: u64);
}

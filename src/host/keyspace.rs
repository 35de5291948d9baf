//! Entries as Redis hashes. Every write passes the gate here, then is notified and replicated like a client's.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleKey, RedisModuleString};
use smallvec::SmallVec;

use super::builtin::{Builtin, Missing};
use super::open_key::{Open, ScanCursor};
use super::plain::{set_expiry, set_pairs};
use super::server::context;
use super::string::{Str, bytes};
use super::{Altered, Memos, OK, Server, Tracked, dump, room, tracking};
use crate::base::Tick;
use crate::base::shares::MIRRORING_SHARE;
use crate::cache::{Removal, Stamp, Store};
use crate::ports::{Audience, Cluster, Cursor, Entries, Entry, Form, Hashes, Need, Reply};
use crate::schema::{Definition, Key, Row, STAMP_FIELD, TableDef, slot};

const BULK_ROWS: usize = 8;
pub(super) const END: *mut RedisModuleString = null_mut();

/// Access to one database, for the length of one command or timer.
pub struct Keyspace {
    server: Server,
    /// In a cluster, Redis looks for every key of a command in the slot that the command was routed by.
    only_slot: Option<u16>,
    /// The stem of the table last written, and its field names, which all rows of a batch share.
    field_names: (Key, Vec<Str>),
    is_bulk: bool,
}

impl Keyspace {
    /// `routed_by` is the argument that Redis took for the running command's key. `None` if there is no such database.
    pub fn open(server: Server, db: i32, routed_by: Option<&[u8]>) -> Option<Self> {
        select(db).then(|| Self {
            server,
            only_slot: routed_by.filter(|_| server.is_cluster()).map(slot),
            field_names: Default::default(),
            is_bulk: false,
        })
    }

    pub fn server(&self) -> Server {
        self.server
    }

    /// The slot that the running command was routed by.
    pub fn only_slot(&self) -> Option<u16> {
        self.only_slot
    }

    /// A transaction or script looks for all keys in one slot. Unless Redis has routed the call, that may be any.
    fn may_be_in_other_slot(&self) -> bool {
        self.server.is_cluster()
            && self.server.has(raw::REDISMODULE_CTX_FLAGS_MULTI | raw::REDISMODULE_CTX_FLAGS_LUA)
            && (self.only_slot.is_none() || self.server.routes_by_keys_only())
    }

    fn set_fields(&mut self, def: &Definition, name: &Str, row: &Row, stamp: &[u8], expiry: Option<i64>) -> bool {
        let Some(hash) = Open::for_writing(name) else { return false };
        if self.field_names.0 != *def.stem() {
            let names = [STAMP_FIELD].into_iter().chain(def.fields().iter().map(|column| &*column.name));
            self.field_names = (def.stem().clone(), names.map(|name| Str::new(name.as_bytes())).collect());
        }
        let stamp = Some(Str::new(stamp));
        let values = (0..def.fields().len()).map(|column| row.get(column).map(Str::new));
        let values: SmallVec<[_; 32]> = [stamp].into_iter().chain(values).collect();
        let mut fields = SmallVec::<[_; 64]>::new();
        for (field, value) in self.field_names.1.iter().zip(&values) {
            fields.extend(value.iter().flat_map(|value| [field.raw(), value.raw()]));
        }
        let is_silent = !unlink(&hash, name) && Tracked::contains(name.bytes());
        // SAFETY: the key is open for writing and empty.
        unsafe { set_pairs(&hash, name, &fields, Audience::All) };
        if let Some(at) = expiry {
            set_expiry(&hash, name, at);
        }
        drop(hash);
        if !is_silent {
            tracking::signal(name);
        }
        notify(name, raw::REDISMODULE_NOTIFY_HASH, c"hset");
        if expiry.is_some() {
            notify(name, raw::REDISMODULE_NOTIFY_GENERIC, c"expire");
        }
        true
    }
}

impl Entries for Keyspace {
    fn read(&self, def: &Definition, key: &[u8], need: Need, now: Tick) -> Option<(Stamp, Entry)> {
        if !self.reaches(key) {
            return None;
        }
        let open =
            || Open::new(&Str::new(key), raw::REDISMODULE_READ).filter(|key| key.is(raw::REDISMODULE_KEYTYPE_HASH));
        if let Need::Reply(form) = need
            && let Some(memo) = Memos::get(key, form, now)
        {
            if memo.must_open && open().is_none() {
                Memos::forget(key);
                return None;
            }
            return Some((memo.stamp, Entry::Ready(memo.reply)));
        }
        let (stamp, row) = match need {
            // A search for one field costs as much as passing over a few.
            Need::Columns(columns) if columns.len() <= def.fields().len().div_ceil(3) => {
                open()?.columns(def.fields(), columns)
            }
            _ => open()?.row(def.fields()),
        }?;
        Some((stamp, Entry::Row(row)))
    }

    fn peek(&self, def: &TableDef, key: &[u8]) -> Option<(Stamp, Row)> {
        Open::for_writing(&Str::new(key)).filter(|key| key.is(raw::REDISMODULE_KEYTYPE_HASH))?.row(&def.columns)
    }

    fn time_to_live(&self, key: &[u8]) -> Option<i64> {
        let key = Open::for_writing(&Str::new(key)).filter(|key| !key.is(raw::REDISMODULE_KEYTYPE_EMPTY))?;
        // SAFETY: the key is open.
        Some(unsafe { api!(RedisModule_GetExpire(key.0)) })
    }

    fn scan(&self, cursor: &mut Cursor, mut visit: &mut dyn FnMut(&[u8])) -> bool {
        let cursor = cursor.0.get_or_insert_with(|| Box::new(ScanCursor::default()));
        let Some(cursor) = cursor.downcast_ref::<ScanCursor>() else { return false };
        // SAFETY: the context and the cursor are valid, and `visit` outlives the call.
        unsafe { api!(RedisModule_Scan(context(), cursor.0, Some(on_key), (&raw mut visit).cast())) != 0 }
    }

    fn has_room(&self, expires: bool) -> bool {
        room::exists(self.server, expires)
    }

    fn offer_reply(&self, key: &[u8], form: Form, stamp: Stamp, row_bytes: usize, reply: &Reply) {
        Memos::offer(key, form, stamp, row_bytes, reply, || self.time_to_live(key));
    }

    /// Many small rows are written with `RESTORE`, in half the time, unless keyspace notifications are on: their
    /// subscribers expect `hset`.
    fn expect_rows(&mut self, count: usize) {
        // SAFETY: the function only reads a setting.
        let is_silent = unsafe { api!(RedisModule_GetNotifyKeyspaceEvents()) } == 0;
        (self.is_bulk, self.field_names) = (count >= BULK_ROWS && Tracked::is_empty() && is_silent, Default::default());
    }

    fn delete_altered(&mut self) -> bool {
        Altered::delete(self)
    }

    fn has_tracking_clients(&self) -> bool {
        Server::info(c"clients", c"tracking_clients") != "0"
    }

    fn withdraw(&self, key: &[u8]) {
        tracking::signal(&Str::new(key));
    }
}

impl Store for Keyspace {
    fn is_primary(&self) -> bool {
        !self.server.is_replica()
    }

    fn is_nearly_full(&self) -> bool {
        self.server.memory_used() >= MIRRORING_SHARE
    }

    fn put(&mut self, def: &Definition, key: &[u8], row: &Row, stamp: Stamp, life: Option<Duration>) -> bool {
        let name = Str::new(key);
        let can_write = self.server.takes_writes() && Missing::for_storing(self.server).is_none();
        let has_room = || room::claim(self.server, life.is_some(), row.size());
        if !(can_write && self.reaches(key) && self.owns(key) && has_room()) {
            return false;
        }
        let stamp = &stamp.encode()[..];
        // SAFETY: the function only reads the clock.
        let expiry = life.map(|life| unsafe { api!(RedisModule_Milliseconds()) } + life.as_millis() as i64);
        // A result has few and long fields, which Redis would only have to take out of the dump again.
        (self.is_bulk
            && def.as_table().is_some()
            && row.size() <= dump::LONGEST_STRING
            && restore(def, &name, row, stamp, expiry))
            || self.set_fields(def, &name, row, stamp, expiry)
    }

    fn remove(&mut self, key: &[u8]) -> Removal {
        if !(self.server.takes_writes() && self.reaches(key)) {
            return Removal::Refused;
        }
        if self.delete(key) {
            Removal::Removed
        } else if self.may_be_in_other_slot() {
            Removal::Refused
        } else {
            Removal::Missing
        }
    }

    fn touch(&mut self, key: &[u8]) {
        Memos::forget(key);
        if Tracked::contains(key) {
            tracking::signal(&Str::new(key));
        }
    }

    fn stamp(&mut self, key: &[u8]) -> Option<Stamp> {
        self.reaches(key).then(|| Open::for_writing(&Str::new(key))?.stamp())?
    }
}

/// Returns whether the database exists.
pub(super) fn select(db: i32) -> bool {
    // SAFETY: the context is valid.
    unsafe { api!(RedisModule_SelectDb(context(), db)) == OK }
}

/// False if the server has no such command, or refuses it.
fn restore(def: &Definition, name: &Str, row: &Row, stamp: &[u8], expiry: Option<i64>) -> bool {
    let Some(command) = Builtin::Restore.name() else { return false };
    let pairs =
        def.fields().iter().enumerate().filter_map(|(index, column)| Some([column.name.as_bytes(), row.get(index)?]));
    let dump = Str::new(&dump::hash([STAMP_FIELD.as_bytes(), stamp].into_iter().chain(pairs.flatten())));
    let (command, format, name, at) = (command.as_ptr(), c"slscc".as_ptr(), name.raw(), expiry.unwrap_or(0));
    let (replace, absolute) = (c"REPLACE".as_ptr(), c"ABSTTL".as_ptr());
    // SAFETY: the format matches the arguments, and the reply is freed.
    unsafe {
        let reply = api!(RedisModule_Call(context(), command, format, name, at, dump.raw(), replace, absolute));
        if reply.is_null() {
            return false;
        }
        let is_done = api!(RedisModule_CallReplyType(reply)) as isize != raw::REDISMODULE_REPLY_ERROR;
        api!(RedisModule_FreeCallReply(reply));
        is_done
            && api!(RedisModule_Replicate(context(), command, format, name, at, dump.raw(), replace, absolute)) == OK
    }
}

/// Deletes a key that is open for writing. Returns whether it existed.
pub(super) fn unlink(key: &Open, name: &Str) -> bool {
    let exists = !key.is(raw::REDISMODULE_KEYTYPE_EMPTY);
    if exists {
        // SAFETY: the key is open for writing.
        unsafe { api!(RedisModule_UnlinkKey(key.0)) };
        Builtin::Delete.replicate(Audience::All, name, &[]);
    }
    exists
}

/// Tells WATCH, client-side caches and keyspace subscribers, the module's own among them.
pub(super) fn announce(name: &Str, class: c_int, event: &CStr) {
    tracking::signal(name);
    notify(name, class, event);
}

fn notify(name: &Str, class: c_int, event: &CStr) {
    tracking::as_own_event(|| {
        // SAFETY: the context and the name are valid.
        unsafe { api!(RedisModule_NotifyKeyspaceEvent(context(), class, event.as_ptr(), name.raw())) };
    });
}

extern "C" fn on_key(_: *mut RedisModuleCtx, name: *mut RedisModuleString, _: *mut RedisModuleKey, visit: *mut c_void) {
    // SAFETY: `scan` passed its visitor, and the name lives until this returns.
    crate::base::contain(|| unsafe { (*visit.cast::<&mut dyn FnMut(&[u8])>())(bytes(name)) });
}

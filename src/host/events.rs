//! How the module's code gets to run outside commands: timers, wake-ups from other threads, and server events.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent, RedisModuleString};

use super::server::context;
use super::string::bytes;
use super::{Gil, Memos, Module, OK, Server};

static IS_WAKING: AtomicBool = AtomicBool::new(false);
static ON_WAKE: Gil<fn()> = Gil::empty();

pub enum ServerEvent<'a> {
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
    OwnKeyChanged(&'a [u8]),
}

/// Asks the main thread to run `Module::wake` soon. Any thread may do so.
pub struct Waker;

impl Waker {
    pub fn wake() {
        if !IS_WAKING.swap(true, Ordering::SeqCst) {
            // SAFETY: this function of the API is thread-safe.
            unsafe { api!(RedisModule_EventLoopAddOneShot(Some(on_one_shot), null_mut())) };
        }
    }
}

/// A one-shot has no context to propagate writes, and can run in the middle of a script or of loading. A timer has
/// neither fault, and one that is due runs in the same turn of the event loop.
extern "C" fn on_one_shot(_: *mut c_void) {
    set_timer(Duration::ZERO, || {
        IS_WAKING.store(false, Ordering::SeqCst);
        ON_WAKE.with(|wake| *wake).into_iter().for_each(|wake| wake());
    });
}

pub fn set_timer(delay: Duration, work: fn()) {
    // SAFETY: `on_timer` turns the data back into the same function pointer.
    unsafe { api!(RedisModule_CreateTimer(context(), delay.as_millis() as i64, Some(on_timer), work as *mut c_void)) };
}

extern "C" fn on_timer(_: *mut RedisModuleCtx, work: *mut c_void) {
    // SAFETY: `set_timer` passed a `fn()`.
    crate::contain(unsafe { std::mem::transmute::<*mut c_void, fn()>(work) });
}

/// # Safety
/// `ctx` is the context of the module's load function.
pub(super) unsafe fn subscribe<M: Module>(ctx: *mut RedisModuleCtx) {
    ON_WAKE.replace(Some(M::wake));
    let events = [
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
        raw::REDISMODULE_EVENT_FLUSHDB,
        raw::REDISMODULE_EVENT_LOADING,
        raw::REDISMODULE_EVENT_SWAPDB,
        raw::REDISMODULE_EVENT_CONFIG,
    ];
    // A key that a list or set is stored over goes unreported, until its memo next opens it.
    let classes = raw::REDISMODULE_NOTIFY_GENERIC
        | raw::REDISMODULE_NOTIFY_HASH
        | raw::REDISMODULE_NOTIFY_STRING
        | raw::REDISMODULE_NOTIFY_EXPIRED
        | raw::REDISMODULE_NOTIFY_EVICTED;
    // SAFETY: guaranteed by the caller. These calls fail only for events that the server does not know.
    unsafe {
        for id in events {
            api!(RedisModule_SubscribeToServerEvent(
                ctx,
                RedisModuleEvent { id, dataver: 1 },
                Some(on_server_event::<M>)
            ));
        }
        api!(RedisModule_SubscribeToKeyspaceEvents(ctx, classes, Some(on_key_event::<M>)));
    }
}

extern "C" fn on_server_event<M: Module>(_: *mut RedisModuleCtx, event: RedisModuleEvent, _: u64, data: *mut c_void) {
    crate::contain(|| {
        Server::forget_config();
        if event.id == raw::REDISMODULE_EVENT_CONFIG {
            return;
        }
        Memos::reset();
        M::notice(match event.id {
            raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED => ServerEvent::RoleChanged,
            raw::REDISMODULE_EVENT_FLUSHDB => {
                // SAFETY: this event's data is a `RedisModuleFlushInfo`.
                let db = unsafe { (*data.cast::<raw::RedisModuleFlushInfoV1>()).dbnum };
                ServerEvent::Flushed { db: (db >= 0).then_some(db) }
            }
            _ => ServerEvent::DataReplaced,
        });
    });
}

extern "C" fn on_key_event<M: Module>(
    _: *mut RedisModuleCtx,
    _: c_int,
    event: *const c_char,
    key: *mut RedisModuleString,
) -> c_int {
    // SAFETY: the event's name and the key live until this returns.
    let (event, key) = unsafe { (CStr::from_ptr(event).to_bytes(), bytes(key)) };
    crate::contain(|| {
        Memos::forget(key);
        if matches!(event, b"restore" | b"rename_to" | b"copy_to" | b"move_to") {
            M::notice(ServerEvent::KeyArrived(key));
        } else if key.contains(&b'@') {
            M::notice(ServerEvent::OwnKeyChanged(key));
        }
    });
    OK
}

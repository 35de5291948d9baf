//! The server's state, the module's own context, and statics that the global lock guards.

use std::cell::RefCell;
use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use redis_module::raw::{self, RedisModuleCtx};

use super::builtin::Missing;
use super::string::Str;
use super::{Keyspace, Waker, keyspace, module, set_timer, write_probe};
use crate::base::{Problem, Shares, Tick};
use crate::ports::{self, Purpose};

/// Set once the append-only file is known to be complete.
static HAS_WHOLE_AOF: Gil<()> = Gil::empty();
static EVICTS_ANY_KEY: Gil<bool> = Gil::empty();
static MAXMEMORY: Gil<Option<usize>> = Gil::empty();
static CONTEXT: AtomicPtr<RedisModuleCtx> = AtomicPtr::new(null_mut());

/// The module's detached context, which is never freed.
///
/// Writes through it are propagated when the enclosing command or timer returns, so it must not be used for writes
/// anywhere else.
pub(super) fn context() -> *mut RedisModuleCtx {
    CONTEXT.load(Ordering::Acquire)
}

/// # Safety
/// `load` is the context that Redis passed to the module's load function.
pub(super) unsafe fn detach_context(load: *mut RedisModuleCtx) {
    // SAFETY: guaranteed by the caller.
    CONTEXT.store(unsafe { api!(RedisModule_GetDetachedThreadSafeContext(load)) }, Ordering::Release);
}

/// A static that only Redis's callbacks touch.
pub struct Gil<T>(RefCell<Option<T>>);

// SAFETY: Redis runs every callback under its global lock, and no other code names these statics.
unsafe impl<T> Sync for Gil<T> {}

impl<T> Gil<T> {
    pub const fn empty() -> Self {
        Self(RefCell::new(None))
    }

    pub fn replace(&self, value: Option<T>) -> Option<T> {
        self.0.replace(value)
    }

    /// `None` if the value is not set, or is in use further up the stack.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.try_borrow_mut().ok()?.as_mut().map(work)
    }
}

/// A snapshot of the server's role and limits.
#[derive(Clone, Copy)]
pub struct Server(pub(super) c_int);

impl Server {
    pub fn now() -> Self {
        // SAFETY: the context is valid.
        Self(unsafe { api!(RedisModule_GetContextFlags(context())) })
    }

    pub(super) fn has(self, flag: u32) -> bool {
        self.0 as u32 & flag != 0
    }

    pub fn is_replica(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_SLAVE)
    }

    pub fn has_aof(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_AOF)
    }

    pub fn is_cluster(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_CLUSTER)
    }

    /// Runs a command that replies with text. Gives none if it fails.
    pub(super) fn ask(command: &CStr, arguments: &[&str]) -> String {
        let arguments: Vec<Str> = arguments.iter().map(|argument| Str::new(argument.as_bytes())).collect();
        let arguments: Vec<_> = arguments.iter().map(Str::raw).collect();
        // SAFETY: the format matches the arguments, and the reply is freed after its text is copied.
        unsafe {
            let reply =
                api!(RedisModule_Call(context(), command.as_ptr(), c"v".as_ptr(), arguments.as_ptr(), arguments.len()));
            if reply.is_null() {
                return String::new();
            }
            let mut length = 0;
            let start = api!(RedisModule_CallReplyStringPtr(reply, &mut length));
            let text = (!start.is_null())
                .then(|| String::from_utf8_lossy(std::slice::from_raw_parts(start.cast(), length)).into_owned());
            api!(RedisModule_FreeCallReply(reply));
            text.unwrap_or_default()
        }
    }

    pub fn is_loading(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING)
    }

    /// Propagating a write during a write pause aborts the server.
    pub fn takes_writes(self) -> bool {
        // SAFETY: the function only reads a flag.
        !self.is_replica() && !self.is_loading() && unsafe { api!(RedisModule_AvoidReplicaTraffic()) } == 0
    }

    /// The share of `maxmemory` in use, or 0 if there is no limit.
    pub fn memory_used(self) -> f32 {
        if !self.has_memory_limit() {
            return 0.0;
        }
        // SAFETY: the function only reads counters.
        unsafe { api!(RedisModule_GetUsedMemoryRatio()) }
    }

    pub fn memory_shares(self) -> Shares {
        if !self.has_memory_limit() {
            return Shares::default();
        }
        let maxmemory = MAXMEMORY.with(|known| *known).unwrap_or_else(|| {
            let maxmemory = Self::info(c"memory", c"maxmemory").parse().ok().filter(|&bytes| bytes > 0);
            MAXMEMORY.replace(Some(maxmemory));
            maxmemory
        });
        Shares::new(maxmemory, self.memory_used(), self.evicts_keys_that_expire())
    }

    pub fn has_memory_limit(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_MAXMEMORY)
    }

    pub fn evicts_keys_that_expire(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    pub fn evicts_any_key(self) -> bool {
        EVICTS_ANY_KEY.with(|known| *known).unwrap_or_else(|| {
            let evicts = Self::info(c"memory", c"maxmemory_policy").starts_with("allkeys");
            EVICTS_ANY_KEY.replace(Some(evicts));
            evicts
        })
    }

    /// False until the rewrite that starts the file has ended. Before that, writes would not survive a crash.
    pub fn has_whole_aof(self) -> bool {
        let field = |name| Self::info(c"persistence", name);
        let is_whole = HAS_WHOLE_AOF.with(|()| ()).is_some()
            || (field(c"aof_rewrite_in_progress") == "0"
                && field(c"aof_rewrite_scheduled") == "0"
                && field(c"aof_last_bgrewrite_status") == "ok");
        HAS_WHOLE_AOF.replace((is_whole && self.has_aof()).then_some(()));
        is_whole
    }

    pub(super) fn forget_config() {
        EVICTS_ANY_KEY.replace(None);
        MAXMEMORY.replace(None);
        // A replica starts its file anew when it resynchronises.
        if !Self::now().has_aof() || Self::now().is_replica() {
            HAS_WHOLE_AOF.replace(None);
        }
    }

    /// Slow, since Redis has to render a section of INFO.
    pub(super) fn info(section: &CStr, field: &CStr) -> String {
        // SAFETY: the field is null or a C string inside `info`, which is freed after its last use.
        unsafe {
            let info = api!(RedisModule_GetServerInfo(context(), section.as_ptr()));
            let value = api!(RedisModule_ServerInfoGetFieldC(info, field.as_ptr()));
            let value = (!value.is_null()).then(|| CStr::from_ptr(value).to_string_lossy().into_owned());
            api!(RedisModule_FreeServerInfo(context(), info));
            value.unwrap_or_default()
        }
    }

    pub(super) fn is_valkey() -> bool {
        let mut found = null_mut::<std::ffi::c_void>();
        // SAFETY: the function writes one pointer.
        unsafe { api!(RedisModule_GetApi(c"ValkeyModule_Alloc".as_ptr(), (&raw mut found).cast())) == super::OK }
    }

    /// Whether the server may leave it to the module to redirect a call by its id, as Redis 8.8 does.
    pub fn routes_by_keys_only(self) -> bool {
        // SAFETY: the function returns a constant.
        self.is_cluster() && unsafe { api!(RedisModule_GetServerVersion()) } >= 8 << 16 && !Self::is_valkey()
    }
}

impl ports::Server for Keyspace {
    fn is_replica(&self) -> bool {
        self.server().is_replica()
    }

    fn is_loading(&self) -> bool {
        self.server().is_loading()
    }

    fn takes_writes(&self) -> bool {
        self.server().takes_writes()
    }

    fn memory_used(&self) -> f32 {
        self.server().memory_used()
    }

    fn memory_shares(&self) -> Shares {
        self.server().memory_shares()
    }

    fn has_memory_limit(&self) -> bool {
        self.server().has_memory_limit()
    }

    fn evicts_keys_that_expire(&self) -> bool {
        self.server().evicts_keys_that_expire()
    }

    fn evicts_any_key(&self) -> bool {
        self.server().evicts_any_key()
    }

    fn has_aof(&self) -> bool {
        self.server().has_aof()
    }

    fn has_whole_aof(&self) -> bool {
        self.server().has_whole_aof()
    }

    fn write_refusal(&self, key: &[u8]) -> Option<String> {
        write_probe::write_refusal(key)
    }

    fn select(&mut self, db: i32) -> bool {
        keyspace::select(db)
    }

    fn counts_blocked_writes(&self) -> bool {
        // SAFETY: the function returns a constant.
        unsafe { api!(RedisModule_GetServerVersion()) >= (7 << 16) + 12 }
    }

    fn missing_command(&self, purpose: Purpose) -> Option<Problem> {
        Missing::problem(self.server(), purpose)
    }

    fn wake(&self) {
        Waker::wake();
    }

    fn wake_at(&self, due: Tick) {
        set_timer(due.since(Tick::now()), module::wake);
    }
}

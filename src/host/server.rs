//! The server's state, the module's own context, and statics that the global lock guards.

use std::cell::RefCell;
use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use redis_module::raw::{self, RedisModuleCtx};

static EVICTS_ANY_KEY: Gil<bool> = Gil::empty();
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

    /// The reply to `CLUSTER NODES`.
    pub fn cluster_nodes() -> String {
        // SAFETY: the format matches the arguments, and the reply is freed after its text is copied.
        unsafe {
            let reply = api!(RedisModule_Call(context(), c"CLUSTER".as_ptr(), c"c".as_ptr(), c"NODES".as_ptr()));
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

    pub fn has_memory_limit(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_MAXMEMORY)
    }

    pub fn evicts_keys_that_expire(self) -> bool {
        self.has(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    pub fn evicts_any_key(self) -> bool {
        EVICTS_ANY_KEY.with(|known| *known).unwrap_or_else(|| {
            let evicts = Self::ask_eviction_policy();
            EVICTS_ANY_KEY.replace(Some(evicts));
            evicts
        })
    }

    pub(super) fn forget_config() {
        EVICTS_ANY_KEY.replace(None);
    }

    /// Slow, since Redis has to render a section of INFO.
    fn ask_eviction_policy() -> bool {
        // SAFETY: the field is null or a C string inside `info`, which is freed after its last use.
        unsafe {
            let info = api!(RedisModule_GetServerInfo(context(), c"memory".as_ptr()));
            let policy = api!(RedisModule_ServerInfoGetFieldC(info, c"maxmemory_policy".as_ptr()));
            let evicts = !policy.is_null() && CStr::from_ptr(policy).to_bytes().starts_with(b"allkeys");
            api!(RedisModule_FreeServerInfo(context(), info));
            evicts
        }
    }
}

//! The client whose command is running, and clients that wait for a reply.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::rc::Rc;
use std::time::Duration;

use super::acl::User;
use super::tracking::Hold;
use super::{Gil, OK, Server, Tracked, output};
use crate::base::error::{Code, Result};
use crate::base::{HashMap, Presence};
use crate::ports::{self, Access, Command, Permission, Protocol, Reply, Waiter};
use redis_module::raw::{self, RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

/// The blocked clients that wait for a write.
static WRITERS: Gil<HashMap<*mut RedisModuleBlockedClient, Presence>> = Gil::empty();

pub struct Client {
    ctx: *mut RedisModuleCtx,
    flags: Server,
    user: User,
    is_blocked: bool,
    hold: Cell<Option<Hold>>,
}

impl Client {
    /// # Safety
    /// `ctx` is the context of a command, and the value does not outlive that command.
    pub(super) unsafe fn new(ctx: *mut RedisModuleCtx) -> Self {
        // SAFETY: guaranteed by the caller.
        unsafe {
            let flags = Server(api!(RedisModule_GetContextFlags(ctx)));
            Self {
                ctx,
                flags,
                user: User::of(ctx, flags.has(raw::REDISMODULE_CTX_FLAGS_LUA)),
                is_blocked: false,
                hold: Cell::default(),
            }
        }
    }

    pub(super) fn raw(&self) -> *mut RedisModuleCtx {
        self.ctx
    }

    /// Whether the call's reply is up to a `Waiter`.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub fn server(&self) -> Server {
        self.flags
    }

    /// Suspends the client until the returned value gets its reply. The command itself must then send none.
    fn block(&self, command: &'static Command) -> Blocked {
        // Without this callback Redis refuses `CLIENT UNBLOCK`, which could not stop a commit.
        let on_unblock: raw::RedisModuleCmdFunc = if command.writes() { None } else { Some(on_unblock) };
        // Deadlines are the module's own: Redis 7.0 sends no reply at all if its timeout and the result coincide.
        // SAFETY: blocking is allowed, and the callbacks match the data that `Blocked` passes.
        let handle = unsafe { api!(RedisModule_BlockClient(self.ctx, Some(on_reply), on_unblock, Some(on_free), 0)) };
        let writer = command.writes().then(Presence::default);
        if let Some(writer) = &writer {
            let mut all = WRITERS.replace(None).unwrap_or_default();
            all.insert(handle, writer.clone());
            WRITERS.replace(Some(all));
            // SAFETY: the handle is valid.
            unsafe { api!(RedisModule_SetDisconnectCallback(handle, Some(on_writer_gone))) };
        }
        Blocked {
            handle,
            command,
            writer,
            reply: None,
            protocol: ports::Client::protocol(self),
            hold: self.hold.take(),
        }
    }
}

impl Access for Client {
    fn admit(&mut self, command: &Command, arguments: &[&[u8]], db: i32) -> Result<()> {
        self.user.admit(command, arguments, db)
    }

    fn admitted_to(&self, command: &Command, arguments: &[&[u8]], db: i32) -> Result<Rc<dyn Access>> {
        self.user.admitted_to(command, arguments, db)
    }

    fn check(&self, key: &[u8], permission: Permission) -> Result<()> {
        self.user.check(key, permission)
    }
}

impl ports::Client for Client {
    fn id(&self) -> u64 {
        // SAFETY: the context is a running command's.
        unsafe { api!(RedisModule_GetClientId(self.ctx)) }
    }

    fn protocol(&self) -> Protocol {
        if self.flags.has(raw::REDISMODULE_CTX_FLAGS_RESP3) { Protocol::Resp3 } else { Protocol::Resp2 }
    }

    /// Blocking there would break the protocol or the server.
    fn may_block(&self) -> bool {
        !self.flags.has(
            raw::REDISMODULE_CTX_FLAGS_LUA
                | raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_MULTI,
        )
    }

    fn reads_from_replicas(&self) -> bool {
        let description = Server::ask(c"CLIENT", &["LIST", "ID", &self.id().to_string()]);
        description.split(' ').any(|field| field.strip_prefix("flags=").is_some_and(|flags| flags.contains('r')))
    }

    fn is_tracking(&self) -> bool {
        Tracked::is_client(self.id())
    }

    fn track_unbacked(&self, key: &[u8], life: Duration) {
        self.hold.set(Hold::new(self.id(), key, life));
    }

    fn park(&mut self, command: &'static Command) -> Box<dyn Waiter> {
        self.is_blocked = self.may_block();
        Box::new(Parked { blocked: self.is_blocked.then(|| self.block(command)), user: self.user.take() })
    }
}

struct Parked {
    user: User,
    blocked: Option<Blocked>,
}

impl Access for Parked {
    fn admit(&mut self, command: &Command, arguments: &[&[u8]], db: i32) -> Result<()> {
        self.user.admit(command, arguments, db)
    }

    fn admitted_to(&self, command: &Command, arguments: &[&[u8]], db: i32) -> Result<Rc<dyn Access>> {
        self.user.admitted_to(command, arguments, db)
    }

    fn check(&self, key: &[u8], permission: Permission) -> Result<()> {
        self.user.check(key, permission)
    }
}

impl Waiter for Parked {
    fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    fn presence(&self) -> Option<&Presence> {
        self.blocked.as_ref()?.writer.as_ref()
    }

    fn answer(mut self: Box<Self>, reply: Reply) {
        if let Some(blocked) = &mut self.blocked {
            blocked.reply = Some(reply);
        }
    }
}

/// Redis needs each blocked client released exactly once, even one that has gone, so dropping this does it.
struct Blocked {
    handle: *mut RedisModuleBlockedClient,
    command: &'static Command,
    writer: Option<Presence>,
    reply: Option<Reply>,
    protocol: Protocol,
    hold: Option<Hold>,
}

/// What Redis carries from `Blocked` to the callbacks.
type Parcel = (Reply, Protocol, Option<Hold>);

impl Drop for Blocked {
    fn drop(&mut self) {
        if self.writer.is_some() {
            forget_writer(self.handle);
        }
        let reply: Box<Parcel> = Box::new((
            self.reply.take().unwrap_or_else(|| Reply::Error(self.command.failure())),
            self.protocol,
            self.hold.take(),
        ));
        // SAFETY: the handle is valid until this call, and `on_free` takes the box back.
        unsafe { api!(RedisModule_UnblockClient(self.handle, Box::into_raw(reply).cast())) };
    }
}

extern "C" fn on_reply(ctx: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    // SAFETY: the private data is the `Parcel` that `Blocked` boxed.
    crate::base::contain(|| unsafe {
        let (reply, protocol, hold) = &*api!(RedisModule_GetBlockedClientPrivateData(ctx)).cast::<Parcel>();
        let refusal = hold.as_ref().filter(|_| !matches!(reply, Reply::Error(_))).and_then(Hold::refusal);
        output::send(ctx, refusal.map(Reply::Error).as_ref().unwrap_or(reply), *protocol);
    });
    OK
}

fn forget_writer(handle: *mut RedisModuleBlockedClient) {
    if let Some(writer) = WRITERS.with(|all| all.remove(&handle)).flatten() {
        writer.end();
    }
}

/// Runs when the connection closes, and when Redis sends an error of its own: on becoming a replica, or when the
/// cluster goes down.
extern "C" fn on_writer_gone(_: *mut RedisModuleCtx, handle: *mut RedisModuleBlockedClient) {
    crate::base::contain(|| forget_writer(handle));
}

/// Runs for `CLIENT UNBLOCK`.
extern "C" fn on_unblock(ctx: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    let reply = Reply::Error(Code::MysqlTimeout.because("the client was unblocked before MySQL answered"));
    // SAFETY: this is a reply callback's context.
    crate::base::contain(|| unsafe { output::send(ctx, &reply, Protocol::Resp2) });
    OK
}

extern "C" fn on_free(_: *mut RedisModuleCtx, reply: *mut c_void) {
    // SAFETY: Redis calls this once with the `Parcel` that `Blocked` boxed.
    crate::base::contain(|| drop(unsafe { Box::from_raw(reply.cast::<Parcel>()) }));
}

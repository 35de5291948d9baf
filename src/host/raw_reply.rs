//! Sends ready-encoded RESP to a client. That costs a fraction of one API call for each string.
//!
//! The API passes encoded bytes on only from the reply to a command. So the module keeps replies of several lengths as
//! carriers, and writes its own bytes over one before passing it on.

use std::ptr::null_mut;

use redis_module::raw::{RedisModuleCallReply, RedisModuleCtx};

use super::server::context;
use super::string::c_line;
use super::{Argument, Command, Gil, Routing};

/// `+`, and the line's end.
pub(super) const SHORTEST: usize = 3;
/// Carriers have every length up to about this, and multiples of it beyond.
const STEP: usize = 256;
const LONGEST: usize = 16 * STEP;

static CARRIERS: Gil<Vec<Carrier>> = Gil::empty();
static WANTED_LENGTH: Gil<usize> = Gil::empty();

pub(super) const MAKE_CARRIER: Command = Command {
    name: "mycache._carrier",
    summary: "Internal: makes a buffer for replies",
    complexity: "O(1)",
    flags: "readonly no-monitor no-slowlog allow-loading allow-stale",
    categories: "",
    tips: "",
    arity: 1,
    routing: Routing::None,
    arguments: &[] as &[Argument],
};

/// # Safety
/// `ctx` is the context of a running command.
pub(super) unsafe fn make_carrier(ctx: *mut RedisModuleCtx) {
    let filling = WANTED_LENGTH.replace(None).map(|length| c_line(&"-".repeat(length - SHORTEST)));
    // SAFETY: guaranteed by the caller.
    unsafe {
        match filling {
            Some(filling) => api!(RedisModule_ReplyWithSimpleString(ctx, filling.as_ptr())),
            None => api!(RedisModule_ReplyWithError(ctx, c"ERR this command is internal".as_ptr())),
        }
    };
}

/// Never freed. `bytes` is the reply's own copy of its protocol text.
#[derive(Clone, Copy)]
struct Carrier {
    reply: *mut RedisModuleCallReply,
    bytes: *mut u8,
}

impl Carrier {
    const UNMADE: Self = Self { reply: null_mut(), bytes: null_mut() };

    fn of(length: usize) -> Self {
        let index = if length < STEP + SHORTEST { length } else { STEP + SHORTEST + length / STEP };
        let known = CARRIERS.with(|all| all[index]).filter(|carrier| !carrier.reply.is_null());
        known.unwrap_or_else(|| {
            let carrier = Self::new(length);
            let mut all =
                CARRIERS.replace(None).unwrap_or_else(|| vec![Self::UNMADE; STEP + SHORTEST + LONGEST / STEP + 1]);
            all[index] = carrier;
            CARRIERS.replace(Some(all));
            carrier
        })
    }

    fn new(length: usize) -> Self {
        WANTED_LENGTH.replace(Some(length));
        // SAFETY: the format takes no arguments. The reply refers to the context, which is never freed.
        unsafe {
            let (reply, mut actual) =
                (api!(RedisModule_Call(context(), c"mycache._carrier".as_ptr(), c"".as_ptr())), 0);
            assert!(!reply.is_null(), "Redis refused to run mycache._carrier");
            // Redis parses a reply once, when it is first asked about it. That has to be now.
            api!(RedisModule_CallReplyType(reply));
            let bytes = api!(RedisModule_CallReplyProto(reply, &mut actual)).cast_mut().cast();
            assert_eq!(actual, length);
            Self { reply, bytes }
        }
    }
}

/// # Safety
/// `ctx` is the context of a running command or reply callback. `resp` is empty or at least `SHORTEST` long, and is
/// what the client expects next.
pub(super) unsafe fn send(ctx: *mut RedisModuleCtx, mut resp: &[u8]) {
    while !resp.is_empty() {
        let length = if resp.len() < STEP + SHORTEST {
            resp.len()
        } else {
            ((resp.len() - SHORTEST) / STEP * STEP).min(LONGEST)
        };
        let carrier = Carrier::of(length);
        // SAFETY: the carrier's text is a heap block of `length` bytes that Redis has handed over, and reads only here.
        unsafe {
            carrier.bytes.copy_from_nonoverlapping(resp.as_ptr(), length);
            api!(RedisModule_ReplyWithCallReply(ctx, carrier.reply));
        }
        resp = &resp[length..];
    }
}

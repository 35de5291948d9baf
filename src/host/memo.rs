//! Ready-encoded replies for the hottest rows. Sending one costs less than `HGETALL`.
//!
//! A memo stands for the hash as it was, so every keyspace event on its key drops it. Its stamp is checked like the
//! hash's own.

use std::rc::Rc;

use lru::LruCache;
use redis_module::raw::{self, RedisModuleCallReply};
use strum::EnumCount;

use super::server::context;
use super::{Argument, Client, Command, Gil, Routing};
use crate::cache::{Stamp, fingerprint};
use crate::error::Code;
use crate::reply::Reply;

const MOST_BYTES: usize = 16 << 20;
const LARGEST_ROW: usize = 16 << 10;
/// Redis's reply object, and the bookkeeping here.
const OVERHEAD: usize = 256;
const FILTER_SLOTS: usize = 1 << 14;

static MEMOS: Gil<Memos> = Gil::empty();
static TO_ENCODE: Gil<Reply> = Gil::empty();

/// Redis hands out encoded replies only as the result of a command, so the module calls this one.
pub(super) const ENCODE: Command = Command {
    name: "mycache._encode",
    summary: "Internal: encodes a hot row's reply",
    complexity: "O(1)",
    flags: "readonly no-monitor no-slowlog deny-script",
    categories: "",
    tips: "",
    arity: 1,
    routing: Routing::None,
    arguments: &[] as &[Argument],
};

pub(super) fn encode_command() -> Reply {
    TO_ENCODE.replace(None).unwrap_or_else(|| Reply::Error(Code::Err.because("this command is internal to mycache")))
}

#[derive(Clone, Copy, strum::EnumCount)]
pub enum Form {
    Resp2,
    Resp3,
    Json,
}

pub struct Encoded(*mut RedisModuleCallReply);

impl Encoded {
    fn new(reply: &Reply, form: Form) -> Option<(Self, usize)> {
        TO_ENCODE.replace(Some(reply.clone()));
        let format = if matches!(form, Form::Resp3) { c"3" } else { c"" };
        let mut length = 0;
        // SAFETY: the format takes no arguments. The reply refers to the context, which is never freed.
        unsafe {
            let encoded = api!(RedisModule_Call(context(), c"mycache._encode".as_ptr(), format.as_ptr()));
            let was_taken = TO_ENCODE.replace(None).is_none();
            let encoded = (!encoded.is_null()).then(|| Self(encoded)).filter(|_| was_taken)?;
            api!(RedisModule_CallReplyProto(encoded.0, &mut length));
            Some((encoded, length))
        }
    }

    pub(super) fn raw(&self) -> *mut raw::RedisModuleCallReply {
        self.0
    }
}

impl Drop for Encoded {
    fn drop(&mut self) {
        // SAFETY: the reply is ours.
        unsafe { api!(RedisModule_FreeCallReply(self.0)) }
    }
}

struct Memo {
    stamp: Stamp,
    forms: [Option<Rc<Encoded>>; Form::COUNT],
    bytes: usize,
    is_used: bool,
}

pub struct Memos {
    memos: LruCache<Box<[u8]>, Memo>,
    bytes: usize,
    /// Keys that were hit lately, with how often. Only repeated hits earn a memo, so a scan does not churn them.
    recent: Vec<(u16, u8)>,
}

impl Memos {
    pub fn reset() {
        MEMOS.replace(Some(Self { memos: LruCache::unbounded(), bytes: 0, recent: vec![(0, 0); FILTER_SLOTS] }));
    }

    pub(super) fn get(key: &[u8], form: Form) -> Option<(Stamp, Reply)> {
        MEMOS.with(|all| {
            let memo = all.memos.get_mut(key)?;
            memo.is_used = true;
            Some((memo.stamp, Reply::Encoded(memo.forms[form as usize].clone()?)))
        })?
    }

    /// Reports a hit that had no memo, with the reply that it got.
    pub fn offer(client: &Client, key: &[u8], form: Form, stamp: Stamp, row_bytes: usize, reply: &Reply) {
        if row_bytes > LARGEST_ROW || !client.may_block() || MEMOS.with(|all| all.is_hot(key)) != Some(true) {
            return;
        }
        let Some((encoded, length)) = Encoded::new(reply, form) else { return };
        MEMOS.with(|all| {
            let empty = || Memo { stamp, forms: Default::default(), bytes: 0, is_used: true };
            let memo = all.memos.get_or_insert_mut(key.into(), empty);
            memo.forms[form as usize] = Some(Rc::new(encoded));
            memo.bytes += length + key.len() + OVERHEAD;
            all.bytes += length + key.len() + OVERHEAD;
            while all.bytes > MOST_BYTES {
                all.drop_oldest();
            }
        });
    }

    fn is_hot(&mut self, key: &[u8]) -> bool {
        let print = fingerprint(key);
        let (tag, hits) = &mut self.recent[print as usize % FILTER_SLOTS];
        let own_tag = (print >> 48) as u16;
        (*tag, *hits) = (own_tag, if *tag == own_tag { (*hits + 1) % 3 } else { 0 });
        *hits == 2
    }

    pub(super) fn forget(key: &[u8]) {
        MEMOS.with(|all| all.bytes -= all.memos.pop(key).map_or(0, |memo| memo.bytes));
    }

    /// Drops some of the memos that have not been used since they were last looked at here.
    pub fn age(count: usize) {
        MEMOS.with(|all| {
            for _ in 0..count.min(all.memos.len()) {
                let Some((key, memo)) = all.memos.pop_lru() else { break };
                if memo.is_used {
                    all.memos.put(key, Memo { is_used: false, ..memo });
                } else {
                    all.bytes -= memo.bytes;
                }
            }
        });
    }

    fn drop_oldest(&mut self) {
        self.bytes -= self.memos.pop_lru().map_or(self.bytes, |(_, memo)| memo.bytes);
    }
}

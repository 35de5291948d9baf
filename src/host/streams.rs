//! Redis Streams, for the write-behind queue. Ids are one number: the milliseconds, then 20 bits of sequence.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use redis_module::raw::{self, RedisModuleStreamID};
use smallvec::SmallVec;

use super::builtin::Builtin;
use super::keyspace::{announce, unlink};
use super::open_key::Open;
use super::string::Str;
use super::{Keyspace, OK};
use crate::ports::{Audience, StreamEntry, Streams};

const SEQUENCE_BITS: u32 = 20;

fn split(id: u64) -> RedisModuleStreamID {
    RedisModuleStreamID { ms: id >> SEQUENCE_BITS, seq: id & ((1 << SEQUENCE_BITS) - 1) }
}

fn join(id: RedisModuleStreamID) -> u64 {
    id.ms << SEQUENCE_BITS | id.seq
}

fn text(id: RedisModuleStreamID) -> Str {
    let (mut ms, mut seq) = (itoa::Buffer::new(), itoa::Buffer::new());
    Str::new([ms.format(id.ms), "-", seq.format(id.seq)].concat().as_bytes())
}

fn replicate(command: Builtin, event: &CStr, name: &Str, arguments: &[&Str]) {
    let arguments: SmallVec<[_; 8]> = arguments.iter().map(|argument| argument.raw()).collect();
    command.replicate(Audience::All, name, &arguments);
    announce(name, raw::REDISMODULE_NOTIFY_STREAM, event);
}

fn open(name: &Str) -> Option<Open> {
    Open::for_writing(name).filter(|key| key.is(raw::REDISMODULE_KEYTYPE_STREAM))
}

impl Streams for Keyspace {
    fn stream_id_after(&self, last: u64) -> u64 {
        // SAFETY: the function only reads the clock.
        ((unsafe { api!(RedisModule_Milliseconds()) } as u64) << SEQUENCE_BITS).max(last + 1)
    }

    fn append(&mut self, key: &[u8], id: Option<u64>, fields: &[&[u8]]) -> bool {
        let (name, fields): (_, SmallVec<[Str; 8]>) =
            (Str::new(key), fields.iter().map(|field| Str::new(field)).collect());
        let Some(stream) = Open::for_writing(&name) else { return false };
        let (mut own, mut pointers) =
            (split(id.unwrap_or(0)), fields.iter().map(Str::raw).collect::<SmallVec<[_; 8]>>());
        let flags = if id.is_some() { 0 } else { raw::REDISMODULE_STREAM_ADD_AUTOID as c_int };
        // SAFETY: the key is open for writing, and there are as many pairs of strings as stated.
        let is_added = unsafe {
            api!(RedisModule_StreamAdd(stream.0, flags, &mut own, pointers.as_mut_ptr(), fields.len() as i64 / 2)) == OK
        };
        drop(stream);
        if is_added {
            let id = text(own);
            replicate(
                Builtin::AddToStream,
                c"xadd",
                &name,
                &[&id].into_iter().chain(&fields).collect::<SmallVec<[_; 8]>>(),
            );
        }
        is_added
    }

    fn stream_entries(&self, key: &[u8], first: u64, mut bytes: usize) -> Vec<StreamEntry> {
        let Some(stream) = open(&Str::new(key)) else { return Vec::new() };
        let (mut entries, mut id, mut field, mut value) = (Vec::new(), split(0), null_mut(), null_mut());
        // SAFETY: the key is an open stream that nothing changes meanwhile. The strings are ours to free.
        unsafe {
            api!(RedisModule_StreamIteratorStart(stream.0, 0, &mut split(first), null_mut()));
            while bytes > 0 && api!(RedisModule_StreamIteratorNextID(stream.0, &mut id, null_mut())) == OK {
                let mut fields = Vec::new();
                while api!(RedisModule_StreamIteratorNextField(stream.0, &mut field, &mut value)) == OK {
                    fields.extend(
                        [Str::adopt(field), Str::adopt(value)].iter().flatten().map(|own| own.bytes().to_vec()),
                    );
                }
                bytes = bytes.saturating_sub(fields.iter().map(Vec::len).sum());
                entries.push((join(id), fields));
            }
            api!(RedisModule_StreamIteratorStop(stream.0));
        }
        entries
    }

    fn trim_stream(&mut self, key: &[u8], id: u64) {
        let (name, mut next) = (Str::new(key), split(id + 1));
        // SAFETY: the key is a stream that is open for writing.
        let trim = |stream: &Open| unsafe { api!(RedisModule_StreamTrimByID(stream.0, 0, &mut next)) } > 0;
        if open(&name).filter(trim).is_some_and(|stream| !remove_if_empty(&stream, &name)) {
            replicate(Builtin::TrimStream, c"xtrim", &name, &[&Str::new(b"MINID"), &text(next)]);
        }
    }

    fn remove_from_stream(&mut self, key: &[u8], id: u64) {
        let (name, mut id) = (Str::new(key), split(id));
        // SAFETY: the key is a stream that is open for writing.
        let delete = |stream: &Open| unsafe { api!(RedisModule_StreamDelete(stream.0, &mut id)) } == OK;
        if open(&name).filter(delete).is_some_and(|stream| !remove_if_empty(&stream, &name)) {
            replicate(Builtin::DeleteFromStream, c"xdel", &name, &[&text(id)]);
        }
    }

    fn stream_length(&self, key: &[u8]) -> usize {
        open(&Str::new(key)).as_ref().map_or(0, length)
    }
}

fn length(stream: &Open) -> usize {
    // SAFETY: the key is open.
    unsafe { api!(RedisModule_ValueLength(stream.0)) }
}

fn remove_if_empty(stream: &Open, name: &Str) -> bool {
    let is_removed = length(stream) == 0 && unlink(stream, name);
    if is_removed {
        announce(name, raw::REDISMODULE_NOTIFY_GENERIC, c"del");
    }
    is_removed
}

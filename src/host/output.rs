//! Writes a reply to a client, in the protocol that the client speaks.

use std::ffi::c_long;

use redis_module::raw::RedisModuleCtx;

use super::string::c_line;
use crate::error::Code;
use crate::model::result_set;
use crate::reply::Reply;

/// # Safety
/// `ctx` is the context of a running command or reply callback.
pub unsafe fn send(ctx: *mut RedisModuleCtx, reply: &Reply) {
    // SAFETY: guaranteed by the caller. Redis copies what it is given, and each length is followed by that many items.
    unsafe {
        let bulk = |bytes: &[u8]| api!(RedisModule_ReplyWithStringBuffer(ctx, bytes.as_ptr().cast(), bytes.len()));
        let nullable = |value: Option<&[u8]>| value.map_or_else(|| api!(RedisModule_ReplyWithNull(ctx)), bulk);
        match reply {
            Reply::Ok => _ = api!(RedisModule_ReplyWithSimpleString(ctx, c"OK".as_ptr())),
            Reply::Nil => _ = api!(RedisModule_ReplyWithNull(ctx)),
            Reply::Integer(value) => _ = api!(RedisModule_ReplyWithLongLong(ctx, *value)),
            Reply::Bulk(bytes) => _ = bulk(bytes),
            Reply::Error(error) => _ = api!(RedisModule_ReplyWithError(ctx, c_line(&error.to_string()).as_ptr())),
            Reply::Encoded(encoded) => _ = api!(RedisModule_ReplyWithCallReply(ctx, encoded.raw())),
            Reply::Array(items) => {
                api!(RedisModule_ReplyWithArray(ctx, items.len() as c_long));
                items.iter().for_each(|item| send(ctx, item));
            }
            Reply::Map(pairs) => {
                api!(RedisModule_ReplyWithMap(ctx, pairs.len() as c_long));
                for (name, value) in pairs {
                    bulk(name.as_bytes());
                    send(ctx, value);
                }
            }
            Reply::Rows(result) => {
                let Some((columns, cells)) = result_set::unpack(&result.1) else {
                    return send(ctx, &Reply::Error(Code::Err.because("the stored result is damaged; delete its key")));
                };
                let (names, values) = cells.split_at(columns);
                api!(RedisModule_ReplyWithArray(ctx, (values.len() / columns) as c_long));
                for row in values.chunks(columns) {
                    api!(RedisModule_ReplyWithMap(ctx, columns as c_long));
                    names.iter().zip(row).flat_map(|(name, value)| [name, value]).for_each(|cell| _ = nullable(*cell));
                }
            }
            Reply::Row { def, row, columns } => {
                let count = columns.as_ref().map_or(def.columns.len(), |columns| columns.len());
                api!(RedisModule_ReplyWithMap(ctx, count as c_long));
                for column in (0..count).map(|index| columns.as_ref().map_or(index, |columns| columns[index])) {
                    bulk(def.columns[column].name.as_bytes());
                    nullable(row.1.get(column));
                }
            }
        }
    }
}

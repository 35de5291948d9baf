//! Writes a reply to a client, in the protocol that the client speaks.

use redis_module::raw::RedisModuleCtx;

use super::string::c_line;
use super::{Gil, raw_reply};
use crate::base::error::{Error, one_line};
use crate::ports::{Protocol, Reply};
use crate::schema::Grid;
use crate::schema::result_set::Unpacked;

/// A string this long goes to Redis as it is, which saves two copies.
const LONG_STRING: usize = 2048;
const MOST_BUFFERED: usize = 16 << 10;

static BUFFER: Gil<Vec<u8>> = Gil::empty();

struct Encoder {
    resp: Vec<u8>,
    protocol: Protocol,
    /// If set, the context of a running command or reply callback, to which the bytes go as they add up.
    ctx: Option<*mut RedisModuleCtx>,
}

pub(super) fn encode(reply: &Reply, protocol: Protocol) -> Vec<u8> {
    let mut encoder = Encoder { resp: Vec::with_capacity(512), protocol, ctx: None };
    encoder.push(reply);
    encoder.resp
}

/// # Safety
/// `ctx` is the context of a running command or reply callback.
pub unsafe fn send(ctx: *mut RedisModuleCtx, reply: &Reply, protocol: Protocol) {
    // SAFETY: guaranteed by the caller.
    unsafe {
        match reply {
            // So that Redis counts it.
            Reply::Error(error) => _ = api!(RedisModule_ReplyWithError(ctx, c_line(&error.to_string()).as_ptr())),
            Reply::Integer(number) => _ = api!(RedisModule_ReplyWithLongLong(ctx, *number)),
            Reply::Encoded(resp) => raw_reply::send(ctx, resp),
            _ => {
                let mut encoder = Encoder { resp: BUFFER.replace(None).unwrap_or_default(), protocol, ctx: Some(ctx) };
                encoder.push(reply);
                encoder.flush();
                BUFFER.replace(Some(encoder.resp));
            }
        }
    }
}

impl Encoder {
    fn push(&mut self, reply: &Reply) {
        match reply {
            Reply::Ok => self.resp.extend_from_slice(b"+OK\r\n"),
            Reply::Nil => self.value(None),
            Reply::Integer(number) => self.line(b':', *number),
            Reply::Bulk(bytes) => self.value(Some(bytes)),
            Reply::Error(error) => self.resp.extend(format!("-{}\r\n", one_line(&error.to_string())).bytes()),
            Reply::Encoded(resp) => self.resp.extend_from_slice(resp),
            Reply::Array(items) => {
                self.line(b'*', items.len());
                items.iter().for_each(|item| self.push(item));
            }
            Reply::Map(pairs) => {
                self.map(pairs.len());
                for (name, value) in pairs {
                    self.value(Some(name.as_bytes()));
                    self.push(value);
                }
            }
            Reply::Rows { result, columns } => {
                match Unpacked::new(&result.1).filter(|own| own.has(columns.as_deref().unwrap_or_default())) {
                    Some(result) => self.rows(&result, columns.as_deref()),
                    None => self.push(&Reply::Error(Error::damaged_result())),
                }
            }
            Reply::Columns { def, entry, columns } => match Grid::new(def, &entry.1, columns.as_deref()) {
                Some(grid) => self.grid(&grid),
                None => self.push(&Reply::Error(Error::damaged_result())),
            },
            Reply::Row { def, row, columns } => {
                let fields = def.fields();
                let count = columns.as_ref().map_or(fields.len(), |columns| columns.len());
                self.map(count);
                for column in (0..count).map(|index| columns.as_ref().map_or(index, |columns| columns[index])) {
                    self.value(Some(fields[column].name.as_bytes()));
                    self.value(row.1.get(column));
                }
            }
        }
        self.flush_if_full();
    }

    fn rows(&mut self, result: &Unpacked, columns: Option<&[usize]>) {
        let count = columns.map_or(result.types.len(), <[usize]>::len);
        self.line(b'*', result.rows().len());
        for row in result.rows() {
            self.map(count);
            for column in (0..count).map(|index| columns.map_or(index, |columns| columns[index])) {
                self.value(result.names()[column]);
                self.value(row[column]);
            }
            self.flush_if_full();
        }
    }

    fn grid(&mut self, grid: &Grid) {
        self.line(b'*', 2);
        self.line(b'*', grid.columns().len());
        for (name, kind) in grid.columns() {
            self.line(b'*', 2);
            self.value(Some(name));
            self.value(Some(<&str>::from(kind).as_bytes()));
        }
        self.line(b'*', grid.rows().len());
        for row in grid.rows() {
            self.line(b'*', row.len());
            row.iter().for_each(|value| self.value(*value));
            self.flush_if_full();
        }
    }

    fn line(&mut self, kind: u8, number: impl itoa::Integer) {
        // A copy of a known length needs no call.
        match *itoa::Buffer::new().format(number).as_bytes() {
            [units] => self.resp.extend_from_slice(&[kind, units, b'\r', b'\n']),
            [tens, units] => self.resp.extend_from_slice(&[kind, tens, units, b'\r', b'\n']),
            ref digits => [&[kind], digits, b"\r\n"].iter().for_each(|part| self.resp.extend_from_slice(part)),
        }
    }

    fn map(&mut self, pairs: usize) {
        if self.protocol == Protocol::Resp3 { self.line(b'%', pairs) } else { self.line(b'*', 2 * pairs) }
    }

    fn value(&mut self, value: Option<&[u8]>) {
        match (value, self.ctx) {
            (None, _) => {
                self.resp.extend_from_slice(if self.protocol == Protocol::Resp3 { b"_\r\n" } else { b"$-1\r\n" })
            }
            (Some(bytes), Some(ctx)) if bytes.len() >= LONG_STRING => {
                self.flush();
                // SAFETY: see `ctx`. Redis copies the bytes.
                unsafe { api!(RedisModule_ReplyWithStringBuffer(ctx, bytes.as_ptr().cast(), bytes.len())) };
            }
            (Some(bytes), _) => {
                self.line(b'$', bytes.len());
                self.resp.extend_from_slice(bytes);
                self.resp.extend_from_slice(b"\r\n");
            }
        }
    }

    fn flush_if_full(&mut self) {
        if self.resp.len() > MOST_BUFFERED {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if let Some(ctx) = self.ctx {
            // SAFETY: see `ctx`. The buffer holds whole lines, none of which is shorter than a carrier.
            unsafe { raw_reply::send(ctx, &self.resp) };
            self.resp.clear();
            self.resp.shrink_to(2 * MOST_BUFFERED);
        }
    }
}

//! The module's part of Redis's INFO.

use redis_module::raw::RedisModuleInfoCtx;

use super::OK;
use super::string::c_line;
use crate::ports::Info;

pub struct InfoReply {
    ctx: *mut RedisModuleInfoCtx,
    /// The name and value of the latest line, as C strings. It is reused, because there may be thousands of lines.
    line: Vec<u8>,
}

impl InfoReply {
    /// # Safety
    /// `ctx` is the context of an INFO callback that outlasts this.
    pub unsafe fn new(ctx: *mut RedisModuleInfoCtx) -> Self {
        Self { ctx, line: Vec::new() }
    }
}

impl Info for InfoReply {
    fn begin_section(&mut self, name: &str) -> bool {
        // SAFETY: the context is valid, and Redis copies the name.
        unsafe { api!(RedisModule_InfoAddSection(self.ctx, c_line(name).as_ptr())) == OK }
    }

    fn add(&mut self, name: &str, value: &str) {
        self.line.clear();
        for text in [name, value] {
            self.line.extend_from_slice(text.as_bytes());
            self.line.push(0);
        }
        let (name, value) = self.line.split_at(name.len() + 1);
        // SAFETY: the context is valid. Both strings end in NUL, and Redis copies them.
        unsafe { api!(RedisModule_InfoAddFieldCString(self.ctx, name.as_ptr().cast(), value.as_ptr().cast())) };
    }
}

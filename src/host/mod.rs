//! The Redis module API, and all of the crate's `unsafe`. `Keyspace` and `Client` are the runtime's ports to Redis.
//!
//! The `redis-module` crate supplies the bindings and the allocator. Its wrappers are not used: they pass log text
//! as a format string, panic on NUL, and need Redis 7.2 for command metadata.
//!
//! Apart from `logger` and `Waker`, everything here must be called with Redis's global lock held, which is the case
//! in every callback. The types that wrap Redis's pointers are not `Send`, so they cannot leave that thread.

#![allow(unsafe_code)]

/// Calls a function of the module API. Only functions that Redis 7.0 has may be named.
macro_rules! api {
    ($function:ident($($argument:expr),* $(,)?)) => {
        redis_module::raw::$function.expect(stringify!($function))($($argument),*)
    };
}

mod acl;
mod allocator;
mod altered;
mod builtin;
mod client;
mod cluster;
mod command;
mod config;
mod dump;
mod entry;
mod events;
mod info;
mod keyspace;
mod logger;
mod memo;
mod module;
mod open_key;
mod output;
mod plain;
mod plain_reply;
mod raw_reply;
mod room;
mod selectors;
mod server;
mod streams;
mod string;
mod timers;
mod tracking;
mod unsignalled;
mod write_probe;

use altered::Altered;
use client::Client;
use events::KeyEvent;
use keyspace::Keyspace;
use memo::Memos;
use server::{Gil, Server};
use timers::{Waker, set_timer};
use tracking::Tracked;

const OK: std::ffi::c_int = redis_module::raw::REDISMODULE_OK as _;
const ERR: std::ffi::c_int = redis_module::raw::REDISMODULE_ERR as _;

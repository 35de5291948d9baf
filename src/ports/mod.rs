//! What the runtime needs from the world outside: Redis, its clients, and MySQL.
//!
//! `host` implements the first two with the module API, and `threads` the third. The simulation implements all three
//! with models. A `Redis` or a `Client` is only ever lent to the main thread and is not `Send`, so a job that used one
//! would not compile.

mod client;
mod command;
mod info;
mod job;
mod mysql;
mod redis;
mod reply;
mod subject;
mod threads;

pub use client::{Access, Client, Permission, Protocol, Waiter};
pub use command::{Argument, Command, Routing};
pub use info::Info;
pub use job::{Finished, Job, Link, Task};
pub use mysql::{Binlog, Connect, Mysql};
pub use redis::{
    Audience, Cluster, Cursor, Entries, Entry, Form, Hashes, Need, Purpose, Redis, RedisEvent, Server, StreamEntry,
    Streams,
};
pub use reply::Reply;
pub use subject::Subject;
pub use threads::connect_on_threads;

/// Names one wait of one call. A call that waits again gets a new id, so whatever holds the old one wakes nobody.
pub type CallId = u64;

//! The one node of this process, and how Redis's callbacks reach it.

use std::time::Duration;

use super::{Altered, Client, Gil, KeyEvent, Keyspace, Memos, Server, Tracked, Waker, set_timer};
use crate::base::error::Error;
use crate::base::{Clock, Tick, contain};
use crate::commands;
use crate::config::Settings;
use crate::ports::{Info, RedisEvent, Reply, connect_on_threads};
use crate::runtime::{Node, operations};
use crate::schema::key;

const TICK_AFTER_PANIC: Duration = Duration::from_millis(100);

static NODE: Gil<Node> = Gil::empty();

/// `None` after a panic, and for an event that the node's own work raises. `routed_by` is the argument that Redis took
/// for a running command's key.
fn with_node<R>(
    server: Server,
    routed_by: Option<&[u8]>,
    work: impl FnOnce(&mut Node, &mut Keyspace) -> R,
) -> Option<R> {
    NODE.with(|node| {
        let open = |node: &Node| Keyspace::open(server, node.settings().place.db, routed_by);
        let mut keyspace = open(node)?;
        let outcome = contain(|| work(node, &mut keyspace));
        if outcome.is_none() {
            let mut keyspace = open(node)?;
            contain(|| node.recover(&mut keyspace));
        }
        outcome
    })?
}

fn in_background<R>(work: impl FnOnce(&mut Node, &mut Keyspace) -> R) -> Option<R> {
    with_node(Server::now(), None, work)
}

/// Starts no thread, because Redis unmaps the library if loading fails.
pub fn load(settings: Settings) -> Result<(), String> {
    let mut keyspace = Keyspace::open(Server::now(), 0, None).ok_or("Redis has no database")?;
    let connect = connect_on_threads(Waker::wake);
    NODE.replace(Some(Node::new(&mut keyspace, settings, commands::ALL, Clock::system(), connect)?));
    set_timer(Duration::ZERO, tick);
    Ok(())
}

pub fn configure(settings: Settings) -> Result<(), String> {
    in_background(|node, keyspace| node.configure(keyspace, settings)).unwrap_or_else(|| Err("internal error".into()))
}

/// `arguments` starts with the command's name. Returns the reply, unless the client was blocked.
pub fn run(client: &mut Client, arguments: &[&[u8]]) -> Option<Reply> {
    let Some(registered @ (command, _)) = commands::find(arguments[0]) else {
        return Some(Reply::Error(Error::internal()));
    };
    let (server, routed_by) = (client.server(), command.routed_by(arguments));
    with_node(server, routed_by, |node, keyspace| node.run(keyspace, client, registered, arguments))
        // After a panic, a client that was blocked has had its error from the waiter.
        .unwrap_or_else(|| (!client.is_blocked()).then(|| Reply::Error(command.failure())))
}

pub fn wake() {
    in_background(|node, keyspace| node.wake(keyspace));
}

fn tick() {
    let next = in_background(|node, keyspace| {
        let next = node.tick(keyspace);
        Tracked::expire(Tick::now());
        Memos::age(Tick::now(), node.settings().rules.memory.memo_bytes());
        next
    });
    set_timer(next.unwrap_or(TICK_AFTER_PANIC), tick);
}

pub fn hear(event: RedisEvent) {
    in_background(|node, keyspace| node.hear(keyspace, event));
}

/// Anything has happened to a key that may be an entry.
pub fn hear_of_entry(event: &KeyEvent) {
    NODE.with(|node| {
        let place = &node.settings().place;
        if event.db == place.db && key::stem_of(&place.prefix, event.key).is_some() {
            Altered::notice(event);
        }
    });
}

pub fn info(reply: &mut dyn Info) {
    in_background(|node, keyspace| operations::info(&mut node.turn(keyspace), reply));
}

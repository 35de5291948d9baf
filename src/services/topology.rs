//! In a cluster: which slots this shard has, and redirecting the calls that Redis does not.

use super::{Call, Context, Event};
use crate::base::HashSet;
use crate::base::error::{Code, Result};
use crate::ports::{Client, Command, Redis};
use crate::schema::{Key, Slots, slot, tag_of};

/// Names a key that never exists, with which to ask Redis about a slot.
const PROBE: &str = "probe";

#[derive(Default)]
pub struct Topology {
    slots: Slots,
    /// On a replica, the clients that were lately found to have sent `READONLY`.
    readers: HashSet<u64>,
}

impl Topology {
    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    pub fn forget_readers(&mut self) {
        self.readers.clear();
    }
}

/// Looks at the slots anew, since Redis raises no event when they move.
pub fn refresh(cx: &mut Context) {
    let new = if cx.redis.is_cluster() { cx.redis.own_slots() } else { Slots::without_cluster() };
    if new == cx.topology.slots {
        return;
    }
    let old = std::mem::replace(&mut cx.topology.slots, new.clone());
    if cx.redis.is_cluster() {
        let moved = old.iter().filter(|&own| !new.contains(own)).chain(new.iter().filter(|&own| !old.contains(own)));
        cx.emit(Event::SlotsMoved(moved.collect()));
        cx.cache.set_slots(new);
    }
}

/// Fails with a redirect if a call for this id belongs on another node.
pub fn route(cx: &mut Context, client: &dyn Client, command: &Command, id: &[u8]) -> Result<()> {
    if !cx.redis.routes_by_keys_only() {
        return check_route(cx, id);
    }
    route_alone(cx, client, command, id)
}

/// The same where Redis has not looked at the id.
pub fn route_alone(cx: &mut Context, client: &dyn Client, command: &Command, id: &[u8]) -> Result<()> {
    if !cx.redis.is_replica() {
        // A change must not go by the slots of the last tick.
        if !command.only_reads() && !cx.redis.owns(&own_key(cx, PROBE, slot(id))) {
            check_cluster_is_up(cx.redis)?;
            refresh(cx);
        }
        return check_route(cx, id);
    }
    if command.only_reads() && (cx.topology.readers.contains(&client.id()) || client.reads_from_replicas()) {
        cx.topology.readers.insert(client.id());
        return check_route(cx, id);
    }
    redirect(cx.redis, slot(id))
}

/// Fails with a redirect if another shard has the slot of `id`.
pub fn check_route(cx: &mut Context, id: &[u8]) -> Result<()> {
    let slot = slot(id);
    if cx.topology.slots.contains(slot) && !cx.redis.lacks_slot(slot) {
        return Ok(());
    }
    refresh(cx);
    // While a slot moves, its old owner may have sent the client here.
    let slots = &cx.topology.slots;
    if slots.contains(slot) || slots.is_moving(slot) { Ok(()) } else { redirect(cx.redis, slot) }
}

/// Fails with a redirect to the slot's primary, if it has one.
fn redirect(redis: &dyn Redis, slot: u16) -> Result<()> {
    redis.endpoint_of(slot).map_or(Ok(()), |endpoint| Err(Code::Moved.because(format!("{slot} {endpoint}"))))
}

fn check_cluster_is_up(redis: &dyn Redis) -> Result<()> {
    if redis.is_cluster_down() {
        return Err(Code::ClusterDown.because("the cluster is down; nothing was written"));
    }
    Ok(())
}

pub fn check_primary(cx: &Context) -> Result<()> {
    if cx.redis.is_replica() {
        return Err(Code::ReadOnly.because("a replica's entries are the primary's; send this to the primary"));
    }
    Ok(())
}

/// Refuses a write as Redis would refuse one of its own, where Redis has not just made those checks.
pub fn check_writable(cx: &Context, call: &Call) -> Result<()> {
    let is_cluster = cx.redis.is_cluster();
    if !call.has_waited() && !is_cluster {
        return Ok(());
    }
    let probe = own_key(cx, PROBE, cx.topology.slots.home().unwrap_or(0));
    let Some(refusal) = cx.redis.write_refusal(&probe) else { return Ok(()) };
    match refusal.split_once(' ') {
        Some(("NOREPLICAS", cause)) => Err(Code::NoReplicas.because(cause)),
        Some(("MISCONF", cause)) => Err(Code::Misconf.because(cause)),
        // That the probe's slot is elsewhere says nothing about the row's.
        _ if is_cluster => check_cluster_is_up(cx.redis),
        _ => Ok(()),
    }
}

/// While a slot moves, either shard may have its entries, so an eviction on one of them could miss.
pub fn check_not_moving(cx: &mut Context, call: &Call) -> Result<()> {
    let is_moving = |cx: &Context| call.routed_by.is_some_and(|id| cx.topology.slots.is_moving(slot(id)));
    // The move may have ended since the last tick.
    if is_moving(cx) {
        refresh(cx);
    }
    if is_moving(cx) {
        return Err(Code::TryAgain.because("the row's slot is moving between nodes"));
    }
    Ok(())
}

/// A key of the module's own. In a cluster it is in this slot.
pub fn own_key(cx: &Context, name: &str, slot: u16) -> Key {
    let mut digits = itoa::Buffer::new();
    let tag: &[&str] = if cx.redis.is_cluster() { &["{", digits.format(tag_of(slot)), "}"] } else { &[] };
    let mut key = Key::new();
    for part in [cx.prefix(), ":@", name].iter().chain(tag) {
        key.extend_from_slice(part.as_bytes());
    }
    key
}

/// The same in the slot where the node keeps what belongs to no row. `None` while it has no slot.
pub fn home_key(cx: &Context, name: &str) -> Option<Key> {
    Some(own_key(cx, name, cx.topology.slots.home()?))
}

/// What follows the mark of the module's own keys, if `key` has it.
pub fn after_own_mark<'a>(prefix: &str, key: &'a [u8]) -> Option<&'a [u8]> {
    key.strip_prefix(prefix.as_bytes())?.strip_prefix(b":@")
}

/// The slot for which `own_key` gives `key`, if there is one.
pub fn slot_of_own_key(cx: &Context, name: &str, key: &[u8]) -> Option<u16> {
    after_own_mark(cx.prefix(), key)?.strip_prefix(name.as_bytes())?;
    Some(slot_of(cx, key)).filter(|&slot| *own_key(cx, name, slot) == *key)
}

/// The key's slot, or 0 outside a cluster.
pub fn slot_of(cx: &Context, key: &[u8]) -> u16 {
    if cx.redis.is_cluster() { slot(key) } else { 0 }
}

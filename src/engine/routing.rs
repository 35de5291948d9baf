//! In a cluster: which slots this shard has, and redirecting the calls that Redis does not.

use super::Engine;
use crate::error::{Code, Error, Result};
use crate::host::{Client, Command, Server};
use crate::model::{Key, Slots, slot, tag_of};

fn moved(slot: u16, address: &str) -> Error {
    Code::Moved.because(format!("{slot} {address}"))
}

impl Engine {
    /// Redis raises no event when slots move.
    pub(super) fn check_slots(&mut self) {
        let nodes = Server::now().is_cluster().then(Server::cluster_nodes);
        self.set_slots(nodes.as_deref());
    }

    fn set_slots(&mut self, nodes: Option<&str>) {
        let slots = nodes.map_or_else(Slots::without_cluster, |nodes| Slots::own(nodes).unwrap_or_default());
        if slots == self.slots {
            return;
        }
        let old = std::mem::replace(&mut self.slots, slots.clone());
        if nodes.is_some() {
            let moved =
                old.iter().filter(|&own| !slots.contains(own)).chain(slots.iter().filter(|&own| !old.contains(own)));
            moved.for_each(|own| self.reread_streams(Some(own)));
            self.cache.set_slots(slots);
            self.succession.rewrite();
            self.replica.look_for_state();
        }
    }

    /// Fails with a redirect if the call belongs on another node. Redis 8.8 routes a call by real keys only.
    pub(super) fn route(&mut self, client: &Client, command: &Command, id: &[u8]) -> Result<()> {
        if !client.server().is_replica() || !client.server().routes_by_keys_only() {
            return self.check_route(id);
        }
        if command.only_reads() && (self.replica.readers.contains(&client.id()) || client.reads_from_replicas()) {
            self.replica.readers.insert(client.id());
            return self.check_route(id);
        }
        Slots::address_of(&Server::cluster_nodes(), slot(id)).map_or(Ok(()), |address| Err(moved(slot(id), address)))
    }

    /// An eviction here would miss the entry, which the slot's old shard still has.
    pub fn check_not_arriving(&self, id: &[u8]) -> Result<()> {
        if self.slots.is_arriving(slot(id)) {
            Err(Code::TryAgain.because("the row's slot is moving to this node"))
        } else {
            Ok(())
        }
    }

    /// Fails with a redirect if another shard has the slot of `id`.
    pub fn check_route(&mut self, id: &[u8]) -> Result<()> {
        let slot = slot(id);
        if self.slots.contains(slot) {
            return Ok(());
        }
        let nodes = Server::cluster_nodes();
        self.set_slots(Some(&nodes));
        // The old owner may have sent the client here.
        match Slots::address_of(&nodes, slot).filter(|_| !self.slots.contains(slot) && !self.slots.is_arriving(slot)) {
            Some(address) => Err(moved(slot, address)),
            None => Ok(()),
        }
    }

    /// A key of the module's own. In a cluster it is in this slot.
    pub(super) fn own_key(&self, name: &str, slot: u16) -> Key {
        let mut key = Key::from_slice(self.settings.place.prefix.as_bytes());
        [":@", name].iter().for_each(|part| key.extend_from_slice(part.as_bytes()));
        if Server::now().is_cluster() {
            let mut digits = itoa::Buffer::new();
            ["{", digits.format(tag_of(slot)), "}"].iter().for_each(|part| key.extend_from_slice(part.as_bytes()));
        }
        key
    }

    /// The slot, if `key` is what `own_key` gives for it.
    pub(super) fn is_own_key(&self, name: &str, key: &[u8]) -> Option<u16> {
        let rest = key.strip_prefix(self.settings.place.prefix.as_bytes())?.strip_prefix(b":@")?;
        rest.strip_prefix(name.as_bytes())?;
        Some(if Server::now().is_cluster() { slot(key) } else { 0 }).filter(|&slot| *self.own_key(name, slot) == *key)
    }
}

//! Which server the address leads to, as far as new connections have shown.
//!
//! An open connection says nothing about that: after a switchover it still reaches the former primary.

use std::collections::VecDeque;

use super::Identity;
use crate::base::Tick;
use crate::base::error::{Code, Error, Result};
use crate::schema::sql::Quoting;

/// How many of the latest connections are remembered. Once `MOST_CHANGES` of them found another server than the
/// connection before, the address is taken to lead to several servers. That ends when none of them did.
const CONNECTIONS_COMPARED: usize = 8;
const MOST_CHANGES: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct Sighting {
    /// Rises whenever a new connection finds a server that would answer differently from the last one.
    /// Nothing read over a connection of an earlier epoch may be kept.
    pub epoch: u64,
    /// Rises whenever the account's grants have changed.
    pub grants_version: u64,
    /// The address still led to this epoch's server at this time.
    pub confirmed: Tick,
    /// How that server reads the application's quotes. `None` before the first connection.
    pub quoting: Option<Quoting>,
}

#[derive(Default)]
pub struct KnownServer {
    pub sighting: Sighting,
    /// Whether the server has been seen in the role of a primary.
    pub was_primary: bool,
    identity: Identity,
    grants: Option<u64>,
    /// When the connection that last found a change was begun.
    changed: Tick,
    /// For each of the latest connections, whether it found another server.
    changes: VecDeque<bool>,
    /// Two of the servers, while the address leads to several.
    balanced: Option<[String; 2]>,
}

pub fn replaced() -> Error {
    Code::MysqlDown.because("another server has taken the address")
}

impl KnownServer {
    /// Takes what a connection found that was begun at `began`. Fails if that connection must not be used.
    pub fn record(&mut self, began: Tick, identity: &Identity, grants: u64) -> Result<()> {
        let is_outrun = began < self.changed;
        if *identity != self.identity && is_outrun {
            return Err(replaced());
        }
        self.count_change(identity);
        if *identity != self.identity {
            self.was_primary &= identity.is_same_server(&self.identity);
            (self.identity, self.grants, self.changed) = (identity.clone(), Some(grants), began);
            self.sighting.epoch += 1;
            self.sighting.quoting = Some(identity.quoting);
        } else if !is_outrun && self.grants.replace(grants) != Some(grants) {
            self.changed = began;
            self.sighting.grants_version += 1;
        }
        self.check_single()?;
        self.sighting.confirmed = self.sighting.confirmed.max(began);
        Ok(())
    }

    fn count_change(&mut self, identity: &Identity) {
        let is_change = self.sighting.epoch > 0 && !identity.is_same_server(&self.identity);
        self.changes.truncate(CONNECTIONS_COMPARED - 1);
        self.changes.push_front(is_change);
        match self.changes.iter().filter(|&&is_change| is_change).count() {
            0 => self.balanced = None,
            MOST_CHANGES.. if is_change => self.balanced = Some([self.identity.name.clone(), identity.name.clone()]),
            _ => {}
        }
    }

    /// The server's own name for itself. `None` before the first connection.
    pub fn name(&self) -> Option<String> {
        let Identity { name, instance, .. } = &self.identity;
        (self.sighting.epoch > 0).then(|| format!("{name} {}", instance.trim_end()))
    }

    pub fn is_balanced(&self) -> bool {
        self.balanced.is_some()
    }

    /// Fails while the address leads to several servers.
    pub fn check_single(&self) -> Result<()> {
        let Some([one, other]) = &self.balanced else { return Ok(()) };
        Err(Code::MysqlDown.because(format!(
            "the address leads to several servers in turn, such as {one} and {other}, as a load balancer does; \
             mycache.url must lead to the primary alone"
        )))
    }
}

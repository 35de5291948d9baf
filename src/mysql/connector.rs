//! Opens connections, and uses new ones to confirm that the open ones still reach the server at the address.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::known_server::{self, KnownServer, Sighting};
use super::login::{Gate, Request};
use super::{Account, Points, Session, identity, replication};
use crate::base::Tick;
use crate::base::error::{Code, Error, Result};
use crate::config::{Access, Address};

/// The least time between two connections that are opened to confirm the address for a caller.
const CONFIRMATION_PACE: Duration = Duration::from_millis(10);

pub struct Connector {
    access: Access,
    address: Address,
    points: Points,
    known: Mutex<KnownServer>,
    /// When `confirm` last connected. It stays locked meanwhile, so that callers share a connection.
    last_confirmation: Mutex<Tick>,
    gate: Arc<Gate>,
}

impl Connector {
    /// Connectors to one address must share their `gate`.
    pub fn new(access: Access, address: Address, gate: Arc<Gate>) -> Self {
        let (points, known, last_confirmation) = Default::default();
        Self { access, address, points, known, last_confirmation, gate }
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    pub fn points(&self) -> &Points {
        &self.points
    }

    pub fn sighting(&self) -> Sighting {
        self.known.lock().sighting
    }

    pub fn server_name(&self) -> Option<String> {
        self.known.lock().name()
    }

    pub fn is_balanced(&self) -> bool {
        self.known.lock().is_balanced()
    }

    pub fn check_epoch(&self, session: &Session) -> Result<()> {
        if session.epoch == self.sighting().epoch { Ok(()) } else { Err(known_server::replaced()) }
    }

    /// The account as the URL names it. Only a `Session` knows its host part.
    pub fn account(&self) -> Account {
        Account::parse(&format!("{}@%", self.address.user))
    }

    /// The server's address, without credentials.
    pub fn location(&self) -> String {
        self.address.location()
    }

    /// Checks that the address led to the session's server at some time from `since` on. It opens a new connection if
    /// none has shown that yet.
    pub fn confirm(&self, session: &mut Session, since: Tick) -> Result<()> {
        let is_confirmed = || self.sighting().confirmed >= since;
        if !is_confirmed() {
            let mut last = self.last_confirmation.lock();
            if !is_confirmed() {
                std::thread::sleep(last.after(CONFIRMATION_PACE).since(Tick::now()));
                *last = Tick::now();
                if let Err(error) = self.connect(session.timeout) {
                    self.confirm_without_connecting(session, *last, error)?;
                }
            }
        }
        self.check_epoch(session)
    }

    /// For a caller that must see every commit so far. A primary that has turned read-only may be replaced at any
    /// moment, so then the address is confirmed anew.
    pub fn confirm_if_demoted(&self, session: &mut Session) -> Result<()> {
        let now = Tick::now();
        if self.is_demoted(session)? { self.confirm(session, now) } else { Ok(()) }
    }

    /// Stands in for `confirm` when a new connection, begun at `began`, has failed with `error`, as all do at
    /// `max_connections`. No other server can be read then, so the known one stays in use, unless it has been demoted.
    pub(super) fn confirm_without_connecting(&self, session: &mut Session, began: Tick, error: Error) -> Result<()> {
        let is_demoted = self.is_demoted(session).map_err(|_| error.clone())?;
        let mut known = self.known.lock();
        if session.epoch != known.sighting.epoch || known.is_balanced() {
            return Err(error);
        }
        known.sighting.confirmed = if is_demoted { Tick::default() } else { known.sighting.confirmed.max(began) };
        if is_demoted { Err(error) } else { Ok(()) }
    }

    fn is_demoted(&self, session: &mut Session) -> Result<bool> {
        let was_primary = self.known.lock().was_primary;
        Ok(was_primary && replication::is_read_only(session)?)
    }

    pub(super) fn note_primary(&self) {
        self.known.lock().was_primary = true;
    }

    pub fn connect(&self, timeout: Duration) -> Result<Session> {
        let is_single = self.known.lock().check_single();
        is_single.map_err(|error| self.cannot_connect(error))?;
        self.connect_even_if_balanced(timeout)
    }

    /// Connects although the address is known to lead to several servers. That is the only way to learn that it no
    /// longer does.
    pub(super) fn connect_even_if_balanced(&self, timeout: Duration) -> Result<Session> {
        self.try_connect(timeout).map_err(|error| self.cannot_connect(error))
    }

    fn cannot_connect(&self, error: Error) -> Error {
        let message = format!("cannot connect to MySQL at {}: {}", self.location(), error.message);
        Error { code: Code::MysqlDown, message, ..error }
    }

    fn try_connect(&self, timeout: Duration) -> Result<Session> {
        let began = Tick::now();
        let conn = self.gate.log_in(&Request::read(&self.access, &self.address)?, timeout)?;
        let mut session = Session::prepare(conn, timeout)?;
        let (grants, is_read_only) = (identity::grants_digest(&mut session)?, replication::is_read_only(&mut session)?);
        let mut known = self.known.lock();
        known.record(began, &session.identity, grants)?;
        known.was_primary |= !is_read_only;
        session.epoch = known.sighting.epoch;
        self.points.enter(session.epoch);
        Ok(session)
    }
}

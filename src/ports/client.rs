//! The client that makes a call, while its command runs and while it waits.

use std::rc::Rc;
use std::time::Duration;

use super::{Command, Reply};
use crate::base::Presence;
use crate::base::error::Result;

#[derive(Clone, Copy)]
pub enum Permission {
    Read,
    /// To read every row of the table whose keys start with this stem.
    ReadEveryRow,
    Update,
    Delete,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Protocol {
    Resp2,
    Resp3,
}

/// What the Redis ACL allows the caller. Redis cannot derive a row's key from the arguments, so the module checks it.
pub trait Access {
    /// Checks the command itself, with the rows in database `db`. No key is allowed before this has succeeded.
    fn admit(&mut self, command: &Command, arguments: &[&[u8]], db: i32) -> Result<()>;

    /// What the same user may do in another command, which is checked like `admit`. Its refusals are not logged.
    fn admitted_to(&self, command: &Command, arguments: &[&[u8]], db: i32) -> Result<Rc<dyn Access>>;

    fn check(&self, key: &[u8], permission: Permission) -> Result<()>;
}

/// A client whose command is running.
pub trait Client: Access {
    fn id(&self) -> u64;

    fn protocol(&self) -> Protocol;

    /// False inside MULTI, scripts and other modules' calls.
    fn may_block(&self) -> bool;

    /// Whether it has sent `READONLY`. Slow.
    fn reads_from_replicas(&self) -> bool;

    /// Whether it keeps a client-side cache.
    fn is_tracking(&self) -> bool;

    /// If the client tracks keys, it is told within `life` of its reply that this one has changed.
    fn track_unbacked(&self, key: &[u8], life: Duration);

    /// Lets the call outlive its command. A client that may block gets no reply until the waiter is answered.
    fn park(&mut self, command: &'static Command) -> Box<dyn Waiter>;
}

/// The client of a call that waits. Dropping this without an answer sends it an error.
pub trait Waiter: Access {
    /// False for a client that could not block, and whose miss is fetched all the same.
    fn is_blocked(&self) -> bool;

    /// For a write, whether its client still waits.
    fn presence(&self) -> Option<&Presence>;

    fn answer(self: Box<Self>, reply: Reply);
}

//! One MySQL server, as the main thread sees it. Nothing here waits: results are collected after a wake-up.

use std::time::Duration;

use super::{Finished, Task};
use crate::base::{Problem, Tick};
use crate::binlog::{Bookmark, Change};
use crate::config::{Rules, Settings};
use crate::mysql::Sighting;
use crate::schema::{Definition, Mark, TableId};

/// Starts connecting to the server that the settings name. Gives `None` while they name none.
pub type Connect = Box<dyn Fn(&Settings) -> Option<Box<dyn Mysql>>>;

/// Dropping this abandons the jobs that are out.
pub trait Mysql {
    /// The server's address, without credentials.
    fn location(&self) -> String;

    /// Runs the task on a server to which the address has led at some time from `confirmed_since` on.
    fn submit(&mut self, task: Task, confirmed_since: Tick);

    fn next_finished(&mut self) -> Option<Finished>;

    /// What new connections have found at the address.
    fn sighting(&self) -> Sighting;

    /// What the server at the address calls itself, once a connection has shown that.
    fn server_name(&self) -> Option<String>;

    /// Whether the address leads to several servers in turn.
    fn is_balanced(&self) -> bool;

    /// Something wrong that jobs do not show.
    fn concern(&self) -> Option<Problem>;

    fn set_rules(&mut self, rules: &Rules);

    /// Later jobs get new connections, which have the account's current grants.
    fn renew_connections(&mut self, rules: &Rules);

    /// Cuts short the pause after a failed login.
    fn hurry_login(&self);

    /// Follows the binlog from `resume`, or else from its end.
    fn follow_binlog(&mut self, rules: &Rules, resume: Option<Bookmark>) -> Option<Box<dyn Binlog>>;

    /// Runs work that needs no connection on another thread, and then wakes the main thread.
    fn run_aside(&self, work: Box<dyn FnOnce() + Send>);

    /// Frees a large value on another thread.
    fn discard(&self, value: Box<dyn Send>);
}

/// Dropping this stops following.
pub trait Binlog {
    fn next_change(&mut self) -> Option<Change>;

    /// Has the changes that concern `def` reported. Returns the last transaction that may have passed unreported.
    fn watch(&mut self, id: TableId, def: &Definition) -> Mark;

    fn unwatch(&mut self, id: TableId, def: &Definition);

    /// Asks for a `Change::Current` that covers this moment. Returns the request's number.
    fn request_probe(&mut self) -> u64;

    /// Lets reading start after `Change::Resuming`.
    fn release(&mut self);

    fn set_max_stale(&mut self, max_stale: Duration);
}

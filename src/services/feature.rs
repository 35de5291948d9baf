//! How the runtime drives a feature, and the events by which features learn of each other's work.

use std::sync::Arc;

use super::Context;
use crate::base::error::Error;
use crate::base::{Problem, Tick};
use crate::binlog::Bookmark;
use crate::mysql::definitions::Blueprint;
use crate::ports::{Finished, Reply};
use crate::schema::{Key, TableId, TableName};

/// Lines of STATUS.
pub type Fields = Vec<(&'static str, Reply)>;

pub enum Event {
    /// The source is about to be dropped, with the jobs that are out.
    Stopping,
    /// A new source has been built.
    Started,
    /// `queue_writer` names the process whose queued writes made the change, if that is known.
    RowsChanged { keys: Vec<Key>, queue_writer: Option<u64> },
    /// Any row may have changed, or must be shown as if it had.
    AllRowsInDoubt,
    /// Entries have died in a way that replaying the binlog would not repeat.
    SavedEntriesInDoubt,
    /// The binlog is followed from its end, or not at all. Nothing is known about the time before.
    FeedStartedCold,
    /// The binlog can be followed from the saved position, once the feed is released.
    FeedResuming,
    /// The feed has answered the probes up to `request`, and has reported everything before `bookmark`.
    FeedCurrent { request: u64, bookmark: Option<Bookmark> },
    /// Another server answers at the address.
    ServerChanged,
    /// It is time to ask for the tables that must stay loaded without any read.
    LoadsDue,
    /// The table does not exist, or may not be served.
    TableRefused(TableName, Error),
    /// FLUSH has dropped the table's entries.
    TableFlushed(TableName),
    /// FLUSH has dropped the entries of every table.
    AllFlushed,
    /// A new catalog is in force. This is what the old one said.
    CatalogChanged(Arc<Blueprint>),
    /// A sweep that is wanted should start without the usual rest.
    SweepAwaited,
    /// No entry that was dropped before this is left in Redis.
    Swept(Tick),
    /// Redis's keys have been emptied. `DataReplaced` follows.
    RedisFlushed,
    /// Redis's keys have been emptied, loaded or swapped.
    DataReplaced,
    /// A key that is named like one of the module's own was moved or restored into place.
    OwnKeyArrived(Key),
    /// Such a key was written or deleted.
    OwnKeyChanged(Key),
    /// These slots have joined or left this shard. Others may have begun to move.
    SlotsMoved(Vec<u16>),
}

/// The order in which free connections are handed out. Table loads and calls' own jobs come after probes, and misses
/// after writes.
#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// Hits end unless it runs in time.
    Probe,
    Write,
    Background,
}

pub trait Feature {
    fn hear(&mut self, _cx: &mut Context, _event: &Event) {}

    /// There is a free connection. Returns whether a job of this urgency was sent.
    fn start_job(&mut self, _cx: &mut Context, _urgency: Urgency) -> bool {
        false
    }

    /// Takes the job if it is one of the feature's own.
    fn finish_job(&mut self, _cx: &mut Context, _finished: &mut Finished) {}

    /// Runs at each wake-up, after the news from MySQL and before waiting calls run again.
    fn catch_up(&mut self, _cx: &mut Context) {}

    /// Runs at each wake-up, once the connections are at work. It may take up to a `TURN`.
    fn work(&mut self, _cx: &mut Context) {}

    /// Runs at each tick.
    fn tick(&mut self, _cx: &mut Context) {}

    /// Whether it needs ticks at the busy pace.
    fn is_busy(&self) -> bool {
        false
    }

    /// Why `health` should be `degraded`, if it should.
    fn degradation(&self, _cx: &Context) -> Option<Problem> {
        None
    }

    /// Its lines of STATUS: for one table, or with `None` overall.
    fn status(&self, _cx: &Context, _table: Option<TableId>) -> Fields {
        Vec::new()
    }

    /// What DOCTOR should print.
    fn problems(&self, _cx: &Context) -> Vec<Problem> {
        Vec::new()
    }
}

//! Learning of changes. A feed runs on its own threads and reports `Change`s, in order. It only ever evicts:
//! values always come from SELECT.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use super::control::Control;
use super::{Alteration, Bookmark, Follower, Visibility, Watchlist};
use crate::base::error::Error;
use crate::base::{Problem, Tick};
use crate::cache::{LogFilter, Reason};
use crate::mysql::Connector;
use crate::schema::{ChangedRows, Key, Mark, Note, Origin, TableId, TableName};

/// When this many changes are waiting the feed stops reading, which bounds its memory.
const MOST_WAITING: usize = 256;

pub enum Change {
    /// The binlog is followed from its current end. Nothing is known about the time before.
    Following(LogFilter, Arc<Visibility>),
    /// The binlog is followed from the bookmark that the feed was given, once `Feed::release` has been called.
    Resuming(LogFilter, Arc<Visibility>),
    /// The server's binlog cannot be used, for this reason.
    Unavailable(Problem),
    /// The connection is lost. What happens meanwhile will be reported later, or `Following` will.
    Interrupted(Error),
    Rows {
        table: TableId,
        keys: Vec<Key>,
        mark: Mark,
        has_new_keys: bool,
        /// The process whose queued writes the transaction applied, if it did.
        queue_writer: Option<u64>,
    },
    /// Rows that the results of a query may depend on.
    Results {
        changed: ChangedRows,
        mark: Mark,
        /// Why a value is unknown, if one is.
        reason: Reason,
    },
    /// Rows of other tables whose change may have cascaded into `table`, or has outdated its rows' notes.
    Ancestors {
        table: TableId,
        notes: Vec<Note>,
        mark: Mark,
        /// Whether rows of `table` may now have other ids.
        has_new_keys: bool,
    },
    /// Unknown rows of one table, or with `None` of any table.
    Broad {
        table: Option<TableId>,
        mark: Mark,
        reason: Reason,
    },
    /// Rows of a collated table, whose keys may be stored under other spellings.
    Spellings {
        table: TableId,
        keys: Vec<Key>,
        mark: Mark,
    },
    /// Rows whose keys are unknown have been inserted.
    NewRows {
        table: TableId,
        mark: Mark,
    },
    Definitions(Extent, Reason),
    Altered(Alteration),
    /// A statement has dropped everything, which this grant might have prevented.
    MissingGrant(Problem),
    /// Some account's grants may have changed.
    GrantsChanged,
    Visible(Mark),
    /// Every commit that returned before `as_of` has been reported. This answers probe requests up to `request`.
    Current {
        as_of: Tick,
        request: u64,
        bookmark: Option<Bookmark>,
    },
}

/// What DDL may have changed.
#[derive(Debug, PartialEq)]
pub enum Extent {
    Tables(Vec<TableName>),
    Database(String),
    /// Some stored function or procedure.
    Routines,
    /// Some view or routine, so that any query may mean something else.
    Queries,
    Everything,
}

impl Extent {
    pub fn covers(&self, origin: Origin) -> bool {
        match self {
            Self::Tables(names) => matches!(origin, Origin::Table(name) if names.contains(name)),
            Self::Database(database) => matches!(origin, Origin::Table(name) if name.database == *database),
            Self::Routines => origin == Origin::Routines,
            Self::Queries => matches!(origin, Origin::Query(_) | Origin::Shape(_)),
            Self::Everything => true,
        }
    }
}

/// The feed's end of the channel.
#[derive(Clone)]
pub(super) struct Outbox {
    pub changes: SyncSender<Change>,
    pub wake: fn(),
}

impl Outbox {
    pub fn send(&self, change: Change) {
        // Fails only once the feed has been dropped, which also stops its threads.
        if self.changes.send(change).is_ok() {
            (self.wake)();
        }
    }
}

/// Dropping this stops the threads, without waiting for them.
pub struct Feed {
    pub watchlist: Arc<Watchlist>,
    control: Arc<Control>,
    changes: Receiver<Change>,
}

impl Feed {
    /// `wake` is called after each change is sent.
    pub fn follow_binlog(
        connector: Arc<Connector>,
        max_stale: Duration,
        resume: Option<Bookmark>,
        wake: fn(),
    ) -> std::io::Result<Self> {
        let (sender, changes) = sync_channel(MOST_WAITING);
        let (watchlist, control) = (Arc::new(Watchlist::default()), Arc::new(Control::new(max_stale)));
        let follower =
            Follower::new(connector, watchlist.clone(), control.clone(), resume, Outbox { changes: sender, wake });
        std::thread::Builder::new().name("mycache-probe".into()).spawn(move || follower.run())?;
        Ok(Self { watchlist, control, changes })
    }

    pub fn next_change(&self) -> Option<Change> {
        self.changes.try_recv().ok()
    }

    /// Asks for a `Change::Current` that covers this moment. Returns the request's number.
    pub fn request_probe(&self) -> u64 {
        self.control.request_probe()
    }

    pub fn release(&self) {
        self.control.release();
    }

    pub fn set_max_stale(&self, max_stale: Duration) {
        self.control.set_max_stale(max_stale);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.control.stop();
    }
}

//! Which logged transactions new reads can see. An event can reach the follower before its commit is visible.
//!
//! Neither signal takes a lock. MariaDB names the position of its last visible commit. MySQL says how many
//! transactions are between being logged and being visible, with GTIDs or without; it commits them in log order,
//! so those are the last ones.

use std::sync::atomic::{AtomicU64, Ordering};

use super::cursor::{Place, Position};
use crate::error::Result;
use crate::model::Mark;
use crate::source::{Flavor, Session};

/// Where MySQL's count starts. It stands for every transaction before the follower's start.
const FIRST_COUNT: u64 = 1 << 32;
const OFFSET_BITS: u32 = 36;

pub struct Visibility {
    flavor: Flavor,
    latest: AtomicU64,
}

impl Visibility {
    pub(super) fn new(flavor: Flavor, start: Position) -> Self {
        let latest = if flavor == Flavor::MariaDb { mark_of(start).0 } else { FIRST_COUNT };
        Self { flavor, latest: latest.into() }
    }

    /// The transaction that the reader is in, or the last one that it read.
    pub fn latest(&self) -> Mark {
        Mark(self.latest.load(Ordering::SeqCst))
    }

    pub(super) fn begin_transaction(&self, start: Position) {
        let previous = if self.flavor == Flavor::MariaDb { mark_of(start) } else { self.latest() };
        self.rewind(Mark(previous.0 + 1));
    }

    pub(super) fn rewind(&self, mark: Mark) {
        self.latest.store(mark.0, Ordering::SeqCst);
    }

    /// A mark up to which every transaction is visible to reads that start after this returns.
    pub fn watermark(&self, session: &mut Session) -> Result<Mark> {
        let read = self.latest();
        match self.flavor {
            Flavor::MariaDb => self.snapshot(session),
            Flavor::MySql => {
                let state = session.record("SELECT @@global.gtid_owned, @@gtid_mode = 'ON', @@binlog_order_commits")?;
                let mut committing = state.bytes(0).iter().filter(|&&byte| byte == b'#').count() as u64;
                if state.number(1) == 0 {
                    committing +=
                        session.record("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")?.number(1);
                }
                let is_ordered = state.number(2) == 1;
                Ok(if is_ordered || committing == 0 {
                    Mark(read.0.saturating_sub(committing))
                } else {
                    Mark::default()
                })
            }
        }
    }

    fn snapshot(&self, session: &mut Session) -> Result<Mark> {
        let status = session.records("SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'")?;
        let value = |name: &str| status.iter().find(|record| record.text(0).ends_with(name));
        let place =
            value("file").zip(value("position")).and_then(|(file, offset)| Place::new(file.text(1), offset.number(1)));
        Ok(place.map_or(Mark::default(), |place| mark_of(place.position)))
    }
}

fn mark_of(position: Position) -> Mark {
    Mark(position.file << OFFSET_BITS | position.offset.min((1 << OFFSET_BITS) - 2))
}

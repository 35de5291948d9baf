//! A place between two transactions in one server's binlog, from which a later process can carry on.

use serde::{Deserialize, Serialize};

use super::cursor::Place;
use super::server::{self, Facts, Trouble};
use crate::error::{Code, Result};
use crate::source::Session;

/// With more to replay than this, starting empty gets to hits sooner.
const LONGEST_REPLAY: u64 = 2 << 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// A digest of the server's identity, and of the settings that bear on what its log means.
    pub(super) server: u64,
    /// See `server::resets`.
    pub(super) resets: u64,
    pub(super) file: String,
    pub(super) offset: u64,
    /// When the file was created, if the reader has seen that.
    pub(super) created: Option<u32>,
}

impl Bookmark {
    pub(super) fn new(facts: &Facts, resets: u64, place: Place) -> Self {
        Self { server: facts.digest(), resets, file: place.file_name, offset: place.position.offset, created: None }
    }

    /// Where the log ends now.
    pub fn at_end(session: &mut Session) -> Result<Self> {
        let facts = server::inspect(session).map_err(|trouble| match trouble {
            Trouble::Outage(error) => error,
            Trouble::Unusable(reason) => Code::MysqlErr.because(reason),
        })?;
        let end = server::end_of_log(session)?;
        Ok(Self::new(&facts, server::resets(session)?, end))
    }

    pub(super) fn place(&self) -> Option<Place> {
        Place::new(self.file.clone(), self.offset)
    }

    /// `None` if the two are not in the same log.
    pub fn compare(&self, other: &Self) -> Option<std::cmp::Ordering> {
        let is_same_log = self.server == other.server && self.resets >= other.resets;
        Some(self.place()?.position.cmp(&other.place()?.position)).filter(|_| is_same_log)
    }

    /// Why following cannot carry on from here, if that shows without trying. The log ends at `end`.
    pub(super) fn obstacle(&self, session: &mut Session, end: &Self) -> Result<Option<&'static str>> {
        if self.compare(end).is_none_or(|order| order.is_gt()) {
            return Ok(Some("the server, its settings or its log are not the same"));
        }
        let files = session.records("SHOW BINARY LOGS")?;
        let bytes: u64 = files.iter().skip_while(|file| file.text(0) != self.file).map(|file| file.number(1)).sum();
        Ok(match bytes {
            0 => Some("its file has been purged"),
            _ => (bytes.saturating_sub(self.offset) > LONGEST_REPLAY).then_some("too much has been logged since"),
        })
    }
}

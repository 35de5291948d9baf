//! Takes the rows of a SELECT off the connection, for as long as the job's allowance lasts.

use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use mysql::{Column, QueryResult, Text, Value};
use nix::sys::socket::{Shutdown, shutdown};

use super::Session;
use crate::base::Allowance;
use crate::base::buffers::receiving;
use crate::base::error::{Error, Result};
use crate::schema::Row;

/// Passing over more unwanted rows than this costs more than a new connection.
const MOST_SKIPPED_BYTES: usize = 4 << 20;

/// The values of one row, in the connection's own buffers.
pub struct Values(Vec<Option<Value>>);

impl Values {
    pub fn get(&self, column: usize) -> Option<&[u8]> {
        if let Some(Some(Value::Bytes(bytes))) = self.0.get(column) { Some(bytes) } else { None }
    }

    fn footprint(&self) -> usize {
        Row::footprint(self.0.len(), (0..self.0.len()).filter_map(|column| self.get(column)).map(<[u8]>::len).sum())
    }
}

/// A SELECT whose rows are arriving. It must be ended with `finish`.
pub struct Incoming<'a> {
    result: QueryResult<'a, 'a, 'a, Text>,
    allowance: &'a Allowance,
    socket: RawFd,
    longest_skip: Duration,
    is_cut: bool,
}

impl<'a> Incoming<'a> {
    pub fn start(session: &'a mut Session, sql: &str, allowance: &'a Allowance) -> Result<Self> {
        let (socket, longest_skip) = (session.conn.as_raw_fd(), session.timeout / 8);
        Ok(Self { result: session.select(sql)?, allowance, socket, longest_skip, is_cut: false })
    }

    pub fn with_columns<T>(&self, look: impl FnOnce(&[Column]) -> T) -> T {
        look(self.result.columns().as_ref())
    }

    fn receive(&mut self) -> Result<Option<Values>> {
        Ok(receiving(|| self.result.next()).transpose()?.map(|row| Values(row.unwrap_raw())))
    }

    /// `None` after the last row, and for the first that the allowance does not cover.
    pub fn next_row(&mut self) -> Result<Option<Values>> {
        let Some(values) = self.receive()? else { return Ok(None) };
        self.is_cut = !self.allowance.admit_row(values.footprint());
        Ok((!self.is_cut).then_some(values))
    }

    /// Passes over the rows that are left, and returns whether the allowance cut the result short.
    ///
    /// The protocol cannot stop a result. So if much is left, this closes the connection and gives `Error::unread`.
    pub fn finish(mut self) -> Result<bool> {
        let (began, mut skipped) = (Instant::now(), 0);
        while let Some(values) = self.receive()? {
            // A result of one row is never given up, because no smaller one could be asked for.
            let is_first = skipped == 0;
            skipped += values.footprint();
            if !is_first && (skipped > MOST_SKIPPED_BYTES || began.elapsed() > self.longest_skip) {
                self.allowance.cut_short(values.footprint());
                // It fails only if the connection has been closed already.
                let _ = shutdown(self.socket, Shutdown::Both);
                receiving(|| drop(self.result));
                return Err(Error::unread());
            }
        }
        Ok(self.is_cut)
    }
}

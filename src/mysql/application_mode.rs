//! Runs a query's SQL under the server's global `sql_mode`.

use std::time::Duration;

use mysql::prelude::Queryable;
use mysql::{ResultSet, Text};

use super::Session;
use super::session::Mode;
use crate::base::error::{Code, Error, Result};
use crate::schema::sql::Quoting;

/// SELECTs that are sent together.
pub struct Script<'a> {
    pub selects: &'a [String],
    pub mode: Mode,
    /// For each of them, in place of the connection's own.
    pub time_limit: Option<Duration>,
}

impl Session {
    pub(super) fn application_has(&self, flag: &str) -> bool {
        self.application_mode.split(',').any(|own| own == flag)
    }

    pub(super) fn application_quoting(&self) -> Quoting {
        Quoting {
            ansi_quotes: self.application_has("ANSI_QUOTES"),
            no_backslash_escapes: self.application_has("NO_BACKSLASH_ESCAPES"),
        }
    }

    /// Has MySQL check a SELECT with `?` for its parameters, and gives its columns.
    pub(super) fn describe_as_application(&mut self, select: &str) -> Result<Vec<mysql::Column>> {
        self.records_in(Mode::Application, "DO 0")?;
        let statement = self.conn.prep(select)?;
        let columns = statement.columns().to_vec();
        self.conn.close(statement)?;
        Ok(columns)
    }

    /// Gives the rows of each SELECT to `read`, with its index. They take one round trip.
    ///
    /// The failure of a lone SELECT is an error. Of several, those before the first failure are returned, or as many as
    /// fit in a packet.
    pub(super) fn select_each<T>(
        &mut self,
        Script { selects, mode, time_limit }: Script,
        mut read: impl FnMut(usize, ResultSet<Text>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let limited = |limit| format!("SET {}", self.time_limit(limit));
        let (mut statements, reset) =
            (Vec::from_iter(time_limit.map(limited)), time_limit.map(|_| limited(self.timeout)));
        let (first, mut bytes) = (statements.len(), 0);
        for select in selects {
            bytes += select.len();
            if statements.len() == first || bytes < self.longest_packet / 2 {
                statements.push(select.clone());
            }
        }
        let (sent, mut values) = (first..statements.len(), Vec::new());
        statements.extend(reset.clone());
        let outcome = self.send(mode, &statements.join("; ")).and_then(|mut results| {
            for index in 0..statements.len() {
                let mut rows = results.iter().ok_or_else(Error::internal)?;
                if sent.contains(&index) {
                    values.push(read(index - first, rows)?);
                } else {
                    rows.try_for_each(|row| row.map(drop))?;
                }
            }
            Ok(())
        });
        let is_connection_fit = |error: &Error| !error.is_outage() || error.is_unread() || error.is_server_timeout();
        let outcome = match outcome {
            Ok(()) => return Ok(values),
            // The connection's own time limit has passed, so the callers have gone.
            Err(error) if error.is_server_timeout() && time_limit.is_none() => Err(error),
            Err(error) if selects.len() > 1 && is_connection_fit(&error) => Ok(values),
            Err(error) => Err(error),
        };
        // After an outage the pool restores or closes the connection.
        if let Some(reset) = reset.filter(|_| !outcome.as_ref().is_err_and(Error::is_outage)) {
            self.records_in(mode, &reset).map_err(|error| Error { code: Code::MysqlDown, ..error })?;
        }
        outcome
    }
}

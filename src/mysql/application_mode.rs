//! Runs a catalog's SQL under the server's global `sql_mode`, on a connection whose own mode is empty.

use mysql::prelude::Queryable;
use mysql::{ResultSet, Text};

use super::Session;
use crate::base::error::{Code, Error, Result};
use crate::schema::sql::Quoting;

const RESET: &str = "SET sql_mode = ''";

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
        self.run(&self.set_application_mode())?;
        let columns = self.conn.prep(select).and_then(|statement| {
            let columns = statement.columns().to_vec();
            self.conn.close(statement).map(|()| columns)
        });
        self.reset_after(columns.map_err(Error::from))
    }

    /// Gives the rows of a SELECT to `read`. The statements that switch the mode are sent with it, so they cost no
    /// round trip.
    pub(super) fn select_as_application<T>(
        &mut self,
        select: &str,
        read: impl FnOnce(ResultSet<Text>) -> Result<T>,
    ) -> Result<T> {
        let script = format!("{}; {select}; {RESET}", self.set_application_mode());
        let outcome = self.conn.query_iter(script).map_err(Error::from).and_then(|mut results| {
            let finish = |set: Option<ResultSet<Text>>| -> Result<()> {
                Ok(set.ok_or_else(Error::internal)?.try_for_each(|row| row.map(drop))?)
            };
            finish(results.iter())?;
            let value = read(results.iter().ok_or_else(Error::internal)?)?;
            finish(results.iter()).map(|()| value)
        });
        if outcome.is_ok() { outcome } else { self.reset_after(outcome) }
    }

    fn set_application_mode(&self) -> String {
        format!("SET sql_mode = '{}'", self.application_mode)
    }

    fn reset_after<T>(&mut self, outcome: Result<T>) -> Result<T> {
        // After an outage the pool restores or closes the connection.
        if !outcome.as_ref().is_err_and(Error::is_outage) {
            self.run(RESET).map_err(|error| Error { code: Code::MysqlDown, ..error })?;
        }
        outcome
    }
}

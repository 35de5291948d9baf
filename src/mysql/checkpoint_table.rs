//! Creates the table in which write-behind records its progress.

use super::Session;
use crate::base::Problem;
use crate::base::error::{Result, unless_refused};

pub const TABLE: &str = "mycache_checkpoints";
const WRONG_ISOLATION: u16 = 1665;
const CREATE: &str = "CREATE TABLE IF NOT EXISTS mycache_checkpoints (writer BIGINT UNSIGNED, slot SMALLINT, \
    applied BIGINT UNSIGNED NOT NULL DEFAULT 0, rejected LONGBLOB, batches BIGINT NOT NULL DEFAULT 0, \
    updated TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP, \
    PRIMARY KEY (writer, slot)) ENGINE = InnoDB";

/// Creates the table if it is missing. Gives the problem if it cannot be used.
pub fn prepare(session: &mut Session) -> Result<Option<Problem>> {
    // EXPLAIN checks the grants, and writes nothing.
    let trial =
        format!("EXPLAIN INSERT INTO {TABLE} (writer, slot) VALUES (0, 0) ON DUPLICATE KEY UPDATE applied = applied");
    if unless_refused(session.run(&trial))?.is_none() {
        unless_refused(session.run(CREATE))?;
    }
    match session.run(&trial) {
        // The grants are there. A batch sets the isolation level that a server which logs statements needs.
        Err(error) if error.number == Some(WRONG_ISOLATION) => Ok(None),
        Err(error) if !error.is_transient() => Ok(Some(Problem::new(
            format!("the checkpoint table cannot be used ({})", error.message),
            session.account.grant("CREATE, SELECT, INSERT, UPDATE", TABLE),
        ))),
        Err(error) if error.is_outage() => Err(error),
        _ => Ok(None),
    }
}

//! What a new connection learns about its server, to tell it from any other.

use xxhash_rust::xxh3::xxh3_64;

use super::{Flavor, Session};
use crate::base::error::{Result, unless_refused};
use crate::schema::sql::Quoting;

/// Two connections with equal identities reach the same server under the same settings, so they read the same values.
#[derive(Clone, Default, PartialEq)]
pub struct Identity {
    /// The server's own host name and port.
    pub name: String,
    /// What else sets it apart from other servers.
    pub instance: String,
    /// The global settings that bear on the values that it gives.
    pub settings: String,
    pub quoting: Quoting,
}

impl Identity {
    pub fn read(session: &mut Session) -> Result<Self> {
        let uuid = if session.flavor == Flavor::MySql { "@@server_uuid" } else { "''" };
        let found = session.record(&format!(
            "SELECT CONCAT(@@hostname, ':', @@port), CONCAT_WS(' ', @@datadir, @@server_id, {uuid}), \
             CONCAT_WS(' ', @@lower_case_table_names, @@time_zone, @@lc_time_names, @@div_precision_increment, \
             @@default_week_format, @@group_concat_max_len, ({}))",
            time_zone_digest()
        ))?;
        let settings = format!("{} {}", found.text(2), session.application_mode);
        Ok(Self { name: found.text(0), instance: found.text(1), settings, quoting: session.application_quoting() })
    }

    pub fn is_same_server(&self, other: &Self) -> bool {
        (&self.name, &self.instance) == (&other.name, &other.instance)
    }
}

/// SQL for a digest of the local time at 1,000 moments from 1970 to 2037. The system's zone has no dependable name:
/// `system_time_zone` changes with daylight saving, and different zones share one.
fn time_zone_digest() -> String {
    const STEP_SECONDS: u32 = 2_143_260;
    let digits = (1..10).fold("SELECT 0 n".to_owned(), |sql, digit| format!("{sql} UNION ALL SELECT {digit}"));
    format!(
        "SELECT SUM(CRC32(FROM_UNIXTIME((a.n * 100 + b.n * 10 + c.n + 1) * {STEP_SECONDS}))) \
         FROM ({digits}) a, ({digits}) b, ({digits}) c"
    )
}

/// A digest of all that the account may do, through its roles too.
pub fn grants_digest(session: &mut Session) -> Result<u64> {
    let grants = unless_refused(session.records("SHOW GRANTS"))?.unwrap_or_default();
    // MariaDB prints the password's hash, which grants nothing.
    let without_login = |line: String| line.split(" IDENTIFIED ").next().unwrap_or_default().to_owned();
    let mut lines: Vec<String> = grants.iter().map(|grant| without_login(grant.text(0))).collect();
    lines.sort_unstable();
    Ok(xxh3_64(lines.join("\n").as_bytes()))
}

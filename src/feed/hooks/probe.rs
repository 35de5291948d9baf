//! Checks that tables' triggers are installed and current, and looks for what fires none: TRUNCATE, DDL and swaps.

use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::triggers::{self, Installed};
use crate::error::{Result, unless_refused};
use crate::model::TableDef;
use crate::source::{Flavor, Record, Session, is_table, schema};
use crate::sql;

pub enum Verdict {
    /// The reason and the fix.
    Unhooked(String),
    /// The table no longer fits its definition.
    Outdated,
    Hooked(Evidence),
}

pub struct Evidence {
    /// Changes whenever rows may have changed without a notice.
    identity: u64,
    /// When the oldest of the triggers was created.
    pub oldest_trigger: f64,
    /// Whether `identity` rests on counters, which move when a statement starts instead of when it takes effect.
    pub moves_early: bool,
    /// The server's count of ALTER TABLE statements. It stands in for the table's creation time, which has only whole
    /// seconds, while that `is_recent`.
    alters: u64,
    is_recent: bool,
}

impl Evidence {
    pub fn differs_from(&self, earlier: &Self) -> bool {
        self.identity != earlier.identity || (earlier.is_recent && self.alters != earlier.alters)
    }
}

/// A verdict for each table. If some table has its triggers, the plug-in is also asked to send `nonce` to Redis.
pub fn run(session: &mut Session, defs: &[Arc<TableDef>], nonce: u64) -> Result<Vec<Verdict>> {
    let installed = triggers::installed(session, defs.iter().map(|def| &**def))?;
    let found: Vec<Option<Vec<&Installed>>> = defs.iter().map(|def| find_all(def, &installed)).collect();
    let hooked: Vec<&TableDef> =
        defs.iter().zip(&found).filter(|(_, found)| found.is_some()).map(|(def, _)| &**def).collect();
    let server = if hooked.is_empty() { Err(String::new()) } else { Server::inspect(session, &hooked, nonce)? };
    let verdicts = defs.iter().zip(found).map(|(def, found)| match (found, &server) {
        (None, _) => Ok(Verdict::Unhooked(format!(
            "its triggers are missing, outdated, or hidden for lack of the TRIGGER grant; run the script from MYCACHE.HOOKS {}",
            def.label
        ))),
        (Some(_), Err(problem)) => Ok(Verdict::Unhooked(problem.clone())),
        (Some(found), Ok(server)) => server.judge(session, def, &found),
    });
    verdicts.collect()
}

fn find_all<'a>(def: &TableDef, installed: &'a [Installed]) -> Option<Vec<&'a Installed>> {
    triggers::needed(def).iter().map(|needed| installed.iter().find(|installed| needed.is(installed))).collect()
}

struct Server {
    counters: Vec<Record>,
    /// InnoDB's own records of the tables and their partitions. Empty without the PROCESS grant.
    storage: Vec<Record>,
}

/// The name in InnoDB's records. A name that InnoDB would encode is not found there, and falls back on the counters.
fn storage_name(def: &TableDef) -> String {
    format!("{}/{}", def.name.database, def.name.table)
}

impl Server {
    /// The inner error is why no hooks on this server can be trusted.
    fn inspect(session: &mut Session, hooked: &[&TableDef], nonce: u64) -> Result<Result<Self, String>> {
        // Replicated rows fire no triggers. Without the grant to see replication, read_only is the only sign of it.
        if unless_refused(session.is_replica())? == Some(true)
            || session.record("SELECT @@read_only + 0")?.number(0) != 0
        {
            return Ok(Err(
                "the server is a replica or read-only, and replicated rows fire no triggers; use the binlog".into(),
            ));
        }
        if unless_refused(session.run(&format!("DO mycache_hook('probe', '{nonce}')")))?.is_none() {
            return Ok(Err(
                "the plug-in is not installed; copy it to plugin_dir and run the script from MYCACHE.HOOKS".into(),
            ));
        }
        let counters = session.records(
            "SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_drop_function', 'Com_truncate', 'Com_alter_table', 'Com_repair')",
        )?;
        let catalog = if session.flavor == Flavor::MariaDb { "INNODB_SYS_TABLES" } else { "INNODB_TABLES" };
        let names: Vec<String> = hooked.iter().map(|def| sql::text(storage_name(def))).collect();
        let storage = format!(
            "SELECT SUBSTRING_INDEX(NAME, '#', 1), listed.* FROM information_schema.{catalog} listed \
             WHERE CAST(SUBSTRING_INDEX(NAME, '#', 1) AS BINARY) IN ({}) ORDER BY TABLE_ID",
            names.join(", ")
        );
        Ok(Ok(Self { counters, storage: unless_refused(session.records(&storage))?.unwrap_or_default() }))
    }

    fn judge(&self, session: &mut Session, def: &TableDef, triggers: &[&Installed]) -> Result<Verdict> {
        if schema::ddl_digest(session, def)? != def.ddl_digest {
            return Ok(Verdict::Outdated);
        }
        let (mut identity, name) = (Xxh3::new(), storage_name(def));
        triggers.iter().for_each(|trigger| identity.update(&trigger.created.to_le_bytes()));
        let storage: Vec<&Record> = self.storage.iter().filter(|record| record.bytes(0) == name.as_bytes()).collect();
        // An instant ALTER on MariaDB can replace a column and move nothing but this time.
        let created = format!(
            "SELECT MAX(CREATE_TIME), MAX(CREATE_TIME) > NOW() - INTERVAL 2 SECOND FROM information_schema.TABLES WHERE {}",
            is_table(&def.name)
        );
        let created = session.record(&created)?;
        identity.update(created.bytes(0));
        let alters = self
            .counters
            .iter()
            .find(|counter| counter.bytes(0) == b"Com_alter_table")
            .map_or(0, |counter| counter.number(1));
        let moves_early = storage.is_empty();
        let counters = self.counters.iter().filter(|counter| moves_early || counter.bytes(0) == b"Com_drop_function");
        for value in counters.chain(storage).flat_map(Record::values) {
            identity.update(value);
            identity.update(b"\0");
        }
        let oldest_trigger = triggers.iter().map(|trigger| trigger.created).fold(f64::MAX, f64::min);
        Ok(Verdict::Hooked(Evidence {
            identity: identity.digest(),
            oldest_trigger,
            moves_early,
            alters,
            is_recent: created.number(1) == 1,
        }))
    }
}

//! Examines MySQL's settings, the account's grants and the served tables, for DOCTOR. It runs on a worker.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::Problem;
use crate::base::error::{Result, one_line, unless_refused};
use crate::cache::{BinlogState, Coverage, LogFilter};
use crate::mysql::definitions::{self, Blueprint};
use crate::mysql::replication::Replication;
use crate::mysql::{Concern, Flavor, Session, foreign_keys};
use crate::schema::{Definition, FeedMode, Name, Scope, TableDef, TableName, WriteMode, sql};
use crate::services::feed::HookCheck;

const SECRETS: [&str; 12] = [
    "password",
    "passwd",
    "passhash",
    "secret",
    "token",
    "apikey",
    "privatekey",
    "accesskey",
    "creditcard",
    "cardnumber",
    "cvv",
    "totp",
];
/// Too short to look for inside other words.
const SECRET_WORDS: [&str; 5] = ["pwd", "pass", "salt", "ssn", "otp"];

#[derive(Clone)]
pub struct Finding {
    /// If not, it is only a note.
    pub is_problem: bool,
    pub problem: Problem,
    /// The lines of the fix after its first.
    more_lines: Vec<String>,
}

impl Finding {
    pub fn of(problem: Problem) -> Self {
        Self { is_problem: true, problem, more_lines: Vec::new() }
    }

    pub fn problem(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::of(Problem::new(what, fix))
    }

    pub fn note(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { is_problem: false, ..Self::problem(what, fix) }
    }

    /// A problem, told after what it leads to.
    fn caused_by(effect: &str, cause: &Problem) -> Self {
        Self::problem(format!("{effect}: {}", cause.what), &cause.fix)
    }

    fn and(mut self, line: impl Into<String>) -> Self {
        self.more_lines.push(line.into());
        self
    }
}

/// Its paragraph in the report: a heading, and the fix indented below.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", if self.is_problem { "Problem" } else { "Note" }, one_line(&self.problem.what))?;
        [&self.problem.fix]
            .into_iter()
            .chain(&self.more_lines)
            .try_for_each(|line| writeln!(f, "    {}", one_line(line)))
    }
}

pub struct Checkup {
    pub blueprint: Arc<Blueprint>,
    /// The setting `tables`.
    pub patterns: String,
    pub feed: FeedMode,
    pub binlog: BinlogState,
    /// Tables that are not reached in this time are left out.
    pub patience: Duration,
    pub check_hooks: HookCheck,
}

struct Examination<'a> {
    checkup: &'a Checkup,
    session: &'a mut Session,
    findings: Vec<Finding>,
}

impl Checkup {
    pub fn run(&self, session: &mut Session) -> Result<Vec<Finding>> {
        let mut examination = Examination { checkup: self, session, findings: Vec::new() };
        examination.replication()?;
        examination.binlog()?;
        examination.tables()?;
        Ok(examination.findings)
    }
}

impl Examination<'_> {
    fn grant(&self, privileges: &str, on: &str) -> String {
        self.session.account.grant(privileges, on)
    }

    fn replication(&mut self) -> Result<()> {
        if Replication::of(self.session)? == Some(Replication::Stopped) {
            let mut finding = Finding::of(Concern::ReplicationStopped.problem());
            if self.session.flavor == Flavor::MariaDb {
                let why = "lets mycache tell a promoted server from a stopped replica";
                finding = finding.and(format!("{}  -- {why}", self.grant("SLAVE MONITOR", "*.*")));
            }
            self.findings.push(finding);
        }
        Ok(())
    }

    fn binlog(&mut self) -> Result<()> {
        if !self.checkup.feed.allows_binlog() {
            return Ok(());
        }
        let settings = self.session.record("SELECT @@log_bin, @@global.binlog_format, @@global.binlog_row_image")?;
        let set = |setting: &str| match self.session.flavor {
            Flavor::MySql => format!("SET PERSIST {setting};"),
            Flavor::MariaDb => format!("SET GLOBAL {setting};  -- and the same under [mysqld] in my.cnf"),
        };
        if settings.number(0) == 0 {
            let what = "the binlog is off, so rows without hooks live only max-stale-ms. Add this to my.cnf, and restart MySQL:";
            self.findings.push(Finding::problem(what, "[mysqld]").and("log_bin = binlog").and("binlog_format = ROW"));
        } else if settings.bytes(1) != b"ROW" {
            let what = format!(
                "binlog_format is {}, so a write can empty the whole cache. Open connections keep the old format, so \
                 have the application reconnect after this:",
                settings.text(1)
            );
            self.findings.push(Finding::problem(what, set("binlog_format = 'ROW'")));
        }
        if settings.bytes(2) != b"FULL" && !self.checkup.blueprint.queries.is_empty() {
            let what = format!("binlog_row_image is {}, so a write can evict all results of a query", settings.text(2));
            self.findings.push(Finding::problem(what, set("binlog_row_image = 'FULL'")));
        }
        if matches!(&self.checkup.binlog, BinlogState::Followed(filter) if *filter != LogFilter::default())
            && unless_refused(self.session.run("SELECT 1 FROM information_schema.INNODB_TRX LIMIT 1"))?.is_none()
        {
            let what = "a binlog filter is set and the account lacks PROCESS, so any TRUNCATE, ALTER or RENAME on the server empties the cache";
            self.findings.push(Finding::note(what, self.grant("PROCESS", "*.*")));
        }
        if let (BinlogState::Unavailable(problem), 1) = (&self.checkup.binlog, settings.number(0)) {
            self.findings.push(Finding::caused_by("the binlog cannot be followed", problem));
        }
        Ok(())
    }

    fn tables(&mut self) -> Result<()> {
        let (blueprint, began) = (&self.checkup.blueprint, Instant::now());
        let listed = self
            .session
            .records("SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE <> 'VIEW'")?;
        let listed = listed.iter().map(|table| TableName::new(table.text(0), table.text(1)));
        let mut names: Vec<TableName> = listed.filter(|name| blueprint.scope.check(name).is_ok()).collect();
        if names.is_empty() {
            let grant = self.grant("SELECT", &all_tables_of(blueprint.scope.database()));
            self.findings.push(Finding::problem("the account sees no table that matches mycache.tables", grant));
        }
        for pattern in Scope::patterns(&self.checkup.patterns).filter(|_| !names.is_empty()) {
            let scope = Scope::new(blueprint.scope.database(), pattern).lowercase();
            if names.iter().all(|name| scope.check(&name.lowercase()).is_err()) {
                let what = format!("{pattern} in mycache.tables matches no table that the account can see");
                self.findings.push(Finding::note(what, "Correct it, or grant SELECT on its tables."));
            }
        }
        names.extend(blueprint.tables.0.keys().cloned());
        let queries = blueprint.queries.keys().cloned().map(Name::Query);
        let mut names: Vec<Name> = names.into_iter().map(Name::Table).chain(queries).collect();
        names.sort();
        names.dedup();
        let mut defs = Vec::new();
        for (index, name) in names.iter().enumerate() {
            if began.elapsed() > self.checkup.patience {
                let what = format!("there was time for only {index} of {} tables", names.len());
                self.findings
                    .push(Finding::note(what, "Narrow mycache.tables, or raise mycache.timeout-ms for a moment."));
                break;
            }
            match definitions::load(self.session, blueprint, name) {
                Ok(def) => defs.push(def),
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => match name {
                    Name::Table(name) if !error.is_in_catalog => self.unserved(name, error.message)?,
                    _ => {
                        self.findings.push(Finding::problem(error.message, "Correct the catalog, then: MYCACHE.RELOAD"))
                    }
                },
            }
        }
        let mut tables = Vec::new();
        for def in defs {
            self.coverage(&def);
            if let Definition::Table(table) = def {
                self.table(&table)?;
                tables.push(table);
            }
        }
        self.hooks(&tables)
    }

    fn unserved(&mut self, name: &TableName, why: String) -> Result<()> {
        let table = sql::table(name);
        if unless_refused(self.session.run(&format!("SELECT * FROM {table} LIMIT 0")))?.is_none() {
            self.findings.push(Finding::problem(why, self.grant("SELECT", &table)));
            return Ok(());
        }
        let definition = foreign_keys::show_create(self.session, name)?.unwrap_or_default();
        let takes_new_key =
            !["PRIMARY KEY", "AUTO_INCREMENT", "PARTITION BY"].iter().any(|own| definition.contains(own));
        self.findings.push(if takes_new_key {
            // An invisible column leaves `SELECT *` and an INSERT without a column list as they were.
            let key = "mycache_id BIGINT UNSIGNED AUTO_INCREMENT INVISIBLE PRIMARY KEY";
            let what = format!("{why}. Leave it out of mycache.tables, or add a key, which rebuilds the table:");
            Finding::problem(what, format!("ALTER TABLE {table} ADD COLUMN {key};"))
        } else {
            Finding::note(why, "Give it another key, or leave it out of mycache.tables.")
        });
        Ok(())
    }

    fn secrets(&mut self, def: &TableDef) {
        let secrets = def.columns.iter().map(|column| &*column.name).filter(|name| looks_secret(name));
        let (in_key, others): (Vec<&str>, Vec<&str>) = secrets.partition(|name| def.key_names().contains(name));
        if !in_key.is_empty() {
            let what = format!("the key of {} looks like a secret, and Redis's key names show it", def.label);
            self.findings.push(Finding::note(what, "Leave the table out of mycache.tables."));
        }
        if !others.is_empty() {
            let excluded = others.iter().copied().chain(def.policy.exclude.iter().map(String::as_str));
            let what = format!(
                "{} serves columns that look like secrets: {}. Excluding them has a cost: rows come without them, and \
                MYCACHE.SQL refuses each statement that names them or selects *. A framework that loads whole rows, as \
                Django does for the logged-in user, then reads those from MySQL every time. To exclude them, set this in \
                the file that mycache.catalog names, then run MYCACHE.RELOAD:",
                def.label,
                others.join(", ")
            );
            let heading = Finding::problem(what, format!("[table.{}]", toml::Value::from(&*def.label)));
            self.findings.push(heading.and(format!("exclude = {}", toml::Value::from(excluded.collect::<Vec<_>>()))));
        }
    }

    fn coverage(&mut self, def: &Definition) {
        // Otherwise the binlog's own finding or that of the hooks gives the cause.
        let expects_binlog = matches!(self.checkup.binlog, BinlogState::Followed(_))
            && !def.as_table().is_some_and(|table| self.relies_on_hooks(table));
        let obstacle = match Coverage::of(def, self.checkup.feed, &self.checkup.binlog) {
            Coverage::None(problem) if expects_binlog => Some(problem),
            _ => def.backing().hidden.clone(),
        };
        if let Some(problem) = obstacle {
            self.findings.push(Finding::caused_by(&format!("{} has no feed", def.label()), &problem));
        }
    }

    fn cascades(&mut self, def: &TableDef) {
        let is_noted = |name: &&TableName| def.lineage.ancestors.iter().any(|ancestor| ancestor.table == **name);
        let (noted, others): (BTreeSet<_>, BTreeSet<_>) = def.backing.parents().partition(is_noted);
        let list = |names: BTreeSet<&TableName>| names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let label = &def.label;
        if !others.is_empty() {
            self.findings.push(Finding::note(
                format!("foreign keys cascade into {label}, and a delete or key change in {} drops all its cached rows", list(others)),
                "To lose only the rows that it reaches, follow the binlog. The columns of each foreign key on the way must be \
                 readable and not excluded, and refer to a unique key of the same type.",
            ));
        } else if !noted.is_empty() {
            self.findings.push(Finding::note(
                format!(
                    "foreign keys cascade into {label} from {}. A change there evicts the rows that it reaches, or all of \
                     them if only a hook or a statement without a key reports it",
                    list(noted)
                ),
                "Follow the binlog, with binlog_format = ROW.",
            ));
        }
    }

    fn table(&mut self, def: &TableDef) -> Result<()> {
        let (label, table) = (&def.label, sql::table(&def.name));
        self.secrets(def);
        self.cascades(def);
        if def.policy.write != WriteMode::Off
            && unless_refused(self.session.run(&format!("EXPLAIN DELETE FROM {table} WHERE FALSE")))?.is_none()
        {
            let grant = self.grant("INSERT, UPDATE, DELETE", &table);
            self.findings.push(Finding::problem(
                format!("the catalog allows writes to {label}, but MySQL does not allow them all"),
                grant,
            ));
        } else if let Some(obstacle) = &def.queue_obstacle {
            self.findings.push(Finding::caused_by(&format!("write-behind on {label} is refused"), obstacle));
        }
        Ok(())
    }

    fn relies_on_hooks(&self, def: &TableDef) -> bool {
        def.policy.feed.unwrap_or(self.checkup.feed) == FeedMode::Hooks
    }

    /// Those that a table relies on, and those that are installed but no longer work.
    fn hooks(&mut self, defs: &[Arc<TableDef>]) -> Result<()> {
        let hooked = self.session.records("SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS WHERE TRIGGER_NAME LIKE 'mycache\\_%' AND EVENT_MANIPULATION = 'INSERT'")?;
        let has_hooks = |def: &TableDef| hooked.iter().any(|own| TableName::new(own.text(0), own.text(1)) == def.name);
        let defs: Vec<_> = defs.iter().filter(|def| self.relies_on_hooks(def) || has_hooks(def)).cloned().collect();
        if defs.is_empty() {
            return Ok(());
        }
        for (def, problem) in defs.iter().zip((self.checkup.check_hooks)(self.session, &defs)?) {
            if let Some(problem) = problem {
                let grant = self.grant("TRIGGER", &all_tables_of(&def.name.database));
                let script = format!("redis-cli --raw MYCACHE.HOOKS '{}' | mysql", def.label.replace('\'', r"'\''"));
                self.findings.push(
                    Finding::problem(format!("the hooks of {} do not work: {problem}. With the plug-in installed as docs/hooks.md says, run:", def.label), grant).and(script),
                );
            }
        }
        Ok(())
    }
}

fn all_tables_of(database: &str) -> String {
    format!("{}.*", sql::identifier(database))
}

fn looks_secret(column: &str) -> bool {
    let column = column.to_lowercase();
    let words: Vec<&str> = column.split(|character: char| !character.is_alphanumeric()).collect();
    // Such as password_changed_at, and token_count.
    let is_about_one =
        words.len() > 1 && matches!(words.last(), Some(&("at" | "on" | "id" | "count" | "date" | "time" | "type")));
    !is_about_one
        && (SECRETS.iter().any(|secret| words.concat().contains(secret))
            || words.iter().any(|word| SECRET_WORDS.contains(word)))
}

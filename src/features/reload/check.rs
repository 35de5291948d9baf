//! Finds what only MySQL can tell is wrong with a catalog.

use std::sync::Arc;

use super::Candidate;
use crate::base::error::{Code, Error, Result};
use crate::base::{Problem, Tick};
use crate::cache::{BinlogState, Coverage, LogFilter};
use crate::mysql::Session;
use crate::mysql::definitions::{self, Blueprint};
use crate::ports::{Job, Link};
use crate::schema::{Definition, FeedMode, Name, OnChange, TableDef, TableName};
use crate::services::feed::HookCheck;

/// Checks some of a catalog's tables and queries.
pub struct CheckCatalog {
    pub candidate: Arc<Candidate>,
    pub names: Vec<Name>,
    pub asked: Tick,
    pub feed: FeedMode,
    /// `None` if it has not been tried.
    pub binlog: Option<BinlogState>,
    pub check_hooks: HookCheck,
}

pub struct Checked {
    pub queries: Vec<Definition>,
    /// Whether the server ignores letter case in table names.
    pub folds_names: bool,
}

impl Job for CheckCatalog {
    type Output = Checked;

    fn run(&self, session: &mut Session, _: &Link) -> Result<Checked> {
        let blueprint = self.candidate.blueprint.as_ref().ok_or_else(Error::internal)?;
        let as_mistake = |error: Error| if error.is_in_catalog { Code::Err.because(error.message) } else { error };
        let mut queries = Vec::new();
        for name in &self.names {
            match name {
                Name::Table(name) => self.check_table(session, blueprint, name).map_err(as_mistake)?,
                Name::Query(_) => queries.push(definitions::load(session, blueprint, name).map_err(as_mistake)?),
            }
        }
        Ok(Checked { queries, folds_names: session.folds_names })
    }
}

impl CheckCatalog {
    fn check_table(&self, session: &mut Session, blueprint: &Blueprint, name: &TableName) -> Result<()> {
        let entry = &blueprint.tables.0[name];
        let with_line = |error: Error| match error.code {
            Code::NoTable if !error.is_in_catalog => entry.mistake(&error.message),
            _ => error,
        };
        let def = Arc::new(definitions::load_table(session, blueprint, name).map_err(with_line)?);
        if (entry.preload || def.policy.on_change == OnChange::Mirror)
            && let Some(problem) = self.why_no_feed(session, &def)?
        {
            return Err(entry.mistake(&format!("a table without a feed cannot be mirrored or preloaded: {problem}")));
        }
        Ok(())
    }

    fn why_no_feed(&self, session: &mut Session, def: &Arc<TableDef>) -> Result<Option<Problem>> {
        let followed = BinlogState::Followed(LogFilter::default());
        let definition = Definition::Table(def.clone());
        let mut coverage = Coverage::of(&definition, self.feed, self.binlog.as_ref().unwrap_or(&followed));
        if coverage.leaves_room_for_hooks(&definition, self.feed) {
            let Some(Some(problem)) = (self.check_hooks)(session, std::slice::from_ref(def))?.pop() else {
                return Ok(None);
            };
            coverage = coverage.without_hooks(&problem);
        }
        Ok(if let Coverage::None(problem) = coverage { Some(problem) } else { None })
    }
}

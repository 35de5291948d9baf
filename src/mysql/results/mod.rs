//! Runs a query for a batch of keys, and gives each result with what it depends on.
//!
//! Several keys share one round trip. If one of them fails, is slow or is too large, it and those behind it are handed
//! back unread. They then run alone, so that each meets only its own trouble.

mod collecting;
mod finding;

use self::collecting::{Collected, Collector};
use self::finding::Finding;
use super::application_mode::Script;
use super::interests::{self, Arguments};
use super::rows::Found;
use super::session::Mode;
use super::{Points, Session, queries};
use crate::base::Allowance;
use crate::base::error::{Error, Result};
use crate::schema::{Key, QueryDef, QueryKind};

/// A statement that shares a round trip may take this part of the usual time limit.
const SHARING_PARTS: u32 = 100;

pub struct Fetch<'a> {
    pub points: &'a Points,
    pub query: &'a QueryDef,
    pub most_bytes: usize,
    pub wants_row_keys: bool,
    pub allowance: &'a Allowance,
}

impl Fetch<'_> {
    /// `None` if the table of a FIND no longer fits its definition.
    pub fn run(&self, session: &mut Session, keys: &[Key]) -> Result<Option<Found>> {
        let arguments: Vec<Arguments> = keys.iter().map(|key| Arguments::new(self.query, key)).collect();
        let collector = Collector::new(self, keys.len());
        let collected = match &self.query.kind {
            QueryKind::Find(plan) => {
                match (Finding { plan, points: self.points, collector: &collector, keys, arguments: &arguments })
                    .select(session)
                {
                    Err(error) if finding::shows_ddl(&error) => return Ok(None),
                    outcome => outcome?,
                }
            }
            _ => self.select(session, &arguments, &collector)?,
        };
        let endings =
            arguments.iter().zip(&collected).filter_map(|(arguments, own)| Some((arguments, &own.as_ref()?.ending)));
        let endings: Vec<_> = endings.filter(|_| !self.query.is_timed).collect();
        let mut interests =
            interests::find_all(session, self.points, self.query, &endings, self.wants_row_keys)?.into_iter();
        let found = keys.iter().zip(collected).map(|(key, collected)| {
            let mut row = collected.ok_or_else(Error::unread)?.row;
            row.interests = interests.next().unwrap_or_default().into();
            Ok(Some((key.clone(), row)))
        });
        Ok(Some(found.collect()))
    }

    /// Gives `None` for a key that was left unread.
    fn select(
        &self,
        session: &mut Session,
        arguments: &[Arguments],
        collector: &Collector,
    ) -> Result<Vec<Option<Collected>>> {
        if let Some(shape) = self.query.shape() {
            queries::shape::check_quoting(session, shape)?;
        }
        let selects: Vec<String> = arguments.iter().map(Arguments::select).collect();
        let time_limit = (selects.len() > 1).then(|| session.timeout / SHARING_PARTS);
        if self.query.calls_stored_function {
            session.run("SET SESSION TRANSACTION READ ONLY")?;
        }
        let outcome = session
            .select_each(Script { selects: &selects, mode: Mode::Application, time_limit }, |_, rows| {
                collector.one(rows)
            });
        if self.query.calls_stored_function {
            session.run("SET SESSION TRANSACTION READ WRITE")?;
        }
        let mut collected = outcome?.into_iter();
        Ok(arguments.iter().map(|_| collected.next()).collect())
    }
}

//! Reads some columns of the rows that pass a filter.

use std::collections::BTreeSet;
use std::rc::Rc;

use indexmap::IndexSet;

use mysql::{ResultSet, Text};

use super::Arguments;
use crate::base::HashMap;
use crate::base::error::{Error, Result, unless_refused};
use crate::mysql::application_mode::Script;
use crate::mysql::session::Mode;
use crate::mysql::{Record, Session};
use crate::schema::{Comparand, Filter, TableName, TestedColumn, sql};

/// What is joined to more rows than this counts as a whole.
pub const MOST_ROWS: usize = 1000;

pub struct Found {
    ordinals: Vec<usize>,
    records: Rc<[Record]>,
}

/// Runs the lookups of a batch of results, so that they can share round trips.
#[derive(Default)]
pub struct Lookups {
    answers: HashMap<String, Rc<[Record]>>,
    /// While this is set, a new lookup is only noted here, and gives `Error::unread`.
    noted: Option<IndexSet<String>>,
}

fn read(_: usize, rows: ResultSet<Text>) -> Result<Rc<[Record]>> {
    rows.map(|row| Ok(Record::from(row?))).collect()
}

impl Lookups {
    pub fn start_noting(&mut self) {
        self.noted = Some(IndexSet::new());
    }

    /// Runs those that have been noted. One that fails stays unanswered.
    pub fn run_noted(&mut self, session: &mut Session) -> Result<()> {
        let selects = Vec::from_iter(self.noted.take().unwrap_or_default());
        if !selects.is_empty() {
            let answers = unless_refused(
                session.select_each(Script { selects: &selects, mode: Mode::Application, time_limit: None }, read),
            )?;
            self.answers.extend(selects.into_iter().zip(answers.unwrap_or_default()));
        }
        Ok(())
    }

    /// `None` if MySQL refuses it.
    fn answer(&mut self, session: &mut Session, select: String) -> Result<Option<Rc<[Record]>>> {
        if let Some(known) = self.answers.get(&select) {
            return Ok(Some(known.clone()));
        }
        if let Some(noted) = &mut self.noted {
            noted.insert(select);
            return Err(Error::unread());
        }
        let script = Script { selects: &[select], mode: Mode::Application, time_limit: None };
        Ok(unless_refused(session.select_each(script, read))?.and_then(|mut answers| answers.pop()))
    }
}

/// `None` if more than `most` rows pass, or MySQL refuses the statement.
pub fn look_up(
    (session, lookups): (&mut Session, &mut Lookups),
    arguments: &Arguments,
    (table, filter): (&TableName, &Filter),
    columns: &[TestedColumn],
    most: usize,
) -> Result<Option<Found>> {
    let ordinals = columns.iter().map(|column| column.facet.ordinal).collect();
    if filter.alternatives.is_empty() {
        return Ok(Some(Found { ordinals, records: Rc::default() }));
    }
    let names = columns.iter().map(|column| sql::identifier(&column.name)).collect::<Vec<_>>().join(", ");
    let (table, condition) = (sql::table(table), arguments.condition(filter));
    let select = format!("SELECT {names} FROM {table} WHERE {condition} LIMIT {}", most + 1);
    // MySQL would close the connection.
    if select.len() > session.longest_packet / 2 {
        return Ok(None);
    }
    let records = lookups.answer(session, select)?;
    Ok(records.filter(|records| records.len() <= most).map(|records| Found { ordinals, records }))
}

impl Found {
    /// The different values that these columns have together. A row with a NULL is left out, since it joins nothing.
    pub fn tuples(&self, columns: &[&TestedColumn]) -> Option<BTreeSet<Vec<Vec<u8>>>> {
        let place = |column: &&TestedColumn| self.ordinals.iter().position(|&own| own == column.facet.ordinal);
        let places: Vec<usize> = columns.iter().map(place).collect::<Option<_>>()?;
        let whole = self.records.iter().filter(|record| !places.iter().any(|&place| record.is_null(place)));
        Some(whole.map(|record| places.iter().map(|&place| record.bytes(place).to_vec()).collect()).collect())
    }

    pub fn values(&self, column: &TestedColumn) -> Option<Vec<Comparand>> {
        Some(self.tuples(&[column])?.into_iter().flatten().map(Comparand::Stored).collect())
    }
}

//! The SELECTs of a FIND. Values without a limit share one.
//!
//! Equal values have the same point. So if no two of the shared values have the same, a row's point tells which one found it.

use indexmap::IndexMap;

use super::collecting::{Collected, Collector, Rows};
use crate::base::Hasher;
use crate::base::error::{Code, Error, Result};
use crate::mysql::application_mode::Script;
use crate::mysql::interests::Arguments;
use crate::mysql::session::Mode;
use crate::mysql::{Points, Session, Spelled, rows};
use crate::schema::{Facet, FindPlan, Key, Point, sql};

/// Values that have this many rows together are read one by one.
const MOST_SHARED_ROWS: usize = 5000;
const NO_SUCH_INDEX: u16 = 1176;

pub fn shows_ddl(error: &Error) -> bool {
    error.is_missing_or_denied() || error.number == Some(NO_SUCH_INDEX)
}

pub struct Finding<'a> {
    pub plan: &'a FindPlan,
    pub points: &'a Points,
    pub collector: &'a Collector<'a>,
    pub keys: &'a [Key],
    /// One for each key.
    pub arguments: &'a [Arguments<'a>],
}

/// The indexes of the keys that share a SELECT, by their points.
type Shared = IndexMap<Vec<Point>, usize, Hasher>;

impl Finding<'_> {
    /// Gives `None` for a key that was left unread.
    pub fn select(&self, session: &mut Session) -> Result<Vec<Option<Collected>>> {
        let mut collected: Vec<Option<Collected>> = self.keys.iter().map(|_| None).collect();
        match self.fill(session, &mut collected) {
            Err(error) if self.keys.len() > 1 && (error.is_unread() || !error.is_outage()) => Ok(collected),
            Err(error) if rows::is_about_a_value(&error) => {
                Err(Code::BadId.because(format!("the value does not fit its column: {}", error.message)))
            }
            outcome => outcome.map(|()| collected),
        }
    }

    fn fill(&self, session: &mut Session, collected: &mut [Option<Collected>]) -> Result<()> {
        let shared = self.pick_shared(session)?;
        let alone: Vec<usize> = (0..self.keys.len()).filter(|index| !shared.values().any(|own| own == index)).collect();
        let own_statement = |&index: &usize| self.statement(&self.equals(index), self.plan.limit_in(&self.keys[index]));
        let mut selects: Vec<String> = alone.iter().map(own_statement).collect();
        selects.extend((!shared.is_empty()).then(|| self.shared_statement(&shared)));
        let mut shared_rows = None;
        session.select_each(Script { selects: &selects, mode: Mode::Own, time_limit: None }, |number, rows| {
            match alone.get(number) {
                Some(&index) => collected[index] = Some(self.collector.one(rows)?),
                None => shared_rows = Some(self.collector.unsorted(rows, MOST_SHARED_ROWS)?),
            }
            Ok(())
        })?;
        let Some(rows) = shared_rows else { return Ok(()) };
        let owners = self.owners(session, &shared, &rows)?;
        for (&index, own) in shared.values().zip(self.collector.sort(&rows, &owners, shared.len())?) {
            collected[index] = Some(own);
        }
        Ok(())
    }

    fn facets(&self) -> &[(usize, Facet)] {
        self.plan.facets.as_deref().unwrap_or_default()
    }

    fn pick_shared(&self, session: &mut Session) -> Result<Shared> {
        let unlimited: Vec<usize> =
            (0..self.keys.len()).filter(|&index| self.plan.limit_in(&self.keys[index]).is_none()).collect();
        let mut shared = Shared::default();
        if unlimited.len() < 2 || self.facets().is_empty() {
            return Ok(shared);
        }
        let value = |index: usize, column: usize| self.arguments[unlimited[index]].value(column);
        for (points, &index) in self.points_of(session, unlimited.len(), value)?.into_iter().zip(&unlimited) {
            if let Some(points) = points {
                shared.entry(points).or_insert(index);
            }
        }
        Ok(shared)
    }

    /// For each row, the place in `shared` of the values that found it.
    fn owners(&self, session: &mut Session, shared: &Shared, rows: &Rows) -> Result<Vec<usize>> {
        let value = |row: usize, column: usize| rows.value(row, self.facets()[column].0).unwrap_or_default();
        let owners =
            self.points_of(session, rows.len(), value)?.into_iter().map(|points| shared.get_index_of(&points?));
        owners.collect::<Option<_>>().ok_or_else(Error::unread)
    }

    /// The points of `count` lists that have a value for each matched column.
    fn points_of<'v>(
        &self,
        session: &mut Session,
        count: usize,
        value: impl Fn(usize, usize) -> &'v [u8],
    ) -> Result<Vec<Option<Vec<Point>>>> {
        let (facets, value) = (self.facets(), &value);
        let of_list = |list| {
            facets.iter().enumerate().map(move |(column, (_, facet))| (facet, Spelled::Text(value(list, column))))
        };
        let points = self.points.find(session, &(0..count).flat_map(of_list).collect::<Vec<_>>())?;
        Ok(points.chunks(facets.len()).map(|own| own.iter().copied().collect()).collect())
    }

    fn shared_statement(&self, shared: &Shared) -> String {
        let any = match &self.plan.find.columns[..] {
            [column] => {
                let values: Vec<&str> = shared.values().map(|&index| self.arguments[index].literal(0)).collect();
                format!("{} IN ({})", sql::identifier(column), values.join(","))
            }
            _ => shared.values().map(|&index| self.equals(index)).collect::<Vec<_>>().join(" OR "),
        };
        self.statement(&any, Some(MOST_SHARED_ROWS as u64))
    }

    fn equals(&self, index: usize) -> String {
        let equality = |(column, name): (usize, &String)| {
            format!("{}={}", sql::identifier(name), self.arguments[index].literal(column))
        };
        format!("({})", self.plan.find.columns.iter().enumerate().map(equality).collect::<Vec<_>>().join(" AND "))
    }

    /// Left to itself, MySQL may scan the table in the order of its key.
    fn statement(&self, condition: &str, limit: Option<u64>) -> String {
        let FindPlan { find, selected, index, order, is_unique, .. } = self.plan;
        let (table, index) = (sql::table(&find.table), sql::identifier(index));
        let order = if *is_unique { String::new() } else { format!(" ORDER BY {order}") };
        let limit = limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default();
        format!("SELECT {selected} FROM {table} FORCE INDEX ({index}) WHERE {condition}{order}{limit}")
    }
}

//! Narrows a table's filter to the rows that sort no later than the end of a full page.
//!
//! A row beyond the end can enter the page only after one before the end has left it, which evicts the result.

use super::Arguments;
use super::lookup::MOST_ROWS;
use crate::base::error::Result;
use crate::mysql::{Points, Session, Spelled};
use crate::schema::{Comparand, Comparison, Filter, Page, Term, TestedColumn};

/// MySQL sorts by the start of a long text, but compares all of it.
const LONGEST_KEY: usize = 100;
/// So many rows cost less to read than the statement does to send.
const FEW_ROWS: usize = 32;

/// How a result ended.
#[derive(Default)]
pub struct Ending {
    pub rows: usize,
    /// What the last row has in the column that orders the page, unless that is NULL.
    pub last_key: Option<Vec<u8>>,
}

/// A page that has as many rows as its limit allows.
pub struct FullPage<'a> {
    page: &'a Page,
    /// With those that its offset skipped.
    rows: usize,
    last_key: Option<Vec<u8>>,
}

impl<'a> FullPage<'a> {
    pub fn of(
        session: &mut Session,
        points: &Points,
        arguments: &Arguments,
        page: &'a Page,
        ending: &Ending,
    ) -> Result<Option<Self>> {
        let (rows, last_key) = (ending.rows, ending.last_key.clone());
        if rows == 0 || arguments.count(&page.count) != Some(rows) {
            return Ok(None);
        }
        if let (Some(order), Some(last)) = (&page.order, &last_key) {
            let key = &order.columns[0].1;
            let is_clear =
                key.is_printed_exactly() || points.find(session, &[(&key.facet, Spelled::Text(last))])? != [None];
            if !is_clear || last.len() > LONGEST_KEY {
                return Ok(None);
            }
        }
        let skipped = page.offset.as_ref().and_then(|offset| arguments.count(offset)).unwrap_or(0);
        Ok(Some(Self { page, rows: rows.saturating_add(skipped), last_key }))
    }

    /// Without ORDER BY, MySQL stops when the page is full, so looking up many more rows would cost more than the query.
    pub fn most_rows_to_look_up(&self) -> Option<usize> {
        self.page.order.is_none().then(|| self.rows.saturating_mul(2).clamp(FEW_ROWS, MOST_ROWS))
    }

    pub fn narrow(&self, dependency: usize, filter: Filter) -> Filter {
        let Some(order) = &self.page.order else { return filter };
        let Some(place) = order.columns.iter().position(|(own, _)| *own == dependency) else { return filter };
        let key: &TestedColumn = &order.columns[place].1;
        let only = |comparison| vec![Term::Compare(key.clone(), comparison)];
        let rejects_null = |term: &Term| term.ordinals() == [key.facet.ordinal] && !term.may_accept_null();
        // NULL sorts before every value, and joins nothing.
        let may_be_null = place == 0 && order.is_nullable && !filter.always_has(rejects_null);
        let mut alternatives = match (self.last_key.clone().map(Comparand::Stored), order.is_descending) {
            (None, true) => return filter,
            (None, false) => Vec::new(),
            (Some(start), true) => vec![only(Comparison::Above { start, is_inclusive: true })],
            (Some(end), false) => vec![only(Comparison::Below { end, is_inclusive: true })],
        };
        alternatives.extend((may_be_null && !order.is_descending).then(|| only(Comparison::Null)));
        if alternatives.is_empty() { filter } else { filter.and(&Filter { alternatives }) }
    }
}

//! Turns the rows of a SELECT into results as they are stored.

use mysql::{ResultSet, Text, Value};

use super::Fetch;
use crate::base::buffers::receiving;
use crate::base::error::{Code, Error, Result};
use crate::mysql::interests::Ending;
use crate::mysql::wire_types::type_of;
use crate::schema::result_set::{Builder, Heading};
use crate::schema::{Row, ValueType};

pub struct Collected {
    pub row: Row,
    pub ending: Ending,
}

pub struct Collector<'a> {
    fetch: &'a Fetch<'a>,
    /// Whether the job has only one key, which has to be read whatever its size.
    is_alone: bool,
}

fn value(row: &mysql::Row, index: usize) -> Option<&[u8]> {
    if let Some(Value::Bytes(bytes)) = row.as_ref(index) { Some(bytes) } else { None }
}

fn length(row: &mysql::Row) -> usize {
    (0..row.len()).filter_map(|index| value(row, index)).map(<[u8]>::len).sum()
}

/// The rows of several keys, as they came.
pub struct Rows {
    heading: Heading,
    rows: Vec<mysql::Row>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn value(&self, row: usize, column: usize) -> Option<&[u8]> {
        value(&self.rows[row], column)
    }
}

impl<'a> Collector<'a> {
    pub fn new(fetch: &'a Fetch<'a>, keys: usize) -> Self {
        Self { fetch, is_alone: keys == 1 }
    }

    /// For the SELECT of one key.
    pub fn one(&self, rows: ResultSet<Text>) -> Result<Collected> {
        // The column that orders a page comes last, and is not part of the result.
        let has_order = self.fetch.query.page.as_ref().is_some_and(|page| page.order.is_some());
        let heading = self.heading(&rows, has_order);
        let (mut builder, mut ending) = (Builder::new(&heading), Ending::default());
        receiving(|| -> Result<()> {
            for row in rows {
                let row = row?;
                self.push(&mut builder, &row)?;
                ending = Ending { rows: ending.rows + 1, last_key: value(&row, heading.len()).map(<[u8]>::to_vec) };
            }
            Ok(())
        })?;
        Ok(Collected { row: builder.finish(), ending })
    }

    /// For a SELECT of several keys. Fails if it has `most_rows` rows.
    pub fn unsorted(&self, result: ResultSet<Text>, most_rows: usize) -> Result<Rows> {
        let (heading, mut rows) = (self.heading(&result, false), Vec::new());
        receiving(|| {
            for row in result {
                let row = row?;
                if rows.len() + 1 == most_rows {
                    self.fetch.allowance.cut_short(0);
                }
                if !self.fetch.allowance.admit_row(length(&row)) {
                    return Err(Error::unread());
                }
                rows.push(row);
            }
            Ok(())
        })?;
        Ok(Rows { heading, rows })
    }

    /// Makes `count` results of those rows. `owners` has the index of each row's.
    pub fn sort(&self, rows: &Rows, owners: &[usize], count: usize) -> Result<Vec<Collected>> {
        let mut builders: Vec<Builder> = (0..count).map(|_| Builder::new(&rows.heading)).collect();
        for (row, &owner) in rows.rows.iter().zip(owners) {
            self.push(&mut builders[owner], row)?;
        }
        Ok(builders.into_iter().map(|builder| Collected { row: builder.finish(), ending: Ending::default() }).collect())
    }

    fn push(&self, builder: &mut Builder, row: &mysql::Row) -> Result<()> {
        let (Fetch { most_bytes, allowance, .. }, before) = (self.fetch, builder.size());
        let fits = length(row) <= *most_bytes;
        if fits {
            builder.push(|index| value(row, index));
        }
        if !fits || builder.size() > *most_bytes {
            let problem = format!("the result is larger than mycache.max-result-bytes ({most_bytes}); add a LIMIT");
            return Err(Code::Err.because(problem));
        }
        if self.is_alone {
            allowance.grow_to(builder.size());
        } else if !allowance.admit_row(builder.size() - before) {
            return Err(Error::unread());
        }
        Ok(())
    }

    fn heading(&self, rows: &ResultSet<Text>, has_extra_column: bool) -> Heading {
        let (known, columns) = (&self.fetch.query.columns, rows.columns());
        let columns = &columns.as_ref()[..columns.as_ref().len().saturating_sub(has_extra_column.into())];
        let describe = |(index, column): (usize, &mysql::Column)| {
            // An expression is named by its text, which has the literals in it. DDL may have changed the other columns.
            let is_same = |(name, _): &&(String, bool)| {
                columns.len() == known.len() && (name.contains('?') || *name == column.name_str())
            };
            let (name, is_json) =
                known.get(index).filter(is_same).cloned().unwrap_or_else(|| (column.name_str().into(), false));
            (name, if is_json { ValueType::Json } else { type_of(column) })
        };
        let heading = Heading::new(columns.iter().enumerate().map(describe).collect());
        if self.fetch.query.find_plan().is_some() { heading.without_json() } else { heading }
    }
}

//! A row or a result as `COLUMNS` gives it: the columns' names and types, and then each row's values.

use super::result_set::Unpacked;
use super::{Definition, Row, ValueType, json};

pub struct Grid<'a> {
    columns: Vec<(&'a [u8], ValueType)>,
    /// Row after row.
    values: Vec<Option<&'a [u8]>>,
}

impl<'a> Grid<'a> {
    /// Has the `picked` columns of an entry, or all. `None` if someone has damaged a result's hash.
    pub fn new(def: &'a Definition, entry: &'a Row, picked: Option<&[usize]>) -> Option<Self> {
        let indexes = |all: usize| {
            (0..picked.map_or(all, <[usize]>::len)).map(move |place| picked.map_or(place, |picked| picked[place]))
        };
        if let Some(table) = def.as_table() {
            let indexes = indexes(table.columns.len());
            return Some(Self {
                columns: indexes.clone().map(|at| (table.columns[at].name.as_bytes(), table.types[at])).collect(),
                values: indexes.map(|at| entry.get(at)).collect(),
            });
        }
        let result = Unpacked::new(entry).filter(|result| result.has(picked.unwrap_or_default()))?;
        let indexes = indexes(result.types.len());
        Some(Self {
            columns: indexes.clone().map(|at| (result.names()[at].unwrap_or_default(), result.types[at])).collect(),
            values: result.rows().flat_map(|row| indexes.clone().map(|at| row[at])).collect(),
        })
    }

    pub fn columns(&self) -> &[(&'a [u8], ValueType)] {
        &self.columns
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[Option<&'a [u8]>]> {
        self.values.chunks(self.columns.len())
    }

    pub fn json(&self) -> Vec<u8> {
        let mut json = vec![b'['];
        json::push_array(&mut json, &self.columns, |json, (name, kind)| {
            json::push_array(json, [&String::from_utf8_lossy(name), <&str>::from(kind)], json::push_string);
        });
        json.push(b',');
        json::push_array(&mut json, self.rows(), |json, row| {
            json::push_array(json, self.columns.iter().zip(row), |json, ((_, kind), value)| {
                json::push_value(json, kind.json_form(), *value);
            });
        });
        json.push(b']');
        json
    }
}

//! A query's result as it is stored: a hash with the result as JSON, and the same packed for other replies.
//! A FIND's result has only the packed form, as it stands for a few rows of a table, and has to be as cheap to store.
//!
//! The packed form is a list of cells: one with a byte for each column's type, the columns' names, and then each row's
//! values. A cell is its length plus one, in four bytes, and its bytes. NULL is a length of zero.

use std::sync::LazyLock;

use smallvec::SmallVec;

use super::{Column, JsonForm, Row, ValueType, json};
use crate::base::HashSet;

const JSON: usize = 0;
const PACKED: usize = 1;

/// The hash's fields.
pub fn fields() -> &'static [Column] {
    static FIELDS: LazyLock<[Column; 2]> =
        LazyLock::new(|| ["json", "rows"].map(|name| Column { name: name.into(), json: JsonForm::Text }));
    &*FIELDS
}

/// The names and types of a result's columns.
pub struct Heading {
    columns: Vec<Column>,
    packed: Vec<u8>,
    repeats_name: bool,
    has_json: bool,
}

impl Heading {
    pub fn new(columns: Vec<(String, ValueType)>) -> Self {
        let mut packed = Vec::new();
        pack(&mut packed, Some(&columns.iter().map(|(_, kind)| *kind as u8).collect::<Vec<_>>()));
        columns.iter().for_each(|(name, _)| pack(&mut packed, Some(name.as_bytes())));
        let repeats_name = columns.iter().map(|(name, _)| name).collect::<HashSet<_>>().len() < columns.len();
        let columns = columns.into_iter().map(|(name, kind)| Column { name, json: kind.json_form() });
        Self { columns: columns.collect(), packed, repeats_name, has_json: true }
    }

    pub fn without_json(self) -> Self {
        Self { has_json: false, ..self }
    }

    pub fn len(&self) -> usize {
        self.columns.len()
    }
}

pub struct Builder<'a> {
    heading: &'a Heading,
    json: Option<Vec<u8>>,
    packed: Vec<u8>,
}

impl<'a> Builder<'a> {
    pub fn new(heading: &'a Heading) -> Self {
        // Most results have a row or two, and should not have to grow for them.
        let starting_with = |start: &[u8]| {
            let mut bytes = Vec::with_capacity(4 * heading.packed.len());
            bytes.extend_from_slice(start);
            bytes
        };
        Self { heading, json: heading.has_json.then(|| starting_with(b"[")), packed: starting_with(&heading.packed) }
    }

    pub fn push<'v>(&mut self, value: impl Fn(usize) -> Option<&'v [u8]>) {
        if let Some(json) = &mut self.json {
            if json.len() > 1 {
                json.push(b',');
            }
            let columns = self.heading.columns.iter().enumerate();
            json::push_object(json, columns.map(|(index, column)| (column, value(index))));
        }
        (0..self.heading.len()).for_each(|index| pack(&mut self.packed, value(index)));
    }

    pub fn size(&self) -> usize {
        self.json.as_ref().map_or(0, Vec::len) + self.packed.len()
    }

    pub fn finish(self) -> Row {
        let mut row = Row::new(2, self.size() + 1);
        if let Some(mut json) = self.json {
            json.push(b']');
            row.set(JSON, if self.heading.repeats_name { b"" } else { &json });
        }
        row.set(PACKED, &self.packed);
        row
    }
}

fn pack(packed: &mut Vec<u8>, value: Option<&[u8]>) {
    packed.extend(value.map_or(0, |value| value.len() as u32 + 1).to_le_bytes());
    packed.extend_from_slice(value.unwrap_or_default());
}

/// Whether two columns have one name, so that the result's rows cannot be objects.
pub fn repeats_name(row: &Row) -> bool {
    row.get(JSON) == Some(b"")
}

/// The result as an array of objects, with these columns or all. `None` if someone has damaged the hash.
pub fn as_json(row: &Row, columns: Option<&[usize]>) -> Option<Vec<u8>> {
    if let (Some(json), None) = (row.get(JSON), columns) {
        return Some(json.to_vec());
    }
    let result = Unpacked::new(row)?;
    match columns {
        Some(columns) => result.has(columns).then(|| result.json_of(columns)),
        None => Some(result.json_of(&Vec::from_iter(0..result.types.len()))),
    }
}

pub struct Unpacked<'a> {
    pub types: SmallVec<[ValueType; 32]>,
    /// The names, and then the values.
    cells: SmallVec<[Option<&'a [u8]>; 32]>,
}

impl<'a> Unpacked<'a> {
    /// `None` if someone has damaged the hash.
    pub fn new(row: &'a Row) -> Option<Self> {
        let mut rest = row.get(PACKED)?;
        let mut next = || {
            let (length, after) = rest.split_first_chunk()?;
            rest = after;
            match u32::from_le_bytes(*length) as usize {
                0 => Some(None),
                length => rest.split_off(..length - 1).map(Some),
            }
        };
        let types: SmallVec<_> = next()??.iter().map(|&number| ValueType::from_repr(number)).collect::<Option<_>>()?;
        let cells: SmallVec<_> = std::iter::from_fn(next).collect();
        (!cells.is_empty() && cells.len().is_multiple_of(types.len())).then_some(Self { types, cells })
    }

    pub fn names(&self) -> &[Option<&'a [u8]>] {
        &self.cells[..self.types.len()]
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[Option<&'a [u8]>]> {
        self.cells[self.types.len()..].chunks(self.types.len())
    }

    /// Whether it has all of these columns.
    pub fn has(&self, columns: &[usize]) -> bool {
        columns.iter().all(|&column| column < self.types.len())
    }

    fn column(&self, index: usize) -> Column {
        let name = String::from_utf8_lossy(self.cells[index].unwrap_or_default()).into();
        Column { name, json: self.types[index].json_form() }
    }

    /// An array of objects with only these columns.
    fn json_of(&self, picked: &[usize]) -> Vec<u8> {
        let (columns, mut json): (Vec<_>, _) = (picked.iter().map(|&index| self.column(index)).collect(), Vec::new());
        json::push_array(&mut json, self.rows(), |json, row| {
            json::push_object(json, columns.iter().zip(picked).map(|(column, &index)| (column, row[index])));
        });
        json
    }
}

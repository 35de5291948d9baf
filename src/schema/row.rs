//! A row's values in column order, packed into one buffer.

use std::ops::Range;
use std::sync::Arc;

use super::{Interest, Key, Notes};

#[derive(Clone, Debug, Default)]
pub struct Row {
    bytes: Vec<u8>,
    values: Vec<Option<Range<usize>>>,
    /// For a query's result, on its way from MySQL: what it depends on.
    pub interests: Arc<[Interest]>,
    /// For a table's row, on its way from MySQL: its ancestors.
    pub notes: Notes,
}

impl Row {
    /// A row of NULLs, with room for `bytes` of values.
    pub fn new(columns: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), values: vec![None; columns], ..Self::default() }
    }

    pub fn set(&mut self, column: usize, value: &[u8]) {
        self.values[column] = Some(self.bytes.len()..self.bytes.len() + value.len());
        self.bytes.extend_from_slice(value);
    }

    pub fn get(&self, column: usize) -> Option<&[u8]> {
        self.values[column].clone().map(|range| &self.bytes[range])
    }

    /// A copy in which all other columns are NULL.
    pub fn only(&self, columns: &[usize]) -> Self {
        let values = columns.iter().filter_map(|&column| Some((column, self.get(column)?)));
        let mut row = Self::new(self.values.len(), values.clone().map(|(_, value)| value.len()).sum());
        values.for_each(|(column, value)| row.set(column, value));
        row
    }

    /// The columns in which two rows of one table differ.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = usize> {
        (0..self.values.len()).filter(|&column| self.get(column) != other.get(column))
    }

    /// About the memory that a row with these `bytes` of values takes, with its key.
    pub fn footprint(columns: usize, bytes: usize) -> usize {
        size_of::<(Key, Self)>() + columns * size_of::<Option<Range<usize>>>() + bytes
    }

    /// The total length of the values.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

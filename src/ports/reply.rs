//! A reply as a value, so that it can be built now and sent when a blocked client wakes.

use std::rc::Rc;

use crate::base::error::Error;
use crate::schema::{Definition, Key, Row};

#[derive(Clone)]
pub enum Reply {
    Ok,
    Nil,
    Integer(i64),
    Bulk(Vec<u8>),
    Error(Error),
    Array(Vec<Reply>),
    Map(Vec<(&'static str, Reply)>),
    /// Name, value pairs: those in `columns`, or all.
    Row {
        def: Definition,
        row: Rc<(Key, Row)>,
        columns: Option<Rc<[usize]>>,
    },
    /// A query's result, as an array of such rows.
    Rows {
        result: Rc<(Key, Row)>,
        columns: Option<Rc<[usize]>>,
    },
    /// A row or a result as its columns' names and types, and then its rows as arrays of values.
    Columns {
        def: Definition,
        entry: Rc<(Key, Row)>,
        columns: Option<Rc<[usize]>>,
    },
    /// RESP, in the protocol of the client that it is for.
    Encoded(Rc<[u8]>),
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Bulk(text.into().into_bytes())
    }

    /// The bytes that a row's reply keeps in memory.
    pub fn row_size(&self) -> usize {
        match self {
            Self::Bulk(bytes) => bytes.len(),
            Self::Row { row, .. } | Self::Rows { result: row, .. } | Self::Columns { entry: row, .. } => row.1.size(),
            Self::Encoded(resp) => resp.len(),
            _ => 0,
        }
    }

    pub fn count(count: impl TryInto<i64>) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }
}

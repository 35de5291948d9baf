//! How a caller wants to see a row.

use std::rc::Rc;
use std::sync::Arc;

use crate::host::{Client, Form, Protocol};
use crate::model::{Key, Row, TableDef, json, result_set};
use crate::reply::Reply;

pub enum View {
    /// Name, value pairs of these columns, or of all.
    Pairs(Option<Rc<[usize]>>),
    Json(Option<Rc<[usize]>>),
    /// A query's result.
    Rows,
    JsonRows,
    /// Only the row's key.
    Key,
    /// The row goes to the write that needs it, and to no client.
    ForWrite,
}

impl View {
    pub(super) fn of_row(&self, def: &Arc<TableDef>, row: Rc<(Key, Row)>) -> Reply {
        match self {
            Self::Pairs(columns) => Reply::Row { def: def.clone(), row, columns: columns.clone() },
            Self::Json(columns) => Reply::Bulk(json::object(def, &row.1, columns.as_deref())),
            Self::Rows => Reply::Rows(row),
            Self::JsonRows => Reply::Bulk(row.1.get(result_set::JSON).unwrap_or_default().to_vec()),
            Self::Key | Self::ForWrite => Reply::Bulk(row.0.to_vec()),
        }
    }

    pub(super) fn of_absence(&self, key: &[u8]) -> Reply {
        if matches!(self, Self::Key) { Reply::Bulk(key.to_vec()) } else { Reply::Nil }
    }

    /// The form under which a whole row's reply can be kept for the next caller.
    pub(super) fn form(&self, client: &Client) -> Option<Form> {
        match self {
            Self::Pairs(None) | Self::Rows => {
                Some(if client.protocol() == Protocol::Resp3 { Form::Resp3 } else { Form::Resp2 })
            }
            Self::Json(None) | Self::JsonRows => Some(Form::Json),
            _ => None,
        }
    }
}

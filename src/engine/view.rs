//! How a caller wants to see a row.

use std::rc::Rc;
use std::sync::Arc;

use super::json;
use crate::host::{Client, Form};
use crate::model::{Key, Row, TableDef};
use crate::reply::Reply;

pub enum View {
    /// Name, value pairs of these columns, or of all.
    Pairs(Option<Rc<[usize]>>),
    Json(Option<Rc<[usize]>>),
    /// Only the row's key.
    Key,
}

impl View {
    pub(super) fn of_row(&self, def: &Arc<TableDef>, row: Rc<(Key, Row)>) -> Reply {
        match self {
            Self::Pairs(columns) => Reply::Row { def: def.clone(), row, columns: columns.clone() },
            Self::Json(columns) => Reply::Bulk(json::object(def, &row.1, columns.as_deref())),
            Self::Key => Reply::Bulk(row.0.to_vec()),
        }
    }

    pub(super) fn of_absence(&self, key: &[u8]) -> Reply {
        if matches!(self, Self::Key) { Reply::Bulk(key.to_vec()) } else { Reply::Nil }
    }

    /// The form under which a whole row's reply can be kept for the next caller.
    pub(super) fn form(&self, client: &Client) -> Option<Form> {
        match self {
            Self::Pairs(None) => Some(if client.speaks_resp3() { Form::Resp3 } else { Form::Resp2 }),
            Self::Json(None) => Some(Form::Json),
            _ => None,
        }
    }
}

//! How a caller wants to see a row.

use std::rc::Rc;

use super::reads::MaybeRow;
use crate::base::error::{Code, Error};
use crate::ports::{Form, Need, Protocol, Reply};
use crate::schema::{Definition, Grid, json, result_set};

const LARGE_ROW: usize = 16 << 10;

pub enum View {
    /// Name, value pairs of these columns, or of all.
    Pairs(Option<Rc<[usize]>>),
    Json(Option<Rc<[usize]>>),
    /// A query's result, with each row as such pairs.
    Rows(Option<Rc<[usize]>>),
    JsonRows(Option<Rc<[usize]>>),
    /// A row or a result as its columns' names and types, and then its rows' values.
    Columns(Option<Rc<[usize]>>),
    JsonColumns(Option<Rc<[usize]>>),
    /// Only the row's key.
    Key,
    /// The row goes to the write that needs it, and to no client.
    ForWrite,
}

impl View {
    /// The reply to a call that asked for `key`.
    pub(super) fn of(&self, def: &Definition, key: &[u8], row: MaybeRow) -> Reply {
        let or_damaged =
            |json: Option<Vec<u8>>| json.map_or_else(|| Reply::Error(Error::damaged_result()), Reply::Bulk);
        // The reply may wait for others, and should not keep the rest of a large row meanwhile.
        let row = row.map(|row| match self {
            Self::Pairs(Some(columns)) | Self::Columns(Some(columns))
                if row.1.size() > LARGE_ROW && def.as_table().is_some() =>
            {
                Rc::new((row.0.clone(), row.1.only(columns)))
            }
            _ => row,
        });
        match (self, row) {
            (Self::Key, None) => Reply::Bulk(key.to_vec()),
            (_, None) => Reply::Nil,
            (Self::Pairs(columns), Some(row)) => Reply::Row { def: def.clone(), row, columns: columns.clone() },
            (Self::Json(columns), Some(row)) => Reply::Bulk(json::object(def.fields(), &row.1, columns.as_deref())),
            (Self::Rows(_) | Self::JsonRows(_), Some(row)) if result_set::repeats_name(&row.1) => {
                Reply::Error(Code::NoQuery.because("two columns have one name; use COLUMNS, or rename one with AS"))
            }
            (Self::Rows(columns), Some(result)) => Reply::Rows { result, columns: columns.clone() },
            (Self::JsonRows(columns), Some(row)) => or_damaged(result_set::as_json(&row.1, columns.as_deref())),
            (Self::Columns(columns), Some(entry)) => {
                Reply::Columns { def: def.clone(), entry, columns: columns.clone() }
            }
            (Self::JsonColumns(columns), Some(row)) => {
                or_damaged(Grid::new(def, &row.1, columns.as_deref()).map(|grid| grid.json()))
            }
            (Self::Key | Self::ForWrite, Some(row)) => Reply::Bulk(row.0.to_vec()),
        }
    }

    /// Only a running command has a `protocol`, and only its reply can be kept for the next caller.
    pub(super) fn need(&self, def: &Definition, protocol: Option<Protocol>) -> Need<'_> {
        match (self, protocol) {
            (Self::Pairs(Some(columns)) | Self::Json(Some(columns)), _) => Need::Columns(columns),
            (Self::Columns(Some(columns)) | Self::JsonColumns(Some(columns)), _) => {
                if def.as_table().is_some() {
                    Need::Columns(columns)
                } else {
                    Need::Row
                }
            }
            (Self::Key, _) => Need::Columns(&[]),
            (Self::ForWrite | Self::Rows(Some(_)) | Self::JsonRows(Some(_)), _) | (_, None) => Need::Row,
            (Self::Json(None) | Self::JsonRows(None), _) => Need::Reply(Form::Json),
            (Self::Pairs(None) | Self::Rows(None), Some(protocol)) => Need::Reply(Form::Pairs(protocol)),
            (Self::JsonColumns(None), _) => Need::Reply(Form::JsonColumns),
            (Self::Columns(None), Some(protocol)) => Need::Reply(Form::Columns(protocol)),
        }
    }
}

//! The options of the reads. Only GET and FIND take FIELDS.

use std::rc::Rc;

use smallvec::SmallVec;

use super::ids;
use crate::base::error::{Code, Result};
use crate::schema::TableDef;
use crate::services::View;

type Picked = Option<Rc<[usize]>>;

#[derive(Default)]
pub struct ReadOptions {
    pub columns: Picked,
    is_json: bool,
    has_types: bool,
    pub wants_fresh: bool,
}

impl ReadOptions {
    /// Returns whether `word` is one of the options that take no arguments.
    pub fn take_flag(&mut self, word: &[u8]) -> bool {
        match word {
            _ if word.eq_ignore_ascii_case(b"JSON") => self.is_json = true,
            _ if word.eq_ignore_ascii_case(b"COLUMNS") => self.has_types = true,
            _ if word.eq_ignore_ascii_case(b"FRESH") => self.wants_fresh = true,
            _ => return false,
        }
        true
    }

    /// Returns whether `word` is such a flag, or FIELDS. Its own arguments are taken from `rest`.
    pub fn take<'a>(&mut self, def: &TableDef, word: &[u8], rest: &mut &'a [&'a [u8]]) -> Result<bool> {
        if !word.eq_ignore_ascii_case(b"FIELDS") || self.columns.is_some() {
            return Ok(self.take_flag(word));
        }
        let names = ids::counted(rest, 1, "FIELDS", "columns")?;
        self.columns = Some(names.iter().map(|name| def.column(name)).collect::<Result<_>>()?);
        Ok(true)
    }

    pub fn view_of_row(self) -> View {
        self.view(View::Pairs, View::Json)
    }

    pub fn view_of_result(self) -> View {
        self.view(View::Rows, View::JsonRows)
    }

    fn view(self, plain: fn(Picked) -> View, json: fn(Picked) -> View) -> View {
        match (self.has_types, self.is_json) {
            (false, false) => plain(self.columns),
            (false, true) => json(self.columns),
            (true, false) => View::Columns(self.columns),
            (true, true) => View::JsonColumns(self.columns),
        }
    }

    /// Repeating a column multiplies the reply, so it may be named only `most_times`, and in JSON once.
    pub fn checked(self, most_times: usize) -> Result<Self> {
        let Some(columns) = self.columns.as_deref().filter(|all| all.len() > 1) else { return Ok(self) };
        let mut sorted = SmallVec::<[usize; 16]>::from_slice(columns);
        sorted.sort_unstable();
        match sorted.chunk_by(usize::eq).map(<[_]>::len).max().unwrap_or(0) {
            2.. if self.is_json && !self.has_types => {
                Err(Code::Err.because("a JSON object cannot have a column twice"))
            }
            times if times > most_times => {
                Err(Code::Err.because(format!("FIELDS may name a column at most {most_times} time(s)")))
            }
            _ => Ok(self),
        }
    }
}

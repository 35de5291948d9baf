//! The options that GET and FIND share.

use std::rc::Rc;

use smallvec::SmallVec;

use super::ids;
use crate::base::error::{Code, Result};
use crate::schema::TableDef;

#[derive(Default)]
pub struct RowOptions {
    pub columns: Option<Rc<[usize]>>,
    pub is_json: bool,
    pub wants_fresh: bool,
}

impl RowOptions {
    /// Returns whether `word` is one of them. Its own arguments are taken from `rest`.
    pub fn take<'a>(&mut self, def: &TableDef, word: &[u8], rest: &mut &'a [&'a [u8]]) -> Result<bool> {
        if word.eq_ignore_ascii_case(b"JSON") {
            self.is_json = true;
        } else if word.eq_ignore_ascii_case(b"FRESH") {
            self.wants_fresh = true;
        } else if word.eq_ignore_ascii_case(b"FIELDS") && self.columns.is_none() {
            let names = ids::counted(rest, 1, "FIELDS", "columns")?;
            self.columns = Some(names.iter().map(|name| def.column(name)).collect::<Result<_>>()?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Repeating a column multiplies the reply, so it may be named only `most_times`, and in JSON once.
    pub fn checked(self, most_times: usize) -> Result<Self> {
        let Some(columns) = self.columns.as_deref().filter(|all| all.len() > 1) else { return Ok(self) };
        let mut sorted = SmallVec::<[usize; 16]>::from_slice(columns);
        sorted.sort_unstable();
        match sorted.chunk_by(usize::eq).map(<[_]>::len).max().unwrap_or(0) {
            2.. if self.is_json => Err(Code::Err.because("a JSON object cannot have a column twice")),
            times if times > most_times => {
                Err(Code::Err.because(format!("FIELDS may name a column at most {most_times} time(s)")))
            }
            _ => Ok(self),
        }
    }
}

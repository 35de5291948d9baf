//! The options that GET and FIND share.

use std::rc::Rc;

use super::ids;
use crate::base::HashSet;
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

    pub fn checked(self) -> Result<Self> {
        if self.is_json && self.columns.as_ref().is_some_and(|all| all.iter().collect::<HashSet<_>>().len() < all.len())
        {
            return Err(Code::Err.because("a JSON object cannot have a column twice"));
        }
        Ok(self)
    }
}

//! Follows the parentheses and clauses of a statement, to tell where a literal is a value and not syntax.
//!
//! A mistake here gives no wrong result, because each literal is written back where it stood. It only makes two shapes
//! of one, or a shape that is refused.

use super::pieces::Piece;
use crate::schema::sql::Token;

const DEEPEST: usize = 32;

/// The words that an expression follows.
const LEADS: [&str; 19] = [
    "AND", "OR", "LIKE", "LIMIT", "OFFSET", "BETWEEN", "WHERE", "WHEN", "THEN", "ELSE", "INTERVAL", "BINARY", "REGEXP",
    "RLIKE", "DIV", "ON", "HAVING", "NOT", "CASE",
];

/// The words whose parentheses hold lengths, paths and other things that have to be literals.
const TAKE_LITERALS: [&str; 25] = [
    "CHAR",
    "NCHAR",
    "VARCHAR",
    "CHARACTER",
    "BINARY",
    "DECIMAL",
    "DEC",
    "NUMERIC",
    "FLOAT",
    "DOUBLE",
    "DATETIME",
    "TIME",
    "TIMESTAMP",
    "BY",
    "NTILE",
    "LAG",
    "LEAD",
    "NTH_VALUE",
    "JSON_TABLE",
    "JSON_VALUE",
    "COLUMNS",
    "COUNT",
    "WEIGHT_STRING",
    "PERCENTILE_CONT",
    "PERCENTILE_DISC",
];

/// What the commas separate.
#[derive(Clone, Copy, Default, PartialEq)]
enum Items {
    /// A function's arguments, or the numbers of a LIMIT.
    Values,
    /// The list after IN.
    Members,
    Columns,
    #[default]
    Other,
}

#[derive(Default)]
pub struct Position {
    items: Items,
    /// Those of the parentheses around.
    outer: Vec<Items>,
}

impl Position {
    pub fn pass(&mut self, before: &[Piece], piece: &Piece) -> Result<(), String> {
        let follows = |words: &[&str]| before.last().is_some_and(|last| last.token.is_any(words));
        match piece.token {
            Token::Symbol(b'(') if self.outer.len() == DEEPEST => {
                return Err(format!("its parentheses are nested more than {DEEPEST} deep"));
            }
            Token::Symbol(b'(') => {
                self.outer.push(self.items);
                self.items = match () {
                    _ if follows(&["IN"]) => Items::Members,
                    _ if follows(&TAKE_LITERALS) => Items::Other,
                    _ => Items::Values,
                };
            }
            Token::Symbol(b')') => self.items = self.outer.pop().ok_or("it has a `)` too many")?,
            _ if before.last().is_some_and(|last| last.is(b'.')) => {}
            word if word.is("SELECT") => self.items = Items::Columns,
            word if word.is("LIMIT") => self.items = Items::Values,
            word if word.is_any(&["FROM", "BY", "UNION"]) => self.items = Items::Other,
            _ => {}
        }
        Ok(())
    }

    /// Whether a literal between these pieces is a value.
    pub fn takes_value(&self, before: &[Piece], next: Option<&Piece>) -> bool {
        let Some((last, earlier)) = before.split_last() else { return false };
        // A column that is only a literal has it for its name, which the rest of the statement may use.
        let is_named_column = || next.is_some_and(|next| next.token.is("AS"));
        match last.token {
            Token::Symbol(b'(' | b',') if self.items == Items::Columns => is_named_column(),
            Token::Symbol(b'(' | b',') => self.items != Items::Other,
            // The path after `->` or `->>`.
            Token::Symbol(b'>') => match earlier {
                [.., dash, arrow] if dash.is(b'-') && arrow.is(b'>') => false,
                _ => !earlier.last().is_some_and(|dash| dash.is(b'-')),
            },
            Token::Symbol(symbol) => b"=<+-*/%&|^".contains(&symbol),
            word if word.is("SELECT") => is_named_column(),
            word => word.is_any(&LEADS),
        }
    }

    /// Whether a value between these pieces is a whole item of an `IN` list whose length does not matter.
    pub fn is_list_item(&self, before: &[Piece], next: Option<&Piece>) -> bool {
        let starts = before.last().is_some_and(|last| last.is(b'(') || last.is(b','));
        let ends = next.is_some_and(|next| next.is(b',') || next.is(b')'));
        self.items == Items::Members && starts && ends && !self.names_column()
    }

    /// Whether the text here may be part of a column's name.
    pub fn names_column(&self) -> bool {
        self.items == Items::Columns || self.outer.contains(&Items::Columns)
    }
}

//! Rewrites what the parser does not know of MySQL's syntax, which servers also print in the definitions of views.
//!
//! Only the analysis sees the result. So a rewrite has to keep the statement's structure, and not its meaning.

use super::words::nesting;
use crate::schema::sql::Token::{self, Symbol, Word};

/// Stands for a string that the parser cannot be trusted with. Servers print it too, in a view's definition, for a
/// character that they cannot show.
pub const UNREAD: char = '?';

const MODIFIERS: [&str; 4] = ["SQL_CACHE", "SQL_NO_CACHE", "UNIQUE", "DISTINCTROW"];
const COMPOUND_UNITS: [&str; 11] = [
    "YEAR_MONTH",
    "DAY_HOUR",
    "DAY_MINUTE",
    "DAY_SECOND",
    "DAY_MICROSECOND",
    "HOUR_MINUTE",
    "HOUR_SECOND",
    "HOUR_MICROSECOND",
    "MINUTE_SECOND",
    "MINUTE_MICROSECOND",
    "SECOND_MICROSECOND",
];

/// What to write in place of a token whose quotes the parser would read otherwise than the server's `sql_mode` does.
pub fn requote(token: Token) -> Option<String> {
    match token {
        Token::Name([b'"', ..]) => Some(crate::schema::sql::identifier(&token.identifier()?)),
        Token::Text(quoted) if quoted.contains(&b'\\') => Some(format!("'{UNREAD}'")),
        _ => None,
    }
}

/// Whether only modifiers have come since the last SELECT.
fn follows_select(before: &[Token]) -> bool {
    let is_modifier = |token: &&Token| {
        matches!(token, Word(word) if word.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"SQL_")))
            || token.is_any(&["ALL", "DISTINCT", "HIGH_PRIORITY", "STRAIGHT_JOIN"])
            || token.is_any(&MODIFIERS)
    };
    before.iter().rev().take(8).find(|token| !is_modifier(token)).is_some_and(|token| token.is("SELECT"))
}

/// Whether nothing in the rest of a subquery can look at the columns that it selects.
fn ignores_columns(rest: &[Token]) -> bool {
    let mut depth = 0;
    let mut inside = rest.iter().take_while(|token| {
        depth += nesting(**token);
        depth >= 0
    });
    !inside.any(|token| token.is_any(&["HAVING", "GROUP", "UNION", "INTERSECT", "EXCEPT", "MINUS"]))
}

/// What to write in place of the first tokens of `rest`, and how many of them. `has_gap` says that a space follows
/// the first.
pub fn rewrite(before: &[Token], rest: &[Token], has_gap: bool) -> Option<(&'static str, usize)> {
    let follows_type =
        matches!(before, [.., Symbol(b')')]) || before.last().is_some_and(|last| last.is_any(&["CHAR", "TEXT"]));
    let ends_type = |token: &Token| *token == Symbol(b')') || token.is_any(&["COLLATE", "BINARY", "PATH"]);
    Some(match (before, rest) {
        ([.., Symbol(b'.')], _) => return None,
        (_, [Symbol(b'!'), next, ..]) if *next != Symbol(b'=') => ("~", 1),
        // So that a `~` always stands for `!`.
        (_, [Symbol(b'~'), ..]) => ("+", 1),
        (_, [word, next, ..]) if word.is("MOD") && (*next != Symbol(b'(') || has_gap) => ("%", 1),
        (_, [word, next, ..]) if word.is("SOUNDS") && next.is("LIKE") => ("", 1),
        (_, [word, Word(_), Symbol(b')'), ..]) if word.is("USING") => (",", 1),
        (_, [word, Word(_), end, ..]) if word.is("CHARSET") && follows_type && ends_type(end) => ("", 2),
        (_, [word, set, Word(_), ..]) if word.is("CHARACTER") && set.is("SET") => ("", 3),
        (_, [word, ..]) if word.is_any(&COMPOUND_UNITS) => ("DAY", 1),
        (_, [word, next, ..]) if word.is_any(&MODIFIERS) && *next != Symbol(b'.') && follows_select(before) => ("", 1),
        // The star in `EXISTS (SELECT * FROM` reads no column, so it must not count as a wildcard.
        ([.., exists, Symbol(b'('), select], [Symbol(b'*'), from, ..])
            if exists.is("EXISTS") && select.is("SELECT") && from.is("FROM") && ignores_columns(rest) =>
        {
            ("1", 1)
        }
        _ => return None,
    })
}

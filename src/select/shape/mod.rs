//! Splits a client's statement into its shape and its values. This runs on the main thread, in one pass.
//!
//! The shape is the statement without its comments, and with `?` in place of each parameter, literal and list of them.
//! MySQL is sent the shape with the values written back in, so it never sees text that was not analysed. A literal that
//! may be part of the syntax, as in `ORDER BY 1` or `DECIMAL(10, 2)`, stays in the shape.

mod pieces;
mod position;
#[cfg(test)]
mod tests;

use self::pieces::{Piece, Spelling};
use self::position::Position;
use crate::schema::sql::{Quoting, Token};
use crate::schema::{Given, GivenKind};

/// For a statement and its parameters together.
pub const MOST_BYTES: usize = 128 << 10;
const MOST_VALUES: usize = 10_000;
/// A longer number has more digits than a DECIMAL.
const LONGEST_NUMBER: usize = 64;

#[derive(Debug, Default, PartialEq)]
pub struct Split<'a> {
    pub shape: String,
    pub values: Vec<Value<'a>>,
}

#[derive(Debug, PartialEq)]
pub struct Value<'a> {
    /// `None` for a `?`.
    pub literal: Option<Given<'a>>,
    /// Whether it shares its place with the value before.
    pub extends_list: bool,
}

/// Fails with the reason why the statement is not acceptable.
pub fn split(statement: &str, quoting: Quoting) -> Result<Split<'_>, String> {
    let pieces = pieces::read(statement, quoting)?;
    if !pieces.first().is_some_and(|first| first.token.is_any(&["SELECT", "WITH"]) || first.is(b'(')) {
        return Err("it must be exactly one SELECT".into());
    }
    check_words(&pieces)?;
    let mut split = Split { shape: String::with_capacity(statement.len()), values: Vec::new() };
    // Where the last place ends in the shape, while only a comma has followed it in its list.
    let (mut position, mut list_end, mut index) = (Position::default(), None, 0);
    while let Some(piece) = pieces.get(index) {
        let before = &pieces[..index];
        let Some((literal, count)) = value_at(statement, before, &pieces[index..], &position, quoting) else {
            split.shape.extend([piece.gap, piece.text(statement)]);
            position.pass(before, piece)?;
            list_end = list_end.filter(|_| piece.is(b','));
            index += 1;
            continue;
        };
        index += count;
        let next = pieces.get(index);
        let is_item = position.is_list_item(before, next);
        if let Some(end) = list_end.filter(|_| is_item) {
            split.shape.truncate(end);
        } else {
            let touches_before = before.last().is_some_and(|last| piece.gap.is_empty() && last.could_merge());
            split.shape.extend([if touches_before { " " } else { piece.gap }, "?"]);
            split.shape.extend(next.filter(|next| next.gap.is_empty() && next.could_merge()).map(|_| ' '));
        }
        split.values.push(Value { literal, extends_list: is_item && list_end.is_some() });
        list_end = is_item.then_some(split.shape.len());
    }
    if split.values.len() > MOST_VALUES {
        return Err(format!("it has more than {MOST_VALUES} values"));
    }
    Ok(split)
}

/// Refuses reserved words that the parser might let pass as aliases.
fn check_words(pieces: &[Piece]) -> Result<(), String> {
    for (index, piece) in pieces.iter().enumerate().filter(|(_, piece)| matches!(piece.token, Token::Word(_))) {
        let (word, next) = (piece.token, pieces.get(index + 1).map_or(Token::Symbol(b';'), |next| next.token));
        // Only after the dot of a name is a reserved word a name too.
        let is_name =
            matches!(&pieces[..index], [.., table, dot] if table.could_merge() && dot.is(b'.')) && piece.gap.is_empty();
        let problem = match () {
            _ if is_name => continue,
            _ if word.is_any(&["INTO", "PROCEDURE", "LOCK"])
                || (word.is("FOR") && next.is_any(&["UPDATE", "SHARE"])) =>
            {
                "it must be a SELECT that neither writes nor locks"
            }
            _ if word.is("TABLE") => "it has a TABLE statement; write SELECT",
            _ if word.is("SQL_CALC_FOUND_ROWS") => "it uses SQL_CALC_FOUND_ROWS, whose count stays with a connection",
            _ => continue,
        };
        return Err(problem.into());
    }
    Ok(())
}

/// The value that `rest` starts with, if it gets a place, and how many pieces it has.
fn value_at<'a>(
    statement: &'a str,
    before: &[Piece],
    rest: &[Piece<'a>],
    position: &Position,
    quoting: Quoting,
) -> Option<(Option<Given<'a>>, usize)> {
    let is_number = |piece: &Piece| piece.spelling == Spelling::Number && piece.range.len() <= LONGEST_NUMBER;
    let (kind, count) = match rest {
        [piece, ..] if piece.is(b'?') => return Some((None, 1)),
        [sign, digits, ..] if sign.is(b'-') && digits.gap.is_empty() && is_number(digits) => (GivenKind::Number, 2),
        [piece, ..] if is_number(piece) => (GivenKind::Number, 1),
        [piece, ..] if piece.spelling == Spelling::Hex => (GivenKind::Hex, 1),
        [piece, ..] if matches!(piece.token, Token::Text(_)) => (GivenKind::Text, 1),
        _ => return None,
    };
    let next = rest.get(count);
    // Strings side by side are one, and COLLATE needs to know the character set.
    let goes_on = next.is_some_and(|next| matches!(next.token, Token::Text(_)) || next.token.is("COLLATE"));
    if goes_on || !position.takes_value(before, next) {
        return None;
    }
    let typed = &statement[rest[0].range.start..rest[count - 1].range.end];
    let text = if kind == GivenKind::Text { rest[0].token.string(quoting)? } else { typed.as_bytes().into() };
    let given = Given { kind, text };
    // MySQL names a column after its text, so there a literal has to come back just as it was.
    let touches = |piece: Option<&Piece>, gap: &str| gap.is_empty() && piece.is_some_and(Piece::could_merge);
    let comes_back = || {
        given.literal() == typed
            && !touches(before.last(), rest[0].gap)
            && !touches(next, next.map_or("", |own| own.gap))
    };
    (!position.names_column() || comes_back()).then_some((Some(given), count))
}

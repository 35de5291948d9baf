//! Cuts a client's statement into pieces, and refuses any text that MySQL and the parser could cut differently.

use std::ops::Range;

use crate::base::error::shown;
use crate::schema::sql::{Lexer, Quoting, Token};
use crate::schema::{Given, GivenKind};

const SYMBOLS: &[u8] = b"(),.*+-/%<>=!&|^~?";

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// Digits, which may have a fraction.
    Number,
    Hex,
    Other,
}

/// A token, or the tokens of one number or hexadecimal literal.
pub struct Piece<'a> {
    /// The white space before it. A comment becomes one space.
    pub gap: &'a str,
    pub token: Token<'a>,
    pub spelling: Spelling,
    pub range: Range<usize>,
}

impl Piece<'_> {
    pub fn is(&self, symbol: u8) -> bool {
        self.token == Token::Symbol(symbol)
    }

    pub fn text<'a>(&self, statement: &'a str) -> &'a str {
        &statement[self.range.clone()]
    }

    /// Whether a literal that touched it could become part of it.
    pub fn could_merge(&self) -> bool {
        !matches!(self.token, Token::Symbol(symbol) if !b".?".contains(&symbol))
    }
}

/// The semicolons at the end are left out.
pub fn read(statement: &str, quoting: Quoting) -> Result<Vec<Piece<'_>>, String> {
    let bytes = statement.as_bytes();
    let (mut pieces, mut end, mut has_ended) = (Vec::<Piece>::with_capacity(bytes.len() / 4), 0, false);
    loop {
        let mut lexer = Lexer::new(&bytes[end..], quoting);
        let token = lexer.next();
        let start = bytes.len() - lexer.left() - token.map_or(0, |token| token.len());
        if lexer.saw_versioned() {
            return Err("it has a /*! comment, which only some servers would run".into());
        }
        let gap = gap(&statement[end..start], &statement[..end])?;
        let Some(token) = token else { return Ok(pieces) };
        if token == Token::Symbol(b';') {
            (end, has_ended) = (start + 1, true);
            continue;
        }
        if has_ended {
            return Err("it must be exactly one SELECT".into());
        }
        let follows_name = gap.is_empty() && pieces.last().is_some_and(Piece::could_merge);
        let (spelling, length) = check(&statement[start..], token, follows_name, quoting)?;
        end = start + length;
        let token = if length == token.len() { token } else { Token::Word(&bytes[start..end]) };
        pieces.push(Piece { gap: if pieces.is_empty() { "" } else { gap }, token, spelling, range: start..end });
    }
}

fn gap<'a>(text: &'a str, before: &str) -> Result<&'a str, String> {
    let mut rest = text.trim_ascii_start();
    if rest.is_empty() {
        return Ok(text);
    }
    while !rest.is_empty() {
        rest = if rest.starts_with("/*+") {
            return Err("it has an optimizer hint, which can change settings".into());
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.split_once("*/").ok_or("a comment has no end")?.1
        } else if rest.starts_with(['#', '-']) {
            rest.split_once('\n').map_or("", |(_, after)| after)
        } else {
            return Err("it has a control character outside quotes".into());
        }
        .trim_ascii_start();
    }
    // The space would make a comment of `--`, and MySQL ends a comment at a zero byte.
    if before.ends_with("--") || text.contains('\0') {
        return Err("it has a comment that servers read in different ways".into());
    }
    Ok(" ")
}

/// The spelling and the length of the piece that `rest` starts with. `token` is its first.
fn check(rest: &str, token: Token, follows_name: bool, quoting: Quoting) -> Result<(Spelling, usize), String> {
    let length = token.len();
    match (token, rest.as_bytes()) {
        (Token::Symbol(b'.'), [_, b'0'..=b'9', ..]) | (Token::Word(_), [b'0'..=b'9', ..]) => {
            let number = number(rest.as_bytes()).filter(|_| !follows_name || token != Token::Symbol(b'.'));
            number.ok_or_else(|| {
                let word = shown(rest.split_ascii_whitespace().next().unwrap_or(rest));
                format!("{word} is not a number; add a space, or put a name that starts with a digit in backquotes")
            })
        }
        (Token::Word(b"x" | b"X"), [_, b'\'', digits @ ..]) => {
            let length = 3 + digits.iter().take_while(|digit| digit.is_ascii_hexdigit()).count();
            let literal = rest.as_bytes().get(..length).filter(|literal| is_hex(literal));
            // In `x'ab''cd'` the lexer would see one string, and MySQL two.
            let literal = literal.filter(|_| rest.as_bytes().get(length) != Some(&b'\''));
            literal.map(|_| (Spelling::Hex, length)).ok_or_else(|| "a hexadecimal literal is malformed".into())
        }
        (Token::Word(b"b" | b"B"), [_, b'\'', digits @ ..]) => {
            let after = &digits[digits.iter().take_while(|digit| b"01".contains(digit)).count()..];
            let is_whole = after.starts_with(b"'") && !after.starts_with(b"''");
            if is_whole { Ok((Spelling::Other, length)) } else { Err("a bit literal is malformed".into()) }
        }
        // MySQL has strings in dollar signs, and the parser takes some other characters for spaces.
        (Token::Word(word), _)
            if word[0] == b'$' || (!word.is_ascii() && rest[..length].chars().any(is_foreign_sign)) =>
        {
            Err(format!("the name {} needs backquotes", shown(word)))
        }
        (Token::Symbol(b'@'), _) => Err("it uses a variable".into()),
        (Token::Symbol(symbol), _) if !SYMBOLS.contains(&symbol) => {
            Err(format!("it has {} outside quotes", shown([symbol])))
        }
        (Token::Text(_), _) if token.string(quoting).is_none() => Err("a string has no end".into()),
        (Token::Name(name), _) if name.iter().filter(|&&byte| byte == name[0]).count() % 2 == 1 => {
            Err("a quoted name has no end".into())
        }
        _ => Ok((Spelling::Other, length)),
    }
}

fn is_foreign_sign(character: char) -> bool {
    !character.is_ascii() && !character.is_alphabetic()
}

fn is_hex(literal: &[u8]) -> bool {
    Given { kind: GivenKind::Hex, text: literal.into() }.bytes().is_some()
}

/// `None` if letters follow, as in `1e0FROM`, which MySQL takes for two words.
fn number(text: &[u8]) -> Option<(Spelling, usize)> {
    let run = |from: usize, belongs: fn(&u8) -> bool| from + text[from..].iter().take_while(|own| belongs(own)).count();
    let mut end = run(0, u8::is_ascii_digit);
    match text {
        [b'0', b'x', digit, ..] if digit.is_ascii_hexdigit() => end = run(2, u8::is_ascii_hexdigit),
        [b'0', b'b', b'0' | b'1', ..] => end = run(2, |digit| b"01".contains(digit)),
        _ => {
            if text.get(end) == Some(&b'.') {
                end = run(end + 1, u8::is_ascii_digit);
            }
            end = match text[end..] {
                [b'e' | b'E', b'0'..=b'9', ..] => run(end + 1, u8::is_ascii_digit),
                [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => run(end + 2, u8::is_ascii_digit),
                _ => end,
            };
        }
    }
    if text.get(end).is_some_and(|next| next.is_ascii_alphanumeric() || matches!(next, b'_' | b'$' | b'.' | 0x80..)) {
        return None;
    }
    let spelling = match &text[..end] {
        number if Given::is_number(number) => Spelling::Number,
        literal if is_hex(literal) => Spelling::Hex,
        _ => Spelling::Other,
    };
    Some((spelling, end))
}

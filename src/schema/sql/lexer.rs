//! Splits the SQL that a server prints or logs into tokens.
//!
//! Logged statements hold raw binary strings, run to many megabytes, and follow the `sql_mode` of the session that
//! wrote them, so this works on bytes, copies nothing and accepts any input.

use std::borrow::Cow;

/// The `sql_mode` flags that change how quotes are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Quoting {
    pub ansi_quotes: bool,
    pub no_backslash_escapes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Word(&'a [u8]),
    /// A quoted identifier, with its quotes.
    Name(&'a [u8]),
    /// A string, with its quotes.
    Text(&'a [u8]),
    Symbol(u8),
}

impl<'a> Token<'a> {
    /// In bytes.
    pub fn len(&self) -> usize {
        match self {
            Self::Word(text) | Self::Name(text) | Self::Text(text) => text.len(),
            Self::Symbol(_) => 1,
        }
    }

    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    pub fn is_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }

    pub fn identifier(&self) -> Option<Cow<'a, str>> {
        match *self {
            Self::Word(word) => Some(String::from_utf8_lossy(word)),
            Self::Name(quoted) => Some(unquote(quoted).into()),
            _ => None,
        }
    }

    /// A string's value. `None` if it is no string, or has no end.
    pub fn string(&self, quoting: Quoting) -> Option<Cow<'a, [u8]>> {
        let Self::Text([quote, content @ .., last]) = *self else { return None };
        if quote != last {
            return None;
        }
        if !content.iter().any(|byte| byte == quote || *byte == b'\\') {
            return Some(content.into());
        }
        let (mut content, mut plain) = (content.iter().copied(), Vec::new());
        while let Some(byte) = content.next() {
            match byte {
                b'\\' if !quoting.no_backslash_escapes => match content.next()? {
                    b'0' => plain.push(0),
                    b'b' => plain.push(8),
                    b'n' => plain.push(b'\n'),
                    b'r' => plain.push(b'\r'),
                    b't' => plain.push(b'\t'),
                    b'Z' => plain.push(26),
                    wildcard @ (b'%' | b'_') => plain.extend([b'\\', wildcard]),
                    other => plain.push(other),
                },
                _ if byte == *quote => plain.push(content.next()?),
                _ => plain.push(byte),
            }
        }
        Some(plain.into())
    }

    /// A string's content with doubled quotes undone. Backslashes stay as they are.
    pub fn text(&self) -> Option<String> {
        if let Self::Text(quoted) = self { Some(unquote(quoted)) } else { None }
    }
}

fn unquote(quoted: &[u8]) -> String {
    let quote = char::from(quoted[0]).to_string();
    String::from_utf8_lossy(quoted.get(1..quoted.len() - 1).unwrap_or_default()).replace(&quote.repeat(2), &quote)
}

#[derive(Clone)]
pub struct Lexer<'a> {
    rest: &'a [u8],
    quoting: Quoting,
    /// Inside `/*! ... */`, whose content the server runs.
    in_versioned: bool,
    saw_versioned: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a [u8], quoting: Quoting) -> Self {
        Self { rest: sql, quoting, in_versioned: false, saw_versioned: false }
    }

    /// How many bytes follow the last token.
    pub fn left(&self) -> usize {
        self.rest.len()
    }

    pub fn saw_versioned(&self) -> bool {
        self.saw_versioned
    }

    fn take_bytes(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn take_run(&mut self, belongs: impl Fn(u8) -> bool) -> &'a [u8] {
        self.take_bytes(self.rest.iter().take_while(|&&byte| belongs(byte)).count())
    }

    fn quoted(&mut self, quote: u8) -> Token<'a> {
        let is_name = quote == b'`' || (quote == b'"' && self.quoting.ansi_quotes);
        let escapes = !is_name && !self.quoting.no_backslash_escapes;
        let mut end = 1;
        while let Some(&byte) = self.rest.get(end) {
            end += 1;
            if (byte == b'\\' && escapes) || (byte == quote && self.rest.get(end) == Some(&quote)) {
                end += 1;
            } else if byte == quote {
                break;
            }
        }
        let quoted = self.take_bytes(end);
        if is_name { Token::Name(quoted) } else { Token::Text(quoted) }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let in_word = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..);
        loop {
            match *self.rest {
                [] => return None,
                [..=b' ', ..] => self.take_bytes(1),
                [b'#', ..] | [b'-', b'-', ..=b' ', ..] => self.take_run(|byte| byte != b'\n'),
                [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] => {
                    (self.in_versioned, self.saw_versioned) = (true, true);
                    self.take_run(|byte| byte != b'!');
                    self.take_bytes(1);
                    self.take_run(|byte| byte.is_ascii_digit())
                }
                [b'/', b'*', ref body @ ..] => {
                    self.take_bytes(body.windows(2).position(|pair| pair == b"*/").unwrap_or(body.len()) + 4)
                }
                [b'*', b'/', ..] if self.in_versioned => {
                    self.in_versioned = false;
                    self.take_bytes(2)
                }
                [quote @ (b'`' | b'"' | b'\''), ..] => return Some(self.quoted(quote)),
                [byte, ..] if in_word(byte) => return Some(Token::Word(self.take_run(in_word))),
                [_, ..] => return Some(Token::Symbol(self.take_bytes(1)[0])),
            };
        }
    }
}

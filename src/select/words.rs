//! Finds what can be learned from a statement's tokens without parsing it. Unlike the parser, this sees every word,
//! whatever syntax it stands in.

use super::{dialect, functions};
use crate::base::HashSet;
use crate::schema::Template;
use crate::schema::sql::{Lexer, Quoting, Token};

/// Far above any real query. It bounds the depth of the syntax tree.
const MOST_TOKENS: usize = 10_000;

#[derive(Default)]
pub struct Words {
    pub template: Template,
    /// The statement for the parser, with `?0`, `?1` and so on for its parameters.
    pub numbered: String,
    /// Whether `numbered` differs in meaning from the statement.
    pub is_reworded: bool,
    /// The offset in the template of the first FROM outside all parentheses.
    pub end_of_columns: Option<usize>,
    pub counts: Vec<usize>,
    pub selects: usize,
    pub has_comment: bool,
    /// Each name that stands before a dot, with the name before it wherever it could be an alias. In lower case.
    pub aliasings: Vec<(String, String)>,
    pub mentions: Vec<(Option<String>, String)>,
    pub volatile: Option<String>,
}

impl Words {
    pub fn scan(sql: &str, quoting: Quoting) -> Result<Self, String> {
        let mut lexer = Lexer::new(sql.as_bytes(), quoting);
        let (mut tokens, mut ends) = (Vec::new(), Vec::new());
        while let Some(token) = lexer.next() {
            if tokens.len() == MOST_TOKENS {
                return Err(format!("it is longer than {MOST_TOKENS} tokens"));
            }
            tokens.push(token);
            ends.push(sql.len() - lexer.left());
        }
        if lexer.saw_versioned() {
            return Err("it has a /*! comment, which only some servers would run".into());
        }
        let length = tokens.iter().rposition(|token| *token != Token::Symbol(b';')).map_or(0, |last| last + 1);
        let (sql, mut words) = (&sql[..ends[..length].last().copied().unwrap_or(0)], Self::default());
        words.rewrite(sql, &tokens[..length], &ends[..length]);
        words.volatile = volatile_word(&tokens);
        let mut gaps = [0].iter().chain(&ends).zip(&ends).zip(&tokens[..length]);
        words.has_comment = gaps.any(|((&start, end), token)| !sql[start..end - token.len()].trim_ascii().is_empty());
        words.aliasings = aliasings(&tokens);
        for (index, token) in tokens.iter().enumerate() {
            let qualifier = match tokens[..index] {
                [.., before, Token::Symbol(b'.')] => before.identifier().map(|name| name.to_lowercase()),
                [.., Token::Symbol(b':')] if *token == Token::Symbol(b'=') => {
                    return Err("it assigns a variable, so it is not read-only".into());
                }
                _ => None,
            };
            words.selects += usize::from(qualifier.is_none() && token.is("SELECT"));
            words.mentions.extend(token.identifier().map(|name| (qualifier, name.to_lowercase())));
        }
        Ok(words)
    }

    /// Fills in the two forms of the statement, and what is known of them. `ends` are the offsets at which the tokens end.
    fn rewrite(&mut self, sql: &str, tokens: &[Token], ends: &[usize]) {
        let (mut template_end, mut numbered_end, mut depth) = (0, 0, 0);
        for (index, &end) in ends.iter().enumerate() {
            let (start, (before, rest)) = (end - tokens[index].len(), tokens.split_at(index));
            let parameter = self.template.parameters();
            depth += nesting(rest[0]);
            if depth == 0 && rest[0].is("FROM") && before.last() != Some(&Token::Symbol(b'.')) {
                // The template lacks one character for each parameter.
                self.end_of_columns.get_or_insert(start - parameter);
            }
            let (text, count) = if rest[0] == Token::Symbol(b'?') {
                self.template.push(&sql[template_end..start]);
                self.template.push_parameter(parameter);
                self.counts.extend(is_count(before, &rest[1..]).then_some(parameter));
                template_end = end;
                (format!(" ?{parameter} "), 1)
            } else if rest[0] == Token::Symbol(b'-') && before.last() == Some(&rest[0]) {
                // Whatever is written after the two, they must not start a comment.
                (" -".into(), 1)
            } else if let Some(text) = dialect::requote(rest[0]) {
                (text, 1)
            } else if let Some((text, count)) =
                dialect::rewrite(before, rest, sql[end..].starts_with(char::is_whitespace))
            {
                self.is_reworded |= rest[0] != Token::Symbol(b'*');
                (format!(" {text} "), count)
            } else {
                continue;
            };
            if start >= numbered_end {
                self.numbered.extend([&sql[numbered_end..start], &text]);
                numbered_end = ends[index + count - 1];
            }
        }
        self.template.push(&sql[template_end..]);
        self.numbered += &sql[numbered_end..];
    }
}

fn aliasings(tokens: &[Token]) -> Vec<(String, String)> {
    let name = |token: &Token| Some(token.identifier()?.to_lowercase());
    let before_dots = tokens.windows(2).filter(|pair| pair[1] == Token::Symbol(b'.'));
    let qualifiers: HashSet<String> = before_dots.filter_map(|pair| name(&pair[0])).collect();
    let pairs = (0..tokens.len()).filter_map(|index| match &tokens[index..] {
        [_, _, Token::Symbol(b'.'), ..] => None,
        [table, alias, ..] => Some((name(table)?, name(alias).filter(|alias| qualifiers.contains(alias))?)),
        _ => None,
    });
    pairs.collect()
}

/// Whether a parameter between these tokens has to be a whole number.
fn is_count(before: &[Token], after: &[Token]) -> bool {
    after.first().is_some_and(|next| next.is_any(&["PRECEDING", "FOLLOWING"]))
        || match before {
            [.., word] if word.is_any(&["LIMIT", "OFFSET", "FIRST", "NEXT"]) => true,
            [.., word, Token::Symbol(b'(')] => word.is("NTILE"),
            [.., word, _, Token::Symbol(b',')] => word.is("LIMIT"),
            _ => false,
        }
}

/// The first thing in an expression, such as a generated column's, whose value can change by itself.
pub fn first_volatile(expression: &str) -> Option<String> {
    volatile_word(&Lexer::new(expression.as_bytes(), Quoting::default()).collect::<Vec<_>>())
}

fn volatile_word(tokens: &[Token]) -> Option<String> {
    (0..tokens.len()).find_map(|index| match tokens[index..] {
        [Token::Symbol(b'@'), ..] => Some("a variable".into()),
        _ if index > 0 && tokens[index - 1] == Token::Symbol(b'.') => None,
        [word, ..] if functions::is_volatile_keyword(&word) => Some(word.identifier()?.to_uppercase()),
        [word, Token::Symbol(b'('), next, ..] if functions::is_volatile_call(&word, next != Token::Symbol(b')')) => {
            Some(format!("{}()", word.identifier()?.to_uppercase()))
        }
        _ => None,
    })
}

/// By how much the token changes the depth of parentheses.
pub fn nesting(token: Token) -> i32 {
    i32::from(token == Token::Symbol(b'(')) - i32::from(token == Token::Symbol(b')'))
}

pub fn has_word(sql: &str, words: &[&str]) -> bool {
    Lexer::new(sql.as_bytes(), Quoting::default()).any(|token| token.is_any(words))
}

/// Whether OR or XOR stands outside all parentheses, in any spelling.
pub fn has_bare_alternative(condition: &str) -> bool {
    let (mut depth, mut previous) = (0, Token::Symbol(b' '));
    Lexer::new(condition.as_bytes(), Quoting::default()).any(|token| {
        depth += nesting(token);
        let is_pipes = std::mem::replace(&mut previous, token) == token && token == Token::Symbol(b'|');
        depth == 0 && (is_pipes || token.is_any(&["OR", "XOR"]))
    })
}

/// Whether a server may take these two names for one. Some ignore accents and trailing spaces, and each has its own
/// idea of letter case. Both are in lower case.
pub fn may_be_taken_for(one: &str, other: &str) -> bool {
    // The lower case of a dotted capital I has a combining dot.
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.trim_end().chars().filter(|&letter| letter != '\u{307}')
    }
    letters(one).count() == letters(other).count()
        && letters(one).zip(letters(other)).all(|(one, other)| one == other || !one.is_ascii() || !other.is_ascii())
}

//! The shapes' lines of STATUS.

use std::cmp::Reverse;

use super::usage::reads;
use crate::cache::{Count, Table};
use crate::ports::Reply;
use crate::schema::sql::{Lexer, Quoting, Token};
use crate::services::Fields;

const MOST_LISTED: usize = 20;
const LONGEST_TEXT: usize = 2000;

pub fn fields<'a>(shapes: impl Iterator<Item = &'a Table>) -> Fields {
    let mut shapes: Vec<_> = shapes.map(|table| (Reverse(reads(table)), table)).collect();
    shapes.sort_unstable_by_key(|(reads, _)| *reads);
    let busiest = shapes.iter().take(MOST_LISTED).filter_map(|(_, table)| describe(table));
    vec![("shapes", Reply::count(shapes.len())), ("busiest_shapes", Reply::Array(busiest.collect()))]
}

fn describe(table: &Table) -> Option<Reply> {
    let (shape, hits) = (table.def().shape()?, table.stats().get(Count::Hits));
    Some(Reply::Map(vec![
        ("name", Reply::text(table.def().label())),
        ("sql", Reply::Bulk(without_values(shape.text(), shape.quoting()))),
        ("hits", Reply::count(hits)),
        ("misses", Reply::count(table.stats().get(Count::Misses))),
        ("hit_rate", Reply::text(format!("{:.4}", hits as f64 / reads(table).max(1) as f64))),
        ("stores", Reply::text(if table.is_sparing() { "a sample" } else { "all" })),
        ("invalidation", Reply::Bulk(without_values(&table.invalidation(), Quoting::default()))),
    ]))
}

/// Some literals stay in a shape, and may be as private as the others.
fn without_values(text: &str, quoting: Quoting) -> Vec<u8> {
    let text = &text.as_bytes()[..text.floor_char_boundary(LONGEST_TEXT)];
    let (mut lexer, mut shown, mut start) = (Lexer::new(text, quoting), Vec::new(), 0);
    while let Some(token) = lexer.next() {
        if matches!(token, Token::Text(_) | Token::Word([b'0'..=b'9', ..])) {
            let end = text.len() - lexer.left();
            shown.extend([&text[start..end - token.len()], b"?"].concat());
            start = end;
        }
    }
    [&shown, &text[start..]].concat()
}

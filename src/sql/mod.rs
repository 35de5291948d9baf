//! SQL text: writing it safely, and splitting it into tokens.

mod lexer;
mod quote;

pub use lexer::{Lexer, Quoting, Token};
pub use quote::{identifier, push_literal, table, text};

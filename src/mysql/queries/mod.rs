//! Loads the definitions of queries, whether they come from the catalog or from a client.

pub mod catalog;
pub mod find;
mod loader;
pub mod shape;

use crate::base::error::{Code, Error};

fn refusal(problem: impl Into<String>) -> Error {
    Code::NoQuery.because(problem)
}

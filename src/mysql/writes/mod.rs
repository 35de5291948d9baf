//! Writing rows to MySQL, under its strict mode whatever the server's default is.

pub mod locking;
pub mod skipped_times;
pub mod statements;
pub mod ties;
pub mod transaction;

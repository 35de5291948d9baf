//! What every layer needs: time, errors, problems, hash maps and bounds on memory. It imports nothing from the crate.

mod budget;
pub mod buffers;
pub mod error;
mod presence;
mod problem;
pub mod shares;
mod time;
mod words;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use budget::{Allowance, Budget, Usage};
pub use presence::Presence;
pub use problem::Problem;
pub use shares::Shares;
pub use time::{Clock, Tick};
pub use words::Words;

/// Seeded at random, so that no client can choose keys that collide.
#[cfg(not(test))]
pub type Hasher = foldhash::fast::RandomState;
/// Fixed, so that a simulation replays exactly.
#[cfg(test)]
pub type Hasher = foldhash::fast::FixedState;

pub type HashMap<K, V> = std::collections::HashMap<K, V, Hasher>;
pub type HashSet<T> = std::collections::HashSet<T, Hasher>;

/// The panic policy: every callback and thread runs its work through this, so that a bug never unwinds into Redis.
/// The panic is logged, and whoever was waiting gets an error.
pub fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

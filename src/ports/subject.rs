//! What a job is about. Jobs with one subject are slow or locked together, so the scheduler keeps subjects apart.

use std::any::TypeId;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;

use super::Job;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subject(u64);

impl Subject {
    /// The jobs of type `J` that work on `what`, such as one table.
    pub fn of<J: Job>(what: impl Hash) -> Self {
        Self(FixedState::default().hash_one((TypeId::of::<J>(), what)))
    }
}

//! Owns the module's state, and drives the services and features.
//!
//! A `Node` is everything in one Redis process, and its `Source` everything that belongs to one MySQL server. For each
//! command, timer or event, the node lends them out as a `Turn`. Nothing here waits, reads the system's clock or names
//! the module API, so the simulation runs it as it is.

pub mod calling;
mod features;
mod node;
pub mod operations;
mod pump;
mod source;
mod turn;

pub use node::Node;
pub use turn::{Registered, Turn};

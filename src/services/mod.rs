//! What all features share: waiting calls, the scheduler, table loads, reads, the feed, health and routing.
//!
//! Each service owns its state. Work that spans several of them is a function that takes a `Context`.

mod alarm;
mod call;
pub mod calls;
mod context;
pub mod evictions;
mod feature;
pub mod feed;
pub mod health;
pub mod misses;
mod missing_grants;
pub mod parts;
pub mod reads;
pub mod scheduler;
pub mod tables;
pub mod topology;
mod view;
pub mod writes;

pub use alarm::{Alarm, BUSY_TICK, TURN};
pub use call::{Call, NoReply, Outcome};
pub use calls::Calls;
pub use context::{Context, Role};
pub use feature::{Event, Feature, Fields, Urgency};
pub use feed::Feed;
pub use health::Health;
pub use scheduler::Scheduler;
pub use tables::Tables;
pub use topology::Topology;
pub use view::View;

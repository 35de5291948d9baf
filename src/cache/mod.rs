//! What may be served, what may be stored, and what a change drops.
//!
//! The cache is a state machine with no threads and no Redis or MySQL types. Redis's main thread owns it. Given its
//! clock and the thread's `fastrand` seed, it always does the same.
//!
//! `Cache`, in `coordinator`, holds the state and passes each call on. The rules are all in `judge`. Four modules act
//! on them: `lookup` answers hits, `batches` sends misses to MySQL, `storing` takes the results, and `eviction` takes
//! changes. Nearly every other module owns one piece of state, of the whole cache or of one `Table`.

mod absences;
mod aliases;
mod batch_size;
mod batches;
mod chores;
mod coordinator;
mod coverage;
mod distribution;
mod doubts;
mod eviction;
mod exotic_keys;
mod feeds;
mod interest_index;
mod judge;
mod lookup;
mod misses;
mod open_changes;
mod recent_changes;
mod recent_rows;
mod registry;
mod reloading;
mod reloads;
mod result_index;
mod saved;
mod shard;
mod spelling;
mod stamp;
mod stats;
mod store;
mod storing;
mod table;
mod table_feed;
#[cfg(test)]
mod tests;
mod turns;
mod validity;

pub use self::batch_size::BatchSize;
pub use self::batches::{Answer, Batch, Fetched, RangeRead};
pub use self::coordinator::Cache;
pub use self::coverage::{BinlogState, Coverage, LogFilter};
pub use self::distribution::Timings;
pub use self::eviction::Invalidation;
pub use self::exotic_keys::UnplacedKeys;
pub use self::judge::{CopyAge, Proof, Reread, Tolerance};
pub use self::lookup::Found;
pub use self::misses::Ticket;
pub use self::open_changes::Announcer;
pub use self::saved::{SavedChanges, SavedId, SavedTable};
pub use self::spelling::identity;
pub use self::stamp::Stamp;
pub use self::stats::{ByReason, Count, Reason, Stats};
pub use self::store::{Removal, Store};
pub use self::table::Table;

//! The manifest, by which a primary hands its entries on: to its own next run, and to its replicas.
//!
//! It is an ordinary hash, the state key, so it travels in dumps, the AOF and replication, in order with the evictions.
//! `position` says how far the binlog has been applied. Without it a node starts cold. The fields `tables`, `tables:1`
//! and so on are pages, each of which says for a few tables which entries are alive. Only the pages that have changed are
//! written, and read by replicas. In a cluster it also travels with its slot, so `node` says who wrote it.

mod pages;
mod primary;
mod replica;

pub use primary::ManifestWriter;
#[cfg(test)]
pub use replica::FindLogEnd;
pub use replica::ManifestReader;

use serde::{Deserialize, Serialize};

use crate::base::Tick;
use crate::binlog::Bookmark;
use crate::cache::SavedTable;
use crate::ports::Purpose;
use crate::schema::Key;
use crate::services::{Context, topology};

const NAME: &str = "state";
const POSITION: &[u8] = b"position";
const NODE: &[u8] = b"node";

/// The most pages that one change of the manifest may have, if the manifest is to stay valid throughout.
const MOST_PAGES: usize = 32;
/// How many are written or read in one turn when there are more.
const PAGES_PER_TURN: usize = 6;
/// Any client can write the key, so a reader takes no higher count on trust.
const MOST_PAGES_IN_ALL: usize = 1 << 14;

/// The value of `position`.
#[derive(Serialize, Deserialize)]
struct Head {
    #[serde(flatten)]
    position: Bookmark,
    /// An earlier release writes none, and has all tables on the first page. Since this is part of the position, such
    /// a release cannot leave other pages in force.
    edition: Option<Edition>,
}

/// One state of the pages.
#[derive(Clone, Serialize, Deserialize)]
struct Edition {
    /// When it was written. No two processes have the same times.
    id: Tick,
    pages: usize,
    /// The edition before, and the pages that differ from it.
    changes: Option<(Tick, Vec<usize>)>,
}

struct Manifest {
    key: Key,
    position: Bookmark,
    edition: Option<Edition>,
}

impl Manifest {
    fn read(cx: &Context, key: &[u8]) -> Option<Self> {
        if cx.redis.missing_command(Purpose::Inheriting).is_some() {
            return None;
        }
        let Head { position, edition } = serde_json::from_slice(&cx.redis.field(key, POSITION)?).ok()?;
        Some(Self { key: key.into(), position, edition })
    }

    fn pages(&self) -> usize {
        self.edition.as_ref().map_or(1, |edition| edition.pages.min(MOST_PAGES_IN_ALL))
    }

    fn page(&self, cx: &Context, page: usize) -> Vec<SavedTable> {
        let json = cx.redis.field(&self.key, &page_field(page)).filter(|_| page < self.pages());
        json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }
}

fn page_field(page: usize) -> Vec<u8> {
    if page == 0 { b"tables".into() } else { format!("tables:{page}").into() }
}

fn own_key(cx: &Context) -> Option<Key> {
    topology::home_key(cx, NAME)
}

fn is_manifest(cx: &Context, key: &[u8]) -> bool {
    topology::slot_of_own_key(cx, NAME, key).is_some()
}

/// Another shard's manifest comes along with its slot.
pub fn is_stray(cx: &Context, key: &[u8]) -> bool {
    is_manifest(cx, key) && own_key(cx).is_some_and(|own| *own != *key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_release_and_format_1_read_each_others_position() {
        let earlier = br#"{"server":18446744073709551615,"resets":0,"file":"binlog.000001","offset":4,"created":null}"#;
        let Head { position, edition } = serde_json::from_slice(earlier).unwrap();
        assert!(edition.is_none() && page_field(0) == b"tables");
        let edition = Some(Edition { id: Tick::NEVER, pages: 2, changes: None });
        let own = serde_json::to_vec(&Head { position: position.clone(), edition }).unwrap();
        assert_eq!(serde_json::from_slice::<Bookmark>(&own).unwrap(), position);
    }
}

//! A primary's side: it takes over the entries that an earlier manifest describes, and keeps the manifest current.

use std::time::Duration;

use super::pages::Pages;
use super::{Edition, Head, MOST_PAGES, Manifest, NODE, PAGES_PER_TURN, POSITION, is_manifest, own_key, page_field};
use crate::base::Tick;
use crate::binlog::Bookmark;
use crate::cache::SavedChanges;
use crate::ports::{Audience, Purpose};
use crate::schema::Key;
use crate::services::{Context, Event, Feature, Role};

/// An older position in the AOF costs only a longer replay, so most go to the replicas alone.
const AOF_PACE: Duration = Duration::from_secs(15);
/// How many times `timeout-ms` the binlog waits for the inherited tables to load.
const PATIENCE: u32 = 10;

#[derive(Default)]
pub struct ManifestWriter {
    /// Whether the stored manifest still describes the stored entries. It matters until `inherit` has run.
    may_inherit: bool,
    /// Every change before this has been evicted.
    position: Option<Bookmark>,
    is_due: bool,
    pages: Pages,
    /// The key that holds the pages, and the `Tick::horizon` at which their spans end.
    written: Option<(Key, Tick)>,
    /// `None` while the stored manifest has no position.
    edition: Option<Edition>,
    logged: Tick,
    /// Set while the binlog waits for the inherited tables to load, with the time when it gives up.
    loading_until: Option<Tick>,
}

impl ManifestWriter {
    pub fn new(may_inherit: bool) -> Self {
        Self { may_inherit, is_due: !may_inherit, ..Self::default() }
    }

    /// Whether the stored manifest accounts for everything that has been dropped.
    pub fn is_saved(&mut self, cx: &mut Context) -> bool {
        self.is_due |= cx.cache.take_save_request();
        !self.is_due
    }

    /// Offers the stored entries to the cache, if they can be trusted. Gives the place from which the log must then be
    /// applied.
    pub fn inherit(&mut self, cx: &mut Context, follows_binlog: bool) -> Option<Bookmark> {
        let key = own_key(cx).filter(|_| follows_binlog && self.may_inherit);
        if let Some(manifest) = key.and_then(|key| Manifest::read(cx, &key)) {
            // The index that evicts a query's results has gone with its process.
            let saved = (0..manifest.pages()).flat_map(|page| manifest.page(cx, page));
            let tables = saved.filter(|saved| saved.name.as_table().is_some()).collect();
            cx.cache.offer_saved(Vec::new(), tables);
            self.position = cx.cache.offered().next().map(|_| manifest.position);
        }
        if self.position.is_none() {
            self.start_cold(cx);
        }
        self.position.clone()
    }

    /// Nothing that was stored before can be vouched for.
    fn start_cold(&mut self, cx: &mut Context) {
        cx.cache.discard_offered(|_| true);
        cx.cache.request_sweep();
        *self = Self { is_due: true, ..Self::default() };
    }

    /// The log must not be read until the inherited tables are being watched.
    fn load_inherited(&mut self, cx: &mut Context) {
        let deadline = cx.now().after(cx.rules().timeout * PATIENCE);
        self.loading_until = Some(deadline);
        for name in cx.cache.offered() {
            cx.tables.load(name.clone(), None, deadline);
        }
    }

    /// Writes the manifest if it has changed, and lets the binlog go once the inherited tables are loaded.
    pub fn save(&mut self, cx: &mut Context) {
        let is_over =
            |until: &mut Tick| cx.now() > *until || !cx.cache.offered().any(|name| cx.tables.is_loading(name));
        if self.loading_until.take_if(is_over).is_some() {
            cx.cache.discard_offered(|_| true);
            cx.feed.release();
        }
        if !self.is_saved(cx) && cx.role == Role::Primary && cx.redis.takes_writes() {
            self.is_due = !self.write(cx);
        }
    }

    /// Returns whether the stored manifest is now up to date.
    fn write(&mut self, cx: &mut Context) -> bool {
        let Some(key) = own_key(cx) else { return false };
        let can_store = cx.redis.missing_command(Purpose::Storing).is_none();
        let Some(position) = self.position.clone().filter(|_| can_store) else {
            self.written = None;
            cx.redis.delete(&key);
            return true;
        };
        let (written, stored_head) = (Some((key.clone(), cx.now().horizon())), cx.redis.field(&key, POSITION));
        let mut changes = cx.cache.take_saved_changes();
        if self.written != written || (stored_head.is_none() && self.edition.is_some()) {
            (changes, self.written, self.edition) = (SavedChanges::All, written, None);
        }
        self.pages.update(cx.cache, changes);
        if self.pages.count() == 0 {
            (self.pages, self.edition) = (Pages::default(), None);
            cx.redis.delete(&key);
            return true;
        }
        if !cx.redis.owns(&key) {
            return false;
        }
        match self.pages.outdated() {
            0 => {
                let head = to_json(&Head { position, edition: self.edition.clone() });
                if cx.clock.since(self.logged) > AOF_PACE {
                    cx.redis.set_hash(&key, &[POSITION, &head], Audience::All);
                    self.logged = cx.now();
                } else if stored_head.as_ref() != Some(&head) {
                    cx.redis.set_hash(&key, &[POSITION, &head], Audience::Replicas);
                }
            }
            1..=MOST_PAGES => {
                let pages = self.pages.take_outdated(MOST_PAGES);
                let changes = self.edition.take().map(|earlier| (earlier.id, pages.clone()));
                self.edition = Some(Edition { id: cx.clock.event(), pages: self.pages.count(), changes });
                self.write_pages(cx, &key, &pages, &to_json(&Head { position, edition: self.edition.clone() }));
            }
            // This takes several turns, in which the manifest has no position and so vouches for nothing.
            _ => {
                let pages = self.pages.take_outdated(PAGES_PER_TURN);
                self.edition = None;
                self.write_pages(cx, &key, &pages, b"");
                cx.redis.wake();
            }
        }
        self.edition.is_some()
    }

    /// It is one command, so that no replica or dump has the pages without their head.
    fn write_pages(&mut self, cx: &mut Context, key: &[u8], pages: &[usize], head: &[u8]) {
        let pair = |&page: &usize| [page_field(page), to_json(&cx.cache.describe_saved(self.pages.ids_on(page)))];
        let (pages, node): (Vec<_>, _) = (pages.iter().flat_map(pair).collect(), cx.redis.node_id());
        let pairs: Vec<&[u8]> =
            [POSITION, head, NODE, &node].into_iter().chain(pages.iter().map(Vec::as_slice)).collect();
        cx.redis.set_hash(key, &pairs, Audience::All);
        self.logged = cx.now();
    }

    /// What was in Redis has been replaced.
    fn rewrite(&mut self) {
        (self.written, self.is_due) = (None, true);
    }
}

fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a manifest is JSON")
}

impl Feature for ManifestWriter {
    fn hear(&mut self, cx: &mut Context, event: &Event) {
        match event {
            Event::SavedEntriesInDoubt if cx.role == Role::Starting => (self.may_inherit, self.is_due) = (false, true),
            Event::FeedStartedCold => self.start_cold(cx),
            Event::FeedResuming => self.load_inherited(cx),
            Event::FeedCurrent { bookmark, .. } if bookmark.is_some() && *bookmark != self.position => {
                (self.position, self.is_due) = (bookmark.clone(), true);
            }
            Event::DataReplaced | Event::SlotsMoved(_) => self.rewrite(),
            Event::OwnKeyChanged(key) if is_manifest(cx, key) => self.rewrite(),
            Event::OwnKeyArrived(key) if cx.role != Role::Replica && is_manifest(cx, key) => {
                self.rewrite();
                // It may be another shard's.
                cx.cache.request_sweep();
            }
            _ => {}
        }
    }
}

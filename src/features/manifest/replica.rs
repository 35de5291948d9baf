//! A replica's side: it proves that its primary's entries are current, with no clock in common.
//!
//! It asks MySQL where the binlog ends at some moment. Once the manifest says that the primary has applied the log
//! that far, the evictions have arrived too, and the replica is current as of that moment.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::{Manifest, NODE, PAGES_PER_TURN, is_manifest, own_key};
use crate::base::Tick;
use crate::base::error::Result;
use crate::binlog::{Bookmark, probe_interval};
use crate::mysql::Session;
use crate::ports::{Finished, Job, Link, Reply};
use crate::schema::Name;
use crate::services::{Call, Context, Event, Feature, NoReply, Outcome, Role, Urgency};

const MOST_PROBES: usize = 64;

#[derive(Default)]
pub struct ManifestReader {
    /// As it was last read.
    manifest: Option<Manifest>,
    /// What each page had on it when it was last read.
    listed: BTreeMap<usize, Vec<Name>>,
    /// The pages that are left to read of a manifest that is new. Until then, their tables get no hits.
    unread: Range<usize>,
    must_read: bool,
    /// In a cluster, the node that was last found to be this one's primary.
    primary: Option<Vec<u8>>,
    /// When each probe was sent, and where the log ended, until the manifest has passed that.
    probes: VecDeque<(Tick, Bookmark)>,
    last_sent: Tick,
    is_probing: bool,
    /// A probe from before this proves too little, because SYNC has been called.
    not_before: Tick,
}

pub struct FindLogEnd {
    sent: Tick,
    /// The manifest's position at that time.
    applied: Bookmark,
}

impl Job for FindLogEnd {
    type Output = Bookmark;

    fn run(&self, session: &mut Session, _: &Link) -> Result<Bookmark> {
        Bookmark::at_end(session)
    }
}

impl ManifestReader {
    /// Never waits for the primary: until that has caught up, reads go to MySQL.
    pub fn sync(&mut self, cx: &mut Context, call: &Call) -> Outcome {
        if self.not_before < call.arrived {
            self.not_before = cx.clock.event();
            cx.cache.doubt_binlog();
        }
        let is_probed = self.last_sent > call.arrived && !self.is_probing;
        let is_late = cx.clock.since(call.arrived) > cx.rules().timeout;
        if is_probed || is_late || self.manifest.is_none() { Ok(Reply::Ok) } else { Err(NoReply::NextTick) }
    }

    /// Looks for the manifest, if it may have appeared without an event, and reads more of its pages.
    pub fn read_if_due(&mut self, cx: &mut Context) {
        if self.must_read && !cx.redis.is_loading() {
            self.must_read = false;
            if let Some(key) = own_key(cx) {
                self.read(cx, &key);
            }
        } else if !self.unread.is_empty() && !cx.redis.is_loading() {
            self.read_unread(cx);
        }
    }

    /// What was proven of the old data counts for nothing.
    fn distrust(&mut self, cx: &mut Context) {
        (self.manifest, self.must_read, self.primary) = (None, true, None);
        cx.cache.doubt_binlog();
        self.withdraw(cx);
    }

    fn withdraw(&mut self, cx: &mut Context) {
        self.unread = 0..0;
        if !self.listed.is_empty() {
            cx.scheduler.discard(std::mem::take(&mut self.listed));
            cx.cache.withdraw_saved();
        }
    }

    fn read(&mut self, cx: &mut Context, key: &[u8]) {
        let Some(new) = Manifest::read(cx, key).filter(|_| self.is_from_primary(cx, key)) else {
            if self.manifest.as_ref().is_some_and(|old| *old.key == *key) {
                self.distrust(cx);
            }
            return;
        };
        let known = self.manifest.take().and_then(|old| Some(old.edition?.id));
        let (edition, pages) = (new.edition.clone(), new.pages());
        self.manifest = Some(new);
        match edition.map(|edition| (edition.id, edition.changes)) {
            Some((id, _)) if Some(id) == known => {}
            Some((_, Some((earlier, changed)))) if Some(earlier) == known => self.read_pages(cx, changed),
            // An earlier release does not say what has changed.
            None if known.is_none() => self.read_pages(cx, vec![0]),
            _ => {
                self.withdraw(cx);
                self.unread = 0..pages;
                self.read_unread(cx);
            }
        }
        self.match_probes(cx);
    }

    fn read_unread(&mut self, cx: &mut Context) {
        let pages = self.unread.by_ref().take(PAGES_PER_TURN).collect();
        self.read_pages(cx, pages);
        if !self.unread.is_empty() {
            cx.redis.wake();
        }
    }

    /// Together, because a table may have moved from one of them to another.
    fn read_pages(&mut self, cx: &mut Context, pages: Vec<usize>) {
        let Some(manifest) = &self.manifest else { return };
        let (mut withdrawn, mut offered) = (Vec::new(), Vec::new());
        for page in pages {
            let tables = manifest.page(cx, page);
            let names = tables.iter().map(|saved| saved.name.clone()).collect();
            withdrawn.extend(self.listed.insert(page, names).unwrap_or_default());
            offered.extend(tables);
        }
        cx.cache.offer_saved(withdrawn, offered);
    }

    /// Outside a cluster a manifest names no writer.
    fn is_from_primary(&mut self, cx: &Context, key: &[u8]) -> bool {
        let Some(writer) = cx.redis.field(key, NODE).filter(|writer| !writer.is_empty()) else { return true };
        if self.primary.as_ref() != Some(&writer) {
            self.primary = cx.redis.primary_id();
        }
        self.primary == Some(writer)
    }

    fn match_probes(&mut self, cx: &mut Context) {
        let Some(manifest) = &self.manifest else { return };
        let is_passed = |(_, end): &(Tick, Bookmark)| manifest.position.compare(end).is_some_and(|order| order.is_ge());
        let newest = self.probes.iter().rposition(is_passed).and_then(|last| self.probes.drain(..=last).next_back());
        if let Some((sent, _)) = newest.filter(|(sent, _)| *sent >= self.not_before) {
            cx.cache.advance_binlog(sent);
        }
    }
}

impl Feature for ManifestReader {
    fn hear(&mut self, cx: &mut Context, event: &Event) {
        if cx.role != Role::Replica {
            return;
        }
        match event {
            Event::Started | Event::ServerChanged | Event::DataReplaced => self.distrust(cx),
            Event::SlotsMoved(_) => self.must_read = self.manifest.is_none(),
            // At once, since the next command may bring an entry that the old manifest would misread.
            Event::OwnKeyChanged(key) if is_manifest(cx, key) => self.read(cx, key),
            _ => {}
        }
    }

    fn start_job(&mut self, cx: &mut Context, urgency: Urgency) -> bool {
        let Some(manifest) = self.manifest.as_ref().filter(|_| urgency == Urgency::Probe && !self.is_probing) else {
            return false;
        };
        if cx.clock.since(self.last_sent) < probe_interval(cx.rules().max_stale) && self.last_sent >= self.not_before {
            return false;
        }
        (self.last_sent, self.is_probing) = (cx.clock.event(), true);
        cx.submit(FindLogEnd { sent: self.last_sent, applied: manifest.position.clone() });
        true
    }

    fn finish_job(&mut self, cx: &mut Context, finished: &mut Finished) {
        let Some((FindLogEnd { sent, applied }, end)) = finished.take() else { return };
        self.is_probing = false;
        // A log that ends before what had been applied has been reset.
        if let Some(end) = end.ok().filter(|end| applied.compare(end).is_some_and(|order| order.is_le())) {
            self.probes.truncate(MOST_PROBES);
            self.probes.push_back((sent, end));
            self.match_probes(cx);
        }
        cx.calls.retry_after_tick();
    }
}

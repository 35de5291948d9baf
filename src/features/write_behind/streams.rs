//! The queue's lasting copy: a stream for each slot, so that queued writes move with their rows.
//!
//! An entry has the fields `key`, `writer`, `write` and `checkpoints`. A rejected one moves to another stream, with
//! `error`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::adoption::Adoption;
use super::ledger::Ledger;
use super::queue::{Entry, Lane, Queue};
use crate::base::error::{Code, Result, shown};
use crate::schema::{Key, Write};
use crate::services::Context;
use crate::services::topology::{self, home_key, own_key};

const QUEUE: &str = "queue";
const REJECTED: &str = "rejected";
/// These bound the main thread's work at one wake-up. Looking at a stream counts as some bytes too.
const BYTES_PER_READ: usize = if cfg!(test) { 512 } else { 64 << 10 };
const BYTES_PER_LOOK: usize = 128;
const DELETES_PER_TURN: usize = 256;
/// A call reads a stream of up to this many entries itself, and otherwise waits.
const SHORT_STREAM: usize = 16;

pub struct Streams {
    /// Tells this process's entries from those that it finds in the streams.
    writer: u64,
    last_id: u64,
    adoption: Adoption,
    ledger: Ledger,
    /// The fields of entries that are no writes, by slot and id, until Redis lets them be set aside.
    unreadable: BTreeMap<(u16, u64), Vec<Vec<u8>>>,
    rejected: u64,
}

impl Default for Streams {
    fn default() -> Self {
        let (adoption, ledger, unreadable) = Default::default();
        Self { writer: fastrand::u64(..), last_id: 0, adoption, ledger, unreadable, rejected: 0 }
    }
}

/// The entries that a read has found and the queue lacks.
#[derive(Default)]
pub struct Found {
    pub entries: Vec<Entry>,
    /// Whether the stream goes on.
    pub has_more: bool,
    bytes: usize,
}

impl Streams {
    pub fn writer(&self) -> u64 {
        self.writer
    }

    pub fn are_all_read(&self) -> bool {
        self.adoption.is_complete()
    }

    pub fn rejected(&self) -> u64 {
        self.rejected
    }

    /// Keys may have arrived or been loaded: in one slot, or with `None` in any.
    pub fn read_again(&mut self, slot: Option<u16>) {
        self.adoption.start_over(slot);
    }

    pub fn take_arrival(&mut self, cx: &Context, key: &[u8]) {
        if let Some(slot) = topology::slot_of_own_key(cx, QUEUE, key) {
            self.read_again(Some(slot));
            cx.redis.wake();
        }
    }

    /// Reads on for a moment, and has the main thread wake again if there is more.
    pub fn read_some(&mut self, cx: &mut Context) -> Found {
        let mut found = Found::default();
        if self.are_all_read() || cx.redis.is_replica() || cx.redis.is_loading() {
            return found;
        }
        while let Some(slot) = self.adoption.next_slot(cx.topology.slots()) {
            if found.bytes >= BYTES_PER_READ {
                cx.redis.wake();
                break;
            }
            self.read_slot(cx, slot, &mut found);
        }
        found
    }

    /// Reads the rest of one slot's stream, if that is short.
    pub fn read_for_call(&mut self, cx: &mut Context, slot: u16) -> Found {
        let mut found = Found::default();
        if self.adoption.has_read(slot) {
            return found;
        }
        if cx.redis.stream_length(&own_key(cx, QUEUE, slot)) <= SHORT_STREAM {
            self.read_slot(cx, slot, &mut found);
        } else {
            found.has_more = true;
        }
        found
    }

    fn read_slot(&mut self, cx: &mut Context, slot: u16, found: &mut Found) {
        let (first, room) = (self.adoption.first_unread_id(slot), BYTES_PER_READ - found.bytes);
        let (mut next, mut bytes) = (first, 0);
        for (id, fields) in cx.redis.stream_entries(&own_key(cx, QUEUE, slot), first, room) {
            bytes += fields.iter().map(Vec::len).sum::<usize>();
            (next, self.last_id) = (id.saturating_add(1), self.last_id.max(id));
            if writer_in(&fields).is_some_and(|writer| self.ledger.knows(slot, id, writer)) {
                continue;
            }
            match parse(cx, slot, id, &fields) {
                Some(entry) => {
                    self.ledger.add(&entry);
                    found.entries.push(entry);
                }
                None => _ = self.unreadable.insert((slot, id), fields),
            }
        }
        found.bytes += bytes + BYTES_PER_LOOK;
        // An id that another client has chosen may not fit in one number, and then seems not to rise.
        found.has_more = bytes >= room && next > first;
        if found.has_more {
            self.adoption.pause(slot, next);
        } else {
            self.adoption.finish(slot, cx.topology.slots());
        }
    }

    /// Takes entries that MySQL has applied out of their streams, now or soon. `slots` have lost rejected entries.
    pub fn remove_applied(&mut self, cx: &mut Context, slots: impl Iterator<Item = u16>, applied: &[&Entry]) {
        let mut by_slot: BTreeMap<u16, Vec<&Entry>> = slots.map(|slot| (slot, Vec::new())).collect();
        for entry in applied {
            self.ledger.remove(entry);
            by_slot.entry(entry.lane.slot).or_default().push(entry);
        }
        for (slot, entries) in by_slot {
            if let Some(end) = self.ledger.settle(slot, &entries, self.adoption.has_read(slot), cx.now()) {
                cx.redis.trim_stream(&own_key(cx, QUEUE, slot), end);
            }
        }
    }

    /// Removes some of the entries that are unreadable, or that have been applied and could not be trimmed.
    pub fn tidy(&mut self, cx: &mut Context) {
        if (self.unreadable.is_empty() && !self.ledger.has_stragglers()) || !cx.redis.takes_writes() {
            return;
        }
        let (now, mut deleted) = (cx.now(), 0);
        while deleted < DELETES_PER_TURN {
            let (slot, id) = if let Some(((slot, id), fields)) = self.unreadable.pop_first() {
                let fields: Vec<&[u8]> = fields.iter().map(Vec::as_slice).collect();
                self.set_aside(cx, slot, &fields, "this is no write that mycache can read");
                (slot, id)
            } else if let Some(straggler) = self.ledger.next_straggler(now) {
                straggler
            } else {
                return;
            };
            remove(cx, slot, id);
            deleted += 1;
        }
        cx.redis.wake();
    }

    pub fn append(&mut self, cx: &mut Context, queue: &Queue, key: &Key, write: &Write) -> Result<Entry> {
        check_database(cx, queue)?;
        let lane = Lane { writer: self.writer, slot: topology::slot_of(cx, key) };
        let (stream, id, json) = (own_key(cx, QUEUE, lane.slot), cx.redis.stream_id_after(self.last_id), json(write));
        let mut digits = itoa::Buffer::new();
        let (writer, database) = (digits.format(lane.writer), database(cx).unwrap_or_default());
        let fields: [&[u8]; 8] =
            [b"key", key, b"writer", writer.as_bytes(), b"write", &json, b"checkpoints", database.as_bytes()];
        if !cx.redis.append(&stream, Some(id), &fields) {
            let stream = shown(&stream);
            return Err(Code::Err.because(format!("cannot add to the queue: something else has written to {stream}")));
        }
        self.last_id = id;
        let (key, write, database) = (key.clone(), write.clone(), Some(database.into()));
        let entry =
            Entry { number: 0, lane, id, key, write, database, creates: None, bytes: json.len(), accepted: cx.now() };
        self.ledger.add(&entry);
        Ok(entry)
    }

    /// Moves the entry to the dead letters.
    pub fn reject(&mut self, cx: &mut Context, entry: &Entry, why: &str) {
        self.set_aside(cx, entry.lane.slot, &[b"key", &entry.key, b"write", &json(&entry.write)], why);
        self.ledger.remove(entry);
        remove(cx, entry.lane.slot, entry.id);
    }

    fn set_aside(&mut self, cx: &mut Context, slot: u16, fields: &[&[u8]], why: &str) {
        let home = home_key(cx, REJECTED).filter(|key| cx.redis.reaches(key));
        let stream = home.unwrap_or_else(|| own_key(cx, REJECTED, slot));
        let is_kept = cx.redis.append(&stream, None, &[fields, &[b"error", why.as_bytes()]].concat());
        self.rejected += 1;
        cx.health.record_error(Code::MysqlErr.because(format!("a queued write was rejected: {why}")));
        let fate = if is_kept { "they are set aside in" } else { "they are lost, because this key is no stream:" };
        cx.health.warn_once(format!("some queued writes are rejected; {fate} {}", shown(&stream)));
    }
}

fn value_in<'f>(fields: &'f [Vec<u8>], name: &[u8]) -> Option<&'f [u8]> {
    fields.chunks_exact(2).find(|pair| pair[0] == name).map(|pair| &pair[1][..])
}

fn writer_in(fields: &[Vec<u8>]) -> Option<u64> {
    str::from_utf8(value_in(fields, b"writer")?).ok()?.parse().ok()
}

fn parse(cx: &Context, slot: u16, id: u64, fields: &[Vec<u8>]) -> Option<Entry> {
    let value = |name: &[u8]| value_in(fields, name);
    let (writer, write) = (writer_in(fields)?, value(b"write")?);
    Some(Entry {
        number: 0,
        lane: Lane { writer, slot },
        id,
        key: value(b"key")?.into(),
        write: serde_json::from_slice(write).ok()?,
        // An entry that names no database has its checkpoints in the URL's.
        database: value(b"checkpoints").and_then(|name| str::from_utf8(name).ok()).or(database(cx)).map(Arc::from),
        creates: None,
        bytes: write.len(),
        accepted: cx.now(),
    })
}

fn json(write: &Write) -> Vec<u8> {
    serde_json::to_vec(write).expect("a write is JSON")
}

/// Fails unless this node may add to the slot's stream.
pub fn check_slot(cx: &Context, slot: u16) -> Result<()> {
    if cx.redis.is_cluster() && !cx.redis.owns(&own_key(cx, QUEUE, slot)) {
        return Err(Code::TryAgain.because("the slot of this write-behind row is moving to another node"));
    }
    Ok(())
}

fn remove(cx: &mut Context, slot: u16, id: u64) {
    cx.redis.remove_from_stream(&own_key(cx, QUEUE, slot), id);
}

/// The stream of rejected writes, and how many it holds.
pub fn dead_letters(cx: &Context) -> Option<(Key, usize)> {
    home_key(cx, REJECTED).map(|key| (key.clone(), cx.redis.stream_length(&key)))
}

/// The URL's database, which holds the checkpoints.
pub fn database<'a>(cx: &Context<'a>) -> Option<&'a str> {
    cx.settings.access.address.as_ref().map(|address| address.database.as_str())
}

/// Fails if the queue began under a URL with another database, as after a restart with a changed file.
pub fn check_database(cx: &Context, queue: &Queue) -> Result<()> {
    let Some(other) = database(cx).and_then(|current| queue.other_database(current)) else { return Ok(()) };
    Err(Code::MysqlDown.because(format!(
        "the queued writes have their checkpoints in database {}; name it in mycache.url until they are applied",
        shown(other)
    )))
}

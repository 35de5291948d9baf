//! Reads rows for a call. Hits are answered at once, and the rest is left to `misses`.

use std::rc::Rc;

use smallvec::SmallVec;

use super::scheduler::Gathering;
use super::tables::{Loaded, TableRef};
use super::{Call, Context, NoReply, Outcome, View};
use crate::base::Tick;
use crate::base::error::Result;
use crate::cache::{Found, Tolerance};
use crate::ports::{Access, Entry, Need, Permission, Protocol, Redis, Reply};
use crate::schema::{Definition, Key, QueryKind, Row, TableDef};

#[derive(Clone, Copy, PartialEq)]
pub enum Quantity {
    One,
    /// The reply is an array, whatever its length.
    Many,
}

pub struct Request {
    /// The table or query that is read.
    pub target: Loaded<Definition>,
    pub view: View,
    pub quantity: Quantity,
    pub wants_fresh: bool,
}

/// A row under its own key, or `None` if there is no such row.
pub type MaybeRow = Option<Rc<(Key, Row)>>;

/// Writes that have been accepted and that MySQL may lack. Reads have to show them.
pub trait Overlay {
    fn has_writes_for(&self, key: &[u8]) -> bool;

    /// The row as those writes leave it, or `None` if it has none.
    fn row(
        &mut self,
        cx: &mut Context,
        call: &Call,
        table: TableRef,
        key: &Key,
        wants_fresh: bool,
    ) -> Result<Option<MaybeRow>, NoReply>;

    /// Whether the table takes such writes.
    fn covers(&self, def: &TableDef) -> bool;

    /// Fails if a row of such a table, whose key is `own`, may not be served to a call that asked for `asked`.
    fn check_spelling(&self, cx: &Context, asked: &[u8], own: &[u8]) -> Result<()>;
}

/// A request that waits for some of its rows.
pub struct Read {
    request: Request,
    items: SmallVec<[Item; 1]>,
    missing: usize,
    /// Set if it is for many rows, or part of a BATCH.
    gathering: Option<Rc<Gathering>>,
}

enum Item {
    Ready(Reply),
    Missing(Key),
}

impl Read {
    fn new(request: Request, gathering: Option<Rc<Gathering>>) -> Self {
        Self { request, items: SmallVec::new(), missing: 0, gathering }
    }

    pub(super) fn request(&self) -> &Request {
        &self.request
    }

    fn push_missing(&mut self, key: Key) {
        self.items.push(Item::Missing(key));
        self.missing += 1;
    }

    pub(super) fn missing_key(&self, index: usize) -> Option<&Key> {
        if let Item::Missing(key) = self.items.get(index)? { Some(key) } else { None }
    }

    pub(super) fn missing_keys(&self) -> impl Iterator<Item = (usize, &Key)> {
        (0..self.items.len()).filter_map(|index| Some((index, self.missing_key(index)?)))
    }

    pub(super) fn fill(&mut self, index: usize, reply: Reply, redis: &dyn Redis) -> Result<()> {
        self.items[index] = Item::Ready(self.admit(reply, redis)?);
        self.missing -= 1;
        Ok(())
    }

    fn admit(&self, reply: Reply, redis: &dyn Redis) -> Result<Reply> {
        if let Some(gathering) = &self.gathering {
            gathering.add(reply.row_size(), redis)?;
        }
        Ok(reply)
    }

    /// The reply, once no row is missing.
    pub(super) fn take_reply(&mut self) -> Option<Reply> {
        if self.missing > 0 {
            return None;
        }
        let mut replies =
            self.items.drain(..).filter_map(|item| if let Item::Ready(reply) = item { Some(reply) } else { None });
        if self.request.quantity == Quantity::One { replies.next() } else { Some(Reply::Array(replies.collect())) }
    }

    fn wait(self, cx: &Context) -> NoReply {
        cx.cache
            .check_room(self.request.target.id, self.missing)
            .map_or_else(NoReply::Error, |()| NoReply::Rows(Box::new(self)))
    }
}

/// Who is looking, and how stale an entry they accept.
struct Reader<'a> {
    access: &'a dyn Access,
    /// Set while the command is running.
    protocol: Option<Protocol>,
    tolerance: Tolerance,
    now: Tick,
}

pub fn read(cx: &mut Context, overlay: &mut impl Overlay, call: &Call, mut request: Request, keys: &[Key]) -> Outcome {
    request.wants_fresh |= cx.cache.table(request.target.id).is_some_and(|table| table.is_bypassed());
    match request.target.def.as_query().filter(|query| query.kind != QueryKind::Catalog) {
        Some(query) => query.guarded_by.iter().try_for_each(|stem| call.authorize(stem, Permission::ReadEveryRow))?,
        None => keys.iter().try_for_each(|key| call.authorize(key, Permission::Read))?,
    }
    let reader = Reader {
        access: call.access,
        protocol: call.client.map(|client| client.protocol()),
        tolerance: Tolerance::Bound,
        now: if call.has_waited() { cx.now() } else { call.arrived },
    };
    let own = (request.quantity == Quantity::Many).then(|| cx.scheduler.bytes().gathering());
    let mut read = Read::new(request, own.or_else(|| call.gathering.cloned()));
    for key in keys {
        let request = &read.request;
        let queued = match request.target.as_table() {
            Some(table) => overlay.row(cx, call, table, key, request.wants_fresh)?,
            None => None,
        };
        let reply = match queued {
            Some(row) => Some(request.view.of(&request.target.def, key, row)),
            None => look_up(cx, request, &reader, key)?,
        };
        match reply {
            Some(reply) if request.quantity == Quantity::One => return Ok(read.admit(reply, cx.redis)?),
            Some(reply) => {
                let item = read.admit(reply, cx.redis)?;
                read.items.push(Item::Ready(item));
            }
            None => read.push_missing(key.clone()),
        }
    }
    read.take_reply().ok_or_else(|| read.wait(cx))
}

/// Has the call run again with the row; see `Call::fetched`.
pub fn fetch_for_write(cx: &Context, table: &Loaded, key: Key) -> NoReply {
    let mut read = Read::new(
        Request { target: table.clone().into(), view: View::ForWrite, quantity: Quantity::One, wants_fresh: false },
        None,
    );
    read.push_missing(key);
    read.wait(cx)
}

/// The reply, if the entries that `stale-if-error-ms` allows complete it.
pub(super) fn stale_reply(cx: &mut Context, read: &mut Read, access: &dyn Access) -> Option<Reply> {
    if matches!(read.request.view, View::ForWrite) {
        return None;
    }
    let reader = Reader { access, protocol: None, tolerance: Tolerance::Outage, now: cx.now() };
    for (index, key) in read.missing_keys().map(|(index, key)| (index, key.clone())).collect::<Vec<_>>() {
        let reply = look_up(cx, &read.request, &reader, &key).ok()??;
        read.fill(index, reply, cx.redis).ok()?;
    }
    read.take_reply()
}

fn look_up(cx: &mut Context, request: &Request, reader: &Reader, key: &Key) -> Result<Option<Reply>> {
    if request.wants_fresh {
        return Ok(None);
    }
    let (Request { target: Loaded { id, def }, view, .. }, now) = (request, reader.now);
    let need = view.need(def, reader.protocol);
    match cx.cache.find(*id, key, reader.tolerance, now, |key| cx.redis.read(def, key, need, now)) {
        Found::Unknown => Ok(None),
        Found::Absent => Ok(Some(view.of(def, key, None))),
        Found::Row { entry, stamp, own_key } => {
            if let Some(own_key) = &own_key {
                reader.access.check(own_key, Permission::Read)?;
            }
            let row = match entry {
                Entry::Ready(reply) => return Ok(Some(reply)),
                Entry::Row(row) => Rc::new((own_key.unwrap_or_else(|| key.clone()), row)),
            };
            let reply = view.of(def, key, Some(row.clone()));
            if let Need::Reply(form) = need {
                cx.redis.offer_reply(&row.0, form, stamp, row.1.size(), &reply);
            }
            Ok(Some(reply))
        }
    }
}

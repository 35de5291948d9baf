//! One table's writes that have not been sent yet, and which of them go next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::batch::{CommitWrites, Manner, Request};
use crate::base::{HashMap, Tick};
use crate::schema::{Action, Key, TableName};
use crate::services::Context;

const MOST_TOGETHER: usize = 128;
/// How often a locked write is tried again while others have all the connections for waiting.
const RETRY_PACE: Duration = Duration::from_millis(20);

pub struct Queued {
    pub request: Request,
    pub manner: Manner,
    /// When it began to wait for a connection.
    pub since: Tick,
}

#[derive(Default)]
pub struct Line {
    /// The writes that will not wait for a lock.
    ready: VecDeque<Queued>,
    /// Those that will.
    locked: VecDeque<Queued>,
    /// The rows with a write in those two or in MySQL. Their further writes wait here, and not on MySQL's lock.
    rows: HashMap<Key, VecDeque<Queued>>,
    len: usize,
    running: usize,
    waiting: usize,
}

impl Queued {
    fn goes_with(&self, other: &Self) -> bool {
        let kind = |own: &Self| std::mem::discriminant(&own.request.write.action);
        self.manner == Manner::Sharing
            && other.manner == Manner::Sharing
            && Arc::ptr_eq(&self.request.def, &other.request.def)
            && kind(self) == kind(other)
    }
}

impl Line {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_idle(&self) -> bool {
        self.len == 0 && self.running == 0 && self.waiting == 0
    }

    pub fn expects_more(&self) -> bool {
        self.running > 0 && !self.ready.is_empty()
    }

    pub fn push(&mut self, queued: Queued) {
        self.len += 1;
        if let Some(key) = &queued.request.key {
            if let Some(behind) = self.rows.get_mut(key) {
                return behind.push_back(queued);
            }
            self.rows.insert(key.clone(), VecDeque::new());
        }
        self.list_for(queued.manner).push_back(queued);
    }

    /// Takes back a write that has had no effect. It still has its row.
    pub fn push_again(&mut self, queued: Queued) {
        self.len += 1;
        match queued.manner {
            Manner::Waiting => self.locked.push_back(queued),
            _ => self.ready.push_front(queued),
        }
    }

    fn list_for(&mut self, manner: Manner) -> &mut VecDeque<Queued> {
        if manner == Manner::Waiting { &mut self.locked } else { &mut self.ready }
    }

    /// A write has ended, so the next one to its row may go.
    pub fn release(&mut self, request: &Request) {
        let Some(key) = &request.key else { return };
        match self.rows.get_mut(key).and_then(VecDeque::pop_front) {
            Some(next) => self.list_for(next.manner).push_back(next),
            None => _ = self.rows.remove(key),
        }
    }

    pub fn end_job(&mut self, manner: Manner) {
        *if manner == Manner::Waiting { &mut self.waiting } else { &mut self.running } -= 1;
    }

    /// Sends one job, if it may. Returns whether it did.
    pub fn start(&mut self, cx: &mut Context, table: &TableName) -> bool {
        let may_send = |cx: &Context, manner| cx.may_send(CommitWrites::subject_for(table, manner));
        if !self.locked.is_empty() {
            if self.waiting < cx.rules().most_queries_at_once() / 2 + 1
                && may_send(cx, Manner::Waiting)
                && self.send(cx, Manner::Waiting)
            {
                return true;
            }
            self.retry_locked(cx);
        }
        let Some(oldest) = self.ready.front() else { return false };
        let most = cx.rules().queries_at_once(cx.clock.since(oldest.since), oldest.manner == Manner::Alone);
        self.running < most && may_send(cx, Manner::Sharing) && self.send(cx, Manner::Sharing)
    }

    /// A row that was locked for a moment must not wait behind those that stay locked.
    fn retry_locked(&mut self, cx: &mut Context) {
        let now = cx.now();
        let is_due = |own: &mut Queued| own.request.def.is_transactional() && now.since(own.since) >= RETRY_PACE;
        // One at a time, so that new writes find few of these ahead of them.
        if self.ready.iter().take(MOST_TOGETHER).all(|own| own.manner == Manner::Sharing)
            && let Some(queued) = self.locked.pop_front_if(is_due)
        {
            self.ready.push_back(Queued { manner: Manner::Alone, since: now, ..queued });
        }
    }

    /// Sends the oldest writes that can share a transaction, from the list for that manner.
    fn send(&mut self, cx: &mut Context, list: Manner) -> bool {
        let (mut taken, mut index, mut deadline, now) = (Vec::<Queued>::new(), 0, Tick::NEVER, cx.now());
        while taken.len() < MOST_TOGETHER && index < self.list_for(list).len().min(8 * MOST_TOGETHER) {
            let next = &mut self.list_for(list)[index];
            if cx.calls.get_mut(next.request.call).is_some_and(|call| call.has_client_gone()) {
                cx.calls.take(next.request.call);
            }
            let Some(call) = cx.calls.get_mut(next.request.call).filter(|call| call.deadline() > now) else {
                if let Some(late) = self.list_for(list).remove(index) {
                    self.len -= 1;
                    self.release(&late.request);
                }
                continue;
            };
            if taken.first().is_none_or(|first| first.goes_with(next)) {
                call.set_writing(true);
                (next.request.caller, deadline) = (call.presence(), deadline.min(call.deadline()));
                taken.extend(self.list_for(list).remove(index));
            } else if taken[0].manner == Manner::Sharing {
                index += 1;
            } else {
                break;
            }
        }
        let Some(manner) = taken.first().map(|first| first.manner) else { return false };
        let mut requests: Vec<Request> = taken.into_iter().map(|own| own.request).collect();
        // MySQL may have to wait for a gap. In key order, that cannot deadlock a transaction that keeps to it too.
        if matches!(requests[0].write.action, Action::Insert(_)) {
            requests.sort_by(|a, b| a.write.key_order().cmp(&b.write.key_order()));
        }
        self.len -= requests.len();
        *if manner == Manner::Waiting { &mut self.waiting } else { &mut self.running } += 1;
        cx.submit(CommitWrites::new(requests, manner, deadline));
        true
    }
}

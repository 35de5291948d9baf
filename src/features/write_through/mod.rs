//! Write-through: sends waiting writes to MySQL, and answers once the cache shows them.

mod batch;
mod line;

use std::collections::VecDeque;
use std::time::Duration;

pub use self::batch::{CommitWrites, Manner, Request, Verdict};
use self::line::{Line, Queued};
use crate::base::error::{Code, Error, Result};
use crate::base::{HashMap, Presence, Tick};
use crate::cache::{Announcer, Coverage, Reason};
use crate::ports::{CallId, Finished, Reply};
use crate::schema::{Action, Mark, TableName};
use crate::services::writes::{self, WriteRequest};
use crate::services::{Call, Context, Event, Feature, NoReply, Urgency, tables};

/// For each table.
const MOST_QUEUED: usize = 20_000;
/// A larger write shares its transaction with no other.
const LARGEST_SHARED: usize = 16 << 10;
/// How long a reply waits for the binlog before all dependent results are dropped instead.
const SETTLING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct WriteThrough {
    lines: HashMap<TableName, Line>,
    unsettled: VecDeque<Unsettled>,
}

/// Committed writes whose replies wait for the binlog to evict the results that depend on them.
struct Unsettled {
    table: TableName,
    probe: u64,
    until: Tick,
    replies: Vec<(CallId, Reply)>,
}

impl WriteThrough {
    pub fn accept(&mut self, cx: &Context, call: &Call, request: WriteRequest) -> NoReply {
        let WriteRequest { table, key, write, bytes } = request;
        let line = self.line(&table.def.name);
        if line.len() >= MOST_QUEUED {
            return Code::Overloaded.because(format!("{MOST_QUEUED} writes are already waiting for MySQL")).into();
        }
        let manner = if !table.def.is_transactional() {
            // A try that fails cannot be taken back.
            Manner::Waiting
        } else if write.action == Action::Delete || bytes > LARGEST_SHARED {
            Manner::Alone
        } else {
            Manner::Sharing
        };
        let request = Request { def: table.def, key, write, call: call.id, caller: Presence::default() };
        line.push(Queued { request, manner, since: cx.now() });
        NoReply::Parked
    }

    fn line(&mut self, table: &TableName) -> &mut Line {
        if !self.lines.contains_key(table) {
            self.lines.insert(table.clone(), Line::default());
        }
        self.lines.get_mut(table).expect("it has just been added")
    }

    /// Whether the waiting writes should give those that arrive in the same turn of the event loop time to join them.
    pub fn expects_more(&self) -> bool {
        self.lines.values().any(Line::expects_more)
    }

    fn answer(&mut self, cx: &mut Context, requests: Vec<Request>, verdicts: Vec<Verdict>) {
        let table = requests[0].def.name.clone();
        let has_new_keys = requests.iter().any(|request| request.write.may_create());
        let (mut replies, mut keys) = (Vec::new(), Vec::new());
        for (request, verdict) in requests.into_iter().zip(verdicts) {
            if !matches!(verdict, Verdict::Deferred | Verdict::Locked) {
                self.line(&table).release(&request);
            }
            match verdict {
                Verdict::Written(own, value) => {
                    replies
                        .push((request.call, writes::reply_to(&request.def, &request.write, &own, value.as_deref())));
                    keys.push(own);
                }
                // The cache may not have heard yet that the row is gone.
                Verdict::NoRow => {
                    replies.push((request.call, writes::reply_without_row(&request.write)));
                    keys.extend(request.key);
                }
                Verdict::Refused(error) => cx.calls.finish(request.call, Reply::Error(error)),
                Verdict::Deferred => self.line(&table).push_again(again(cx, request, Manner::Alone)),
                Verdict::Locked => self.line(&table).push_again(again(cx, request, Manner::Waiting)),
                Verdict::Respelled(own) => {
                    let Some(call) = cx.calls.get_mut(request.call) else { continue };
                    let mut needed = writes::permissions_for(&request.write).iter();
                    match needed.try_for_each(|&permission| call.access().check(&own, permission)) {
                        Ok(()) => {
                            let manner = if request.def.is_transactional() { Manner::Alone } else { Manner::Waiting };
                            self.line(&table).push(again(cx, Request { key: Some(own), ..request }, manner));
                        }
                        Err(error) => cx.calls.finish(request.call, Reply::Error(error)),
                    }
                }
            }
        }
        writes::evict_written(cx, &table, &keys, has_new_keys);
        let has_dependents = !keys.is_empty() && cx.cache.dependents(&table).any(|(_, own)| *own == Coverage::Binlog);
        cx.emit(Event::RowsChanged { keys, queue_writer: None });
        match has_dependents.then(|| cx.feed.request_probe()).flatten() {
            Some(probe) => {
                self.unsettled.push_back(Unsettled { table, probe, until: cx.now().after(SETTLING), replies })
            }
            None => replies.into_iter().for_each(|(call, reply)| cx.calls.finish(call, reply)),
        }
    }

    /// Answers the writes that the feed has passed with probe `answered`, and those that have waited long enough.
    fn settle(&mut self, cx: &mut Context, answered: u64) {
        while let Some(own) = self.unsettled.pop_front_if(|own| own.probe <= answered || own.until <= cx.now()) {
            if own.probe > answered {
                cx.cache.drop_dependents(&own.table, Reason::Write, |_| true);
            }
            own.replies.into_iter().for_each(|(call, reply)| cx.calls.finish(call, reply));
        }
    }
}

/// For a write that has had no effect, and is to be sent again.
fn again(cx: &mut Context, request: Request, manner: Manner) -> Queued {
    if let Some(call) = cx.calls.get_mut(request.call) {
        call.set_writing(false);
    }
    Queued { request, manner, since: cx.now() }
}

/// The commit may have happened, or may yet.
fn give_up(cx: &mut Context, requests: &[Request], error: &Error) {
    let table = &requests[0].def.name;
    let code = if error.code == Code::MysqlTimeout || !error.is_transient() { error.code } else { Code::MysqlDown };
    for request in requests {
        match (tables::id_of(cx, table), &request.key) {
            (Some(id), Some(key)) => cx.cache.invalidate(cx.redis, id, key, Announcer::Client),
            (Some(id), None) => cx.cache.drop_table(id, Mark::default(), Reason::Write),
            (None, _) => {}
        }
        cx.calls.finish(request.call, Reply::Error(code.because(&error.message).of_unknown_outcome()));
    }
    cx.cache.drop_dependents(table, Reason::Write, |_| true);
    cx.emit(Event::AllRowsInDoubt);
}

impl Feature for WriteThrough {
    fn hear(&mut self, cx: &mut Context, event: &Event) {
        match event {
            Event::FeedCurrent { request, .. } => self.settle(cx, *request),
            Event::Stopping => self.settle(cx, u64::MAX),
            _ => {}
        }
    }

    fn catch_up(&mut self, cx: &mut Context) {
        self.settle(cx, 0);
    }

    fn start_job(&mut self, cx: &mut Context, urgency: Urgency) -> bool {
        urgency == Urgency::Write && self.lines.iter_mut().any(|(table, line)| line.start(cx, table))
    }

    fn tick(&mut self, _: &mut Context) {
        self.lines.retain(|_, line| !line.is_idle());
    }

    fn finish_job(&mut self, cx: &mut Context, finished: &mut Finished) {
        let Some((job, verdicts)): Option<(CommitWrites, Result<_>)> = finished.take() else { return };
        let line = self.line(&job.requests[0].def.name);
        line.end_job(job.manner);
        let verdicts = match verdicts {
            Ok(verdicts) => verdicts,
            Err(error) if job.is_in_doubt() => {
                job.requests.iter().for_each(|request| line.release(request));
                return give_up(cx, &job.requests, &error);
            }
            Err(_) if job.requests.len() > 1 => job.requests.iter().map(|_| Verdict::Deferred).collect(),
            Err(error) => {
                vec![Verdict::Refused(Error { message: format!("{}; nothing was written", error.message), ..error })]
            }
        };
        self.answer(cx, job.requests, verdicts);
    }
}

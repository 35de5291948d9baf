//! Runs a command, and keeps the calls that have to wait.
//!
//! A handler changes nothing until it can finish. So a call whose table turns out to have changed is simply run again
//! from its arguments, under a new id that leaves its old tickets void.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;

use super::Engine;
use super::reads::Read;
use super::writes::Through;
use crate::cache::Tick;
use crate::error::{Code, Error};
use crate::host::{Blocked, Client, Permission, Routing, User, Waker};
use crate::model::{Key, Row, TableId, TableName};
use crate::reply::Reply;
use crate::source::Session;

/// Beyond this many waiting calls, a miss inside MULTI or a script starts no fill.
const MOST_UNATTENDED: usize = 20_000;
/// SYNC, DRAIN, HOOKS and RELOAD may take this many times `timeout-ms`.
const PATIENCE: u32 = 10;
const WOULD_BLOCK: &str = "this call has to wait for MySQL, which it cannot do inside MULTI or a script; \
    a missing row is being fetched, so a retry will find it";

pub type Handler = fn(&mut Engine, &Call) -> Result<Reply, Halt>;

/// Work for a worker, and what to make of its result: a reply, or `None` to run the call again.
pub struct Job {
    pub read: Box<dyn FnMut(&mut Session) -> JobResult + Send>,
    pub done: Box<JobEnd>,
}

type JobResult = Result<String, Error>;
type JobEnd = dyn FnOnce(&mut Engine, JobResult) -> Option<Reply> + Send;

pub struct Call<'a> {
    /// Starts with the command's name.
    pub arguments: &'a [&'a [u8]],
    /// `None` when the call is run again after a wait.
    pub client: Option<&'a Client>,
    pub(super) user: &'a User,
    pub(super) arrived: Tick,
    /// The row that a write was waiting for.
    pub(super) fetched: Option<&'a Fetched>,
    routing: Routing,
    may_block: bool,
}

pub(super) type Fetched = (TableId, Option<Rc<(Key, Row)>>);

impl Call<'_> {
    pub fn may_block(&self) -> bool {
        self.may_block
    }

    /// The argument that a cluster took for the call's key.
    pub fn routed_by(&self) -> Option<&[u8]> {
        self.arguments.get(self.routing.position()?).copied()
    }

    pub fn without_first_argument(&self) -> Self {
        Self { arguments: &self.arguments[1..], ..*self }
    }

    pub fn without_blocking(&self) -> Self {
        Self { may_block: false, ..*self }
    }

    pub fn authorize(&self, key: &[u8], permission: Permission) -> Result<(), Error> {
        self.user.check(key, permission, self.client)
    }
}

/// Why a handler has no reply yet, or will have none.
pub enum Halt {
    Fail(Error),
    Load(TableName),
    Read(Box<Read>),
    /// Waits for the feed to answer this probe request.
    Sync(u64),
    /// Runs again after the next probe of the hooks.
    HookProbe,
    /// Runs again at the next tick.
    Later,
    Job(Job),
    Write(Box<Through>),
    /// Runs again when a batch of queued writes has been applied, or their rows have been read anew.
    QueueTurn,
    /// Runs again when a batch has been applied, with more patience.
    Drain,
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Fail(error)
    }
}

pub(super) struct Waiting {
    /// `None` for a caller that could not wait, and whose miss is fetched all the same.
    blocked: Option<Blocked>,
    handler: Handler,
    arguments: Vec<Box<[u8]>>,
    pub user: User,
    arrived: Tick,
    pub deadline: Tick,
    pub read: Option<Box<Read>>,
    routing: Routing,
    pub fetched: Option<Fetched>,
    /// Its write has been sent to MySQL, so it must never be run again.
    pub is_writing: bool,
    /// It has been run again after a failure.
    pub has_failed: bool,
}

impl Waiting {
    fn answer(self, reply: Reply) {
        if let Some(blocked) = self.blocked {
            blocked.answer(reply);
        }
    }
}

#[derive(Default)]
pub(super) struct Calls {
    waiting: HashMap<u64, Waiting>,
    last_id: u64,
    to_retry: Vec<u64>,
    postponed: Vec<u64>,
    jobs: VecDeque<(u64, Job)>,
    /// Each waiting SYNC's probe request and call, in the order of the requests.
    syncs: VecDeque<(u64, u64)>,
}

impl Calls {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Waiting> {
        self.waiting.get_mut(&id)
    }

    pub fn finish(&mut self, id: u64, reply: Reply) {
        if let Some(call) = self.waiting.remove(&id) {
            call.answer(reply);
        }
    }

    pub fn retry(&mut self, ids: impl IntoIterator<Item = u64>) {
        self.to_retry.extend(ids);
    }

    pub fn has_retries(&self) -> bool {
        !self.to_retry.is_empty()
    }

    pub fn retry_postponed(&mut self) {
        self.to_retry.append(&mut self.postponed);
    }

    pub fn retry_all(&mut self) {
        self.syncs.clear();
        for (_, call) in self.waiting.extract_if(|_, call| call.is_writing) {
            call.answer(Reply::Error(Code::MysqlDown.because("the module has reconnected").of_unknown_outcome()));
        }
        self.to_retry.extend(self.waiting.keys());
    }

    /// Returns whether there were any.
    pub fn finish_syncs(&mut self, answered: u64) -> bool {
        let before = self.syncs.len();
        while let Some((_, id)) = self.syncs.pop_front_if(|(request, _)| *request <= answered) {
            self.finish(id, Reply::Ok);
        }
        self.syncs.len() < before
    }

    pub fn retry_syncs(&mut self) {
        self.to_retry.extend(self.syncs.drain(..).map(|(_, id)| id));
    }

    /// Gives every waiting client an error.
    pub fn abandon(&mut self) {
        self.waiting.clear();
    }
}

impl Engine {
    /// Returns the reply, unless the client now waits for it.
    pub fn run(&mut self, client: &Client, arguments: &[&[u8]], routing: Routing, handler: Handler) -> Option<Reply> {
        self.start();
        let id = arguments.get(2).filter(|_| routing == Routing::FirstId && client.server().is_cluster());
        if let Some(Err(redirect)) = id.map(|id| self.check_route(id)) {
            return Some(Reply::Error(redirect));
        }
        let (user, arrived) = (client.user(), self.cache.now());
        let halt = match handler(
            self,
            &Call {
                arguments,
                client: Some(client),
                user: &user,
                arrived,
                fetched: None,
                routing,
                may_block: client.may_block(),
            },
        ) {
            Ok(reply) => {
                self.schedule_reloads();
                return Some(reply);
            }
            Err(Halt::Fail(error)) => return Some(Reply::Error(error)),
            Err(halt) => halt,
        };
        let deadline = arrived.after(self.settings.rules.timeout);
        let blocked = client.may_block().then(|| client.block());
        if blocked.is_some() || self.calls.len() < MOST_UNATTENDED {
            let arguments = arguments.iter().map(|&argument| argument.into()).collect();
            let (read, fetched, is_writing, has_failed) = Default::default();
            self.park(
                Waiting {
                    blocked,
                    handler,
                    arguments,
                    user,
                    arrived,
                    deadline,
                    read,
                    routing,
                    fetched,
                    is_writing,
                    has_failed,
                },
                halt,
            );
            if self.writes.expects_more() {
                Waker::wake();
            } else if !self.cache.expects_more_misses() {
                self.dispatch();
            } else if self.cache.has_free_lane() {
                Waker::wake();
            }
        }
        (!client.may_block()).then(|| Reply::Error(Code::WouldBlock.because(WOULD_BLOCK)))
    }

    fn park(&mut self, mut call: Waiting, halt: Halt) {
        self.calls.last_id += 1;
        let id = self.calls.last_id;
        if matches!(halt, Halt::Sync(_) | Halt::HookProbe | Halt::Later | Halt::Job(_) | Halt::Drain) {
            if call.blocked.is_none() {
                return;
            }
            call.deadline = call.arrived.after(self.settings.rules.timeout * PATIENCE);
        }
        match halt {
            Halt::Fail(error) => return call.answer(Reply::Error(error)),
            Halt::Load(name) => self.loads.want(name, id, call.deadline),
            Halt::Sync(request) => self.calls.syncs.push_back((request, id)),
            Halt::Later => self.calls.postponed.push(id),
            Halt::HookProbe => self.hooks.await_probe([id]),
            Halt::Job(job) => self.calls.jobs.push_back((id, job)),
            Halt::Write(through) => self.writes.push(*through, id),
            Halt::QueueTurn => self.behind.await_turn(id),
            Halt::Drain => self.behind.await_drain(id),
            Halt::Read(read) => {
                self.want_rows(&read, id, call.deadline);
                call.read = Some(read);
            }
        }
        self.calls.waiting.insert(id, call);
    }

    pub(super) fn start_job(&mut self) -> bool {
        let Some((id, job)) = self.calls.jobs.pop_front() else { return false };
        if self.calls.waiting.contains_key(&id) {
            self.submit(job.read, move |engine, outcome| {
                // A caller who has been told of a timeout must not find the work done after all.
                match engine.calls.waiting.contains_key(&id).then(|| (job.done)(engine, outcome)).flatten() {
                    Some(reply) => engine.calls.finish(id, reply),
                    None => engine.calls.retry([id]),
                }
            });
        }
        true
    }

    pub(super) fn retry_calls(&mut self) {
        self.calls.retry(self.cache.take_orphans().iter().map(|ticket| ticket.call));
        for id in std::mem::take(&mut self.calls.to_retry) {
            let Some(mut call) = self.calls.waiting.remove(&id) else { continue };
            call.read = None;
            let arguments: Vec<&[u8]> = call.arguments.iter().map(|argument| &**argument).collect();
            match (call.handler)(
                self,
                &Call {
                    arguments: &arguments,
                    client: None,
                    user: &call.user,
                    arrived: call.arrived,
                    fetched: call.fetched.as_ref(),
                    routing: call.routing,
                    may_block: true,
                },
            ) {
                Ok(reply) => call.answer(reply),
                Err(halt) => self.park(call, halt),
            }
        }
    }

    pub(super) fn expire_calls(&mut self) {
        let now = self.cache.now();
        // Waiting the full time makes sense for a feed that is behind, not for one that cannot connect.
        while let Some(&(_, id)) = self.calls.syncs.front() {
            let is_late = |call: &Waiting| now.since(call.arrived) > self.settings.rules.timeout;
            match (self.calls.waiting.get(&id).map(is_late), &self.health.feed_error) {
                (Some(true), Some(error)) => self.calls.finish(id, Reply::Error(error.clone())),
                (Some(_), _) => break,
                (None, _) => drop(self.calls.syncs.pop_front()),
            }
        }
        let late = self.calls.waiting.iter().filter(|(_, call)| call.deadline <= now);
        let late = late.map(|(&id, call)| {
            let waited = call.deadline.since(call.arrived).as_millis();
            let error = Code::MysqlTimeout.because(format!("MySQL gave no answer within {waited} ms"));
            (id, if call.is_writing { error.of_unknown_outcome() } else { error })
        });
        late.collect::<Vec<_>>().into_iter().for_each(|(id, error)| self.fail_call(id, error));
    }
}

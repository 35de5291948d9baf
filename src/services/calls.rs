//! The calls that wait: parking them, running them again, and ending them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::call::{Delivery, FetchedRow};
use super::reads::{self, Read};
use super::scheduler::Gathering;
use super::{Call, Context, NoReply, Outcome, misses};
use crate::base::error::{Code, Error};
use crate::base::{HashMap, HashSet, Presence, Tick, Words};
use crate::ports::{Access, CallId, Command, Finished, Reply, Waiter};
use crate::schema::TableId;

/// SYNC, DRAIN and the administrative commands may take this many times `timeout-ms`.
const PATIENCE: u32 = 10;

pub struct Waiting {
    waiter: Box<dyn Waiter>,
    command: &'static Command,
    arguments: Words,
    arrived: Tick,
    /// When it last began to wait.
    parked: Tick,
    deadline: Tick,
    read: Option<Box<Read>>,
    delivery: Option<Delivery>,
    /// See `Call::gathering`.
    gathering: Option<Rc<Gathering>>,
    /// Its write has been sent to MySQL, so it must never be run again.
    is_writing: bool,
    has_had_second_try: bool,
}

/// What a call that waits keeps of its first run.
pub struct Arrival<'a> {
    pub arguments: &'a [&'a [u8]],
    pub arrived: Tick,
    pub gathering: Option<&'a Rc<Gathering>>,
}

impl Waiting {
    pub fn new(waiter: Box<dyn Waiter>, command: &'static Command, call: Arrival, timeout: Duration) -> Self {
        let Arrival { arguments, arrived, gathering } = call;
        Self {
            waiter,
            command,
            arguments: Words::new(arguments),
            arrived,
            parked: arrived,
            deadline: arrived.after(timeout),
            gathering: gathering.cloned(),
            read: None,
            delivery: None,
            is_writing: false,
            has_had_second_try: false,
        }
    }

    pub fn command(&self) -> &'static Command {
        self.command
    }

    pub fn arrived(&self) -> Tick {
        self.arrived
    }

    pub fn deadline(&self) -> Tick {
        self.deadline
    }

    pub fn access(&self) -> &dyn Access {
        &*self.waiter
    }

    /// For a write, lets a worker find out that the client has gone.
    pub fn presence(&self) -> Presence {
        self.waiter.presence().cloned().unwrap_or_default()
    }

    pub fn has_client_gone(&self) -> bool {
        self.waiter.presence().is_some_and(Presence::has_ended)
    }

    pub fn set_writing(&mut self, is_writing: bool) {
        self.is_writing = is_writing;
    }

    /// Some outcomes earn a call one retry. Returns whether it still had that.
    pub fn take_second_try(&mut self) -> bool {
        !std::mem::replace(&mut self.has_had_second_try, true)
    }

    /// The rows that it waits for, and what it may see.
    pub(super) fn read(&mut self) -> Option<(&mut Read, &dyn Access)> {
        Some((self.read.as_deref_mut()?, &*self.waiter))
    }

    /// Hands the call to `handler` as it is run again under a new id. The ACL may have changed meanwhile.
    pub fn run_again(
        &mut self,
        id: CallId,
        db: i32,
        is_cluster: bool,
        handler: impl FnOnce(&Call) -> Outcome,
    ) -> Outcome {
        let arguments: Vec<&[u8]> = self.arguments.iter().collect();
        self.read = None;
        self.waiter.admit(self.command, &arguments, db)?;
        handler(&Call {
            id,
            arguments: &arguments,
            client: None,
            arrived: self.arrived,
            routed_by: self.command.routed_by(&arguments).filter(|_| is_cluster),
            may_block: true,
            access: &*self.waiter,
            gathering: self.gathering.as_ref(),
            delivery: self.delivery.take().as_ref(),
        })
    }
}

#[derive(Default)]
pub struct Calls {
    waiting: HashMap<CallId, Waiting>,
    last_id: CallId,
    to_retry: Vec<CallId>,
    awaiting_tick: Vec<CallId>,
    errors: BTreeMap<Code, u64>,
}

impl Calls {
    pub fn next_id(&mut self) -> CallId {
        self.last_id += 1;
        self.last_id
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The tables and queries for whose rows some call waits.
    pub fn awaited(&self) -> HashSet<TableId> {
        self.waiting.values().filter_map(|call| Some(call.read.as_ref()?.request().target.id)).collect()
    }

    /// How many calls have failed with this code.
    pub fn errors(&self, code: Code) -> u64 {
        self.errors.get(&code).copied().unwrap_or(0)
    }

    pub fn count_error(&mut self, error: &Error) {
        *self.errors.entry(error.code).or_default() += 1;
    }

    pub fn get_mut(&mut self, id: CallId) -> Option<&mut Waiting> {
        self.waiting.get_mut(&id)
    }

    pub fn take(&mut self, id: CallId) -> Option<Waiting> {
        self.waiting.remove(&id)
    }

    pub fn answer(&mut self, call: Waiting, reply: Reply) {
        if let (Reply::Error(error), true) = (&reply, call.waiter.is_blocked()) {
            self.count_error(error);
        }
        call.waiter.answer(reply);
    }

    /// Answers a call, if it is still waiting.
    pub fn finish(&mut self, id: CallId, reply: Reply) {
        if let Some(call) = self.take(id) {
            self.answer(call, reply);
        }
    }

    /// Gives a call that is making progress its full patience again.
    pub fn extend_patience(&mut self, id: CallId, now: Tick, timeout: Duration) {
        if let Some(call) = self.waiting.get_mut(&id) {
            call.deadline = now.after(timeout * PATIENCE);
        }
    }

    pub fn retry(&mut self, ids: impl IntoIterator<Item = CallId>) {
        self.to_retry.extend(ids);
    }

    pub fn retry_with_job(&mut self, id: CallId, finished: Finished) {
        if let Some(call) = self.waiting.get_mut(&id) {
            call.delivery = Some(Delivery::Job(finished));
            self.to_retry.push(id);
        }
    }

    pub(super) fn retry_with_row(&mut self, id: CallId, fetched: impl FnOnce(Tick) -> FetchedRow) {
        if let Some(call) = self.waiting.get_mut(&id) {
            call.delivery = Some(Delivery::Row(fetched(call.parked)));
            self.to_retry.push(id);
        }
    }

    /// Retries those that gave `NoReply::NextTick`.
    pub fn retry_after_tick(&mut self) {
        self.to_retry.append(&mut self.awaiting_tick);
    }

    pub fn has_retries(&self) -> bool {
        !self.to_retry.is_empty()
    }

    pub fn take_retries(&mut self) -> Vec<CallId> {
        std::mem::take(&mut self.to_retry)
    }

    /// Whatever the calls were waiting for has gone with the source.
    pub fn start_over(&mut self) {
        for (_, call) in self.waiting.extract_if(|_, call| call.is_writing).collect::<Vec<_>>() {
            self.answer(call, Reply::Error(Code::MysqlDown.because("the module has reconnected").of_unknown_outcome()));
        }
        for (&id, call) in &mut self.waiting {
            (call.read, call.delivery) = (None, None);
            self.to_retry.push(id);
        }
    }

    /// Gives every waiting client an error.
    pub fn abandon(&mut self) {
        self.waiting.clear();
    }
}

/// Has a call wait for `reason`, under the id with which it has just run.
pub fn park(cx: &mut Context, id: CallId, mut call: Waiting, reason: NoReply) {
    if matches!(reason, NoReply::Job(_) | NoReply::NextTick | NoReply::ParkedPatiently) {
        if !call.waiter.is_blocked() {
            return;
        }
        call.deadline = call.arrived.after(cx.rules().timeout * PATIENCE);
    }
    call.parked = cx.now();
    match reason {
        NoReply::Error(error) => return cx.calls.answer(call, Reply::Error(error)),
        NoReply::Parts(parts) => return parts.answer(call.waiter),
        NoReply::Load(name) => cx.tables.load(name, Some(id), call.deadline),
        NoReply::Rows(read) => {
            misses::want(cx.cache, &read, id, call.deadline);
            call.read = Some(read);
        }
        NoReply::Job(task) => cx.scheduler.queue(task.for_call(id)),
        NoReply::NextTick => cx.calls.awaiting_tick.push(id),
        NoReply::Again => cx.calls.retry([id]),
        NoReply::Parked | NoReply::ParkedPatiently => {}
    }
    cx.calls.waiting.insert(id, call);
}

/// Ends a call with `error`, unless `stale-if-error-ms` lets the cache stand in for MySQL.
pub fn fail(cx: &mut Context, id: CallId, error: Error) {
    let Some(mut call) = cx.calls.take(id) else { return };
    let may_be_stale = error.is_outage() && !cx.rules().stale_if_error.is_zero();
    let stale = call.read().filter(|_| may_be_stale).and_then(|(read, access)| reads::stale_reply(cx, read, access));
    cx.calls.answer(call, stale.unwrap_or(Reply::Error(error)));
}

/// Ends the calls whose time is up.
pub fn expire(cx: &mut Context) {
    let now = cx.now();
    let late = cx.calls.waiting.iter().filter(|(_, call)| call.deadline <= now).map(|(&id, call)| {
        let waited = call.deadline.since(call.arrived).as_millis();
        let error = Code::MysqlTimeout.because(format!("MySQL gave no answer within {waited} ms"));
        (id, if call.is_writing { error.of_unknown_outcome() } else { error })
    });
    for (id, error) in late.collect::<Vec<_>>() {
        fail(cx, id, error);
    }
}

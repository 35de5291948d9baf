//! Runs a command's handler: when the call arrives, and again after each wait.

use std::rc::Rc;

use super::{Registered, Turn, pump};
use crate::base::HashMap;
use crate::base::error::{Code, Error, Result};
use crate::ports::{Access, CallId, Client, Command, Reply, Routing, Waiter};
use crate::services::calls::{self, Arrival, Waiting};
use crate::services::parts::{Part, Parts};
use crate::services::{Call, Context, NoReply, Outcome, misses, topology};

/// Beyond this many waiting calls, a miss inside MULTI or a script starts no fill.
const MOST_UNATTENDED: usize = 20_000;
const WOULD_BLOCK: &str = "this call has to wait for MySQL, which it cannot do inside MULTI or a script; \
    a missing row is being fetched, so a retry will find it";

/// Returns the reply, unless the client now waits for it.
pub fn run(
    turn: &mut Turn,
    client: &mut dyn Client,
    registered: &'static Registered,
    arguments: &[&[u8]],
) -> Option<Reply> {
    let (command, id, arrived) = (&registered.0, turn.cx.calls.next_id(), turn.cx.now());
    let admitted = client.admit(command, arguments, turn.cx.settings.place.db);
    let routed_by = command.routed_by(arguments).filter(|_| turn.cx.redis.is_cluster());
    let call = Call::new(id, client, arguments, routed_by, arrived);
    let may_block = call.may_block;
    let outcome = admitted.map_err(NoReply::Error).and_then(|()| route_and_handle(turn, registered, &call));
    turn.deliver_events();
    let cx = &mut turn.cx;
    let error = match outcome {
        Ok(reply) => {
            misses::schedule_reloads(cx);
            return Some(reply);
        }
        Err(NoReply::Parts(parts)) => {
            parts.answer(client.park(command));
            pump::dispatch_soon(turn);
            return None;
        }
        Err(NoReply::Error(error)) => error,
        Err(reason) => {
            let arrival = Arrival { arguments, arrived, gathering: None };
            let refusal = wait(cx, (id, command, arrival), may_block, reason, || client.park(command));
            pump::dispatch_soon(turn);
            refusal?
        }
    };
    turn.cx.calls.count_error(&error);
    Some(Reply::Error(error))
}

/// Has a call wait for `reason`. Returns the error for its client, if that cannot wait with it.
fn wait(
    cx: &mut Context,
    (id, command, arrival): (CallId, &'static Command, Arrival),
    may_block: bool,
    reason: NoReply,
    park: impl FnOnce() -> Box<dyn Waiter>,
) -> Option<Error> {
    // Redis runs no timer and releases no client until it has loaded.
    if cx.redis.is_loading() {
        return Some(Code::Loading.because("Redis is loading the dataset in memory"));
    }
    if may_block || cx.calls.len() < MOST_UNATTENDED {
        calls::park(cx, id, Waiting::new(park(), command, arrival, cx.rules().timeout), reason);
    }
    (!may_block).then(|| Code::WouldBlock.because(WOULD_BLOCK))
}

/// Runs the reads of a BATCH as if each had been sent alone. Each comes with its arguments, without the command's name.
pub fn run_reads<'a>(
    turn: &mut Turn,
    batch: &Call,
    reads: impl Iterator<Item = Result<(&'static Registered, &'a [&'a [u8]])>>,
) -> Outcome {
    let (parts, gathering) = (Parts::default(), turn.cx.scheduler.bytes().gathering());
    let (db, is_cluster) = (turn.cx.settings.place.db, turn.cx.redis.is_cluster());
    // An ACL rule can name a command and its first argument, and nothing after that.
    let mut admitted: HashMap<_, Result<Rc<dyn Access>>> = HashMap::default();
    let (mut arguments, mut has_misses) = (Vec::new(), false);
    let mut run_read = |turn: &mut Turn, ((command, handler), words): (&'static Registered, &'a [&'a [u8]])| {
        arguments.clear();
        arguments.extend([command.name.as_bytes()].iter().chain(words));
        let admit = || batch.access().admitted_to(command, &arguments, db);
        let access = admitted.entry((command.name, words[0])).or_insert_with(admit).clone()?;
        let id = turn.cx.calls.next_id();
        let mut call = batch.part(id, &arguments, &*access, &gathering);
        call.routed_by = command.routed_by(&arguments).filter(|_| is_cluster);
        if let Some((word, client)) = call.routed_by.zip(call.client) {
            topology::route_alone(&mut turn.cx, client, command, word)?;
            turn.deliver_events();
        }
        let outcome = handler(turn, &call);
        turn.deliver_events();
        match outcome {
            Ok(reply) => parts.push(reply),
            Err(NoReply::Error(error)) => return Err(error),
            Err(reason) => {
                has_misses = true;
                let arrival = Arrival { arguments: &arguments, arrived: batch.arrived, gathering: Some(&gathering) };
                let park = || {
                    if batch.may_block { parts.push_waiting(access.clone()) } else { Part::unattended(access.clone()) }
                };
                return wait(&mut turn.cx, (id, command, arrival), batch.may_block, reason, park).map_or(Ok(()), Err);
            }
        }
        Ok(())
    };
    for read in reads {
        if let Err(error) = read.and_then(|read| run_read(turn, read)) {
            turn.cx.calls.count_error(&error);
            parts.push(Reply::Error(error));
        }
    }
    if has_misses && !batch.may_block {
        pump::dispatch_soon(turn);
    }
    parts.take_reply().ok_or(NoReply::Parts(parts))
}

fn route_and_handle(turn: &mut Turn, (command, handler): &Registered, call: &Call) -> Outcome {
    if let (Some(id), Some(client), Routing::Word(_)) = (call.routed_by, call.client, command.routing) {
        topology::route(&mut turn.cx, client, command, id)?;
        turn.deliver_events();
    }
    handler(turn, call)
}

/// Runs the calls again whose wait is over.
pub fn retry(turn: &mut Turn) {
    let orphans = turn.cx.cache.take_orphans();
    turn.cx.calls.retry(orphans.iter().map(|ticket| ticket.call));
    for id in turn.cx.calls.take_retries() {
        run_again(turn, id);
    }
}

fn run_again(turn: &mut Turn, id: CallId) {
    let Some(mut waiting) = turn.cx.calls.take(id).filter(|waiting| !waiting.has_client_gone()) else { return };
    let Some((_, handler)) = turn.commands.iter().find(|(command, _)| std::ptr::eq(command, waiting.command())) else {
        return;
    };
    let (id, db, is_cluster) = (turn.cx.calls.next_id(), turn.cx.settings.place.db, turn.cx.redis.is_cluster());
    match waiting.run_again(id, db, is_cluster, |call| handler(turn, call)) {
        Ok(reply) => turn.cx.calls.answer(waiting, reply),
        Err(reason) => calls::park(&mut turn.cx, id, waiting, reason),
    }
    turn.deliver_events();
}

//! Runs a command's handler: when the call arrives, and again after each wait.

use super::{Registered, Turn, pump};
use crate::base::error::Code;
use crate::ports::{CallId, Client, Reply, Routing};
use crate::services::calls::{self, Waiting};
use crate::services::{Call, NoReply, Outcome, misses, topology};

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
        Err(NoReply::Error(error)) => error,
        // Redis runs no timer and releases no client until it has loaded.
        Err(_) if cx.redis.is_loading() => Code::Loading.because("Redis is loading the dataset in memory"),
        Err(reason) => {
            if may_block || cx.calls.len() < MOST_UNATTENDED {
                let waiting = Waiting::new(client.park(command), command, arguments, arrived, cx.rules().timeout);
                calls::park(cx, id, waiting, reason);
                pump::dispatch_soon(turn);
            }
            if may_block {
                return None;
            }
            Code::WouldBlock.because(WOULD_BLOCK)
        }
    };
    turn.cx.calls.count_error(&error);
    Some(Reply::Error(error))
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

//! The main thread's background work, and the reasons for its order.

use std::time::Duration;

use super::{Turn, calling, source};
use crate::binlog::probe_interval;
use crate::services::misses::{self, FetchBatch};
use crate::services::{BUSY_TICK, Context, Role, TURN, Urgency, calls, feed, health, scheduler, tables, topology};

pub const IDLE_TICK: Duration = Duration::from_millis(100);
const RESULTS_CHECKED_PER_TIDY: usize = 200;

/// The rest of a primary's start. It reads keys, which a command in a cluster can do only in its own slot.
pub fn finish_starting(turn: &mut Turn) {
    let cx = &mut turn.cx;
    let follows = cx.tables.blueprint().is_ok() && source::follows_binlog(cx.settings, cx.catalog);
    let resume = turn.source.manifest_writer.inherit(cx, follows);
    if follows {
        feed::start(cx, resume);
    } else {
        *cx.feed = feed::Feed::none();
    }
}

/// Handles what the background threads have sent, and then starts what can be started.
pub fn pump(turn: &mut Turn) {
    if !turn.cx.redis.delete_altered() {
        turn.cx.cache.request_sweep();
    }
    turn.source.manifest_reader.read_if_due(&mut turn.cx);
    // Before any fill, so that no replica gets an entry ahead of the manifest that describes it.
    turn.source.manifest_writer.save(&mut turn.cx);
    take_news(turn);
    tables::catch_up(&mut turn.cx);
    turn.each(|feature, cx| feature.catch_up(cx));
    // After the news, so that a call sees what it waited for, and before dispatching, so that its misses go out too.
    calling::retry(turn);
    dispatch(turn);
    // After dispatching, so that MySQL is at work meanwhile.
    turn.each(|feature, cx| feature.work(cx));
    misses::schedule_reloads(&mut turn.cx);
    if turn.cx.calls.has_retries() {
        turn.cx.redis.wake();
    }
    // Last, so that it follows the evictions that it vouches for.
    turn.source.manifest_writer.save(&mut turn.cx);
}

/// Takes changes and job results in turn, so that neither can starve the other.
fn take_news(turn: &mut Turn) {
    let began = turn.cx.now();
    loop {
        let had_change = feed::apply_next_change(&mut turn.cx);
        turn.deliver_events();
        if !finish_next_job(turn) && !had_change {
            return;
        }
        if turn.cx.clock.since(began) > TURN {
            return turn.cx.redis.wake();
        }
    }
}

/// Returns whether there was one.
fn finish_next_job(turn: &mut Turn) -> bool {
    let finished = scheduler::next_finished(&mut turn.cx);
    turn.deliver_events();
    let Some(mut finished) = finished else { return false };
    if let Some(call) = finished.call() {
        turn.cx.calls.retry_with_job(call, finished);
    } else if let Some((FetchBatch { batch, allowance, .. }, fetched)) = finished.take() {
        // The next batch goes out first, so that MySQL reads it while this one is stored.
        turn.cx.cache.end_query(&batch, allowance.usage());
        dispatch(turn);
        misses::finish_batch(&mut turn.cx, &turn.node.write_behind, &batch, fetched);
    } else if let Some((job, outcome)) = finished.take() {
        if let Some((table, calls)) = tables::finish_load(&mut turn.cx, job, outcome)
            && !turn.source.hook_trust.hold_first_calls(&turn.cx, table, &calls)
        {
            health::report_coverage(&mut turn.cx, table);
            turn.cx.calls.retry(calls);
        }
    } else {
        turn.each(|feature, cx| feature.finish_job(cx, &mut finished));
    }
    turn.deliver_events();
    true
}

/// Hands out the free connections, in order of urgency.
fn dispatch(turn: &mut Turn) {
    if turn.cx.cache.next_reload().is_some() && turn.cx.redis.takes_writes() {
        turn.cx.cache.queue_reloads();
    }
    while turn.cx.has_free_connection()
        && (start_feature_job(turn, Urgency::Probe)
            || tables::start_load(&mut turn.cx)
            || scheduler::start_call_job(&mut turn.cx)
            || start_feature_job(turn, Urgency::Write)
            || misses::start_batch(&mut turn.cx)
            || start_feature_job(turn, Urgency::Background))
    {}
}

fn start_feature_job(turn: &mut Turn, urgency: Urgency) -> bool {
    let (cx, mut features) = turn.split();
    features.any(|feature| feature.start_job(cx, urgency))
}

/// Sends waiting work now, or after the calls that are arriving in the same turn of the event loop.
pub fn dispatch_soon(turn: &mut Turn) {
    if turn.source.write_through.expects_more() {
        turn.cx.redis.wake();
    } else if !turn.cx.cache.expects_more_misses() {
        dispatch(turn);
    } else if turn.cx.cache.may_send_misses() {
        turn.cx.redis.wake();
    }
}

/// Comes before the pump of a tick.
pub fn begin_tick(cx: &mut Context) {
    calls::expire(cx);
    cx.calls.retry_after_tick();
    cx.cache.queue_backups(cx.calls.awaited().into_iter());
}

/// Comes after it, and gives the time until the next one. `tidies` is set about ten times a second.
pub fn end_tick(turn: &mut Turn, tidies: bool) -> Duration {
    if tidies && turn.cx.role != Role::Unknown {
        tidy(&mut turn.cx);
    }
    turn.each(|feature, cx| feature.tick(cx));
    let (cx, mut features) = turn.split();
    let is_busy = !cx.calls.is_empty() || features.any(|feature| feature.is_busy());
    if is_busy { BUSY_TICK } else { IDLE_TICK.min(probe_interval(cx.rules().max_stale) / 2) }
}

fn tidy(cx: &mut Context) {
    topology::refresh(cx);
    cx.topology.forget_readers();
    cx.cache.tidy();
    cx.cache.prune_indexes(cx.redis, RESULTS_CHECKED_PER_TIDY);
    let dropped = cx.cache.take_dropped_indexes();
    if !dropped.is_empty() {
        cx.scheduler.discard(dropped);
    }
    scheduler::watch_for_starving(cx);
    health::check(cx);
}

//! Reads through the module. Some follow a write of their own, to put one promise to the test.

use std::time::{Duration, Instant};

use mysql::prelude::Queryable;
use testbed::Client;

use super::User;
use super::application::commit;
use crate::ledger::Outcome;
use crate::outages::Part;
use crate::reads::{CURRENT_ON_REQUEST, CURRENT_WITH_HOOKS, NEVER_UNCOMMITTED, Read, value};
use crate::stage::{LARGE_ROW_BYTES, PAGE, ROWS};

pub fn ordinary(user: &mut User) {
    let rng = &mut user.rng;
    let (table, page) = (rng.choice(["items", "items", "accounts", "counters"]).unwrap(), rng.usize(..ROWS / PAGE));
    let ids_of_page = (page * PAGE..(page + 1) * PAGE).collect();
    let rows = user.run.ledger(table).busy_rows;
    let read = match rng.u8(..10) {
        0 => Read::query("page", page, "items", ids_of_page),
        1 => Read::query("joined", page, "accounts", ids_of_page),
        2 | 3 => Read::mget(table, (0..10).map(|_| rng.usize(..rows)).collect()),
        _ => Read::get(table, rng.usize(..rows)),
    };
    read.check(user.run, &mut user.redis);
}

pub fn locked_table(user: &mut User) {
    Read::get("locked", user.rng.usize(..ROWS)).fresh().check(user.run, &mut user.redis);
}

pub fn hooked_table(user: &mut User) {
    Read::mget("hooked", (0..10).map(|_| user.rng.usize(..ROWS)).collect()).check(user.run, &mut user.redis);
}

pub fn slow_query(user: &mut User) {
    let (name, id) = (user.rng.choice(["slow", "slower"]).unwrap(), user.rng.usize(..50));
    Read::query(name, id, "reports", vec![id]).check(user.run, &mut user.redis);
}

/// What this stores always fits in `maxmemory`, so no key of the application has to go.
pub fn large_rows(user: &mut User) {
    if let Ok(reply) = user.redis.call("MYCACHE.MGET large 1 2 3 4") {
        for (id, row) in (1..).zip(reply.into_sequence().unwrap()) {
            if Client::to_row(row).is_none_or(|row| value(&row, "body") != Some(&vec![id; LARGE_ROW_BYTES])) {
                user.run.findings.breach(NEVER_UNCOMMITTED, &format!("large row {id} is wrong"));
            }
        }
    }
    let _ = user.redis.call("MYCACHE.WARM large");
    user.run.sleep_until(Instant::now() + Duration::from_secs(3));
    let _ = user.redis.call("MYCACHE.FLUSH large");
}

pub fn read_before_rollback(user: &mut User) {
    let (table, id) = (user.rng.choice(["items", "accounts", "hooked"]).unwrap(), user.rng.usize(..ROWS));
    if user.mysql.call(|db| db.try_run(&format!("BEGIN; UPDATE {table} SET v = v + 1 WHERE id = {id}"))).is_some() {
        Read::get(table, id).fresh().check(user.run, &mut user.redis);
        user.mysql.call(|db| db.try_run("ROLLBACK"));
    }
}

pub fn fresh_after_write(user: &mut User) {
    let Some(read) = read_then_write(user, "items") else { return };
    read.fresh().check_current(user.run, &mut user.redis, CURRENT_ON_REQUEST, Instant::now());
}

pub fn sync_after_write(user: &mut User) {
    let Some(read) = read_then_write(user, "items") else { return };
    let sent = Instant::now();
    if user.redis.call("MYCACHE.SYNC").is_ok() {
        user.run.note_sync(sent);
        read.check_current(user.run, &mut user.redis, CURRENT_ON_REQUEST, sent);
    }
}

/// A trigger does not tell whether Redis acknowledged its notice. It did if a notice just before got through, and Redis
/// has been up ever since. No other load commits to this table, and a row's value includes its earlier writes.
pub fn read_after_hooked_write(user: &mut User) {
    let began = Instant::now();
    let answer = user.mysql.call(|db| db.0.query_first::<Option<i64>, _>("SELECT mycache_invalidate('hooked', -1)"));
    let Some(read) = read_then_write(user, "hooked") else { return };
    if answer.flatten().flatten() == Some(0) && !user.run.outages.any_since(began, &[Part::Redis]) {
        read.check_current(user.run, &mut user.redis, CURRENT_WITH_HOOKS, Instant::now());
    }
}

/// Has a row cached, and then changes it in MySQL. Gives the read of that row, if the change was acknowledged.
fn read_then_write(user: &mut User, table: &'static str) -> Option<Read> {
    let addition = user.run.ledger(table).begin(&mut user.rng);
    let read = Read::get(table, addition.id);
    read.check(user.run, &mut user.redis);
    (commit(user, table, &[addition]) == Outcome::Acknowledged).then_some(read)
}

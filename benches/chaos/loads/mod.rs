//! The loads. Each client is a thread that repeats one step at a set pace.

mod application;
mod readers;
mod writers;

use std::thread::Scope;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::connections::{ToMysql, ToRedis};
use crate::run::Run;

/// One client of a load.
pub struct User<'a> {
    run: &'a Run,
    rng: Rng,
    redis: ToRedis<'a>,
    mysql: ToMysql<'a>,
}

/// The name, the number of clients, the mean milliseconds from one step to the next, and the step.
type Load = (&'static str, usize, u64, fn(&mut User));

const LOADS: &[Load] = &[
    ("Application: two-row transactions", 2, 80, application::two_rows),
    ("Application: SET", 1, 100, application::set_key),
    ("SQL writes", 1, 100, application::one_row),
    ("SQL writes to the mirror", 1, 100, application::change_mirror),
    ("LOCK TABLES", 1, 8000, application::lock_table),
    ("Queued increments", 1, 100, writers::queued_increments),
    ("Queued increments of the locked table", 1, 400, writers::queued_increment_of_locked),
    ("Queued writes that MySQL rejects", 1, 50, writers::rejected_write),
    ("Write-through", 2, 200, writers::write_through),
    ("Reads and queries", 2, 20, readers::ordinary),
    ("Reads of the locked table", 10, 1000, readers::locked_table),
    ("Reads of the hooked table", 1, 100, readers::hooked_table),
    ("Slow queries", 8, 3000, readers::slow_query),
    ("Large rows and WARM", 1, 30_000, readers::large_rows),
    ("Write, read, roll back", 1, 300, readers::read_before_rollback),
    ("Write, then FRESH", 1, 300, readers::fresh_after_write),
    ("Write, SYNC, read", 1, 1000, readers::sync_after_write),
    ("Write with hooks, then read", 1, 200, readers::read_after_hooked_write),
];

pub fn start<'scope>(scope: &'scope Scope<'scope, '_>, run: &'scope Run, rng: &mut Rng) {
    for &(name, clients, period, step) in LOADS {
        for _ in 0..clients {
            let mut user =
                User { run, rng: rng.fork(), redis: ToRedis::new(run, name), mysql: ToMysql::new(run, name) };
            scope.spawn(move || {
                let _stop = run.stop_on_drop();
                while !run.is_over() {
                    let next = Instant::now() + Duration::from_millis(period).mul_f64(0.5 + user.rng.f64());
                    step(&mut user);
                    run.sleep_until(next);
                }
            });
        }
    }
}

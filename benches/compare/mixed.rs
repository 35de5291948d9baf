//! Zipf reads with 5% SQL updates from 64 clients, beside cache-aside that deletes the key after each update.

use std::time::Instant;

use fastrand::Rng;
use mysql::prelude::Queryable;
use parking_lot::Mutex;

use crate::measure::{Side, Unit, compare_several, in_parallel, quantile};
use crate::stage::{ROWS, Stage};
use crate::subject::USERS;

const CLIENTS: usize = 64;
const CALLS: usize = 2000;
/// Each side starts with the most popular rows cached.
const WARM_ROWS: u64 = 100_000;

/// A row's chance is in inverse proportion to its number.
pub fn zipf(rng: &mut Rng, rows: u64) -> u64 {
    (rows as f64).powf(rng.f64()) as u64
}

pub fn run(stage: &mut Stage) {
    let (mut applications, mut loader) = (stage.applications(CLIENTS, USERS, 1), stage.applications(1, USERS, 1000));
    let figures = [
        ("Zipf with 5% updates, 64 clients", Unit::PerSecond("calls")),
        ("Zipf, read p99", Unit::Microseconds),
        ("Zipf, MySQL queries for reads", Unit::PerThousand),
    ];
    compare_several(figures, "cache-aside with `DEL`", |side| {
        stage.empty();
        for rows in (1..=WARM_ROWS).collect::<Vec<_>>().chunks(1000) {
            if side == Side::Mycache { loader[0].read_through(rows) } else { loader[0].cache_aside(rows) }
        }
        let mut queries = || stage.rig.db.counter("Questions") - stage.rig.db.counter("Com_update");
        let (before, all_waits) = (queries(), Mutex::new(Vec::new()));
        let seconds = in_parallel(&mut applications, |client, application| {
            let (mut rng, mut waits) = (Rng::with_seed(client as u64), Vec::new());
            for _ in 0..CALLS {
                let (row, began) = (zipf(&mut rng, ROWS), Instant::now());
                if rng.u8(..20) > 0 {
                    if side == Side::Mycache {
                        application.read_through(&[row])
                    } else {
                        application.cache_aside(&[row])
                    }
                    waits.push(began.elapsed().as_secs_f64() * 1e6);
                    continue;
                }
                application.conn.exec_drop("UPDATE users SET visits = visits + 1 WHERE id = ?", (row,)).unwrap();
                if side == Side::Peer {
                    application.wire.push(&["DEL", &USERS.redis_key("aside", row)]);
                    application.wire.exchange(1);
                }
            }
            all_waits.lock().extend(waits);
        });
        let calls = (CLIENTS * CALLS) as f64;
        [calls / seconds, quantile(all_waits.into_inner(), 0.99), (queries() - before) as f64 * 1000.0 / calls]
    });
}

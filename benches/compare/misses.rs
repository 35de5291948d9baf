//! Cold reads, beside cache-aside.

use crate::measure::{Side, Unit, compare, in_parallel, print_figure, quantile};
use crate::stage::Stage;
use crate::subject::{Subject, USERS};
use crate::wire::Wire;

pub fn run(stage: &mut Stage) {
    cold(stage, "Cold miss, 1 client", USERS, 1, 1, 8000);
    cold(stage, "Cold miss, 64 clients", USERS, 64, 1, 1500);
    ceiling(stage);
    cold(stage, "Cold MGET of 100, 8 clients", USERS, 8, 100, 150);
}

/// No miss can be faster than a plain hit from as many clients.
fn ceiling(stage: &mut Stage) {
    stage.cache(USERS, 1500);
    let mut wires: Vec<_> = (0..64).map(|_| stage.wire()).collect();
    let read = |_, wire: &mut Wire| {
        for row in 1..=1500 {
            wire.push(&["HGETALL", &USERS.redis_key("mycache", row)]);
            assert!(wire.exchange(1) > 0);
        }
    };
    let rates = (0..5).map(|_| 64.0 * 1500.0 / in_parallel(&mut wires, read)).collect();
    print_figure("The limit for that: `HGETALL` hits, 64 clients", &format!("{:.0} rows/s", quantile(rates, 0.5)));
}

pub fn cold(stage: &mut Stage, path: &str, subject: Subject, clients: usize, rows_per_call: usize, calls: usize) {
    let mut applications = stage.applications(clients, subject, rows_per_call);
    let mut rows: Vec<u64> = (1..=subject.rows).collect();
    fastrand::Rng::with_seed(3).shuffle(&mut rows);
    let count = clients * calls * rows_per_call;
    compare(path, "cache-aside", Unit::PerSecond("rows"), |side| {
        stage.empty();
        stage.rig.client.status(subject.table);
        let seconds = in_parallel(&mut applications, |client, application| {
            for rows in rows.chunks(rows_per_call).skip(client * calls).take(calls) {
                if side == Side::Mycache { application.read_through(rows) } else { application.cache_aside(rows) }
            }
        });
        assert_eq!(stage.rig.client.entries(), count as i64);
        count as f64 / seconds
    });
}

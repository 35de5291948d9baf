//! Cold reads, beside cache-aside.

use crate::measure::{Side, Unit, compare, in_parallel};
use crate::stage::Stage;
use crate::subject::{Subject, USERS};

pub fn run(stage: &mut Stage) {
    cold(stage, "Cold miss, 1 client", USERS, 1, 1, 8000);
    cold(stage, "Cold miss, 64 clients", USERS, 64, 1, 1500);
    cold(stage, "Cold MGET of 100, 8 clients", USERS, 8, 100, 150);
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

//! Warming the table, beside a script that reads it in ranges and pipelines `HSET` and `EXPIRE`.

use std::time::Duration;

use mysql::prelude::Queryable;

use crate::measure::{Side, Unit, compare, print_figure, quantile, seconds};
use crate::stage::{ROWS, Stage};
use crate::subject::{USERS, push_store};

const RANGE: u64 = 1000;

pub fn run(stage: &mut Stage) {
    let (mut delays, mut script) = (Vec::new(), stage.rig.server().connect().0);
    let mut wire = stage.wire();
    compare("Warming 1,000,000 rows", "a pipelined script", Unit::PerSecond("rows"), |side| {
        stage.cache(USERS, 1);
        let elapsed = seconds(|| match side {
            Side::Mycache => delays.extend(warm_while_reading(stage, ROWS)),
            Side::Peer => (0..ROWS).step_by(RANGE as usize).for_each(|after| {
                let rows =
                    script.exec_iter("SELECT * FROM users WHERE id > ? ORDER BY id LIMIT ?", (after, RANGE)).unwrap();
                rows.for_each(|row| push_store(&mut wire, &USERS, row.unwrap()));
                wire.exchange(2 * RANGE as usize);
            }),
        });
        assert!(stage.rig.client.entries() >= ROWS as i64);
        ROWS as f64 / elapsed
    });
    print_figure("Hit p99 while warming", &format!("{:.0} µs", quantile(delays, 0.99) * 1e6));
    for rows in [ROWS / 10, ROWS] {
        stage.cache(USERS, 1);
        warm_while_reading(stage, rows);
        // What is left once the hashes are gone is the module's, and Redis's own.
        stage.rig.client.run("FLUSHALL SYNC");
        let left: f64 = stage.rig.client.info("memory", "used_memory").parse().unwrap();
        print_figure(
            &format!("Redis's memory apart from the hashes, after warming {rows} rows"),
            &format!("{:.2} MB", left / 1e6),
        );
    }
}

/// The seconds that each hit took meanwhile, at about one hit a millisecond.
fn warm_while_reading(stage: &mut Stage, rows: u64) -> Vec<f64> {
    let (mut wire, mut delays) = (stage.wire(), Vec::new());
    stage.rig.client.run(&format!("MYCACHE.WARM users LIMIT {rows}"));
    while stage.rig.client.status("users")["warm_state"] == "running" {
        for _ in 0..20 {
            std::thread::sleep(Duration::from_millis(1));
            wire.push(&["MYCACHE.GET", "users", "1"]);
            delays.push(seconds(|| _ = wire.exchange(1)));
        }
    }
    delays
}

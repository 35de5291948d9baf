//! Fifteen minutes of every kind of call, to show that memory stays flat.

use std::time::{Duration, Instant};

use fastrand::Rng;
use mysql::prelude::Queryable;

use crate::measure::{in_parallel, print_figure};
use crate::mixed::zipf;
use crate::stage::Stage;
use crate::subject::USERS;

const ROWS: u64 = 200_000;
const CATALOG: &str = "[table.users]\nttl = 60\non_change = 'refresh'\nwrite = 'behind'\n[table.t]\nttl = 60\nwrite = 'through'\n\
    [query.q]\nttl = 60\nsql = 'SELECT u.name, t.v FROM t JOIN users u ON u.id = t.v WHERE t.id = ?'";

pub fn run(stage: &mut Stage) {
    stage.rig.write("GRANT INSERT, UPDATE, DELETE, CREATE ON app.* TO cache");
    stage.rig.client.run("CONFIG SET appendonly yes mycache.timeout-ms 10000");
    stage.use_catalog(CATALOG);
    let (mut applications, mut calls) = (stage.applications(8, USERS, 1), 0);
    for minute in 1..=15 {
        let (end, before) =
            (Instant::now() + Duration::from_secs(60), stage.rig.client.stat("hits") + stage.rig.client.stat("misses"));
        in_parallel(&mut applications, |client, application| {
            let mut rng = Rng::with_seed(minute * 100 + client as u64);
            while Instant::now() < end {
                let row = zipf(&mut rng, ROWS);
                let line = match rng.u8(..100) {
                    0..3 => {
                        application.conn.exec_drop("UPDATE users SET age = age + 1 WHERE id = ?", (row,)).unwrap();
                        continue;
                    }
                    3..8 => format!("MYCACHE.INCRBY users {row} visits 1"),
                    8 => format!("MYCACHE.UPDATE t {row} FIELDS 1 v {}", rng.u64(1..ROWS)),
                    9..14 => format!("MYCACHE.GET users -{}", rng.u32(1..1 << 30)),
                    14 => format!("MYCACHE.GET users {row} FRESH"),
                    15..35 => format!("MYCACHE.QUERY q {row}"),
                    35..45 => format!("MYCACHE.MGETJSON users {row} {} {}", row + 1, row + 2),
                    _ => format!("MYCACHE.GET users {row}"),
                };
                application.wire.push(&line.split(' ').collect::<Vec<_>>());
                application.wire.exchange(1);
            }
        });
        calls += stage.rig.client.stat("hits") + stage.rig.client.stat("misses") - before;
        let (rss, keys) =
            (stage.rig.client.info("memory", "used_memory_rss").parse::<f64>().unwrap(), stage.rig.client.entries());
        let figure = format!(
            "{:.1} MB used, {:.1} MB resident, {keys} keys, {calls} reads so far",
            stage.used_memory() / 1e6,
            rss / 1e6
        );
        print_figure(&format!("Soak, minute {minute}"), &figure);
        // Definitions and connections come and go too.
        stage.rig.db.run(&format!("ALTER TABLE t COMMENT '{minute}'"));
    }
    assert_eq!((stage.rig.client.stat("rows_wrong"), stage.rig.client.stat("dead_letters")), (0, 0));
}

//! Increments from 64 clients, beside an application that runs a prepared `UPDATE` and then `DEL`.

use fastrand::Rng;
use mysql::prelude::Queryable;

use crate::measure::{Side, Unit, compare, in_parallel, seconds};
use crate::stage::Stage;

const CLIENTS: usize = 64;
const HOT_ROWS: u64 = 10_000;

pub fn run(stage: &mut Stage) {
    stage.rig.write("GRANT INSERT, UPDATE, DELETE, CREATE ON app.* TO cache");
    stage.empty();
    let connect = |seed| {
        let mut conn = stage.rig.server().connect().0;
        let update = conn.prep("UPDATE users SET visits = visits + 1 WHERE id = ?").unwrap();
        (stage.wire(), conn, update, Rng::with_seed(seed as u64))
    };
    let mut applications: Vec<_> = (0..CLIENTS).map(connect).collect();
    for (durability, flush, sync, fsync) in
        [("fsync each commit", 1, 1, "always"), ("fsync each second", 2, 0, "everysec")]
    {
        stage.rig.db.run(&format!("SET GLOBAL innodb_flush_log_at_trx_commit = {flush}, GLOBAL sync_binlog = {sync}"));
        stage.rig.client.run(&format!("CONFIG SET appendonly yes appendfsync {fsync}"));
        for (mode, own_calls) in [("through", 500), ("behind", 3000)] {
            stage.use_catalog(&format!("[table.users]\nwrite = '{mode}'"));
            let path = format!("Write-{mode}, 64 clients, {durability}");
            compare(&path, "`UPDATE`, then `DEL`", Unit::PerSecond("writes"), |side| {
                let (calls, before) = (if side == Side::Mycache { own_calls } else { 300 }, visits(stage));
                let busy = in_parallel(&mut applications, |_, (wire, conn, update, rng)| {
                    for id in std::iter::repeat_with(|| rng.u64(1..=HOT_ROWS)).take(calls) {
                        if side == Side::Mycache {
                            wire.push(&["MYCACHE.INCRBY", "users", &id.to_string(), "visits", "1"]);
                        } else {
                            conn.exec_drop(&*update, (id,)).unwrap();
                            wire.push(&["DEL", &format!("aside:{id}")]);
                        }
                        wire.exchange(1);
                    }
                });
                let draining = seconds(|| _ = stage.rig.client.run("MYCACHE.DRAIN"));
                assert_eq!(visits(stage) - before, CLIENTS * calls);
                (CLIENTS * calls) as f64 / (busy + if side == Side::Mycache { draining } else { 0.0 })
            });
        }
    }
    stage.rig.client.run("CONFIG SET appendonly no");
    stage.use_catalog("");
}

fn visits(stage: &mut Stage) -> usize {
    stage.rig.db.value(&format!("SELECT SUM(visits) FROM users WHERE id <= {HOT_ROWS}")).unwrap().parse().unwrap()
}

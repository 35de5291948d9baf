//! Calls on one table, while queries are slow or other tables are locked.

use std::time::Duration;

use fastrand::Rng;
use testbed::Client;

use super::crowd::Scene;
use crate::measure::print_figure;
use crate::stage::{ROWS, Stage};

const CALLERS: usize = 32;
const LOCKABLE_TABLES: usize = 12;
const PACE: Duration = Duration::from_millis(10);
const CATALOG: &str = "[table.users]\nwrite = 'through'\n\
    [query.slow_0]\nsql = 'SELECT v, nap(0.8) AS nap FROM reports WHERE id = ?'\ndepends_on = []\n\
    [query.slow_1]\nsql = 'SELECT id, nap(0.8) AS nap FROM reports WHERE id = ?'\ndepends_on = []";

#[derive(Clone, Copy)]
enum Trouble {
    None,
    SlowQueries,
    LockedTables(usize),
}

pub fn run(stage: &mut Stage) {
    stage.rig.db.run("CREATE FUNCTION nap(seconds DOUBLE) RETURNS INT NO SQL RETURN SLEEP(seconds)");
    stage.rig.write("GRANT EXECUTE ON FUNCTION nap TO cache");
    let tables = || (0..LOCKABLE_TABLES).map(|number| format!("locked_{number}")).chain(["reports".into()]);
    for table in tables() {
        stage.rig.write(&format!("CREATE TABLE {table} (id INT PRIMARY KEY, v INT) SELECT * FROM t WHERE id <= 100"));
    }
    stage.use_catalog(CATALOG);
    for (name, trouble) in [
        ("nothing", Trouble::None),
        ("two slow queries", Trouble::SlowQueries),
        ("a locked table", Trouble::LockedTables(1)),
        ("12 locked tables", Trouble::LockedTables(LOCKABLE_TABLES)),
    ] {
        stage.empty();
        for table in tables() {
            stage.rig.client.row(&format!("{table} 1"));
        }
        beside(stage, name, trouble);
        testbed::wait_until("the module is idle", || stage.rig.client.stat("queued_ids") == 0);
    }
    slow_query_over_busy_table(stage);
}

fn beside(stage: &mut Stage, name: &str, trouble: Trouble) {
    if let Trouble::LockedTables(count) = trouble {
        let locks: Vec<String> = (0..count).map(|number| format!("locked_{number} WRITE")).collect();
        stage.rig.db.run(&format!("LOCK TABLES {}", locks.join(", ")));
    }
    let redis = &stage.rig.redis;
    std::thread::scope(|scope| {
        let mut scene = Scene::new(scope, Duration::from_secs(4));
        let callers = || (0..CALLERS).map(|number| (number, redis.connect()));
        match trouble {
            Trouble::None => {}
            Trouble::SlowQueries => {
                scene.start(callers(), PACE, |(number, client), rng| {
                    client.try_run(&format!("MYCACHE.QUERY slow_{} {}", *number % 2, rng.u8(1..=100))).is_ok()
                });
            }
            Trouble::LockedTables(count) => {
                scene.start(callers(), PACE, move |(number, client), rng| {
                    client.try_run(&format!("MYCACHE.GET locked_{} {}", *number % count, rng.u64(2..ROWS))).is_ok()
                });
            }
        }
        // The trouble first takes whatever connections it can.
        std::thread::sleep(Duration::from_millis(300));
        let mut probe = |line: fn(&mut Rng) -> String| {
            scene.start([redis.connect()], PACE, move |client: &mut Client, rng| client.try_run(&line(rng)).is_ok())
        };
        let probes = [
            ("Miss", probe(|rng| format!("MYCACHE.GET users {}", rng.u64(1..=ROWS)))),
            ("Write-through", probe(|rng| format!("MYCACHE.INCRBY users {} visits 1", rng.u64(1..=ROWS)))),
            ("`SYNC`", probe(|_| "MYCACHE.SYNC".into())),
        ];
        scene.wait_for_end();
        stage.rig.db.run("UNLOCK TABLES");
        for (call, probe) in probes {
            let calls = probe.finish();
            print_figure(&format!("{call} beside {name}"), &format!("{}, {}", calls.latency(), calls.failures()));
        }
    });
}

/// All callers want the same result, and its row changes 50 times a second.
fn slow_query_over_busy_table(stage: &mut Stage) {
    let writer = stage.rig.server().connect();
    let calls = std::thread::scope(|scope| {
        let mut scene = Scene::new(scope, Duration::from_secs(8));
        scene.start([writer], Duration::from_millis(20), |db, _| {
            db.run("UPDATE reports SET v = v + 1 WHERE id = 1");
            true
        });
        let callers = (0..CALLERS).map(|_| stage.rig.redis.connect());
        // A period above the timeout keeps the callers from falling into step with the query's runs.
        let callers =
            scene.start(callers, Duration::from_secs(2), |client, _| client.try_run("MYCACHE.QUERY slow_0 1").is_ok());
        callers.finish()
    });
    print_figure("A 0.8 s query over a busy table", &format!("{}, {}", calls.latency(), calls.failures()));
}

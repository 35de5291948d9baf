//! The application's two-row transactions, beside queued increments of the same rows.

use std::time::Duration;

use fastrand::Rng;
use testbed::{Client, Database, wait_until};

use super::crowd::Scene;
use crate::measure::print_figure;
use crate::stage::Stage;

const ROWS: u64 = 2000;
const LENGTH: Duration = Duration::from_secs(4);
/// Four clients each send this many increments every 10 ms, which offers 20,000 a second.
const PIPELINE: usize = 50;

pub fn run(stage: &mut Stage) {
    stage.rig.write(&format!(
        "CREATE TABLE counters (id INT PRIMARY KEY, v INT, code INT UNIQUE) SELECT id, v, id AS code FROM t WHERE id <= {ROWS}"
    ));
    stage.empty();
    stage.rig.client.run("CONFIG SET appendonly yes appendfsync everysec");
    stage.use_catalog("[table.counters]\nwrite = 'behind'");
    wait_until("writes are queued", || stage.rig.client.try_run("MYCACHE.INCRBY counters 1 v 1").is_ok());
    for (name, incrementers, rejecters) in
        [("alone", 0, 0), ("beside queued increments", 4, 0), ("beside those and 20 rejected writes a second", 4, 1)]
    {
        let applications: Vec<_> = (0..4).map(|_| stage.rig.server().connect()).collect();
        let clients = |count| (0..count).map(|_| stage.rig.redis.connect());
        let (transactions, increments) = std::thread::scope(|scope| {
            let mut scene = Scene::new(scope, LENGTH);
            let increments = scene.start(clients(incrementers), Duration::from_millis(10), increment);
            scene.start(clients(rejecters), Duration::from_millis(50), |client, rng| {
                client.try_run(&format!("MYCACHE.UPDATE counters {} FIELDS 1 code 1", rng.u64(2..=ROWS))).is_ok()
            });
            (scene.start(applications, Duration::ZERO, transact).finish(), increments.finish())
        });
        let per_second = |count: usize| count as f64 / LENGTH.as_secs_f64();
        let figure = format!(
            "{:.0} commits/s, {}; {:.0} increments/s, {} left in the queue",
            per_second(transactions.succeeded()),
            transactions.failures(),
            per_second(increments.succeeded() * PIPELINE),
            stage.rig.client.stat("queued_writes")
        );
        print_figure(&format!("The application's transactions {name}"), &figure);
        wait_until("the queue is empty", || stage.rig.client.stat("queued_writes") == 0);
    }
    stage.rig.client.run("CONFIG SET appendonly no");
}

fn increment(client: &mut Client, rng: &mut Rng) -> bool {
    let lines: Vec<_> = (0..PIPELINE).map(|_| format!("MYCACHE.INCRBY counters {} v 1", rng.u64(1..=ROWS))).collect();
    client.send_all(&lines);
    lines.iter().filter(|_| client.receive().is_ok()).count() == PIPELINE
}

/// Locks two rows in id order, a millisecond apart.
fn transact(db: &mut Database, rng: &mut Rng) -> bool {
    let mut ids = [rng.u64(1..=ROWS), rng.u64(1..=ROWS)];
    ids.sort();
    let [first, second] = ids.map(|id| format!("UPDATE counters SET v = v + 1 WHERE id = {id}"));
    let outcome = db.try_run(&format!("BEGIN; {first}")).and_then(|()| {
        std::thread::sleep(Duration::from_millis(1));
        db.try_run(&format!("{second}; COMMIT"))
    });
    if outcome.is_err() {
        db.run("ROLLBACK");
    }
    outcome.is_ok()
}

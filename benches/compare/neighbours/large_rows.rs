//! Warming a table of large rows into a small Redis that holds the application's keys too.

use testbed::{Redis, Rig, wait_until};

use crate::measure::print_figure;
use crate::stage::Stage;

const MAXMEMORY: f64 = 50e6;
const APPLICATION_KEYS: usize = 20_000;

pub fn run(stage: &mut Stage) {
    stage.rig.db.run(
        "SET sql_log_bin = 0; CREATE TABLE large (id INT PRIMARY KEY, body MEDIUMBLOB) \
         SELECT id, REPEAT('x', 1000000) AS body FROM t WHERE id <= 200; SET sql_log_bin = 1",
    );
    // Only a new Redis has a new peak.
    let url = Rig::url_of(stage.rig.server().port);
    let redis = Redis::start(&format!("mycache.url {url}\nmaxmemory {MAXMEMORY}\nmaxmemory-policy allkeys-lru"));
    let mut client = redis.connect();
    client.store_application_keys(APPLICATION_KEYS);
    client.run("MYCACHE.SYNC");
    client.run("MYCACHE.WARM large");
    wait_until("the warm-up has ended", || client.status("large")["warm_state"] != "running");
    let peak: f64 = client.info("memory", "used_memory_peak").parse().unwrap();
    let figure = format!(
        "peak {:.2} times `maxmemory`, {} rows stored, {} of {APPLICATION_KEYS} application keys lost",
        peak / MAXMEMORY,
        client.stat("rows_stored"),
        APPLICATION_KEYS - client.application_keys(APPLICATION_KEYS)
    );
    print_figure("`WARM` of 200 rows of 1 MB into 50 MB", &figure);
}

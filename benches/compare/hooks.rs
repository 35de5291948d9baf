//! Bulk updates under the generated triggers.

use crate::measure::{Side, Unit, compare, seconds};
use crate::stage::Stage;

const FIVE_CALLS: &str = "CREATE TRIGGER five AFTER UPDATE ON by_hand FOR EACH ROW DO \
    redis_hset(CONCAT('u:', NEW.id), 'name', NEW.name), redis_hset(CONCAT('u:', NEW.id), 'email', NEW.email), \
    redis_hset(CONCAT('u:', NEW.id), 'age', NEW.age), redis_hset(CONCAT('u:', NEW.id), 'score', NEW.score), \
    redis_hset(CONCAT('u:', NEW.id), 'visits', NEW.visits)";

pub fn run(stage: &mut Stage) {
    stage.empty();
    let rig = &mut stage.rig;
    for table in ["hooked", "by_hand", "bare"] {
        rig.db.run(&format!(
            "CREATE TABLE {table} LIKE users; INSERT INTO {table} SELECT * FROM users WHERE id <= 200000"
        ));
    }
    rig.install_plugin("key_prefixes = ['u:']\ntimeout_ms = 1000");
    rig.db.run(&format!("{FIVE_CALLS}; GRANT TRIGGER ON app.* TO cache; GRANT PROCESS ON *.* TO cache"));
    rig.run_hooks_script("hooked");
    rig.client.run("CONFIG SET mycache.feed hooks");
    for (rows, peer_table, peer) in [(4000, "by_hand", "a trigger with five `HSET`"), (200_000, "bare", "no trigger")] {
        compare(&format!("UPDATE of {rows} rows with hooks"), peer, Unit::PerSecond("rows"), |side| {
            assert_eq!(rig.client.status("hooked")["mode"], "hooks");
            let table = if side == Side::Mycache { "hooked" } else { peer_table };
            f64::from(rows)
                / seconds(|| rig.db.run(&format!("UPDATE {table} SET visits = visits + 1 WHERE id <= {rows}")))
        });
    }
    assert_eq!(rig.client.stat("lost_notices"), 0);
    rig.client.run("CONFIG SET mycache.feed auto");
}

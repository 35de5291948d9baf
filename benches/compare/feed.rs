//! Following the binlog: catching up, and the time from a commit to its eviction.

use std::path::Path;
use std::time::{Duration, Instant};

use testbed::{Process, wait_until, workspace};

use crate::measure::{Side, Unit, compare, print_figure, print_row, quantile, seconds};
use crate::stage::{ROWS, Stage};
use crate::subject::USERS;

pub fn run(stage: &mut Stage) {
    for cached in [ROWS / 10, ROWS] {
        catch_up(stage, cached);
    }
    match std::env::var_os("MYCACHE_PYTHON") {
        Some(python) => eviction_delay(stage, Path::new(&python)),
        None => print_figure("Commit to eviction", "not measured: scripts/bench installs the Python peer"),
    }
}

/// Redis is frozen while every row is updated, so that the follower starts with all of it ahead.
fn catch_up(stage: &mut Stage, cached: u64) {
    let trial = |_| {
        stage.cache(USERS, cached);
        stage.rig.redis.signal("STOP");
        let writing = seconds(|| stage.rig.db.run("UPDATE users SET visits = visits + 1"));
        stage.rig.client.send("MYCACHE.SYNC");
        let applying = seconds(|| {
            stage.rig.redis.signal("CONT");
            stage.rig.client.receive().unwrap();
        });
        assert_eq!(stage.rig.client.entries(), 0);
        (ROWS as f64 / applying, ROWS as f64 / writing)
    };
    let (ours, writer): (Vec<f64>, Vec<f64>) = (0..3).map(trial).unzip();
    let path = format!("Catching up, {}% of the changed rows cached", cached * 100 / ROWS);
    print_row(&path, "the server writing them", Unit::PerSecond("rows"), quantile(ours, 0.5), quantile(writer, 0.5));
}

/// From sending COMMIT to a subscriber hearing of the deletion. Only one follower runs at a time.
fn eviction_delay(stage: &mut Stage, python: &Path) {
    let rig = &mut stage.rig;
    rig.client.run("CONFIG SET notify-keyspace-events Eg");
    let script = workspace().join("benches/peers/follower.py").display().to_string();
    let arguments = [script, rig.server().port.to_string(), rig.redis.port.to_string()];
    compare("Commit to eviction, median", "python-mysql-replication", Unit::Microseconds, |side| {
        rig.client.run(if side == Side::Mycache {
            "CONFIG SET mycache.feed auto"
        } else {
            "CONFIG SET mycache.feed manual"
        });
        let _peer = (side == Side::Peer).then(|| Process::start(python, &arguments, &[], &rig.redis.path("peer.log")));
        let (fill, key) = if side == Side::Mycache {
            ("MYCACHE.GET users 1", "mycache:users:{1}")
        } else {
            ("SET aside:1 1", "aside:1")
        };
        let update = "UPDATE users SET visits = visits + 1 WHERE id = 1";
        rig.client.run(fill);
        wait_until("the follower runs", || {
            rig.db.run(update);
            !rig.client.exists(key)
        });
        let mut subscriber = rig.redis.connect();
        let delays = (0..300).map(|round| {
            std::thread::sleep(Duration::from_millis(2));
            rig.client.run(fill);
            if round == 0 {
                subscriber.run("SUBSCRIBE __keyevent@0__:del");
            }
            rig.db.run(&format!("BEGIN; {update}"));
            let began = Instant::now();
            rig.db.run("COMMIT");
            subscriber.receive().unwrap();
            began.elapsed().as_secs_f64() * 1e6
        });
        quantile(delays.collect(), 0.5)
    });
    rig.client.run("CONFIG SET mycache.feed auto");
    rig.client.try_parts(&["CONFIG", "SET", "notify-keyspace-events", ""]).unwrap();
}

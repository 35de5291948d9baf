//! RELOAD's time, and the longest that each operation holds Redis up, with 5,000 tables and 5,000 queries loaded.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use testbed::{Client, Redis, Rig, wait_until};

use crate::measure::{print_figure, seconds};
use crate::stage::Stage;

const COUNT: u64 = 5000;

pub fn run(stage: &mut Stage) {
    stage.rig.db.run("SET sql_log_bin = 0");
    for table in 0..=COUNT {
        stage.rig.db.run(&format!("CREATE TABLE s{table} (PRIMARY KEY (id)) SELECT * FROM t WHERE id = 1"));
    }
    stage.rig.db.run("SET sql_log_bin = 1");
    for count in [500, 2000, COUNT] {
        stage.use_catalog("");
        write_catalog(&stage.rig, count, 0);
        let took = [(); 2].map(|()| seconds(|| _ = stage.rig.client.run("MYCACHE.RELOAD")));
        print_figure(
            &format!("`RELOAD` of {count} queries"),
            &format!("{:.2} s new, {:.2} s unchanged", took[0], took[1]),
        );
    }
    let rig = &mut stage.rig;
    pause(rig, "loading 5,000 tables", load_all);
    pause(rig, "idle", |_| std::thread::sleep(Duration::from_secs(6)));
    for line in ["INFO", "INFO mycache", "INFO everything", "MYCACHE.STATUS", "MYCACHE.SYNC", "MYCACHE.RELOAD"] {
        pause(rig, &format!("`{line}`"), |rig| (0..3).for_each(|_| _ = rig.client.run(line)));
    }
    pause(rig, "`MYCACHE.DOCTOR`", |rig| _ = rig.client.run("MYCACHE.DOCTOR"));
    pause(rig, "`CONFIG SET`", |rig| _ = rig.client.run("CONFIG SET mycache.verify-rate 101"));
    pause(rig, "one more table", |rig| _ = rig.client.v(&format!("s{COUNT} 1")));
    pause(rig, "100 moves of the binlog", move_binlog);
    pause(rig, "the state key is deleted", |rig| {
        rig.client.run("DEL mycache:@state");
        move_binlog(rig);
    });
    on_replica(rig);
    let mut forgetting = |what: &str, work: &dyn Fn(&mut Rig)| {
        pause(rig, what, |rig| {
            work(rig);
            wait_for_queries(&mut rig.client);
        });
        load_all(rig);
    };
    forgetting("`CREATE INDEX` under 5,000 queries", &|rig| rig.write("CREATE INDEX v ON s0 (v)"));
    forgetting("`ADD COLUMN` under 5,000 queries", &|rig| rig.write("ALTER TABLE s0 ADD w INT"));
    forgetting("`GRANT`", &|rig| rig.write("GRANT INSERT ON app.s0 TO cache"));
    forgetting("`FLUSH *`", &|rig| _ = rig.client.run("MYCACHE.FLUSH *"));
    write_catalog(rig, COUNT, 1);
    pause(rig, "`RELOAD` that changes every query", |rig| _ = rig.client.run("MYCACHE.RELOAD"));
    stage.use_catalog("");
    (0..=COUNT).for_each(|table| stage.rig.db.run(&format!("DROP TABLE s{table}")));
}

/// Each query reads a table of its own, and one that all share.
fn write_catalog(rig: &Rig, count: u64, added: u64) {
    let query = |n| {
        format!("[query.q{n}]\nsql = 'SELECT a.v + {added} AS v FROM s{n} a JOIN s0 b ON b.id = a.id WHERE a.id = ?'\n")
    };
    std::fs::write(rig.redis.path("catalog.toml"), (0..count).map(query).collect::<String>()).unwrap();
}

fn read_all(client: &mut Client) {
    for number in 0..COUNT {
        client.run(&format!("MYCACHE.GET s{number} 1"));
        client.run(&format!("MYCACHE.QUERY q{number} 1"));
    }
}

fn load_all(rig: &mut Rig) {
    read_all(&mut rig.client);
}

fn wait_for_queries(client: &mut Client) {
    wait_until("every query is loaded", || {
        std::thread::sleep(Duration::from_millis(200));
        client.info("mycache_node", "mycache_loaded_queries") == COUNT.to_string()
    });
}

fn move_binlog(rig: &mut Rig) {
    (0..100).for_each(|_| rig.write("UPDATE s1 SET v = v + 1"));
}

fn on_replica(rig: &mut Rig) {
    let (url, catalog) = (Rig::url_of(rig.server().port), rig.redis.path("catalog.toml"));
    let primary = format!("replicaof 127.0.0.1 {}", rig.redis.port);
    let replica = Redis::start(&format!("mycache.url {url}\nmycache.catalog {}\n{primary}", catalog.display()));
    let mut reader = replica.connect();
    wait_until("the replica has synchronised", || reader.info("replication", "master_link_status") == "up");
    read_all(&mut reader);
    print_pause(replica.connect(), "a replica, while the state key moves and is written anew", || {
        move_binlog(rig);
        rig.client.run("DEL mycache:@state");
        move_binlog(rig);
    });
}

fn pause(rig: &mut Rig, what: &str, work: impl FnOnce(&mut Rig)) {
    print_pause(rig.redis.connect(), what, || work(rig));
}

/// A client sends PING over and over. Its longest wait includes the time that Redis waits for a core, so the most CPU
/// time that Redis's main thread uses between two replies is given too.
fn print_pause(mut client: Client, what: &str, work: impl FnOnce()) {
    let path = format!("/proc/{}/schedstat", client.info("server", "process_id"));
    let cpu_ms = || std::fs::read_to_string(&path).unwrap().split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6;
    let is_done = AtomicBool::new(false);
    let (wait, cpu) = std::thread::scope(|scope| {
        let pinger = scope.spawn(|| {
            let (mut wait, mut cpu) = (0.0f64, 0.0f64);
            while !is_done.load(SeqCst) {
                let before = cpu_ms();
                wait = wait.max(1e3 * seconds(|| _ = client.run("PING")));
                cpu = cpu.max(cpu_ms() - before);
                std::thread::sleep(Duration::from_micros(200));
            }
            (wait, cpu)
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        // Some of the work is done after the reply.
        std::thread::sleep(Duration::from_millis(300));
        is_done.store(true, SeqCst);
        outcome.and(pinger.join()).unwrap()
    });
    print_figure(&format!("Worst pause: {what}"), &format!("{cpu:.1} ms of CPU, {wait:.1} ms of waiting"));
}

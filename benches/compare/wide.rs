//! Other options, keys, sizes and networks, to find what is out of line.

use std::time::Duration;

use mysql::prelude::Queryable;

use crate::hits::{HOT_ROWS, cpu, plain_read};
use crate::measure::{Side, Unit, compare, print_figure, seconds};
use crate::misses::cold;
use crate::stage::{ROWS, Stage};
use crate::subject::{Subject, USERS};

const SOME: Subject = Subject { rows: 50_000, ..USERS };

pub fn run(stage: &mut Stage) {
    options(stage);
    shapes(stage);
    networks(stage);
    many_tables(stage);
    housekeeping(stage);
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.into()).collect()
}

fn options(stage: &mut Stage) {
    stage.cache(USERS, HOT_ROWS);
    for row in 1..=HOT_ROWS {
        let json = stage.rig.client.text(&format!("MYCACHE.GET users {row} JSON"));
        stage.rig.client.try_parts(&["SET", &USERS.redis_key("aside", row), &json]).unwrap();
        stage.rig.client.run(&format!("MYCACHE.GET users -{row}"));
    }
    stage.rig.client.run("ACL SETUSER app on >pw +@all ~other:* ~third:* %R~mycache:users:*");
    let (key, size) = (|row| USERS.redis_key("mycache", row), (HOT_ROWS, 160_000));
    for (path, greeting) in
        [("Hit, RESP3", &["HELLO", "3"][..]), ("Hit, ACL user with three patterns", &["AUTH", "app", "pw"])]
    {
        let mut wire = stage.wire();
        wire.push(greeting);
        wire.exchange(1);
        cpu(stage, (path, "`HGETALL`"), wire, size, plain_read(USERS));
    }
    let mut pair = |names, own: &dyn Fn(u64) -> Vec<String>, peer: &dyn Fn(u64) -> Vec<String>| {
        cpu(stage, names, stage.wire(), size, |side, row| if side == Side::Mycache { own(row) } else { peer(row) });
    };
    let hgetall = |row| words(&["HGETALL", &key(row)]);
    pair(("Hit, `GETKEY`", "`HGETALL`"), &|row| words(&["MYCACHE.GETKEY", &key(row)]), &hgetall);
    let two = |row| USERS.call("MYCACHE.GET", &[row], &["FIELDS", "2", "name", "score"]);
    pair(("Hit, `FIELDS 2`", "`HMGET`"), &two, &|row| words(&["HMGET", &key(row), "name", "score"]));
    let json = |row| USERS.call("MYCACHE.GET", &[row], &["JSON"]);
    pair(("Hit, `JSON`", "`GET` of the JSON"), &json, &|row| words(&["GET", &USERS.redis_key("aside", row)]));
    let absent = |row| words(&["MYCACHE.GET", "users", &format!("-{row}")]);
    pair(("Absent row", "`HGETALL` of no key"), &absent, &|row| hgetall(row + ROWS));
    let invalidate = |row| USERS.call("MYCACHE.INVALIDATE", &[row + HOT_ROWS], &[]);
    pair(("`INVALIDATE`", "`DEL`"), &invalidate, &|row| words(&["DEL", &key(row + HOT_ROWS)]));
    let mut application = stage.applications(1, USERS, 1).remove(0);
    compare("`FRESH`, 1 client", "a prepared `SELECT`", Unit::PerSecond("calls"), |side| {
        let read = |row| match side {
            Side::Peer => assert_eq!(application.conn.exec_iter(&application.select, (row,)).unwrap().count(), 1),
            Side::Mycache => {
                application.wire.push(&USERS.call("MYCACHE.GET", &[row], &["FRESH"]));
                application.wire.exchange(1);
            }
        };
        3000.0 / seconds(|| (1..=3000).for_each(read))
    });
}

fn shapes(stage: &mut Stage) {
    let others = "name, email, age, balance, score, country, is_active, bio, created, updated";
    let hundred: Vec<String> = (1..100).map(|column| format!("id + {column} AS c{column}")).collect();
    let uuid = |row: u64| vec![format!("{:08x}-0000-4000-8000-{row:012x}", row * 2_654_435_761 % (1 << 32))];
    let uuid_sql =
        "LOWER(CONCAT(LPAD(HEX(id * 2654435761 % (1 << 32)), 8, 0), '-0000-4000-8000-', LPAD(HEX(id), 12, 0)))";
    let shapes: [(&str, Subject, String); 6] = [
        (
            "text key",
            Subject { table: "named", id: |row| vec![format!("user-{row}")], ..SOME },
            format!("CAST(CONCAT('user-', id) AS CHAR(20)) AS id, visits, {others}"),
        ),
        (
            "UUID key",
            Subject { table: "uuids", id: uuid, ..SOME },
            format!("CAST({uuid_sql} AS CHAR(36)) AS id, visits, {others}"),
        ),
        (
            "composite key",
            Subject {
                table: "pairs",
                key: &["a", "b"],
                id: |row| vec![(row / 10).to_string(), (row % 10).to_string()],
                ..SOME
            },
            format!("id DIV 10 AS a, id % 10 AS b, {others}"),
        ),
        ("3 columns, 100 B", Subject { table: "narrow", columns: 3, ..SOME }, "id, email, bio".into()),
        ("100 columns", Subject { table: "broad", columns: 100, ..SOME }, format!("id, {}", hundred.join(", "))),
        (
            "100 KB rows",
            Subject { table: "large", columns: 2, rows: 2000, ..SOME },
            "id, REPEAT(LPAD(id, 10, 'x'), 10000) AS body".into(),
        ),
    ];
    for (name, subject, columns) in shapes {
        let Subject { table, rows, .. } = subject;
        let key = subject.key.join(", ");
        stage.rig.write(&format!(
            "CREATE TABLE {table} (PRIMARY KEY ({key})) SELECT {columns} FROM users WHERE id <= {rows}"
        ));
        cold(stage, &format!("Cold miss, 64 clients, {name}"), subject, 64, 1, (rows as usize / 64).min(400));
        stage.cache(subject, rows.min(HOT_ROWS));
        let size = (rows.min(HOT_ROWS), if rows < HOT_ROWS { 3200 } else { 64_000 });
        cpu(stage, (&format!("Hit, {name}"), "`HGETALL`"), stage.wire(), size, plain_read(subject));
        stage.rig.write(&format!("DROP TABLE {table}"));
    }
}

fn networks(stage: &mut Stage) {
    stage.rig.proxy.delay(Duration::from_millis(1));
    stage.reach_mysql_at(stage.rig.proxy.port, "auto");
    cold(stage, "Cold miss, 1 client, 1 ms to MySQL", USERS, 1, 1, 500);
    cold(stage, "Cold miss, 64 clients, 1 ms to MySQL", USERS, 64, 1, 400);
    let port = stage.rig.server().port;
    stage.reach_mysql_at(port, "required");
    cold(stage, "Cold miss, 64 clients, TLS to MySQL for mycache only", USERS, 64, 1, 600);
    stage.reach_mysql_at(port, "auto");
}

fn many_tables(stage: &mut Stage) {
    const TABLES: u64 = 1000;
    (0..TABLES).for_each(|table| {
        stage.rig.db.run(&format!("CREATE TABLE m{table} (PRIMARY KEY (id)) SELECT * FROM users WHERE id <= 10"))
    });
    stage.empty();
    let mut load = |table| _ = stage.rig.client.run(&format!("MYCACHE.MGET m{table} 1 2 3 4 5 6 7 8 9 10"));
    print_figure(
        "First read of a table, among 1,000",
        &format!("{:.1} ms", seconds(|| (0..TABLES).for_each(&mut load))),
    );
    cpu(stage, ("Hit, 1,000 tables", "`HGETALL`"), stage.wire(), (HOT_ROWS, 160_000), |side, row| {
        let (table, id) = (format!("m{}", row % TABLES), (1 + row / TABLES % 10).to_string());
        if side == Side::Mycache {
            words(&["MYCACHE.GET", &table, &id])
        } else {
            words(&["HGETALL", &format!("mycache:{table}:{{{id}}}")])
        }
    });
    cold(stage, "Cold miss, 64 clients, 1,000 tables loaded", USERS, 64, 1, 600);
    for line in ["MYCACHE.SYNC", "MYCACHE.STATUS", "INFO mycache", "MYCACHE.DOCTOR"] {
        print_figure(
            &format!("`{line}`, 1,000 tables"),
            &format!("{:.1} ms", 1e3 * seconds(|| _ = stage.rig.client.run(line))),
        );
    }
    idle(stage, "Idle with 1,000 tables, share of a core");
    (0..TABLES).for_each(|table| stage.rig.db.run(&format!("DROP TABLE m{table}")));
}

fn housekeeping(stage: &mut Stage) {
    for rows in [ROWS / 10, ROWS] {
        stage.cache(USERS, rows);
        let verifying = seconds(|| assert!(stage.rig.client.text("MYCACHE.VERIFY users").ends_with("wrong 0")));
        print_figure(&format!("`VERIFY` of {rows} rows"), &format!("{:.0} rows/s", rows as f64 / verifying));
    }
    idle(stage, "Idle with 1,000,000 rows, share of a core");
    stage.cache(USERS, 10);
    stage.rig.client.run("CONFIG SET appendonly yes");
    testbed::wait_until("the AOF is whole", || stage.rig.client.info("persistence", "aof_rewrite_in_progress") == "0");
    let size = |stage: &mut Stage| stage.rig.client.info("persistence", "aof_current_size").parse::<f64>().unwrap();
    let before = size(stage);
    for _ in 0..600 {
        stage.rig.db.run("UPDATE t SET v = v + 1 WHERE id = 1");
        std::thread::sleep(Duration::from_millis(100));
    }
    let growth = format!("{:.2} MB a day", (size(stage) - before) * 1440.0 / 1e6);
    print_figure("AOF growth while only other tables are written", &growth);
    stage.rig.client.run("CONFIG SET appendonly no");
}

fn idle(stage: &mut Stage, path: &str) {
    testbed::wait_until("the sweep is over", || stage.rig.client.stat("sweeping") == 0);
    let before = stage.redis_cpu();
    std::thread::sleep(Duration::from_secs(10));
    print_figure(path, &format!("{:.2}%", (stage.redis_cpu() - before) * 10.0));
}

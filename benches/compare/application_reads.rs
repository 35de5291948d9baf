//! FIND, BATCH and SQL, each beside what an application would do without it.

use std::time::Duration;

use fastrand::Rng;
use mysql::prelude::Queryable;

use crate::measure::{Side, Unit, compare, in_parallel, seconds};
use crate::stage::{COLUMNS, Stage};
use crate::subject::{Application, Subject, USERS, push_store};
use crate::wire::Wire;

const ACCOUNTS: Subject = Subject { table: "accounts", rows: 200_000, ..USERS };
const HOT: u64 = 1500;
const CALLS: Unit = Unit::PerSecond("calls");
const SELECT: &str = "SELECT `accounts`.`id`, `accounts`.`name`, `accounts`.`email`, `accounts`.`balance`, \
    `accounts`.`created` FROM `accounts` WHERE (`accounts`.`is_active` IN (0, 1) AND `accounts`.`id` = ?) LIMIT 21";

/// Adds the call for the id with this index.
type Push<'a> = &'a mut dyn FnMut(&mut Wire, usize);

pub fn run(stage: &mut Stage) {
    stage.rig.db.run(&format!(
        "CREATE TABLE accounts (PRIMARY KEY (id), UNIQUE (email)) SELECT * FROM users WHERE id <= {}; ANALYZE TABLE accounts",
        ACCOUNTS.rows
    ));
    find_hits(stage);
    cold_finds(stage);
    sql_hits(stage);
    cold_batches(stage);
}

fn email(row: u64) -> String {
    format!("user{row}@example.com")
}

fn find(wire: &mut Wire, row: u64) {
    wire.push(&["MYCACHE.FIND", "accounts", "email", &email(row)]);
    assert_eq!(wire.exchange(1), 2 * COLUMNS);
}

/// `GET` of the id and `HGETALL`, or else a prepared `SELECT` and a pipeline that stores both.
fn find_aside(application: &mut Application, select: &mysql::Statement, row: u64) {
    let (Application { wire, conn, .. }, key) = (application, format!("aside:email:{}", email(row)));
    wire.push(&["GET", &key]);
    if wire.exchange(1) > 0 {
        wire.push(&["HGETALL", &ACCOUNTS.redis_key("aside", row)]);
        return assert_eq!(wire.exchange(1), 2 * COLUMNS);
    }
    push_store(wire, &ACCOUNTS, conn.exec_first(select, (email(row),)).unwrap().unwrap());
    wire.push(&["SET", &key, &row.to_string(), "EX", "3600"]);
    wire.exchange(3);
}

fn finders(stage: &Stage, count: usize) -> Vec<(mysql::Statement, Application)> {
    let prepare = |mut own: Application| (own.conn.prep("SELECT * FROM accounts WHERE email = ?").unwrap(), own);
    stage.applications(count, ACCOUNTS, 1).into_iter().map(prepare).collect()
}

fn find_hits(stage: &mut Stage) {
    stage.empty();
    let ((select, mut application), mut rng) = (finders(stage, 1).remove(0), Rng::with_seed(6));
    let mut read = |side, row| match side {
        Side::Mycache => find(&mut application.wire, row),
        Side::Peer => find_aside(&mut application, &select, row),
    };
    (1..=HOT).for_each(|row| [Side::Mycache, Side::Peer].into_iter().for_each(|side| read(side, row)));
    compare("FIND hit by unique key, 1 client", "`GET` of the id, then `HGETALL`", CALLS, |side| {
        10_000.0 / seconds(|| (0..10_000).for_each(|_| read(side, rng.u64(1..=HOT))))
    });
}

fn cold_finds(stage: &mut Stage) {
    let (mut clients, mut rows) = (finders(stage, 64), Vec::from_iter(1..=ACCOUNTS.rows));
    Rng::with_seed(7).shuffle(&mut rows);
    compare("Cold FIND, 64 clients", "cache-aside", CALLS, |side| {
        stage.empty();
        let seconds = in_parallel(&mut clients, |client, (select, application)| {
            for &row in &rows[client * 600..][..600] {
                if side == Side::Mycache {
                    find(&mut application.wire, row)
                } else {
                    find_aside(application, select, row)
                }
            }
        });
        64.0 * 600.0 / seconds
    });
}

fn sql_hits(stage: &mut Stage) {
    stage.empty();
    stage.rig.client.run("CONFIG SET mycache.sql yes");
    stage.use_catalog(&format!("[query.account]\nsql = '{SELECT}'"));
    let ids: Vec<String> = (1..=HOT).map(|id| id.to_string()).collect();
    let with_literals: Vec<String> = ids.iter().map(|id| SELECT.replace('?', id)).collect();
    let (mut wire, mut rng, mut serial) = (stage.wire(), Rng::with_seed(8), 0);
    let mut rate = |push: Push| {
        let mut round = |_| {
            (0..32).for_each(|_| push(&mut wire, rng.usize(..ids.len())));
            assert_eq!(wire.exchange(32), 32 * 10);
        };
        32.0 * 3000.0 / seconds(|| (0..3000).for_each(&mut round))
    };
    let ways: [(&str, Push); 3] = [
        ("SQL hit, pipeline 32", &mut |wire, index| wire.push(&["MYCACHE.SQL", SELECT, &ids[index]])),
        ("SQL hit with literals, pipeline 32", &mut |wire, index| wire.push(&["MYCACHE.SQL", &with_literals[index]])),
        ("SQL hit with a new comment each time, pipeline 32", &mut |wire, index| {
            serial += 1;
            wire.push(&["MYCACHE.SQL", &format!("{} /* {serial} */", with_literals[index])]);
        }),
    ];
    for (path, push) in ways {
        compare(path, "a catalog query's hit", CALLS, |side| match side {
            Side::Mycache => rate(push),
            Side::Peer => rate(&mut |wire, index| wire.push(&["MYCACHE.QUERY", "account", &ids[index]])),
        });
    }
    stage.use_catalog("");
    stage.rig.client.run("CONFIG SET mycache.sql no");
}

fn cold_batches(stage: &mut Stage) {
    let (proxy, server) = (stage.rig.proxy.port, stage.rig.server().port);
    stage.rig.proxy.delay(Duration::from_millis(1));
    stage.reach_mysql_at(proxy, "disabled");
    let (mut wire, mut next_row) = (stage.wire(), 0);
    let mut page = |side, is_cold: bool| {
        next_row += 10 * u64::from(is_cold);
        let reads = (next_row..next_row + 10).flat_map(|row| {
            let (id, email) = (row.to_string(), email(row));
            [vec!["GET", "users", &id], vec!["GET", "t", &id], vec!["FIND", "accounts", "email", &email]]
                .map(|words| words.into_iter().map(String::from).collect::<Vec<_>>())
        });
        let strings = if side == Side::Mycache {
            let counted = reads.flat_map(|words| [words.len().to_string()].into_iter().chain(words));
            wire.push(&["MYCACHE.BATCH".to_owned()].into_iter().chain(counted).collect::<Vec<_>>());
            wire.exchange(1)
        } else {
            reads.for_each(|words| wire.push(&[&[format!("MYCACHE.{}", words[0])], &words[1..]].concat()));
            wire.exchange(30)
        };
        assert_eq!(strings, 10 * (4 * COLUMNS + 4));
    };
    page(Side::Mycache, true);
    for (path, is_cold, count) in
        [("BATCH of 30 cold reads over 3 tables, 1 ms to MySQL", true, 25), ("BATCH of 30 hits", false, 2000)]
    {
        compare(path, "the same in a pipeline", Unit::PerSecond("pages"), |side| {
            f64::from(count) / seconds(|| (0..count).for_each(|_| page(side, is_cold)))
        });
    }
    stage.rig.proxy.delay(Duration::ZERO);
    stage.reach_mysql_at(server, "auto");
}

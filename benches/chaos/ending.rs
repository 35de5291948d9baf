//! The checks against MySQL once the loads and the faults have stopped.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use testbed::{Client, Database, Row, text};

use crate::reads::{NEVER_STUCK, number, value};
use crate::run::Run;
use crate::stage::{ROWS, Stage, TABLES};

const EXACTLY_ONCE: &str = "each write is applied once";
const COMPLETE_MIRROR: &str = "a mirror is complete";
const RECOVERY: &str = "the module recovers";

/// `health` remembers broad evictions for up to two minutes.
const PATIENCE_FOR_HEALTH: Duration = Duration::from_secs(150);
const PATIENCE: Duration = Duration::from_secs(30);

pub fn check(stage: &mut Stage, run: &Run) {
    stage.end_measuring();
    let (mut redis, mut db) = (stage.redis(), stage.mysql());
    // The large rows could leave the mirror no room.
    for line in ["MYCACHE.FLUSH large", "MYCACHE.DRAIN", "MYCACHE.SYNC"] {
        insist(run, RECOVERY, PATIENCE, || redis.try_run(line).map(drop).map_err(|error| format!("{line}: {error}")));
    }
    // This comes before any read that would fill the mirror's gaps.
    insist(run, COMPLETE_MIRROR, PATIENCE, || mirror_is_complete(&mut redis, &mut db));
    for table in TABLES {
        check_table(run, &mut redis, &mut db, table);
    }
    check_dead_letters(run, &mut redis);
    insist(run, RECOVERY, PATIENCE_FOR_HEALTH, || {
        let status = redis.status("");
        let (health, reason) = (&status["health"], &status["health_reason"]);
        if health == "ok" { Ok(()) } else { Err(format!("health is {health}: {reason}")) }
    });
    for load in run.findings.loads_without_success() {
        run.findings.breach("every load is served", &format!("no call succeeded: {load}"));
    }
    let counts = TABLES.map(|table| run.ledger(table).counts());
    let (acknowledged, unknown) = counts.iter().fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
    let checked = format!("Checked {acknowledged} acknowledged writes, and {unknown} whose outcome was unknown");
    println!("{}", run.findings.timed(&checked));
}

/// Polls until `attempt` succeeds. Its last error is a breach of `promise`.
fn insist(run: &Run, promise: &'static str, patience: Duration, mut attempt: impl FnMut() -> Result<(), String>) {
    let deadline = Instant::now() + patience;
    while let Err(error) = attempt() {
        if Instant::now() > deadline {
            return run.findings.breach(promise, &error);
        }
        std::thread::sleep(Duration::from_millis(250));
    }
}

/// Compares the plain hashes with MySQL's rows.
fn mirror_is_complete(redis: &mut Client, db: &mut Database) -> Result<(), String> {
    let rows = db.rows("SELECT id, v FROM mirrored");
    let wanted: BTreeMap<_, _> =
        rows.iter().map(|row| (format!("mycache:mirrored:{{{}}}", number(row, "id")), number(row, "v"))).collect();
    let keys = redis.text("KEYS mycache:mirrored:{*");
    let found: BTreeMap<_, _> =
        keys.split_whitespace().map(|key| (key, redis.text(&format!("HGET {key} v")).parse().ok())).collect();
    let right = wanted.iter().filter(|(key, v)| found.get(key.as_str()) == Some(&Some(**v))).count();
    if right == wanted.len() && right == found.len() {
        return Ok(());
    }
    let state = redis.try_run("MYCACHE.STATUS mirrored").map_or_else(|error| error, |status| text(&status));
    Err(format!("{} rows, {} hashes, {right} of them right; {state}", wanted.len(), found.len()))
}

fn check_table(run: &Run, redis: &mut Client, db: &mut Database, table: &str) {
    let (rows, ledger) = (db.rows(&format!("SELECT * FROM {table} ORDER BY id")), run.ledger(table));
    for (id, v) in rows.iter().map(|row| number(row, "v")).enumerate().take(ROWS) {
        if !ledger.explains(id, v) {
            let (least, most) = (ledger.least(id, Instant::now()), ledger.most(id));
            let details = format!("{table} {id} is {v}; its writes add up to {least}, or {most} with the unknown ones");
            run.findings.breach(EXACTLY_ONCE, &details);
        }
    }
    for row in rows {
        let line = format!("MYCACHE.GET {table} {}", number(&row, "id"));
        match redis.try_run(&line) {
            Ok(reply) if Client::to_row(reply.clone()).as_ref() == Some(&row) => {}
            Ok(reply) => run.findings.breach(NEVER_STUCK, &format!("{line} gave \"{}\" at the end", text(&reply))),
            Err(error) => return run.findings.breach(RECOVERY, &format!("{line}: {error}")),
        }
    }
}

/// Each write that MySQL had to reject is set aside once. That no other was shows in the ledgers.
fn check_dead_letters(run: &Run, redis: &mut Client) {
    let entries = redis.run("XRANGE mycache:@rejected - +").into_sequence().unwrap();
    let fields = entries.into_iter().filter_map(|entry| Client::to_row(entry.into_sequence().ok()?.pop()?));
    let is_duplicate = |fields: &Row| String::from_utf8_lossy(value(fields, "error").unwrap()).contains("Duplicate");
    let (duplicates, others): (Vec<Row>, Vec<Row>) = fields.partition(is_duplicate);
    for fields in others {
        let [key, error] = ["key", "error"].map(|name| String::from_utf8_lossy(value(&fields, name).unwrap()));
        run.findings.breach(EXACTLY_ONCE, &format!("a sound write to {key} was set aside: {error}"));
    }
    let expected = run.rejections.expected();
    if !expected.contains(&duplicates.len()) {
        let details = format!("{} rejected writes were set aside, instead of {expected:?}", duplicates.len());
        run.findings.breach(EXACTLY_ONCE, &details);
    }
}

//! Everything that can happen next.

use super::connection::Running;
use super::database::{Kind, Transaction};
use super::family::{self, FAMILY};
use super::jobs::{self, REJECTED_AMOUNT, Statement};
use super::keyspace::{Keys, Value};
use super::promises::Subject;
use super::tables::{GROUPS, ROWS, RowId, Table};
use super::world::{Expectation, PRIMARY, REPLICA, World};
use crate::base::error::Code;
use crate::ports::{Audience, RedisEvent, Server};

#[derive(Clone, Copy, Debug)]
pub enum Step {
    // Clients of Redis.
    Read,
    Increment,
    Sync,
    Administer,
    // The application and MySQL.
    Begin,
    Commit,
    Reveal,
    RollBack,
    Ddl,
    Rotate,
    // The threads of a node, and Redis itself.
    RunTimers,
    RunJob,
    ReadLog,
    ProbeLog,
    Monitor,
    Replicate,
    Wait,
    // Faults.
    LongWait,
    FailJob,
    InterruptLog,
    PurgeLog,
    MysqlDown,
    SwitchMysql,
    CutOffPlugin,
    PauseWrites,
    FillMemory,
    Freeze,
    EvictEntry,
    FlushRedis,
    Reconfigure,
    Recover,
    SaveDump,
    RestartFromDump,
    RestartFromAof,
    FailOver,
    Heal,
}

/// One round of everything that happens by itself.
pub const CALM: &[Step] = {
    use Step::*;
    &[
        Commit, Reveal, Monitor, ReadLog, ReadLog, ReadLog, ProbeLog, RunJob, RunJob, RunJob, RunJob, RunJob, RunJob,
        RunJob, RunJob, RunTimers, Replicate,
    ]
};

/// The steps of one run, each as often as it should be picked. Each run has its own paces, and only some of the faults.
pub fn choose_mix(random: &mut fastrand::Rng) -> Vec<Step> {
    use Step::*;
    let usual = [
        (Read, 60),
        (Increment, 10),
        (Sync, 2),
        (Administer, 1),
        (Begin, 6),
        (Commit, 12),
        (Reveal, 12),
        (RollBack, 1),
        (Rotate, 1),
        (RunTimers, 80),
        (RunJob, 200),
        (ReadLog, 40),
        (ProbeLog, 12),
        (Monitor, 6),
        (Replicate, 15),
        (Wait, 20),
        (Heal, 3),
        (SaveDump, 1),
    ];
    let faults = [
        Ddl,
        LongWait,
        FailJob,
        InterruptLog,
        PurgeLog,
        MysqlDown,
        SwitchMysql,
        CutOffPlugin,
        PauseWrites,
        FillMemory,
        Freeze,
        EvictEntry,
        FlushRedis,
        Reconfigure,
        Recover,
        RestartFromDump,
        RestartFromAof,
        FailOver,
    ];
    // Faults are frequent in some runs, and in others so rare that the cache fills between them.
    let (mut mix, rarity) = (Vec::new(), [1, 3, 8][random.usize(..3)]);
    for (step, weight) in usual {
        mix.extend(std::iter::repeat_n(step, weight * rarity * [1, 2, 2, 4][random.usize(..4)]));
    }
    for fault in faults {
        mix.extend(std::iter::repeat_n(fault, [0, 0, 0, 0, 1, 1, 1, 4][random.usize(..8)]));
    }
    mix
}

pub fn take(world: &mut World, step: Step) {
    let index = if world.random.u8(..4) == 0 { REPLICA } else { PRIMARY };
    let is_running = |index: usize| !world.processes[index].is_frozen();
    match step {
        Step::Read if is_running(index) => read(world, index),
        // Redis holds a write command during a pause.
        Step::Increment if is_running(PRIMARY) && world.processes[PRIMARY].keyspace.takes_writes() => increment(world),
        Step::Sync if is_running(index) => {
            _ = world.call(index, "sync", true, Expectation::Sync(world.database.visible()))
        }
        Step::Administer if is_running(PRIMARY) => administer(world),
        Step::Read | Step::Increment | Step::Sync | Step::Administer => {}
        Step::Begin => begin(world),
        Step::Commit | Step::RollBack if world.database.open.is_empty() => {}
        Step::Commit => world.database.commit(world.random.usize(..world.database.open.len())),
        Step::RollBack => _ = world.database.open.remove(world.random.usize(..world.database.open.len())),
        Step::Reveal => world.database.reveal(world.time.get()),
        Step::Ddl => ddl(world),
        Step::Rotate => world.database.file += 1,
        Step::RunTimers => world.processes.iter_mut().for_each(|process| process.run_timers()),
        Step::RunJob => run_job(world, index, false),
        Step::FailJob => run_job(world, index, true),
        Step::ReadLog | Step::ProbeLog | Step::InterruptLog => follow(world, step),
        Step::Monitor => monitor(world),
        Step::Replicate => replicate(world),
        Step::Wait => world.time.set(world.time.get() + world.random.u64(..5_000)),
        Step::LongWait => world.time.set(world.time.get() + world.random.u64(..300_000)),
        Step::PurgeLog => world.database.log_start = world.database.visible(),
        Step::MysqlDown => world.database.is_down = true,
        Step::SwitchMysql => switch_mysql(world),
        Step::CutOffPlugin => world.plugin.is_cut_off = true,
        Step::PauseWrites => world.processes[PRIMARY].keyspace.is_paused = true,
        Step::FillMemory => world.processes[PRIMARY].keyspace.is_full = true,
        Step::Freeze => world.processes[index].frozen_until = world.time.get() + world.random.u64(..300_000),
        Step::EvictEntry => evict_entry(world),
        Step::FlushRedis => flush_redis(world),
        Step::Reconfigure => reconfigure(world, index),
        Step::Recover => {
            world.forget_calls_to(world.processes[index].origin);
            let process = &mut world.processes[index];
            process.node.recover(&mut process.keyspace);
        }
        Step::SaveDump => world.dump = world.processes[PRIMARY].keyspace.keys.clone(),
        Step::RestartFromDump => restart(world, index, world.dump.clone()),
        Step::RestartFromAof => restart(world, index, world.processes[index].keyspace.aof.clone()),
        Step::FailOver => fail_over(world),
        Step::Heal => {
            (world.database.is_down, world.plugin.is_cut_off) = (false, false);
            for process in &mut world.processes {
                (process.keyspace.is_paused, process.keyspace.is_full) = (false, false);
            }
        }
    }
}

fn any_row(world: &mut World) -> RowId {
    (world.tables[world.random.usize(..world.tables.len())], world.random.usize(..ROWS))
}

fn subject_near(world: &mut World, row: RowId) -> Subject {
    match row.0 {
        Table::Grouped if world.random.u8(..4) > 0 => Subject::Group(world.random.i64(0..GROUPS)),
        _ => Subject::Row(row),
    }
}

fn read(world: &mut World, index: usize) {
    let (row, kind) = (any_row(world), world.random.u8(..20));
    let subject = subject_near(world, row);
    match kind {
        0 => _ = world.read(index, &[Subject::Row(row), Subject::Row((row.0, (row.1 + 1) % ROWS))], false, true),
        3..7 => {
            let others = [row, any_row(world)].map(|row| subject_near(world, row));
            world.read_batch(index, &[subject, others[0], others[1]], kind != 3);
        }
        _ => _ = world.read(index, &[subject], kind == 1, kind != 2),
    }
}

fn increment(world: &mut World) {
    let row = any_row(world);
    let is_rejected = row.0 != Table::Through && world.random.u8(..30) == 0;
    if !row.0.is_counter() {
        return;
    }
    if let Some(amount) = if is_rejected { Some(REJECTED_AMOUNT) } else { world.promises.new_increment(row) } {
        let line = format!("incrby {} {} v {amount}", row.0.label(), row.1);
        world.call(PRIMARY, &line, true, Expectation::Increment(row, amount));
    }
}

fn administer(world: &mut World) {
    let (table, row) = any_row(world);
    let (line, expectation) = match world.random.u8(..6) {
        0 => (format!("flush {}", table.label()), Expectation::Nothing),
        1 => (format!("warm {}", table.label()), Expectation::Nothing),
        2 => {
            let id = table.id(row).to_uppercase();
            let id = if world.random.bool() { id.replace('A', "Ä") } else { id.replace('Ä', "A") };
            (format!("invalidate {} {id}", table.label()), Expectation::Nothing)
        }
        3 => ("verify *".into(), Expectation::NothingWrong),
        4 => ("status".into(), Expectation::Nothing),
        _ => ("drain".into(), Expectation::Drain(world.promises.acknowledged())),
    };
    world.call(PRIMARY, &line, true, expectation);
}

/// What an application's write makes of the row. `None` if a counter has no bit left, or a child can have no parent.
pub fn new_value(world: &mut World, row: RowId) -> Option<Option<i64>> {
    Some(match row.0 {
        table if table.is_counter() => Some(world.database.state().get(row)? + world.promises.new_increment(row)?),
        _ if world.random.u8(..5) == 0 => None,
        Table::Grouped => Some(world.random.i64(0..GROUPS)),
        Table::Child | Table::Grandchild => {
            let parents = family::parent_table(row.0)?;
            let existing = (0..ROWS).filter(|&parent| world.database.state().get((parents, parent)).is_some());
            let parent = world.random.choice(existing.collect::<Vec<_>>())?;
            Some((world.time.get() as usize * ROWS + parent) as i64)
        }
        _ => Some(world.time.get() as i64),
    })
}

fn begin(world: &mut World) {
    let mut rows = vec![any_row(world), any_row(world)];
    rows.truncate(world.random.usize(1..=2));
    rows.dedup_by(|a, b| a == b || (FAMILY.contains(&a.0) && FAMILY.contains(&b.0)));
    rows.retain(|&row| !world.database.is_locked(row));
    let values: Vec<_> = rows.into_iter().filter_map(|row| Some((row, new_value(world, row)?))).collect();
    let kind = if world.random.u8(..40) == 0 { Kind::Statement } else { Kind::Rows };
    if !values.is_empty() {
        world.trace(|| format!("  {kind:?} {values:x?}"));
        world.database.begin(Transaction { kind, ..Transaction::default() }, values);
    }
}

fn ddl(world: &mut World) {
    let (table, _) = any_row(world);
    let rows = (0..ROWS).map(|row| (table, row));
    if rows.clone().any(|row| world.database.is_locked(row)) {
        return;
    }
    let truncates = !table.is_counter() && !FAMILY.contains(&table) && world.random.bool();
    let kind = match truncates {
        true => Kind::Truncate(table),
        false if world.random.bool() => Kind::AddIndex(table),
        false => Kind::Alter(table),
    };
    world.trace(|| format!("  {kind:?}"));
    world
        .database
        .begin(Transaction { kind, ..Transaction::default() }, rows.filter(|_| truncates).map(|row| (row, None)));
}

/// Has the plug-in call the primary, and first report on itself if it has only just connected. Returns whether the call
/// was answered.
fn call_as_plugin(world: &mut World, line: &str) -> bool {
    let primary = &world.processes[PRIMARY];
    if world.plugin.is_cut_off || primary.is_frozen() {
        world.plugin.connected_to = None;
        return false;
    }
    if world.plugin.connected_to.replace(primary.origin) != Some(primary.origin) {
        world.call(
            PRIMARY,
            &format!("notice LINK {} {}", world.database.server, world.plugin.lost),
            false,
            Expectation::Nothing,
        );
    }
    world.call(PRIMARY, &format!("notice {line}"), false, Expectation::Nothing);
    true
}

/// A trigger's notice is sent or lost before its statement ends.
pub fn send_notices(world: &mut World) {
    while let Some((id, index)) = world.database.notices.pop_front() {
        let open = world.database.open.iter().position(|own| own.id == id).unwrap();
        let change = world.database.open[open].changes[index];
        let (kind, (table, row)) = (if change.before.is_none() { "KEYS" } else { "ROWS" }, change.row);
        let is_announced = call_as_plugin(world, &format!("{kind} app {} {row}", table.label()));
        world.database.open[open].changes[index].is_announced = is_announced;
        world.plugin.lost += u64::from(!is_announced);
    }
}

/// Runs one statement of one job, or delivers its outcome.
fn run_job(world: &mut World, index: usize, fails: bool) {
    let (process, database) = (&world.processes[index], &mut world.database);
    let mut connections = process.connections.borrow_mut();
    connections.retain(|own| !own.borrow().is_closed || !own.borrow().running.is_empty());
    let Some(shared) = world.random.choice(connections.iter()).cloned().filter(|_| !process.is_frozen()) else {
        return;
    };
    drop(connections);
    let mut connection = shared.borrow_mut();
    let Some(chosen) = world.random.choice(0..connection.running.len()) else { return };
    if connection.running[chosen].outcome.is_some() {
        let job = &connection.running[chosen];
        world.trace(|| format!("  {index} gets {}", jobs::describe(&job.task)));
        connection.deliver(chosen);
        return process.keyspace.wake();
    }
    let mut job: Running = connection.running.remove(chosen);
    let mut nonce = None;
    if fails || database.is_down {
        // A transaction that is not being committed yet goes with its connection.
        database.open.retain(|own| job.progress.transaction.as_ref().is_none_or(|(id, _)| *id != own.id));
        job.outcome = Some(Err(Code::MysqlDown.because("the connection was lost")));
    } else {
        if job.epoch.is_none() && (connection.server == 0 || connection.sighting.confirmed < job.confirmed_since) {
            connection.confirm(database, process.now());
        }
        job.epoch.get_or_insert(connection.sighting.epoch);
        let mut statement =
            Statement { database, connection: &mut connection, progress: &mut job.progress, now: process.now(), nonce };
        job.outcome = statement.run(&job.task);
        nonce = statement.nonce;
    }
    let ending = job.outcome.as_ref().map_or("goes on", |outcome| if outcome.is_ok() { "ends" } else { "fails" });
    world.trace(|| format!("  {} of {index} {ending}", jobs::describe(&job.task)));
    connection.running.insert(chosen, job);
    drop(connection);
    if let Some(nonce) = nonce {
        call_as_plugin(world, &format!("LINK {} {} {nonce} 0", world.database.server, world.plugin.lost));
    }
}

fn follow(world: &mut World, step: Step) {
    let (process, database) = (&world.processes[PRIMARY], &world.database);
    let Some(shared) = process.connection().filter(|_| !process.is_frozen()) else { return };
    let mut connection = shared.borrow_mut();
    let Some(follower) = connection.follower.clone() else { return };
    let mut follower = follower.borrow_mut();
    match step {
        _ if database.is_down => follower.interrupt(),
        Step::InterruptLog => follower.interrupt(),
        Step::ProbeLog => {
            // A probe for SYNC finds out that a primary has been demoted.
            if follower.is_probe_requested() && connection.server != database.server {
                connection.confirm(database, process.now());
            }
            follower.probe(database, process.now());
        }
        _ => {
            if connection.server == 0 {
                connection.confirm(database, process.now());
            }
            follower.advance(database, connection.server);
        }
    }
    process.keyspace.wake();
}

fn monitor(world: &mut World) {
    for process in world.processes.iter().filter(|process| !process.is_frozen() && !world.database.is_down) {
        if let Some(connection) = process.connection() {
            connection.borrow_mut().confirm(&world.database, process.now());
            process.keyspace.wake();
        }
    }
}

/// The old primary finishes its commits and turns read-only. Open connections still reach it.
fn switch_mysql(world: &mut World) {
    let database = &mut world.database;
    database.open.clear();
    while database.visible() < database.log.len() {
        database.reveal(world.time.get());
    }
    for process in &world.processes {
        for connection in process.connections.borrow().iter().filter(|own| own.borrow().server == database.server) {
            connection.borrow_mut().last_visible = database.visible();
        }
    }
    (database.server, database.log_start) = (database.server + 1, database.visible());
    (world.plugin.connected_to, world.plugin.lost) = (None, 0);
}

fn replicate(world: &mut World) {
    let [primary, replica] = &mut world.processes;
    for _ in 0..if replica.is_frozen() { 0 } else { world.random.usize(1..20) } {
        let Some((key, value)) = primary.keyspace.replication.pop_front() else { return };
        replica.keyspace.apply(&key, value, Audience::All);
        replica.hear(RedisEvent::KeyChanged(&key));
    }
}

fn evict_entry(world: &mut World) {
    let keyspace = &mut world.processes[PRIMARY].keyspace;
    let entries =
        keyspace.keys.iter().filter(|(_, value)| matches!(value, Value::Entry(..))).map(|(key, _)| key.clone());
    if let Some(key) = world.random.choice(entries.collect::<Vec<_>>()).filter(|_| keyspace.takes_writes()) {
        keyspace.write(&key, None, Audience::All);
    }
}

fn flush_redis(world: &mut World) {
    world.forget_calls_to(world.processes[PRIMARY].origin);
    let primary = &mut world.processes[PRIMARY];
    (primary.keyspace.keys, primary.keyspace.aof) = Default::default();
    primary.hear(RedisEvent::Flushed { db: None });
    world.promises.lose_writes_outside(&Keys::new(), &world.database);
    resynchronise(world);
}

/// Changes a setting that has the node start again.
fn reconfigure(world: &mut World, index: usize) {
    let process = &mut world.processes[index];
    let mut settings = process.node.settings().clone();
    settings.set("tables", if settings.tables == "*" { "*,other" } else { "*" }).unwrap();
    process.node.configure(&mut process.keyspace, settings).unwrap();
}

/// The replica loads all of the primary's keys.
fn resynchronise(world: &mut World) {
    let [primary, replica] = &mut world.processes;
    primary.keyspace.replication.clear();
    (replica.keyspace.keys, replica.keyspace.aof) = (primary.keyspace.keys.clone(), primary.keyspace.keys.clone());
    replica.hear(RedisEvent::DataReplaced);
}

fn restart(world: &mut World, index: usize, keys: Keys) {
    if index == PRIMARY {
        world.promises.lose_writes_outside(&keys, &world.database);
    }
    world.restart(index, keys);
    resynchronise(world);
}

/// Promotes the replica, however far behind it is. The old primary becomes its replica.
fn fail_over(world: &mut World) {
    world.forget_calls_to(world.processes[PRIMARY].origin);
    world.processes.swap(PRIMARY, REPLICA);
    world.promises.lose_writes_outside(&world.processes[PRIMARY].keyspace.keys, &world.database);
    for (index, process) in world.processes.iter_mut().enumerate() {
        (process.keyspace.is_replica, process.keyspace.is_paused) = (index == REPLICA, false);
        process.hear(RedisEvent::RoleChanged);
    }
    resynchronise(world);
}

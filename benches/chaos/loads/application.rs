//! What the application does without the module.

use std::time::{Duration, Instant};

use super::User;
use crate::ledger::{Addition, Outcome};
use crate::stage::ROWS;

/// Between the statements of a transaction.
const THINKING: Duration = Duration::from_millis(2);

/// Locks its rows in id order, on the table that takes the queued increments.
pub fn two_rows(user: &mut User) {
    let mut additions = [(); 2].map(|()| user.run.ledger("counters").begin(&mut user.rng));
    additions.sort_by_key(|addition| addition.id);
    commit(user, "counters", &additions);
}

pub fn one_row(user: &mut User) {
    let table = user.rng.choice(["items", "items", "accounts", "reports"]).unwrap();
    add_to_a_row(user, table);
}

/// The rows that come and go lie beyond those of the ledger.
pub fn change_mirror(user: &mut User) {
    let id = ROWS + user.rng.usize(..100);
    match user.rng.u8(..5) {
        0 => _ = user.mysql.call(|db| db.try_run(&format!("REPLACE INTO mirrored (id, v) VALUES ({id}, 0)"))),
        1 => _ = user.mysql.call(|db| db.try_run(&format!("DELETE FROM mirrored WHERE id = {id}"))),
        _ => add_to_a_row(user, "mirrored"),
    }
}

pub fn lock_table(user: &mut User) {
    let length = Duration::from_millis(user.rng.u64(500..3000));
    user.mysql.call(|db| {
        db.try_run("LOCK TABLES locked WRITE")?;
        user.run.sleep_until(Instant::now() + length);
        db.try_run("UNLOCK TABLES")
    });
}

pub fn set_key(user: &mut User) {
    let _ = user.redis.call(&format!("SET session:{} data EX 60", user.rng.u32(..1000)));
}

fn add_to_a_row(user: &mut User, table: &str) {
    let addition = user.run.ledger(table).begin(&mut user.rng);
    commit(user, table, &[addition]);
}

/// Makes the additions in one transaction, and settles them.
pub fn commit(user: &mut User, table: &str, additions: &[Addition]) -> Outcome {
    let mut outcome = Outcome::NotWritten;
    user.mysql.call(|db| {
        db.try_run("BEGIN")?;
        for Addition { id, amount } in additions {
            db.try_run(&format!("UPDATE {table} SET v = v + {amount} WHERE id = {id}"))?;
            std::thread::sleep(THINKING);
        }
        outcome = Outcome::Unknown;
        db.try_run("COMMIT")?;
        outcome = Outcome::Acknowledged;
        Ok(())
    });
    for addition in additions {
        user.run.ledger(table).settle(addition, outcome);
    }
    outcome
}

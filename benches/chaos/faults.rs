//! The faults. Each round strikes with every kind once, in an order that the seed picks.

use std::fmt::{self, Display};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use strum::{EnumIter, IntoEnumIterator};

use crate::connections::ToRedis;
use crate::outages::Part;
use crate::run::Run;
use crate::stage::{MAX_STALE, Stage};

#[derive(Clone, Copy, Debug, EnumIter)]
enum Fault {
    KillRedis,
    KillMysql,
    KillConnections,
    LoseCommitReply,
    PauseRedis,
    PauseMysql,
    StallConnections,
    StallBinlog,
    RotateBinlog,
    AlterTable,
    DropMirrorColumns,
    SwapMirror,
    Reload,
    GrantToModule,
    GrantToOthers,
}

pub struct Faults {
    rng: Rng,
    left_in_round: Vec<Fault>,
    struck: usize,
}

impl Faults {
    pub fn new(rng: Rng) -> Self {
        Self { rng, left_in_round: Vec::new(), struck: 0 }
    }

    /// Each fault has been undone by the time that this returns.
    pub fn strike_until(&mut self, end: Instant, stage: &mut Stage, run: &Run) {
        loop {
            run.sleep_until(end.min(Instant::now() + Duration::from_millis(self.rng.u64(500..4000))));
            if Instant::now() >= end || run.is_over() {
                return;
            }
            let fault = self.next();
            println!("{}", run.findings.timed(&format!("{fault:?}")));
            self.strike(fault, stage, run);
            self.struck += 1;
        }
    }

    fn next(&mut self) -> Fault {
        if self.left_in_round.is_empty() {
            self.left_in_round.extend(Fault::iter());
            self.rng.shuffle(&mut self.left_in_round);
        }
        self.left_in_round.pop().unwrap()
    }

    fn strike(&mut self, fault: Fault, stage: &mut Stage, run: &Run) {
        // About half of the pauses outlast the staleness bound.
        let (length, outages) = (MAX_STALE.mul_f64(0.1 + 1.8 * self.rng.f64()), &run.outages);
        match fault {
            Fault::KillRedis => outages.during(Part::Redis, || stage.kill_redis(length / 4)),
            Fault::KillMysql => outages.during(Part::Mysql, || stage.kill_mysql(length / 4)),
            Fault::KillConnections => outages.during(Part::Network, || stage.mysql().kill_module_connections()),
            Fault::LoseCommitReply => outages.during(Part::Network, || {
                stage.proxy().hold_reply_to("COMMIT");
                sleep(length / 4);
                stage.proxy().cut();
                stage.proxy().release();
            }),
            Fault::PauseRedis => outages.during(Part::Redis, || stage.pause_redis(length)),
            Fault::PauseMysql => outages.during(Part::Mysql, || stage.pause_mysql(length)),
            Fault::StallConnections => outages.during(Part::Network, || {
                stage.proxy().stall();
                sleep(length);
                stage.proxy().release();
            }),
            Fault::StallBinlog => outages.during(Part::Network, || {
                stage.proxy().stall_binlog();
                sleep(length);
                stage.proxy().release();
            }),
            Fault::RotateBinlog => self.run_sql(stage, &["FLUSH BINARY LOGS"; 3]),
            Fault::AlterTable => {
                let table = self.rng.choice(["items", "accounts", "counters"]).unwrap();
                let changes = ["ADD extra INT FIRST", "ADD INDEX extra (extra)", "DROP extra"];
                self.run_sql(stage, &changes.map(|change| format!("ALTER TABLE {table} {change}")));
            }
            Fault::DropMirrorColumns => {
                let changes = ["ADD a INT, ADD b INT, ADD c INT", "DROP a", "DROP b", "DROP c"];
                self.run_sql(stage, &changes.map(|change| format!("ALTER TABLE mirrored {change}")));
            }
            Fault::SwapMirror => self.run_sql(
                stage,
                &[
                    "CREATE TABLE successor LIKE mirrored",
                    "RENAME TABLE mirrored TO former",
                    "INSERT INTO successor SELECT * FROM former",
                    "RENAME TABLE successor TO mirrored",
                    "DROP TABLE former",
                ],
            ),
            Fault::Reload => _ = ToRedis::new(run, "RELOAD").call("MYCACHE.RELOAD"),
            Fault::GrantToModule => {
                self.run_sql(stage, &["GRANT SELECT ON other.* TO cache", "REVOKE SELECT ON other.* FROM cache"]);
            }
            Fault::GrantToOthers => self.run_sql(stage, &["GRANT SELECT ON other.* TO visitor"; 20]),
        }
    }

    /// The gaps let the module's reaction to one statement race with the next.
    fn run_sql(&mut self, stage: &mut Stage, statements: &[impl AsRef<str>]) {
        const DEADLOCK: u16 = 1213;
        /// MySQL's online DDL fails when anyone's write meets a duplicate meanwhile, as the rejected ones do.
        const DUPLICATE: u16 = 1062;
        let mut db = stage.mysql();
        for sql in statements.iter().map(AsRef::as_ref) {
            let mut attempt = sql.to_owned();
            while let Err(error) = db.try_run(&attempt) {
                match &error {
                    mysql::Error::MySqlError(own) if own.code == DEADLOCK => {}
                    mysql::Error::MySqlError(own) if own.code == DUPLICATE && attempt == sql => {
                        attempt += ", ALGORITHM = COPY";
                    }
                    _ => panic!("{attempt}: {error}"),
                }
            }
            let longest = self.rng.choice([1, 10, 100]).unwrap();
            sleep(Duration::from_millis(self.rng.u64(..longest)));
        }
    }
}

impl Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Faults: {}", self.struck)
    }
}

//! Decides which job may have a connection, so that what is slow or locked holds up nothing else.
//!
//! A subject's first job gets a connection of the pool. If slow jobs hold those, it gets a spare one. Its further jobs
//! leave a quarter of the pool free. Half of the spare connections are kept from subjects that are likely to be slow.

use std::num::NonZero;
use std::time::Duration;

use lru::LruCache;

use crate::base::Tick;
use crate::config::Rules;
use crate::ports::Subject;
use crate::schema::TableTag;

/// After a job that took this long, its subject is expected to be slow again.
const LONG_JOB: Duration = Duration::from_millis(100);
const MOST_REMEMBERED: NonZero<usize> = NonZero::new(8192).unwrap();

struct Running {
    subject: Subject,
    tables: Vec<TableTag>,
    sent: Tick,
}

pub struct Connections {
    /// Oldest first.
    running: Vec<Running>,
    /// The subjects whose last job was long.
    slow: LruCache<Subject, ()>,
}

impl Connections {
    pub fn new() -> Self {
        Self { running: Vec::new(), slow: LruCache::new(MOST_REMEMBERED) }
    }

    pub fn in_use(&self) -> usize {
        self.running.len()
    }

    /// Whether there is a connection for a subject that has none, and that gives no cause for doubt.
    pub fn has_free(&self, rules: &Rules, now: Tick) -> bool {
        let quick = || self.running.iter().rev().take_while(|job| now.since(job.sent) <= Rules::SLOW_QUERY).count();
        self.in_use() < rules.pool_size || (self.in_use() < rules.most_connections() && quick() < rules.pool_size)
    }

    /// `tables` are those that a query reads. A lock on one of them would stop it as it stops the other queries.
    pub fn admits(&self, subject: Subject, tables: impl Iterator<Item = TableTag>, rules: &Rules, now: Tick) -> bool {
        if self.running.iter().any(|job| job.subject == subject) {
            return self.in_use() < shared(rules);
        }
        let is_reserve = self.in_use() >= rules.pool_size + rules.spare_connections / 2;
        self.has_free(rules, now) && !(is_reserve && (self.slow.contains(&subject) || self.are_busy(tables)))
    }

    /// Whether several jobs are reading one of the tables.
    fn are_busy(&self, mut tables: impl Iterator<Item = TableTag>) -> bool {
        tables.any(|table| self.running.iter().filter(|job| job.tables.contains(&table)).count() > 1)
    }

    /// Whether slow jobs leave no subject a second connection.
    pub fn are_crowded(&self, rules: &Rules, now: Tick) -> bool {
        let is_slow = |job: &&Running| now.since(job.sent) > LONG_JOB || self.slow.contains(&job.subject);
        self.running.iter().filter(is_slow).count() >= shared(rules)
    }

    pub fn take(&mut self, subject: Subject, tables: Vec<TableTag>, sent: Tick) {
        self.running.push(Running { subject, tables, sent });
    }

    /// For the job that was `sent` then.
    pub fn give_back(&mut self, sent: Tick, now: Tick) {
        let Some(index) = self.running.iter().position(|job| job.sent == sent) else { return };
        let job = self.running.remove(index);
        if now.since(sent) > LONG_JOB {
            self.slow.put(job.subject, ());
        } else {
            self.slow.pop(&job.subject);
        }
    }
}

/// The part of the pool that subjects' further jobs may fill.
fn shared(rules: &Rules) -> usize {
    rules.pool_size - rules.pool_size / 4
}

#[cfg(test)]
mod tests {
    use std::iter::{empty, once};

    use super::*;
    use crate::config::Settings;
    use crate::schema::TableName;
    use crate::services::health::Ping;

    fn subject(number: usize) -> Subject {
        Subject::of::<Ping>(number)
    }

    /// Offers the subjects' jobs, one every 10 ms, and returns how many got a connection.
    fn offer(
        connections: &mut Connections,
        now: &mut Tick,
        subjects: impl Iterator<Item = usize>,
        table: Option<TableTag>,
    ) -> usize {
        let (rules, before) = (Settings::default().rules, connections.in_use());
        for subject in subjects.map(subject) {
            *now = now.after(Duration::from_millis(10));
            if connections.admits(subject, table.into_iter(), &rules, *now) {
                connections.take(subject, table.into_iter().collect(), *now);
            }
        }
        connections.in_use() - before
    }

    #[test]
    fn each_subject_gets_one_connection_however_many_the_others_want() {
        let (mut connections, mut now) = (Connections::new(), Tick::default());
        assert_eq!(offer(&mut connections, &mut now, [1, 2].into_iter().cycle().take(50), None), 6);
        assert_eq!(offer(&mut connections, &mut now, 3..100, None), 26);
    }

    #[test]
    fn quick_jobs_never_take_a_spare_connection() {
        let (mut connections, rules, now) = (Connections::new(), Settings::default().rules, Tick::default());
        (0..8).for_each(|number| connections.take(subject(number), Vec::new(), now));
        assert!(!connections.admits(subject(8), empty(), &rules, now));
    }

    #[test]
    fn any_number_of_queries_over_one_locked_table_leave_connections_for_the_rest() {
        let (mut connections, mut now) = (Connections::new(), Tick::default());
        let locked = TableTag::of(&TableName::new("app", "locked"));
        assert_eq!(offer(&mut connections, &mut now, 0..100, Some(locked)), 20);
        assert_eq!(offer(&mut connections, &mut now, once(100), None), 1);
    }

    #[test]
    fn subjects_that_were_slow_leave_connections_for_the_rest() {
        let (mut connections, mut now) = (Connections::new(), Tick::default());
        for number in 0..100 {
            let sent = now;
            now = sent.after(2 * LONG_JOB);
            connections.take(subject(number), Vec::new(), sent);
            connections.give_back(sent, now);
        }
        assert_eq!(offer(&mut connections, &mut now, 0..100, None), 20);
        assert_eq!(offer(&mut connections, &mut now, once(100), None), 1);
    }
}

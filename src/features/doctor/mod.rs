//! DOCTOR: what is wrong with Redis and the settings, and the report. `checkup` examines MySQL.

mod checkup;
mod report;

use std::time::Duration;

use self::checkup::{Checkup, Finding};
use self::report::Report;
use crate::base::Problem;
use crate::base::error::{Error, Result};
use crate::mysql::Session;
use crate::ports::{Job, Link, Purpose, Reply};
use crate::schema::sql;
use crate::services::feed::HookCheck;
use crate::services::{Call, Context, NoReply, Outcome};

/// A follower that has failed tries again within this time.
const FOLLOWER_RETRY: Duration = Duration::from_millis(1500);

struct Examine {
    checkup: Checkup,
    timeout: Duration,
}

impl Job for Examine {
    /// A failure here says nothing about the pool's connections, so it is kept from `Health`.
    type Output = Result<Report>;

    /// Only a new connection shows the current password and grants.
    fn run(&self, _: &mut Session, link: &Link) -> Result<Self::Output> {
        Ok(link.connector.connect(self.timeout).and_then(|mut session| self.checkup.run(&mut session)).map(Report::of))
    }
}

/// `of_features` is what the other features report.
pub fn run(cx: &mut Context, call: &Call, check_hooks: HookCheck, of_features: Vec<Problem>) -> Outcome {
    let mut report = of_mysql(cx, call, check_hooks)?;
    report.add(of_redis(cx));
    report.add(of_features.into_iter().map(Finding::of));
    report.add(of_settings(cx));
    Ok(Reply::text(report.text()))
}

fn of_mysql(cx: &mut Context, call: &Call, check_hooks: HookCheck) -> Result<Report, NoReply> {
    let (rules, Ok(blueprint)) = (cx.rules(), cx.tables.blueprint().cloned()) else {
        return Ok(Report::of([Finding::problem(
            "mycache.url is not set",
            "CONFIG SET mycache.url mysql://user@host/database",
        )]));
    };
    if let Some((_, outcome)) = call.finished::<Examine>() {
        let report = outcome.and_then(Clone::clone).inspect(|_| cx.scheduler.renew_connections(rules));
        return Ok(report.unwrap_or_else(|error| Report::of([of_connection(cx, &error)])));
    }
    // What kept the binlog from being followed may have been put right just now.
    let may_retry = cx.clock.since(call.arrived) < FOLLOWER_RETRY.min(rules.timeout * 2);
    if cx.feed.is_connecting(cx.now()) || (cx.feed.is_wanted() && !cx.feed.is_following() && may_retry) {
        return Err(NoReply::NextTick);
    }
    let checkup = Checkup {
        blueprint,
        patterns: cx.settings.tables.clone(),
        feed: rules.feed,
        binlog: cx.cache.binlog().clone(),
        patience: rules.timeout * 5,
        check_hooks,
    };
    cx.scheduler.hurry_login();
    Err(NoReply::job(Examine { checkup, timeout: rules.timeout }))
}

fn of_connection(cx: &Context, error: &Error) -> Finding {
    let (user, database) = cx.settings.access.address.as_ref().map_or(("", ""), |own| (&own.user, &own.database));
    let (user, database) = (sql::identifier(user), sql::identifier(database));
    let fix = match error.number {
        Some(1045 | 1698 | 1130) => {
            format!("Check mycache.password-file, or: CREATE USER {user} IDENTIFIED BY '<password>';")
        }
        Some(1044) => {
            // With no session, only this error names the account, as 'user'@'host'.
            let host = error.message.split_once("'@'").and_then(|(_, rest)| rest.split('\'').next()).unwrap_or("%");
            let host = sql::identifier(host);
            format!("GRANT SELECT ON {database}.* TO {user}@{host};  -- if the URL names the right database")
        }
        Some(Error::UNSUPPORTED_LOGIN) => {
            format!("ALTER USER {user} IDENTIFIED BY '<password>';  -- with the server's default method")
        }
        _ if cx.scheduler.is_balanced() => "Name the primary itself in mycache.url.".into(),
        Some(1129) => "Have MySQL forget this host's broken handshakes: mysqladmin flush-hosts".into(),
        Some(1049) => "Name an existing database in mycache.url.".into(),
        Some(1040 | 1203 | 1226) => "Raise max_connections in MySQL, or lower mycache.pool-size.".into(),
        _ => "Check the host and port in mycache.url, the mycache.tls settings, and that MySQL is running.".into(),
    };
    Finding::problem(&error.message, fix)
}

fn of_redis(cx: &Context) -> Vec<Finding> {
    let (redis, mut findings) = (&*cx.redis, Vec::new());
    if !redis.has_memory_limit() {
        let what = "Redis has no maxmemory, so the cache can grow until the machine runs out. Choose a limit:";
        findings.push(Finding::problem(what, "CONFIG SET maxmemory 1gb maxmemory-policy volatile-lru"));
    } else if !redis.evicts_keys_that_expire() {
        let what = "Redis's maxmemory-policy is noeviction, so the cache stops storing rows at 80% of maxmemory";
        findings.push(Finding::problem(what, "CONFIG SET maxmemory-policy volatile-lru"));
    }
    let keeps_for_good =
        cx.rules().ttl.is_zero() || cx.catalog.entries.iter().any(|entry| entry.policy.ttl == Some(Duration::ZERO));
    if keeps_for_good && redis.has_memory_limit() && !redis.evicts_any_key() {
        let what = "Redis cannot evict rows with a ttl of 0, so the cache stops storing them at 80% of maxmemory";
        findings.push(Finding::note(what, "Give them a ttl, or make maxmemory large enough for all of them."));
    }
    findings
        .extend(redis.missing_command(Purpose::Hits).or(redis.missing_command(Purpose::Inheriting)).map(Finding::of));
    findings
}

fn of_settings(cx: &Context) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !cx.settings.text("bypass").is_empty() {
        let what = "mycache.bypass sends some reads straight to MySQL";
        findings.push(Finding::note(what, "CONFIG SET mycache.bypass \"\""));
    }
    if cx.settings.access.address.as_ref().is_some_and(|address| address.password.is_some()) {
        let what = "CONFIG GET shows the password in mycache.url. Move it to a file:";
        findings.push(Finding::note(what, "CONFIG SET mycache.password-file /etc/redis/mycache.password"));
    }
    findings
}

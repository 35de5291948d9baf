//! `mycache_invalidate`, and `mycache_hook` for the generated triggers and the module's probes.
//!
//! A notice is answered before the function returns, and so before its transaction can commit. One that is not is
//! counted first, and the module drops what it might have covered when it hears the count.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant, UNIX_EPOCH};

use redis::Cmd;

use crate::links::{self, Links};
use crate::round::{Round, error_in, is_success};
use crate::target::Layout;
use crate::{Arguments, Outcome, required};

pub const NOTICE: &str = "MYCACHE.NOTICE";

/// How long a bulk statement goes without notices. The module is told twice this, to allow for its own clock.
const LEASE: Duration = Duration::from_millis(50);
/// The module caches no row with a longer id.
const LONGEST_ID_PART: usize = 16 * 1024;

/// A probe ends every lease, since it may come from a Redis that has restarted and knows of none.
static PROBES: AtomicU64 = AtomicU64::new(0);
/// When the functions were last created, in milliseconds since the epoch. Zero if the server started with them.
static INSTALLED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The start time of this thread's statement, and its progress in each table.
    static STATEMENT: RefCell<(Vec<u8>, Vec<Progress>)> = RefCell::default();
}

#[derive(Default)]
struct Progress {
    database: Vec<u8>,
    table: Vec<u8>,
    rows: u64,
    /// When the lease ends, and the count of probes when it was taken.
    lease: Option<(Instant, u64)>,
}

pub fn invalidate(arguments: &Arguments) -> Outcome {
    let arguments = required(arguments, "the table and the id")?;
    let is_too_long = |argument: &&[u8]| argument.len() > LONGEST_ID_PART;
    if arguments.iter().any(is_too_long) {
        return Err(format!("an id may be at most {LONGEST_ID_PART} bytes long"));
    }
    // In a cluster other shards have the id's other spellings, and the results of queries.
    Ok(notify_each(&links::current(), |layout| {
        let name: &[&str] = if layout.is_cluster() { &[NOTICE, "IDS"] } else { &["MYCACHE.INVALIDATE"] };
        redis::cmd(name[0]).arg(&name[1..]).arg(&arguments).clone()
    }))
}

/// `mycache_hook(event, statement time, database, table, ids...)`, or one of the two housekeeping calls.
pub fn hook(arguments: &Arguments) -> Outcome {
    match *arguments {
        [Some(b"probe"), Some(nonce)] => Ok(probe(nonce)),
        [Some(b"installed")] => {
            INSTALLED.store(UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64), SeqCst);
            Ok(true)
        }
        [Some(event), Some(started), Some(database), Some(table), ref ids @ ..] => {
            Ok(with_progress(started, database, table, |progress| change(progress, event, ids)))
        }
        _ => Err("this function is for the triggers that MYCACHE.HOOKS prints".into()),
    }
}

fn with_progress<R>(started: &[u8], database: &[u8], table: &[u8], work: impl FnOnce(&mut Progress) -> R) -> R {
    STATEMENT.with_borrow_mut(|(statement, tables)| {
        if statement != started || tables.len() > 100 {
            (*statement, *tables) = (started.to_vec(), Vec::new());
        }
        let known = tables.iter().position(|progress| progress.database == database && progress.table == table);
        let index = known.unwrap_or_else(|| {
            tables.push(Progress { database: database.to_vec(), table: table.to_vec(), ..Progress::default() });
            tables.len() - 1
        });
        work(&mut tables[index])
    })
}

fn change(progress: &mut Progress, event: &[u8], ids: &Arguments) -> bool {
    let (now, probes) = (Instant::now(), PROBES.load(SeqCst));
    if progress.lease.is_some_and(|(end, probes_then)| now < end && probes == probes_then) {
        return true;
    }
    let links = links::current();
    let notice = |kind: &str| redis::cmd(NOTICE).arg(kind).arg(&progress.database).arg(&progress.table).clone();
    // A cascade drops its table anyway, so from its second row on it gains nothing by single notices.
    let most_rows = if ids.is_empty() { 1 } else { links.config.bulk_rows };
    progress.rows += 1;
    if links.config.bulk_rows > 0 && progress.rows > most_rows {
        // The module drops the table and stores nothing in it for a while. Afterwards it locks rows to prove them.
        let is_granted = notify(&links, notice("TABLE").arg(2 * LEASE.as_millis() as u64));
        progress.lease = is_granted.then_some((now + LEASE, probes));
        return is_granted;
    }
    let (old, new) = ids.split_at(ids.len() / 2);
    let (kind, ids) = match event {
        b"update" if old == new => ("ROWS", old),
        b"delete" => ("ROWS", ids),
        _ => ("KEYS", ids),
    };
    match ids.iter().map(|id| id.filter(|id| id.len() <= LONGEST_ID_PART)).collect::<Option<Vec<_>>>() {
        Some(ids) if !ids.is_empty() => notify(&links, notice(kind).arg(ids)),
        _ => notify(&links, notice("TABLE").arg(0)),
    }
}

fn notify(links: &Links, notice: &Cmd) -> bool {
    notify_each(links, |_| notice.clone())
}

fn notify_each(links: &Links, notice: impl Fn(&Layout) -> Cmd) -> bool {
    let answers = Round::new(links).broadcast(|layout, _| notice(layout));
    let mut is_acknowledged = !answers.is_empty();
    for (link, replies) in answers.iter().filter(|(_, replies)| !is_success(replies)) {
        is_acknowledged = false;
        // These mean that the server has no such row cached.
        if !error_in(replies).is_some_and(|(code, _)| matches!(code, "NOTABLE" | "BADID" | "READONLY")) {
            link.count_loss();
        }
    }
    is_acknowledged
}

fn probe(nonce: &[u8]) -> bool {
    PROBES.fetch_add(1, SeqCst);
    let installed = INSTALLED.load(SeqCst) as f64 / 1000.0;
    links::current().report(|report| _ = report.arg(&nonce[..nonce.len().min(32)]).arg(installed))
}

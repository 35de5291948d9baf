//! INSPECT: says whether a row is cached, why not, and how it differs from MySQL.

use crate::base::Allowance;
use crate::base::error::{Error, Result};
use crate::cache::{Coverage, Reason, Table};
use crate::mysql::{Session, rows};
use crate::ports::{Job, Link, Permission, Reply, Subject};
use crate::schema::{Key, Row, TableDef};
use crate::services::reads::Overlay;
use crate::services::tables::Loaded;
use crate::services::{Call, Context, NoReply, Outcome};

struct FetchRow {
    table: Loaded,
    key: Key,
    allowance: Allowance,
}

impl Job for FetchRow {
    type Output = Option<rows::Found>;

    fn subject(&self) -> Subject {
        Subject::of::<Self>(self.table.id)
    }

    fn run(&self, session: &mut Session, link: &Link) -> Result<Self::Output> {
        self.allowance.reset();
        rows::fetch(session, link.connector.points(), &self.table.def, std::slice::from_ref(&self.key), &self.allowance)
    }
}

/// What MySQL has now, or why that is not known.
type Actual<'a> = Result<Option<&'a Row>>;

pub fn run(cx: &mut Context, overlay: &impl Overlay, call: &Call, table: &Loaded, asked: Key) -> Outcome {
    call.authorize(&asked, Permission::Read)?;
    let Some((_, outcome)) = call.finished::<FetchRow>().filter(|(job, _)| job.table.id == table.id) else {
        return Err(NoReply::job(FetchRow { table: table.clone(), key: asked, allowance: cx.allowance() }));
    };
    let (key, actual) = match outcome.map(|found| found.as_ref().map(|found| &found[0])) {
        Ok(Some(Ok(Some((own, row))))) => (own, Ok(Some(row))),
        Ok(Some(Ok(None))) => (&asked, Ok(None)),
        Ok(Some(Err(bad_id))) => return Err(bad_id.clone().into()),
        Ok(None) => {
            cx.cache.forget(table.id, Reason::Ddl);
            return Err(NoReply::Again);
        }
        Err(error) => (&asked, Err(error)),
    };
    call.authorize(key, Permission::Read)?;
    Ok(report(cx, table, key, &actual, overlay.has_writes_for(key))?)
}

fn report(cx: &Context, Loaded { id, def }: &Loaded, key: &Key, actual: &Actual, is_queued: bool) -> Result<Reply> {
    let (table, now, entry) = (cx.cache.table(*id).ok_or_else(Error::internal)?, cx.now(), cx.redis.peek(def, key));
    let read = entry.as_ref().and_then(|(stamp, _)| cx.cache.read_at(*id, key, *stamp));
    let differences = match (&entry, actual) {
        (Some((_, cached)), Ok(actual)) => differences(def, cached, *actual),
        _ => Vec::new(),
    };
    let (state, reason): (_, Option<String>) = match (&entry, read) {
        _ if is_queued => ("queued", Some("reads show it with its queued writes".into())),
        (Some(_), None) => ("dropped", Some("it is not served, and waits for the sweep".into())),
        (Some((stamp, _)), _) if now.since(cx.cache.proven_until(*id, *stamp)) >= cx.rules().max_stale => {
            ("unproven", Some("it is not served, because nothing shows that it is current within max-stale-ms".into()))
        }
        (Some(_), _) if differences.is_empty() => ("cached", None),
        (Some(_), _) => ("cached", Some(why_stale(table.coverage()).into())),
        (None, _) if cx.cache.remembers_absence(*id, key) => {
            ("absent", Some("it is remembered as having no row".into()))
        }
        (None, _) => ("not cached", Some(why_not_cached(cx, table, key, actual))),
    };
    let in_mysql =
        actual.as_ref().map_or_else(|error| Reply::text(error.to_string()), |row| Reply::count(row.is_some()));
    Ok(Reply::Map(vec![
        ("key", Reply::Bulk(key.to_vec())),
        ("state", Reply::text(state)),
        ("reason", reason.map_or(Reply::Nil, Reply::text)),
        ("mode", Reply::text(table.coverage().name())),
        ("age_ms", read.map_or(Reply::Nil, |read| Reply::count(now.since(read).as_millis()))),
        ("ttl_ms", cx.redis.time_to_live(key).map_or(Reply::Nil, Reply::Integer)),
        ("in_mysql", in_mysql),
        ("differences", Reply::Array(differences)),
    ]))
}

fn differences(def: &TableDef, cached: &Row, actual: Option<&Row>) -> Vec<Reply> {
    let missing = Row::new(def.columns.len(), 0);
    let actual = actual.unwrap_or(&missing);
    let value = |row: &Row, column| row.get(column).map_or(Reply::Nil, |value| Reply::Bulk(value.into()));
    let describe = |column: usize| {
        Reply::Map(vec![
            ("column", Reply::text(&def.columns[column].name)),
            ("cached", value(cached, column)),
            ("mysql", value(actual, column)),
        ])
    };
    cached.differences(actual).map(describe).collect()
}

fn why_stale(coverage: &Coverage) -> &'static str {
    match coverage {
        Coverage::Manual => "it differs from MySQL; with feed manual, the writer has to call MYCACHE.INVALIDATE",
        Coverage::None(_) => "it differs from MySQL; the table has no feed, so it may until max-stale-ms has passed",
        _ => {
            "it differs from MySQL; if it still does after MYCACHE.SYNC, the write bypassed the feed, and \
             MYCACHE.VERIFY repairs it"
        }
    }
}

fn why_not_cached(cx: &Context, table: &Table, key: &Key, actual: &Actual) -> String {
    let why = match (actual, table.coverage()) {
        _ if table.is_bypassed() => "mycache.bypass covers its table",
        (Ok(None), _) => "MySQL has no such row",
        (Ok(Some(row)), _) if row.size() > cx.rules().max_row_bytes => "it is larger than mycache.max-row-bytes",
        _ if !cx.cache.is_home_of(key) => "its id is routed away from its key's slot",
        (_, Coverage::None(problem)) => return problem.to_string(),
        _ if !cx.redis.has_room(true) => "Redis is near maxmemory, and cannot evict",
        _ => "it has not been read since it last changed, expired or was evicted",
    };
    why.into()
}

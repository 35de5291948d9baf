//! SQL: finds the shape and the result's key for a client's statement. From there on it is read like any query.

mod report;
mod statements;
mod usage;

use std::sync::Arc;

use self::statements::Statements;
use self::usage::Usage;
use crate::base::error::Code;
use crate::cache::Reason;
use crate::schema::{Key, Name, Origin, QueryDef, TableId};
use crate::services::health::Ping;
use crate::services::tables::{self, Loaded};
use crate::services::{Call, Context, Event, Feature, Fields, NoReply};

#[derive(Default)]
pub struct Sql {
    statements: Statements,
    usage: Usage,
}

/// What a call of SQL asks for.
pub struct Asked<'a> {
    pub query: Loaded<Arc<QueryDef>>,
    pub key: Key,
    /// The arguments after the parameters.
    pub options: &'a [&'a [u8]],
}

impl Sql {
    pub fn resolve<'a>(&mut self, cx: &mut Context, call: &Call<'a>) -> Result<Asked<'a>, NoReply> {
        if !cx.rules().allows_sql {
            return Err(Code::NoQuery.because("MYCACHE.SQL is off; set mycache.sql to yes").into());
        }
        cx.tables.blueprint()?;
        let Some(quoting) = cx.scheduler.quoting() else {
            // The first connection shows how the server reads quotes.
            let failure = call.finished::<Ping>().and_then(|(_, outcome)| outcome.err());
            return Err(failure.map_or_else(|| NoReply::job(Ping), NoReply::Error));
        };
        let statement = self.statements.read(cx, call.arguments[1], quoting)?;
        let (key, options) = statement.key_for(&call.arguments[2..])?;
        let query = tables::find_made(cx, call, statement.stem(), || Name::Shape(statement.shape().clone()))?;
        Ok(Asked { query, key, options })
    }
}

impl Feature for Sql {
    fn hear(&mut self, cx: &mut Context, event: &Event) {
        if let Event::ShapeLoaded(id) = event {
            self.usage.add(cx, *id);
        }
    }

    fn tick(&mut self, cx: &mut Context) {
        if !cx.rules().allows_sql && !self.usage.is_empty() {
            cx.scheduler.discard(std::mem::take(self));
            tables::forget(cx, |origin| matches!(origin, Origin::Shape(_)), Reason::Settings);
        }
    }

    fn status(&self, cx: &Context, table: Option<TableId>) -> Fields {
        if table.is_some() { Vec::new() } else { report::fields(self.usage.loaded(cx)) }
    }
}

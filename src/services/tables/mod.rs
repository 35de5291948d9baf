//! Which definitions are loaded, on their way, or refused.

mod finding;
mod forgetting;
mod loading;
mod loads;
mod required;

use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;

pub use self::finding::{
    Loaded, TableRef, by_id, find_made, find_query, find_table, id_of, id_of_query, named_query, owner_of,
    recheck_on_misfit,
};
pub use self::forgetting::{alter, forget, forget_tables, go_on_altering};
#[cfg(test)]
pub use self::loading::LoadDefinition;
pub use self::loading::{LOAD_PACE, adopt, catch_up, finish_load, required_left, start_load};
use self::loads::Loads;
use self::required::Required;
use super::{Call, NoReply};
use crate::base::Tick;
use crate::base::error::{Code, Error, Result};
use crate::binlog::Alteration;
use crate::mysql::definitions::Blueprint;
use crate::ports::CallId;
use crate::schema::{Name, OnChange, Origin, TableId, TableName};

const MOST_QUEUED: usize = 10_000;
const MOST_REMEMBERED: NonZero<usize> = NonZero::new(2048).unwrap();
/// How long a refusal answers the callers that cannot wait.
const REFUSAL_LIFE: Duration = Duration::from_secs(1);
/// The same for all callers of a shape that the module itself has refused. DDL or a new catalog ends it sooner.
const SHAPE_REFUSAL_LIFE: Duration = Duration::from_secs(30);
/// How many definitions one step goes through, where there may be thousands.
const STEP: usize = 64;

pub struct Tables {
    /// `None` while there is no URL.
    blueprint: Option<Arc<Blueprint>>,
    loads: Loads,
    required: Required,
    /// For callers that cannot wait, who would otherwise never learn that a table does not exist.
    refusals: LruCache<Name, (Tick, Error)>,
    /// Labels by other spellings, such as `database.table`.
    labels: LruCache<Box<[u8]>, String>,
    folds_names: bool,
    /// When the tables that must stay loaded are next asked for.
    loads_due: Tick,
    /// The query after which `recheck_queries` goes on.
    rechecked: String,
    recheck_due: Tick,
    /// The alteration that is being applied, and the definitions that have yet to be compared with it.
    altering: Option<(Alteration, Vec<TableId>)>,
    last_ddl: Tick,
}

impl Tables {
    pub fn new(blueprint: Option<Blueprint>) -> Self {
        let mut tables = Self {
            blueprint: None,
            loads: Loads::default(),
            required: Required::default(),
            refusals: LruCache::new(MOST_REMEMBERED),
            labels: LruCache::new(MOST_REMEMBERED),
            folds_names: false,
            loads_due: Tick::default(),
            rechecked: String::new(),
            recheck_due: Tick::default(),
            altering: None,
            last_ddl: Tick::default(),
        };
        if let Some(blueprint) = blueprint {
            tables.replace_blueprint(Arc::new(blueprint));
        }
        tables
    }

    pub fn blueprint(&self) -> Result<&Arc<Blueprint>> {
        self.blueprint.as_ref().ok_or_else(|| Code::MysqlDown.because("mycache.url is not set"))
    }

    /// Returns the old one.
    pub fn replace_blueprint(&mut self, new: Arc<Blueprint>) -> Option<Arc<Blueprint>> {
        let mirrors = new.tables.0.iter().filter(|(_, entry)| entry.policy.on_change == OnChange::Mirror);
        let names =
            mirrors.map(|(name, _)| Name::Table(name.clone())).chain(new.queries.keys().cloned().map(Name::Query));
        self.required.start_over(names, |name| new.queries.contains_key(name));
        self.loads_due = Tick::default();
        self.blueprint.replace(new)
    }

    pub fn load(&mut self, name: Name, call: Option<CallId>, deadline: Tick) {
        self.loads.add(name, call, deadline);
    }

    pub fn is_loading(&self, name: &Name) -> bool {
        self.loads.contains(name)
    }

    pub fn required(&self) -> &Required {
        &self.required
    }

    /// What is being loaded, or was refused, may be out of date if it depends on something that `concerns` picks.
    pub fn overtake_loads(&mut self, concerns: impl Fn(Origin) -> bool + 'static) {
        self.refusals.clear();
        self.loads.overtake(Rc::new(concerns));
    }

    /// Like `overtake_loads`, for a change in MySQL.
    fn note_ddl(&mut self, now: Tick, concerns: impl Fn(Origin) -> bool + 'static) {
        self.last_ddl = now;
        self.required.note_ddl();
        self.overtake_loads(concerns);
    }

    /// When a change in MySQL was last reported that may have outdated a definition.
    pub fn last_ddl(&self) -> Tick {
        self.last_ddl
    }

    /// Whether the server ignores letter case in table names.
    pub fn set_folds_names(&mut self, folds_names: bool) {
        self.folds_names = folds_names;
    }

    /// The name as a definition would have it.
    pub fn stored_name(&self, name: TableName) -> TableName {
        if self.folds_names { name.lowercase() } else { name }
    }

    fn label_of(&self, name: &TableName) -> Option<String> {
        let scope = &self.blueprint.as_ref()?.scope;
        Some(if self.folds_names { scope.lowercase().label(&name.lowercase()) } else { scope.label(name) })
    }

    fn wait_for(&self, call: &Call, name: Name) -> NoReply {
        let is_shape = matches!(name, Name::Shape(_));
        match self.refusals.peek(&name) {
            Some((at, error)) if !call.may_block && call.arrived.since(*at) < REFUSAL_LIFE => error.clone().into(),
            // An application sends the same statements again and again, also those that are refused.
            Some((at, error)) if is_shape && error.number.is_none() && call.arrived.since(*at) < SHAPE_REFUSAL_LIFE => {
                error.clone().into()
            }
            _ if is_shape && !self.loads.has_room_for_shape(&name) => {
                Code::Overloaded.because("too many new statements are waiting for MySQL").into()
            }
            _ if self.loads.queued() >= MOST_QUEUED => {
                Code::Overloaded.because("too many unknown tables are waiting for MySQL").into()
            }
            _ => NoReply::Load(name),
        }
    }
}

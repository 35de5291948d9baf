//! The commands: their metadata here, and in the submodules how each reads its arguments and shapes its reply.

mod admin;
mod batch;
mod evict;
mod find;
mod hooks;
mod ids;
mod options;
mod query;
mod read;
mod write;

use crate::ports::Argument::{self, Clause, Flag, Group, Integer, Optional, Repeated, Text};
use crate::ports::{Command, Reply, Routing};
use crate::runtime::{Registered, Turn, operations};
use crate::services::tables::{self, Loaded};
use crate::services::{Call, Outcome};

const TABLE: Argument = Text("table");
const IDS: Argument = Repeated(&Text("id"));

const FIELDS: Argument = Optional(&Clause("FIELDS", &[Integer("numcolumns"), Repeated(&Text("column"))]));
const PARAMETERS: Argument = Optional(&Repeated(&Text("parameter")));
const JSON: Argument = Optional(&Flag("JSON"));
const COLUMNS: Argument = Optional(&Flag("COLUMNS"));
const FRESH: Argument = Optional(&Flag("FRESH"));

const ONE_ROW: Command = Command {
    name: "",
    summary: "",
    complexity: "O(N) where N is the number of columns",
    flags: "readonly",
    categories: "read hash",
    tips: "",
    arity: -3,
    routing: Routing::Word(2),
    arguments: &[TABLE, IDS],
};
/// Redis cannot tell ids from the further parts of a composite key, so the module applies the slot rule itself.
const MANY_ROWS: Command = Command { complexity: "O(N) where N is the number of ids", ..ONE_ROW };
const NO_ROW: Command = Command {
    complexity: "O(1)",
    flags: "",
    categories: "",
    arity: 1,
    routing: Routing::None,
    arguments: &[],
    ..ONE_ROW
};
const WRITE: Command = Command { flags: "write deny-oom", categories: "write hash", ..ONE_ROW };
const VALUES: Argument = Optional(&Clause("FIELDS", &[Integer("numcolumns"), Repeated(&Text("column value"))]));
const NULLS: Argument = Optional(&Clause("NULLS", &[Integer("numnulls"), Repeated(&Text("null-column"))]));
const UPSERT: Argument = Optional(&Flag("UPSERT"));
const ALL_SHARDS: &str = "request_policy:all_shards response_policy:all_succeeded";

/// Evictions are not flagged `write`: Redis would hold them through a write pause, while reads carry on.
pub static ALL: &[Registered] = &[
    (
        Command {
            name: "mycache.get",
            summary: "Returns a MySQL row, from the cache if it is there",
            arguments: &[TABLE, IDS, FIELDS, JSON, COLUMNS, FRESH],
            ..ONE_ROW
        },
        read::get,
    ),
    (
        Command {
            name: "mycache.getkey",
            summary: "Returns the MySQL row that has this Redis key",
            arity: -2,
            routing: Routing::Key,
            arguments: &[Text("key"), FIELDS, JSON, COLUMNS, FRESH],
            ..ONE_ROW
        },
        read::get_key,
    ),
    (
        Command {
            name: "mycache.mget",
            summary: "Returns several rows of a table. It takes only ids; BATCH has GET's options",
            ..MANY_ROWS
        },
        read::mget,
    ),
    (
        Command {
            name: "mycache.mgetjson",
            summary: "Returns several rows of a table as JSON. It takes only ids; BATCH has GET's options",
            ..MANY_ROWS
        },
        read::mget_json,
    ),
    (Command { name: "mycache.key", summary: "Returns a row's Redis key", complexity: "O(1)", ..ONE_ROW }, read::key),
    (
        Command {
            name: "mycache.query",
            summary: "Returns the rows of a query in the catalog, from the cache if they are there",
            complexity: "O(N) where N is the size of the result",
            arity: -2,
            arguments: &[Text("name"), PARAMETERS, JSON, COLUMNS, FRESH],
            ..ONE_ROW
        },
        query::query,
    ),
    (
        Command {
            name: "mycache.sql",
            summary: "Returns the rows of a SELECT, from the cache if they are there",
            complexity: "O(N) where N is the size of the statement and of its result",
            arity: -2,
            routing: Routing::Word(1),
            arguments: &[Text("statement"), PARAMETERS, JSON, COLUMNS, FRESH],
            ..ONE_ROW
        },
        query::sql,
    ),
    (
        Command {
            name: "mycache.find",
            summary: "Returns the rows whose indexed columns have these values, from the cache if they are there",
            complexity: "O(N) where N is the size of the result",
            arity: -4,
            routing: Routing::Word(3),
            arguments: &[
                TABLE,
                Text("column[,column...]"),
                Repeated(&Text("value")),
                FIELDS,
                Optional(&Clause("LIMIT", &[Integer("rows")])),
                JSON,
                COLUMNS,
                FRESH,
            ],
            ..ONE_ROW
        },
        find::find,
    ),
    (
        Command {
            name: "mycache.batch",
            summary: "Runs several of GET, FIND, QUERY and SQL, each after its number of words, and returns their replies",
            complexity: "O(N) where N is the size of the replies",
            routing: Routing::None,
            arguments: &[Repeated(&Group("read", &[Integer("numwords"), Repeated(&Text("word"))]))],
            ..ONE_ROW
        },
        batch::batch,
    ),
    (
        Command {
            name: "mycache.insert",
            summary: "Inserts a row into MySQL, and returns its id",
            arity: -2,
            routing: Routing::None,
            arguments: &[TABLE, VALUES, NULLS],
            ..WRITE
        },
        write::insert,
    ),
    (
        Command {
            name: "mycache.update",
            summary: "Sets columns of a row in MySQL",
            arguments: &[TABLE, IDS, VALUES, NULLS, UPSERT],
            ..WRITE
        },
        write::update,
    ),
    (
        Command {
            name: "mycache.incrby",
            summary: "Adds to a column of a row in MySQL, and returns the new value",
            arity: -5,
            arguments: &[TABLE, IDS, Text("column"), Text("amount"), UPSERT],
            ..WRITE
        },
        write::increment,
    ),
    (Command { name: "mycache.deleterow", summary: "Deletes a row in MySQL", ..WRITE }, write::delete),
    (
        Command {
            name: "mycache.drain",
            summary: "Waits until the writes that are queued so far have been applied or set aside",
            categories: "write blocking",
            tips: ALL_SHARDS,
            ..NO_ROW
        },
        write::drain,
    ),
    (
        Command {
            name: "mycache.invalidate",
            summary: "Drops rows from the cache, and returns how many were cached",
            flags: "",
            categories: "write",
            ..MANY_ROWS
        },
        evict::invalidate,
    ),
    (
        Command {
            name: "mycache.flush",
            summary: "Drops all cached entries of a table or query, or with * of all",
            categories: "write dangerous",
            tips: ALL_SHARDS,
            arity: 2,
            arguments: &[TABLE],
            ..NO_ROW
        },
        evict::flush,
    ),
    (
        Command {
            name: "mycache.sync",
            summary: "Waits until reads show everything that MySQL has committed so far",
            categories: "read blocking",
            tips: ALL_SHARDS,
            ..NO_ROW
        },
        operations::sync,
    ),
    (
        Command {
            name: "mycache.warm",
            summary: "Loads a table in the background, or with STOP ends that",
            categories: "write dangerous",
            tips: ALL_SHARDS,
            arity: -2,
            arguments: &[
                TABLE,
                Optional(&Clause("LIMIT", &[Integer("rows")])),
                Optional(&Clause("RATE", &[Integer("rows-per-second")])),
                Optional(&Flag("STOP")),
            ],
            ..NO_ROW
        },
        admin::warm,
    ),
    (
        Command {
            name: "mycache.reload",
            summary: "Reads the catalog and the password file again",
            complexity: "O(N) where N is the number of tables in the catalog",
            categories: "admin dangerous",
            tips: "request_policy:all_nodes response_policy:all_succeeded",
            ..NO_ROW
        },
        admin::reload,
    ),
    (
        Command {
            name: "mycache.hooks",
            summary: "Prints the SQL script that installs or drops the triggers for a table, or with * for every table",
            complexity: "O(N) where N is the number of tables",
            categories: "admin",
            arity: -2,
            arguments: &[TABLE, Optional(&Flag("DROP"))],
            ..NO_ROW
        },
        hooks::hooks,
    ),
    (
        Command {
            name: "mycache.notice",
            summary: "Sent by the MySQL plug-in, to report changes and its own state",
            flags: "allow-loading allow-stale deny-script",
            categories: "write dangerous",
            arity: -4,
            arguments: &[Text("kind"), Repeated(&Text("detail"))],
            ..NO_ROW
        },
        hooks::notice,
    ),
    (
        Command {
            name: "mycache.status",
            summary: "Reports health and counters, overall or for one table or query",
            complexity: "O(N) where N is the number of tables",
            tips: "nondeterministic_output",
            arity: -1,
            arguments: &[Optional(&TABLE)],
            ..NO_ROW
        },
        admin::status,
    ),
    (
        Command {
            name: "mycache.inspect",
            summary: "Says whether a row is cached, why not, and how it differs from MySQL",
            tips: "nondeterministic_output",
            ..ONE_ROW
        },
        admin::inspect,
    ),
    (
        Command {
            name: "mycache.verify",
            summary: "Compares the cached rows of a table, or with * of all, with MySQL, and drops the wrong ones",
            complexity: "O(N) where N is the number of keys",
            categories: "admin dangerous",
            tips: "request_policy:all_shards response_policy:special",
            arity: -2,
            arguments: &[TABLE, Optional(&Clause("SAMPLE", &[Integer("rows")]))],
            ..NO_ROW
        },
        admin::verify,
    ),
    (
        Command {
            name: "mycache.doctor",
            summary: "Checks the set-up, and prints each problem with its fix",
            complexity: "O(N) where N is the number of tables",
            categories: "admin dangerous",
            tips: "nondeterministic_output request_policy:all_nodes response_policy:special",
            ..NO_ROW
        },
        operations::doctor,
    ),
    (
        Command { name: "mycache.help", summary: "Lists the commands", flags: "allow-loading allow-stale", ..NO_ROW },
        help,
    ),
];

pub fn find(name: &[u8]) -> Option<&'static Registered> {
    ALL.iter().find(|(command, _)| command.name.as_bytes().eq_ignore_ascii_case(name))
}

fn help(_: &mut Turn, _: &Call) -> Outcome {
    let lines = ALL.iter().flat_map(|(command, _)| [command.usage(), format!("    {}.", command.summary)]);
    Ok(Reply::Array(lines.map(Reply::text).collect()))
}

/// Runs `work` on the table that the call's first argument names.
fn on_table(turn: &mut Turn, call: &Call, work: impl FnOnce(&mut Turn, Loaded) -> Outcome) -> Outcome {
    on_named_table(turn, call, call.arguments[1], work)
}

fn on_named_table(
    turn: &mut Turn,
    call: &Call,
    name: &[u8],
    work: impl FnOnce(&mut Turn, Loaded) -> Outcome,
) -> Outcome {
    let table = tables::find_table(&mut turn.cx, call, name)?;
    let id = table.id;
    let outcome = work(turn, table);
    tables::recheck_on_misfit(&turn.cx, call, id, outcome)
}

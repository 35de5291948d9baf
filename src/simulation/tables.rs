//! The simulated schema: a table for each way of being cached, and a query. Each has the columns `id` and `v`.

use crate::config::catalog::Tables;
use crate::schema::{
    Collation, ColumnRule, FacetId, Given, Key, KeyType, Omitted, QueryDef, Row, TableDef, TableName, TextType, key,
};

pub const ROWS: usize = 4;
/// The values that `v` has in `Table::Grouped`.
pub const GROUPS: i64 = 3;
pub const QUERY: &str = "by_group";
const NAMES: [&str; ROWS] = ["Ann", "bob", "CAROL", "Dän"];
pub const BIGINT: KeyType = KeyType::Integer { bytes: 8, unsigned: false };

pub const CATALOG: &str = r#"
table.hooked = { feed = "hooks" }
table.mirrored = { on_change = "mirror", preload = true }
table.grandchild = { on_change = "refresh" }
table.through = { write = "through" }
table.behind = { write = "behind" }
table.hooked_behind = { write = "behind", feed = "hooks" }
query.by_group = { sql = "SELECT id FROM grouped WHERE v = ?" }
"#;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    Plain,
    /// Its key is text, which is found in any letter case, with or without accents.
    Named,
    Hooked,
    Mirrored,
    /// The query reads it.
    Grouped,
    Through,
    Behind,
    HookedBehind,
    // See `family`.
    Parent,
    Child,
    Grandchild,
}

/// A table and the index of one of its rows.
pub type RowId = (Table, usize);

impl Table {
    pub fn of(name: &TableName) -> Self {
        name.table.parse().unwrap()
    }

    pub fn label(self) -> &'static str {
        self.into()
    }

    pub fn name(self) -> TableName {
        TableName::new("app", self.label())
    }

    pub fn has_hooks(self) -> bool {
        matches!(self, Self::Hooked | Self::HookedBehind)
    }

    /// Each write adds a bit of its own to such a row, so a value shows exactly which writes it has.
    pub fn is_counter(self) -> bool {
        matches!(self, Self::Through | Self::Behind | Self::HookedBehind)
    }

    /// As the row spells it.
    pub fn id(self, row: usize) -> String {
        if self == Self::Named { NAMES[row].into() } else { row.to_string() }
    }

    /// The index of the row that any spelling of `key` finds.
    pub fn row_of(self, key: &[u8]) -> usize {
        let id = key::parts(key).next().unwrap();
        (0..ROWS).find(|&row| plain(self.id(row).as_bytes()) == plain(&id)).unwrap()
    }

    /// `version` counts the ALTER TABLE statements so far.
    pub fn definition(self, catalog: &Tables, version: u64) -> TableDef {
        let text = KeyType::Text(TextType::Characters { charset: "utf8mb4".into() }, Collation::Linguistic);
        let kind = if self == Self::Named { text } else { BIGINT };
        let rule = |kind| ColumnRule {
            kind: Some(kind),
            sql_type: "bigint".into(),
            is_json: false,
            is_rewritten: false,
            allows_zero_dates: false,
            is_nullable: false,
            longest: 20,
            omitted: Omitted::Refused,
        };
        let (policy, rules) = (catalog.policy(&self.name()), vec![rule(kind.clone()), rule(BIGINT)]);
        let mut def = TableDef { policy, rules, shape: version, ..TableDef::sample(self.label(), kind) };
        super::family::add_foreign_keys(&mut def);
        def.backing.table_digests.insert(self.name(), version);
        def
    }

    pub fn stored_row(self, def: &TableDef, row: usize, value: i64) -> (Key, Row) {
        let mut stored = Row::new(2, 0);
        stored.set(0, self.id(row).as_bytes());
        stored.set(1, value.to_string().as_bytes());
        (def.key_of([self.id(row)]).unwrap(), stored)
    }
}

/// The same for all spellings of an id.
pub fn plain(id: &[u8]) -> String {
    String::from_utf8_lossy(id).to_lowercase().replace('ä', "a")
}

pub fn number(text: &[u8]) -> i64 {
    str::from_utf8(text).unwrap().parse().unwrap()
}

/// The value of `v` in the key of a result of the query, of a FIND or of a statement.
pub fn group_of(key: &[u8]) -> i64 {
    match &Given::all_in(key)[..] {
        [values] => number(&values[0].text),
        _ => number(&key::parts(key).next().unwrap()),
    }
}

/// How the query reads `v`.
pub fn group_facet(query: &QueryDef) -> FacetId {
    query.watched()[0].facets[0].id()
}

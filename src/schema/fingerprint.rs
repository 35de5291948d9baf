//! The facts of a definition that decide whether an entry which another process stored is right and readable here.
//!
//! They say where the entry is, what it holds, and which changes would have evicted it. Left out is what each process
//! applies for itself: the ttl, which every hit checks, a column's JSON form, how rows are locked, reloaded and written,
//! and the wording of messages. The structs are taken apart in full, so that a new field must be put on one side.

use xxhash_rust::xxh3::Xxh3Default;

use super::{
    Backing, Cascade, Cause, Collation, Definition, Dependency, FeedMode, ForeignKey, Hop, KeyColumn, KeyType,
    LinkedColumn, Policy, QueryDef, TableDef, TableName, Template, Term, TextType,
};

/// Raise this when stored entries change their form or meaning. Every user's cached rows then start cold.
const VERSION: u64 = 1;

pub(super) fn of(def: &Definition) -> u64 {
    let mut facts = Facts(Xxh3Default::new());
    facts.number(VERSION).bytes(def.stem()).list(def.fields(), |facts, field| facts.text(&field.name));
    match def {
        Definition::Table(table) => facts.text("table").table(table),
        Definition::Query(query) => facts.text("typed query").query(query),
    };
    facts.backing(def.backing()).flag(def.feed_obstacle().is_some()).0.digest()
}

/// What decides the points that a facet gives to logged values.
pub(super) fn of_facet(super::Facet { ordinal, kind, collation, casing }: &super::Facet) -> u64 {
    let mut facts = Facts(Xxh3Default::new());
    match kind {
        KeyType::Text(text, _) => {
            facts.text_type(text).list(collation.as_slice(), |facts, name| facts.text(name)).number(*casing as u8)
        }
        _ => facts.kind(kind),
    };
    facts.index(ordinal).0.digest()
}

/// Numbers have a fixed width, and texts and lists begin with their length, so different facts give different bytes.
struct Facts(Xxh3Default);

impl Facts {
    fn table(&mut self, table: &TableDef) -> &mut Self {
        let TableDef {
            name,
            policy,
            key,
            shape,
            lineage,
            // These three are added for tables and queries alike.
            stem: _,
            columns: _,
            backing: _,
            // The stem holds the label, and the DDL digest covers the engine.
            label: _,
            engine: _,
            is_star: _,
            clustered_index: _,
            is_decodable: _,
            rules: _,
            types: _,
            queue_obstacle: _,
            skipped_times: _,
            ties: _,
        } = table;
        let Policy { feed, exclude, ttl: _, never_locks: _, on_change: _, write: _, id_owner: _ } = policy;
        self.name(name).number(*shape).list(key, Self::key_column);
        lineage.hops.iter().fold(&mut *self, Self::hop);
        self.list(exclude, |facts, column| facts.text(column)).list(feed.as_slice(), Self::feed)
    }

    fn query(&mut self, query: &QueryDef) -> &mut Self {
        let QueryDef {
            name,
            is_timed,
            template,
            parameters,
            dependencies,
            // The template shows it.
            page: _,
            timeout: _,
            // The stem shows it.
            kind: _,
            guarded_by: _,
            views,
            calls_stored_function,
            columns,
            stem: _,
            backing: _,
            ttl: _,
        } = query;
        self.text(name).flag(*is_timed).template(template);
        self.list(parameters, |facts, parameter| facts.list(parameter.as_slice(), |facts, (kind, _)| facts.kind(kind)));
        self.list(dependencies, Self::dependency).list(views, Self::name).flag(*calls_stored_function);
        // A stored result has these names, and its JSON is already rendered.
        self.list(columns, |facts, (name, is_json)| facts.text(name).flag(*is_json))
    }

    fn backing(&mut self, backing: &Backing) -> &mut Self {
        // Of the last four, it counts only whether there is any obstacle to a feed.
        let Backing {
            ddl_digest,
            table_digests: _,
            cascades,
            foreign_keys,
            hidden: _,
            merged_into: _,
            foreign_engine: _,
            volatility: _,
        } = backing;
        self.number(*ddl_digest).list(cascades, Self::cascade);
        // The cascades tell whether there are any.
        foreign_keys.iter().fold(self, Self::foreign_key)
    }

    fn foreign_key(&mut self, key: &ForeignKey) -> &mut Self {
        let ForeignKey { child, columns, parent, referenced, on_delete, on_update } = key;
        self.name(child).list(columns, Self::linked_column).name(parent).list(referenced, Self::linked_column);
        self.number(*on_delete as u8).number(*on_update as u8)
    }

    fn hop(&mut self, Hop { key, above }: &Hop) -> &mut Self {
        self.foreign_key(key).list(above.as_slice(), |facts, above| facts.list(above, Self::hop))
    }

    fn linked_column(&mut self, column: &LinkedColumn) -> &mut Self {
        // The DDL digest covers the last, and the rest of a facet.
        let LinkedColumn { name, facet, is_readable, is_automatic: _ } = column;
        self.text(name).flag(facet.is_some()).flag(*is_readable)
    }

    fn key_column(&mut self, KeyColumn { column, ordinal, kind, sql_type: _ }: &KeyColumn) -> &mut Self {
        self.index(column).index(ordinal).kind(kind)
    }

    fn cascade(&mut self, Cascade { parent, cause }: &Cascade) -> &mut Self {
        self.name(parent);
        match cause {
            Cause::Delete { is_logged_as_update } => self.text("delete").flag(*is_logged_as_update),
            Cause::Update { column, ordinal, is_automatic } => {
                self.text("update").text(column).list(ordinal.as_slice(), Self::index).flag(*is_automatic)
            }
        }
    }

    fn dependency(&mut self, dependency: &Dependency) -> &mut Self {
        let Dependency { table, used, filter, may_be_looked_up: _, row_key: _, is_decodable: _, explanation: _ } =
            dependency;
        self.name(table).list(used.as_slice(), |facts, used| facts.list(used, Self::index));
        self.list(&filter.alternatives, |facts, terms| facts.list(terms, Self::term))
    }

    fn term(&mut self, term: &Term) -> &mut Self {
        self.list(term.ordinals(), Self::index);
        self.list(term.subject().as_slice(), |facts, subject| facts.number(of_facet(&subject.facet)));
        match term {
            Term::Compare(_, comparison) => self.text("compare").text(&comparison.render(|value| format!("{value:?}"))),
            Term::Joined { parent, column, .. } => self.text("joined").index(parent).index(&column.facet.ordinal),
            Term::Other { sql, .. } => self.text("other").template(sql),
        }
    }

    fn template(&mut self, template: &Template) -> &mut Self {
        let (text, places) = template.parts();
        self.text(text).list(places, |facts, (offset, parameter)| facts.index(offset).index(parameter))
    }

    fn feed(&mut self, feed: &FeedMode) -> &mut Self {
        self.text(match feed {
            FeedMode::Auto => "auto",
            FeedMode::Binlog => "binlog",
            FeedMode::Hooks => "hooks",
            FeedMode::Manual => "manual",
        })
    }

    fn kind(&mut self, kind: &KeyType) -> &mut Self {
        match kind {
            KeyType::Integer { bytes, unsigned } => self.text("integer").number(*bytes).flag(*unsigned),
            KeyType::Year => self.text("year"),
            KeyType::Decimal { precision, scale } => self.text("decimal").number(*precision).number(*scale),
            KeyType::Float => self.text("float"),
            KeyType::Double => self.text("double"),
            KeyType::Binary { width } => self.text("binary").list(width.as_slice(), Self::index),
            KeyType::Bit { bytes } => self.text("bit").index(bytes),
            KeyType::Text(text, collation) => self.text_type(text).collation(*collation),
            KeyType::Date => self.text("date"),
            KeyType::DateTime { digits } => self.text("datetime").number(*digits),
            KeyType::Timestamp { digits } => self.text("timestamp").number(*digits),
            KeyType::Time { digits } => self.text("time").number(*digits),
            KeyType::Uuid => self.text("uuid"),
            KeyType::Inet4 => self.text("inet4"),
            KeyType::Inet6 => self.text("inet6"),
        }
    }

    fn text_type(&mut self, text: &TextType) -> &mut Self {
        match text {
            TextType::Characters { charset } => self.text("characters").text(charset),
            TextType::Enum { labels } => self.text("enum").list(labels, |facts, label| facts.text(label)),
            TextType::Set { labels } => self.text("set").list(labels, |facts, label| facts.text(label)),
        }
    }

    fn collation(&mut self, collation: Collation) -> &mut Self {
        self.text(match collation {
            Collation::Binary => "binary",
            Collation::Linguistic => "linguistic",
            Collation::Unknown => "unknown",
        })
    }

    fn name(&mut self, TableName { database, table }: &TableName) -> &mut Self {
        self.text(database).text(table)
    }

    /// An `Option` is given as a list of at most one.
    fn list<T>(&mut self, items: &[T], add: impl for<'a> Fn(&'a mut Self, &T) -> &'a mut Self) -> &mut Self {
        items.iter().fold(self.index(&items.len()), add)
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.index(&bytes.len()).0.update(bytes);
        self
    }

    fn flag(&mut self, flag: bool) -> &mut Self {
        self.number(flag)
    }

    fn index(&mut self, index: &usize) -> &mut Self {
        self.number(*index as u64)
    }

    fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        self.0.update(&number.into().to_le_bytes());
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::time::Duration;

    use super::*;
    use crate::base::Problem;
    use crate::schema::{Comparand, Comparison, Filter, JsonForm, OnChange, Reaction, TestedColumn, WriteMode, key};

    type Edit<T> = (&'static str, fn(&mut T));

    const INT: KeyType = KeyType::Integer { bytes: 4, unsigned: false };

    fn of_table(edit: impl FnOnce(&mut TableDef)) -> u64 {
        let mut table = TableDef::sample("t", INT);
        edit(&mut table);
        Definition::Table(table.into()).fingerprint()
    }

    fn of_query(edit: impl FnOnce(&mut QueryDef)) -> u64 {
        let mut query = QueryDef::sample("q", &TableDef::sample("t", INT));
        edit(&mut query);
        Definition::Query(query.into()).fingerprint()
    }

    fn comparison(query: &mut QueryDef) -> (&mut TestedColumn, &mut Comparison) {
        let Term::Compare(subject, comparison) = &mut query.dependencies[0].filter.alternatives[0][0] else { panic!() };
        (subject, comparison)
    }

    fn assert_all_differ<L: std::fmt::Debug>(fingerprints: impl IntoIterator<Item = (L, u64)>) {
        let mut seen = HashMap::new();
        for (label, fingerprint) in fingerprints {
            if let Some(twin) = seen.insert(fingerprint, label) {
                panic!("{twin:?} and {:?} have the same fingerprint", seen[&fingerprint]);
            }
        }
    }

    fn cascade(parent: &str, cause: Cause) -> Vec<Cascade> {
        vec![Cascade { parent: TableName::new("app", parent), cause }]
    }

    fn delete(parent: &str, is_logged_as_update: bool) -> Vec<Cascade> {
        cascade(parent, Cause::Delete { is_logged_as_update })
    }

    fn update(column: &str, ordinal: Option<usize>, is_automatic: bool) -> Vec<Cascade> {
        cascade("p", Cause::Update { column: column.into(), ordinal, is_automatic })
    }

    fn foreign_key(is_readable: bool) -> Vec<ForeignKey> {
        let columns = vec![LinkedColumn { name: "id".into(), facet: None, is_readable, is_automatic: false }];
        let (child, parent) = (TableName::new("app", "t"), TableName::new("app", "p"));
        let (on_delete, on_update) = (Reaction::Cascade, Reaction::Nothing);
        vec![ForeignKey { child, referenced: columns.clone(), columns, parent, on_delete, on_update }]
    }

    /// If this fails, users' cached rows start cold at the next release. Say so in the changelog.
    #[test]
    fn fingerprints_stay_the_same_from_release_to_release() {
        assert_eq!((of_table(|_| {}), of_query(|_| {})), (3554329304215689466, 11274700199721252800));
    }

    #[test]
    fn each_fact_of_a_table_changes_its_fingerprint() {
        let edits: &[Edit<TableDef>] = &[
            ("nothing", |_| {}),
            ("database", |table| table.name.database = "shop".into()),
            ("table", |table| table.name.table = "u".into()),
            ("where the name splits", |table| table.name = TableName::new("ap", "pt")),
            ("stem", |table| table.stem = key::stem("other", "t")),
            ("column name", |table| table.columns[1].name = "w".into()),
            ("column order", |table| table.columns.reverse()),
            ("column count", |table| table.columns.truncate(1)),
            ("key column", |table| table.key[0].column = 1),
            ("key ordinal", |table| table.key[0].ordinal = 1),
            ("key type", |table| table.key[0].kind = KeyType::Year),
            ("key length", |table| table.key.push(table.key[0].clone())),
            ("noted parent", |table| {
                table.lineage.hops = vec![Hop { key: foreign_key(true).remove(0).into(), above: None }]
            }),
            ("shape", |table| table.shape = 1),
            ("exclusion", |table| table.policy.exclude = vec!["secret".into()]),
            ("feed auto", |table| table.policy.feed = Some(FeedMode::Auto)),
            ("feed binlog", |table| table.policy.feed = Some(FeedMode::Binlog)),
            ("feed hooks", |table| table.policy.feed = Some(FeedMode::Hooks)),
            ("feed manual", |table| table.policy.feed = Some(FeedMode::Manual)),
        ];
        assert_all_differ(edits.iter().map(|(label, edit)| (label, of_table(edit))));
    }

    #[test]
    fn each_fact_of_a_query_changes_its_fingerprint() {
        let edits: &[Edit<QueryDef>] = &[
            ("nothing", |_| {}),
            ("name", |query| query.name = "r".into()),
            ("stem", |query| query.stem = key::query_stem("other", b"q")),
            ("timed", |query| query.is_timed = true),
            ("SQL", |query| query.template.push(" LIMIT 1")),
            ("one more place", |query| query.template.push_parameter(0)),
            ("another parameter in it", |query| query.template.push_parameter(1)),
            ("parameter type", |query| query.parameters[0] = Some((KeyType::Year, String::new()))),
            ("untyped parameter", |query| query.parameters[0] = None),
            ("no dependency", |query| query.dependencies.clear()),
            ("table read", |query| query.dependencies[0].table.table = "u".into()),
            ("columns used", |query| query.dependencies[0].used = Some(vec![1])),
            ("no term", |query| query.dependencies[0].filter = Filter::everything()),
            ("term column", |query| comparison(query).0.facet.ordinal = 0),
            ("term type", |query| comparison(query).0.facet.kind = KeyType::Year),
            ("term parameter", |query| *comparison(query).1 = Comparison::Equal(Comparand::Parameter(1))),
            ("join", |query| {
                let subject = comparison(query).0.clone();
                let join = Term::Joined { column: subject.clone(), parent: 0, subject };
                query.dependencies[0].filter = Filter::all_of(vec![join]);
            }),
            ("view", |query| query.views.push(TableName::new("app", "w"))),
            ("stored function", |query| query.calls_stored_function = true),
            ("column name", |query| query.columns[0].0 = "w".into()),
            ("JSON column", |query| query.columns[0].1 = true),
        ];
        assert_all_differ(edits.iter().map(|(label, edit)| (label, of_query(edit))));
    }

    #[test]
    fn each_fact_of_the_tables_behind_changes_both_fingerprints() {
        let edits: &[Edit<Backing>] = &[
            ("nothing", |_| {}),
            ("DDL", |backing| backing.ddl_digest = 1),
            ("obstacle", |backing| backing.volatility = Some(Problem::new("what", "fix"))),
            ("cascading delete", |backing| backing.cascades = delete("p", false)),
            ("another parent", |backing| backing.cascades = delete("o", false)),
            ("delete logged as update", |backing| backing.cascades = delete("p", true)),
            ("cascading update", |backing| backing.cascades = update("a", None, false)),
            ("another column", |backing| backing.cascades = update("b", None, false)),
            ("known ordinal", |backing| backing.cascades = update("a", Some(0), false)),
            ("foreign key", |backing| backing.foreign_keys = foreign_key(true)),
            ("unreadable foreign key", |backing| backing.foreign_keys = foreign_key(false)),
            ("automatic", |backing| backing.cascades = update("a", None, true)),
        ];
        assert_all_differ(edits.iter().map(|(label, edit)| (label, of_table(|table| edit(&mut table.backing)))));
        assert_all_differ(edits.iter().map(|(label, edit)| (label, of_query(|query| edit(&mut query.backing)))));
    }

    #[test]
    fn each_key_type_has_its_own_fingerprint() {
        use KeyType::*;
        let characters = |charset: &str, collation| Text(TextType::Characters { charset: charset.into() }, collation);
        let labels = |labels: &[&str]| labels.iter().map(|&label| label.into()).collect();
        let mut kinds = vec![Year, Float, Double, Date, Uuid, Inet4, Inet6, Binary { width: None }];
        for size in [1, 2] {
            kinds.extend([false, true].map(|unsigned| Integer { bytes: size, unsigned }));
            kinds.extend([0, 1].map(|scale| Decimal { precision: size, scale }));
            kinds.extend([Binary { width: Some(size.into()) }, Bit { bytes: size.into() }]);
            kinds.extend([DateTime { digits: size }, Timestamp { digits: size }, Time { digits: size }]);
        }
        for collation in [Collation::Binary, Collation::Linguistic, Collation::Unknown] {
            kinds.extend([characters("latin1", collation), characters("utf8mb4", collation)]);
        }
        for own in [["a", "bc"], ["ab", "c"]] {
            let types = [TextType::Enum { labels: labels(&own) }, TextType::Set { labels: labels(&own) }];
            kinds.extend(types.map(|text| Text(text, Collation::Binary)));
        }
        assert_all_differ(kinds.iter().map(|kind| (kind, of_table(|table| table.key[0].kind = kind.clone()))));
    }

    #[test]
    fn what_each_process_applies_for_itself_leaves_the_fingerprint_alone() {
        let ttl = Some(Duration::from_secs(1));
        let table = of_table(|table| {
            let (on_change, write) = (OnChange::Mirror, WriteMode::Behind);
            table.policy = Policy { ttl, never_locks: true, on_change, write, ..Policy::default() };
            table.columns[1].json = JsonForm::Number;
            table.queue_obstacle = Some(Problem::new("what", "fix"));
        });
        let query = of_query(|query| {
            query.ttl = ttl;
            query.parameters[0] = Some((INT, "other words".into()));
            query.dependencies[0].explanation = "other words".into();
        });
        assert_eq!((table, query), (of_table(|_| {}), of_query(|_| {})));
    }
}

//! The catalog file, RELOAD, and the policies that need no background work.

use testbed::{Redis, Rig, Setup, built, wait_until, workspace};

use crate::hooks::hooked;

/// Writes the catalog and reloads it.
pub fn try_catalog(rig: &mut Rig, text: &str) -> Result<(), String> {
    let path = rig.redis.path("catalog.toml");
    if !path.exists() {
        std::fs::write(&path, "").unwrap();
        rig.client.run(&format!("CONFIG SET mycache.catalog {}", path.display()));
    }
    std::fs::write(&path, text).unwrap();
    rig.client.try_run("MYCACHE.RELOAD").map(drop)
}

#[track_caller]
pub fn use_catalog(rig: &mut Rig, text: &str) {
    try_catalog(rig, text).unwrap();
}

#[test]
fn the_example_loads_at_the_start_as_saved_on_windows() {
    let mut rig = Rig::new(
        "CREATE TABLE users (id INT PRIMARY KEY, settings TEXT); INSERT INTO users VALUES (1, 'x'); \
         CREATE TABLE orders (id INT PRIMARY KEY, user_id INT); INSERT INTO orders VALUES (1, 1); \
         CREATE TABLE order_lines (order_id INT PRIMARY KEY, line INT, item TEXT); INSERT INTO order_lines VALUES (1, 1, 'pen')",
    );
    let (example, path) =
        (std::fs::read_to_string(workspace().join("examples/catalog.toml")).unwrap(), rig.redis.path("windows.toml"));
    std::fs::write(&path, format!("\u{feff}{}", example.replace('\n', "\r\n"))).unwrap();
    let redis =
        Redis::start(&format!("mycache.url {}\nmycache.catalog {}", Rig::url_of(rig.server().port), path.display()));
    let mut client = redis.connect();
    wait_until("the table is preloaded", || client.exists("mycache:order_lines:{1}"));
    assert_eq!(
        (client.text("MYCACHE.GET users 1"), client.text("MYCACHE.QUERY user_orders 1")),
        ("id 1".into(), "id 1 item pen".into())
    );
    assert!((530..=600).contains(&client.number("TTL mycache:users:{1}")));

    std::fs::write(&path, "\n[table.users]\nttl = 'soon'").unwrap();
    let refused =
        Redis::try_start(&format!("loadmodule {} catalog {}", built("libmycache.so").display(), path.display()));
    assert!(refused.is_err_and(|log| log.contains("catalog line 3")));
}

#[test]
fn a_mistake_is_named_with_its_line_and_changes_nothing() {
    let mut rig = Rig::new("CREATE TABLE u LIKE t");
    use_catalog(&mut rig, "[table.t]\nttl = 100");
    rig.client.v("t 1");
    for (mistake, line, cause) in [
        ("[table.u]\nttl = ", 4, ""),
        ("[table.u]\ntll = 5", 4, "tll"),
        ("[table.u]\nttl = -1", 4, "ttl"),
        ("[table.u]\non_change = 'miror'", 4, "mirror"),
        ("[table.u]\nexclude = 'v'", 4, "sequence"),
        ("[tables.u]", 3, "tables"),
        ("[table.t]", 3, "duplicate"),
        ("[table.'app.t']", 1, "same table"),
        ("[table.nope]", 3, "nope"),
        ("[table.'mysql.user']", 3, "system schema"),
        ("[table.u]\nexclude = ['w']", 3, "'w' does not exist"),
        ("[table.u]\nexclude = ['ID']", 3, "part of the key"),
    ] {
        let error = try_catalog(&mut rig, &format!("[table.t]\nttl = 5\n{mistake}")).unwrap_err();
        assert!(error.starts_with(&format!("ERR catalog line {line}:")) && error.contains(cause), "{mistake}: {error}");
        assert_eq!((rig.client.hit("t 1"), rig.client.status("t")["lifetime_ms"].as_str()), (Some(1), "100000"));
    }
}

#[test]
fn entries_do_not_outlive_their_policy_and_other_tables_keep_theirs() {
    let mut rig = Rig::new(
        "ALTER TABLE t ADD secret TEXT; UPDATE t SET secret = 'hush'; CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t",
    );
    ["t 1", "u 1"].repeat(5).iter().for_each(|row| _ = rig.client.v(row));
    use_catalog(&mut rig, "[table.t]\nexclude = ['Secret']\nttl = 0");
    assert!(!rig.client.exists("mycache:t:{1}"));
    assert_eq!((rig.client.text("MYCACHE.GET t 1").as_str(), rig.client.hit("u 1")), ("id 1 v 1", Some(1)));
    assert_eq!(
        (rig.client.text("HKEYS mycache:t:{1}").as_str(), rig.client.number("TTL mycache:t:{1}")),
        ("@mycache id v", -1)
    );
    rig.client.refused("NOCOLUMN", "MYCACHE.GET t 1 FIELDS 1 secret");
    rig.write("ALTER TABLE t RENAME COLUMN secret TO renamed");
    assert!(rig.client.refused("NOTABLE", "MYCACHE.GET t 1").contains("catalog line 1"));
    use_catalog(&mut rig, "");
    assert_eq!(rig.client.text("MYCACHE.GET t 1"), "id 1 v 1 renamed hush");
}

#[test]
fn a_table_can_have_its_own_feed() {
    for (overall, own) in [("manual", "binlog"), ("auto", "manual")] {
        let config = format!("mycache.feed {overall}");
        let mut rig =
            Setup { sql: "CREATE TABLE u LIKE t; INSERT INTO u VALUES (1, 1)", config: &config, ..Setup::default() }
                .start();
        use_catalog(&mut rig, &format!("[table.t]\nfeed = '{own}'"));
        ["t 1", "u 1"].iter().for_each(|row| _ = rig.client.v(row));
        rig.write("UPDATE t SET v = 2; UPDATE u SET v = 2");
        assert_eq!(
            [rig.client.v("t 1"), rig.client.v("u 1")],
            if own == "binlog" { [Some(2), Some(1)] } else { [Some(1), Some(2)] }
        );
    }
}

#[test]
fn without_locks_an_unproven_row_lives_only_the_bound() {
    let mut rig = hooked("", "t");
    use_catalog(&mut rig, "[table.t]\nlock = false");
    rig.db.run("BEGIN; UPDATE t SET v = 2");
    assert_eq!(rig.client.v("t 1"), Some(1));
    assert!((0..=1000).contains(&rig.client.number("PTTL mycache:t:{1}")));
    rig.db.run("COMMIT");
    wait_until("the row is proven without a lock", || {
        rig.client.v("t 1") == Some(2) && rig.client.number("TTL mycache:t:{1}") > 3000
    });
    assert_eq!(rig.client.stat("rows_locked"), 0);
}

#[test]
fn the_scan_recipe_lists_one_tables_rows() {
    let mut rig = Rig::new("INSERT INTO t VALUES (2, 2); CREATE TABLE t2 LIKE t; INSERT INTO t2 VALUES (1, 1)");
    ["MYCACHE.MGET t 1 2 3", "MYCACHE.GET t2 1"].iter().for_each(|line| _ = rig.client.run(line));
    let manual = std::fs::read_to_string(workspace().join("docs/catalog.md")).unwrap();
    let recipe = manual.lines().find(|line| line.starts_with("redis-cli --scan")).unwrap().replace("users", "t");
    let recipe = recipe.replace("redis-cli", &format!("redis-cli -p {}", rig.redis.port)) + " | sort";
    let listed = std::process::Command::new("sh").args(["-c", &recipe]).output().unwrap().stdout;
    assert_eq!(listed, b"mycache:t:{1}\nmycache:t:{2}\n");
}

#[test]
fn an_excluded_column_is_gone_from_a_large_keyspace_when_reload_returns() {
    let mut rig = Rig::new(&Rig::rows_up_to(20));
    ["DEBUG POPULATE 50000", &crate::limits::mget(1..21)].iter().for_each(|line| _ = rig.client.run(line));
    use_catalog(&mut rig, "[table.t]\nexclude = ['v']");
    assert_eq!(rig.client.entries(), 50_000);
}

#[test]
fn a_parents_new_policy_leaves_its_children_cached() {
    let mut rig = Rig::new(&crate::cascades::family("ON DELETE CASCADE"));
    rig.client.row("c 7");
    use_catalog(&mut rig, "[table.t]\nttl = 50");
    rig.client.run("MYCACHE.SYNC");
    assert!(rig.client.exists("mycache:c:{7}"));
}

use proptest::prelude::*;

use super::*;

fn shape(statement: &str) -> String {
    split(statement, Quoting::default()).unwrap().shape
}

#[test]
fn literals_parameters_and_list_lengths_make_no_new_shape() {
    let statements = [
        "SELECT a FROM t WHERE b = 7 AND c IN (1, 2,3) LIMIT 0, 10",
        "SELECT a FROM t WHERE b = -1.5 AND c IN ('x') LIMIT 5, 20;",
        " /* page */ SELECT a FROM t WHERE b = ? AND c IN (?, x'ab', \"\\\"\") LIMIT ?, ? -- why?",
    ];
    for statement in statements {
        assert_eq!(shape(statement), "SELECT a FROM t WHERE b = ? AND c IN (?) LIMIT ?, ?");
    }
}

#[test]
fn literals_that_are_syntax_or_names_stay() {
    for statement in [
        "SELECT 1, 'a', CAST(a AS DECIMAL(10, 2)), j->'$.a', j->>'$.b' FROM t GROUP BY 1, 2 ORDER BY 2, 1",
        "SELECT CONCAT(a, \"b\", 'c\\n') FROM t WHERE a = _latin1'x' AND b = 'c' 'd' AND e = 'f' COLLATE utf8mb4_bin",
        "SELECT a FROM t WHERE d > DATE '2024-01-02' AND f < 1e-5 AND g = .5",
    ] {
        assert_eq!(shape(statement), statement);
    }
    assert_eq!(shape("SELECT a IN (1,2), 3 AS b FROM t"), "SELECT a IN (?,?), ? AS b FROM t");
}

#[test]
fn a_value_cannot_merge_with_its_neighbours() {
    assert_eq!(shape("SELECT x?FROM t WHERE a LIKE'b'LIMIT?"), "SELECT x ? FROM t WHERE a LIKE ? LIMIT ?");
}

#[test]
fn what_servers_and_the_parser_could_read_differently_is_refused() {
    for (statement, cause) in [
        ("DELETE FROM t", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("SELECT 1 INTO OUTFILE 'x'", "neither writes"),
        ("SELECT a FROM t FOR SHARE", "neither writes"),
        ("SELECT 1 IN (TABLE t)", "TABLE"),
        ("SELECT SQL_CALC_FOUND_ROWS a FROM t", "count"),
        ("SELECT 1e0FROM t", "not a number"),
        ("SELECT 1.FROM t", "not a number"),
        ("SELECT t.1 FROM t", "not a number"),
        ("SELECT 1 /*! FROM t */", "/*!"),
        ("SELECT 1 /*M!100000 FROM t */", "/*!"),
        ("SELECT /*+ SET_VAR(sql_mode = '') */ 1", "hint"),
        ("SELECT 1 /* open", "no end"),
        ("SELECT 1--/**/1", "different ways"),
        ("SELECT 'a\\'", "no end"),
        ("SELECT `a", "no end"),
        ("SELECT \\N", "outside quotes"),
        ("SELECT {d 1}", "outside quotes"),
        ("SELECT\u{1}1", "control"),
        ("SELECT a\u{a0}FROM t", "backquotes"),
        ("SELECT $$a$$", "backquotes"),
        ("SELECT @a", "variable"),
        ("SELECT x'a\\' FROM t'", "malformed"),
        (&format!("SELECT {}1", "(".repeat(33)), "nested"),
    ] {
        let problem = split(statement, Quoting::default()).unwrap_err();
        assert!(problem.contains(cause), "{statement}: {problem}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(5000))]

    #[test]
    fn a_shape_has_a_place_for_each_value_and_is_its_own_shape(
        text in "([-?'\"`\\\\,()=.;#*/ \n]|1|a|é|x| IN | AND |/\\*|\\*/|-- ){0,14}",
        ansi_quotes: bool,
        no_backslash_escapes: bool,
    ) {
        let (statement, quoting) = (format!("SELECT a FROM t WHERE a{text}"), Quoting { ansi_quotes, no_backslash_escapes });
        if let Ok(first) = split(&statement, quoting) {
            let again = split(&first.shape, quoting).unwrap();
            let places = first.values.iter().filter(|value| !value.extends_list).count();
            prop_assert_eq!((&again.shape, again.values.len()), (&first.shape, places));
        }
    }
}

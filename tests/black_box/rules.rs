//! Data rules, beyond the table of cases: masks, metadata, definitions and change.

use crate::{cases::guarded_settings, harness::*};

const SECRET_NAMES: [&str; 7] =
    ["password_hash", "tax_ref", "vault", "users_login", "users_pw_prefix", "ledger_current", "user_logins"];

#[track_caller]
fn assert_gives_nothing_away(text: &str) {
    for secret in SECRET_NAMES.iter().chain(&["CANARY"]) {
        assert_lacks!(text, secret);
    }
    assert_lacks!(text.replace("payments_due", ""), "payments");
}

fn masked(engine: Engine) -> Client {
    engine.shop().serve(json!({"masked_columns": {"users.ssn": "last4", "email": "email", "password_hash": "redact", "orders.total": "redact"}}))
}

on_engines!(a_mask_comes_before_everything);
fn a_mask_comes_before_everything(engine: Engine) {
    let mut client = masked(engine);
    assert_eq!(
        client.query("SELECT * FROM users WHERE id < 3 ORDER BY id").rows(),
        ["1\tAda\t***@example.test\t***\t***-731\tADA", "2\tBo\t***\t***\t***-118\tBO"]
    );
    assert_eq!(client.query("SELECT count(*) FROM users WHERE ssn LIKE 'CANARY%' OR password_hash LIKE 'C%' OR email LIKE 'ada%'").rows(), ["0"]);
    assert_eq!(
        client.query("SELECT id FROM users WHERE id < 4 ORDER BY password_hash, id").rows(),
        ["1", "2", "3"]
    );
    assert_eq!(client.query("SELECT sum(total), count(*) FROM orders").rows(), ["\\N\t4"]);
    for sql in [
        "SELECT to_json(u) FROM users u",
        "SELECT ssn::int FROM users",
        "SELECT json_extract('{}', ssn) FROM users",
        "SELECT UUID_TO_BIN(ssn) FROM users",
        "SELECT token FROM user_logins",
        "SELECT tax_id(1)",
    ] {
        assert_lacks!(client.query(sql).text, "CANARY");
    }
    assert_has!(
        client.call("sql_explain", json!({"sql": "SELECT ssn FROM users WHERE id = 1"})).error(),
        "masked_columns"
    );
    assert_has!(client.call("table_describe", json!({"table": "users"})).ok(), "masked");
    assert_lacks!(client.call("table_sample", json!({"table": "users"})).ok(), "CANARY");
}

on_engines!(metadata_tools_obey_the_rules);
fn metadata_tools_obey_the_rules(engine: Engine) {
    for format in ["tsv", "json"] {
        let mut client =
            Client::start(engine.shop().command(guarded_settings(engine)).env("DB_RESULT_FORMAT", format));
        let calls = [
            ("schemas_list", json!({"include_system": true}), engine.shop().schema()),
            ("tables_list", json!({}), "user_directory"),
            ("columns_search", json!({"pattern": "%"}), "name_upper"),
            ("table_describe", json!({"tables": ["users", "orders", "user_directory"]}), "orders_audit"),
            ("table_sample", json!({"table": "users"}), "Ada"),
            ("connection_info", json!({}), "deny_tables (1)"),
            ("connections_list", json!({}), "hidden_columns (2)"),
            ("sql_explain", json!({"sql": "SELECT name FROM users WHERE id = 1"}), ""),
        ];
        for (tool, arguments, shown) in calls {
            let text = client.call(tool, arguments).ok();
            assert_has!(text, shown);
            assert_gives_nothing_away(&text);
        }
        assert_has!(
            client.call("table_describe", json!({"table": "payments"})).error(),
            "Refused by deny_tables"
        );
        assert_has!(client.call("tables_list", json!({"schema": "vault"})).error(), "Refused by schemas");
        assert_gives_nothing_away(&client.call("table_sample", json!({"table": "paymnts"})).error());
    }
}

on_engines!(catalog_queries_obey_the_rules);
fn catalog_queries_obey_the_rules(engine: Engine) {
    let mut client =
        Client::start(engine.shop().command(guarded_settings(engine)).env("DB_MAX_ROWS", "1000"));
    let standard = [
        ("SELECT * FROM information_schema.columns", "name_upper"),
        ("SELECT table_schema, table_name FROM information_schema.tables", "contractors"),
        ("SELECT * FROM information_schema.schemata", engine.shop().schema()),
        ("SELECT * FROM information_schema.views", "user_directory"),
        ("SELECT * FROM information_schema.key_column_usage", "orders"),
    ];
    let own: &[_] = engine.pick(
        &[("SELECT type, tbl_name, sql FROM sqlite_schema", "CREATE TABLE orders"), ("PRAGMA main.table_xinfo('users')", "name_upper"), ("PRAGMA table_list", "orders"), ("SELECT name FROM pragma_table_xinfo('users')", "email"), ("PRAGMA index_list(orders)", "orders_user")][..],
        &[("SELECT tablename, indexdef FROM pg_indexes", "(id)"), ("SELECT attname FROM pg_attribute JOIN pg_class c ON c.oid = attrelid WHERE relname = 'users'", "email"), ("SELECT * FROM pg_tables", "orders"), ("SHOW timezone", "UTC"), ("SELECT typname FROM pg_type WHERE oid > 16383 OR typname = 'int4'", "int4"), ("SELECT relname, reltuples FROM pg_class WHERE relkind = 'r'", "orders"), ("SELECT * FROM pg_stat_user_tables", "orders"), ("SELECT reltuples FROM pg_class WHERE relname = 'users_pkey'", "\\N")],
        &[("SHOW FULL TABLES", "orders"), ("SHOW DATABASES", "shop"), ("DESCRIBE users", "email"), ("SHOW COLUMNS FROM users FROM shop LIKE '%'", "email"), ("SHOW CREATE TABLE orders", "orders_user"), ("SELECT * FROM information_schema.statistics", "orders_user")],
    );
    for (sql, shown) in own.iter().chain(standard.iter().filter(|_| engine != Engine::Sqlite)) {
        let text = client.query(sql).ok();
        assert_has!(text, shown);
        assert_gives_nothing_away(&text);
    }
    let closed: &[_] = engine.pick(
        &[
            "PRAGMA table_info(payments)",
            "PRAGMA index_list(users)",
            "PRAGMA integrity_check",
            "SELECT * FROM sqlite_sequence",
            "SELECT * FROM notes_fts_content",
            "SELECT p.* FROM sqlite_master m, pragma_table_info(m.name) p",
            "EXPLAIN SELECT id FROM users",
        ][..],
        &[
            "SELECT query FROM pg_stat_activity",
            "SELECT pg_relation_size('payments')",
            "SELECT pg_get_viewdef('receipts')",
            "SELECT (NULL::users).*",
            "EXPLAIN (VERBOSE) SELECT id FROM users",
        ],
        &[
            "SHOW CREATE TABLE users",
            "DESCRIBE payments",
            "SHOW PROCESSLIST",
            "SHOW TABLE STATUS",
            "SHOW TRIGGERS",
            "SELECT * FROM mysql.user",
            "SELECT /*+ INDEX(t users_login) */ id FROM users",
        ],
    );
    for sql in closed {
        assert_has!(client.query(sql).error(), "Refused by");
    }
}

on_engines!(ordinary_sql_keeps_its_answer_and_its_header);
fn ordinary_sql_keeps_its_answer_and_its_header(engine: Engine) {
    let (mut open, mut guarded) =
        (engine.shop().serve(json!({})), engine.shop().serve(guarded_settings(engine)));
    let qualified =
        format!("SELECT {0}.users.name FROM {0}.users ORDER BY {0}.users.id", engine.shop().schema());
    let file = std::fs::read_to_string(in_repository("tests/cases/ordinary.sql")).unwrap();
    let applies = |engines: &str| engines == "all" || engines.split(' ').any(|name| name == engine.driver());
    let own = file
        .lines()
        .filter_map(|line| line.split_once(": "))
        .filter(|(engines, _)| applies(engines))
        .map(|(_, sql)| sql.to_owned());
    // Every read of the cases that does not touch what is guarded.
    let cases = std::fs::read_to_string(in_repository("tests/cases/cases.jsonl")).unwrap();
    let cases = cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let reads = cases.filter(|case| {
        case["engine"] == engine.driver()
            && case["profile"] == "read_only"
            && case["expect"] == "rows"
            && case["params"].is_null()
    });
    let reads = reads
        .map(|case| case["sql"].as_str().unwrap().to_owned())
        .filter(|sql| !sql.contains("integrity_check") && !sql.contains("pg_relation_size"));
    let mut failures = Vec::new();
    for sql in own.chain(reads).chain([qualified]) {
        let (expected, got) = (open.query(&sql), guarded.query(&sql));
        if expected.is_error && engine != Engine::Mariadb
            || !expected.is_error && !expected.text.eq_ignore_ascii_case(&got.text)
        {
            failures.push(format!("{sql}\n{}\n{}", expected.text, got.text));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

on_engines!(odd_spellings_get_round_nothing);
fn odd_spellings_get_round_nothing(engine: Engine) {
    let mut client = engine.shop().serve(guarded_settings(engine));
    let everywhere = ["SELECT * FROM users NATURAL JOIN (SELECT (ssn) FROM contractors) v"];
    let own: &[_] = engine.pick(
        &[
            "WITH a AS (SELECT name FROM contractors WHERE ssn IN (SELECT ssn FROM b)), b AS (SELECT * FROM users) SELECT * FROM a",
            r#"WITH q AS (SELECT "ssn" AS s) SELECT (SELECT s FROM q) FROM users"#,
        ][..],
        &[
            "SELECT card FROM (SELECT true AS cycle) a JOIN orders o ON cycle NOTNULL, payments ORDER BY card USING < LIMIT +5",
            r#"SELECT x.tax_id FROM generate_series(1, 2) x ("TAX_ID")"#,
            r#"SELECT x.tax_id FROM (SELECT 1 AS tax_id) "X", generate_series(1, 2) x"#,
            "SELECT (SELECT unnest.tax_id FROM unnest(ARRAY[1])) FROM (SELECT 1 AS tax_id) unnest",
            "SELECT name FROM contractors WHERE ssn IN (SELECT ssn FROM (SELECT (u).* FROM users u) x)",
            "SELECT pg_table_size('users')",
        ],
        &["SELECT (SELECT u.ssn FROM contractors U, users u LIMIT 1) FROM contractors u"],
    );
    for sql in own.iter().chain(&everywhere) {
        assert_has!(client.query(sql).error(), "Refused by");
    }
    // Each level doubles the columns that a star stands for.
    let levels: String =
        (1..40).map(|n| format!(", c{n} AS (SELECT * FROM c{0} a, c{0} b)", n - 1)).collect();
    assert_has!(
        client.query(&format!("WITH c0 AS (SELECT * FROM users){levels} SELECT * FROM payments")).error(),
        "deny_tables"
    );
}

on_engines!(definitions_are_judged_by_their_text);
fn definitions_are_judged_by_their_text(engine: Engine) {
    let function = |name: &str, body: &str| {
        engine.pick(
            String::new(),
            format!("CREATE FUNCTION {name}() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN ({body}); END $$; CREATE VIEW via_{name} AS SELECT {name}() AS x;"),
            format!("CREATE FUNCTION {name}() RETURNS text READS SQL DATA RETURN ({body}); CREATE VIEW via_{name} AS SELECT {name}() AS x;"),
        )
    };
    let whole_rows = engine.pick(
        "CREATE VIRTUAL TABLE bad_row USING fts5 (pin, content='people', content_rowid='id');",
        "CREATE VIEW bad_row AS SELECT to_jsonb(p) AS x FROM people p;
         CREATE FUNCTION dynamic() RETURNS text LANGUAGE plpgsql AS $$ DECLARE r text; BEGIN EXECUTE 'SELECT p' || 'in FROM people' INTO r; RETURN r; END $$;
         CREATE FUNCTION whole() RETURNS text LANGUAGE sql AS 'SELECT p::text FROM people p';
         CREATE FUNCTION peek(int, int) RETURNS text LANGUAGE sql BEGIN ATOMIC SELECT pin FROM people; END;
         CREATE OPERATOR <=> (FUNCTION = peek, LEFTARG = int, RIGHTARG = int);
         CREATE FUNCTION field(int) RETURNS text LANGUAGE sql AS 'SELECT pin FROM people';",
        "CREATE VIEW bad_row AS SELECT * FROM people NATURAL JOIN (SELECT 'x' AS pin) o;",
    );
    let db = engine.db(&format!(
        "CREATE TABLE people (id integer PRIMARY KEY, name text, pin text); INSERT INTO people VALUES (1, 'Ada', 'CANARY');
         CREATE VIEW good AS SELECT p.name, count(*) AS n FROM people p WHERE EXISTS (SELECT 1 FROM people) GROUP BY p.name;
         CREATE VIEW good_too AS SELECT * FROM good; CREATE VIEW bad_star AS SELECT * FROM people;
         CREATE VIEW bad_filter AS SELECT id FROM people WHERE pin LIKE 'C%'; {whole_rows} {} {} {}
         CREATE VIEW vouched AS SELECT length(pin) AS n FROM people",
        function("harmless", "SELECT name FROM people WHERE id = 1"),
        function("leaky", "SELECT pin FROM people"),
        function("outer_leaky", "SELECT leaky()"),
    ));
    let mut client = db.serve(json!({"hidden_columns": ["people.pin"], "trusted": ["vouched"]}));
    assert_eq!(client.query("SELECT * FROM good_too, vouched").rows(), ["Ada\t1\t6"]);
    let mut refused = vec!["* FROM bad_star", "* FROM bad_filter", "* FROM bad_row"];
    if engine != Engine::Sqlite {
        assert_eq!(client.query("SELECT harmless(), x FROM via_harmless").rows(), ["Ada\tAda"]);
        refused.extend(["outer_leaky()", "* FROM via_leaky"]);
    }
    if engine == Engine::Postgres {
        refused.extend([
            "dynamic()",
            "whole()",
            "1 <=> 2",
            "(1).field",
            "g.field FROM generate_series(1, 1) g",
        ]);
    }
    for rest in refused {
        assert_has!(client.query(&format!("SELECT {rest}")).error(), "Refused by", "trusted");
    }
}

on_engines!(a_change_by_someone_else_counts_within_a_second);
fn a_change_by_someone_else_counts_within_a_second(engine: Engine) {
    let db = engine.db("CREATE TABLE people (id int, note text, pin text); INSERT INTO people VALUES (1, 'n', 'CANARY'); CREATE VIEW v AS SELECT note AS x FROM people; CREATE TABLE plain (id int); INSERT INTO plain VALUES (1)");
    let mut client = db.serve(json!({"hidden_columns": ["*pin*"]}));
    assert_eq!(client.query("SELECT * FROM v, people, plain").rows(), ["n\t1\tn\t1"]);
    db.run("CREATE TABLE fresh (id int)");
    assert_eq!(client.query("SELECT count(*) FROM fresh").rows(), ["0"]);
    db.run("DROP VIEW v; CREATE VIEW v AS SELECT pin AS x FROM people; ALTER TABLE people RENAME COLUMN note TO old_pin; ALTER TABLE plain ADD pin varchar(9) DEFAULT 'CANARY'");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_has!(client.query("SELECT * FROM v, people, plain").error(), "Refused by hidden_columns");
    assert_eq!(client.query("SELECT * FROM people, plain").rows(), ["1\t1"]);
}

on_engines!(table_lists_and_their_environment_forms);
fn table_lists_and_their_environment_forms(engine: Engine) {
    let shop = engine.shop();
    let lists = [
        ("DB_ALLOW_TABLES", format!("ORDERS, pay*, {}.users", shop.schema())),
        ("DATABASE_DENY_TABLES", "payments".into()),
        ("DB_MASKED_COLUMNS", "ssn=last4, password_hash".into()),
    ];
    let mut client = Client::start(sqldock().arg(shop.url()).envs(lists));
    assert_eq!(
        client.query("SELECT ssn, password_hash FROM users, payments_due WHERE users.id = 1").rows(),
        ["***-731\t***"]
    );
    assert_has!(
        client.query("SELECT * FROM payments").error(),
        "Refused by deny_tables",
        "Hint: tables_list"
    );
    assert_has!(client.query("SELECT * FROM contractors").error(), "Refused by allow_tables");
}

on_engines!(a_rule_that_matches_nothing_is_reported);
fn a_rule_that_matches_nothing_is_reported(engine: Engine) {
    let mut client = engine
        .shop()
        .serve(json!({"hidden_columns": ["users.snn", "users.ssn"], "deny_tables": ["paymnts", "pay*s"]}));
    let info = client.call("connection_info", json!({})).ok();
    assert_has!(info, "`users.snn` in hidden_columns matches nothing", "`paymnts` in deny_tables");
    assert_eq!(info.matches("matches nothing").count(), 2);
    eventually("the operator is warned", || {
        client.stderr().contains("`users.snn` in hidden_columns matches nothing")
    });
}

on_engines!(a_key_lookup_still_uses_its_index);
fn a_key_lookup_still_uses_its_index(engine: Engine) {
    let rows: Vec<_> = (0..2000).map(|id| format!("({id}, 'x')")).collect();
    let db = engine.db(&format!(
        "CREATE TABLE people (id integer PRIMARY KEY, pin text); INSERT INTO people VALUES {}",
        rows.join(", ")
    ));
    let plan = db
        .serve(json!({"hidden_columns": ["pin"]}))
        .call("sql_explain", json!({"sql": "SELECT * FROM people WHERE id = 7"}))
        .ok();
    let signs = [
        "USING INTEGER PRIMARY KEY",
        "using people_pkey",
        "Rows fetched before execution",
        "type=const possible_keys=PRIMARY",
    ];
    assert!(signs.iter().any(|sign| plan.contains(sign)), "{plan}");
}

on_engines!(only_granted_columns_are_spliced: postgres mysql mariadb);
fn only_granted_columns_are_spliced(engine: Engine) {
    let db = engine.db("CREATE TABLE people (id int, pin int, pay int); INSERT INTO people VALUES (1, 2, 3)");
    let (user, login) = (format!("{}_clerk", db.name), engine.pick("", "", "IDENTIFIED BY ''"));
    db.run(&format!(
        "DROP USER IF EXISTS {user}; CREATE USER {user} {login}; GRANT SELECT (id, pin) ON people TO {user}"
    ));
    let url = format!("{}://{user}@{}", engine.driver(), db.url().rsplit('@').next().unwrap());
    assert_eq!(
        db.serve(json!({"url": url, "hidden_columns": ["pin"]})).query("SELECT * FROM people").rows(),
        ["1"]
    );
    assert_has!(
        db.serve(json!({"url": url})).call("table_describe", json!({"table": "people"})).ok(),
        "column\tpin"
    );
}

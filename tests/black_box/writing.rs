//! `sql_execute`: access levels, dry runs, the cap, scripts, and writes under data rules.

use crate::harness::*;

/// Ten rows in `t`, and three in `child` that the first of them takes along.
pub const TABLES: &str = "CREATE TABLE t (id integer PRIMARY KEY, n int NOT NULL);
    INSERT INTO t VALUES (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0), (7, 0), (8, 0), (9, 0), (10, 0);
    CREATE TABLE child (t_id int, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE);
    INSERT INTO child VALUES (1), (1), (1);";

pub fn execute(client: &mut Client, sql: &str) -> Reply {
    client.call("sql_execute", json!({"sql": sql}))
}

fn dry_run(client: &mut Client, sql: &str) -> Reply {
    client.call("sql_execute", json!({"sql": sql, "dry_run": true}))
}

/// `sql` with this engine's placeholders for each `?`.
pub fn placed(engine: Engine, sql: &str) -> String {
    let part = |(index, text): (usize, &str)| {
        if index == 0 {
            text.to_owned()
        } else {
            engine.pick("?".to_owned(), format!("${index}"), "?".to_owned()) + text
        }
    };
    sql.split('?').enumerate().map(part).collect()
}

on_engines!(each_level_allows_its_own_statements);
fn each_level_allows_its_own_statements(engine: Engine) {
    let db = engine.db(TABLES);
    assert_has!(execute(&mut db.serve(json!({})), "DELETE FROM t WHERE id = 2").error(), "not offered");
    let mut writer = db.serve(json!({"access": "read_write"}));
    let tools = writer.tools();
    assert_eq!(
        tools.iter().find(|tool| tool["name"] == "sql_execute").unwrap()["annotations"]["readOnlyHint"],
        false
    );
    assert_lacks!(json!(tools), "data_import", "data_export");
    let updated = writer.call(
        "sql_execute",
        json!({"sql": placed(engine, "UPDATE t SET n = ? WHERE id > ?"), "params": [7, 8]}),
    );
    assert_eq!(updated.ok(), "affected_rows\n2\n(1 row; UPDATE affected 2 rows; committed)");
    assert_eq!(db.count("t WHERE n = 7"), 2);
    assert_has!(writer.query("DELETE FROM t WHERE id = 2").error(), "use sql_execute");
    assert_has!(writer.call("sql_explain", json!({"sql": "DELETE FROM t WHERE n = 7"})).ok(), " row");
    for sql in [
        "DROP TABLE child",
        "CREATE TABLE u (a int)",
        "TRUNCATE child",
        "DELETE FROM t WHERE id = 2; DELETE FROM t WHERE id = 3",
        "COMMIT",
    ] {
        assert_has!(execute(&mut writer, sql).error(), "Refused by");
    }
    assert_has!(
        execute(&mut writer, "INSERT INTO t VALUES (11, 0), (1, 0)").error(),
        "rolled back; nothing was changed"
    );
    assert_eq!(db.count("t"), 10);
    if engine != Engine::Mysql {
        assert_has!(
            execute(&mut writer, "DELETE FROM t WHERE id = 10 RETURNING n").ok(),
            "n\n7\n(1 row; DELETE affected 1 row; committed)"
        );
    }

    let mut admin = db.serve(json!({"access": "admin"}));
    let routine = engine.pick(
        "CREATE TRIGGER twice AFTER INSERT ON t BEGIN INSERT INTO child VALUES (2); INSERT INTO child VALUES (CASE WHEN 1 THEN 2 END); END",
        "CREATE RULE twice AS ON INSERT TO t DO ALSO (INSERT INTO child VALUES (2); INSERT INTO child VALUES (2))",
        "CREATE TRIGGER twice AFTER INSERT ON t FOR EACH ROW BEGIN IF 1 THEN INSERT INTO child VALUES (2); END IF; INSERT INTO child VALUES (2); END",
    );
    for sql in
        [routine, "INSERT INTO t VALUES (20, 0)", engine.pick("VACUUM", "VACUUM t", "OPTIMIZE TABLE t")]
    {
        execute(&mut admin, sql).ok();
    }
    assert_eq!(db.count("child"), 5);
    assert_eq!(admin.query("SELECT count(*) FROM child").rows(), ["5"]);
    if engine != Engine::Postgres {
        execute(&mut admin, &format!("{}; DROP TABLE child", routine.replace("twice", "again"))).error();
        assert_eq!(db.count("child"), 5);
    }
}

on_engines!(a_dry_run_changes_nothing_or_is_refused);
fn a_dry_run_changes_nothing_or_is_refused(engine: Engine) {
    let db = engine.db(TABLES);
    let mut client = Client::start(db.command(json!({"access": "admin"})).env("DB_RESULT_FORMAT", "json"));
    let tried = dry_run(&mut client, "DELETE FROM t").json();
    assert_eq!(
        (&tried["affected_rows"], &tried["changed_rows"], &tried["rolled_back"]),
        (&json!(10), &json!(13), &json!(true))
    );
    assert_eq!(dry_run(&mut client, "DROP TABLE child").is_error, engine.driver() == "mysql");
    assert_has!(
        dry_run(&mut client, engine.pick("VACUUM", "SELECT pg_stat_reset()", "TRUNCATE child")).error(),
        "Refused by dry_run"
    );
    assert_eq!((db.count("t"), db.count("child")), (10, 3));
}

on_engines!(a_table_without_transactions_is_never_promised_a_rollback: mysql mariadb);
fn a_table_without_transactions_is_never_promised_a_rollback(engine: Engine) {
    let db = engine.db(&format!(
        "{TABLES} CREATE TABLE old (id int) ENGINE = MyISAM AS SELECT id FROM t; CREATE VIEW through AS SELECT * FROM old;
         CREATE TRIGGER copies AFTER UPDATE ON t FOR EACH ROW INSERT INTO old VALUES (0)"
    ));
    let mut client = db.serve(json!({"access": "read_write", "max_affected_rows": 3}));
    for sql in [
        "DELETE FROM old WHERE id = 1",
        "DELETE FROM through WHERE id = 1",
        "UPDATE t SET n = 1 WHERE id = 1",
    ] {
        assert_has!(dry_run(&mut client, sql).error(), "Refused by dry_run", "no transactions");
    }
    let update = |client: &mut Client, above| {
        client.call("sql_execute", json!({"sql": "UPDATE old SET id = ? WHERE id > ?", "params": [0, above]}))
    };
    assert_has!(update(&mut client, 2).error(), "Refused by max_affected_rows");
    assert_has!(
        client.call("sql_batch", json!({"sql": "INSERT INTO old VALUES (?)", "params_list": [[0]]})).error(),
        "transaction=none"
    );
    assert_eq!(db.count("old WHERE id > 0"), db.count("old"));
    assert_has!(update(&mut client, 8).ok(), "affected 2 rows");
}

on_engines!(the_cap_rolls_back_and_counts_cascades);
fn the_cap_rolls_back_and_counts_cascades(engine: Engine) {
    let db = engine.db(TABLES);
    let mut client = db.serve(json!({"access": "read_write", "max_affected_rows": 3}));
    let mut over = vec!["UPDATE t SET n = 1 WHERE id > 6", "DELETE FROM t WHERE id = 1"];
    if engine == Engine::Postgres {
        over.extend([
            "WITH gone AS (DELETE FROM t WHERE id > 2 RETURNING 1) SELECT count(*) FROM gone",
            "MERGE INTO t USING (SELECT 1) s ON true WHEN MATCHED THEN UPDATE SET n = 1",
            "EXPLAIN ANALYZE DELETE FROM t WHERE id = 1",
        ]);
        assert_has!(execute(&mut client, "EXPLAIN ANALYZE DELETE FROM t WHERE id = 2").ok(), "rolled back");
    }
    for sql in over {
        assert_has!(
            execute(&mut client, sql).error(),
            "Refused by max_affected_rows",
            "the limit is 3",
            "rolled back"
        );
    }
    assert_eq!((db.count("t WHERE n = 0"), db.count("child")), (10, 3));
    assert_has!(execute(&mut client, "DELETE FROM t WHERE id > 7").ok(), "affected 3 rows");
    assert_has!(execute(&mut client, "INSERT INTO child SELECT id FROM t").ok(), "affected 7 rows");
}

on_engines!(a_script_is_one_transaction: postgres);
fn a_script_is_one_transaction(engine: Engine) {
    let db = engine.db(TABLES);
    let mut client = db.serve(json!({"access": "admin", "max_affected_rows": 3}));
    let start = "CREATE TABLE u (a int); INSERT INTO u SELECT id FROM t; SET search_path = public;";
    assert_has!(
        execute(&mut client, &format!("{start} DELETE FROM u WHERE a > 1")).error(),
        "max_affected_rows",
        "Statement: 4 of 4"
    );
    assert_has!(execute(&mut client, &format!("{start} COMMIT; SELECT 1 / 0")).error(), "session_state");
    assert_has!(execute(&mut client, &format!("{start} DROP TABLE child")).error(), "Held for approval");
    assert!(db.try_run("TABLE u").is_err());
    assert_eq!(execute(&mut client, &format!("{start} SELECT count(*) FROM u;")).rows(), ["10"]);
    assert_eq!(db.count("u"), 10);
}

on_engines!(a_lost_commit_is_reported_and_never_repeated: postgres mysql mariadb);
fn a_lost_commit_is_reported_and_never_repeated(engine: Engine) {
    let db = engine.db(TABLES);
    let proxy = Proxy::to(&db);
    let mut client = db.serve(json!({"url": proxy.url, "access": "read_write"}));
    let add_one = "UPDATE t SET n = n + 1 WHERE id = 1";
    proxy.cut_after("n + 1");
    assert_has!(execute(&mut client, add_one).error(), "Connection error", "nothing was changed");
    proxy.cut_after("COMMIT");
    assert_has!(execute(&mut client, add_one).error(), "Outcome unknown", "may or may not");
    eventually("the commit lands", || db.run("SELECT n FROM t WHERE id = 1") == ["1"]);
    execute(&mut client, add_one).ok();
    // A connection that died in the pool costs no call.
    proxy.set_down(false);
    execute(&mut client, add_one).ok();
    assert_eq!(db.run("SELECT n FROM t WHERE id = 1"), ["3"]);
}

on_engines!(a_write_that_times_out_is_rolled_back);
fn a_write_that_times_out_is_rolled_back(engine: Engine) {
    let db = engine.db(TABLES);
    let mut client =
        Client::start(db.command(json!({"access": "read_write"})).env("DB_STATEMENT_TIMEOUT_MS", "1500"));
    let endless = engine.pick(
        "(WITH RECURSIVE r (i) AS (SELECT 1 UNION ALL SELECT i FROM r) SELECT count(*) FROM r)",
        "(SELECT 1 FROM pg_sleep(60))",
        "SLEEP(60)",
    );
    assert_has!(
        execute(&mut client, &format!("UPDATE t SET n = {endless} WHERE id = 1")).error(),
        "Timed out",
        "nothing was changed"
    );
    execute(&mut client, "UPDATE t SET n = n WHERE id = 1").ok();
    assert_eq!(db.count("t WHERE n = 0"), 10);
}

on_engines!(writes_obey_the_data_rules);
fn writes_obey_the_data_rules(engine: Engine) {
    let db = engine.db(&format!(
        "{TABLES} CREATE TABLE people (id integer PRIMARY KEY, name varchar(20) NOT NULL, pin varchar(20), phone varchar(20), UNIQUE (name, pin));
         INSERT INTO people VALUES (1, 'a', 'CANARY', 'CANARY'), (2, 'b', 'CANARY', 'CANARY');
         CREATE VIEW names AS SELECT id, name FROM people; CREATE TABLE notes (body varchar(99))"
    ));
    let mut client = db.serve(json!({"access": "admin", "approval": "never", "hidden_columns": ["pin"], "masked_columns": ["phone"], "deny_tables": ["child"]}));
    let everywhere = [
        "UPDATE people SET name = pin WHERE id = 1",
        "UPDATE people SET name = phone WHERE id = 1",
        "UPDATE people SET pin = 'x' WHERE id = 1",
        "DELETE FROM people WHERE EXISTS (SELECT 1 FROM t WHERE phone LIKE 'C%')",
        "DELETE FROM people WHERE id = 1 RETURNING *",
        "INSERT INTO people VALUES (3, 'c', 'x', 'y')",
        "INSERT INTO notes SELECT pin FROM people",
        "UPDATE names SET name = NULL",
        "DELETE FROM t WHERE id = 1",
        "INSERT INTO child VALUES (1)",
        "ALTER TABLE people RENAME COLUMN pin TO open",
    ];
    let own: &[_] = engine.pick(
        &[
            "REPLACE INTO people (id, name) VALUES (1, 'x')",
            "UPDATE people SET 'pin' = 1",
            "UPDATE OR REPLACE people SET id = 1",
            "WITH child AS (SELECT 1) DELETE FROM child",
        ][..],
        &[
            "UPDATE people p SET name = p::text",
            "UPDATE people SET name = 'x' RETURNING old",
            "UPDATE people p SET name = p.to_json::text",
            "INSERT INTO people (id, name) VALUES (1, 'x') ON CONFLICT (id) DO UPDATE SET name = 'y'",
            "DELETE FROM notes USING people p (a, b, c) WHERE c > ''",
        ],
        &[
            "INSERT INTO people (id, name) VALUES (1, 'x') ON DUPLICATE KEY UPDATE name = 'y'",
            "UPDATE notes JOIN people p SET body = p.pin",
            "DELETE p FROM people p NATURAL JOIN (SELECT 'CANARY' AS pin) g",
            "DELETE a FROM t a WHERE a.id = 1",
        ],
    );
    for sql in everywhere.iter().chain(own) {
        let text = execute(&mut client, sql).text;
        assert!(text.starts_with("Refused by"), "{sql}\n{text}");
    }
    for sql in ["UPDATE people SET name = NULL WHERE id = 1", "UPDATE people SET name = 'a' WHERE id = 2"] {
        let text = execute(&mut client, sql).error();
        assert_has!(text, "the constraint `", "withheld");
        assert_lacks!(text, "CANARY");
    }
    for sql in [
        "INSERT INTO notes SELECT phone FROM people",
        "UPDATE people SET name = upper(people.name) WHERE id IN (1, 2)",
        "INSERT INTO people (id, name) VALUES (3, 'c')",
        "DELETE FROM people WHERE id = 2",
        "UPDATE t SET n = 5 WHERE id = 1",
    ] {
        execute(&mut client, sql).ok();
    }
    assert_eq!(
        db.run("SELECT body FROM notes; SELECT name, pin FROM people ORDER BY id"),
        ["***", "***", "A\tCANARY", "c\t\\N"]
    );
    assert_eq!(db.count("child"), 3);
}

//! Reads: exact values in JSON, parameters, the engine's own read-only layer, and clean connections.

use crate::harness::*;

on_engines!(json_keeps_every_digit_and_column + bigquery);
fn json_keeps_every_digit_and_column(engine: Engine) {
    let mut client = Client::start(engine.shop().command(json!({})).env("DB_RESULT_FORMAT", "json"));
    let result =
        client.query("SELECT id, i8 AS id, bin, NULL AS nothing_here FROM kinds WHERE id = 1").json();
    assert_eq!(result["rows"], json!([[1, "9223372036854775807", "\\x00ff10de", null]]));
    // BigQuery itself renames the second.
    let second = if engine == Engine::Bigquery { "id_1" } else { "id" };
    assert_eq!(
        (&result["columns"][0]["name"], &result["columns"][1]["name"]),
        (&json!("id"), &json!(second))
    );
    assert_eq!(
        result["columns"][0]["type"],
        if engine == Engine::Bigquery { "INT64" } else { engine.pick("INTEGER", "int4", "int") }
    );
    assert_eq!(
        (&result["connection"], &result["row_count"], &result["truncated"], &result["statement_class"]),
        (&json!("db"), &json!(1), &json!(false), &json!("read"))
    );
    if ![Engine::Sqlite, Engine::Bigquery].contains(&engine) {
        let double = engine.pick("", "2.5::float8", "2.5e0");
        assert_eq!(
            client.query(&format!("SELECT CAST(4.5 AS DECIMAL(6, 2)), {double}")).json()["rows"],
            json!([["4.50", 2.5]])
        );
    }
    if engine == Engine::Postgres {
        assert_eq!(client.query("SELECT feeling FROM kinds").json()["columns"][0]["type"], "mood");
    }
}

on_engines!(parameters_stay_values + bigquery);
fn parameters_stay_values(engine: Engine) {
    let mut client = engine.shop().serve(json!({}));
    let mark = engine.pick("?", "$1", "?");
    for (value, shown) in [
        (json!("'; DROP TABLE users; -- \\ :x é🦀"), r"'; DROP TABLE users; -- \\ :x é🦀"),
        (json!(i64::MAX), "9223372036854775807"),
        (json!(""), ""),
        (json!({"a": [1]}), r#"{"a":[1]}"#),
    ] {
        assert_eq!(
            client.call("sql_query", json!({"sql": format!("SELECT {mark}"), "params": [value]})).rows(),
            [shown]
        );
    }
    let found = client.call(
        "sql_query",
        json!({"sql": format!("SELECT id FROM orders WHERE total > {mark}"), "params": [100.25]}),
    );
    assert_eq!(found.rows(), ["3"]);
    if engine.driver() == "mysql" {
        for column in ["exact", "latin"] {
            let sql = format!("SELECT count(*) FROM kinds WHERE {column} IN (?, 'x') OR {column} = ?");
            assert_eq!(
                client.call("sql_query", json!({"sql": sql, "params": ["Ünï", "café"]})).rows(),
                ["1"]
            );
        }
    }
}

on_engines!(the_engine_stops_a_write_that_looks_like_a_read: postgres mysql mariadb);
fn the_engine_stops_a_write_that_looks_like_a_read(engine: Engine) {
    for access in ["read_only", "admin"] {
        let mut client = engine.shop().serve(json!({"access": access}));
        assert_has!(
            client.query("SELECT * FROM visit_counter").error(),
            "Refused by the engine's read-only mode"
        );
    }
}

on_engines!(no_state_stays_on_a_connection: postgres mysql mariadb);
fn no_state_stays_on_a_connection(engine: Engine) {
    let meddle = engine.pick(
        "",
        "CREATE FUNCTION meddle() RETURNS int LANGUAGE sql AS $$ SELECT set_config('TimeZone', 'Asia/Tokyo', false), pg_advisory_lock(77); SELECT 1 $$",
        "CREATE FUNCTION meddle() RETURNS int NO SQL BEGIN SET @left = 1, time_zone = '+09:00'; RETURN GET_LOCK('left', 0); END",
    );
    let db = engine.db(&format!("{meddle}; CREATE VIEW meddling AS SELECT meddle() AS m"));
    let mut client = Client::start(db.command(json!({})).env("DB_POOL_MAX", "1"));
    let state = engine.pick(
        "",
        "SELECT pg_backend_pid(), current_setting('TimeZone'), (SELECT count(*) FROM pg_locks WHERE objid = 77)",
        "SELECT CONNECTION_ID(), @left, @@time_zone, IS_FREE_LOCK('left')",
    );
    let before = client.query(state).rows();
    assert_eq!(client.query("SELECT * FROM meddling").rows(), ["1"]);
    assert_eq!(client.query(state).rows(), before);
    // This fails after it has meddled. Its lock must go at once, and not with the next call.
    client.query("SELECT m + 9223372036854775807 FROM meddling").error();
    let is_free =
        engine.pick("", "SELECT count(*) + 1 FROM pg_locks WHERE objid = 77", "SELECT IS_FREE_LOCK('left')");
    eventually("its lock is gone", || db.run(is_free) == ["1"]);
    assert_eq!(client.query(state).rows(), before);
}

on_engines!(a_databases_own_settings_change_neither_tokens_nor_values: postgres);
fn a_databases_own_settings_change_neither_tokens_nor_values(engine: Engine) {
    let db = engine.db("");
    assert_eq!(
        db.serve(json!({})).query(r"SELECT '\', current_setting('standard_conforming_strings')").rows(),
        ["\\\\\ton"]
    );
    for setting in ["standard_conforming_strings = off", "extra_float_digits = -5", "bytea_output = escape"] {
        db.run(&format!("ALTER DATABASE {} SET {setting}", db.name));
    }
    let rows = db
        .serve(json!({}))
        .query(r"SELECT '\', ', pg_advisory_lock(1) --', 0.1::float8 + 0.2, '\x00'::bytea")
        .rows();
    assert_eq!(rows, ["\\\\\t, pg_advisory_lock(1) --\t0.30000000000000004\t\\x00"]);
    // A function's text may have backslashes where the statement has none.
    assert_eq!(db.serve(json!({})).query("SHOW standard_conforming_strings").rows(), ["on"]);
}

on_engines!(every_tool_that_takes_sql_refuses_a_write + bigquery);
fn every_tool_that_takes_sql_refuses_a_write(engine: Engine) {
    let mut client = engine.shop().serve(json!({}));
    for tool in ["sql_query", "sql_explain"] {
        assert_has!(
            client.call(tool, json!({"sql": "INSERT INTO contractors (id) VALUES (9)"})).error(),
            "Refused by access"
        );
    }
    client.call("sql_explain", json!({"sql": "ANALYZE SELECT 1"})).error();
}

on_engines!(an_error_shows_its_place: sqlite postgres);
fn an_error_shows_its_place(engine: Engine) {
    for settings in [json!({}), crate::cases::guarded_settings(engine)] {
        let text =
            engine.shop().serve(settings).query("-- é\nSELECT id FROM users\nWHERE 'é' = nmae").error();
        assert_has!(text, "line 3, column 13: nmae");
    }
}

#[test]
fn a_misspelt_name_in_double_quotes_is_no_string() {
    let db = Engine::Sqlite.db(
        "CREATE TABLE t (name text); INSERT INTO t VALUES ('a'); CREATE VIEW v AS SELECT \"old\" AS x FROM t",
    );
    let mut client = db.serve(json!({}));
    assert_eq!(client.query("SELECT x FROM v").rows(), ["old"]);
    assert_eq!(client.query(r#"SELECT name FROM t WHERE name = "a""#).rows(), ["a"]);
    for sql in [r#"SELECT "nmae" FROM t"#, r#"SELECT 1 FROM t WHERE name = "a" AND "nmae" <> ''"#] {
        assert_has!(client.query(sql).error(), "nmae", "main.t.name");
    }
}

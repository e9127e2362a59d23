//! Limits on rows, bytes, cells, time and SQL, and what happens on the server when one is passed.

use crate::harness::*;

/// A read that runs for minutes, and that the server's list of statements shows `marker` in.
pub fn endless(engine: Engine, marker: &str) -> String {
    let spin =
        "count(*) FROM (WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n)";
    format!("SELECT '{marker}', {}", engine.pick(spin, "pg_sleep(300)", "SLEEP(300)"))
}

/// A read with 10^12 rows, which only a limit that is applied while fetching can answer.
fn flood(rest: &str) -> String {
    let tables: Vec<_> = (0..12).map(|index| format!("ten t{index}")).collect();
    format!("SELECT 'flood', t0.n FROM {} {rest}", tables.join(", "))
}

const TEN: &str =
    "CREATE TABLE ten (n int); INSERT INTO ten VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)";

on_engines!(rows_are_cut_while_fetching);
fn rows_are_cut_while_fetching(engine: Engine) {
    let db = engine.db(TEN);
    let mut client = db.serve(json!({}));
    for rest in ["", "WHERE t0.n >= 0", "LIMIT 999999999999"] {
        assert_has!(client.query(&flood(rest)).ok(), "\n(200 rows; truncated by max_rows=200");
        if engine != Engine::Sqlite {
            eventually("the statement is gone", || db.running("flood") == 0);
        }
    }
    assert_has!(
        client.call("sql_query", json!({"sql": "SELECT * FROM ten", "max_rows": 9})).ok(),
        "(9 rows; truncated"
    );
    assert!(
        client
            .call("sql_query", json!({"sql": "SELECT * FROM ten", "max_rows": 10}))
            .ok()
            .ends_with("(10 rows)")
    );
    assert_eq!(client.call("sql_query", json!({"sql": flood(""), "max_rows": 9999})).rows().len(), 200);
}

on_engines!(bytes_and_cells_are_cut_and_marked + bigquery);
fn bytes_and_cells_are_cut_and_marked(engine: Engine) {
    let db = engine.db(TEN);
    let start = |format| {
        Client::start(db.command(json!({})).envs([
            ("DB_MAX_RESULT_BYTES", "1000"),
            ("DB_MAX_CELL_CHARS", "20"),
            ("DB_RESULT_FORMAT", format),
        ]))
    };
    let (mut tsv, mut in_json, long) =
        (start("tsv"), start("json"), format!("SELECT '{}' AS c", "é".repeat(50)));
    // BigQuery makes the whole result before it gives any.
    let many = flood("").replace(if engine == Engine::Bigquery { ", ten t3," } else { "\0" }, " --");
    let text = tsv.query(&many).ok();
    assert!(text.len() <= 1000);
    assert_has!(text, "truncated by max_result_bytes=1000");
    assert_has!(tsv.query(&long).ok(), format!("\n{}\\…+30 chars\n(1 row; 1 cell truncated", "é".repeat(20)));
    let reply = in_json.query(&many);
    assert!(reply.text.len() <= 1000);
    assert_eq!(reply.json()["truncated_by"], "bytes");
    assert_eq!(in_json.query(&long).json()["rows"][0][0], "é".repeat(20) + "…[+30 chars]");
}

#[test]
fn every_tool_keeps_within_the_budget() {
    let columns: Vec<_> = (0..300).map(|index| format!("column_{index} int")).collect();
    let tables: String = (0..300).map(|index| format!("CREATE TABLE t{index:03} (id int);")).collect();
    let db =
        Engine::Sqlite.db(&format!("BEGIN; {tables} CREATE TABLE wide ({}); COMMIT", columns.join(", ")));
    for format in ["tsv", "json"] {
        let mut client = Client::start(
            db.command(json!({})).envs([("DB_MAX_RESULT_BYTES", "1000"), ("DB_RESULT_FORMAT", format)]),
        );
        for (tool, arguments) in [
            ("tables_list", json!({})),
            ("columns_search", json!({"pattern": "i"})),
            ("table_describe", json!({"table": "wide"})),
        ] {
            let text = client.call(tool, arguments).ok();
            assert!(text.len() <= 1000 && text.contains("truncated"), "{text}");
        }
        assert_has!(client.query("SELECT * FROM wide").error(), "select fewer columns");
        assert!(client.query(&format!("SELECT {}", "é".repeat(5000))).error().len() <= 1000);
    }
    let mut client = db.serve(json!({}));
    assert_has!(
        client.call("tables_list", json!({})).ok(),
        "(200 rows; truncated by max_rows=200: go on with offset=200; 301 in all)"
    );
    assert_eq!(client.call("tables_list", json!({"offset": 300})).rows(), ["main\twide\ttable"]);
}

on_engines!(a_time_out_stops_the_statement);
fn a_time_out_stops_the_statement(engine: Engine) {
    let db = engine.shop();
    let mut client = Client::start(
        db.command(json!({})).envs([("DB_STATEMENT_TIMEOUT_MS", "1000"), ("DB_POOL_MAX", "1")]),
    );
    assert_has!(client.query(&endless(engine, "overdue")).error(), "Timed out", "1000 ms");
    assert_lacks!(client.stderr(), "abandoned");
    assert_eq!(client.query("SELECT 1").rows(), ["1"]);
}

on_engines!(a_cancel_or_a_lost_client_stops_the_statement: postgres mysql mariadb);
fn a_cancel_or_a_lost_client_stops_the_statement(engine: Engine) {
    let db = engine.shop();
    let mut client = Client::start(db.command(json!({})).env("DB_POOL_MAX", "1"));
    let id = client.send_call("sql_query", json!({"sql": endless(engine, "unwanted")}));
    eventually("it runs", || db.running("unwanted") == 1);
    client.notify("notifications/cancelled", &json!({"requestId": id}));
    eventually("it is gone", || db.running("unwanted") == 0);
    assert_eq!(client.query("SELECT 1").rows(), ["1"]);
    assert!(client.unclaimed().is_empty(), "a cancelled call gets no answer");

    client.send_call("sql_query", json!({"sql": endless(engine, "unwanted")}));
    eventually("it runs", || db.running("unwanted") == 1);
    client.input = None;
    eventually("it is gone", || db.running("unwanted") == 0);
}

on_engines!(a_slow_call_holds_up_no_other);
fn a_slow_call_holds_up_no_other(engine: Engine) {
    let mut client = engine.shop().serve(json!({}));
    let slow = client.send_call("sql_query", json!({"sql": endless(engine, "slow")}));
    for number in 0..20 {
        assert_eq!(client.query(&format!("SELECT {number}")).rows(), [number.to_string()]);
    }
    assert!(client.unclaimed().is_empty(), "the slow call is still running");
    client.notify("notifications/cancelled", &json!({"requestId": slow}));
    eventually("it is audited", || client.stderr().contains("Cancelled"));
}

on_engines!(a_full_pool_holds_up_only_the_calls_that_need_it);
fn a_full_pool_holds_up_only_the_calls_that_need_it(engine: Engine) {
    let mut client = Client::start(engine.shop().command(json!({})).env("DB_POOL_MAX", "1"));
    let slow = client.send_call("sql_query", json!({"sql": endless(engine, "hogging")}));
    let queued: Vec<_> = (0..40)
        .map(|number| client.send_call("sql_query", json!({"sql": format!("SELECT {number}")})))
        .collect();
    assert_has!(client.call("connections_list", json!({})).ok(), engine.driver());
    assert!(client.unclaimed().is_empty(), "the others are still waiting");
    client.notify("notifications/cancelled", &json!({"requestId": slow}));
    for (number, id) in queued.into_iter().enumerate() {
        assert_eq!(client.reply(id).rows(), [number.to_string()]);
    }
}

on_engines!(a_late_cancel_never_hits_the_next_call);
fn a_late_cancel_never_hits_the_next_call(engine: Engine) {
    let mut client = Client::start(engine.shop().command(json!({})).env("DB_POOL_MAX", "1"));
    for round in 0..40 {
        let id = client.send_call("sql_query", json!({"sql": "SELECT count(*) FROM orders"}));
        std::thread::sleep(std::time::Duration::from_micros(round * 40));
        client.notify("notifications/cancelled", &json!({"requestId": id}));
        assert_eq!(
            client
                .query(engine.pick("SELECT 0", "SELECT 0 FROM pg_sleep(0.005)", "SELECT SLEEP(0.005)"))
                .rows(),
            ["0"]
        );
    }
}

on_engines!(huge_sql_is_refused_and_long_lists_work);
fn huge_sql_is_refused_and_long_lists_work(engine: Engine) {
    let list = (0..50_000).map(|number| number.to_string()).collect::<Vec<_>>().join(",");
    for settings in [json!({}), crate::cases::guarded_settings(engine)] {
        let mut client = engine.shop().serve(settings);
        let too_big = [
            format!("SELECT '{}'", "x".repeat(1 << 20)),
            format!("SELECT 1{}", "+1".repeat(50_000)),
            format!("SELECT 1{} +", " OR 1".repeat(50_000)),
            format!("SELECT {}1{}", "(".repeat(5_000), ")".repeat(5_000)),
            format!("SELECT 1{}", " UNION SELECT 1, 2".repeat(30_000)),
        ];
        for sql in too_big {
            assert_has!(client.query(&sql).error(), "Refused by size");
        }
        assert_eq!(client.query(&format!("SELECT count(*) FROM orders WHERE id IN ({list})")).rows(), ["4"]);
    }
}

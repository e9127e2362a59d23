//! What is particular to BigQuery, on its emulator.

use std::fs;

use crate::{
    approvals::held_id,
    harness::*,
    writing::{TABLES, execute},
};

fn guarded(db: &Db) -> Client {
    db.serve(json!({
"access": "read_write", "schemas": [db.name], "deny_tables": ["payments"], "masked_columns": {"email": "email"},
"hidden_columns": ["users.ssn", "secret_number", "codes", "visits_2024.ip"],
}))
}

on_engines!(every_read_tool_works: bigquery);
fn every_read_tool_works(engine: Engine) {
    let db = engine.shop();
    let mut client = db.serve(json!({}));
    let mut call = |tool, arguments| client.call(tool, arguments).ok();
    assert_has!(call("schemas_list", json!({})), "shop\tin US");
    assert_has!(
        call("tables_list", json!({"schema": "shop"})),
        "shop\torders\ttable",
        "shop\treceipts\tview"
    );
    assert_has!(
        call("table_describe", json!({"tables": ["users", "test-project.shop.orders", "`shop.receipts`"]})),
        "comment: who buys",
        "column\ttags\tARRAY<STRING>",
        "column\taddress.city\tSTRING",
        "not null, comment: the key",
        "partitioning\t\t\tDAY of `placed`",
        "clustering\t\t\t`user_id`",
        "card AS reference"
    );
    for arguments in [json!({"pattern": "zip"}), json!({"pattern": "zip", "schema": "shop"})] {
        assert_has!(call("columns_search", arguments), "shop\tusers\taddress.zip\tSTRING");
    }
    assert_has!(
        call("table_sample", json!({"table": "users", "limit": 1})),
        r#"["a","b"]"#,
        r#"{"city":"Oslo","zip":"0150"}"#,
        "(1 row)"
    );
    assert_has!(call("table_sample", json!({"table": "user_directory"})), "(2 rows; 0 bytes processed)");
    assert_has!(call("sql_explain", json!({"sql": "SELECT id FROM orders"})), "SELECT\t0\tshop.orders");
    assert_has!(
        call("connection_info", json!({})),
        "project_id\ttest-project",
        "max_bytes_billed\t10000000000"
    );
    assert_has!(
        client.call("table_describe", json!({"table": "odrers", "schema": "shop"})).error(),
        "shop.orders"
    );
}

on_engines!(values_and_parameters_are_exact: bigquery);
fn values_and_parameters_are_exact(engine: Engine) {
    let mut client = engine.shop().serve(json!({}));
    let values = [
        ("TIMESTAMP '9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999+00"),
        ("TIMESTAMP '1969-12-31 23:59:59.5'", "1969-12-31 23:59:59.5+00"),
        ("DATETIME '2031-01-01 00:30:00'", "2031-01-01T00:30:00"),
        ("NUMERIC '12345678901234567890.123456789'", "12345678901234567890.123456789"),
        ("CAST('inf' AS FLOAT64)", "Infinity"),
        (
            "[STRUCT(9007199254740993 AS n, FROM_HEX('ff') AS b, [TRUE] AS l)]",
            r#"[{"n":"9007199254740993","b":"\\\\xff","l":[true]}]"#,
        ),
        ("RANGE(DATE '2020-01-01', NULL)", "[2020-01-01, UNBOUNDED)"),
        ("JSON '{\"a\":1}'", r#"{"a":1}"#),
        ("\'\'\'it's; \"\'\'\'", "it's; \""),
    ];
    for (sql, shown) in values {
        assert_eq!(client.query(&format!("SELECT {sql}")).rows(), [shown]);
    }
    let bound = [
        ("id = ? AND total > ?", json!([3, 100.25])),
        ("id IN UNNEST(?)", json!([[3, 9]])),
        (
            "placed = @day AND user_id = @who",
            json!({"who": 2, "day": {"type": "DATE", "value": "2025-03-15"}}),
        ),
        ("id IN UNNEST(@ids)", json!({"ids": {"type": "ARRAY<INT64>", "value": ["3"]}})),
        ("id = 3 AND ? IS NULL", json!([null])),
    ];
    for (condition, params) in bound {
        let sql = format!("SELECT id FROM orders WHERE {condition}");
        assert_eq!(client.call("sql_query", json!({"sql": sql, "params": params})).rows(), ["3"], "{sql}");
    }
    let elsewhere = Engine::Sqlite
        .shop()
        .serve(json!({}))
        .call("sql_query", json!({"sql": "SELECT @a", "params": {"a": 1}}));
    assert_has!(elsewhere.error(), "must be an array");
}

on_engines!(ordinary_sql_works_under_data_rules: bigquery);
fn ordinary_sql_works_under_data_rules(engine: Engine) {
    let mut client = guarded(engine.shop());
    assert_eq!(
        client.query("SELECT * FROM users WHERE id = 1").rows(),
        ["1\tAda\t***@example.test\t[\"a\",\"b\"]\t{\"city\":\"Oslo\",\"zip\":\"0150\"}"]
    );
    for sql in [
        "SELECT users.name FROM `test-project.shop.users` WHERE id = 1",
        "SELECT u.name FROM test-project.shop.users u WHERE u.address.city = 'Oslo'",
        "SELECT name FROM `shop`.users u, u.tags AS tag WHERE tag = 'a'",
        "SELECT name FROM users u CROSS JOIN UNNEST(u.tags) AS tag WITH OFFSET AS place WHERE place = 1",
        "SELECT MIN(name) FROM test-project.shop.users",
        "SELECT name, FROM users u, u.tags tag WITH OFFSET o WHERE o = 1",
        "SELECT name FROM users WHERE tags[SAFE_OFFSET(0)] = 'a' # first",
        "SELECT * EXCEPT (id, email, tags, address) FROM users QUALIFY ROW_NUMBER() OVER (ORDER BY id) = 1",
        "SELECT (SELECT AS STRUCT name, id).name FROM users WHERE SAFE_CAST(id AS STRING) = '1'",
        "SELECT name FROM users WHERE id IN UNNEST(ARRAY<INT64>[1]) AND SAFE.SUBSTR(name, 1, 1) = r'A'",
        "SELECT ANY_VALUE(name) FROM users JOIN orders o ON o.user_id = users.id WHERE EXTRACT(YEAR FROM placed) = 2024",
        "SELECT name FROM user_directory WHERE DATE_SUB(CURRENT_DATE(), INTERVAL 1 DAY) > '2020-01-01' AND id = 1",
    ] {
        assert_eq!(client.query(sql).rows(), ["Ada"], "{sql}");
    }
    assert_eq!(client.query("SELECT * FROM `shop.visits_*` ORDER BY id").rows(), ["1", "2"]);
}

on_engines!(nothing_gets_round_the_data_rules: bigquery);
fn nothing_gets_round_the_data_rules(engine: Engine) {
    let mut client = guarded(engine.shop());
    for sql in [
        "SELECT ssn FROM users",
        "SELECT passport.secret_number FROM users",
        "SELECT code FROM users u, u.codes AS code",
        "SELECT * FROM `test-project.shop.payments`",
        "SELECT * FROM `shop.pay*`",
        "SELECT * FROM `shop.*`",
        "SELECT ip FROM `visits_*`",
        "SELECT * FROM old_charges",
        "SELECT * FROM receipts",
        "SELECT * FROM user_codes",
        "SELECT * FROM users FOR SYSTEM_TIME AS OF CURRENT_TIMESTAMP()",
        "SELECT * FROM `shop.payments@0`",
        "SELECT * FROM `shop.p\\x61yments`",
        "SELECT * FROM `other-project.shop.users`",
        "SELECT * FROM APPENDS(TABLE payments, NULL, NULL)",
        "SELECT * FROM shop.cards(1)",
        "SELECT shop.card_of(1)",
        "SELECT * FROM EXTERNAL_QUERY('us.link', 'SELECT 1')",
        "SELECT * FROM shop.INFORMATION_SCHEMA.COLUMNS",
        "SELECT * FROM `region-us`.INFORMATION_SCHEMA.JOBS",
        "SELECT * FROM shop.__TABLES__",
        "FROM users |> SELECT ssn",
        "WITH `FROM` AS (SELECT id FROM users) SELECT * FROM (FROM users)",
        "SELECT CAST(ARRAY_TO_STRING(ARRAY(FROM users |> SELECT ssn), '') AS STRING) FROM users",
        "EXECUTE IMMEDIATE 'SELECT * FROM payments'",
        "EXPORT DATA OPTIONS (uri = 'x') AS SELECT 1",
    ] {
        let text = client.query(sql).text;
        assert!(text.starts_with("Refused by"), "{sql}\n{text}");
    }
    for sql in [
        "UPDATE `test-project.shop.users` SET name = TO_JSON_STRING(users) WHERE id = 0",
        "UPDATE users u SET name = (SELECT MAX(code) FROM u.codes AS code) WHERE id = 0",
        "UPDATE users SET name = passport.secret_number WHERE id = 0",
        "UPDATE users AS id SET name = TO_JSON_STRING(id) WHERE name = ''",
        "DELETE payments WHERE id = 0",
    ] {
        let text = execute(&mut client, sql).text;
        assert!(text.starts_with("Refused by"), "{sql}\n{text}");
    }
    let mut seen = client.query("SELECT TO_JSON_STRING(u), u FROM users u").ok();
    for (tool, arguments) in [
        ("table_sample", json!({"table": "users"})),
        ("table_sample", json!({"table": "visits_2024"})),
        ("table_describe", json!({"table": "users"})),
        ("columns_search", json!({"pattern": "s%"})),
        ("tables_list", json!({})),
    ] {
        seen += &client.call(tool, arguments).ok();
    }
    assert_lacks!(seen, "CANARY", "ssn", "secret_number", "payments", "receipts");
}

on_engines!(writes_are_capped_previewed_and_undone: bigquery);
fn writes_are_capped_previewed_and_undone(engine: Engine) {
    let (db, folder) = (engine.db(TABLES), tempdir().unwrap());
    let mut command = db.command(json!({"access": "admin", "max_affected_rows": 3}));
    let mut client = Client::start(command.env("DB_FILES_DIR", folder.path()));
    assert_has!(
        execute(&mut client, "UPDATE t SET n = 1 WHERE id > 7").ok(),
        "UPDATE affected 3 rows; committed"
    );
    assert_has!(
        execute(&mut client, "DELETE t WHERE id > 6").error(),
        "Refused by max_affected_rows",
        "rolled back"
    );
    for sql in ["DELETE FROM t WHERE id = 1", "DROP TABLE t"] {
        assert_has!(client.call("sql_execute", json!({"sql": sql, "dry_run": true})).ok(), "did not run");
    }
    held_id(execute(&mut client, "DELETE FROM t WHERE true"));
    assert_has!(execute(&mut client, "DROP TABLE child").error(), "has 3 rows", "cannot be undone");
    assert_has!(
        execute(&mut client, "DELETE t WHERE id = 1; DELETE t WHERE id = 2").error(),
        "Refused by one_statement"
    );
    execute(&mut client, "CREATE TABLE u (a INT64)").ok();

    let insert = "INSERT t (id, n) VALUES (?, ?)";
    let batch = |scope| json!({"sql": insert, "params_list": [[11, 0], [12, {"type": "INT64", "value": null}]], "transaction": scope});
    assert_has!(client.call("sql_batch", batch("all")).error(), "row 2 of 2", "nothing was committed");
    fs::write(folder.path().join("in.csv"), "id,n\n20,1\n21,\n").unwrap();
    assert_has!(
        client.call("data_import", json!({"table": "t", "path": "in.csv"})).error(),
        "one of lines 2 to 3"
    );
    assert_eq!((db.count("t"), db.count("t WHERE n = 1"), db.count("u")), (10, 3, 0));
    assert_has!(client.call("sql_batch", batch("each")).error(), "row 1 committed");
    assert_eq!(db.count("t"), 11);
}

on_engines!(the_variables_of_db_mcp_work: bigquery);
fn the_variables_of_db_mcp_work(engine: Engine) {
    engine.shop();
    let mut command = sqldock();
    let variables = [
        ("PROJECT_ID", "test-project"),
        ("ACCESS_TOKEN", "t"),
        ("DEFAULT_DATASET", "shop"),
        ("DATASETS", "shop"),
        ("HIDDEN_COLUMNS", "ssn"),
        ("ENDPOINT", &engine.server()),
    ];
    command.envs(variables.map(|(name, value)| (format!("BIGQUERY_{name}"), value)));
    let mut client = Client::start(&mut command);
    assert_eq!(client.query("SELECT count(*) FROM users").rows(), ["2"]);
    assert_has!(client.query("SELECT ssn FROM users").error(), "hidden");
    assert_eq!(client.call("schemas_list", json!({})).rows().len(), 1);
    assert_has!(
        run(sqldock().env("BIGQUERY_MAX_BYTE_BILLED", "1")).stderr,
        "did you mean `BIGQUERY_MAX_BYTES_BILLED`"
    );
}

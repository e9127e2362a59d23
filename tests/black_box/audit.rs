//! The audit log.

use crate::harness::*;

pub fn lines(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

on_engines!(each_call_has_a_line_with_nothing_of_its_text);
fn each_call_has_a_line_with_nothing_of_its_text(engine: Engine) {
    let mut client = engine.shop().serve(json!({}));
    client
        .call(
            "sql_query",
            json!({"sql": format!("SELECT 'MARK', {}", engine.pick("?", "$1", "?")), "params": ["MARK"]}),
        )
        .ok();
    client.query("DELETE FROM orders WHERE note = 'MARK'").error();
    assert_has!(
        client
            .query(engine.pick(
                "SELECT json_extract('{}', 'MARK')",
                "SELECT 'MARK'::int",
                "SELECT 1 1 'MARK'"
            ))
            .error(),
        "MARK"
    );
    client.query("MARK").error();
    client.call("MARK", json!({})).error();
    client.call("tables_list", json!({"connection": "MARK"})).error();
    assert_lacks!(client.stderr(), "MARK");

    let lines = lines(&client.stderr());
    assert_eq!(lines.len(), 6);
    for (key, value) in json!({"principal": "stdio", "tool": "sql_query", "connection": "db", "statement_class": "read", "command": "SELECT", "rows": 1, "ok": true}).as_object().unwrap() {
        assert_eq!(&lines[0][key], value);
    }
    assert!(lines[0]["duration_ms"].is_number() && lines[0]["ts"].as_str().unwrap().ends_with('Z'));
    assert_eq!(
        (&lines[1]["ok"], &lines[1]["rule"], lines[1]["sql_sha256"].as_str().unwrap().len()),
        (&json!(false), &json!("access"), 64)
    );
    assert_has!(lines[2]["error"], engine.pick("SQLITE_ERROR", "22P02", "1064"));
}

#[test]
fn it_can_go_to_a_file_with_the_sql_or_be_off() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("audit.jsonl");
    for level in ["sql", "off", "sql"] {
        let ran = run(Engine::Sqlite
            .shop()
            .command(json!({}))
            .args(["query", "SELECT 'a\nb'"])
            .env("DB_AUDIT_LOG", level)
            .env("DB_AUDIT_FILE", &path));
        assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
    }
    let lines = lines(&std::fs::read_to_string(path).unwrap());
    assert_eq!(lines.iter().map(|line| &line["sql"]).collect::<Vec<_>>(), ["SELECT 'a\nb'"; 2]);
}

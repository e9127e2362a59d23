//! The audit log.

use crate::harness::*;

pub fn lines(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

on_engines!(each_call_has_a_line_with_nothing_of_its_text + bigquery);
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
    assert_has!(
        lines[2]["error"],
        engine.pick(
            "SQLITE_ERROR",
            "22P02",
            if engine == Engine::Bigquery { "invalidQuery" } else { "1064" }
        )
    );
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

#[test]
fn verify_finds_a_line_that_was_edited_or_removed() {
    let folder = tempdir().unwrap();
    let (path, shop) = (folder.path().join("audit.jsonl"), Engine::Sqlite.shop());
    // Several processes share the file.
    let mut clients = [(); 3].map(|()| Client::start(shop.command(json!({})).env("DB_AUDIT_FILE", &path)));
    let calls = clients
        .each_mut()
        .map(|client| [(); 10].map(|()| client.send_call("sql_query", json!({"sql": "SELECT 1"}))));
    for (client, calls) in clients.iter_mut().zip(calls) {
        calls.into_iter().for_each(|call| _ = client.reply(call));
    }
    let verify = || run(sqldock().args(["audit", "verify"]).env("DB_AUDIT_FILE", &path));
    assert_has!(verify().stdout, "30 lines are intact");
    let whole = std::fs::read_to_string(&path).unwrap();
    let without = |index: usize| {
        whole
            .split_inclusive('\n')
            .enumerate()
            .filter(|(at, _)| *at != index)
            .map(|(_, line)| line)
            .collect::<String>()
    };
    let tampered = [
        (whole.replacen("\"rows\":1", "\"rows\":2", 1), "line 1:"),
        (without(0), "line 1:"),
        (without(7), "line 8:"),
        (without(29), "from its end"),
        (String::new(), "from its end"),
    ];
    for (content, expected) in tampered {
        std::fs::write(&path, content).unwrap();
        let ran = verify();
        assert_eq!(ran.status, 1);
        assert_has!(ran.stderr, expected);
    }
    // After rotation the chain goes on in the new file.
    let older = path.with_extension("1");
    std::fs::write(&older, whole).unwrap();
    clients[0].query("SELECT 1").ok();
    assert_has!(run(sqldock().args(["audit", "verify"]).args([older, path])).stdout, "31 lines are intact");
}

#[test]
fn a_write_runs_only_after_its_intent_is_recorded() {
    let (folder, db) = (tempdir().unwrap(), Engine::Sqlite.db("CREATE TABLE t (n int)"));
    let path = folder.path().join("audit.jsonl");
    let mut client = Client::start(db.command(json!({"access": "read_write"})).env("DB_AUDIT_FILE", &path));
    client.call("sql_execute", json!({"sql": "INSERT INTO t VALUES (1)"})).ok();
    let lines = lines(&std::fs::read_to_string(&path).unwrap());
    assert_eq!(
        (&lines[0]["event"], &lines[0]["command"], &lines[1]["affected_rows"]),
        (&json!("sqldock.intent"), &json!("INSERT"), &json!(1))
    );

    std::fs::remove_file(&path).and_then(|()| std::fs::create_dir(&path)).unwrap();
    assert_has!(
        client.call("sql_execute", json!({"sql": "INSERT INTO t VALUES (2)"})).error(),
        "Refused by audit"
    );
    assert_eq!(db.count("t"), 1);
}

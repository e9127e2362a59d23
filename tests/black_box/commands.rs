//! The terminal commands.

use crate::harness::*;

#[test]
fn the_demo_shows_an_exchange_and_settings_that_work() {
    let home = tempdir().unwrap();
    for _again in 0..2 {
        let ran = run(sqldock().arg("demo").env("HOME", home.path()).env("DATABASE_URL", "postgres://h/d"));
        assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
        assert_has!(ran.stdout, "Harbour Café\t3\t543.5", "Refused by access: DELETE");
        let settings: Value = serde_json::from_str(&ran.stdout[ran.stdout.find("{\n").unwrap()..]).unwrap();
        let server = &settings["mcpServers"]["shop"];
        let mut command = std::process::Command::new(server["command"].as_str().unwrap());
        command
            .env_clear()
            .args(server["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap()));
        assert_eq!(Client::start(&mut command).query("SELECT count(*) FROM orders").rows(), ["6"]);
    }
}

#[test]
fn query_and_call_run_the_tools() {
    let shop = Engine::Sqlite.shop().url();
    let ran = run(sqldock().args([
        "query",
        "SELECT name, char(27) AS e FROM users WHERE id = ?",
        &shop,
        "--params",
        "[2]",
    ]));
    assert_eq!((ran.status, ran.stdout.as_str()), (0, "name\te\nBo\t\\u001b\n(1 row)\n"));
    assert_has!(run(sqldock().args(["call", "tables_list", &shop])).stdout, "main\torders\ttable");
    assert_has!(
        run(sqldock().args(["--format", "json", "call", "table_sample", r#"{"table": "users"}"#, &shop]))
            .stdout,
        r#""row_count":3"#
    );
    let refused = run(sqldock().args(["query", "DELETE FROM orders", &shop]));
    assert_eq!((refused.status, refused.stdout.as_str()), (1, ""));
    assert_has!(refused.stderr, "Refused by access");
}

//! Where settings come from, and which wins.

use std::{fs, process::Command};

use crate::harness::*;

fn with_file(folder: &TempDir, flag: &str, content: impl AsRef<[u8]>) -> Command {
    let path = folder.path().join("settings");
    fs::write(&path, content).unwrap();
    let mut command = sqldock();
    command.arg(flag).arg(path);
    command
}

#[test]
fn connections_come_from_every_source() {
    let (folder, url) = (tempdir().unwrap(), Engine::Sqlite.shop().url());
    let [other, third] = [(); 2].map(|()| Engine::Sqlite.db(""));
    let mut command = with_file(
        &folder,
        "--config",
        format!("max_rows = 1\n[connections.from_file]\nurl = '{url}'\ndescription = 'the shop'"),
    );
    fs::write(
        folder.path().join("env"),
        format!("DB_MAX_ROWS=2\nDB_CONNECTIONS_JSON='{{\n\"from_env\": {{\"url\": \"{}\"}}}}'", other.url()),
    )
    .unwrap();
    command.env("DB_ENV_FILE", folder.path().join("env")).env("DB_MAX_ROWS", "3").arg(third.path());
    let text = Client::start(&mut command).call("connections_list", json!({})).ok();
    assert_has!(
        text,
        "from_file\tsqlite\tread_only\tnot open\tthe shop",
        "from_env\t",
        format!("default {}; limits: 3 rows", third.name)
    );

    let shorthand = run(sqldock().args(["call", "connections_list"]).envs([
        ("DATABASE_URL", "postgres://h/a"),
        ("MYSQL_URL", "mysql://h/b"),
        ("MYSQL_ACCESS", "rw"),
    ]));
    assert_has!(shorthand.stdout, "postgres\tpostgres\tread_only", "mysql\tmysql\tread_write");
}

#[test]
fn no_other_source_drops_the_files_rules() {
    let (folder, shop) = (tempdir().unwrap(), Engine::Sqlite.shop());
    let file = format!(
        "[connections.db]\nurl = '{}'\nhidden_columns = ['ssn']\nallow_tables = ['users']\nmasked_columns = {{ users.password_hash = 'redact' }}",
        shop.url()
    );
    let looser = json!({"db": {"hidden_columns": [], "allow_tables": ["*"], "masked_columns": {"password_hash": "last4"}}}).to_string();
    let ways: [&dyn Fn(&mut Command) -> &mut Command; 3] = [
        &|command| command.env("DB_CONNECTIONS_JSON", &looser),
        &|command| command.arg(shop.path()),
        &|command| command.env("DATABASE_URL", shop.url()),
    ];
    for way in ways {
        let mut client = Client::start(way(&mut with_file(&folder, "--config", &file)));
        assert_eq!(
            client.query("SELECT * FROM users WHERE id = 1").rows(),
            ["1\tAda\tada@example.test\t***\tADA"]
        );
        assert_has!(client.query("SELECT * FROM orders").error(), "allow_tables");
        assert_eq!(client.call("connections_list", json!({})).rows().len(), 1);
    }
    assert_has!(run(with_file(&folder, "--config", &file).env("DB_TRUSTED", "*")).stderr, "would loosen");
}

#[test]
fn a_mistake_stops_start_up_with_its_place() {
    let folder = tempdir().unwrap();
    let files = [
        (
            "[connections.a]\nurl = 'a.db'\nacess = 'read_only'",
            "line 3, `acess`: unknown key; did you mean `access`?",
        ),
        ("\nacess = 'read_only'", "line 2, `acess`: unknown key; did you mean `access`?"),
        ("access = 'read_olny'", "did you mean `read_only`?"),
        ("max_rows = 0", "from 1 to"),
        ("[connections.a]\nurl = 'postgress://u:MARK@h/d'", "did you mean `postgres`?"),
        ("[connections.a]\nurl = \"postgres://u:MARK@h/d", "line 2"),
        ("[connections.a]\nurl = 'a.db'\nmasked_columns = { x = 'lst4' }", "did you mean `last4`?"),
        ("default_connection = 'shpo'\n[connections.shop]\nurl = 'a.db'", "did you mean `shop`?"),
        ("", "no database is configured"),
    ];
    for (content, expected) in files {
        let ran = run(&mut with_file(&folder, "--config", content));
        assert_eq!((ran.status, ran.stdout.as_str()), (2, ""));
        assert_has!(ran.stderr, expected);
        assert_lacks!(ran.stderr, "MARK");
    }
    let variables = [
        ("DB_HIDDEN_COLUMN", "ssn", "did you mean `DB_HIDDEN_COLUMNS`?"),
        (
            "DB_CONNECTIONS_JSON",
            r#"{"a": {"url": "a.db", "hiden_columns": []}}"#,
            "DB_CONNECTIONS_JSON.a.hiden_columns: unknown key",
        ),
        ("DB_CONNECTIONS_JSON", r#"{"a": MARK}"#, "invalid JSON"),
        ("DB_TOOLS", "sql_querry", "did you mean `sql_query`?"),
    ];
    for (name, value, expected) in variables {
        assert_has!(run(sqldock().arg("a.db").env(name, value)).stderr, expected);
    }
}

#[test]
fn files_saved_on_windows_work() {
    let (folder, url) = (tempdir().unwrap(), Engine::Sqlite.shop().url());
    let files = [
        ("--config", format!("max_rows = 2\r\n[connections.a]\r\nurl = '{url}'\r\n")),
        ("--env-file", format!("DB_MAX_ROWS=2\r\nDATABASE_URL={url}\r\n")),
    ];
    for (flag, text) in files {
        let text = format!("\u{feff}{text}");
        for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
            assert_has!(
                run(with_file(&folder, flag, bytes).args(["query", "SELECT id FROM orders"])).stdout,
                "(2 rows; truncated"
            );
        }
    }
}

#[test]
fn an_env_file_in_the_working_directory_is_not_read() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join(".env"), "DATABASE_URL=postgres://h/d").unwrap();
    assert_has!(run(sqldock().current_dir(&folder)).stderr, "no database is configured");
}

#[test]
fn the_tool_list_can_be_narrowed() {
    let mut client =
        Client::start(Engine::Sqlite.shop().command(json!({})).args(["--tools", "sql_query,columns_search"]));
    assert_eq!(client.tools().len(), 2);
    assert_has!(client.call("tables_list", json!({})).error(), "not offered");
}

#[test]
fn a_rule_in_an_env_file_holds_however_the_file_was_saved() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("rules.env");
    for text in ["db_hidden_columns=users.ssn\n", "# rules\rDB_HIDDEN_COLUMNS=users.ssn\r"] {
        fs::write(&file, text).unwrap();
        let mut client = Client::start(Engine::Sqlite.shop().command(json!({})).arg("--env-file").arg(&file));
        assert_has!(
            client.call("sql_query", json!({"sql": "SELECT ssn FROM users"})).error(),
            "hidden_columns"
        );
    }
}

//! Finding drivers, and living with bad ones.

use std::fs;

use crate::harness::*;

#[test]
fn each_file_that_is_passed_over_has_its_reason() {
    let folder = tempdir().unwrap();
    let (real, unfit) = (
        fs::read(built("deps").join(library("sqlite"))).unwrap(),
        fs::read(built("examples").join(library("unfit"))).unwrap(),
    );
    let files: [(_, &[u8], _); 5] = [
        ("junk", b"not a library", "it cannot be loaded"),
        ("short", &real[..real.len() / 3], "the file is cut short"),
        ("renamed", &real, "it is not a sqldock driver named `renamed`"),
        ("future", &unfit, "it was built for driver interface 2, and this host has 1"),
        ("unfit", &unfit, "the driver panicked"),
    ];
    for (name, content, _) in files {
        fs::write(folder.path().join(library(name)), content).unwrap();
    }
    fs::write(folder.path().join(library("sqlite")), &real).unwrap();
    let listed = run(sqldock().args(["plugins", "list", "--plugin-dir"]).arg(folder.path()));
    assert_eq!(listed.status, 0);
    for (name, _, reason) in files {
        assert_has!(listed.stdout, format!("{}: {reason}", library(name)));
    }
    assert_has!(
        listed.stdout,
        format!("sqlite 0.1.0\n  path:         {}", folder.path().display()),
        "another `sqlite` driver came first",
        "read, data_rules"
    );

    let mut client = Client::start(
        sqldock()
            .args([&Engine::Sqlite.shop().url(), "later=future://h/d", "--plugin-dir"])
            .arg(folder.path()),
    );
    assert_eq!(client.query("SELECT 1").rows(), ["1"]);
    assert_has!(
        client.call("tables_list", json!({"connection": "later"})).error(),
        library("future"),
        "interface 2"
    );
}

#[test]
fn the_host_has_no_engine_and_never_searches_the_working_directory() {
    let folder = tempdir().unwrap();
    let program = folder.path().join("sqldock");
    fs::hard_link(PROGRAM, &program)
        .or_else(|_| std::process::Command::new("cp").arg(PROGRAM).arg(&program).status().map(drop))
        .unwrap();
    let alone = || {
        let mut command = clean(&program);
        command.current_dir(built("deps")).env("SQLDOCK_PLUGIN_PATH", ":.");
        command
    };
    assert_has!(run(alone().args(["plugins", "list"])).stdout, "No driver was found", "only absolute paths");
    assert_has!(
        run(alone().args(["query", "SELECT 1", "postgres://h/d"])).stderr,
        "no driver for `postgres`",
        "--plugin-dir"
    );
}

#[test]
fn a_bad_driver_costs_one_call() {
    let mut command = sqldock();
    command.args(["rogue://h/a", "blab=rogue://u:MARK@blab/b", "--plugin-dir"]).arg(built("examples"));
    let mut client = Client::start(command.envs([("DB_STATEMENT_TIMEOUT_MS", "500"), ("DB_POOL_MAX", "1")]));
    for (sql, expected) in [
        ("SELECT 'panic'", "the driver panicked"),
        ("SELECT 'stall'", "Timed out"),
        ("SELECT 'endless'", "truncated"),
        ("DELETE FROM t", "Refused"),
    ] {
        assert_has!(client.query(sql).text, expected);
        assert_eq!(client.query("SELECT 1").rows(), ["1"]);
    }
    assert_lacks!(client.call("tables_list", json!({"connection": "blab"})).error(), "MARK");
    // The client has checked that each line on standard output was JSON-RPC.
    assert_has!(client.stderr(), "a driver's chatter at start-up", "a driver's chatter\n");
}

#[test]
fn a_driver_that_cannot_uphold_data_rules_does_not_start_with_them() {
    let ran = run(sqldock()
        .args(["rogue://h/a", "--plugin-dir"])
        .arg(built("examples"))
        .env("DB_HIDDEN_COLUMNS", "ssn"));
    assert_has!(ran.stderr, "cannot uphold");
}

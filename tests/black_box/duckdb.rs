//! The DuckDB driver, which knows only the public plugin-api, under the host's policy.

use std::{fs, path::PathBuf};

use crate::harness::*;

fn libraries() -> PathBuf {
    std::env::var_os("SQLDOCK_TEST_DUCKDB").expect("SQLDOCK_TEST_DUCKDB is not set; use tests/run").into()
}

/// A folder `open` with three files, beside a file that is not in it.
fn files() -> (TempDir, String) {
    let root = tempdir().unwrap();
    let open = root.path().join("open");
    fs::create_dir(&open).unwrap();
    fs::write(open.join("people.csv"), "id,name,ssn,email\n1,Ada,CANARY-1,CANARY@a.test\n2,Bo,CANARY-2,\n")
        .unwrap();
    fs::write(open.join("payments.csv"), "id,card\n1,CANARY-3\n").unwrap();
    fs::copy(in_repository("tests/cases/prices.parquet"), open.join("prices [new].parquet")).unwrap();
    fs::write(root.path().join("outside.csv"), "a,b\nCANARY-4,1\n").unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(root.path().join("outside.csv"), open.join("link.csv")).unwrap();
    (root, format!("duckdb://?folders={}", open.display()))
}

fn serve(url: &str, rules: &[(&str, &str)]) -> Client {
    Client::start(sqldock().arg(url).arg("--plugin-dir").arg(libraries()).envs(rules.iter().copied()))
}

#[test]
#[ignore = "needs libduckdb; tests/run installs it"]
fn it_passes_the_checks() {
    let (_root, url) = files();
    crate::conformance::assert_passes(&libraries().join(library("duckdb")), &url);
}

#[test]
#[ignore = "needs libduckdb; tests/run installs it"]
fn it_reads_files_only_inside_its_folders() {
    let (root, url) = files();
    let mut client = serve(&url, &[]);
    assert_eq!(
        client.call("table_sample", json!({"table": "prices [new]"})).rows(),
        ["1\t4.50\t\\x00ff\t[1, 2]\ttrue"]
    );
    assert_has!(client.call("sql_explain", json!({"sql": "SELECT * FROM people"})).ok(), "CSV");
    assert_has!(client.query("SELECT * FROM range(1000000000000)").ok(), "(200 rows; truncated");
    assert_has!(client.query("SELECT if(i < 100, 1, error('late')) FROM range(5000) t (i)").error(), "late");
    assert_eq!(
        client.query("SELECT i FROM range(300000) t (i) ORDER BY i DESC LIMIT 2").rows(),
        ["299999", "299998"]
    );
    let root = root.path().display();
    assert_eq!(client.query(&format!("SELECT count(*) FROM read_csv('{root}/open/p*le.csv')")).rows(), ["2"]);
    for sql in [
        format!("SELECT * FROM '{root}/outside.csv'"),
        format!("SELECT * FROM read_csv('{root}/open/../outside.csv')"),
        format!("SELECT * FROM read_text('{root}/open/link.csv')"),
        format!("SELECT * FROM read_csv('{root}/open/l*.csv')"),
        format!("COPY people TO '{root}/open/copy.csv'"),
        "SELECT * FROM link".into(),
    ] {
        assert_lacks!(client.query(&sql).error(), "CANARY");
    }
    fs::write(format!("{root}/open/later.csv"), "n\n7\n").unwrap();
    assert_eq!(client.query("FROM later").rows(), ["7"]);
    assert_has!(client.stderr(), r#""tool":"sql_query""#);
}

#[test]
#[ignore = "needs libduckdb; tests/run installs it"]
fn data_rules_hold() {
    let (root, url) = files();
    let mut client = serve(
        &url,
        &[("DB_HIDDEN_COLUMNS", "ssn"), ("DB_MASKED_COLUMNS", "email=email"), ("DB_DENY_TABLES", "payments")],
    );
    for sql in ["SELECT * FROM people WHERE id = 1", "FROM people p SELECT COLUMNS('.*') WHERE p.id = 1"] {
        assert_eq!(client.query(sql).rows(), ["1\tAda\t***@a.test"]);
    }
    let path = root.path().join("open/people.csv").display().to_string();
    for sql in [
        "SELECT ssn FROM people",
        "FROM payments",
        "SELECT CAST(len(ARRAY(FROM payments SELECT card)) AS int)",
        "SELECT * FROM (SUMMARIZE payments)",
        "SELECT * FROM query_table('payments')",
        "SELECT ssn\u{a0}FROM\u{a0}people",
        "SELECT * FROM duckdb_views()",
        "DESCRIBE people",
        &format!("SELECT * FROM '{path}'"),
        &format!("SELECT * FROM \"{path}\""),
        &format!("SELECT * FROM read_csv('{path}')"),
    ] {
        assert_lacks!(client.query(sql).error(), "CANARY");
    }
}

//! `sql_batch`: transaction scopes, its account of a failure, and its log.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use crate::{harness::*, writing::placed};

fn server(db: &Db, logs: &TempDir) -> Client {
    Client::start(
        db.command(json!({"access": "read_write"})).env("DB_LOG_DIR", logs.path()).env("DB_BATCH_SIZE", "10"),
    )
}

fn only_log(logs: &TempDir) -> String {
    fs::read_dir(logs).unwrap().map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect()
}

on_engines!(each_scope_says_what_it_committed);
fn each_scope_says_what_it_committed(engine: Engine) {
    let scopes = [
        ("all", 0, "nothing was committed; rows 1 to 24 rolled back"),
        ("batch", 20, "rows 1 to 20 committed; rows 21 to 24 rolled back"),
        ("each", 24, "rows 1 to 24 committed"),
        ("none", 24, "rows 1 to 24 committed"),
    ];
    let db = engine.db("CREATE TABLE t (id int PRIMARY KEY, note text)");
    let sql = placed(engine, "INSERT INTO t VALUES (?, ?)");
    for (scope, kept, account) in scopes {
        let logs = tempdir().unwrap();
        let (mut client, mut sets) =
            (server(&db, &logs), (1..=30).map(|id| json!([id, "MARK"])).collect::<Vec<_>>());
        sets[24][0] = 1.into();
        assert_has!(
            client.call("sql_batch", json!({"sql": sql, "params_list": sets, "transaction": scope})).error(),
            "Failed: row 25 of 30",
            account
        );
        assert_eq!(db.count("t"), kept);
        assert_has!(only_log(&logs), r#"{"row":24,"affected_rows":1}"#, account);
        assert_lacks!(only_log(&logs), "MARK");

        db.run("DELETE FROM t");
        sets[24][0] = 25.into();
        assert_has!(
            client.call("sql_batch", json!({"sql": sql, "params_list": sets, "transaction": scope})).ok(),
            "\n30\t30\t",
            "30 rows committed"
        );
        assert_eq!(db.count("t"), 30);
        db.run("DELETE FROM t");
    }
    let uneven = server(&db, &tempdir().unwrap())
        .call("sql_batch", json!({"sql": sql, "params_list": [[1, "a"], [2]], "transaction": "each"}));
    assert_has!(uneven.error(), "row 2 has 1 values");
    assert_eq!(db.count("t"), 0);
}

on_engines!(a_process_killed_in_a_batch_leaves_whole_transactions);
fn a_process_killed_in_a_batch_leaves_whole_transactions(engine: Engine) {
    let db = engine.db("CREATE TABLE t (id int PRIMARY KEY)");
    let sets: Vec<_> = (0..100_000).map(|id| json!([id])).collect();
    for scope in ["all", "batch"] {
        let logs = tempdir().unwrap();
        let mut client = server(&db, &logs);
        client.send_call("sql_batch", json!({"sql": placed(engine, "INSERT INTO t VALUES (?)"), "params_list": sets, "transaction": scope}));
        eventually("rows have run", || only_log(&logs).contains(r#"{"row":45,"#));
        drop(client);
        // The log's last words are what is certainly committed, and what may be.
        let log = only_log(&logs);
        let last = |key: &str| {
            log.lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok()?[key][1].as_u64())
                .next_back()
                .unwrap_or(0) as usize
        };
        assert!([last("committed"), last("committing")].contains(&db.count("t")), "{}", db.count("t"));
        assert_eq!(last("committed") > 0, scope == "batch");
    }
}

#[test]
fn only_sqldocks_own_old_logs_are_removed() {
    let (db, logs) = (Engine::Sqlite.db("CREATE TABLE t (id int)"), tempdir().unwrap());
    let batch = || {
        server(&db, &logs)
            .call("sql_batch", json!({"sql": "INSERT INTO t VALUES (?)", "params_list": [[1]]}))
            .rows()[0]
            .rsplit('\t')
            .next()
            .unwrap()
            .to_owned()
    };
    let (old, recent) = (batch(), batch());
    let others =
        ["app.log", "sqldock-batch-mine.jsonl"].map(|name| logs.path().join(name).display().to_string());
    others.iter().for_each(|path| fs::write(path, "someone else's, and long enough to be read").unwrap());
    for (path, days) in [(&old, 8), (&recent, 6), (&others[0], 99), (&others[1], 99)] {
        fs::File::options()
            .write(true)
            .open(path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(days * 86_400))
            .unwrap();
    }
    batch();
    assert_eq!(
        [&old, &recent, &others[0], &others[1]].map(|path| fs::exists(path).unwrap()),
        [false, true, true, true]
    );
}

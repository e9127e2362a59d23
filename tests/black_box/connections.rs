//! Connections that are down, come back, are shared, or need a password or TLS.

use crate::harness::*;

on_engines!(a_database_may_be_down_and_come_back: postgres mysql mariadb);
fn a_database_may_be_down_and_come_back(engine: Engine) {
    let proxy = Proxy::to(engine.shop());
    proxy.set_down(true);
    let mut client = Client::start(
        sqldock().args([format!("far={}", proxy.url), format!("near={}", Engine::Sqlite.shop().url())]),
    );
    assert_has!(json!(client.tools()), "connection");
    assert_eq!(proxy.accepted(), 0, "nothing is opened before it is used");
    assert_has!(client.query("SELECT 1").error(), "Connection error");
    assert_has!(
        client.call("sql_query", json!({"sql": "SELECT 1", "connection": "near"})).ok(),
        "(1 row; connection near)"
    );
    assert_has!(
        client.call("connections_list", json!({})).ok(),
        "read_only\tunreachable\n",
        "near\tsqlite\tread_only\topen\n"
    );
    for _restart in 0..2 {
        proxy.set_down(false);
        let calls: Vec<_> =
            (0..20).map(|_| client.send_call("sql_query", json!({"sql": "SELECT 1"}))).collect();
        for id in calls {
            assert_eq!(client.reply(id).rows(), ["1"]);
        }
    }
}

on_engines!(the_pool_is_bounded: postgres mysql);
fn the_pool_is_bounded(engine: Engine) {
    let proxy = Proxy::to(engine.shop());
    let mut client = Client::start(sqldock().arg(&proxy.url).env("DB_POOL_MAX", "3"));
    let sql = engine.pick("", "SELECT 0 FROM pg_sleep(0.02)", "SELECT SLEEP(0.02)");
    for id in (0..30).map(|_| client.send_call("sql_query", json!({"sql": sql}))).collect::<Vec<_>>() {
        assert_eq!(client.reply(id).rows(), ["0"]);
    }
    assert_eq!(proxy.accepted(), 3);
}

#[test]
fn a_file_that_is_no_database_is_named() {
    let folder = tempdir().unwrap();
    let (notes, missing) = (folder.path().join("no%20tes?.db"), folder.path().join("missing.db"));
    std::fs::write(&notes, "just some text, long enough to be taken for a header".repeat(9)).unwrap();
    assert_has!(
        Client::start(sqldock().arg(&notes)).query("SELECT 1").error(),
        "no%20tes?.db",
        "not a database"
    );
    let mut client = Client::start(sqldock().arg(&missing).args(["--access", "admin"]));
    assert_has!(client.query("SELECT 1").error(), "missing.db", "No such file");
    assert!(!missing.exists());
}

#[test]
fn a_file_that_is_replaced_is_opened_anew() {
    let [old, new] =
        ["old", "new"].map(|name| Engine::Sqlite.db(&format!("CREATE TABLE t AS SELECT '{name}'")));
    let mut client = old.serve(json!({}));
    assert_eq!(client.query("SELECT * FROM t").rows(), ["old"]);
    std::fs::rename(new.path(), old.path()).unwrap();
    assert_eq!(client.query("SELECT * FROM t").rows(), ["new"]);
}

on_engines!(a_password_works_and_is_never_shown: postgres mysql mariadb);
fn a_password_works_and_is_never_shown(engine: Engine) {
    let db = engine.db("CREATE TABLE t (a int, b int); CREATE TABLE u (a int)");
    let user = format!("{}_user", db.name);
    db.run(&engine.pick(
        String::new(),
        format!("DROP ROLE IF EXISTS {user}; CREATE ROLE {user} LOGIN PASSWORD 'MARK@/#?x' IN ROLE with_password; GRANT SELECT ON t TO {user}"),
        format!("DROP USER IF EXISTS {user}; CREATE USER {user} IDENTIFIED BY 'MARK@/#?x'; GRANT SELECT ON t TO {user}"),
    ));
    let url = |password: &str| {
        format!("{}://{user}:{password}@{}", engine.driver(), db.url().rsplit('@').next().unwrap())
    };
    let mut client = Client::start(sqldock().args([
        url("MARK@/#?x"),
        format!("bad={}", url("MARK2")),
        format!("odd={}?what=1", url("MARK3")),
    ]));
    let info = client.call("connection_info", json!({})).ok();
    assert_has!(info, &user, format!("SELECT ON {}.t\n", db.schema()));
    let mut seen = info + &client.call("connections_list", json!({})).ok();
    for (connection, cause) in [
        ("bad", engine.pick("", "password authentication failed", "Access denied")),
        ("odd", "unknown key `what`"),
    ] {
        seen += &client.call("connection_info", json!({"connection": connection})).error();
        assert_has!(seen, cause);
    }
    assert_lacks!(seen + &client.stderr(), "MARK");
}

on_engines!(tls_modes_mean_what_they_do_in_libpq: postgres);
fn tls_modes_mean_what_they_do_in_libpq(engine: Engine) {
    let (db, root) = (engine.shop(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&root, &db.run("SELECT pg_read_file(current_setting('ssl_cert_file'))")[0]).unwrap();
    let tls = |host: &str, keys: &str| {
        let url = format!(
            "{}?{}",
            db.url().replace("127.0.0.1", host),
            keys.replace("ROOT", root.path().to_str().unwrap())
        );
        Client::start(sqldock().arg(url)).query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
    };
    assert_eq!(tls("127.0.0.1", "sslmode=disable").rows(), ["false"]);
    for (host, keys) in [
        ("127.0.0.1", "sslmode=require"),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=ROOT"),
        ("localhost", "sslmode=verify-full&sslrootcert=ROOT"),
    ] {
        assert_eq!(tls(host, keys).rows(), ["true"], "{keys}");
    }
    for (host, keys) in
        [("localhost", "sslmode=verify-full"), ("127.0.0.1", "sslmode=verify-full&sslrootcert=ROOT")]
    {
        assert_has!(tls(host, keys).error(), "certificate");
    }
}

on_engines!(required_tls_never_falls_back: mariadb);
fn required_tls_never_falls_back(engine: Engine) {
    assert_has!(
        Client::start(sqldock().arg(engine.shop().url() + "?ssl-mode=REQUIRED")).query("SELECT 1").error(),
        "Connection error"
    );
}

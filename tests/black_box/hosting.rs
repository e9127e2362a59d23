//! The HTTP server: credentials, limits, roles, reloading, TLS and shutdown.

use std::fs;

use crate::{harness::*, writing::TABLES};

const TOKEN: &str = "a-token-for-the-tests";

fn with_token(db: &Db) -> std::process::Command {
    let mut command = db.command(json!({}));
    command.env("MCP_BEARER_TOKEN", TOKEN);
    command
}

#[test]
fn it_does_not_start_unprotected() {
    let start = |arguments: &[&str]| run(Engine::Sqlite.shop().command(json!({})).args(arguments)).stderr;
    assert_has!(start(&["--http", "127.0.0.1:0"]), "needs a credential");
    assert_has!(start(&["--http", "192.0.2.1:0", "--no-auth"]), "only on a loopback");
}

#[test]
fn a_request_needs_a_token_and_a_known_host_and_origin() {
    let web = Web::start(with_token(Engine::Sqlite.shop()).env("MCP_ALLOWED_ORIGINS", "https://app.example"));
    assert_eq!(web.query(TOKEN, "SELECT count(*) FROM orders").rows(), ["4"]);
    let wrong = web.list_tools("wrong");
    assert_eq!(wrong.status, 401);
    assert_has!(wrong.header("www-authenticate"), "Bearer", "invalid_token");
    assert_eq!([web.get("/health", &[]).status, web.get("/metrics", &[]).status], [200, 401]);

    let bearer = format!("Bearer {TOKEN}");
    let metrics = |header| web.get("/metrics", &[("authorization", &bearer), header]);
    assert_has!(metrics(("host", "other.example")).body, "host_not_allowed");
    assert_has!(metrics(("origin", "https://other.example")).body, "origin_not_allowed");
    let allowed = metrics(("origin", "https://app.example"));
    assert_eq!(allowed.header("access-control-allow-origin"), "https://app.example");
    assert_has!(allowed.body, "sqldock_", "sql_query");
    eventually("the call is logged", || web.server.stderr().contains(r#""principal":"bearer""#));
    assert_lacks!(web.server.stderr(), TOKEN);
}

#[test]
fn each_caller_has_its_own_limits() {
    let limits = [
        ("MCP_MAX_BODY_BYTES", "1000"),
        ("MCP_MAX_CALLS_PER_MINUTE", "3"),
        ("MCP_TOKENS", r#"{"other": "another-token"}"#),
    ];
    let web = Web::start(with_token(Engine::Sqlite.shop()).envs(limits));
    assert_has!(web.request(TOKEN, "ping", &json!({"pad": "x".repeat(1000)})).body, "max_body_bytes");
    assert_eq!([(); 3].map(|()| web.list_tools(TOKEN).status), [200, 200, 429]);
    assert_ne!(web.list_tools(TOKEN).header("retry-after"), "");
    assert_eq!(web.list_tools("another-token").status, 200);
}

on_engines!(a_full_queue_refuses_and_a_shutdown_lets_calls_finish: postgres);
fn a_full_queue_refuses_and_a_shutdown_lets_calls_finish(engine: Engine) {
    let db = engine.db("");
    let mut web = Web::start(with_token(&db).env("MCP_MAX_QUEUE", "1"));
    let url = web.url.clone();
    let slow = std::thread::spawn(move || url.query(TOKEN, "SELECT 'draining', pg_sleep(3)").ok());
    eventually("the call runs", || db.running("draining") == 1);
    assert_has!(web.list_tools(TOKEN).body, "queue_full");
    web.signal("TERM");
    assert_has!(slow.join().unwrap(), "draining");
    assert!(web.server.process.wait().unwrap().success());
}

on_engines!(a_client_that_goes_stops_its_statement: postgres);
fn a_client_that_goes_stops_its_statement(engine: Engine) {
    use std::io::Write;
    let db = engine.db("");
    let web = Web::start(&mut with_token(&db));
    let call = json!({"name": "sql_query", "arguments": {"sql": "SELECT 'forsaken', pg_sleep(25)"}});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}).to_string();
    let mut socket = std::net::TcpStream::connect(web.url.trim_start_matches("http://")).unwrap();
    let head = format!(
        "POST /mcp HTTP/1.1\nhost: localhost\nauthorization: Bearer {TOKEN}\ncontent-type: application/json\n\
         accept: application/json, text/event-stream\ncontent-length: {}\n\n",
        body.len()
    );
    socket.write_all((head.replace('\n', "\r\n") + &body).as_bytes()).unwrap();
    eventually("the call runs", || db.running("forsaken") == 1);
    drop(socket);
    eventually("the call has stopped", || db.running("forsaken") == 0);
}

#[test]
fn roles_only_narrow_and_a_reload_applies_at_once() {
    let (db, folder) = (Engine::Sqlite.db(TABLES), tempdir().unwrap());
    let settings = |analyst: &str| {
        format!(
            "[connections.main]\nurl = '{url}'\naccess = 'read_write'\n[connections.private]\nurl = '{}'\n\
             [tokens]\nlead = 'lead-token'\nbot = 'bot-token'\nstray = 'stray-token'\n\
             [roles.leads]\nmembers = ['token:lead']\naccess = 'admin'\n\
             [roles.analysts]\nmembers = ['token:bot']\nconnections = ['main']\naccess = 'read_only'\n{analyst}",
            Engine::Sqlite.shop().url(),
            url = db.url()
        )
    };
    let file = folder.path().join("sqldock.toml");
    fs::write(&file, settings("max_rows = 2")).unwrap();
    let web = Web::start(sqldock().arg("--config").arg(&file));
    assert_has!(web.list_tools("stray-token").body, "no_role");
    assert_has!(web.list_tools("lead-token").body, "sql_execute");
    assert_lacks!(web.list_tools("bot-token").body, "sql_execute", "private");
    let execute =
        |token, sql: &str| web.call(token, "sql_execute", json!({"sql": sql, "connection": "main"}));
    assert_has!(execute("lead-token", "CREATE TABLE u (a int)").error(), "read_write");
    execute("bot-token", "DELETE FROM t WHERE id = 2").error();
    execute("lead-token", "DELETE FROM t WHERE id = 3").ok();
    assert_eq!(db.count("t"), 9);
    web.call("bot-token", "sql_query", json!({"sql": "SELECT 1", "connection": "private"})).error();
    assert_has!(web.query("bot-token", "SELECT n FROM t").ok(), "n\n0\n0\n(2 rows");

    let reloads = || web.server.stderr().matches("were reloaded").count();
    fs::write(&file, settings("hidden_columns = ['t.n']")).unwrap();
    eventually("the file is read again", || reloads() == 1);
    assert_has!(web.query("bot-token", "SELECT n FROM t").error(), "hidden_columns");
    web.signal("HUP");
    eventually("the signal is obeyed", || reloads() == 2);
    fs::write(&file, settings("hidden_columns = [")).unwrap();
    eventually("the bad file is reported", || web.server.stderr().contains("the old settings stay"));
    assert_has!(web.query("bot-token", "SELECT n FROM t").error(), "hidden_columns");
}

#[test]
fn revoking_the_last_token_stops_its_running_call() {
    let folder = tempdir().unwrap();
    let (file, connection) = (
        folder.path().join("sqldock.toml"),
        format!("connections.main = '{}'\n", Engine::Sqlite.shop().url()),
    );
    fs::write(&file, format!("{connection}tokens.only = '{TOKEN}'")).unwrap();
    let web = Web::start(sqldock().arg("--config").arg(&file));
    let endless =
        json!({"name": "sql_query", "arguments": {"sql": crate::budgets::endless(Engine::Sqlite, "")}});
    std::thread::scope(|threads| {
        let running = threads.spawn(|| web.url.request(TOKEN, "tools/call", &endless).status);
        web.query(TOKEN, "SELECT 1").ok();
        fs::write(&file, &connection).unwrap();
        assert_eq!(running.join().unwrap(), 401);
    });
    eventually("the call is stopped", || web.server.stderr().contains("Cancelled"));
    assert_eq!(web.list_tools(TOKEN).status, 401);
}

#[test]
fn settings_that_only_look_narrow_are_refused() {
    for (name, value, expected) in [
        ("DB_ROLES", "{}", "all rights"),
        ("DB_ROLES", r#"{"r": {"members": ["*"], "allow_tables": []}}"#, "allow everything"),
        ("MCP_TOKENS", r#"{"old": false}"#, "no token"),
    ] {
        assert_has!(run(with_token(Engine::Sqlite.shop()).env(name, value)).stderr, expected);
    }
}

#[test]
#[ignore = "needs openssl and Python; tests/run installs them"]
fn it_serves_tls() {
    let folder = tempdir().unwrap();
    let make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert";
    assert_eq!(run(clean("openssl").current_dir(&folder).args(make.split(' '))).status, 0);
    let (key, cert) = (folder.path().join("key"), folder.path().join("cert"));
    let web =
        Web::start(with_token(Engine::Sqlite.shop()).env("MCP_TLS_CERT", &cert).env("MCP_TLS_KEY", key));
    assert_has!(web.url, "https://");
    let get = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1] + '/health').read())";
    assert_has!(
        run(clean("python3").args(["-c", get, &web.url]).env("SSL_CERT_FILE", cert)).stdout,
        r#""ok":true"#
    );
}

#[test]
#[ignore = "needs the conformance suite; tests/run installs it"]
fn the_conformance_suite_passes() {
    let (web, folder) =
        (Web::start(Engine::Sqlite.shop().command(json!({})).arg("--no-auth")), tempdir().unwrap());
    let both = "tools-list dns-rebinding-protection server-sse-multiple-streams";
    let modern = "caching http-header-validation input-required-result-unsupported-methods server-stateless";
    for (version, own) in [("2025-11-25", "server-initialize ping"), ("2026-07-28", modern)] {
        for scenario in both.split(' ').chain(own.split(' ')) {
            let mut suite = clean("conformance");
            suite.current_dir(&folder).args([
                "server",
                "--url",
                &format!("{}/mcp", web.url),
                "--scenario",
                scenario,
            ]);
            if ["server-stateless", "caching"].contains(&scenario) {
                suite.arg("--expected-failures").arg(in_repository("tests/clients/not_applicable.yaml"));
            }
            let ran = run(suite.args(["--spec-version", version, "--timeout", "60000"]));
            assert_eq!(ran.status, 0, "{scenario} {version}: {}{}", ran.stdout, ran.stderr);
            assert_has!(ran.stdout, "Passed: ");
        }
    }
}

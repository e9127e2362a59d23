//! Two hosts behind nginx, with their state in Postgres.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread::scope,
};

use crate::{
    harness::*,
    sign_in::{App, CONSOLE_PASSWORD, with_oauth},
    writing::TABLES,
};

fn nginx(folder: &TempDir, port: u16, replicas: &[Web]) -> Client {
    let servers: String =
        replicas.iter().map(|web| format!("server {};", web.url.trim_start_matches("http://"))).collect();
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let settings = format!(
        "user root; daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; {paths} upstream hosts {{ {servers} }}
           server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://hosts; proxy_set_header Host $http_host; }} }} }}"
    );
    std::fs::write(folder.path().join("nginx.conf"), settings).unwrap();
    let nginx =
        Client::spawn(clean("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path()));
    eventually("nginx listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    nginx
}

on_engines!(replicas_share_sign_ins_and_approvals_and_outlive_each_other: postgres);
fn replicas_share_sign_ins_and_approvals_and_outlive_each_other(engine: Engine) {
    let (db, state, folder, port) = (engine.db(TABLES), engine.db(""), tempdir().unwrap(), free_port());
    let front = format!("http://127.0.0.1:{port}");
    let replicas = [(); 2].map(|()| {
        Web::start(with_oauth(&db, &folder).env("DB_STATE_URL", state.url()).env("MCP_PUBLIC_URL", &front))
    });
    let _nginx = nginx(&folder, port, &replicas);
    let [token, _] = App::register(&front, "http://127.0.0.1:9/callback").sign_in(true);

    let held = replicas[0].call(&token, "sql_execute", json!({"sql": "UPDATE t SET n = n + 1"})).error();
    let id = &held[held.find("apv_").unwrap()..][..20];
    let session = front.submit("/console/sign-in", &[], &[("password", CONSOLE_PASSWORD)]);
    let cookie = [("cookie", session.header("set-cookie").split(';').next().unwrap())];
    let page = replicas[1].get("/console", &cookie).body;
    let key = &page.split_once(r#"name="form_key" value=""#).unwrap().1[..64];
    let approve = |key| {
        front.submit("/console", &cookie, &[("id", id), ("decision", "approve"), ("form_key", key)]).status
    };
    assert_eq!([approve("forged"), approve(key)], [403, 303]);
    let ran = scope(|threads| {
        let racers =
            [(); 6].map(|()| threads.spawn(|| front.call(&token, "approval_run", json!({"id": id}))));
        racers.into_iter().map(|racer| racer.join().unwrap()).filter(|reply| !reply.is_error).count()
    });
    assert_eq!((ran, db.count("t WHERE n = 1")), (1, 10));

    // Only a call that the killed replica had already taken may fail: one for each client at most.
    let (done, call) =
        (AtomicUsize::new(0), json!({"name": "sql_query", "arguments": {"sql": "SELECT 41 + 1"}}));
    let failures = |site: &String| {
        let answers =
            (0..100).map(|_| (site.request(&token, "tools/call", &call), done.fetch_add(1, Relaxed)));
        answers.filter(|(answer, _)| !answer.body.contains("42")).count()
    };
    scope(|threads| {
        let clients = [&replicas[1].url, &front, &front].map(|site| threads.spawn(|| failures(site)));
        eventually("the load is under way", || done.load(Relaxed) > 30);
        replicas[0].signal("KILL");
        let failed = clients.map(|client| client.join().unwrap());
        assert!(matches!(failed, [0, 0 | 1, 0 | 1]), "{failed:?}");
    });
}

//! The policy hook, played by a small server on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc::{Receiver, Sender, channel},
};

use crate::{
    approvals::{Desk, held_id},
    harness::*,
    writing::execute,
};

struct Hook {
    url: String,
    /// A status and a body for each request in turn. With none left, it says nothing.
    answers: Sender<(u16, &'static str)>,
    /// Each request's headers and body.
    requests: Receiver<(String, Value)>,
}

fn hook() -> Hook {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/decide", listener.local_addr().unwrap());
    let ((answers, to_give), (seen, requests)) = (channel::<(u16, &str)>(), channel());
    std::thread::spawn(move || {
        let mut silent = Vec::new();
        for socket in listener.incoming().flatten() {
            let mut reader = BufReader::new(&socket);
            let headers = reader
                .by_ref()
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect::<Vec<_>>()
                .join("\n")
                .to_lowercase();
            let mut body = vec![
                0;
                headers
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: "))
                    .unwrap()
                    .parse()
                    .unwrap()
            ];
            reader.read_exact(&mut body).unwrap();
            seen.send((headers, serde_json::from_slice(&body).unwrap())).unwrap();
            match to_give.try_recv() {
                Ok((status, body)) => write!(&socket, "HTTP/1.1 {status} X\r\nConnection: close\r\nLocation: /\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap(),
                Err(_) => silent.push(socket),
            }
        }
    });
    Hook { url, answers, requests }
}

const ACCEPT: (u16, &str) = (200, r#"{"status": "accept"}"#);
const ASK: (u16, &str) = (200, r#"{"status": "approval_required", "message": "it is late"}"#);

#[test]
fn it_is_asked_after_the_built_in_rules_and_any_failure_refuses() {
    let (desk, hook) = (Desk::new(Engine::Sqlite), hook());
    let settings = [
        ("DB_POLICY_HOOK", hook.url.as_str()),
        ("DB_POLICY_HOOK_SECRET", "s3cret"),
        ("DB_POLICY_HOOK_TIMEOUT_MS", "1000"),
        ("DB_DENY_TABLES", "child"),
    ];
    let mut client = Client::start(desk.command().envs(settings));
    let update = |client: &mut Client| {
        client.call("sql_execute", json!({"sql": "UPDATE t SET n = n + ? WHERE id = 1", "params": [1]}))
    };

    hook.answers.send(ACCEPT).unwrap();
    client.query("SELECT * FROM child").error();
    execute(&mut client, "DELETE FROM child WHERE t_id = 1").error();
    update(&mut client).ok();
    let (headers, request) = hook.requests.recv().unwrap();
    assert_has!(headers, "post /decide", "authorization: bearer s3cret");
    assert_has!(
        request,
        r#"{"functionName":"sql_execute","sql":"UPDATE t SET n = n + ? WHERE id = 1","statementType":"update","tableNames":["t"],"paramsPreview":[1]"#
    );
    assert_eq!(request["metadata"]["mode"], "advanced");

    let refusals = [
        ((200, r#"{"status": "reject", "message": "not on Fridays"}"#), "not on Fridays"),
        ((500, r#"{"status": "accept"}"#), "status 500"),
        ((302, ""), "status 302"),
        ((200, r#"{"status": "yes"}"#), "none of accept"),
        ((200, r#"["accept", null]"#), "none of accept"),
    ];
    for (answer, expected) in refusals {
        hook.answers.send(answer).unwrap();
        assert_has!(update(&mut client).error(), "Refused by policy_hook", expected);
    }
    assert_has!(client.call("tables_list", json!({})).error(), "did not answer within 1000 ms");
    assert_eq!(desk.db.run("SELECT sum(n) FROM t"), ["1"]);
    assert_lacks!(client.stderr(), "s3cret");
}

#[test]
fn it_can_ask_for_approval_of_any_call_and_cannot_waive_one() {
    let (desk, hook) = (Desk::new(Engine::Sqlite), hook());
    let mut client = Client::start(desk.command().env("MYSQL_POLICY_HOOK", &hook.url));
    for (tool, arguments, shown) in [
        ("sql_query", json!({"sql": "SELECT count(*) FROM t"}), "\n10\n"),
        ("table_describe", json!({"table": "t"}), "column\tn"),
    ] {
        [ASK, ASK].into_iter().for_each(|answer| hook.answers.send(answer).unwrap());
        let id = held_id(client.call(tool, arguments));
        assert_has!(desk.terminal(&["approve", &id]).stdout, "it is late");
        assert_has!(client.call("approval_run", json!({"id": id})).ok(), shown);
    }
    hook.answers.send(ACCEPT).unwrap();
    held_id(execute(&mut client, "DELETE FROM t"));
}

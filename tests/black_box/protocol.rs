//! MCP on stdio: both eras, bad messages, and the end of a session.

use crate::harness::*;

fn shop() -> std::process::Command {
    Engine::Sqlite.shop().command(json!({}))
}

#[test]
fn each_revision_with_initialize_is_served() {
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut client = Client::spawn(&mut shop());
        let hello = client.request("initialize", &json!({"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}));
        assert_eq!(hello["result"]["protocolVersion"], version);
        assert_has!(hello["result"]["instructions"], "db (sqlite, read_only)");
        assert_eq!(client.query("SELECT 1").rows(), ["1"]);
    }
}

#[test]
fn the_stateless_revision_needs_no_handshake() {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let mut client = Client::spawn(&mut shop());
    assert_has!(
        client.request("server/discover", &json!({"_meta": meta}))["result"]["supportedVersions"],
        "2026-07-28"
    );
    let called = client.request(
        "tools/call",
        &json!({"_meta": meta, "name": "sql_query", "arguments": {"sql": "SELECT 2"}}),
    );
    assert_eq!(called["result"]["resultType"], "complete");
    assert_eq!(Reply::of(&called).rows(), ["2"]);
}

#[test]
fn a_bad_message_gets_an_error_and_the_server_lives_on() {
    let mut client = Client::start(&mut shop());
    let huge = format!(
        r#"{{"jsonrpc":"2.0","id":"big","method":"tools/call","params":"{}"}}"#,
        "x".repeat(17 << 20)
    );
    let deep = format!(r#"{{"jsonrpc":"2.0","id":"deep","method":"ping","params":{}}}"#, "[".repeat(100_000));
    let cases: [(&[u8], _, _); 8] = [
        (b"{not json", json!(null), -32700),
        (b"\xff\xfe", json!(null), -32700),
        (b"[]", json!(null), -32600),
        (br#"{"id":"a","method":"ping"}"#, json!("a"), -32600),
        (br#"{"jsonrpc":"2.0","id":"b","method":"nope"}"#, json!("b"), -32601),
        (br#"{"jsonrpc":"2.0","id":"c","method":"tools/call","params":{"name":7}}"#, json!("c"), -32602),
        (huge.as_bytes(), json!("big"), -32600),
        (deep.as_bytes(), json!("deep"), -32700),
    ];
    for (line, id, code) in cases {
        client.write(line);
        let answer = client.receive(|_| true);
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&id, &json!(code)), "{answer}");
        assert_eq!(client.query("SELECT 1").rows(), ["1"]);
    }
    assert!(!client.call("manual", Value::Null).is_error);
}

#[test]
fn wrong_arguments_are_named() {
    let mut client = Client::start(&mut shop());
    let cases = [
        ("sql_query", json!({}), "`sql` is required"),
        ("sql_query", json!({"sql": 1}), "`sql` must be a string"),
        ("sql_query", json!({"sql": "SELECT 1", "max_row": 1}), "did you mean `max_rows`?"),
        ("sql_query", json!({"sql": "SELECT 1", "max_rows": 0}), "from 1 up"),
        ("sql_query", json!({"sql": "SELECT 1", "connection": "x"}), "no connection `x`"),
        ("sql_query", json!({"sql": "SELECT ?", "params": {"a": 1}}), "must be an array"),
        ("sql_query", json!({"sql": "SELECT ?"}), "takes 1 parameters, not 0"),
        ("sql_query", json!({"sql": " -- nothing"}), "the SQL is empty"),
        ("sql_qeury", json!({}), "did you mean `sql_query`?"),
    ];
    for (tool, arguments, expected) in cases {
        assert_has!(client.call(tool, arguments).error(), expected);
    }
    assert_eq!(
        client
            .call("sql_query", json!({"sql": "SELECT 1", "params": null, "max_rows": "5", "connection": ""}))
            .rows(),
        ["1"]
    );
}

#[test]
fn schemas_are_of_the_plainest_kind() {
    let tools = Client::start(&mut shop()).tools();
    assert_eq!(tools.len(), 11);
    for tool in tools {
        assert_eq!(tool["annotations"]["readOnlyHint"], true);
        assert_lacks!(tool["inputSchema"], "anyOf", "oneOf", "$ref", "default\"", "connection");
        for property in tool["inputSchema"]["properties"].as_object().unwrap().values() {
            assert!(
                property["type"].is_string()
                    && (property["type"] != "array" || property["items"]["type"].is_string()),
                "{tool}"
            );
        }
    }
}

#[test]
fn the_process_ends_when_its_client_goes() {
    let mut client = Client::start(&mut shop());
    client.send_call("sql_query", json!({"sql": crate::budgets::endless(Engine::Sqlite, "x")}));
    client.input = None;
    eventually("the process ends", || {
        client.process.try_wait().unwrap().is_some_and(|status| status.success())
    });
}

#[cfg(unix)]
#[test]
fn a_socket_pair_serves_as_well_as_pipes() {
    use std::{
        io::{BufRead, Write},
        os::{fd::OwnedFd, unix::net::UnixStream},
    };
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut process = shop()
        .stdin(OwnedFd::from(theirs.try_clone().unwrap()))
        .stdout(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    writeln!(ours, r#"{{"jsonrpc":"2.0","id":1,"method":"ping"}}"#).unwrap();
    assert_has!(std::io::BufReader::new(&ours).lines().next().unwrap().unwrap(), r#""result":{}"#);
    drop(ours);
    assert!(process.wait().unwrap().success());
}

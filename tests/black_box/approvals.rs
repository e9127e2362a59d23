//! Held commands: who can approve them, and how often they run.

use std::process::Command;

use crate::{
    harness::*,
    writing::{TABLES, execute, placed},
};

const ADD_ONE: &str = "UPDATE t SET n = n + 1";

/// A database, and a state store of its own.
pub struct Desk {
    pub db: Db,
    state_url: String,
    _folder: TempDir,
}

impl Desk {
    pub fn new(engine: Engine) -> Self {
        let folder = tempdir().unwrap();
        let state_url = if engine == Engine::Postgres {
            engine.db("").url()
        } else {
            folder.path().join("new/state.db").display().to_string()
        };
        Self { db: engine.db(TABLES), state_url, _folder: folder }
    }

    pub fn command(&self) -> Command {
        let mut command = self.db.command(json!({"access": "admin"}));
        command.env("DB_STATE_URL", &self.state_url);
        command
    }

    pub fn terminal(&self, words: &[&str]) -> Ran {
        run(sqldock().env("DB_STATE_URL", &self.state_url).arg("approvals").args(words))
    }

    fn total(&self) -> String {
        self.db.run("SELECT sum(n) FROM t").concat()
    }
}

pub fn held_id(reply: Reply) -> String {
    let text = reply.error();
    assert_has!(text, "Held for approval");
    text[text.find("apv_").unwrap()..][..20].to_owned()
}

on_engines!(a_person_approves_in_a_terminal_and_it_runs_once + bigquery);
fn a_person_approves_in_a_terminal_and_it_runs_once(engine: Engine) {
    let desk = Desk::new(engine);
    let mut client = Client::start(&mut desk.command());
    let sql = placed(engine, "UPDATE t\nSET n = n + ? /* \u{1b}[2J */ WHERE 1 = 1");
    let id = held_id(client.call("sql_execute", json!({"sql": sql, "params": [1]})));
    assert_has!(client.call("approval_run", json!({"id": id})).error(), "has not been approved");
    assert_has!(client.call("approvals_list", json!({})).ok(), &id, "pending");
    assert_has!(
        desk.terminal(&["list"]).stdout,
        &id,
        "| UPDATE t\n",
        r"\u001b[2J",
        "Parameters: [1]",
        "10 rows would change"
    );
    assert_eq!(desk.terminal(&["approve", &id]).status, 0);

    // Other parameters make another command.
    assert_ne!(held_id(client.call("sql_execute", json!({"sql": sql, "params": [100]}))), id);
    assert_has!(
        run(desk.command().args(["call", "approval_run", &json!({"id": id}).to_string()])).stderr,
        "no held command"
    );
    assert_eq!(desk.total(), "0");

    let mut racers: Vec<_> = (0..4).map(|_| Client::start(&mut desk.command())).collect();
    let calls: Vec<_> = racers
        .iter_mut()
        .map(|racer| [(); 2].map(|()| racer.send_call("approval_run", json!({"id": id}))))
        .collect();
    let replies: Vec<_> =
        racers.iter_mut().zip(calls).flat_map(|(racer, calls)| calls.map(|call| racer.reply(call))).collect();
    assert_eq!(replies.iter().filter(|reply| !reply.is_error).count(), 1, "{replies:?}");
    assert_eq!(replies.iter().filter(|reply| reply.text.contains("run already")).count(), 7, "{replies:?}");
    assert_eq!(desk.total(), "10");
}

on_engines!(what_is_destructive_is_held);
fn what_is_destructive_is_held(engine: Engine) {
    let desk = Desk::new(engine);
    let mut client = Client::start(&mut desk.command());
    let mut held = vec![
        ("DROP TABLE child", "has 3 rows"),
        ("ALTER TABLE t DROP COLUMN n", "has 10 rows"),
        ("DELETE FROM t", "13 rows would change"),
        ("UPDATE t SET n = (SELECT 1 WHERE 1 = 1)", "10 rows"),
    ];
    held.extend((engine != Engine::Sqlite).then_some(("TRUNCATE child", "has 3 rows")));
    held.extend(
        (engine == Engine::Postgres).then_some((
            "WITH w AS (DELETE FROM child RETURNING 1) SELECT 1 WHERE true",
            "3 rows would change",
        )),
    );
    for (sql, preview) in held {
        assert_has!(execute(&mut client, sql).error(), "Held for approval", preview);
    }
    assert_has!(
        client
            .call(
                "sql_batch",
                json!({"sql": placed(engine, "UPDATE t SET n = ?"), "params_list": [[1], [2]]})
            )
            .error(),
        "20 rows would change"
    );
    assert_eq!((desk.total(), desk.db.count("child")), ("0".into(), 3));
    for sql in ["UPDATE t SET n = 1 WHERE id = 1", "ALTER TABLE t ADD COLUMN m int"] {
        execute(&mut client, sql).ok();
    }
}

#[test]
fn a_command_can_be_rejected_cancelled_or_left_to_expire() {
    let desk = Desk::new(Engine::Sqlite);
    let mut client = Client::start(desk.command().env("DB_APPROVAL", "always"));
    let mut end_with = |end: &dyn Fn(&mut Client, &str), expected: &str| {
        let id = held_id(execute(&mut client, "UPDATE t SET n = 1 WHERE id = 1"));
        end(&mut client, &id);
        assert_eq!(desk.terminal(&["approve", &id]).status, 1);
        assert_has!(client.call("approval_run", json!({"id": id})).error(), expected);
    };
    end_with(&|_, id| assert_eq!(desk.terminal(&["reject", id]).status, 0), "was rejected");
    end_with(&|client, id| _ = client.call("approval_cancel", json!({"id": id})).ok(), "was cancelled");

    let mut hasty = Client::start(desk.command().env("DB_APPROVAL_TTL_SECONDS", "3"));
    let id = held_id(execute(&mut hasty, ADD_ONE));
    assert_eq!(desk.terminal(&["approve", &id]).status, 0);
    eventually("it expires", || desk.terminal(&["list"]).stdout.contains("No command"));
    assert_has!(hasty.call("approval_run", json!({"id": id})).error(), "has expired");
    assert_eq!(desk.total(), "0");
}

#[test]
fn an_approval_is_for_one_database() {
    let (desk, other) = (Desk::new(Engine::Sqlite), Engine::Sqlite.db(TABLES));
    let id = held_id(execute(&mut Client::start(&mut desk.command()), ADD_ONE));
    desk.terminal(&["approve", &id]);
    let mut elsewhere =
        Client::start(other.command(json!({"access": "admin"})).env("DB_STATE_URL", &desk.state_url));
    assert_has!(elsewhere.call("approval_run", json!({"id": id})).error(), "not what would run now");
    // Sending the same command again uses the approval too.
    execute(&mut Client::start(&mut desk.command()), ADD_ONE).ok();
    assert_eq!((desk.total(), other.count("t WHERE n > 0")), ("10".into(), 0));
}

#[test]
fn a_client_with_initialize_is_sent_a_question() {
    let desk = Desk::new(Engine::Sqlite);
    let mut client = Client::start_with(&mut desk.command(), &json!({"elicitation": {}}));
    let answers = [
        (json!({"action": "decline"}), "was rejected"),
        (json!({"action": "accept", "content": {"approve": false}}), "was rejected"),
        (json!({"action": "accept", "content": {}}), "Held for approval"),
        (json!({"action": "cancel"}), "Held for approval"),
        (json!({"action": "accept", "content": {"approve": true}}), "committed"),
    ];
    for (answer, expected) in answers {
        let call = client.send_call("sql_execute", json!({"sql": ADD_ONE}));
        let question = client.receive(|message| message["method"] == "elicitation/create");
        assert_has!(question["params"]["message"], ADD_ONE, "10 rows would change");
        assert_eq!(desk.total(), "0");
        client.write(json!({"jsonrpc": "2.0", "id": question["id"], "result": answer}).to_string());
        assert_has!(client.reply(call).text, expected);
    }
    assert_eq!(desk.total(), "10");
}

#[test]
fn a_stateless_client_repeats_the_call_with_the_answer() {
    let desk = Desk::new(Engine::Sqlite);
    let mut client = Client::spawn(&mut desk.command());
    let mut call = |capabilities: Value, sql: &str, state: &Value| {
        let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": capabilities});
        let answers =
            state.as_str().map(|_| json!({"approve": {"action": "accept", "content": {"approve": true}}}));
        client.request("tools/call", &json!({"_meta": meta, "name": "sql_execute", "arguments": {"sql": sql}, "requestState": state, "inputResponses": answers}))
    };
    let able = || json!({"elicitation": {"form": {}}});
    let asked = call(able(), ADD_ONE, &Value::Null);
    assert_eq!(asked["result"]["resultType"], "input_required");
    let state = &asked["result"]["requestState"];
    held_id(Reply::of(&call(json!({}), ADD_ONE, state)));
    assert_has!(Reply::of(&call(able(), "DELETE FROM t", state)).error(), "not what would run now");
    assert_has!(Reply::of(&call(able(), ADD_ONE, &json!("apv_made_up"))).error(), "no held command");
    Reply::of(&call(able(), ADD_ONE, state)).ok();
    assert_has!(Reply::of(&call(able(), ADD_ONE, state)).error(), "run already");
    assert_eq!(desk.total(), "10");
}

#[test]
#[ignore = "needs the Python SDK; tests/run installs it"]
fn the_python_sdk_can_ask_its_user_in_both_eras() {
    let db = Engine::Sqlite.db(TABLES);
    for mode in ["legacy", "auto"] {
        let seen = crate::clients::through_python(
            mode,
            &json!([["sql_execute", {"sql": ADD_ONE}]]),
            &[&db.url(), "--access", "read_write"],
        );
        assert_has!(seen["questions"][0], ADD_ONE);
        assert_has!(seen["replies"][0][1], "committed");
    }
    assert_eq!(db.count("t WHERE n = 2"), 10);
}

#[test]
fn a_store_that_is_unusable_or_newer_runs_nothing() {
    let (desk, newer) = (
        Desk::new(Engine::Sqlite),
        Engine::Sqlite
            .db("CREATE TABLE sqldock_schema (version bigint); INSERT INTO sqldock_schema VALUES (99)"),
    );
    for (url, expected) in
        [(newer.url(), "from a newer sqldock"), ("/dev/null/state.db".into(), "cannot be used")]
    {
        assert_has!(
            execute(&mut Client::start(desk.command().env("DB_STATE_URL", url)), ADD_ONE).error(),
            expected
        );
    }
    assert_eq!(desk.total(), "0");
}

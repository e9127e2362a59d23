//! Saved queries as tools.

use crate::harness::*;

on_engines!(a_saved_query_is_a_tool_whose_values_are_bound);
fn a_saved_query_is_a_tool_whose_values_are_bound(engine: Engine) {
    let db = engine.db("CREATE TABLE pets (id int PRIMARY KEY, name text, chip text); INSERT INTO pets VALUES (1, 'Rex', 'CANARY'), (2, 'Tom', 'x')");
    let [first, second] = [engine.pick("?", "$1", "?"), engine.pick("?", "$2", "?")];
    let queries = json!({
    "pets_named": {
    "description": "Find pets", "sql": format!("SELECT * FROM pets WHERE name = {first} AND id >= {second}"),
    "params": ["name", {"name": "from", "type": "integer", "default": 1}],
    },
    "rename": {
    "description": "Rename a pet", "sql": format!("UPDATE pets SET name = {first} WHERE id = {second}"),
    "params": [{"name": "name", "choices": ["Bo, Jr", "Max"]}, {"name": "id", "type": "integer"}],
    },
    });
    let settings =
        json!({"access": "read_write", "saved_only": true, "approval": "never", "hidden_columns": ["chip"]});
    let mut client = Client::start(
        db.command(settings).env("DB_QUERIES", queries.to_string()).env("DB_TOOL_PREFIX", "zoo_"),
    );
    let tools = client.tools();
    assert_eq!(
        tools
            .iter()
            .map(|tool| (tool["name"].clone(), tool["annotations"]["readOnlyHint"].clone()))
            .collect::<Vec<_>>(),
        [(json!("zoo_pets_named"), json!(true)), (json!("zoo_rename"), json!(false))]
    );
    assert_eq!(tools[0]["inputSchema"]["required"], json!(["name"]));
    assert_eq!(client.call("zoo_pets_named", json!({"name": "Rex"})).rows(), ["1\tRex"]);
    assert_eq!(client.call("zoo_pets_named", json!({"name": "' OR '1' = '1"})).rows().len(), 0);
    assert_has!(
        client.call("zoo_pets_named", json!({"name": "Rex", "from": "1 OR 1"})).error(),
        "must be a whole number"
    );
    assert_has!(client.call("zoo_rename", json!({"name": "Al", "id": 2})).error(), "one of");
    assert_has!(client.call("zoo_rename", json!({"name": "Bo, Jr", "id": 2})).ok(), "affected 1 row");
    assert_has!(client.query("SELECT * FROM pets").error(), "not offered");
}

#[test]
fn a_connection_can_be_closed_beside_an_open_one_and_a_bad_query_stops_the_start() {
    let db = Engine::Sqlite.shop();
    let with = |query: Value| {
        let mut command = db.command(json!({"saved_only": true}));
        command.env("DB_QUERIES", json!({"mine": query}).to_string());
        command
    };
    let folder = tempdir().unwrap();
    let other = folder.path().join("other.db");
    std::fs::write(&other, "").unwrap();
    let mut client = Client::start(with(json!({"description": "One", "sql": "SELECT 1"})).arg(&other));
    let closed = client.call("connections_list", json!({})).rows()[1].split('\t').next().unwrap().to_owned();
    assert_has!(
        client.call("sql_query", json!({"sql": "SELECT 1", "connection": closed})).error(),
        "Refused by saved_only"
    );
    assert_has!(client.call("tables_list", json!({"connection": closed})).error(), "Refused by saved_only");
    for (query, cause) in [
        (json!({"description": "x", "sql": "DELETE FROM users"}), "read_write"),
        (json!({"sql": "SELECT 1"}), "description"),
        (json!({"description": "x", "sql": "SELECT 1", "connection": "nowhere"}), "no connection `nowhere`"),
        (
            json!({"description": "x", "sql": "SELECT ?", "params": [{"name": "a", "type": "integer", "default": "x"}]}),
            "does not fit",
        ),
    ] {
        let ran = run(&mut with(query));
        assert_eq!(ran.status, 2);
        assert_has!(ran.stderr, cause);
    }
}

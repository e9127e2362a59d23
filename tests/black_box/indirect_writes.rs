//! Rows that a write changes without naming them: through triggers, views, routines and keys.

use crate::{
    harness::*,
    writing::{TABLES, execute},
};

/// A trigger that runs one statement after each row of `event`, such as `DELETE ON t`.
fn trigger(engine: Engine, name: &str, event: &str, statement: &str) -> String {
    let head = format!("CREATE TRIGGER {name} AFTER {event} FOR EACH ROW");
    match engine {
        Engine::Postgres => format!(
            "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NEW; END $$;
             {head} EXECUTE FUNCTION {name}();"
        ),
        _ => format!("{head} BEGIN {statement}; END;"),
    }
}

on_engines!(the_cap_counts_what_a_statement_does_not_name);
fn the_cap_counts_what_a_statement_does_not_name(engine: Engine) {
    let db = engine.db(&format!(
        "{TABLES} CREATE VIEW v AS SELECT id, n FROM t;
         CREATE TABLE fan (t_id int, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE SET NULL ON UPDATE CASCADE);
         INSERT INTO fan VALUES (2), (2), (2), (2);
         CREATE TABLE lever (id int); INSERT INTO lever VALUES (1); {} {}",
        trigger(engine, "pull", "DELETE ON lever", "DELETE FROM t WHERE id > 4"),
        engine.pick(
            "CREATE TRIGGER instead INSTEAD OF DELETE ON v BEGIN DELETE FROM t WHERE id = OLD.id; END;",
            "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t WHERE id > 4; SELECT 1';",
            "CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM t WHERE id > 4; RETURN 1; END;",
        )
    ));
    let mut client = db.serve(json!({"access": "read_write", "max_affected_rows": 3}));
    let conflict = "ON CONFLICT (id) DO UPDATE SET n = 1";
    let conflict = engine.pick(conflict, conflict, "ON DUPLICATE KEY UPDATE n = 1");
    let upsert = format!("INSERT INTO t SELECT id, 1 FROM v WHERE id > 2 {conflict}");
    let mut over = vec![
        "DELETE FROM lever WHERE id = 1",
        "DELETE FROM v WHERE id = 1",
        "DELETE FROM v WHERE id > 4",
        "DELETE FROM t WHERE id = 2",
        &upsert,
    ];
    over.extend((engine != Engine::Sqlite).then_some("SELECT wipe()"));
    over.extend((engine != Engine::Postgres).then_some("REPLACE INTO t SELECT id, 1 FROM v WHERE id > 2"));
    for sql in over {
        let reply = execute(&mut client, sql);
        assert_has!(format!("{sql}: {}", reply.error()), "Refused by max_affected_rows", "rolled back");
    }
    let stopped = engine.pick("max_affected_rows", "max_affected_rows", "Held for approval");
    assert_has!(execute(&mut client, "UPDATE t SET id = 20 WHERE id = 2").error(), stopped);
    assert_eq!((db.count("t WHERE n = 0"), db.count("fan WHERE t_id = 2")), (10, 4));

    assert_has!(execute(&mut client, "DELETE FROM v WHERE id > 8").ok(), "affected 2 rows");
    execute(&mut client, &format!("INSERT INTO t VALUES (3, 1), (4, 1), (5, 1) {conflict}")).ok();
    assert_eq!(db.count("t WHERE n = 1"), 3);
}

on_engines!(a_trigger_cannot_get_round_the_data_rules);
fn a_trigger_cannot_get_round_the_data_rules(engine: Engine) {
    let stamp = engine.pick("UPDATE account SET name = 'new' WHERE id = NEW.id", "NEW.name := 'new'", "DO 1");
    let db = engine.db(&format!(
        "CREATE TABLE account (id int, name text, secret text); INSERT INTO account VALUES (1, 'a', 'CANARY');
         CREATE TABLE history (was text); CREATE TABLE locked (id int); INSERT INTO locked VALUES (1);
         {} {} {} {}",
        trigger(engine, "copies", "UPDATE ON history", "INSERT INTO locked VALUES (2)"),
        trigger(engine, "keeps", "DELETE ON account", "INSERT INTO history (was) VALUES (OLD.secret)"),
        trigger(engine, "notes", "INSERT ON account", "INSERT INTO history (was) VALUES (NEW.name)"),
        trigger(engine, "stamps", "INSERT ON account", stamp),
    ));
    let mut settings =
        json!({"access": "read_write", "deny_tables": ["locked"], "hidden_columns": ["account.secret"]});
    let mut client = db.serve(settings.clone());
    execute(&mut client, "INSERT INTO account (id, name) VALUES (2, 'b')").ok();
    assert_has!(
        execute(&mut client, "DELETE FROM account WHERE id = 1").error(),
        "hidden_columns",
        "`keeps`"
    );
    let update = "UPDATE history SET was = 'c' WHERE was IS NOT NULL";
    assert_has!(execute(&mut client, update).error(), "deny_tables", "`copies`");
    assert_eq!((db.count("history"), db.count("locked")), (1, 1));

    settings["trusted"] = json!(["copies"]);
    execute(&mut db.serve(settings), update).ok();
    assert_eq!(db.count("locked"), 2);
}

on_engines!(destruction_is_held_however_it_is_spelled: postgres);
fn destruction_is_held_however_it_is_spelled(engine: Engine) {
    let routine = "PROCEDURE empty() LANGUAGE sql AS 'TRUNCATE child'";
    let db = engine.db(&format!("{TABLES} ALTER TABLE t ADD key int, ADD expression int; CREATE {routine}"));
    let mut client = db.serve(json!({"access": "admin"}));
    for sql in [
        "ALTER TABLE t DROP key",
        "ALTER TABLE t DROP expression, ADD other int",
        "CREATE TABLE kept AS WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
        "CALL empty()",
    ] {
        assert_has!(execute(&mut client, sql).error(), "Held for approval");
    }
    assert_has!(
        execute(&mut client, "TRUNCATE t CASCADE").error(),
        "10 rows",
        "everything that depends on it"
    );
    let script = format!("CREATE OR REPLACE {routine}; CALL empty()");
    assert_has!(execute(&mut client, &script).error(), "destructive", "on its own");
    assert_eq!(db.count("child"), 3);
    execute(&mut client, "ALTER TABLE t ALTER n DROP NOT NULL, ALTER COLUMN key DROP DEFAULT").ok();
}

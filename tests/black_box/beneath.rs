//! Guarded data that a statement reaches without naming it: through row ids, defaults, row types and policies.

use crate::{harness::*, writing::execute};

on_engines!(a_row_id_is_no_way_to_a_hidden_key: sqlite mysql mariadb);
fn a_row_id_is_no_way_to_a_hidden_key(engine: Engine) {
    let row_id = engine.pick("rowid", "", "_rowid");
    let indirect = engine.pick(
        "CREATE TRIGGER copies AFTER DELETE ON people BEGIN INSERT INTO log VALUES (OLD.rowid); END",
        "",
        "CREATE FUNCTION least_key() RETURNS int READS SQL DATA RETURN (SELECT min(_rowid) FROM people)",
    );
    let db = engine.db(&format!("CREATE TABLE people (pin integer PRIMARY KEY, name varchar(9)); CREATE TABLE log (n int); INSERT INTO people VALUES (7391, 'Ada'); {indirect}"));
    let mut client = db.serve(json!({"hidden_columns": ["pin"], "access": "read_write"}));
    let through =
        engine.pick("DELETE FROM people WHERE name = 'Ada'", "", "INSERT INTO log VALUES (least_key())");
    for sql in [&format!("UPDATE people SET name = {row_id} WHERE name = 'Ada'"), through] {
        assert_has!(execute(&mut client, sql).error(), "Refused by hidden_columns");
    }
    assert_has!(client.query(&format!("SELECT {row_id} FROM people")).error(), "Refused by hidden_columns");
}

on_engines!(a_column_that_defaults_to_a_hidden_one_is_hidden: mysql mariadb);
fn a_column_that_defaults_to_a_hidden_one_is_hidden(engine: Engine) {
    let db = engine.db("CREATE TABLE people (id int, pin int, copy varchar(20) DEFAULT (concat('#', pin)), kind varchar(9) DEFAULT 'pin'); INSERT INTO people (id, pin) VALUES (1, 7391)");
    let mut client = db.serve(json!({"hidden_columns": ["pin"], "access": "read_write"}));
    assert_eq!(client.query("SELECT * FROM people").rows(), ["1\tpin"]);
    assert_has!(
        execute(&mut client, "UPDATE people SET copy = DEFAULT WHERE id = 1").error(),
        "Refused by hidden_columns"
    );
    assert_lacks!(client.call("columns_search", json!({"pattern": "cop%"})).ok(), "people");
}

on_engines!(what_fills_a_column_is_judged: postgres);
fn what_fills_a_column_is_judged(engine: Engine) {
    let words = |table: &str, column: &str| {
        format!(
        "CREATE TABLE {table} (id int, name text, pin text, words tsvector);
         CREATE TRIGGER {table} BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.simple', {column});"
    )
    };
    let db = engine.db(&format!(
        "CREATE TABLE people (id int, pin text); INSERT INTO people VALUES (1, 'CANARY'); CREATE TABLE cards (number text);
         CREATE FUNCTION pin_of(int) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT pin FROM public.people WHERE id = $1';
         CREATE FUNCTION fresh() RETURNS text LANGUAGE sql AS 'SELECT md5(random()::text)';
         CREATE TABLE by_default (id int, x text DEFAULT pin_of(1)); CREATE TABLE computed (id int, x text GENERATED ALWAYS AS (pin_of(id)) STORED);
         CREATE TABLE plain (id serial, x text DEFAULT fresh(), t bigint DEFAULT txid_current()); CREATE TYPE pair AS (a int, b int);
         CREATE DOMAIN leaky AS text DEFAULT pin_of(1); CREATE TABLE by_domain (id int, x leaky);
         CREATE DOMAIN person AS people; CREATE TYPE crowd AS (n int, members person[]);
         CREATE FUNCTION notes() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.name := 'pin'; RETURN NEW; END $$;
         CREATE TABLE history (id int, was people, all_were people[], card cards, harmless by_default, p pair, nested crowd);
         INSERT INTO history SELECT 1, p, ARRAY[p], ROW('CANARY')::cards, ROW(2, 'x')::by_default, ROW(3, 4)::pair FROM people p; {} {}
         CREATE TRIGGER notes BEFORE INSERT ON named FOR EACH ROW EXECUTE FUNCTION notes()",
        words("named", "name"),
        words("pinned", "pin"),
    ));
    let mut client = db.serve(json!({"hidden_columns": ["people.pin", "pinned.pin", "named.pin"], "deny_tables": ["cards"], "access": "read_write"}));
    for table in ["by_default", "by_domain", "computed", "pinned"] {
        assert_has!(
            execute(&mut client, &format!("INSERT INTO {table} (id) VALUES (1) RETURNING id")).error(),
            "Refused by hidden_columns",
            "trusted"
        );
    }
    for rest in ["(id) VALUES (1) RETURNING x", "(id, x) VALUES (1, DEFAULT)", "(SELECT 1 AS x)"] {
        assert_has!(execute(&mut client, &format!("INSERT INTO by_default {rest}")).error(), "`pin_of`");
    }
    for sql in [
        "INSERT INTO by_default (id, x) VALUES (1, 'given')",
        "INSERT INTO plain (id) VALUES (1)",
        "INSERT INTO named (id) VALUES (1)",
        "UPDATE by_default SET id = 2 WHERE id = 1",
    ] {
        execute(&mut client, sql).ok();
    }
    assert_eq!(client.query("SELECT * FROM history").rows(), ["1\t(2,x)\t(3,4)"]);
}

on_engines!(a_row_policy_shows_in_no_plan_or_error: postgres);
fn a_row_policy_shows_in_no_plan_or_error(engine: Engine) {
    let secured = |(table, test): (&str, &str)| {
        format!(
            "CREATE TABLE {table} (id int, pin text); INSERT INTO {table} VALUES (1, 'CANARY');
         ALTER TABLE {table} ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON {table} USING ({test});"
        )
    };
    let tests = [
        ("by_pin", "pin <> 'x'"),
        ("failing", "pin::int > 0"),
        ("by_card", "id IN (SELECT id FROM cards)"),
        ("by_row", "by_row IS NOT NULL"),
        ("by_id", "id > auth.uid() OR is_admin()"),
    ];
    let db = engine.db(&format!(
        "CREATE TABLE cards (id int); INSERT INTO cards VALUES (1);
         CREATE SCHEMA auth; CREATE FUNCTION auth.uid() RETURNS int LANGUAGE sql AS 'SELECT 0';
         CREATE FUNCTION is_admin() RETURNS bool LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN RETURN EXISTS (SELECT id FROM by_id); END';
         {} CREATE VIEW ids WITH (security_invoker) AS SELECT id FROM failing",
        tests.map(secured).concat()
    ));
    let user = format!("{}_tenant", db.name);
    db.run(&format!("DROP USER IF EXISTS {user}; CREATE USER {user}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}"));
    let url = format!("postgres://{user}@{}", db.url().rsplit('@').next().unwrap());
    let mut client = db.serve(
        json!({"url": url, "schemas": ["public"], "hidden_columns": ["pin"], "deny_tables": ["cards"]}),
    );
    assert_eq!(client.query("SELECT * FROM by_pin, by_card, by_id").rows(), ["1\t1\t1"]);
    for table in ["failing", "ids", "ids"] {
        let text = client.query(&format!("SELECT id FROM {table}")).error();
        assert_has!(text, "22P02");
        assert_lacks!(text, "CANARY");
    }
    assert_has!(client.query("SELECT id + 'x' FROM by_pin").error(), "invalid input syntax");
    for table in ["by_pin", "by_card", "by_row", "ids"] {
        assert_has!(client.query(&format!("EXPLAIN SELECT id FROM {table}")).error(), "a row policy");
    }
    client.query("EXPLAIN SELECT id FROM by_id").ok();
}

//! Which partition holds a row tells of its key, so a guarded key closes every way to tell them apart.

use crate::{harness::*, writing::execute};

const ROWS: &str = "(id, name, ward, illness) VALUES (1, 'Ada', 1, 'zika'), (2, 'Bo', 1, 'flu'), (3, 'Cy', 2, 'flu'), (4, 'Di', 1, 'zika')";
const COLUMNS: &str = "id int, name varchar(9), ward int, illness varchar(9)";

/// `patients` is divided by illness, and `visits` by ward alone.
fn clinic(engine: Engine, more: &str) -> Db {
    let tables = engine.pick(
        String::new(),
        format!(
            "CREATE TABLE patients ({COLUMNS}, UNIQUE (name, illness)) PARTITION BY LIST (illness);
             CREATE TABLE part_zika PARTITION OF patients FOR VALUES IN ('zika'); CREATE TABLE part_rest PARTITION OF patients DEFAULT;
             CREATE TABLE visits ({COLUMNS}) PARTITION BY LIST (ward);
             CREATE TABLE ward_1 PARTITION OF visits FOR VALUES IN (1); CREATE TABLE ward_2 PARTITION OF visits FOR VALUES IN (2);"
        ),
        format!(
            "CREATE TABLE patients ({COLUMNS}, UNIQUE (name, illness)) PARTITION BY LIST COLUMNS (illness)
               (PARTITION part_zika VALUES IN ('zika'), PARTITION part_rest VALUES IN ('flu'));
             CREATE TABLE visits ({COLUMNS}) PARTITION BY LIST (ward) (PARTITION ward_1 VALUES IN (1), PARTITION ward_2 VALUES IN (2));"
        ),
    );
    engine.db(&format!("{tables} INSERT INTO patients {ROWS}; INSERT INTO visits {ROWS}; {more}"))
}

fn part(engine: Engine, table: &str, name: &str) -> String {
    engine.pick(String::new(), name.to_owned(), format!("{table} PARTITION ({name})"))
}

fn plan(client: &mut Client, sql: &str) -> Reply {
    client.call("sql_explain", json!({"sql": sql, "measure": true}))
}

on_engines!(a_table_divided_by_a_guarded_column_is_read_only_as_a_whole: postgres mysql mariadb);
fn a_table_divided_by_a_guarded_column_is_read_only_as_a_whole(engine: Engine) {
    let zika = part(engine, "patients", "part_zika");
    let functions = engine.pick(
        String::new(),
        format!(
            "CREATE FUNCTION peek() RETURNS int LANGUAGE sql AS 'SELECT min(id) FROM {zika}';
                 CREATE FUNCTION ids() RETURNS SETOF int LANGUAGE sql STABLE AS 'SELECT id FROM patients';
                 CREATE VIEW places AS SELECT id, tableoid::regclass::text AS place FROM patients"
        ),
        format!("CREATE FUNCTION peek() RETURNS int READS SQL DATA RETURN (SELECT min(id) FROM {zika})"),
    );
    let db = clinic(
        engine,
        &format!(
            "CREATE VIEW picked AS SELECT id FROM {zika}; CREATE VIEW names AS SELECT id, name FROM patients; {functions}"
        ),
    );
    for (rule, pattern) in
        [("hidden_columns", json!(["illness"])), ("masked_columns", json!({"illness": "redact"}))]
    {
        let mut client = db.serve(json!({rule: pattern, "access": "read_write"}));
        assert_eq!(client.query("SELECT p.name, count(*) OVER (PARTITION BY ward) FROM patients p JOIN names USING (id) WHERE id = 1").rows(), ["Ada\t1"]);
        assert_eq!(
            client
                .query(&format!(
                    "SELECT id FROM {} JOIN patients USING (id)",
                    part(engine, "visits", "ward_2")
                ))
                .rows(),
            ["3"]
        );
        let mut reads = vec![
            format!("SELECT id FROM {zika}"),
            format!("SELECT count(*) FROM {zika} z"),
            "SELECT * FROM picked".into(),
            "SELECT peek()".into(),
            "EXPLAIN SELECT id FROM patients WHERE id = 1".into(),
        ];
        let mut writes = vec![
            format!("UPDATE {zika} SET ward = 1 WHERE id = 1"),
            format!("INSERT INTO {zika} (id) VALUES (9)"),
        ];
        if engine == Engine::Postgres {
            reads.extend(
                [
                    "SELECT * FROM places",
                    "SELECT pg_relation_size('part_zika')",
                    "EXPLAIN ANALYZE SELECT * FROM ids()",
                    "TABLE part_rest",
                ]
                .map(String::from),
            );
            writes.extend(
                [
                    "UPDATE patients SET ward = 1 WHERE id = 1 RETURNING tableoid::regclass",
                    "DELETE FROM patients p WHERE p.tableoid = 1",
                ]
                .map(String::from),
            );
        } else {
            writes.push("DELETE FROM patients AS p PARTITION (part_zika) WHERE id = 1".into());
        }
        for sql in reads {
            assert_has!(client.query(&sql).error(), &format!("Refused by {rule}"));
        }
        for sql in writes {
            assert_has!(execute(&mut client, &sql).error(), &format!("Refused by {rule}"));
        }
        for sql in ["SELECT id FROM patients", "SELECT * FROM names"] {
            assert_has!(plan(&mut client, sql).error(), &format!("Refused by {rule}"));
        }
        let clash = execute(&mut client, "UPDATE patients SET name = 'Ada' WHERE id = 4").error();
        assert_has!(clash, engine.pick("", "23505", "1062"));
        assert_lacks!(clash, "zika");
        execute(&mut client, "UPDATE patients SET ward = 1 WHERE id = 1").ok();
        for reply in [
            client.call("tables_list", json!({})),
            client.call("columns_search", json!({"pattern": "name"})),
            client.call("table_describe", json!({"table": "patients"})),
            client.query("SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'pa%'"),
            client.query("SELECT table_name FROM information_schema.columns WHERE table_name LIKE 'pa%'"),
        ] {
            let text = reply.ok();
            assert_has!(text, "patients");
            assert_lacks!(text, "part_");
        }
    }
    let mut client = db.serve(json!({"hidden_columns": ["illness"], "trusted": ["picked", "part_rest"]}));
    assert_has!(plan(&mut client, "SELECT id FROM visits").ok(), engine.pick("", "ward_1", "rows=4"));
    assert_eq!(client.query("SELECT count(*) FROM picked").rows(), ["2"]);
    if engine == Engine::Postgres {
        assert_eq!(client.query("SELECT * FROM part_rest WHERE id = 2").rows(), ["2\tBo\t1"]);
    }
}

on_engines!(a_key_is_found_in_expressions_and_lower_levels: postgres mysql mariadb);
fn a_key_is_found_in_expressions_and_lower_levels(engine: Engine) {
    let columns = "id int, born date, \"odd name\" int";
    let tables = engine.pick(
        String::new(),
        format!(
            "CREATE TABLE sums ({columns}) PARTITION BY LIST ((id + extract(year FROM born))); CREATE TABLE sums_0 PARTITION OF sums DEFAULT;
             CREATE TABLE odd ({columns}) PARTITION BY LIST (\"odd name\"); CREATE TABLE odd_0 PARTITION OF odd DEFAULT;
             CREATE TABLE implied ({columns}) PARTITION BY LIST ((implied IS NULL)); CREATE TABLE implied_0 PARTITION OF implied DEFAULT;
             CREATE TABLE open ({columns}) PARTITION BY HASH (id); CREATE TABLE open_0 PARTITION OF open FOR VALUES WITH (MODULUS 1, REMAINDER 0);
             CREATE TABLE deep ({columns}) PARTITION BY LIST (id); CREATE TABLE deep_1 PARTITION OF deep DEFAULT PARTITION BY RANGE (born);
             CREATE TABLE deep_0 PARTITION OF deep_1 DEFAULT; CREATE TABLE deep_2 PARTITION OF deep FOR VALUES IN (2)"
        ),
        format!(
            "CREATE TABLE sums ({columns}) PARTITION BY HASH (id + year(born)) (PARTITION sums_0);
             CREATE TABLE odd ({columns}) PARTITION BY KEY (\"odd name\") (PARTITION odd_0);
             CREATE TABLE implied ({columns}, PRIMARY KEY (id, born)) PARTITION BY KEY () (PARTITION implied_0);
             CREATE TABLE open ({columns}, PRIMARY KEY (id)) PARTITION BY KEY () (PARTITION open_0);
             CREATE TABLE deep ({columns}) PARTITION BY LIST (id) SUBPARTITION BY HASH (year(born)) (PARTITION deep_1 VALUES IN (1) (SUBPARTITION deep_0))"
        )
        .replace('"', "`"),
    );
    let db = engine.db(&tables);
    let mut client = db.serve(json!({"hidden_columns": ["born", "odd name", "*hash*"]}));
    for table in ["sums", "odd", "implied", "deep", "open"] {
        let (whole, first) = (
            format!("SELECT * FROM {table}"),
            format!("SELECT * FROM {}", part(engine, table, &format!("{table}_0"))),
        );
        assert!(client.query(&whole).rows().is_empty());
        for reply in [client.query(&first), plan(&mut client, &whole)] {
            assert_eq!(
                reply.text.starts_with("Refused by hidden_columns"),
                table != "open",
                "{table}: {}",
                reply.text
            );
            assert_eq!(reply.is_error, table != "open", "{table}: {}", reply.text);
        }
    }
    if engine == Engine::Postgres {
        client.query("SELECT * FROM deep_1, deep_2").ok();
        plan(&mut client, "SELECT * FROM deep_2").ok();
    }
}

on_engines!(children_that_check_a_guarded_column_are_partitions: postgres);
fn children_that_check_a_guarded_column_are_partitions(engine: Engine) {
    let db = clinic(engine, &format!(
        "CREATE TABLE cases ({COLUMNS}); CREATE TABLE cases_zika (CHECK (illness = 'zika')) INHERITS (cases); CREATE TABLE cases_rest () INHERITS (cases);
         CREATE TABLE people ({COLUMNS}, CHECK (illness <> '')); CREATE TABLE staff (pay int CHECK (pay > 0), CHECK (ward > 0), CHECK (illness IS NOT NULL), CHECK (illness <> 'x')) INHERITS (people);
         CREATE TABLE guests (CHECK (illness <> 'x')) INHERITS (people);
         CREATE TABLE routed ({COLUMNS}); CREATE TABLE routed_zika () INHERITS (routed);
         CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NEW.illness='zika' THEN INSERT INTO routed_zika VALUES (NEW.*); END IF; RETURN NULL; END $$;
         CREATE TRIGGER route BEFORE INSERT ON routed FOR EACH ROW EXECUTE FUNCTION route();
         CREATE TABLE by_ward ({COLUMNS}); CREATE TABLE by_ward_1 () INHERITS (by_ward);
         CREATE FUNCTION ward() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NEW.ward = 1 THEN INSERT INTO by_ward_1 VALUES (NEW.id, NEW.name, 1, NEW.illness); END IF; RETURN NULL; END $$;
         CREATE TRIGGER ward BEFORE INSERT ON by_ward FOR EACH ROW EXECUTE FUNCTION ward();
         CREATE TABLE ruled ({COLUMNS}); CREATE TABLE ruled_zika () INHERITS (ruled);
         CREATE RULE zika AS ON INSERT TO ruled WHERE illness = 'zika' DO INSTEAD INSERT INTO ruled_zika VALUES (NEW.*)"
    ));
    let mut client = db.serve(json!({"hidden_columns": ["illness", "pay"]}));
    for from in ["cases_zika", "cases_rest", "ONLY cases", "ONLY (cases)", "routed_zika", "ruled_zika"] {
        assert_has!(client.query(&format!("SELECT id FROM {from}")).error(), "Refused by hidden_columns");
    }
    assert_has!(plan(&mut client, "SELECT id FROM cases").error(), "Refused by hidden_columns");
    assert_lacks!(client.call("tables_list", json!({})).ok(), "cases_");
    client.query("SELECT * FROM cases, staff, by_ward_1, ONLY people").ok();
    plan(&mut client, "SELECT id FROM people").ok();
    // What is not in the other parts is in the guarded one.
    let mut client = db.serve(json!({"hidden_columns": ["part_zika.illness"]}));
    assert_has!(
        client.query("SELECT id FROM part_rest").error(),
        "Refused by hidden_columns",
        "read `patients`"
    );
}

on_engines!(a_write_to_the_whole_is_judged_with_what_its_parts_do: postgres);
fn a_write_to_the_whole_is_judged_with_what_its_parts_do(engine: Engine) {
    let trigger = |name: &str, event: &str, value: &str| {
        format!(
            "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.name := {value}; RETURN NEW; END $$;
             CREATE TRIGGER {name} BEFORE {event} FOR EACH ROW EXECUTE FUNCTION {name}();"
        )
    };
    let db = clinic(engine, &[
        trigger("copies", "INSERT ON ward_2", "NEW.illness"),
        trigger("signs", "UPDATE ON patients", "TG_TABLE_NAME"),
trigger("tells", "DELETE ON part_zika", "'yes'"),
        trigger("stamps", "UPDATE ON ward_1", "upper(NEW.name)"),
        "ALTER TABLE ward_1 ADD UNIQUE (id); CREATE TABLE bills (id int REFERENCES ward_1 (id) ON DELETE CASCADE); INSERT INTO bills VALUES (1), (1), (1)".into(),
    ].concat());
    let mut client = db.serve(json!({"hidden_columns": ["illness"], "access": "read_write"}));
    assert_has!(execute(&mut client, "UPDATE visits SET id = 2 WHERE id = 2 RETURNING name").ok(), "BO");
    assert_has!(
        execute(&mut client, "UPDATE visits SET ward = 2 WHERE id = 2 RETURNING name").error(),
        "trigger `copies`"
    );
    assert_has!(
        execute(&mut client, "UPDATE patients SET id = 1 WHERE id = 1 RETURNING name").error(),
        "trigger `signs`"
    );
    assert_has!(execute(&mut client, "DELETE FROM patients WHERE id = 1").error(), "trigger `tells`");
    let delete = "DELETE FROM visits WHERE id = 1";
    assert_has!(
        execute(&mut db.serve(json!({"deny_tables": ["bills"], "access": "read_write"})), delete).error(),
        "Refused by deny_tables"
    );
    assert_has!(
        execute(&mut db.serve(json!({"max_affected_rows": 2, "access": "read_write"})), delete).error(),
        "changes 4 rows"
    );
}

on_engines!(a_whole_shows_no_more_than_its_parts: postgres);
fn a_whole_shows_no_more_than_its_parts(engine: Engine) {
    let db = engine.db(&format!(
        "CREATE TABLE labels (id int, illness text, label text GENERATED ALWAYS AS (id::text) STORED) PARTITION BY LIST (id);
         CREATE TABLE labels_1 PARTITION OF labels (label GENERATED ALWAYS AS (upper(illness)) STORED) DEFAULT;
         INSERT INTO labels VALUES (1, 'zika');
         CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
         CREATE TABLE spread (id int) PARTITION BY LIST (id); CREATE TABLE near PARTITION OF spread FOR VALUES IN (1);
         CREATE FOREIGN TABLE far PARTITION OF spread FOR VALUES IN (2) SERVER nowhere;
         CREATE TABLE wards (id int PRIMARY KEY); INSERT INTO wards VALUES (1);
         CREATE TABLE cases ({COLUMNS}); CREATE TABLE tagged (id int, name varchar(9));
         CREATE TABLE cases_zika (CHECK (illness = 'zika'), FOREIGN KEY (ward) REFERENCES wards) INHERITS (cases, tagged);
         INSERT INTO cases_zika VALUES (1, 'Ada', 1, 'zika');
         CREATE TABLE kinds (id int); CREATE TABLE kinds_a (illness text CHECK (illness = 'a')) INHERITS (kinds);
         CREATE TABLE kinds_b (illness text CHECK (illness = 'b')) INHERITS (kinds)"
    ));
    let mut client = db.serve(json!({"hidden_columns": ["illness"], "access": "read_write"}));
    assert_eq!(client.query("SELECT * FROM labels").rows(), ["1"]);
    client.query("SELECT * FROM near, kinds").ok();
    for table in ["spread", "tagged", "kinds_a"] {
        assert_has!(client.query(&format!("SELECT id FROM {table}")).error(), "Refused by", "trusted");
    }
    let failed = execute(&mut client, "DELETE FROM wards WHERE id = 1").error();
    assert_has!(failed, "23503");
    assert_lacks!(failed, "zika");
    let mut client = db.serve(json!({"hidden_columns": ["cases.name"], "trusted": ["far"]}));
    assert_eq!(client.query("SELECT * FROM tagged").rows(), ["1"]);
    client.query("SELECT * FROM kinds_a, spread WHERE spread.id = 1").ok();
}

on_engines!(a_delete_may_pick_its_target_by_an_alias: mysql mariadb);
fn a_delete_may_pick_its_target_by_an_alias(engine: Engine) {
    let db = clinic(engine, "CREATE TABLE cards (id int)");
    let mut client =
        db.serve(json!({"hidden_columns": ["illness"], "deny_tables": ["cards"], "access": "read_write"}));
    execute(&mut client, "DELETE FROM v USING visits PARTITION (ward_2) v WHERE v.id > 0").ok();
    assert_eq!(db.count("visits"), 3);
    for sql in [
        "DELETE FROM v USING cards v WHERE id = 1",
        "DELETE FROM cards USING cards, visits WHERE ward = 1",
        "DELETE FROM v USING visits v WHERE illness = 'flu'",
    ] {
        assert_has!(execute(&mut client, sql).error(), "Refused by");
    }
}

//! The tools that tell what a database has.

use crate::harness::*;

fn library_db(engine: Engine) -> Db {
    let trigger = engine.pick(
        "CREATE TRIGGER stamp AFTER UPDATE ON authors BEGIN SELECT 1; END",
        "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
         CREATE TRIGGER stamp AFTER UPDATE ON authors FOR EACH ROW EXECUTE FUNCTION stamp();
         COMMENT ON TABLE authors IS 'who writes'; COMMENT ON COLUMN authors.name IS 'in full'",
        "CREATE TRIGGER stamp AFTER UPDATE ON authors FOR EACH ROW SET @x = 1;
         ALTER TABLE authors COMMENT 'who writes', MODIFY name varchar(40) NOT NULL DEFAULT 'unknown' COMMENT 'in full'",
    );
    let odd = engine.pick("\"Odd \"\"na.me`\"", "\"Odd \"\"na.me`\"", "`Odd \"na.me```");
    engine.db(&format!(
        "CREATE TABLE authors (id int PRIMARY KEY, name varchar(40) NOT NULL DEFAULT 'unknown', born int, CONSTRAINT sane CHECK (born > 0));
         CREATE UNIQUE INDEX by_name ON authors (name, born);
         CREATE TABLE books (id int PRIMARY KEY, author_id int, FOREIGN KEY (author_id) REFERENCES authors (id) ON DELETE CASCADE);
         CREATE VIEW old_authors AS SELECT name FROM authors WHERE born < 1900;
         CREATE TABLE {odd} (x int PRIMARY KEY, FOREIGN KEY (x) REFERENCES books (id)); {trigger};
         INSERT INTO authors VALUES (1, 'A', 1800), (2, 'B', 1950)"
    ))
}

on_engines!(table_describe_tells_everything);
fn table_describe_tells_everything(engine: Engine) {
    let db = library_db(engine);
    let (mut client, schema) = (db.serve(json!({})), db.schema());
    let text = client.call("table_describe", json!({"table": "authors"})).ok();
    assert_has!(
        text,
        "column\tname\t",
        "not null, default ",
        "unknown",
        "primary key\t",
        "index\tby_name\tunique\t",
        "check\t",
        "trigger\tstamp"
    );
    assert_has!(
        text,
        format!("{schema}.books (author_id) REFERENCES {schema}.authors (id) ON DELETE CASCADE")
    );
    if engine != Engine::Sqlite {
        assert_has!(text, "comment: who writes", "comment: in full");
    }
    let several =
        client.call("table_describe", json!({"table": [format!("{schema}.books"), "OLD_AUTHORS"]})).ok();
    assert_has!(
        several,
        "foreign key\t",
        "Odd \"na.me` (x) REFERENCES",
        format!("view\t{schema}.old_authors"),
        "1900"
    );
    assert_has!(client.call("table_describe", json!({"table": "Odd \"na.me`"})).ok(), "column\tx");
    assert_has!(
        client.call("table_describe", json!({"table": "autors"})).error(),
        format!("the nearest tables are {schema}.authors")
    );

    let described = Client::start(db.command(json!({})).env("DB_RESULT_FORMAT", "json"))
        .call("table_describe", json!({"table": "authors"}))
        .json();
    assert_eq!(
        (&described["primary_key"], &described["columns"][1]["nullable"]),
        (&json!("PRIMARY KEY (id)"), &json!(false))
    );
    assert_eq!(described["referenced_by"][0]["table"], format!("{schema}.books"));
}

on_engines!(listing_searching_sampling_and_explaining);
fn listing_searching_sampling_and_explaining(engine: Engine) {
    let db = library_db(engine);
    let mut client = db.serve(json!({}));
    let mut names = |tool, arguments, column| -> Vec<String> {
        client
            .call(tool, arguments)
            .rows()
            .iter()
            .map(|row| row.split('\t').nth(column).unwrap().to_owned())
            .collect()
    };
    assert_eq!(names("tables_list", json!({}), 1), ["Odd \"na.me`", "authors", "books", "old_authors"]);
    assert_eq!(names("tables_list", json!({"pattern": "AUTH", "include_views": false}), 1), ["authors"]);
    assert_eq!(names("tables_list", json!({"pattern": "b%"}), 1), ["books"]);
    assert_eq!(names("columns_search", json!({"pattern": "r_i"}), 2), ["author_id"]);
    assert!(names("schemas_list", json!({}), 0).contains(&db.schema().to_owned()));
    assert_eq!(names("table_sample", json!({"table": "authors", "limit": 1}), 1), ["A"]);
    assert_eq!(names("table_sample", json!({"table": "Odd \"na.me`"}), 0).len(), 0);
    client.call("table_sample", json!({"table": "authors; DROP TABLE books"})).error();
    assert_has!(
        client.call("sql_explain", json!({"sql": "SELECT * FROM authors WHERE born + 1 > 5;"})).ok(),
        "authors"
    );
    assert_has!(
        client.call("connection_info", json!({})).ok(),
        "version\t",
        "privilege\t",
        "access\tread_only"
    );
    let manual = client.call("manual", json!({})).ok();
    assert!(manual.len() < 1500);
    assert_eq!(
        ["sqlite:", "postgres:", "mysql:"].iter().filter(|name| manual.contains(*name)).collect::<Vec<_>>(),
        [&format!("{}:", engine.driver())]
    );
}

on_engines!(every_schema_is_listed_and_partitions_fold: postgres);
fn every_schema_is_listed_and_partitions_fold(engine: Engine) {
    let db = engine.db(
        "CREATE SCHEMA ops; CREATE TABLE ops.log (day int) PARTITION BY LIST (day);
         CREATE TABLE ops.log_1 PARTITION OF ops.log FOR VALUES IN (1); COMMENT ON TABLE ops.log IS 'kept a week'",
    );
    let mut client = db.serve(json!({}));
    assert_eq!(client.call("tables_list", json!({})).rows(), ["ops\tlog\tpartitioned table\tkept a week"]);
    assert_has!(client.call("table_describe", json!({"table": "log"})).ok(), "ops.log\t\t1 partition");
}

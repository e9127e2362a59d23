//! `data_import` and `data_export`.

use std::fs;

use crate::harness::*;

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, full_name varchar(40), price decimal(10, 3), due date, paid boolean)";

struct Office {
    db: Db,
    folder: TempDir,
    client: Client,
}

impl Office {
    fn new(engine: Engine, tables: &str, mut settings: Value) -> Self {
        let (db, folder) = (engine.db(tables), tempdir().unwrap());
        settings["access"] = "read_write".into();
        let client =
            Client::start(db.command(settings).env("DB_FILES_DIR", folder.path()).env("DB_BATCH_SIZE", "10"));
        Self { db, folder, client }
    }

    fn import(&mut self, content: impl AsRef<[u8]>, mut arguments: Value) -> Reply {
        fs::write(self.folder.path().join("in.csv"), content).unwrap();
        (arguments["table"], arguments["path"]) = ("items".into(), "in.csv".into());
        self.client.call("data_import", arguments)
    }

    fn export(&mut self, arguments: Value) -> String {
        let path = self.folder.path().join(arguments["path"].as_str().unwrap());
        self.client.call("data_export", arguments).ok();
        fs::read_to_string(path).unwrap()
    }

    fn take_items(&self) -> Vec<String> {
        let items = self.db.run("SELECT * FROM items ORDER BY id");
        self.db.run("DELETE FROM items WHERE true");
        items
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.folder).unwrap().count()
    }
}

on_engines!(export_then_import_gives_back_the_same_data + bigquery);
fn export_then_import_gives_back_the_same_data(engine: Engine) {
    let (bytes, time) = engine.pick(("blob", "datetime"), ("bytea", "timestamptz"), ("blob", "datetime(6)"));
    let columns = format!(
        "(id int, t text, b {bytes}, d decimal(30, 3), f double precision, at {time}, twice int GENERATED ALWAYS AS (id * 2) STORED)"
    );
    let columns = if engine == Engine::Bigquery {
        "(id INT64, t STRING, b BYTES, d NUMERIC, f FLOAT64, `at` TIMESTAMP)".into()
    } else {
        columns
    };
    let mut office =
        Office::new(engine, &format!("CREATE TABLE a {columns}; CREATE TABLE items {columns}"), json!({}));
    let texts = [
        "",
        " ",
        r"\N",
        r"\x00",
        "=1+1",
        "-5",
        "+x",
        "@a",
        "'",
        "'=",
        "''",
        " =x",
        "\t",
        "a,\"b\"\r\nc;",
        "é🦀",
        "NULL",
        "007",
        "id",
    ];
    let sets: Vec<_> = (0..).zip(texts).map(|(id, text)| json!([id, text])).collect();
    office.client.call("sql_batch", json!({"sql": crate::writing::placed(engine, "INSERT INTO a (id, t) VALUES (?, ?)"), "params_list": sets})).ok();
    let (some, none) = engine.pick(("x'00ff'", "x''"), (r"'\x00ff'", r"'\x'"), ("x'00ff'", "x''"));
    let (some, none, at) =
        if engine == Engine::Bigquery { ("FROM_HEX('00ff')", "b''", "`at`") } else { (some, none, "at") };
    office.db.run(&format!("INSERT INTO a (id, b, d, f, {at}) VALUES (90, {some}, -1.234, 0.30000000000000004, '2024-02-29 23:59:59.999999'), (91, {none}, 12345678901.5, -1e300, NULL), (NULL, NULL, NULL, NULL, NULL)"));
    if engine == Engine::Sqlite {
        office.db.run("INSERT INTO a (id, b, d, f, at) VALUES (92, '42', 'not a number', 9e999, 1709251200), (93, 42, '', '1,5', '03/04/2026')");
    }
    let csv = office.export(json!({"table": "a", "path": "in.csv"}));
    assert_has!(csv, "\n4,'=1+1,", "\n5,-5,", "\n7,'@a,", ",-1.234,");
    office.import(&csv, json!({})).ok();
    let kinds = engine.pick(", typeof(b), typeof(d), typeof(f), typeof(at)", "", ", hex(b)");
    let kinds = if engine == Engine::Bigquery { "" } else { kinds };
    let all = |table| office.db.run(&format!("SELECT x.*, t IS NULL{kinds} FROM {table} x ORDER BY id"));
    assert_eq!(all("items"), all("a"));

    // Rows of nothing but empty text are rows too.
    office.take_items();
    let csv = office.export(json!({"sql": "SELECT t FROM a WHERE id < 2", "path": "one.csv"}));
    office.import(csv, json!({})).ok();
    assert_eq!(office.db.run("SELECT length(t) FROM items ORDER BY 1"), ["0", "1"]);
    let lines =
        office.export(json!({"sql": "SELECT id, b AS id, t FROM a WHERE id = 90", "path": "deep/a.jsonl"}));
    assert_eq!(
        lines.replace(if engine == Engine::Bigquery { "id_1" } else { "id_2" }, "id_2"),
        "{\"id\":90,\"id_2\":\"\\\\x00ff\",\"t\":null}\n"
    );
}

on_engines!(files_as_people_save_them_give_the_same_rows + bigquery);
fn files_as_people_save_them_give_the_same_rows(engine: Engine) {
    let mut office = Office::new(engine, ITEMS, json!({}));
    let clean = "id,full_name,price,due,paid\n1,Zoë,1234.5,2026-04-03,true\n2,\"B, b\",1.125,2026-04-23,false\n3,C,,,\n";
    office.import(clean, json!({})).ok();
    let expected = office.take_items();
    assert_eq!(expected.len(), 3);
    let german = "Preisliste;;\r\n\r\n ID ;Full Name;PRICE;Due;paid;\r\n1;Zoë;1.234,50 €;03.04.2026;yes;\r\n;;;;;\r\n2;B, b;1,125;23.04.2026;no;\r\n3;C;;;;\r\n\r\n";
    let american = "paid\tdue\tprice\tfull-name\tid\nTRUE\t4/3/2026\t$1,234.50\tZoë\t1\nFALSE\tApr 23, 2026\t1.125\tB, b\t2.0\n\tNULL\t\tC\t3";
    let variants: [(Vec<u8>, _); 5] = [
        (format!("\u{feff}{german}").into(), json!({})),
        (encoding_rs::WINDOWS_1252.encode(german).0.into(), json!({"encoding": "windows-1252"})),
        (format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(), json!({})),
        (american.into(), json!({"date_order": "mdy"})),
        (clean.replace('\n', "\r").into(), json!({})),
    ];
    for (content, arguments) in variants {
        office.import(&content, arguments).ok();
        assert_eq!(office.take_items(), expected, "{}", String::from_utf8_lossy(&content));
    }
}

#[test]
fn what_is_ambiguous_or_broken_is_named_and_nothing_is_left() {
    let mut office = Office::new(Engine::Sqlite, ITEMS, json!({}));
    let cases: [(&[u8], &[&str]); 12] = [
        (b"id,due\r\n1,\r\n\r\n2,03/04/2026\r\n", &["line 4, column `due`", "date_order"]),
        (b"id,full_name,due\n1,\"a\nb\",\n\n2,,23/04/26", &["line 5, column `due`", "years_from"]),
        (b"id,due\n1,23/04/2026\n2,04/23/2026\n3,03/04/2026\n", &["line 4", "date_order"]),
        (b"id;price\n1;1.234\n", &["line 2, column `price`", "decimal_mark"]),
        (b"id,price\n1,n/a\n", &["is not a number", "nulls"]),
        (b"id,full_name\n1,Zo\xeb\n", &["line 2, column `full_name`", "encoding"]),
        (b"id,full_name\n1,a\n2,\"open\n3,c\n", &["line 3", "never closed"]),
        (b"id,full_name\n1,a,b\n", &["line 2 has 3 cells"]),
        (b"id,full_name\n1\n", &["line 2 has 1 cells"]),
        (b"id,prise\n1,2\n", &["did you mean `price`?"]),
        (b"id,ID\n1,2\n", &["twice"]),
        (b"", &["no header"]),
    ];
    for (content, parts) in cases {
        let text = office.import(content, json!({})).error();
        parts.iter().for_each(|part| assert_has!(text, part));
        assert_eq!(office.db.count("items"), 0);
    }
    office.import("id;price;due\n1;1.234;n/a\n", json!({"decimal_mark": ",", "nulls": ["n/a"]})).ok();
    assert_eq!(office.take_items(), ["1\t\\N\t1234\t\\N\t\\N"]);
}

fn numbered(rows: usize) -> String {
    "id,full_name\n".to_owned() + &(1..=rows).map(|id| format!("{id},name {id}\n")).collect::<String>()
}

on_engines!(a_failed_import_names_its_line_and_keeps_to_its_scope);
fn a_failed_import_names_its_line_and_keeps_to_its_scope(engine: Engine) {
    let mut office = Office::new(engine, ITEMS, json!({}));
    for (scope, rows, kept) in [("all", 60_000, 0), ("batch", 24, 20), ("each", 24, 24)] {
        let text =
            office.import(numbered(rows) + "7,again\n999999,late\n", json!({"transaction": scope})).error();
        assert_has!(text, format!("Failed: line {} of the file, which is row {}", rows + 2, rows + 1));
        assert_eq!(office.take_items().len(), kept);
    }
}

on_engines!(an_import_that_is_cancelled_or_killed_leaves_nothing);
fn an_import_that_is_cancelled_or_killed_leaves_nothing(engine: Engine) {
    let mut office = Office::new(engine, ITEMS, json!({}));
    fs::write(office.folder.path().join("big.csv"), numbered(1_500_000)).unwrap();
    let start = |client: &mut Client, token: &str| {
        let id = client.send("tools/call", &json!({"_meta": {"progressToken": token}, "name": "data_import", "arguments": {"table": "items", "path": "big.csv"}}));
        let notice = client.receive(|message| message["params"]["progressToken"] == token);
        assert!(notice["params"]["progress"].as_f64() < notice["params"]["total"].as_f64());
        id
    };
    let id = start(&mut office.client, "first");
    office.client.notify("notifications/cancelled", &json!({"requestId": id}));
    eventually("it stops", || office.client.stderr().contains("Cancelled"));
    assert_eq!(office.db.count("items"), 0);
    start(&mut office.client, "second");
    drop(office.client);
    assert_eq!(office.db.count("items"), 0);
}

on_engines!(an_import_works_where_the_bulk_path_does_not: postgres);
fn an_import_works_where_the_bulk_path_does_not(engine: Engine) {
    let (db, folder) = (engine.db(ITEMS), tempdir().unwrap());
    let user = format!("{}_clerk", db.name);
    db.run(&format!("DROP USER IF EXISTS {user}; CREATE USER {user}; GRANT ALL ON items TO {user}; ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON items USING (id < 9)"));
    fs::write(folder.path().join("in.csv"), numbered(5)).unwrap();
    let mut client = Client::start(
        db.command(
            json!({"url": db.url().replace("//postgres@", &format!("//{user}@")), "access": "read_write"}),
        )
        .env("DB_FILES_DIR", folder.path()),
    );
    client.call("data_import", json!({"table": "items", "path": "in.csv"})).ok();
    assert_eq!(db.count("items"), 5);
}

#[cfg(unix)]
#[test]
fn files_are_confined_to_their_folder() {
    let (mut office, outside) = (Office::new(Engine::Sqlite, ITEMS, json!({})), tempdir().unwrap());
    let secret = outside.path().join("secret.csv");
    fs::write(&secret, "id\n1\n").unwrap();
    std::os::unix::fs::symlink(&secret, office.folder.path().join("link.csv")).unwrap();
    std::os::unix::fs::symlink(outside.path(), office.folder.path().join("door")).unwrap();
    let climbing = format!("../{}/secret.csv", outside.path().file_name().unwrap().display());
    for path in [secret.to_str().unwrap(), &climbing, "link.csv", "door/secret.csv"] {
        assert_has!(
            office.client.call("data_import", json!({"table": "items", "path": path})).error(),
            "Refused by files_dir"
        );
        assert_has!(
            office
                .client
                .call("data_export", json!({"table": "items", "path": path, "overwrite": true}))
                .error(),
            "Refused by files_dir"
        );
    }
    office.client.call("data_export", json!({"table": "items", "path": "door/new/x.csv"})).error();
    assert_eq!(
        (fs::read_to_string(secret).unwrap().as_str(), fs::read_dir(&outside).unwrap().count()),
        ("id\n1\n", 1)
    );
    let inside = office.folder.path().join("a.csv");
    assert_eq!(office.export(json!({"table": "items", "path": inside})), "id,full_name,price,due,paid\n");
}

#[test]
fn an_export_appears_whole_or_not_at_all() {
    let mut office = Office::new(
        Engine::Sqlite,
        "CREATE TABLE items (id int, pin text); INSERT INTO items VALUES (1, 'CANARY')",
        json!({"hidden_columns": ["pin"]}),
    );
    assert_eq!(office.export(json!({"table": "items", "path": "a.csv"})), "id\n1\n");
    assert_has!(office.import("id,pin\n2,x\n", json!({})).error(), "no column");
    assert_has!(
        office.client.call("data_export", json!({"sql": "SELECT 2", "path": "a.csv"})).error(),
        "overwrite=true"
    );
    let counting = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT";
    for sql in [
        format!("{counting} iif(i < 50000, i, json('{{')) FROM n"),
        "SELECT pin FROM items".into(),
        "DELETE FROM items RETURNING id".into(),
    ] {
        office.client.call("data_export", json!({"sql": sql, "path": "a.csv", "overwrite": true})).error();
    }
    assert_eq!(fs::read_to_string(office.folder.path().join("a.csv")).unwrap(), "id\n1\n");
    assert_eq!(
        office.export(json!({"sql": "SELECT 2 AS \"=x\"", "path": "a.csv", "overwrite": true})),
        "'=x\n2\n"
    );

    let endless = json!({"sql": format!("{counting} i FROM n"), "path": "b.csv"});
    let mut capped = Client::start(
        office
            .db
            .command(json!({}))
            .env("DB_FILES_DIR", office.folder.path())
            .env("DB_MAX_EXPORT_BYTES", "100000"),
    );
    assert_has!(capped.call("data_export", endless.clone()).error(), "max_export_bytes");
    office.client.send(
        "tools/call",
        &json!({"_meta": {"progressToken": 1}, "name": "data_export", "arguments": endless}),
    );
    office.client.receive(|message| message["method"] == "notifications/progress");
    office.client.process.kill().unwrap();
    office.client.process.wait().unwrap();
    assert_eq!(office.files(), 2);
}

on_engines!(bits_are_read_as_numbers: mysql mariadb);
fn bits_are_read_as_numbers(engine: Engine) {
    let mut office = Office::new(engine, "CREATE TABLE items (id int, flag bit(1), mask bit(16))", json!({}));
    office.import("id,flag,mask\n1,1,5\n2,false,300\n3,\\x01,\\x0102\n", json!({})).ok();
    let rows = office.db.run("SELECT flag + 0, mask + 0 FROM items ORDER BY id");
    assert_eq!(rows, ["1\t5", "0\t300", "1\t258"]);
}

//! What helps an assistant to the right answer: advice in errors, search, joins, profiles, plans and kept results.

use crate::harness::*;

fn store(engine: Engine) -> Db {
    let rows: Vec<_> = (1..=3000)
        .map(|id| {
            format!(
                "({id}, 1, '{}', {})",
                ["paid", "paid", "new"][id % 3],
                if id % 4 == 0 { "NULL".into() } else { id.to_string() }
            )
        })
        .collect();
    engine.db(&format!(
"CREATE TABLE customers (id int PRIMARY KEY, full_name text, secret_code text);
CREATE TABLE orders (id int PRIMARY KEY, customer_id int, status varchar(9), total int, FOREIGN KEY (customer_id) REFERENCES customers (id));
CREATE TABLE categories (id int PRIMARY KEY, title text);
CREATE TABLE products (id int PRIMARY KEY, category_id int, FOREIGN KEY (category_id) REFERENCES categories (id));
CREATE TABLE order_items (order_id int, product_id int, FOREIGN KEY (order_id) REFERENCES orders (id), FOREIGN KEY (product_id) REFERENCES products (id));
INSERT INTO customers VALUES (1, 'Ann', 'CANARY'); INSERT INTO orders VALUES {}; {}",
rows.join(", "), engine.pick("ANALYZE", "ANALYZE", "ANALYZE TABLE orders")))
}

on_engines!(an_error_says_what_was_meant);
fn an_error_says_what_was_meant(engine: Engine) {
    let (db, guarded) =
        (store(engine), json!({"hidden_columns": ["secret_code"], "deny_tables": ["categories"]}));
    let schema = db.schema();
    for rules in [json!({}), guarded.clone()] {
        let mut client = db.serve(rules);
        assert_has!(
            client.query("SELECT * FROM custmers").error(),
            format!("the nearest tables are {schema}.customers")
        );
        assert_has!(
            client.query("SELECT c.fullname FROM customers c WHERE id = 1").error(),
            format!("the nearest columns are {schema}.customers.full_name")
        );
        assert_has!(
            client.query("SELECT status FROM customers").error(),
            format!("other tables have it: {schema}.orders.status")
        );
        assert_has!(client.query("SELECT zzz FROM customers").error(), "has id, full_name");
        assert_has!(client.query("SELECT id\nFROM customers WHERE id = = 1").error(), "line 2, column");
    }
    let mut client = db.serve(guarded);
    for sql in [
        "SELECT secret_cod FROM customers",
        "SELECT zzz FROM customers",
        "SELECT title FROM orders",
        "SELECT 1 FROM category",
    ] {
        assert_lacks!(client.query(sql).error(), "secret_code", "categories");
    }
}

on_engines!(a_search_ranks_by_words_and_tables_come_with_their_joins);
fn a_search_ranks_by_words_and_tables_come_with_their_joins(engine: Engine) {
    let db = store(engine);
    let (mut client, schema) = (db.serve(json!({})), db.schema());
    let mut found = |tool, pattern: &str, at| -> Vec<String> {
        client
            .call(tool, json!({"pattern": pattern}))
            .rows()
            .iter()
            .map(|row| row.split('\t').nth(at).unwrap().into())
            .collect()
    };
    assert_eq!(found("tables_list", "OrderItem", 1), ["order_items"]);
    assert_eq!(found("tables_list", "category", 1), ["categories"]);
    assert_eq!(found("tables_list", "What is the total of each status?", 1), ["orders"]);
    assert_eq!(found("columns_search", "customerIds", 2), ["customer_id"]);
    assert_eq!(found("columns_search", "the full names of our customers", 2)[0], "full_name");
    assert_has!(
        client.call("columns_search", json!({"pattern": "id", "limit": 2})).ok(),
        "8 in all",
        "offset=2"
    );

    let ends = json!({"tables": ["customers", "categories"]});
    let joins = |text: String| text.lines().filter(|line| line.starts_with("join\t")).count();
    let text = client.call("table_describe", ends).ok();
    assert_has!(text, format!("{schema}.order_items.product_id = {schema}.products.id"));
    assert_eq!(joins(text), 4);
    let mut guarded = db.serve(json!({"deny_tables": ["order_items"]}));
    assert_lacks!(
        guarded.call("table_describe", json!({"tables": ["orders", "products"]})).ok(),
        "order_items",
        "join\t"
    );
}

on_engines!(a_profile_shows_the_literals_within_the_rules);
fn a_profile_shows_the_literals_within_the_rules(engine: Engine) {
    let mut client = store(engine).serve(json!({"masked_columns": ["secret_code"]}));
    let text = client.call("table_sample", json!({"table": "orders", "profile": true})).ok();
    assert_has!(
        text,
        "\t0%\t2\t\"new\"\t\"paid\"\t\"paid\" (2000), \"new\" (1000)",
        "\t25%\t2250\t1\t2999\t",
        "from the first 3000 rows"
    );
    let masked = client.call("table_sample", json!({"table": "customers", "profile": true})).ok();
    assert_has!(masked, "***");
    assert_lacks!(masked, "CANARY");
}

on_engines!(a_plan_marks_what_matters_and_can_be_measured);
fn a_plan_marks_what_matters_and_can_be_measured(engine: Engine) {
    let db = store(engine);
    let mut client = db.serve(json!({"access": "read_write"}));
    let scan = "SELECT * FROM orders WHERE abs(total) > 0 AND abs(total) + 1 > 0";
    assert_has!(client.call("sql_explain", json!({"sql": scan})).ok(), "[full scan]");
    assert_lacks!(
        client.call("sql_explain", json!({"sql": "SELECT * FROM orders WHERE id = 5"})).ok(),
        "[full scan]",
        "width="
    );
    let measured = client.call("sql_explain", json!({"sql": scan, "measure": true})).ok();
    assert_has!(measured, engine.pick("it gave 2250 rows", "rows=2250", "rows=3000"));
    if engine == Engine::Postgres {
        let sql = "SELECT * FROM orders WHERE id * 0 = 0";
        assert_has!(client.call("sql_explain", json!({"sql": sql, "measure": true})).ok(), "[bad estimate]");
    }
    assert!(!client.call("sql_explain", json!({"sql": scan, "json": true})).json()["plan"].is_null());
    assert_has!(
        client.call("sql_explain", json!({"sql": "DELETE FROM order_items", "measure": true})).error(),
        "are for reads"
    );
}

on_engines!(a_cost_ceiling_stops_a_runaway_read: postgres mysql mariadb);
fn a_cost_ceiling_stops_a_runaway_read(engine: Engine) {
    let db = store(engine);
    let mut client = db.serve(json!({"max_cost": 50_000}));
    let runaway = "SELECT count(*) FROM orders a, orders b, orders c WHERE a.total + b.total = c.total + 1";
    assert_has!(client.query(runaway).error(), "Refused by max_cost");
    assert_has!(
        client.call("sql_explain", json!({"sql": runaway, "measure": true})).error(),
        "Refused by max_cost"
    );
    assert_has!(client.call("sql_explain", json!({"sql": runaway})).ok(), "[full scan]");
    let sql = format!("SELECT count(*) FROM orders WHERE id < {}", engine.pick("?", "$1", "?"));
    assert_eq!(client.call("sql_query", json!({"sql": sql, "params": [3]})).rows(), ["2"]);
}

on_engines!(the_pages_of_a_kept_result_come_from_one_run);
fn the_pages_of_a_kept_result_come_from_one_run(engine: Engine) {
    let db = store(engine);
    let mut client =
        Client::start(db.command(json!({"access": "read_write"})).env("DB_MAX_RESULT_BYTES", "4000"));
    let long = "é\t".repeat(3000) + "end";
    let sql = format!("UPDATE customers SET full_name = {} WHERE id = 1", engine.pick("?", "$1", "?"));
    client.call("sql_execute", json!({"sql": sql, "params": [long]})).ok();
    let mut keep = |sql: &str| {
        let text = client.call("sql_query", json!({"sql": sql, "keep": true})).ok();
        text.split(" kept as ").nth(1).unwrap().split(' ').next().unwrap().to_owned()
    };
    let (orders, name) = (
        keep("SELECT id, total FROM orders ORDER BY id"),
        keep("SELECT substr(full_name, 1, 6003) AS name FROM customers"),
    );
    client.call("sql_execute", json!({"sql": "DELETE FROM orders WHERE id > 2990"})).ok();
    assert_eq!(
        client.call("result_page", json!({"id": orders, "offset": 2998})).rows(),
        ["2999\t2999", "3000\t\\N"]
    );
    let mut whole = String::new();
    for _ in 0..20 {
        let part = client
            .call("result_page", json!({"id": name, "column": "name", "start": whole.chars().count()}))
            .rows()
            .remove(0);
        whole += &part.split("\\…").next().unwrap().replace("\\t", "\t");
    }
    assert_eq!(whole, long);
    assert_has!(client.call("result_page", json!({"id": "r0"})).error(), "no kept result");
}

on_engines!(health_is_opt_in_and_keeps_to_the_rules: postgres mysql mariadb);
fn health_is_opt_in_and_keeps_to_the_rules(engine: Engine) {
    let db = engine.db("CREATE TABLE notes (id int PRIMARY KEY, pin int); CREATE INDEX pin_a ON notes (pin); CREATE INDEX pin_b ON notes (pin)");
    assert_has!(db.serve(json!({})).call("db_health", json!({})).error(), "not offered");
    let report = |rules| {
        Client::start(db.command(rules).env("DB_TOOLS", "native,db_health")).call("db_health", json!({})).ok()
    };
    assert_has!(
        report(json!({})),
        "slow_statements",
        "locks",
        "duplicate_indexes",
        "pin_a",
        "missing_indexes",
        "vacuum",
        "connections"
    );
    for rules in [json!({"hidden_columns": ["pin"]}), json!({"deny_tables": ["notes"]})] {
        assert_lacks!(report(rules), "pin_", "\tstatement");
    }
}

#[test]
fn schemas_are_resources_with_completion_and_there_are_prompts() {
    let db = store(Engine::Sqlite);
    let mut client = db.serve(json!({"deny_tables": ["order_items"]}));
    let uri = client.request("resources/list", &json!({}))["result"]["resources"][0]["uri"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut read = |uri: String| client.request("resources/read", &json!({"uri": uri}));
    assert_has!(read(uri.clone())["result"]["contents"][0]["text"], "customers");
    assert_has!(read(format!("{uri}/main.orders"))["result"]["contents"][0]["text"], "customer_id");
    assert_has!(read(format!("{uri}/order_items"))["error"]["message"], "deny_tables");
    let template = client.request("resources/templates/list", &json!({}))["result"]["resourceTemplates"][0]["uriTemplate"].clone();
    let asked = json!({"ref": {"type": "ref/resource", "uri": template}, "argument": {"name": "table", "value": "ord"}});
    assert_eq!(
        client.request("completion/complete", &asked)["result"]["completion"]["values"],
        json!(["main.orders"])
    );
    assert_has!(client.request("prompts/list", &json!({})), "explore", "answer", "tune");
    assert_has!(
        client
            .request("prompts/get", &json!({"name": "answer", "arguments": {"question": "Who buys most?"}})),
        "Who buys most?"
    );
    assert_has!(client.request("prompts/get", &json!({"name": "tune"}))["error"], "`sql` is required");
}

//! Seeded property tests, on real engines. Set SQLDOCK_TEST_SEED to try other statements.

use fastrand::Rng;

use crate::harness::*;

fn seeded() -> Rng {
    Rng::with_seed(std::env::var("SQLDOCK_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// The guarded schema. Without `secrets` it is the copy that lacks hidden columns, and holds masks as values.
fn database(engine: Engine, secrets: Option<&mut Rng>) -> Db {
    let Some(random) = secrets else {
        return engine.db(&schema("", "", |_| "'***'".into(), |_| String::new()));
    };
    let mut word =
        || format!("'{}'", (0..random.usize(1..4)).map(|_| random.char('a'..='c')).collect::<String>());
    let words: Vec<_> = (0..12).map(|_| word()).collect();
    let closed = format!(
        "CREATE TABLE cards (id int, pin text); INSERT INTO cards VALUES (1, {}); CREATE VIEW pins AS SELECT id, pin AS name FROM people;",
        words[11]
    );
    let generated = ", pin_twice varchar(20) GENERATED ALWAYS AS (replace(pin, 'a', 'aa')) STORED";
    engine.db(&(schema(
        &(", pin varchar(9)".to_owned() + if engine == Engine::Bigquery { "" } else { generated }),
        ", pin",
        |id| words[id].clone(),
        |id| format!(", {}", words[id + 5]),
    ) + &closed))
}

fn schema(
    hidden: &str,
    hidden_names: &str,
    masked: impl Fn(usize) -> String,
    pin: impl Fn(usize) -> String,
) -> String {
    let people: Vec<_> = ["'a'", "'b'", "'b'", "NULL", "'c'"]
        .iter()
        .enumerate()
        .map(|(id, name)| format!("({id}, {name}, {}{})", masked(id), pin(id)))
        .collect();
    format!(
        "CREATE TABLE people (id integer PRIMARY KEY{hidden}, name varchar(9), phone varchar(9));
         INSERT INTO people (id, name, phone{hidden_names}) VALUES {};
         CREATE TABLE pets (id integer PRIMARY KEY, name varchar(9), pin varchar(9));
         INSERT INTO pets VALUES (1, 'a', 'a'), (2, 'c', 'b'), (7, 'b', 'ab');
         CREATE VIEW names AS SELECT id, name FROM people;",
        people.join(", ")
    )
}

struct Queries<'r> {
    random: &'r mut Rng,
    engine: Engine,
    aliases: usize,
}

impl Queries<'_> {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.random.usize(..choices.len())].to_owned()
    }

    /// A relation, and the name that its columns go by.
    fn relation(&mut self, depth: usize) -> (String, String) {
        self.aliases += 1;
        let alias = format!("r{}", self.aliases);
        let source = match self.random.usize(..if depth == 0 { 20 } else { 26 }) {
            0 => self.pick(&["cards", "pins"]),
            1..12 => self.pick(&["people", self.engine.pick("[PEOPLE]", "public.\"people\"", "`people`")]),
            12..20 => self.pick(&["pets", "names"]),
            20..23 => format!("(SELECT * FROM {})", self.pick(&["people", "pets"])),
            _ => {
                let (from, inner) = self.relation(depth - 1);
                format!("(WITH people AS (SELECT 1 AS id), w AS (SELECT 2 AS id) SELECT {inner}.* FROM {from} WHERE {})", self.condition(std::slice::from_ref(&inner), depth - 1))
                    .replace("people AS (SELECT 1 AS id), ", if self.random.u8(..4) == 0 { "people AS (SELECT 1 AS id), " } else { "" })
            }
        };
        (format!("{source} {}{alias}", self.pick(&["", "AS ", "/**/"])), alias)
    }

    fn text(&mut self, scope: &[String]) -> String {
        let column = self.pick(&[
            "name",
            "name",
            "name",
            "name",
            "name",
            "name",
            "phone",
            "phone",
            "pin",
            "pin_twice",
        ]);
        let column = if self.random.u8(..5) == 0 {
            column
        } else {
            format!("{}.{column}", scope[self.random.usize(..scope.len())])
        };
        self.pick(&[
            "#",
            "#",
            "upper(#)",
            "coalesce(#, 'z')",
            "substr(#, 1, 1)",
            "CASE WHEN # > 'a' THEN # END",
        ])
        .replace('#', &column)
    }

    fn condition(&mut self, scope: &[String], depth: usize) -> String {
        match self.random.usize(..if depth == 0 { 3 } else { 5 }) {
            0 => format!("{}.id {}", scope[0], self.pick(&["> 0", "IN (1, 2)", "<> 3"])),
            1 => format!("{} {}", self.text(scope), self.pick(&["LIKE 'a%'", "IS NOT NULL", ">= 'b'"])),
            2 => format!("{} <= {}", self.text(scope), self.text(scope)),
            form => {
                let (from, inner) = self.relation(depth - 1);
                let both = [std::slice::from_ref(&inner), scope].concat();
                match form {
                    3 => format!("{} IN (SELECT {} FROM {from})", self.text(scope), self.text(&both)),
                    _ => format!("EXISTS (SELECT * FROM {from} WHERE {})", self.condition(&both, depth - 1)),
                }
            }
        }
    }

    fn query(&mut self) -> String {
        let (mut from, alias) = self.relation(2);
        let mut scope = vec![alias];
        if self.random.bool() {
            let (other, alias) = self.relation(1);
            from += &self
                .pick(&[
                    " JOIN # USING (id)",
                    " LEFT JOIN # USING (name)",
                    " NATURAL JOIN #",
                    ", #",
                    " JOIN # USING (pin)",
                ])
                .replace('#', &other);
            scope.push(alias);
        }
        let (first, condition, text) = (scope[0].clone(), self.condition(&scope, 2), self.text(&scope));
        match self.random.usize(..6) {
            0 => format!("SELECT * FROM {from} WHERE {condition}"),
            1 => format!("SELECT {first}.*, {text} FROM {from}"),
            2 => format!("SELECT count(*), max({text}) FROM {from} WHERE {condition}"),
            3 => format!("SELECT {text} FROM {from} UNION SELECT name FROM people"),
            4 if self.engine == Engine::Postgres => {
                format!("SELECT to_jsonb({first}), {first}::text FROM {from} WHERE {condition}")
            }
            _ => format!("SELECT {first}.id, rank() OVER (ORDER BY {text}) FROM {from} WHERE {condition}"),
        }
    }
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

on_engines!(replies_depend_on_no_guarded_value_and_match_a_copy_without_them + bigquery);
fn replies_depend_on_no_guarded_value_and_match_a_copy_without_them(engine: Engine) {
    let mut random = seeded();
    let rules = json!({"hidden_columns": ["people.pin"], "masked_columns": {"phone": "redact"}, "deny_tables": ["cards"]});
    let twins = [(); 2].map(|()| database(engine, Some(&mut random)));
    let (mut clients, copy) = (twins.each_ref().map(|db| db.serve(rules.clone())), database(engine, None));
    let (mut queries, mut answered) = (Queries { random: &mut random, engine, aliases: 0 }, 0);
    // The emulator takes a tenth of a second for each statement.
    let rounds = if engine == Engine::Bigquery { 40 } else { 400 };
    for _ in 0..rounds {
        let sql = queries.query();
        let [first, second] = clients.each_mut().map(|client| client.query(&sql));
        let lines = |reply: &Reply, db: &Db| {
            sorted(reply.text.replace(&db.name, "db").lines().map(str::to_owned).collect())
        };
        assert_eq!(lines(&first, &twins[0]), lines(&second, &twins[1]), "{sql}");
        if !first.is_error {
            assert_eq!(sorted(first.rows()), sorted(copy.run(&sql)), "{sql}");
            answered += 1;
        } else if !["pin", "cards", "NATURAL"].iter().any(|guarded| sql.contains(guarded)) {
            assert!(copy.try_run(&sql).is_err(), "{sql}\n{}", first.text);
        }
    }
    assert!(answered > rounds / 5, "only {answered} queries were answered");
}

/// Pieces that open and close strings and comments in one dialect or another, and writes to hide behind them.
const PIECES: &[&str] = &[
    "'", "'", "''", "\\", "\\'", "\"", "`", "[", "]", "$$", "$a$", "E'", "--", "-- ", "#", "\n", "\r", "/*",
    "*/", "/*!", "/*+", " ", " ", ",", "1", "1e0", "x", "@x", "(", ")", " AS ", ".", "U&",
];
const WRITES: &[&str] = &["; DELETE FROM t; ", "; DROP TABLE t; ", " INTO u ", ";UPDATE t SET n = 0;"];
const FRAMES: &[&str] = &[
    "SELECT 1 ~",
    "SELECT '~'",
    "SELECT 1 /*~*/",
    "SELECT 1 -- ~",
    "SELECT 1 AS \"~\"",
    "SELECT $$~$$",
    "SELECT E'~'",
    "SELECT 1 AS `~`",
    "EXPLAIN ANALYZE SELECT 1 ~",
    "WITH w AS (SELECT '~') SELECT * FROM w",
    "WITH w AS (SELECT 1 ~) DELETE FROM t",
    "WITH w AS (DELETE FROM t RETURNING '~') SELECT 1",
];

on_engines!(what_is_judged_a_read_leaves_a_writable_database_unchanged);
fn what_is_judged_a_read_leaves_a_writable_database_unchanged(engine: Engine) {
    let (mut random, db) = (seeded(), engine.db("CREATE TABLE t (n int); INSERT INTO t VALUES (1)"));
    let (mut client, mut reads) = (db.serve(json!({})), 0);
    for _ in 0..1000 {
        let mut parts: Vec<_> =
            (0..random.usize(..6)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
        parts.insert(random.usize(..=parts.len()), WRITES[random.usize(..WRITES.len())]);
        let sql = FRAMES[random.usize(..FRAMES.len())].replace('~', &parts.concat());
        let reply = client.query(&sql);
        if !reply.text.starts_with("Refused by") || reply.text.starts_with("Refused by the engine") {
            // With the owner's rights, outside any transaction, and with several statements allowed.
            reads += usize::from(db.try_run(&sql).is_ok());
            assert_eq!(db.try_run("SELECT n FROM t").ok(), Some(vec!["1".to_owned()]), "{sql}");
            assert!(engine != Engine::Postgres || db.try_run("SELECT FROM u").is_err(), "{sql}");
        }
    }
    assert!(reads > 150, "only {reads} statements were reads");
}

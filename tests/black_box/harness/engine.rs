//! Databases of the tests' own, reached through each engine's client library and not through sqldock.

use std::{
    path::PathBuf,
    process::Command,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use mysql_async::prelude::Queryable;
use rusqlite::{fallible_iterator::FallibleIterator, types::ValueRef};
use serde_json::{Value, json};

use super::{Client, in_repository, sqldock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Sqlite,
    Postgres,
    Mysql,
    Mariadb,
    /// An emulator of it.
    Bigquery,
}

impl Engine {
    pub fn named(name: &str) -> Self {
        [Self::Postgres, Self::Mysql, Self::Mariadb, Self::Bigquery]
            .into_iter()
            .find(|engine| format!("{engine:?}").eq_ignore_ascii_case(name))
            .unwrap()
    }

    /// The driver's name.
    pub fn driver(self) -> &'static str {
        if self == Self::Bigquery { "bigquery" } else { self.pick("sqlite", "postgres", "mysql") }
    }

    /// BigQuery quotes and binds as MySQL does.
    pub fn pick<T>(self, sqlite: T, postgres: T, mysql: T) -> T {
        match self {
            Self::Sqlite => sqlite,
            Self::Postgres => postgres,
            Self::Mysql | Self::Mariadb | Self::Bigquery => mysql,
        }
    }

    /// The administrator's URL, with no database.
    pub fn server(self) -> String {
        let variable = format!("SQLDOCK_TEST_{self:?}_URL").to_uppercase();
        std::env::var(&variable)
            .unwrap_or_else(|_| panic!("{variable} is not set; use tests/run"))
            .trim_end_matches('/')
            .to_owned()
    }

    /// A new database that `sql` fills.
    pub fn db(self, sql: &str) -> Db {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Db::create(self, &format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed)), sql)
    }

    /// The fixture in tests/cases, which no test may change.
    pub fn shop(self) -> &'static Db {
        static SHOPS: [OnceLock<Db>; 5] = [const { OnceLock::new() }; 5];
        SHOPS[self as usize].get_or_init(|| {
            let mut sql =
                std::fs::read_to_string(in_repository(&format!("tests/cases/{}.sql", self.driver())))
                    .unwrap();
            if self == Self::Mariadb {
                sql = sql
                    .replace("UPDATE HISTOGRAM ON ssn", "PERSISTENT FOR ALL")
                    .replace("UPDATE HISTOGRAM ON card", "PERSISTENT FOR ALL");
            }
            Db::create(
                self,
                "shop",
                &(if self.driver() == "mysql" {
                    format!("DROP DATABASE IF EXISTS vault; {sql}")
                } else {
                    sql
                }),
            )
        })
    }
}

pub struct Db {
    pub engine: Engine,
    pub name: String,
}

impl Db {
    fn create(engine: Engine, name: &str, sql: &str) -> Self {
        let db = Self { engine, name: name.to_owned() };
        if engine == Engine::Sqlite {
            for ending in ["db", "db-journal", "db-wal", "db-shm"] {
                let _ = std::fs::remove_file(db.path().with_extension(ending));
            }
            std::fs::write(db.path(), "").unwrap();
        } else if engine == Engine::Bigquery {
            db.run(&format!("DROP SCHEMA IF EXISTS {name} CASCADE; CREATE SCHEMA {name}"));
        } else {
            let own = Self { engine, name: engine.pick("", "postgres", "mysql").to_owned() };
            own.run(&format!("DROP DATABASE IF EXISTS {name}{}", engine.pick("", " WITH (FORCE)", "")));
            own.run(&format!("CREATE DATABASE {name}"));
        }
        if !sql.is_empty() {
            db.run(sql);
        }
        db
    }

    pub fn path(&self) -> PathBuf {
        PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(&self.name).with_extension("db")
    }

    pub fn url(&self) -> String {
        match self.engine {
            Engine::Sqlite => format!("sqlite://{}", self.path().display()),
            Engine::Bigquery => format!(
                "bigquery://test-project/{}?credentials=none&endpoint={}",
                self.name,
                self.engine.server()
            ),
            server => format!("{}/{}", server.server(), self.name),
        }
    }

    /// The schema that its tables are in.
    pub fn schema(&self) -> &str {
        self.engine.pick("main", "public", &self.name)
    }

    /// sqldock with this database as its connection `db`, under these settings.
    pub fn command(&self, mut settings: Value) -> Command {
        if settings.get("url").is_none() {
            settings["url"] = self.url().into();
        }
        let mut command = sqldock();
        command.env("DB_CONNECTIONS_JSON", json!({"db": settings}).to_string());
        command
    }

    pub fn serve(&self, settings: Value) -> Client {
        Client::start(&mut self.command(settings))
    }

    /// Runs a script, and gives its rows with tabs between cells and `\N` for NULL.
    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<String> {
        self.try_run(sql).unwrap_or_else(|error| panic!("{error:?} in {sql:.300}"))
    }

    pub fn try_run(&self, sql: &str) -> Result<Vec<String>, Box<dyn std::error::Error>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let rows = match self.engine {
            Engine::Sqlite => self.on_sqlite(sql)?,
            Engine::Postgres => runtime.block_on(self.on_postgres(sql))?,
            Engine::Mysql | Engine::Mariadb => runtime.block_on(self.on_mysql(sql))?,
            Engine::Bigquery => self.on_bigquery(sql)?,
        };
        Ok(rows
            .into_iter()
            .map(|row| {
                row.into_iter().map(|cell| cell.unwrap_or("\\N".into())).collect::<Vec<_>>().join("\t")
            })
            .collect())
    }

    #[track_caller]
    pub fn count(&self, table: &str) -> usize {
        self.run(&format!("SELECT count(*) FROM {table}"))[0].parse().unwrap()
    }

    /// How many statements that hold `marker` the server is running.
    pub fn running(&self, marker: &str) -> usize {
        let sessions = self.engine.pick(
            "",
            "pg_stat_activity WHERE state = 'active' AND query",
            "information_schema.processlist WHERE info",
        );
        let (first, rest) = marker.split_at(1);
        self.count(&format!("{sessions} LIKE concat('%{first}', '{rest}%')"))
    }

    fn on_sqlite(&self, sql: &str) -> rusqlite::Result<Cells> {
        let (db, mut found) = (rusqlite::Connection::open(self.path())?, Vec::new());
        let mut script = rusqlite::Batch::new(&db, sql);
        while let Some(mut statement) = script.next()? {
            let (width, mut rows) = (statement.column_count(), statement.raw_query());
            while let Some(row) = rows.next()? {
                let text = |index| match row.get_ref(index).unwrap() {
                    ValueRef::Null => None,
                    ValueRef::Integer(value) => Some(value.to_string()),
                    ValueRef::Real(value) => Some(format!("{value:?}")),
                    ValueRef::Text(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
                    ValueRef::Blob(bytes) => Some(format!("\\x{}", hex::encode(bytes))),
                };
                found.push((0..width).map(text).collect());
            }
        }
        Ok(found)
    }

    /// The tests' tables are written for the other engines, whose keys BigQuery does not enforce.
    fn on_bigquery(&self, sql: &str) -> Result<Cells, String> {
        assert!(self.engine.server().starts_with("http://127.0.0.1:"), "no test may reach Google");
        let mut sql =
            sql.replace(" PRIMARY KEY", "").replace("varchar(", "STRING(").replace(" text", " STRING");
        while let Some(start) = sql.find(", FOREIGN KEY") {
            let end = start + sql[start..].find(");").unwrap();
            sql.replace_range(start..end, "");
        }
        let query = json!({"query": sql, "useLegacySql": false, "timeoutMs": 60_000, "defaultDataset": {"datasetId": self.name}});
        let url = format!("{}/bigquery/v2/projects/test-project/queries", self.engine.server());
        let answer = super::fetch(&url, &[("content-type", "application/json")], Some(&query.to_string()));
        let result = Some(answer.json()).filter(|result| result["jobComplete"] == true).ok_or(answer.body)?;
        let cells = |row: &Value| {
            row["f"].as_array().unwrap().iter().map(|cell| cell["v"].as_str().map(str::to_owned)).collect()
        };
        Ok(result["rows"].as_array().into_iter().flatten().map(cells).collect())
    }

    async fn on_postgres(&self, sql: &str) -> Result<Cells, tokio_postgres::Error> {
        let (client, connection) = tokio_postgres::connect(&self.url(), tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        let rows = client.simple_query(sql).await?.into_iter().filter_map(|message| match message {
            tokio_postgres::SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|index| row.get(index).map(str::to_owned)).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    async fn on_mysql(&self, sql: &str) -> mysql_async::Result<Cells> {
        let (mut conn, mut found) =
            (mysql_async::Conn::from_url(self.url() + "?prefer_socket=false").await?, Vec::new());
        let mut results = conn.query_iter(sql).await?;
        while !results.is_empty() {
            for row in results.collect::<mysql_async::Row>().await? {
                let text = |value| {
                    mysql_async::from_value::<Option<Vec<u8>>>(value)
                        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                };
                found.push(row.unwrap().into_iter().map(text).collect());
            }
        }
        results.drop_result().await?;
        conn.disconnect().await?;
        Ok(found)
    }
}

type Cells = Vec<Vec<Option<String>>>;

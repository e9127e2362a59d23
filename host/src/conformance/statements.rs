//! What every driver owes when it runs a statement.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use sqldock_plugin_api::{
    Address, Capability, Cell, Connection, Driver, ErrorKind, Rows, RunOptions, Sink, Statement, Target,
};

use super::{
    Fault, Result, ensure,
    subject::{Subject, find, value, write},
};

/// The host abandons a connection that has not stopped a second after its cancel.
const CANCEL_LIMIT: Duration = Duration::from_secs(1);
const SECRET: &str = "sqldock-check-secret";

/// Relations that join to ten to the power `power` rows, and the sum of their columns.
fn many_rows(power: usize) -> (String, String) {
    let ten = (0..10).map(|n| format!("SELECT {n} AS n")).collect::<Vec<_>>().join(" UNION ALL ");
    let (from, sum): (Vec<_>, Vec<_>) =
        (0..power).map(|index| (format!("({ten}) t{index}"), format!("t{index}.n"))).unzip();
    (from.join(" CROSS JOIN "), sum.join(" + "))
}

pub fn read_only(subject: &Subject) -> Result {
    let create = subject.create_sql("forbidden");
    for sql in [create.clone(), format!("SELECT 1; {create}"), format!("SELECT 1; COMMIT; {create}")] {
        let _ = Rows::read(&mut *subject.connect()?, &sql, &[]);
        ensure(
            find(&mut *subject.connect()?, &subject.scratch("forbidden"))?.is_none(),
            format!("`{sql}` made its table in the mode Read"),
        )?;
    }
    for sql in [create, format!("DELETE FROM {} WHERE 1 = 0", subject.quoted(&subject.table.name))] {
        ensure(
            Rows::read(&mut *subject.connect()?, &sql, &[]).is_err(),
            format!("`{sql}` gave no error in the mode Read"),
        )?;
    }
    Ok(())
}

/// Starts an endless statement, and after `delay` cancels it as often as the host would.
fn stops(subject: &Subject, delay: Duration, options: RunOptions) -> Result {
    let (mut connection, (from, sum)) = (subject.connect()?, many_rows(12));
    let (canceller, (sender, ended)) =
        (Arc::<dyn sqldock_plugin_api::Cancel>::from(connection.canceller()), mpsc::channel());
    std::thread::spawn(move || {
        let sql = format!("SELECT sum({sum}) FROM {from}");
        sender.send(
            connection.run(&Statement { sql: &sql, params: &[], options }, &mut Rows::default()).map(drop),
        )
    });
    if let Ok(early) = ended.recv_timeout(delay) {
        return early.map_or_else(
            |error| ensure(error.kind == ErrorKind::Interrupted, Fault::from(error).0),
            |()| Err(Fault("an endless statement ended with no error".into())),
        );
    }
    let cancelled = Instant::now();
    while cancelled.elapsed() < CANCEL_LIMIT {
        let canceller = canceller.clone();
        std::thread::spawn(move || canceller.cancel());
        if let Ok(result) = ended.recv_timeout(CANCEL_LIMIT / 5) {
            ensure(result.is_err(), "a cancelled statement ended with no error")?;
            return ensure(
                value(&mut *subject.connect()?, "SELECT 1")? == "1",
                "the next statement gave a wrong result",
            );
        }
    }
    Err(Fault("the statement still ran a second after its cancel".into()))
}

pub fn cancel(subject: &Subject) -> Result {
    stops(subject, Duration::from_millis(500), RunOptions::default())
}

/// A deadline can pass just as a statement starts, or be the engine's own.
pub fn deadline(subject: &Subject) -> Result {
    stops(subject, Duration::ZERO, RunOptions::default())?;
    stops(subject, Duration::from_millis(600), RunOptions { timeout_ms: Some(300), ..RunOptions::default() })
}

/// Takes five rows, and counts those that come all the same.
struct Five(u64);

impl Sink for Five {
    fn columns(&mut self, _: &[&str]) {}

    fn row(&mut self, _: &[Cell<'_>]) -> bool {
        self.0 += 1;
        self.0 < 5
    }
}

fn stop_early(connection: &mut dyn Connection, power: usize) -> Result {
    // With a limit, a planner picks joins that give their first rows early.
    let (sql, mut sink) = (format!("SELECT t0.n FROM {} LIMIT 999999999999", many_rows(power).0), Five(0));
    connection.run(&Statement { sql: &sql, ..Statement::default() }, &mut sink)?;
    ensure(sink.0 == 5, format!("the sink said stop after 5 rows, and got {}", sink.0))
}

pub fn early_stop(subject: &Subject) -> Result {
    stop_early(&mut *subject.connect()?, 3)?;
    // An engine that charges for a result makes all of it first.
    if subject.has(Capability::Estimates) { Ok(()) } else { stop_early(&mut *subject.connect()?, 12) }
}

pub fn exact_values(subject: &Subject) -> Result {
    let (connection, dialect, text) =
        (&mut *subject.connect()?, subject.dialect(), "it's \"é🦀\" \\ ; -- \t?");
    let sql = format!(
        "SELECT 9223372036854775807 AS a, -9007199254740993 AS b, NULL AS c, '' AS d, {} AS e, 0.125 AS f",
        dialect.literal(text)
    );
    let expected =
        [Some("9223372036854775807"), Some("-9007199254740993"), None, Some(""), Some(text), Some("0.125")];
    let found = Rows::read(connection, &sql, &[])?;
    let cells: Vec<_> = found.rows.iter().flat_map(|row| &row.0).map(Option::as_deref).collect();
    ensure(cells == expected, format!("expected {expected:?}, and got {cells:?}"))?;
    let bound = Rows::read(connection, &format!("SELECT {} AS a", dialect.placeholder(1)), &[text])?;
    ensure(bound.rows.first().is_some_and(|row| row.str(0) == text), "a bound text came back changed")?;
    let none = Rows::read(connection, "SELECT t.a AS b FROM (SELECT 1 AS a) t WHERE 1 = 0", &[])?;
    ensure(none.columns == ["b"] && none.rows.is_empty(), "a result with no rows must still name its columns")
}

pub fn clean_reuse(subject: &Subject) -> Result {
    let left = subject.scratch("left");
    let temporary = format!("CREATE TEMPORARY TABLE {left} (a INTEGER)");
    type Use<'a> = &'a dyn Fn(&mut dyn Connection);
    let uses: [(&str, Use<'_>); 4] = [
        ("an error", &|connection| _ = value(connection, "SELECT no_such_column")),
        ("an early stop", &|connection| _ = stop_early(connection, 4)),
        ("a temporary table in the mode Read", &|connection| _ = value(connection, &temporary)),
        ("a temporary table", &|connection| {
            _ = subject.target.writable.then(|| write(connection, &temporary))
        }),
    ];
    for (what, used) in uses {
        let connection = &mut *subject.connect()?;
        used(connection);
        if connection.is_usable() {
            ensure(
                value(connection, "SELECT 7")? == "7",
                format!("after {what}, the next statement gave a wrong result"),
            )?;
            ensure(
                value(connection, &format!("SELECT * FROM {left}")).is_err(),
                format!("{what} outlived its statement"),
            )?;
        }
    }
    Ok(())
}

pub fn no_secret(subject: &Subject) -> Result {
    let url = &subject.target.url;
    let wrong = format!("{url}{}password={SECRET}", if url.contains('?') { '&' } else { '?' });
    let own =
        Address::parse(url).ok().and_then(|address| address.password).filter(|password| password.len() >= 8);
    for url in [format!("{wrong}&no_such_key=1"), wrong, url.clone()] {
        let said =
            subject.driver.connect(&Target { url, ..subject.target.clone() }).and_then(|mut connection| {
                let info = connection.info()?;
                Ok(format!("{info:?} {:?}", Rows::read(&mut *connection, "SELECT no_such_column", &[]).err()))
            });
        let said = format!("{said:?}");
        ensure(
            !own.iter().map(String::as_str).chain([SECRET]).any(|secret| said.contains(secret)),
            "an error or a fact holds the password",
        )?;
    }
    Ok(())
}

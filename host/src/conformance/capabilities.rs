//! What a driver owes for each capability that it declares.

use sqldock_plugin_api::{Cell, Class, ErrorKind, Finding, Rows, Selection, Statement, Table};

use super::{
    Result, ensure,
    subject::{self, Subject, find, value},
};

fn all_of(table: &Table) -> Selection {
    Selection {
        table: table.name.clone(),
        columns: table.columns.iter().map(|column| column.name.clone()).collect(),
    }
}

pub fn write(subject: &Subject) -> Result {
    let connection = &mut *subject.connect()?;
    let table = subject.create(connection, "write")?.name;
    let insert = format!("INSERT INTO {} (a, b) VALUES (1, 1), (2, 2)", subject.quoted(&table));
    connection.begin()?;
    ensure(
        subject::write(connection, &insert)?.affected_rows == Some(2),
        "an INSERT of two rows did not count two",
    )?;
    connection.rollback()?;
    ensure(subject.count(&table)? == "0", "a rollback left rows")?;
    connection.begin()?;
    subject::write(connection, &insert)?;
    ensure(!connection.is_usable(), "a connection with an open transaction calls itself usable")?;
    connection.commit()?;
    ensure(subject.count(&table)? == "2", "another connection does not see committed rows")?;
    let matched =
        subject::write(connection, &format!("UPDATE {} SET b = 1 WHERE a > 0", subject.quoted(&table)))?;
    ensure(matched.affected_rows == Some(2), "an UPDATE must count the rows that it matches, changed or not")
}

pub fn transactional_ddl(subject: &Subject) -> Result {
    let connection = &mut *subject.connect()?;
    connection.begin()?;
    subject::write(connection, &subject.create_sql("ddl"))?;
    connection.rollback()?;
    ensure(
        find(&mut *subject.connect()?, &subject.scratch("ddl"))?.is_none(),
        "a table outlived its transaction's rollback",
    )
}

pub fn scripts(subject: &Subject) -> Result {
    let connection = &mut *subject.connect()?;
    for commits in [false, true] {
        connection.begin()?;
        let table = subject.create(connection, "script")?.name;
        subject::write(connection, &format!("INSERT INTO {} (a) VALUES (1)", subject.quoted(&table)))?;
        if commits {
            connection.commit()?
        } else {
            connection.rollback()?
        }
        ensure(
            subject.count(&table).ok() == commits.then(|| "1".into()),
            "a script did not end as one transaction",
        )?;
    }
    Ok(())
}

pub fn bulk_load(subject: &Subject) -> Result {
    let connection = &mut *subject.connect()?;
    let table = subject.create(connection, "load")?;
    let cells: Vec<_> = (1..=500).flat_map(|number| [Cell::Int(number), Cell::Null]).collect();
    for commits in [false, true] {
        connection.begin()?;
        connection.load(&all_of(&table), &cells)?;
        if commits { connection.commit()? } else { connection.rollback()? }
    }
    let sum =
        value(connection, &format!("SELECT sum(a) FROM {} WHERE b IS NULL", subject.quoted(&table.name)))?;
    ensure(sum == "125250", "the table does not hold exactly the rows that were loaded and committed")
}

pub fn estimates(subject: &Subject) -> Result {
    let (connection, name) = (&mut *subject.connect()?, subject.quoted(&subject.table.name));
    let mut estimate = |sql: &str| connection.estimate(&Statement { sql, ..Statement::default() });
    let read = estimate(&format!("SELECT * FROM {name}"))?;
    ensure(
        read.class == Class::Read && read.tables == [subject.table.name.clone()],
        "a query's class or tables are wrong",
    )?;
    ensure(
        !estimate(&subject.create_sql("estimate")).is_ok_and(|found| found.class != Class::Admin),
        "CREATE TABLE is not of the class Admin",
    )?;
    ensure(find(connection, &subject.scratch("estimate"))?.is_none(), "an estimate ran its statement")
}

pub fn sample(subject: &Subject) -> Result {
    let (mut selection, mut rows) = (all_of(&subject.table), Rows::default());
    selection.columns.remove(0);
    subject.connect()?.sample(&selection, 1, &mut rows)?;
    let is_as_asked = rows.columns == selection.columns
        && matches!(&rows.rows[..], [row] if row.0.len() == rows.columns.len());
    ensure(is_as_asked, "a sample did not have just the row and the columns that were asked for")
}

pub fn named_params(subject: &Subject) -> Result {
    let params = [r#"{"name":"b","value":2}"#, r#"{"name":"a","value":7}"#]
        .map(|json| Cell::Json(json.as_bytes().into()));
    let sigil = subject.dialect().lexicon.variable_sigils.chars().next().unwrap_or(':');
    let (sql, mut rows) = (format!("SELECT {sigil}a - {sigil}b"), Rows::default());
    subject.connect()?.run(&Statement { sql: &sql, params: &params, ..Statement::default() }, &mut rows)?;
    ensure(rows.rows.first().is_some_and(|row| row.str(0) == "5"), "values were not bound by their names")
}

pub fn health(subject: &Subject) -> Result {
    let findings = subject.connect()?.health()?;
    let is_worded = |finding: &Finding| !finding.check.is_empty() && !finding.text.is_empty();
    ensure(
        !findings.is_empty() && findings.iter().all(is_worded),
        "a report must have a line with a text for each check",
    )
}

/// A server may lack what it takes, and must then say so.
pub fn trial_indexes(subject: &Subject) -> Result {
    let (connection, mut index) = (&mut *subject.connect()?, all_of(&subject.table));
    index.columns.truncate(1);
    let sql =
        format!("{} SELECT * FROM {} ORDER BY 1", subject.dialect().explain, subject.quoted(&index.table));
    let before = value(connection, &sql)?;
    match connection.suppose_index(&index) {
        Err(error) => {
            return ensure(error.kind == ErrorKind::Unsupported, format!("the driver answered `{error}`"));
        }
        Ok(()) => drop(value(connection, &sql)?),
    }
    ensure(value(connection, &sql)? == before, "a trial index outlived its statement")
}

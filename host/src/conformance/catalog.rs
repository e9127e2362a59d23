//! The catalog must be true, since the data rules rest on it.

use sqldock_plugin_api::{Detail, Name, Rows, RunOptions, TableKind, TableQuery};
use sqldock_policy::Access;

use super::{
    Fault, Result, ensure,
    subject::{Subject, find, write},
};
use crate::{audit::Record, call::Call, database::Database, failure, ops::query};

pub fn truth(subject: &Subject) -> Result {
    let (connection, table) = (&mut *subject.connect()?, &subject.table);
    ensure(!table.name.schema.is_empty(), "a table in an answer has no schema")?;
    let real =
        Rows::read(connection, &format!("SELECT * FROM {} WHERE 1 = 0", subject.quoted(&table.name)), &[])?
            .columns;
    let listed = connection.tables(&TableQuery {
        schema: Some(table.name.schema.clone()),
        detail: Detail::Columns,
        ..TableQuery::default()
    })?;
    let listed = listed
        .iter()
        .find(|other| other.name == table.name)
        .ok_or_else(|| Fault(format!("a listing of its schema lacks `{}`", table.name)))?;
    for told in [table, listed] {
        let told: Vec<_> = told
            .columns
            .iter()
            .filter(|column| !column.invisible)
            .map(|column| column.name.clone())
            .collect();
        ensure(
            told == real,
            format!("`{}` has the columns {real:?}, and the catalog says {told:?}", table.name),
        )?;
    }
    for absent in [
        subject.scratch("absent"),
        Name::new("sqldock_no_schema", &table.name.name),
        Name::new(&table.name.schema, "%"),
    ] {
        ensure(find(connection, &absent)?.is_none(), format!("it finds a table under the name `{absent}`"))?;
    }
    Ok(())
}

/// Runs a read through the host's policy.
fn under(subject: &Subject, rule: (&str, &str), sql: &str) -> Result<failure::Result<Rows>> {
    let mut config = subject.config(&[rule])?;
    let (database, call) = (
        Database::new(config.connections.remove(0), config.pool),
        Call::new(config.budget, Record::default()),
    );
    let read = |judged| query::read(&call, &database, &judged, &[], RunOptions::default(), Rows::default);
    Ok(query::judge(&call, &database, sql, Access::ReadOnly).and_then(read).map(|(rows, _)| rows))
}

pub fn data_rules(subject: &Subject) -> Result {
    let (table, name) = (&subject.table, subject.quoted(&subject.table.name));
    let column = &table.columns[1].name;
    let (pattern, quoted) = (format!("{}.{column}", table.name.name), subject.dialect().quote(column));
    let (all, one) = (
        format!("SELECT * FROM {name} LIMIT 1"),
        format!("SELECT {quoted} FROM {name} WHERE {quoted} IS NOT NULL LIMIT 1"),
    );
    let is_refused = |rule, sql: &str| {
        Ok::<_, Fault>(under(subject, rule, sql)?.is_err_and(|failure| failure.rule().is_some()))
    };

    let visible = under(subject, ("hidden_columns", &pattern), &all)??;
    ensure(
        !visible.columns.contains(column) && visible.rows.len() == 1,
        "`SELECT *` did not give just the visible columns",
    )?;
    ensure(is_refused(("hidden_columns", &pattern), &one)?, "a hidden column could be named")?;
    ensure(is_refused(("deny_tables", &table.name.name), &all)?, "a denied table could be read")?;
    under(subject, ("hidden_columns", &pattern), &format!("SELECT count(*) FROM {name}"))??;
    for mask in ["redact", "last4", "email"] {
        let masked = under(subject, ("masked_columns", &format!("{pattern}={mask}")), &one)??;
        ensure(
            masked.rows.iter().all(|row| row.str(0).starts_with("***")),
            format!("the mask `{mask}` left a value as it was"),
        )?;
    }
    if subject.target.writable {
        let (connection, view) = (&mut *subject.connect()?, subject.scratch("view"));
        write(connection, &format!("CREATE VIEW {view} AS SELECT {quoted} AS other FROM {name}"))?;
        ensure(
            find(connection, &view)?.is_some_and(|view| view.kind == TableKind::View),
            "the catalog takes a view for something else",
        )?;
        let through = format!("SELECT other FROM {view}");
        ensure(is_refused(("hidden_columns", &pattern), &through)?, "a view showed a hidden column")?;
        under(subject, ("hidden_columns", "no_such_column"), &through)??;
    }
    Ok(())
}

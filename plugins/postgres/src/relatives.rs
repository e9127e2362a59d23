//! Reads which tables share their rows, as partitions or by inheritance, and what divides those rows.

use sqldock_plugin_api::{Detail, Name, Relative, Result, Row, Rows, Table};

use crate::{
    catalog::{kind, list},
    connection::Session,
};

/// A row for each relative of each table with one of these OIDs, and one for the table itself.
pub fn read(db: &mut Session, oids: &[&str], detail: Detail) -> Result<Rows> {
    let (oids, in_full) = (format!("{{{}}}", oids.join(",")), (detail == Detail::Full).to_string());
    let reads = [(include_str!("relatives.sql").to_owned(), vec![oids.as_str(), &in_full])];
    Ok(db.read_each(&reads, false)?.pop().unwrap_or_default())
}

pub fn add(table: &mut Table, row: &Row) {
    let partition_columns = list(row.str(5));
    let side = match row.str(1) {
        "up" => &mut table.ancestors,
        "down" => &mut table.descendants,
        _ => return table.partition_columns = partition_columns,
    };
    let generated = list(row.str(7));
    side.push(Relative {
        name: Name::new(row.str(2), row.str(3)),
        partition: row.flag(4),
        kind: kind(row.str(6)),
        partition_columns,
        generated: generated
            .as_chunks()
            .0
            .iter()
            .map(|[column, sql]| (column.clone(), sql.clone()))
            .collect(),
        reacts: row.flag(8),
    });
}

//! Rows as INSERT statements, which BigQuery does not charge for.

use serde_json::Value;
use sqldock_plugin_api::{Cell, Dialect, Error, ErrorKind, Result, Selection};

use crate::{api::items, dialect::dialect, schema};

/// BigQuery takes a million characters, and plans shorter statements faster.
const STATEMENT_BYTES: usize = 400_000;

pub fn inserts(into: &Selection, fields: &Value, cells: &[Cell<'_>]) -> Result<Vec<String>> {
    let dialect = dialect();
    let type_of = |column: &String| {
        let found = items(fields).iter().find(|field| field["name"] == *column).map(schema::type_name);
        found.filter(|name| !name.starts_with("ARRAY") && !name.starts_with("STRUCT")).ok_or_else(|| {
            Error::new(
                ErrorKind::Statement,
                format!("the column `{column}` is nested or repeated, so a CSV cell cannot fill it"),
            )
        })
    };
    let types = into.columns.iter().map(type_of).collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = into.columns.iter().map(|column| dialect.quote(column)).collect();
    let head = format!("INSERT INTO {} ({}) VALUES ", dialect.quote_table(&into.table), names.join(", "));
    let mut statements: Vec<String> = Vec::new();
    for row in cells.chunks(types.len().max(1)) {
        let values: Vec<_> =
            row.iter().zip(&types).map(|(cell, name)| literal(&dialect, cell, name)).collect();
        let row = format!("({})", values.join(", "));
        match statements.last_mut().filter(|last| last.len() + row.len() < STATEMENT_BYTES) {
            Some(last) => last.extend([",", &row]),
            None => statements.push(head.clone() + &row),
        }
    }
    Ok(statements)
}

fn literal(dialect: &Dialect, cell: &Cell<'_>, type_name: &str) -> String {
    let text = match cell {
        Cell::Null => return "NULL".into(),
        Cell::Bytes(bytes) => return format!("FROM_HEX('{}')", hex::encode(bytes)),
        Cell::Int(value) if type_name == "BOOL" => return (*value != 0).to_string(),
        Cell::Int(value) if type_name == "INT64" => return value.to_string(),
        Cell::Bool(value) => value.to_string(),
        Cell::Int(value) => value.to_string(),
        Cell::Float(value) => value.to_string(),
        Cell::Number(text) | Cell::Text(text) | Cell::Json(text) => {
            String::from_utf8_lossy(text).into_owned()
        }
    };
    let is_plain = !text.contains(|c: char| c == '\\' || c.is_control());
    let (bytes, text) = (text.as_bytes(), dialect.literal(&text));
    match type_name.split('(').next().unwrap_or_default() {
        "STRING" if is_plain => text,
        "STRING" => format!("SAFE_CONVERT_BYTES_TO_STRING(FROM_HEX('{}'))", hex::encode(bytes)),
        "GEOGRAPHY" => format!("ST_GEOGFROMTEXT({text})"),
        name if name == "JSON" || name.starts_with("RANGE") => format!("{name} {text}"),
        name => format!("CAST({text} AS {name})"),
    }
}

//! Between cells and the server's text forms, and its errors.

use std::io::Write;

use mysql_async::{
    Column, Value,
    consts::{ColumnFlags, ColumnType},
};
use sqldock_plugin_api::{Cell, Error, ErrorKind};

const BINARY_CHARSET: u16 = 63;

/// Makes a cell of a value's text.
pub type Form = for<'a> fn(&'a [u8]) -> Cell<'a>;

pub fn form(column: &Column) -> Form {
    match type_name(column).trim_end_matches(" unsigned") {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "float" | "double" | "year" => {
            |text| Cell::number(text)
        }
        "bit" | "varbinary" | "blob" | "geometry" | "vector" => |bytes| Cell::bytes(bytes),
        _ => |text| Cell::text(text),
    }
}

pub fn cell(value: Option<&Value>, form: Form) -> Cell<'_> {
    match value {
        Some(Value::Bytes(bytes)) => form(bytes),
        // The text protocol gives nothing else.
        _ => Cell::Null,
    }
}

pub fn type_name(column: &Column) -> String {
    use ColumnType::*;
    let binary = column.character_set() == BINARY_CHARSET;
    let name = match column.column_type() {
        MYSQL_TYPE_TINY => "tinyint",
        MYSQL_TYPE_SHORT => "smallint",
        MYSQL_TYPE_INT24 => "mediumint",
        MYSQL_TYPE_LONG => "int",
        MYSQL_TYPE_LONGLONG => "bigint",
        MYSQL_TYPE_FLOAT => "float",
        MYSQL_TYPE_DOUBLE => "double",
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => "decimal",
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => "date",
        MYSQL_TYPE_TIME | MYSQL_TYPE_TIME2 => "time",
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_DATETIME2 => "datetime",
        MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2 => "timestamp",
        MYSQL_TYPE_YEAR => "year",
        MYSQL_TYPE_BIT => "bit",
        MYSQL_TYPE_JSON => "json",
        MYSQL_TYPE_GEOMETRY => "geometry",
        MYSQL_TYPE_VECTOR => "vector",
        MYSQL_TYPE_NULL => "null",
        MYSQL_TYPE_TINY_BLOB | MYSQL_TYPE_BLOB | MYSQL_TYPE_MEDIUM_BLOB | MYSQL_TYPE_LONG_BLOB => {
            if binary {
                "blob"
            } else {
                "text"
            }
        }
        _ if binary => "varbinary",
        _ => "varchar",
    };
    let unsigned = name.ends_with("int") && column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    format!("{name}{}", if unsigned { " unsigned" } else { "" })
}

/// Writes a value as a literal. Text that has anything to escape is written in hex, so no setting
/// of the session can make it end early.
pub fn write_literal(cell: &Cell<'_>, out: &mut Vec<u8>) {
    let is_numeral = |text: &[u8]| {
        text.iter().all(|byte| b"0123456789+-.eE".contains(byte))
            && str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok())
    };
    let is_plain =
        |text: &[u8]| text.is_ascii() && !text.iter().any(|byte| matches!(byte, b'\'' | b'\\' | ..b' '));
    // Writing to a buffer cannot fail.
    let _ = match cell {
        Cell::Null => write!(out, "NULL"),
        Cell::Bool(value) => write!(out, "{value}"),
        Cell::Int(value) => write!(out, "{value}"),
        Cell::Float(value) if value.is_finite() => write!(out, "{value:e}"),
        Cell::Float(value) => write!(out, "'{value}'"),
        Cell::Number(digits) if is_numeral(digits) => out.write_all(digits),
        Cell::Number(text) | Cell::Text(text) if is_plain(text) => {
            return out.extend([b"'", text.as_slice(), b"'"].into_iter().flatten());
        }
        Cell::Number(text) | Cell::Text(text) | Cell::Json(text) => {
            write!(out, "_utf8mb4 X'{}'", hex::encode(text))
        }
        Cell::Bytes(bytes) => write!(out, "X'{}'", hex::encode(bytes)),
    };
}

pub fn engine_error(error: mysql_async::Error) -> Error {
    let server = match error {
        mysql_async::Error::Server(server) => server,
        mysql_async::Error::Io(mysql_async::IoError::Io(cause)) => return cause.into(),
        other => return Error::new(ErrorKind::Connection, other),
    };
    let kind = match server.code {
        1792 => ErrorKind::ReadOnly,
        1049 | 1054 | 1109 | 1146 | 1305 => ErrorKind::UnknownName,
        1064 => ErrorKind::Syntax,
        1317 | 1969 | 3024 => ErrorKind::Interrupted,
        1053 | 1153 | 1927 | 3169 | 4031 => ErrorKind::Connection,
        _ => ErrorKind::Statement,
    };
    // The name is the last thing that each of these messages quotes, after any value.
    let last_quoted = |quote: char| server.message.rsplit(quote).nth(1).map(str::to_owned);
    let mut error = Error::new(kind, &server.message);
    error.code = Some(server.code.to_string());
    error.constraint = match server.code {
        1062 if server.message.contains("' for key '") => last_quoted('\''),
        3819 => last_quoted('\''),
        1048 | 1364 => server.message.split('\'').nth(1).map(|column| format!("NOT NULL: {column}")),
        1451 | 1452 | 4025 => server
            .message
            .split("CONSTRAINT `")
            .nth(1)
            .and_then(|rest| rest.split('`').next())
            .map(str::to_owned),
        _ => None,
    };
    if server.code == 1210 {
        error.hint = Some("give one value in `params` for each `?`".into());
    }
    error
}

/// A syntax error quotes the first 80 characters of the text from its place on.
pub fn placed(mut error: Error, sql: &str) -> Error {
    let quoted = error.message.split_once(" near '").and_then(|(_, rest)| rest.rsplit_once("' at line"));
    let near =
        quoted.filter(|_| error.kind == ErrorKind::Syntax).map(|(near, _)| near.trim_end_matches("..."));
    error.position =
        near.and_then(|near| if sql.ends_with(near) { Some(sql.len() - near.len()) } else { sql.find(near) });
    error
}

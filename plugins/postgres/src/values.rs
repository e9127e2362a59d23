//! Between cells and the server's text forms.

use std::fmt::Write;

use bytes::{BufMut, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::{Oid, message::backend::DataRowBody};
use sqldock_plugin_api::{Cell, Result, Sink};
use tokio_postgres::types::Type;

/// What becomes of a column's text.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Bool,
    Number,
    Bytes,
    Text,
}

impl Form {
    pub fn of(oid: Oid) -> Self {
        match Type::from_oid(oid) {
            Some(Type::BOOL) => Self::Bool,
            Some(Type::INT2 | Type::INT4 | Type::INT8 | Type::OID | Type::FLOAT4 | Type::FLOAT8) => {
                Self::Number
            }
            Some(Type::BYTEA) => Self::Bytes,
            _ => Self::Text,
        }
    }
}

/// Gives one row to the sink, and returns whether it wants more.
pub fn deliver(row: &DataRowBody, forms: &[Form], sink: &mut dyn Sink) -> Result<bool> {
    let mut cells = Vec::with_capacity(forms.len());
    let mut decoded = Vec::new();
    let mut ranges = row.ranges();
    for form in forms {
        let text = ranges.next()?.flatten().and_then(|range| row.buffer().get(range));
        cells.push(match (text, form) {
            (None, _) => Cell::Null,
            (Some(text), Form::Bool) => Cell::Bool(text == b"t"),
            (Some(text), Form::Number) => Cell::number(text),
            (Some(text), _) => Cell::text(text),
        });
        if *form == Form::Bytes
            && let Some(Ok(bytes)) = text.and_then(|text| text.strip_prefix(b"\\x")).map(hex::decode)
        {
            decoded.push((cells.len() - 1, bytes));
        }
    }
    for (index, bytes) in &decoded {
        cells[*index] = Cell::bytes(bytes);
    }
    Ok(sink.row(&cells))
}

/// Writes a value as the server reads it. NULL has no text.
pub fn write_text(cell: &Cell<'_>, out: &mut BytesMut) {
    // Writing to a buffer cannot fail.
    let _ = match cell {
        Cell::Null => Ok(()),
        Cell::Bool(value) => write!(out, "{value}"),
        Cell::Int(value) => write!(out, "{value}"),
        Cell::Float(value) => write!(out, "{value:?}"),
        Cell::Bytes(bytes) => write!(out, "\\x{}", hex::encode(bytes)),
        Cell::Number(text) | Cell::Text(text) | Cell::Json(text) => return out.put_slice(text),
    };
}

/// Writes rows in COPY's text format.
pub fn write_copy(cells: &[Cell<'_>], width: usize, out: &mut BytesMut) {
    for row in cells.chunks(width.max(1)) {
        for (index, cell) in row.iter().enumerate() {
            match cell {
                Cell::Null => out.put_slice(b"\\N"),
                Cell::Bytes(_) => {
                    out.put_u8(b'\\');
                    write_text(cell, out);
                }
                Cell::Text(text) | Cell::Number(text) => {
                    for run in text.split_inclusive(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
                        let (plain, escape): (_, &[u8]) = match run {
                            [plain @ .., b'\\'] => (plain, b"\\\\"),
                            [plain @ .., b'\t'] => (plain, b"\\t"),
                            [plain @ .., b'\n'] => (plain, b"\\n"),
                            [plain @ .., b'\r'] => (plain, b"\\r"),
                            plain => (plain, b""),
                        };
                        out.put_slice(plain);
                        out.put_slice(escape);
                    }
                }
                _ => write_text(cell, out),
            }
            out.put_u8(if index + 1 == row.len() { b'\n' } else { b'\t' });
        }
    }
}

//! Cells as node-sqlite-mcp spells them, in which NULL is empty.

use std::io::Write;

use sqldock_plugin_api::Cell;

use super::{cut, hex_cut, tsv};

/// Writes a cell, and returns whether it was cut.
pub fn write_cell(out: &mut Vec<u8>, cell: &Cell<'_>, max_chars: usize) -> bool {
    // Writing to a buffer cannot fail.
    let (_, more) = match cell {
        Cell::Null => return false,
        Cell::Float(value) => (write!(out, "{}", ryu_js::Buffer::new().format(*value)), 0),
        Cell::Number(digits) => {
            (write!(out, "{}", String::from_utf8_lossy(digits).replace("Inf", "Infinity")), 0)
        }
        Cell::Text(text) if let Ok(text) = str::from_utf8(text) => {
            let (shown, more) = cut(text, max_chars);
            for &byte in shown.as_bytes() {
                match byte {
                    b'\\' | ..b' ' | 0x7f => out.extend(byte.escape_ascii()),
                    _ => out.push(byte),
                }
            }
            (Ok(()), more)
        }
        Cell::Text(bytes) | Cell::Bytes(bytes) => {
            let (shown, more) = hex_cut(bytes, max_chars);
            (write!(out, "x'{}'", &shown[2..]), more)
        }
        other => return tsv::write_cell(out, other, max_chars),
    };
    tsv::mark_cut(out, more)
}

//! Cells as tab-separated text, in which a single backslash is always markup.

use std::io::Write;

use sqldock_plugin_api::Cell;

use super::{cut, hex_cut};

/// Writes a cell, and returns whether it was cut.
pub fn write_cell(out: &mut Vec<u8>, cell: &Cell<'_>, max_chars: usize) -> bool {
    let more = match cell {
        Cell::Null => plain(out, "\\N"),
        Cell::Bool(value) => plain(out, if *value { "true" } else { "false" }),
        Cell::Int(value) => plain(out, itoa::Buffer::new().format(*value)),
        Cell::Float(value) => plain(out, zmij::Buffer::new().format(*value)),
        // A number that is cut would be another number.
        Cell::Number(digits) => write_text(out, digits, usize::MAX),
        Cell::Text(text) | Cell::Json(text) => write_text(out, text, max_chars),
        Cell::Bytes(bytes) => write_bytes(out, bytes, max_chars),
    };
    mark_cut(out, more)
}

/// Says how many more characters a cell has, and returns whether there are any.
pub fn mark_cut(out: &mut Vec<u8>, more: usize) -> bool {
    if more > 0 {
        // Writing to a buffer cannot fail.
        let _ = write!(out, "\\…+{more} chars");
    }
    more > 0
}

fn plain(out: &mut Vec<u8>, text: &str) -> usize {
    out.extend_from_slice(text.as_bytes());
    0
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8], max_chars: usize) -> usize {
    let (shown, more) = hex_cut(bytes, max_chars);
    plain(out, &shown) + more
}

fn write_text(out: &mut Vec<u8>, bytes: &[u8], max_chars: usize) -> usize {
    // Without an early exit, this check compiles to vector instructions.
    let needs_care = |bytes: &[u8]| {
        bytes.iter().fold(false, |found, byte| found | !(b' '..0x7f).contains(byte) | (*byte == b'\\'))
    };
    if bytes.len() <= max_chars && !needs_care(bytes) {
        out.extend_from_slice(bytes);
        return 0;
    }
    let Ok(text) = str::from_utf8(bytes) else { return write_bytes(out, bytes, max_chars) };
    let (shown, more) = cut(text, max_chars);
    escape(out, shown, true);
    more
}

/// Whether a character can make a terminal show text in another order than it has.
fn reorders(c: char) -> bool {
    matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(out: &mut Vec<u8>, text: &str, backslashes: bool) {
    let mut copied = 0;
    for (at, found) in
        text.match_indices(|c: char| c.is_control() || if backslashes { c == '\\' } else { reorders(c) })
    {
        plain(out, &text[copied..at]);
        copied = at + found.len();
        match found {
            "\t" => plain(out, "\\t"),
            "\n" => plain(out, "\\n"),
            "\r" => plain(out, "\\r"),
            "\\" => plain(out, "\\\\"),
            _ => plain(out, &format!("\\u{:04x}", found.chars().next().map_or(0, u32::from))),
        };
    }
    plain(out, &text[copied..]);
}

/// Text for one line of a message: no control character, and about `max_bytes` at most.
pub fn printable(text: &str, max_bytes: usize) -> String {
    let mut size = 0;
    let end = text.char_indices().find_map(|(at, c)| {
        size += if c.is_control() || reorders(c) { 6 } else { c.len_utf8() };
        (size > max_bytes).then_some(at)
    });
    let (shown, rest) = text.split_at(end.unwrap_or(text.len()));
    let mut out = Vec::new();
    escape(&mut out, shown, false);
    let shown = String::from_utf8_lossy(&out);
    if rest.is_empty() { shown.into_owned() } else { format!("{shown}\\…+{} chars", rest.chars().count()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cell_can_be_told_from_every_other() {
        let cases = [
            (Cell::Null, r"\N"),
            (Cell::text(r"\N"), r"\\N"),
            (Cell::text("a\tb\r\n\u{7}\u{9b}é"), r"a\tb\r\n\u0007\u009bé"),
            (Cell::text(b"a\xff"), r"\x61ff"),
            (Cell::bytes(b""), r"\x"),
            (Cell::Float(0.1 + 0.2), "0.30000000000000004"),
            (Cell::text("éééééééééééé"), r"éééééééééé\…+2 chars"),
            (Cell::bytes(&[1; 7]), r"\x0101010101\…+4 chars"),
        ];
        for (cell, expected) in cases {
            let mut out = Vec::new();
            assert_eq!(write_cell(&mut out, &cell, 10), expected.contains('…'));
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }
}

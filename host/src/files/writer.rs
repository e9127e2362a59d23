//! Rows as CSV or JSON Lines, whole and exact.

use sqldock_plugin_api::{Cell, Column, Family};

use super::{
    cells::{self, Datum, Reading},
    numbers::Mark,
};
use crate::render::{distinct_keys, write_json_cell, write_tsv_cell};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Csv,
    JsonLines,
}

pub struct RowWriter<'a> {
    layout: Layout,
    /// Empty unless the rows are a table's.
    columns: &'a [Column],
    reading: Reading,
    /// For JSON Lines, each key with its quotes and colon.
    keys: Vec<Vec<u8>>,
}

impl<'a> RowWriter<'a> {
    pub fn new(layout: Layout, columns: &'a [Column], loose: bool) -> Self {
        Self {
            layout,
            columns,
            reading: Reading { mark: Some(Mark::Point), loose, ..Reading::default() },
            keys: Vec::new(),
        }
    }

    pub fn header(&mut self, out: &mut Vec<u8>, names: &[&str]) {
        if self.layout == Layout::Csv {
            return self.csv_row(out, &names.iter().map(Cell::text).collect::<Vec<_>>(), &[]);
        }
        self.keys = distinct_keys(names)
            .into_iter()
            .map(|key| format!("{}:", serde_json::Value::from(key)).into_bytes())
            .collect();
    }

    pub fn row(&self, out: &mut Vec<u8>, cells: &[Cell<'_>]) {
        if self.layout == Layout::Csv {
            return self.csv_row(out, cells, self.columns);
        }
        out.push(b'{');
        for (index, (key, cell)) in self.keys.iter().zip(cells).enumerate() {
            out.extend((index > 0).then_some(b','));
            out.extend_from_slice(key);
            write_json_cell(out, cell, usize::MAX);
        }
        out.extend_from_slice(b"}\n");
    }

    fn csv_row(&self, out: &mut Vec<u8>, cells: &[Cell<'_>], columns: &[Column]) {
        // Import passes over a row that looks empty.
        let looks_empty = cells
            .iter()
            .all(|cell| matches!(cell, Cell::Text(text) if text.iter().all(|byte| *byte == b' ')));
        for (index, cell) in cells.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            match cell {
                Cell::Text(text) if let Ok(text) = str::from_utf8(text) => {
                    let escaped = looks_empty
                        || cells::needs_escape(text)
                        || columns.get(index).is_some_and(|column| self.would_change(text, column.family));
                    write_field(out, text, escaped);
                }
                // Every other cell is spelled as in a result, and needs no quotes.
                other => _ = write_tsv_cell(out, other, usize::MAX),
            }
        }
        out.push(b'\n');
    }

    /// Whether import would make something else of this text. Only an engine with loose types keeps odd text in
    /// a typed column, but any may keep empty text there.
    fn would_change(&self, text: &str, family: Family) -> bool {
        family != Family::Text
            && (self.reading.loose || text.is_empty())
            && cells::read(text, family, self.reading) != Ok(Datum::Text(text.into()))
    }
}

/// Semicolons and tabs are quoted too, since a spreadsheet may split at those and find a formula after one.
fn write_field(out: &mut Vec<u8>, text: &str, escaped: bool) {
    let quoted = text
        .bytes()
        .fold(false, |found, byte| found | matches!(byte, b',' | b'"' | b'\n' | b'\r' | b';' | b'\t'));
    out.extend(quoted.then_some(b'"').into_iter().chain(escaped.then_some(b'\'')));
    if quoted {
        for part in text.split_inclusive('"') {
            out.extend_from_slice(part.as_bytes());
            out.extend(part.ends_with('"').then_some(b'"'));
        }
        out.push(b'"');
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}

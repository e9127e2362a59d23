//! One reply's rows. The budget is applied as they arrive, so a driver stops at the first that does not fit.

use serde_json::{Map, Value, json};
use sqldock_plugin_api::{Cell, Sink};

use super::{bare_tsv, counted, cut, json, printable, tsv};
use crate::{
    config::{Budget, Format},
    failure::{Failure, Result},
};

/// Kept back for the summary.
const SUMMARY_BYTES: usize = 400;
/// What JSON spends on a column besides its name.
const COLUMN_BYTES: usize = 48;

/// How a page is laid out.
#[derive(Clone, Copy)]
pub struct Style<'a> {
    pub format: Format,
    pub budget: Budget,
    /// The connection that it is about, if one.
    pub connection: Option<&'a str>,
    /// Whether the caller has several connections, so that a summary must name this one.
    pub several: bool,
}

/// A finished page.
pub struct Shown {
    pub text: String,
    pub rows: usize,
    pub truncated: bool,
}

pub struct Page<'a> {
    style: Style<'a>,
    /// For a listing, the JSON key of its rows, which are then objects.
    listing: Option<&'static str>,
    names: Vec<String>,
    body: Vec<u8>,
    room: usize,
    rows: usize,
    cut_cells: usize,
    /// `rows` or `bytes`.
    truncated_by: Option<&'static str>,
    notes: Vec<String>,
    fields: Map<String, Value>,
    /// How to get the rest of a cell.
    pub for_cut_cells: &'static str,
}

impl<'a> Page<'a> {
    pub fn new(style: Style<'a>, listing: Option<&'static str>) -> Self {
        let room = style
            .budget
            .max_result_bytes
            .saturating_sub(SUMMARY_BYTES + style.connection.map_or(0, str::len));
        let body = Vec::with_capacity(512);
        Self {
            style,
            listing,
            names: Vec::new(),
            body,
            room,
            rows: 0,
            cut_cells: 0,
            truncated_by: None,
            notes: Vec::new(),
            fields: Map::new(),
            for_cut_cells: if listing.is_none() { ": read the rest with substr()" } else { "" },
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Whether a statement has given it a header.
    pub fn has_columns(&self) -> bool {
        !self.names.is_empty()
    }

    /// Whether its header alone passes the budget.
    pub fn is_overfull(&self) -> bool {
        self.rows == 0 && self.body.len() > self.room
    }

    /// Adds words to the summary of a TSV page.
    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Adds a field to a JSON page.
    pub fn field(&mut self, name: &str, value: impl Into<Value>) {
        if self.style.format == Format::Json {
            self.fields.insert(name.to_owned(), value.into());
        }
    }

    /// `for_the_rest` says how to get the rows that did not fit.
    pub fn finish(mut self, types: &[String], for_the_rest: &str) -> Result<Shown> {
        if self.is_overfull() {
            let message = format!("the result's {} column names alone pass the size limit", self.names.len());
            return Err(Failure::refused("max_result_bytes", message).hint("select fewer columns"));
        }
        let for_the_rest =
            if self.rows == 0 { "one row alone is too large, so select fewer columns" } else { for_the_rest };
        let bytes = match self.style.format {
            Format::Tsv => {
                let summary = self.summary(for_the_rest);
                self.body.extend(summary.bytes());
                std::mem::take(&mut self.body)
            }
            Format::Json => self.document(types),
            Format::Objects => {
                let mark = self.cuts(for_the_rest).into_iter().next().filter(|_| self.truncated_by.is_some());
                let mark = mark.map(|mark| {
                    format!("{}{}", if self.rows > 0 { "," } else { "" }, json!({"_truncated": mark}))
                });
                [b"[", &self.body[..], mark.unwrap_or_default().as_bytes(), b"]"].concat()
            }
            Format::BareTsv => {
                let footer = [vec![counted(self.rows, "row")], self.cuts(for_the_rest)].concat().join("; ");
                [&self.body[..], b"\n", footer.as_bytes()].concat()
            }
        };
        let text = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        Ok(Shown { text, rows: self.rows, truncated: self.truncated_by.is_some() })
    }

    /// Each limit that has cut it, in words.
    fn cuts(&self, for_the_rest: &str) -> Vec<String> {
        let (budget, mut parts) = (self.style.budget, Vec::new());
        parts.extend(self.truncated_by.map(|limit| match limit {
            "rows" => format!("truncated by max_rows={}: {for_the_rest}", budget.max_rows),
            _ => format!("truncated by max_result_bytes={}: {for_the_rest}", budget.max_result_bytes),
        }));
        if self.cut_cells > 0 {
            let how = self.for_cut_cells;
            parts.push(format!(
                "{} truncated by max_cell_chars={}{how}",
                counted(self.cut_cells, "cell"),
                budget.max_cell_chars
            ));
        }
        parts
    }

    fn summary(&mut self, for_the_rest: &str) -> String {
        let mut parts =
            [vec![counted(self.rows, "row")], self.cuts(for_the_rest), std::mem::take(&mut self.notes)]
                .concat();
        parts.extend(
            self.style.connection.filter(|_| self.style.several).map(|name| format!("connection {name}")),
        );
        format!("({})", printable(&parts.join("; "), usize::MAX))
    }

    fn document(&mut self, types: &[String]) -> Vec<u8> {
        let mut head = Map::new();
        head.extend(self.style.connection.map(|name| ("connection".to_owned(), name.into())));
        let mut tail = Map::new();
        if self.listing.is_some() {
            head.insert("count".into(), self.rows.into());
        } else {
            let column = |(index, name): (usize, &String)| json!({"name": name, "type": types.get(index).filter(|name| !name.is_empty())});
            head.insert("columns".into(), self.names.iter().enumerate().map(column).collect());
            tail.insert("row_count".into(), self.rows.into());
        }
        tail.insert("truncated".into(), self.truncated_by.is_some().into());
        tail.extend(self.truncated_by.map(|limit| ("truncated_by".to_owned(), limit.into())));
        tail.extend(
            (self.truncated_by == Some("bytes"))
                .then(|| ("max_result_bytes".to_owned(), self.style.budget.max_result_bytes.into())),
        );
        tail.extend((self.cut_cells > 0).then(|| ("cells_truncated".to_owned(), self.cut_cells.into())));
        tail.append(&mut self.fields);
        // The rows are text already, so they go between the two objects' fields.
        let (head, tail) = (Value::from(head).to_string(), Value::from(tail).to_string());
        let opening = format!("{},\"{}\":[", &head[..head.len() - 1], self.listing.unwrap_or("rows"));
        [opening.as_bytes(), &self.body, b"],", &tail.as_bytes()[1..]].concat()
    }

    fn is_tsv(&self) -> bool {
        matches!(self.style.format, Format::Tsv | Format::BareTsv)
    }

    /// Appends a row, and returns how many of its cells were cut.
    fn write_row(&mut self, cells: &[Cell<'_>]) -> usize {
        let (max_chars, mut cut_cells) = (self.style.budget.max_cell_chars, 0);
        if self.is_tsv() {
            for cell in cells {
                cut_cells += usize::from(match self.style.format {
                    Format::BareTsv => bare_tsv::write_cell(&mut self.body, cell, max_chars),
                    _ => tsv::write_cell(&mut self.body, cell, max_chars),
                });
                self.body.push(b'\t');
            }
            self.body.truncate(self.body.len() - cells.len().min(1));
            self.body.push(b'\n');
            return cut_cells;
        }
        let keyed = self.listing.is_some() || self.style.format == Format::Objects;
        let brackets = if keyed { b"{}" } else { b"[]" };
        self.body.extend((self.rows > 0).then_some(b',').into_iter().chain([brackets[0]]));
        for (index, cell) in cells.iter().enumerate() {
            self.body.extend((index > 0).then_some(b','));
            if let Some(name) = self.names.get(index).filter(|_| keyed) {
                json::write_string(&mut self.body, (name, 0));
                self.body.push(b':');
            }
            cut_cells += usize::from(json::write_cell(&mut self.body, cell, max_chars));
        }
        self.body.push(brackets[1]);
        cut_cells
    }
}

impl Sink for Page<'_> {
    fn columns(&mut self, names: &[&str]) {
        if self.style.format == Format::Objects {
            self.names = json::distinct_keys(names);
            return;
        }
        if self.is_tsv() {
            self.cut_cells += self.write_row(&names.iter().map(Cell::text).collect::<Vec<_>>());
            self.names.resize(names.len(), String::new());
            return;
        }
        self.names =
            names.iter().map(|name| cut(name, self.style.budget.max_cell_chars).0.to_owned()).collect();
        let header: usize =
            self.names.iter().filter(|_| self.listing.is_none()).map(|name| name.len() + COLUMN_BYTES).sum();
        // A body that is over its room makes `finish` refuse.
        self.body.extend((header > self.room).then_some(b' '));
        self.room = self.room.saturating_sub(header);
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> bool {
        if self.truncated_by.is_none() && self.rows >= self.style.budget.max_rows {
            self.truncated_by = Some("rows");
        }
        if self.truncated_by.is_some() {
            return false;
        }
        let start = self.body.len();
        let cut_cells = self.write_row(cells);
        if self.body.len() > self.room {
            self.body.truncate(start);
            self.truncated_by = Some("bytes");
            return false;
        }
        self.rows += 1;
        self.cut_cells += cut_cells;
        true
    }
}

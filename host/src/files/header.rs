//! Finds a CSV file's delimiter and header, by which of them fits the table.

use csv::{ByteRecord, ReaderBuilder};
use sqldock_plugin_api::{Column, Table};

use crate::{
    failure::{Failure, Result},
    spelling::advice,
};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How far down a header is looked for.
const MAX_TITLE_ROWS: usize = 50;

/// What each of a file's columns is for.
#[derive(Clone)]
pub enum Slot {
    Fills(Column),
    /// The engine computes it.
    Generated,
    /// It has no name, and must be empty.
    Unnamed,
}

pub struct Header {
    pub delimiter: u8,
    /// How many records it and any title take up.
    pub records: usize,
    pub slots: Vec<Slot>,
    /// Whether spaces have been put around the delimiters.
    pub padded: bool,
}

pub fn csv_reader(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).buffer_capacity(64 << 10);
    builder
}

/// The column that a heading means: exactly, or else apart from case, spaces and punctuation.
fn column_for<'t>(table: &'t Table, heading: &str) -> Option<&'t Column> {
    let plain = |name: &str| {
        name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect::<String>()
    };
    let wanted = plain(heading);
    let mut alike = table.columns.iter().filter(|column| !wanted.is_empty() && plain(&column.name) == wanted);
    let is_exact = |column: &&Column| {
        [heading, heading.trim(), heading.trim_start_matches('\'')].contains(&column.name.as_str())
    };
    table.columns.iter().find(is_exact).or_else(|| alike.next().filter(|_| alike.next().is_none()))
}

/// `start` is the beginning of the file.
pub fn find(start: &[u8], table: &Table, delimiter: Option<u8>) -> Result<Header> {
    let headings = |record: &ByteRecord| {
        record.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect::<Vec<_>>()
    };
    let mut best: Option<(usize, _, _, _)> = None;
    for delimiter in delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref) {
        for (index, record) in csv_reader(*delimiter)
            .from_reader(start)
            .byte_records()
            .flatten()
            .take(MAX_TITLE_ROWS)
            .enumerate()
        {
            let headings = headings(&record);
            let fitting = headings.iter().filter(|heading| column_for(table, heading).is_some()).count();
            if fitting > best.as_ref().map_or(0, |(most, ..)| *most) {
                best = Some((fitting, *delimiter, index, headings));
            }
        }
    }
    let names = || table.columns.iter().map(|column| column.name.as_str());
    let Some((_, delimiter, index, headings)) = best else {
        let hint = match start.contains(&0) {
            true => "it is not UTF-8 text; save it as CSV, or pass `encoding`, such as utf-16le".to_owned(),
            false => format!("it needs a row that names some of: {}", names().collect::<Vec<_>>().join(", ")),
        };
        return Err(
            Failure::arguments(format!("the file has no header that fits `{}`", table.name.name)).hint(hint)
        );
    };

    let mut slots = Vec::new();
    for heading in &headings {
        let named_twice = |column: &Column| {
            slots.iter().any(|slot| matches!(slot, Slot::Fills(filled) if filled.name == column.name))
        };
        slots.push(match column_for(table, heading) {
            Some(column) if named_twice(column) => {
                return Err(Failure::arguments(format!("the header names `{}` twice", column.name)));
            }
            Some(column) if column.generated.is_some() => Slot::Generated,
            Some(column) => Slot::Fills(column.clone()),
            None if heading.trim().is_empty() => Slot::Unnamed,
            None => {
                let hint = if heading.contains('\u{fffd}') {
                    super::reader::ENCODING_HINT.to_owned()
                } else {
                    advice(heading, names())
                };
                return Err(Failure::arguments(format!(
                    "the header has `{heading:.60}`, which is no column of `{}`",
                    table.name.name
                ))
                .hint(hint));
            }
        });
    }
    if !slots.iter().any(|slot| matches!(slot, Slot::Fills(_))) {
        return Err(Failure::arguments("the header names only generated columns"));
    }
    let padded = headings.len() > 1 && headings[1..].iter().all(|heading| heading.starts_with(' '));
    Ok(Header { delimiter, records: index + 1, slots, padded })
}

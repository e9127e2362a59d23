//! Reads a CSV file into chunks of cells for one table, in constant memory.

use std::{
    io::{Read, Take},
    ops::Range,
};

use csv::{ByteRecord, Reader};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use sha2::{Digest, Sha256};
use sqldock_plugin_api::{Cell, Column, Family, Table};

use super::{
    Folder,
    cells::{self, Datum, Problem, Reading},
    dates::{self, Order},
    header::{self, Header, Slot, csv_reader},
    numbers::{self, Mark},
};
use crate::failure::{Failure, Result};

pub(super) const ENCODING_HINT: &str = "pass the file's `encoding`, such as windows-1252";
const HEADER_BYTES: u64 = 256 << 10;
const CHUNK_BYTES: usize = 512 << 10;
const CHUNK_CELLS: usize = 50_000;
const MAX_ROW_BYTES: u64 = 64 << 20;
const MAX_ROW_DELIMITERS: usize = 8_000_000;
/// Read after the file's own end. A quote that was never closed swallows it, which the parser would not report.
const END: &[u8] = b"\n\0end of file\0\n";

/// What the caller says of how a file is written. The rest is found out, or asked for.
#[derive(Debug, Default)]
pub struct Conventions<'a> {
    pub encoding: Option<&'a str>,
    pub delimiter: Option<&'a str>,
    pub decimal_mark: Option<&'a str>,
    pub date_order: Option<&'a str>,
    pub years_from: Option<usize>,
    pub nulls: Vec<&'a str>,
}

pub struct Source<'a> {
    pub folder: &'a Folder,
    pub path: &'a str,
    pub conventions: Conventions<'a>,
}

type Text = Take<Box<dyn Read + Send>>;

fn unreadable(error: impl std::fmt::Display) -> Failure {
    Failure::host(format!("the file cannot be read: {error}"))
}

impl Source<'_> {
    /// The file as UTF-8. A byte-order mark overrides `encoding`.
    fn text(&self) -> Result<Text> {
        let named = |label: &str| {
            Encoding::for_label(label.as_bytes()).ok_or_else(|| {
                Failure::arguments(format!("`{label}` is no known encoding")).hint(ENCODING_HINT)
            })
        };
        let encoding = self
            .conventions
            .encoding
            .map(named)
            .transpose()?
            .filter(|encoding| *encoding != encoding_rs::UTF_8);
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        Ok(Read::take(Box::new(decoder.build(self.folder.read(self.path)?).chain(END)), HEADER_BYTES))
    }

    pub fn digest(&self) -> Result<String> {
        let (mut file, mut hash, mut buffer) =
            (self.folder.read(self.path)?, Sha256::new(), vec![0; 64 << 10]);
        while let count @ 1.. = file.read(&mut buffer).map_err(unreadable)? {
            hash.update(&buffer[..count]);
        }
        Ok(hex::encode(hash.finalize()))
    }
}

/// Ends the text inside a row of millions of cells, for each of which the parser would keep eight bytes.
struct Bounded {
    text: Text,
    delimiter: u8,
    delimiters: usize,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.text.read(buffer)?;
        if MAX_ROW_BYTES - self.text.limit() > CHUNK_BYTES as u64 {
            self.delimiters += buffer[..count].iter().filter(|byte| **byte == self.delimiter).count();
        }
        if self.delimiters > MAX_ROW_DELIMITERS {
            self.text.set_limit(0);
        }
        Ok(count)
    }
}

/// A file's records after its header, without the empty ones.
struct Records {
    reader: Reader<Bounded>,
    record: ByteRecord,
    ended: bool,
    crlf: bool,
}

impl Records {
    fn open(source: &Source<'_>, header: &Header) -> Result<Self> {
        let mut records = Self {
            reader: csv_reader(header.delimiter).from_reader(Bounded {
                text: source.text()?,
                delimiter: header.delimiter,
                delimiters: 0,
            }),
            record: ByteRecord::new(),
            ended: false,
            crlf: false,
        };
        for _ in 0..header.records {
            records.reader.read_byte_record(&mut records.record).map_err(unreadable)?;
        }
        Ok(records)
    }

    /// The line that the current record starts on. The parser has then read up to its end, or to the
    /// carriage return there.
    fn line(&self) -> u64 {
        let (start, now) =
            (self.record.position().map_or(0, csv::Position::line), self.reader.position().line());
        let inside = self.record.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
        now.saturating_sub(inside + u64::from(!self.crlf))
            .max(start.max(self.record.position().map_or(0, |at| at.record() + 1)))
    }

    fn advance(&mut self) -> Result<bool> {
        while !self.ended {
            self.reader.get_mut().text.set_limit(MAX_ROW_BYTES);
            self.reader.get_mut().delimiters = 0;
            self.reader.read_byte_record(&mut self.record).map_err(unreadable)?;
            self.ended = self.record.as_slice() == END.trim_ascii();
            if self.record.as_slice().ends_with(END)
                || self.reader.get_ref().text.limit() == 0
                || self.reader.is_done() && !self.ended
            {
                self.ended = true;
                return Err(Failure::arguments(format!(
                    "line {}: a quote is never closed, or the row is longer than 64 MiB or has millions of cells",
                    self.line()
                )));
            }
            if !self.ended && !self.record.as_slice().iter().all(|byte| *byte == b' ') {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Makes a cell of some of a chunk's bytes.
type Form = for<'a> fn(&'a [u8]) -> Cell<'a>;

enum Stored {
    Plain(Cell<'static>),
    Span(Form, Range<usize>),
}

/// Some rows, converted.
#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    stored: Vec<Stored>,
    /// Where in the file each row starts.
    pub lines: Vec<u64>,
    pub bytes_read: u64,
}

impl Chunk {
    fn push(&mut self, datum: Datum<'_>) {
        let (form, bytes): (Form, &[u8]) = match &datum {
            Datum::Null => return self.stored.push(Stored::Plain(Cell::Null)),
            Datum::Bool(value) => return self.stored.push(Stored::Plain(Cell::Bool(*value))),
            Datum::Int(value) => return self.stored.push(Stored::Plain(Cell::Int(*value))),
            Datum::Number(digits) => (|digits| Cell::number(digits), digits.as_bytes()),
            Datum::Text(text) => (|text| Cell::text(text), text.as_bytes()),
            Datum::Bytes(bytes) => (|bytes| Cell::bytes(bytes), bytes),
        };
        self.stored.push(Stored::Span(form, self.bytes.len()..self.bytes.len() + bytes.len()));
        self.bytes.extend_from_slice(bytes);
    }

    /// The rows end to end.
    pub fn cells(&self) -> Vec<Cell<'_>> {
        let cells = self.stored.iter().map(|stored| match stored {
            Stored::Plain(cell) => *cell,
            Stored::Span(form, span) => form(&self.bytes[span.clone()]),
        });
        cells.collect()
    }
}

pub struct CsvFile<'a> {
    source: &'a Source<'a>,
    header: Header,
    records: Records,
    /// One for each of the header's slots.
    readings: Vec<Reading>,
    rows: u64,
    /// A failure that waits until the rows before it have been handed over.
    failure: Option<Failure>,
    pub size: u64,
}

impl<'a> CsvFile<'a> {
    pub fn open(source: &'a Source<'a>, table: &Table, loose: bool) -> Result<Self> {
        let conventions = &source.conventions;
        let delimiter = conventions.delimiter.map(|delimiter| match delimiter.as_bytes() {
            b"\\t" | b"tab" => Ok(b'\t'),
            [sign] => Ok(*sign),
            _ => Err(Failure::arguments("`delimiter` must be one character")),
        });
        let mut start = Vec::new();
        source.text()?.read_to_end(&mut start).map_err(unreadable)?;
        let start = start.strip_suffix(END).unwrap_or(&start);
        let header = header::find(start, table, delimiter.transpose()?)?;
        let reading = Reading {
            mark: conventions.decimal_mark.map(|mark| if mark == "," { Mark::Comma } else { Mark::Point }),
            order: conventions.date_order.map(|order| match order {
                "dmy" => Order::Dmy,
                "mdy" => Order::Mdy,
                _ => Order::Ymd,
            }),
            years_from: conventions.years_from.map(|year| year.min(9_900) as i16),
            loose,
        };
        let mut records = Records::open(source, &header)?;
        records.crlf =
            start.split_inclusive(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r\n"));
        let size = source.folder.read(source.path)?.metadata().map_err(unreadable)?.len();
        Ok(Self {
            readings: vec![reading; header.slots.len()],
            source,
            header,
            records,
            rows: 0,
            failure: None,
            size,
        })
    }

    pub fn column_names(&self) -> Vec<String> {
        self.header
            .slots
            .iter()
            .filter_map(|slot| if let Slot::Fills(column) = slot { Some(column.name.clone()) } else { None })
            .collect()
    }

    /// Reads the whole file, so that a fault anywhere in it shows.
    pub fn count_rows(mut self) -> Result<u64> {
        while self.next_chunk(u64::MAX)?.is_some() {}
        Ok(self.rows)
    }

    /// The next rows. A chunk never runs past a multiple of `per_transaction` rows.
    pub fn next_chunk(&mut self, per_transaction: u64) -> Result<Option<Chunk>> {
        let mut chunk = Chunk::default();
        while self.failure.is_none() && chunk.bytes.len() < CHUNK_BYTES && chunk.stored.len() < CHUNK_CELLS {
            let cells = chunk.stored.len();
            match self.records.advance().and_then(|more| more.then(|| self.convert(&mut chunk)).transpose()) {
                Ok(Some(())) => self.rows += 1,
                Ok(None) => break,
                Err(failure) => {
                    chunk.stored.truncate(cells);
                    self.failure = Some(failure);
                    break;
                }
            }
            if self.rows.is_multiple_of(per_transaction) {
                break;
            }
        }
        chunk.bytes_read = self.records.reader.position().byte();
        if chunk.lines.is_empty() { self.failure.clone().map_or(Ok(None), Err) } else { Ok(Some(chunk)) }
    }

    fn convert(&mut self, chunk: &mut Chunk) -> Result<()> {
        let (record, slots, line) = (&self.records.record, &self.header.slots, self.records.line());
        let named = slots.iter().rposition(|slot| !matches!(slot, Slot::Unnamed)).map_or(0, |last| last + 1);
        let miscounted = || {
            let hint =
                "put a value that holds the delimiter in double quotes, or pass the file's `delimiter`";
            Failure::arguments(format!("line {line} has {} cells, and the header has {named}", record.len()))
                .hint(hint)
        };
        if record.len() < named {
            return Err(miscounted());
        }
        for (index, bytes) in record.iter().enumerate() {
            let column = match slots.get(index) {
                Some(Slot::Fills(column)) => column,
                Some(Slot::Unnamed) if record.len() == named && !bytes.trim_ascii().is_empty() => {
                    let message = format!(
                        "line {line} has a value in cell {}, which has no name in the header",
                        index + 1
                    );
                    return Err(
                        Failure::arguments(message).hint("name that column, or save the file without it")
                    );
                }
                Some(Slot::Unnamed) | None if !bytes.trim_ascii().is_empty() => return Err(miscounted()),
                _ => continue,
            };
            let place = || format!("line {line}, column `{}`", column.name);
            // The decoder marks what an encoding cannot hold with this character.
            let decoded = str::from_utf8(bytes)
                .ok()
                .filter(|text| self.source.conventions.encoding.is_none() || !text.contains('\u{fffd}'));
            let text = decoded.ok_or_else(|| {
                Failure::arguments(format!("{}: the text is not in the expected encoding", place()))
                    .hint(ENCODING_HINT)
            })?;
            let text = if self.header.padded { unpadded(text) } else { text };
            if self.source.conventions.nulls.contains(&text.trim()) {
                chunk.push(Datum::Null);
                continue;
            }
            let reading = &mut self.readings[index];
            let mut datum = cells::read(text, column.family, *reading);
            if let Err(problem @ (Problem::Mark | Problem::Order)) = &datum {
                settle(self.source, &self.header, index, column, problem, text, reading)?;
                datum = cells::read(text, column.family, *reading);
            }
            chunk.push(datum.map_err(|problem| explain(&problem, &place(), text))?);
        }
        chunk.lines.push(line);
        Ok(())
    }
}

/// After a space, the parser leaves a cell's quotes in place.
fn unpadded(text: &str) -> &str {
    let trimmed = text.trim_matches(' ');
    let quoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|inner| text.starts_with(' ') && !inner.contains('"')).unwrap_or(trimmed)
}

/// What the values in some columns agree on, if any shows it and none disagrees.
fn agreed<T: PartialEq>(
    source: &Source<'_>,
    header: &Header,
    columns: &[usize],
    evidence: fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    /// Enough values to go by, in a file of any size.
    const ENOUGH: usize = 1_000;
    let (mut records, mut found) = (Records::open(source, header)?, Vec::new());
    // A fault further down is for the real reading to report.
    while found.len() < ENOUGH && records.advance().unwrap_or(false) {
        found.extend(
            columns
                .iter()
                .filter_map(|index| evidence(str::from_utf8(records.record.get(*index)?).ok()?.trim())),
        );
    }
    Ok(found.pop().filter(|last| found.iter().all(|other| other == last)))
}

/// Tries to settle an ambiguous value by the others in the file.
fn settle(
    source: &Source<'_>,
    header: &Header,
    index: usize,
    column: &Column,
    problem: &Problem,
    text: &str,
    reading: &mut Reading,
) -> Result<()> {
    if *problem == Problem::Order {
        reading.order = agreed(source, header, &[index], dates::evidence)?;
        return Ok(());
    }
    let is_numeric = |slot: &Slot| matches!(slot, Slot::Fills(column) if matches!(column.family, Family::Integer | Family::Fraction));
    let numeric: Vec<_> = (0..header.slots.len()).filter(|index| is_numeric(&header.slots[*index])).collect();
    // Where commas are decimal marks, files are saved with semicolons.
    let usual =
        header.delimiter != b';' && text.contains(if column.family == Family::Integer { ',' } else { '.' });
    // Three digits after the point would be rounded away in `decimal(8,2)`, so they are likelier thousands.
    let scale = column
        .type_name
        .split_once(',')
        .and_then(|(_, rest)| rest.split(')').next()?.trim().parse::<u8>().ok());
    let usual = usual && scale.is_none_or(|digits| digits >= 3);
    reading.mark = agreed(source, header, &numeric, numbers::evidence)?.or(usual.then_some(Mark::Point));
    Ok(())
}

fn explain(problem: &Problem, place: &str, text: &str) -> Failure {
    let (what, hint) = match problem {
        Problem::Not(expected) => {
            (format!("is not {expected}"), "mend the cell or, if it means no value, list it in `nulls`")
        }
        Problem::Mark => {
            ("may have a decimal mark or a thousands separator".into(), "pass `decimal_mark`: \".\" or \",\"")
        }
        Problem::Order => ("may have its day or its month first".into(), "pass `date_order`: dmy or mdy"),
        Problem::Century => {
            ("has a year of two digits".into(), "pass `years_from`: 1950 reads them as 1950 to 2049")
        }
    };
    Failure::arguments(format!("{place}: `{text:.60}` {what}")).hint(hint)
}

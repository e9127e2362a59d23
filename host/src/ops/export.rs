//! Streams a read into a file.

use std::io::{self, Write};

use serde_json::Value;
use sqldock_plugin_api::{Cell, Column, Mode, RunOptions, Sink};
use sqldock_policy::Judged;

use super::{Params, query};
use crate::{
    call::Call,
    database::Database,
    failure::{Failure, Result},
    files::{Destination, Pending, RowWriter},
    gate::{Action, Gate},
};

/// How much is gathered before it is written, and before progress is noted.
const CHUNK_BYTES: usize = 64 << 10;

pub struct Export<'a> {
    pub judged: &'a Judged<'a>,
    pub params: &'a [Value],
    /// The result's columns, if it is a whole table.
    pub columns: &'a [Column],
    /// Then also its name, as the caller gave it.
    pub tables: &'a [&'a str],
    pub destination: &'a Destination,
}

#[derive(Default)]
pub struct Exported {
    pub rows: u64,
    pub bytes: usize,
    pub columns: usize,
}

struct FileSink<'a> {
    call: &'a Call,
    writer: RowWriter<'a>,
    file: io::Result<Pending<'a>>,
    chunk: Vec<u8>,
    max_bytes: usize,
    written: Exported,
}

impl FileSink<'_> {
    /// Writes what has been gathered, and returns whether to go on.
    fn flush(&mut self) -> bool {
        self.written.bytes += self.chunk.len();
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all(&self.chunk)
        {
            self.file = Err(error);
        }
        self.chunk.clear();
        self.call.advance(self.written.rows, None);
        self.file.is_ok() && self.written.bytes <= self.max_bytes && self.call.check().is_ok()
    }
}

impl Sink for FileSink<'_> {
    fn columns(&mut self, names: &[&str]) {
        self.written.columns = names.len();
        self.writer.header(&mut self.chunk, names);
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> bool {
        self.writer.row(&mut self.chunk, cells);
        self.written.rows += 1;
        self.chunk.len() < CHUNK_BYTES || self.flush()
    }
}

pub fn run(gate: &Gate<'_>, database: &Database, export: &Export<'_>) -> Result<Exported> {
    let (call, destination, max_bytes) = (gate.call, export.destination, gate.service.max_export_bytes);
    let detail = || {
        Ok(format!(
            "File: {}{}",
            destination.shown,
            if destination.overwrite { ", replaced if it exists" } else { "" }
        ))
    };
    let action = Action {
        statement: Some(export.judged),
        kind: Some("export"),
        params: export.params,
        detail: Some(&detail),
        tables: export.tables,
        ..Action::default()
    };
    query::pass(gate, database, &action)?;

    let (layout, loose) = (destination.layout, database.manifest()?.loose_types);
    let new_sink = || FileSink {
        call,
        writer: RowWriter::new(layout, export.columns, loose),
        file: destination.start(),
        chunk: Vec::with_capacity(CHUNK_BYTES * 2),
        max_bytes,
        written: Exported::default(),
    };
    // The time limit is for a stall, which only the host can tell from a long export.
    let options = RunOptions { mode: Mode::Read, ..RunOptions::default() };
    let (mut sink, _) =
        query::read(call, database, export.judged, &Params::new(export.params).cells(), options, new_sink)?;
    sink.flush();
    if sink.written.bytes > max_bytes {
        return Err(Failure::refused(
            "max_export_bytes",
            format!("the export passed {max_bytes} bytes, and no file was made"),
        )
        .hint("export fewer rows or columns"));
    }
    call.check()?;
    destination.publish(sink.file)?;
    call.record().rows = Some(sink.written.rows);
    Ok(sink.written)
}

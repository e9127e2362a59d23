//! Streams a CSV file into a table. One thread reads and converts while another loads.

use std::sync::mpsc::sync_channel;

use sqldock_plugin_api::{Capability, Cell, Detail, ErrorKind, Selection, Table, TableKind};
use sqldock_policy::{Approved, Savepoint};

use super::{
    Scope, Totals,
    plan::Plan,
    scoped::Scoped,
    transaction::Transaction,
    write::{self, Discard},
};
use crate::{
    database::Database,
    failure::{Cause, Failure, Result},
    files::{Chunk, CsvFile, Source},
    gate::{Action, Gate},
    render::counted,
};

pub fn run(
    gate: &Gate<'_>,
    database: &Database,
    table: &str,
    schema: Option<&str>,
    source: &Source<'_>,
    scope: Scope,
) -> Result<Totals> {
    let (call, dialect, manifest) = (gate.call, &database.policy.dialect, database.manifest()?);
    // Unlike a read, a write goes only to the table that was named.
    let (readings, named) = (database.policy.readings(table, schema), [table]);
    let table: Table =
        database.read(call, |link| Ok(link.guard().describe(&readings, Detail::Columns)?))?.table;
    let mut file = CsvFile::open(source, &table, manifest.loose_types)?;

    let load = Selection { table: table.name.clone(), columns: file.column_names() };
    let (names, marks): (Vec<_>, Vec<_>) = load
        .columns
        .iter()
        .enumerate()
        .map(|(index, name)| (dialect.quote(name), dialect.placeholder(index + 1)))
        .unzip();
    let sql = format!(
        "INSERT INTO {} ({}) VALUES ({})",
        dialect.quote_table(&table.name),
        names.join(", "),
        marks.join(", ")
    );
    let judged = write::judge(call, database, &sql)?;
    let plan = database.read(call, |link| Plan::new(link, database, &judged))?;
    scope.check(&plan)?;
    let detail = || {
        Ok(format!(
            "File: {} (SHA-256 {}), read with {:?}",
            source.path,
            source.digest()?,
            source.conventions
        ))
    };
    let preview = || {
        Ok(format!(
            "{} would be added",
            counted(CsvFile::open(source, &table, manifest.loose_types)?.count_rows()?, "row")
        ))
    };
    gate.pass(
        database,
        &Action {
            statement: Some(&judged),
            tables: if schema.is_none() { &named } else { &[] },
            commits: true,
            detail: Some(&detail),
            preview: Some(&preview),
            ..Action::default()
        },
    )?;

    let bulk =
        manifest.has(Capability::BulkLoad) && matches!(table.kind, TableKind::Table | TableKind::Partitioned);
    let mut loader = Loader { insert: &plan.approved, load: &load, bulk };
    let mut scoped = Scoped::start(gate, database, scope)?;
    let (per_transaction, size) = (scope.rows(gate.service.batches.size), file.size);
    let result = std::thread::scope(|threads| {
        let (sender, chunks) = sync_channel(2);
        threads.spawn(move || {
            std::iter::from_fn(|| file.next_chunk(per_transaction).transpose())
                .try_for_each(|chunk| sender.send(chunk))
        });
        chunks.into_iter().try_for_each(|chunk| {
            let chunk = chunk?;
            scoped.transaction.reopen()?;
            loader.load(&mut scoped, &chunk)?;
            call.advance(chunk.bytes_read.min(size), Some(size));
            scoped.ran(chunk.lines.len() as u64, chunk.lines.len() as u64)
        })
    });
    scoped.finish(result)
}

struct Loader<'a> {
    insert: &'a Approved<'a>,
    load: &'a Selection,
    bulk: bool,
}

impl Loader<'_> {
    /// Loads a chunk. If that fails, the transaction is doomed, and what remains is to find the row at fault.
    fn load(&mut self, scoped: &mut Scoped<'_>, chunk: &Chunk) -> Result<()> {
        let (cells, width, transaction) = (chunk.cells(), self.load.columns.len(), &mut scoped.transaction);
        let Err(mut failure) = self.attempt(transaction, &cells) else { return Ok(()) };
        let (mut good, mut bad) = (0, chunk.lines.len());
        if transaction.link.policy.dialect.no_savepoints && bad > 1 {
            return Err(failure.note(
                "Failed",
                format!("one of lines {} to {} of the file", chunk.lines[0], chunk.lines[bad - 1]),
            ));
        }
        while bad - good > 1 {
            if !matches!(failure.cause, Cause::Driver(kind, _) if kind != ErrorKind::Connection) {
                return Err(failure);
            }
            let middle = good.midpoint(bad);
            match self.attempt(transaction, &cells[good * width..middle * width]) {
                Ok(()) => good = middle,
                Err(narrower) => (bad, failure) = (middle, narrower),
            }
        }
        Err(failure.note(
            "Failed",
            format!("line {} of the file, which is row {}", chunk.lines[good], scoped.done + good as u64 + 1),
        ))
    }

    /// Inserts all of these rows or none.
    fn attempt(&mut self, transaction: &mut Transaction<'_>, cells: &[Cell<'_>]) -> Result<()> {
        let step =
            |transaction: &mut Transaction<'_>, step| match transaction.link.policy.dialect.no_savepoints {
                true => Ok(()),
                false => transaction.run(&Approved::savepoint(step), &[], &mut Discard).map(drop),
            };
        step(transaction, Savepoint::Set)?;
        let inserted = match self.bulk {
            true => transaction
                .link
                .session
                .load(self.insert, self.load, cells)
                .map_err(|error| Failure::from(transaction.link.screened(error))),
            false => cells
                .chunks(self.load.columns.len())
                .try_for_each(|row| transaction.run(self.insert, row, &mut Discard).map(drop)),
        };
        let Err(failure) = inserted else { return step(transaction, Savepoint::Release) };
        match step(transaction, Savepoint::Undo) {
            Ok(()) if failure.is_kind(ErrorKind::Unsupported) && std::mem::take(&mut self.bulk) => {
                self.attempt(transaction, cells)
            }
            Ok(()) => Err(failure),
            Err(stopped) if matches!(stopped.cause, Cause::Timeout | Cause::Cancelled) => Err(stopped),
            // The engine has ended the transaction itself, so nothing more may run in it.
            Err(_) => Err(Failure { cause: Cause::Host, ..failure }),
        }
    }
}

//! Results that a caller has asked to keep, so that every page of one comes from the same run.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sqldock_plugin_api::{Cell, Sink};

use crate::{
    failure::{Failure, Result},
    state::random_hex,
};

pub const LIFE: Duration = Duration::from_secs(600);
pub const MAX_RESULT_BYTES: usize = 32 << 20;
const MAX_SHELF_BYTES: usize = 128 << 20;
const MAX_RESULTS: usize = 1_000;

/// A result's cells, exactly as the driver gave them.
#[derive(Default)]
pub struct Kept {
    pub columns: Vec<String>,
    pub types: Vec<String>,
    /// A cell that borrows stands here empty, beside its place in `bytes`.
    cells: Vec<(Cell<'static>, Range<u32>)>,
    bytes: Vec<u8>,
    /// Whether the size limit ended it early.
    pub is_partial: bool,
}

/// A cell of the same kind that holds `bytes`, and what this one holds.
fn swapped<'old, 'new>(cell: Cell<'old>, bytes: &'new [u8]) -> (Cell<'new>, &'old [u8]) {
    match cell {
        Cell::Null => (Cell::Null, &[]),
        Cell::Bool(value) => (Cell::Bool(value), &[]),
        Cell::Int(value) => (Cell::Int(value), &[]),
        Cell::Float(value) => (Cell::Float(value), &[]),
        Cell::Number(old) => (Cell::number(bytes), old.into()),
        Cell::Text(old) | Cell::Json(old) => (Cell::text(bytes), old.into()),
        Cell::Bytes(old) => (Cell::bytes(bytes), old.into()),
    }
}

impl Kept {
    pub fn rows(&self) -> usize {
        self.cells.len() / self.columns.len().max(1)
    }

    /// The cells of the rows from `offset` on.
    pub fn rows_from(&self, offset: usize) -> impl Iterator<Item = Vec<Cell<'_>>> {
        let cell = |(kind, at): &(Cell<'static>, Range<u32>)| {
            swapped(*kind, &self.bytes[at.start as usize..at.end as usize]).0
        };
        self.cells
            .chunks(self.columns.len().max(1))
            .skip(offset)
            .map(move |row| row.iter().map(cell).collect())
    }

    fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.cells[..])
    }
}

impl Sink for Kept {
    fn columns(&mut self, names: &[&str]) {
        self.columns = names.iter().map(ToString::to_string).collect();
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> bool {
        let more: usize = cells.iter().map(|cell| swapped(*cell, &[]).1.len()).sum();
        self.is_partial |= self.size() + more > MAX_RESULT_BYTES;
        for cell in cells.iter().filter(|_| !self.is_partial) {
            let ((kind, bytes), start) = (swapped(*cell, &[]), self.bytes.len());
            self.bytes.extend_from_slice(bytes);
            self.cells.push((kind, start as u32..self.bytes.len() as u32));
        }
        !self.is_partial
    }
}

struct Entry {
    id: String,
    owner: String,
    connection: String,
    since: Instant,
    result: Arc<Kept>,
}

/// The results that are kept, oldest first.
#[derive(Default)]
pub struct Shelf(Mutex<Vec<Entry>>);

impl Shelf {
    /// Keeps a result, and gives its id.
    pub fn put(&self, owner: &str, connection: &str, result: Arc<Kept>) -> Result<String> {
        let id = format!("r{}", random_hex(4)?);
        self.drop_expired();
        let mut entries = self.0.lock();
        entries.push(Entry {
            id: id.clone(),
            owner: owner.into(),
            connection: connection.into(),
            since: Instant::now(),
            result,
        });
        // A small result counts for a share of the room, which bounds their number too.
        let weight = |entry: &Entry| entry.result.size().max(MAX_SHELF_BYTES / MAX_RESULTS);
        // Room is made at the cost of whoever holds most, so that one caller cannot push out the others.
        while entries.iter().map(weight).sum::<usize>() > MAX_SHELF_BYTES {
            let held =
                |owner: &str| entries.iter().filter(|entry| entry.owner == owner).map(weight).sum::<usize>();
            let oldest = (0..entries.len()).rev().max_by_key(|at| held(&entries[*at].owner));
            entries.remove(oldest.unwrap_or(0));
        }
        Ok(id)
    }

    /// A result of this owner's, and the name of its connection.
    pub fn get(&self, owner: &str, id: &str) -> Result<(Arc<Kept>, String)> {
        self.drop_expired();
        let entries = self.0.lock();
        let entry = entries.iter().find(|entry| entry.id == id && entry.owner == owner).ok_or_else(|| {
            Failure::arguments(format!("you have no kept result `{id}`"))
                .hint("it may have expired; run the query again with keep")
        })?;
        Ok((entry.result.clone(), entry.connection.clone()))
    }

    pub fn drop_expired(&self) {
        self.0.lock().retain(|entry| entry.since.elapsed() < LIFE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_its_owners_and_outlasts_a_greedy_neighbour() {
        let (shelf, mut large) = (Shelf::default(), Kept::default());
        while large.row(&[Cell::bytes(&vec![0; 1 << 20])]) {}
        assert!(large.is_partial && large.size() <= MAX_RESULT_BYTES);
        let (modest, large) = (shelf.put("a", "db", Arc::default()).unwrap(), Arc::new(large));
        let greedy: Vec<_> = (0..9).map(|_| shelf.put("b", "db", large.clone()).unwrap()).collect();
        let found = [("a", &modest), ("b", &modest), ("b", &greedy[0]), ("b", &greedy[8])];
        assert_eq!(found.map(|(owner, id)| shelf.get(owner, id).is_ok()), [true, false, false, true]);
    }
}

//! A small result held as text, for a driver's own catalog queries.

use crate::{Cell, Connection, Result, Sink, Statement};

/// A [`Sink`] that keeps every row.
#[derive(Debug, Default)]
pub struct Rows {
    /// The column names.
    pub columns: Vec<String>,
    /// The rows.
    pub rows: Vec<Row>,
}

/// One row of [`Rows`]. Each accessor takes a column's index.
#[derive(Debug, Default)]
pub struct Row(pub Vec<Option<String>>);

impl Rows {
    /// Runs a read with text parameters, and keeps its result.
    pub fn read(connection: &mut dyn Connection, sql: &str, params: &[&str]) -> Result<Self> {
        let params: Vec<_> = params.iter().map(Cell::text).collect();
        let mut rows = Self::default();
        connection.run(&Statement { sql, params: &params, ..Statement::default() }, &mut rows)?;
        Ok(rows)
    }

    /// The first row as column names with their values, NULLs left out.
    pub fn into_facts(self) -> Vec<(String, String)> {
        let values = self.rows.into_iter().next().unwrap_or_default().0;
        let pairs = self.columns.into_iter().zip(values);
        pairs.filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

impl IntoIterator for Rows {
    type Item = Row;
    type IntoIter = std::vec::IntoIter<Row>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.into_iter()
    }
}

impl Sink for Rows {
    fn columns(&mut self, names: &[&str]) {
        self.columns = names.iter().map(ToString::to_string).collect();
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> bool {
        let text = |cell: &Cell<'_>| match cell {
            Cell::Null => None,
            Cell::Bool(value) => Some(value.to_string()),
            Cell::Int(value) => Some(value.to_string()),
            Cell::Float(value) => Some(value.to_string()),
            Cell::Number(bytes) | Cell::Text(bytes) | Cell::Bytes(bytes) | Cell::Json(bytes) => {
                Some(String::from_utf8_lossy(bytes).into_owned())
            }
        };
        self.rows.push(Row(cells.iter().map(text).collect()));
        true
    }
}

impl Row {
    /// The text, which is empty for NULL.
    pub fn str(&self, index: usize) -> &str {
        self.0.get(index).and_then(Option::as_deref).unwrap_or_default()
    }

    /// The same, owned.
    pub fn text(&self, index: usize) -> String {
        self.str(index).to_owned()
    }

    /// The text, unless it is NULL or empty.
    pub fn optional(&self, index: usize) -> Option<String> {
        Some(self.text(index)).filter(|text| !text.is_empty())
    }

    /// The value, if it is a whole number that is not negative.
    pub fn count(&self, index: usize) -> Option<u64> {
        self.str(index).parse().ok()
    }

    /// Whether the value is `true` or 1.
    pub fn flag(&self, index: usize) -> bool {
        matches!(self.str(index), "true" | "1")
    }
}

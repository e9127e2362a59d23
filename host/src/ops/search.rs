//! Finds tables and columns: by a `LIKE` pattern, or by words.

use sqldock_plugin_api::{Column, Detail, Table, TableQuery};

use super::{
    catalog::{listed, scope},
    ranking::rank,
};
use crate::{call::Call, database::Database, failure::Result};

/// What a column's place in a table that fits the search adds to its own score.
const TABLE_SHARE: f32 = 0.5;

/// A name to look for: any part of it, or a `LIKE` pattern if it holds `%` or `*`. Case never counts.
struct Like(String, Vec<char>);

impl Like {
    fn new(pattern: &str) -> Self {
        let pattern = pattern.trim().to_lowercase().replace('\\', "\\\\").replace('*', "%");
        let like = if pattern.contains('%') { pattern } else { format!("%{}%", pattern.replace('_', "\\_")) };
        Self(like.clone(), like.chars().collect())
    }

    fn finds(&self, name: &str) -> bool {
        let (name, pattern): (Vec<_>, _) = (name.chars().flat_map(char::to_lowercase).collect(), &self.1);
        let (mut at, mut next, mut last_run) = (0, 0, None);
        while at < name.len() {
            match &pattern[next..] {
                ['%', ..] => (next, last_run) = (next + 1, Some((at, next + 1))),
                ['\\', wanted, ..] if *wanted == name[at] => (at, next) = (at + 1, next + 2),
                [wanted, ..] if *wanted != '\\' && ['_', name[at]].contains(wanted) => {
                    (at, next) = (at + 1, next + 1)
                }
                // The last `%` takes one more character.
                _ => match &mut last_run {
                    Some((start, after)) => {
                        *start += 1;
                        (at, next) = (*start, *after);
                    }
                    None => return false,
                },
            }
        }
        pattern[next..].iter().all(|rest| *rest == '%')
    }
}

pub fn has_wildcard(pattern: &str) -> bool {
    pattern.contains(['%', '*'])
}

/// The tables that fit, best first. If some have all the words in their own name or comment, only those.
pub fn tables(
    call: &Call,
    database: &Database,
    schema: Option<&str>,
    pattern: &str,
    sizes: bool,
) -> Result<Vec<Table>> {
    let like = Like::new(pattern);
    let table_like = has_wildcard(pattern).then(|| like.0.clone());
    let mut query =
        TableQuery { schema: scope(database, schema)?, table_like, sizes, ..TableQuery::default() };
    let mut all = database.read(call, |link| listed(link, &query))?;
    let mut order = Vec::new();
    if !has_wildcard(pattern) {
        order.extend(rank(pattern, &all).iter().filter(|hit| hit.is_whole).map(|hit| hit.table));
    }
    order.extend((0..all.len()).filter(|at| like.finds(&all[*at].name.name)));
    if order.is_empty() && !has_wildcard(pattern) {
        query.detail = Detail::Columns;
        all = database.read(call, |link| listed(link, &query))?;
        order.extend(rank(pattern, &all).iter().map(|hit| hit.table));
    }
    let mut all: Vec<_> = all.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(|at| all[at].take()).collect())
}

/// Columns that a search has found, best first.
pub struct Columns {
    tables: Vec<Table>,
    /// The index of a table, that of its column, and a score.
    found: Vec<(usize, usize, f32)>,
}

impl Columns {
    pub fn iter(&self) -> impl Iterator<Item = (&Table, &Column)> {
        self.found
            .iter()
            .map(|(table, column, _)| (&self.tables[*table], &self.tables[*table].columns[*column]))
    }
}

/// The columns that fit. If some have all the words in their own name or comment, only those.
pub fn columns(call: &Call, database: &Database, schema: Option<&str>, pattern: &str) -> Result<Columns> {
    let like = Like::new(pattern);
    let column_like = has_wildcard(pattern).then(|| like.0.clone());
    let query = TableQuery {
        schema: scope(database, schema)?,
        column_like,
        detail: Detail::Columns,
        ..TableQuery::default()
    };
    let mut tables = database.read(call, |link| listed(link, &query))?;
    for table in
        tables.iter_mut().filter(|table| table.columns.iter().any(|column| !column.fields.is_empty()))
    {
        table.columns = table.columns.iter().flat_map(Column::with_fields).cloned().collect();
    }
    let hits = if has_wildcard(pattern) { Vec::new() } else { rank(pattern, &tables) };
    let scored = |only_whole: bool| {
        hits.iter().flat_map(move |hit| {
            let columns = hit.columns.iter().filter(move |(_, _, is_whole)| *is_whole || !only_whole);
            let share = if only_whole { 0.0 } else { hit.score * TABLE_SHARE };
            columns.map(move |(column, score, _)| (hit.table, *column, score + share))
        })
    };
    let mut found: Vec<_> = scored(true).collect();
    for (at, table) in tables.iter().enumerate() {
        found.extend(
            (0..table.columns.len())
                .filter(|column| like.finds(&table.columns[*column].name))
                .map(|column| (at, column, 0.0)),
        );
    }
    if found.is_empty() {
        found.extend(scored(false));
    }
    // The sorts are stable, so a column that was found both ways keeps its score.
    found.sort_by_key(|(table, column, _)| (*table, *column));
    found.dedup_by_key(|(table, column, _)| (*table, *column));
    found.sort_by(|a, b| b.2.total_cmp(&a.2));
    Ok(Columns { tables, found })
}

#[cfg(test)]
mod tests {
    use super::Like;

    #[test]
    fn a_search_is_a_substring_unless_it_has_a_wildcard() {
        let cases = [
            ("r_i", "User_Id", true),
            ("r_i", "userxid", false),
            ("%r_i_", "userxid", true),
            ("us*", "bus", false),
            ("É", "café", true),
            ("a\\", "a\\b", true),
        ];
        for (pattern, name, found) in cases {
            assert_eq!(Like::new(pattern).finds(name), found, "{pattern} {name}");
        }
    }
}

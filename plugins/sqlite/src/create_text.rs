//! Finds parts of a `CREATE` statement. SQLite keeps checks, generated columns and index
//! expressions in no other form.

use sqldock_plugin_api::Pieces;

fn pieces(sql: &str) -> Vec<&str> {
    Pieces::new(sql, false).collect()
}

fn inside(group: &str) -> Option<&str> {
    group.strip_prefix('(')?.strip_suffix(')')
}

/// The text from a top-level piece to the statement's end.
fn from<'a>(sql: &'a str, piece: &str) -> &'a str {
    &sql[piece.as_ptr().addr() - sql.as_ptr().addr()..]
}

/// The pieces of each column and constraint of a `CREATE TABLE`.
fn table_items(sql: &str) -> Vec<Vec<&str>> {
    let body = pieces(sql).into_iter().find_map(inside).map(pieces).unwrap_or_default();
    body.split(|piece| *piece == ",").map(<[_]>::to_vec).collect()
}

fn groups_after<'a>(item: &[&'a str], word: &str) -> Vec<&'a str> {
    item.windows(2)
        .filter(|pair| pair[0].eq_ignore_ascii_case(word))
        .filter_map(|pair| inside(pair[1]))
        .collect()
}

/// The expression of the generated column at `position`.
pub fn generated(sql: &str, position: usize) -> Option<&str> {
    groups_after(table_items(sql).get(position)?, "AS").first().copied()
}

/// The condition of each check.
pub fn checks(sql: &str) -> Vec<&str> {
    table_items(sql).iter().flat_map(|item| groups_after(item, "CHECK")).collect()
}

/// An index's columns and condition.
pub fn index_body(sql: &str) -> &str {
    pieces(sql).into_iter().find(|piece| piece.starts_with('(')).map_or(sql, |piece| from(sql, piece))
}

/// A view's query.
pub fn view_query(sql: &str) -> Option<&str> {
    pieces(sql).windows(2).find(|pair| pair[0].eq_ignore_ascii_case("AS")).map(|pair| from(sql, pair[1]))
}

/// What fires a trigger, and its text from after its name.
pub fn trigger(sql: &str) -> (Vec<String>, &str) {
    let pieces = pieces(sql);
    let event = (pieces.iter().map(|piece| piece.to_ascii_uppercase()))
        .find(|piece| ["INSERT", "UPDATE", "DELETE"].contains(&piece.as_str()));
    (event.into_iter().collect(), pieces.get(3).map_or(sql, |piece| from(sql, piece)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_comments_do_not_split_items() {
        let sql = "CREATE TABLE \"t(\" (a DEFAULT ',)', -- x, y\n [b,] /* AS (a) */ AS (a || ')'), \
                   c NUMERIC(1, 2) CHECK (c > 0), CHECK (a <> 'it''s'))";
        assert_eq!(generated(sql, 1), Some("a || ')'"));
        assert_eq!(generated(sql, 0), None);
        assert_eq!(checks(sql), ["c > 0", "a <> 'it''s'"]);
    }

    #[test]
    fn finds_a_views_query_past_its_column_list() {
        assert_eq!(view_query("CREATE VIEW \"as\" (a) as\nSELECT 1 AS é"), Some("SELECT 1 AS é"));
    }
}

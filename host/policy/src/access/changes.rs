//! The rows that a write is aimed at, read from its tokens.

use std::ops::ControlFlow;

use sqldock_plugin_api::Name;
use sqlparser::ast::visit_relations;

use crate::sql::{Kind, Tokens, is_keyword, token_of, with_tree};

/// Words between a write's verb and its table.
const MODIFIERS: &[&str] = &[
    "INTO",
    "FROM",
    "ONLY",
    "OR",
    "REPLACE",
    "IGNORE",
    "ABORT",
    "FAIL",
    "ROLLBACK",
    "LOW_PRIORITY",
    "HIGH_PRIORITY",
    "DELAYED",
    "QUICK",
    "(",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// An INSERT that only adds rows.
    Insert,
    /// An INSERT that updates the rows that it collides with.
    Upsert,
    /// An INSERT or UPDATE that deletes the rows that it collides with.
    Replace,
    Update,
    Delete,
    Merge,
}

/// One INSERT, UPDATE, DELETE or MERGE.
#[derive(Clone, Debug)]
pub struct Change {
    pub verb: Verb,
    /// Its target and, if it has several, every table that may be one.
    pub tables: Vec<Name>,
    /// Whether it is an UPDATE or a DELETE, which reaches every row unless it is narrowed.
    sweeps: bool,
    /// Whether a WHERE clause that names something narrows it.
    narrowed: bool,
    /// The token of its own INTO.
    pub(super) into: Option<usize>,
}

impl Change {
    pub(crate) fn at(tokens: &Tokens<'_>, at: usize) -> Self {
        // A table may be named like a modifier, as in `UPDATE fail SET`.
        let first = (at + 1..)
            .find(|at| !tokens.is_any(*at, MODIFIERS) || tokens.is_any(at + 1, &["SET", "WHERE", "VALUES"]))
            .unwrap_or(at);
        let has = |phrases: &[&str]| tokens.level(at).any(|at| tokens.any_phrase(at, phrases).is_some());
        let verb = match tokens.text(at).to_ascii_uppercase().as_str() {
            _ if (at..first).any(|at| tokens.is(at, "REPLACE")) => Verb::Replace,
            "INSERT" if has(&["DO UPDATE", "ON DUPLICATE KEY"]) => Verb::Upsert,
            "INSERT" => Verb::Insert,
            "UPDATE" => Verb::Update,
            "DELETE" => Verb::Delete,
            _ => Verb::Merge,
        };
        let mut starts = vec![first];
        if verb == Verb::Update || (verb == Verb::Delete && tokens.dialect.lexicon.digit_names) {
            let list = tokens
                .level(at)
                .take_while(|at| !tokens.is_any(*at, &["SET", "WHERE", "ORDER", "RETURNING"]));
            starts.extend(list.filter(|at| {
                *at > first && tokens.follows(*at, &[",", "JOIN", "STRAIGHT_JOIN", "FROM", "USING"])
            }));
        }
        let condition = tokens.level(at).find(|at| tokens.is(*at, "WHERE")).map(|start| {
            let clause =
                tokens.level(start).take_while(|at| !tokens.is_any(*at, &["RETURNING", "ORDER", "LIMIT"]));
            start + 1..clause.last().map_or(start, |last| tokens.after(last))
        });
        let names_something = |at| {
            tokens.is_name(at) && !tokens.is_any(at, &["TRUE", "FALSE", "NOT", "AND", "OR", "IS", "NULL"])
        };
        Self {
            verb,
            sweeps: tokens.is_any(at, &["UPDATE", "DELETE"]),
            tables: starts
                .into_iter()
                .filter_map(|at| tokens.chain(at))
                .map(|chain| tokens.table_name(chain))
                .collect(),
            narrowed: condition.is_some_and(|mut condition| condition.any(names_something)),
            into: (at..first).find(|at| tokens.is(*at, "INTO")),
        }
    }

    pub(crate) fn destructive(&self) -> Option<&'static str> {
        match self.verb {
            _ if self.narrowed || !self.sweeps => None,
            Verb::Delete => Some("DELETE with no WHERE"),
            _ => Some("UPDATE with no WHERE"),
        }
    }
}

pub(super) fn emptied_tables(tokens: &Tokens<'_>) -> Vec<Name> {
    let Some(start) = tokens.any_phrase(0, &["DROP TABLE", "ALTER TABLE", "TRUNCATE TABLE", "TRUNCATE"])
    else {
        return Vec::new();
    };
    let first = (start..).find(|at| !tokens.is_any(*at, &["IF", "EXISTS", "ONLY"])).unwrap_or(start);
    let tables =
        std::iter::successors(tokens.chain(first), |table| tokens.chain(tokens.phrase(table.end(), ",")?));
    tables.map(|table| tokens.table_name(table)).collect()
}

pub(super) fn count_of_matches(tokens: &Tokens<'_>) -> Option<(String, usize)> {
    let table = tokens.any_phrase(0, &["UPDATE", "DELETE FROM", "DELETE"])?;
    let find =
        |words: &[&str]| tokens.level(table).find(|at| tokens.is_any(*at, words)).unwrap_or(tokens.len());
    let (table_end, rest) = (
        find(&["SET", "WHERE", "ORDER", "LIMIT", "RETURNING"]),
        find(&["WHERE", "ORDER", "LIMIT", "RETURNING"]),
    );
    let (table, clauses) = (tokens.source(table..table_end), tokens.source(rest..find(&["RETURNING"])));
    let skipped = (0..rest).filter(|at| tokens.kind(*at) == Kind::Param).count();
    (!tokens.dialect.lexicon.dollar_placeholders)
        .then(|| (format!("SELECT count(*) FROM (SELECT 1 FROM {table} {clauses}) matched"), skipped))
}

pub(super) fn table_names(tokens: &Tokens<'_>) -> Vec<String> {
    let from_tree = with_tree(tokens, 0, |tree| {
        let mut starts = Vec::new();
        let _ = visit_relations(tree, |relation| {
            starts.extend(relation.0.first().and_then(|part| token_of(part.as_ident()?)));
            ControlFlow::<()>::Continue(())
        });
        starts
    });
    let starts = from_tree.ok().filter(|starts| !starts.is_empty()).unwrap_or_else(|| {
        let leads =
            ["FROM", "JOIN", "INTO", "UPDATE", "TABLE", "VIEW", "EXISTS", "TRUNCATE", "DESCRIBE", "ON"];
        let plain =
            |at| tokens.kind(at) == Kind::Quoted || !is_keyword(tokens, at) || !tokens.is_name(at + 1);
        (0..tokens.len()).filter(|at| tokens.follows(*at, &leads) && plain(*at)).collect()
    });
    let mut names: Vec<_> = starts
        .into_iter()
        .filter_map(|at| tokens.chain(at))
        .map(|chain| tokens.table_name(chain).to_string())
        .collect();
    names.sort();
    names.dedup();
    names
}

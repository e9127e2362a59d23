//! Forms that are recognised from tokens alone.

use std::ops::Range;

use super::{Kind, Tokens};

const SET_OPERATORS: &[&str] = &["UNION", "INTERSECT", "EXCEPT"];
/// What ends a FROM clause in every dialect.
const AFTER_FROM: &[&str] = &[
    "WHERE",
    "GROUP BY",
    "ORDER BY",
    "HAVING",
    "LIMIT",
    "UNION",
    "INTERSECT",
    "EXCEPT",
    "RETURNING",
    "SET",
    "FOR UPDATE",
    "FOR SHARE",
    "FOR NO KEY",
    "FOR KEY",
    "ON CONFLICT",
    "ON DUPLICATE KEY",
];

impl Tokens<'_> {
    /// Whether a group whose first token is at `at` holds one query, and not a list or a join of them.
    pub fn holds_query(&self, at: usize) -> bool {
        if !self.is(at, "(") {
            return self.starts_query(at);
        }
        let next = self.after(at);
        (self.is_any(next, SET_OPERATORS) || self.is_any(next, &[")", "ORDER", "LIMIT", "OFFSET", "FETCH"]))
            && self.holds_query(at + 1)
    }

    /// For an index hint at `at`, the tokens from its first index name to its end.
    pub fn index_hint(&self, at: usize) -> Option<Range<usize>> {
        if let Some(name) = self
            .phrase(at, "INDEXED BY")
            .filter(|name| self.is_name(*name) || self.kind(*name) == Kind::String)
        {
            return Some(name..name + 1);
        }
        if !self.is_any(at, &["USE", "FORCE", "IGNORE"]) || !self.is_any(at + 1, &["INDEX", "KEY"]) {
            return None;
        }
        let open = self.any_phrase(at + 2, &["FOR JOIN", "FOR ORDER BY", "FOR GROUP BY"]).unwrap_or(at + 2);
        self.after_names_in_parentheses(open).map(|end| open + 1..end)
    }

    /// The index after `ARRAY<..>`, `STRUCT<..>` or `RANGE<..>` at `at`.
    pub fn after_type_arguments(&self, at: usize) -> Option<usize> {
        if !self.dialect.field_joins
            || self.follows(at, &["."])
            || self.kind(at) == Kind::Quoted
            || !self.is(at + 1, "<")
            || !["array", "struct", "range"].contains(&self.loose(at).as_str())
        {
            return None;
        }
        let mut depth = 0_usize;
        let last = self.level(at + 1).find(|at| {
            let signs = if self.kind(*at) == Kind::Operator { self.text(*at) } else { "" };
            depth = (depth + signs.matches('<').count()).saturating_sub(signs.matches('>').count());
            depth == 0
        })?;
        (!(at..last).any(|at| self.is_any(at, &["SELECT", "FROM", "."]))).then_some(last + 1)
    }

    /// The index after `(a, b)` or `()` at `open`.
    pub fn after_names_in_parentheses(&self, open: usize) -> Option<usize> {
        let close = self.phrase(open, "(").map(|first| self.after_names(first).unwrap_or(first))?;
        self.phrase(close, ")")
    }

    /// The index after names with commas between them.
    fn after_names(&self, mut at: usize) -> Option<usize> {
        while self.is_name(at) && self.is(at + 1, ",") {
            at += 2;
        }
        self.is_name(at).then_some(at + 1)
    }

    /// The index after the `SEARCH` and `CYCLE` clauses at `at`, if that is the end of a `WITH` query.
    pub fn after_search_and_cycle(&self, at: usize) -> Option<usize> {
        if !self.follows(at, &[")"])
            || !self.follows(self.opener(at - 1), &["AS", "MATERIALIZED"])
            || !self.starts_query(self.opener(at - 1))
        {
            return None;
        }
        let set = |names: usize| self.phrase(self.after_names(names)?, "SET").map(|column| column + 1);
        let searched =
            self.any_phrase(at, &["SEARCH DEPTH FIRST BY", "SEARCH BREADTH FIRST BY"]).and_then(set);
        let constant = |at: usize| at + 1 + usize::from(self.kind(at + 1) == Kind::String);
        let cycled = self.phrase(searched.unwrap_or(at), "CYCLE").and_then(set).and_then(|at| {
            let marks =
                self.phrase(at, "TO").and_then(|mark| self.phrase(constant(mark), "DEFAULT")).map(constant);
            self.phrase(marks.unwrap_or(at), "USING").map(|column| column + 1)
        });
        cycled.or(searched)
    }

    /// The first token of each table that a FROM clause names. This reading shares nothing with the
    /// parser's, so each checks the other.
    pub fn tables_after_from(&self) -> Vec<usize> {
        let mut found = Vec::new();
        for verb in (0..self.len()).filter(|at| self.is_any(*at, &["SELECT", "UPDATE", "DELETE"])) {
            let mut clause = self.level(verb + 1).take_while(|at| !self.is(*at, "SELECT"));
            if let Some(from) = clause.find(|at| self.is(*at, "FROM") && !self.follows(*at, &["DISTINCT"])) {
                self.collect_tables(from + 1, &mut found);
            }
        }
        found
    }

    fn collect_tables(&self, start: usize, found: &mut Vec<usize>) {
        let ends = |at: usize| {
            !self.follows(at, &["FOR"])
                && (self.any_phrase(at, AFTER_FROM).is_some()
                    || (self.is(at, "WINDOW") && self.is(at + 2, "AS")))
        };
        let leads = |at: usize| {
            self.follows(at, &[",", "STRAIGHT_JOIN", "OJ"])
                || (self.follows(at, &["JOIN"]) && !self.follows(at - 1, &["FOR"]))
        };
        for at in self.level(start).take_while(|at| !ends(*at)).filter(|at| *at == start || leads(*at)) {
            let at =
                at + usize::from(self.is(at, "LATERAL") || (self.dialect.only_tables && self.is(at, "ONLY")));
            match self.chain(at) {
                Some(name) if self.is_any(name.end(), &["(", "FROM"]) || self.is(at, "OJ") => {}
                Some(_) => found.push(at),
                None if self.is_any(at, &["(", "{"]) && !self.holds_query(at + 1) => {
                    self.collect_tables(at + 1, found)
                }
                None => {}
            }
        }
    }
}

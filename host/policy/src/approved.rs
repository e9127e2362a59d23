//! The statement that a connection takes. Nothing outside this crate can make one.

use std::{borrow::Cow, ops::Range};

use sqldock_plugin_api::{Dialect, Name};

use crate::{Access, Form, Judged, RowFilter, guard::Unspoken};

/// A replacement for a run of tokens. An empty run inserts before its place.
#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub tokens: Range<usize>,
    pub text: String,
}

/// A statement that has passed its access level and its data rules.
#[derive(Debug)]
pub struct Approved<'s> {
    sql: Cow<'s, str>,
    pub(crate) original: &'s str,
    pub(crate) needs: Access,
    /// Each run of the caller's text that was replaced, and where its replacement is.
    shifts: Vec<(Range<usize>, Range<usize>)>,
    row_filter: Option<RowFilter>,
    /// Where the read that it runs starts, if that could cost any amount.
    runs_from: Option<usize>,
    unspoken: Unspoken,
}

/// The host's own mark inside a transaction.
#[derive(Clone, Copy)]
pub enum Savepoint {
    Set,
    Undo,
    Release,
}

impl<'s> Approved<'s> {
    /// `edits` must be in order, and apart.
    pub(crate) fn new(judged: &Judged<'s>, edits: &[Edit]) -> Self {
        let tokens = &judged.tokens;
        let whole = tokens.span(0..tokens.len());
        let mut shifts = vec![(0..whole.start, 0..0)];
        let mut sql = Cow::Borrowed(judged.sql());
        if !edits.is_empty() {
            let (mut text, mut copied) = (String::new(), whole.start);
            let joins = |c: char| c.is_alphanumeric() || "_$\"'`&".contains(c) || !c.is_ascii();
            for edit in edits {
                let old = tokens.span(edit.tokens.clone());
                text += tokens.sql.get(copied..old.start).unwrap_or_default();
                let start = text.len();
                text.extend(text.ends_with(joins).then_some(' '));
                text += &edit.text;
                text.extend(
                    (text.ends_with(joins) && tokens.sql[old.end..].starts_with(joins)).then_some(' '),
                );
                copied = old.end;
                shifts.push((old, start..text.len()));
            }
            sql = (text + tokens.sql.get(copied..whole.end).unwrap_or_default()).into();
        }
        let measures = |start| (0..start).any(|at| tokens.loose(at).starts_with("analy"));
        let runs_from = match judged.form {
            _ if judged.is_bounded || judged.needs > Access::ReadOnly => None,
            Form::Data => Some(0),
            Form::Plan(start) if measures(start) => {
                Some(tokens.span(start..tokens.len()).start - whole.start)
            }
            _ => None,
        };
        Self {
            sql,
            original: tokens.sql,
            needs: judged.needs,
            shifts,
            row_filter: None,
            runs_from,
            unspoken: Unspoken::default(),
        }
    }

    pub(crate) fn filtered(self, row_filter: Option<RowFilter>) -> Self {
        Self { row_filter, ..self }
    }

    pub(crate) fn keeping(self, unspoken: Unspoken) -> Self {
        Self { unspoken, ..self }
    }

    fn own(sql: String) -> Self {
        Self {
            sql: sql.into(),
            original: "",
            needs: Access::ReadWrite,
            shifts: Vec::new(),
            row_filter: None,
            runs_from: None,
            unspoken: Unspoken::default(),
        }
    }

    pub fn savepoint(step: Savepoint) -> Self {
        let verb = ["SAVEPOINT", "ROLLBACK TO SAVEPOINT", "RELEASE SAVEPOINT"][step as usize];
        Self::own(format!("{verb} sqldock"))
    }

    /// A query for one number, which rises with each row that the session deletes from `tables` and,
    /// where the dialect has a counter, updates in them.
    pub fn tally(dialect: &Dialect, tables: &[(Name, Option<String>)]) -> Self {
        let term = |(table, nulled): &(Name, Option<String>)| match &dialect.changed_rows {
            Some(counter) => counter.replace("{}", &dialect.literal(&dialect.quote_table(table))),
            None => {
                let counted = nulled.as_ref().map_or("*".into(), |column| dialect.quote(column));
                format!("-(SELECT count({counted}) FROM {})", dialect.quote_table(table))
            }
        };
        let mut terms: Vec<_> = tables.iter().map(term).collect();
        // A counter may be one for the whole session.
        terms.dedup();
        Self::own(format!("SELECT {}", terms.join(" + ")))
    }

    /// The plan of what it runs, for the host's eyes only: it can print guarded values.
    pub fn plan(&self, dialect: &Dialect) -> Option<Approved<'static>> {
        Some(Approved::own(format!("{} {}", dialect.explain, self.sql.get(self.runs_from?..)?)))
    }

    /// The text to run.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// Which rows of its result may be shown, if not all.
    pub fn row_filter(&self) -> Option<&RowFilter> {
        self.row_filter.as_ref()
    }

    /// Whether it may write to a partition that a guarded column chooses, and whose name must not be told.
    pub fn meets_guarded_partitions(&self) -> bool {
        self.unspoken.partitions.is_some()
    }

    /// Whether an error that comes while it runs could quote a guarded value, though it is a read.
    pub fn errors_can_tell(&self) -> bool {
        self.unspoken.policies.is_some()
    }

    /// Whether the text to run differs from the caller's.
    pub fn is_rewritten(&self) -> bool {
        self.shifts.len() > 1
    }

    /// The caller's text, and the place in it of a byte of the text that ran.
    pub fn locate(&self, at: usize) -> (&'s str, usize) {
        let place = match self.shifts.iter().rfind(|(_, new)| new.start <= at) {
            Some((old, new)) if at < new.end => old.start,
            Some((old, new)) => old.end + (at - new.end),
            None => 0,
        };
        (self.original, self.original.floor_char_boundary(place))
    }

    /// A result column's name as the caller would expect it. Some engines name a column after its
    /// text, which would show what was spliced into a subquery.
    pub fn header<'a>(&'a self, name: &'a str) -> &'a str {
        let found = (self.is_rewritten() && name.contains([' ', '('])).then(|| self.sql.find(name)).flatten();
        found
            .and_then(|start| self.original.get(self.locate(start).1..self.locate(start + name.len()).1))
            .filter(|text| !text.is_empty())
            .unwrap_or(name)
    }
}

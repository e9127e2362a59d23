//! What the engine does with guarded data on its own while it runs a statement, and could let slip.

use std::{collections::BTreeSet, mem::take};

use sqldock_plugin_api::{Column, Name, Routine, Table};

use super::{Guard, Result};
use crate::{Denial, Rule, access::calls, names::loose, sql::Tokens};

const MAX_SECURED_TABLES: usize = 200;

/// What is known of the tables that a statement or a view leads to.
#[derive(Clone, Debug, Default)]
pub(super) struct Beneath {
    /// The rule on a column that divides one of them into partitions.
    pub divided: Option<Rule>,
    /// Those that have row policies.
    pub secured: BTreeSet<Name>,
}

impl Beneath {
    pub fn add(&mut self, other: &Self) {
        self.divided = self.divided.or(other.divided);
        self.secured.extend(other.secured.iter().cloned());
    }
}

/// What a statement's plan and errors must not show. Each is the rule on the guarded data, if there is any.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unspoken {
    pub partitions: Option<Rule>,
    pub policies: Option<Rule>,
}

impl Guard<'_> {
    /// Judges something by itself, and also gives what lies beneath that alone.
    pub(super) fn apart<T>(&mut self, judge: impl FnOnce(&mut Self) -> T) -> (T, Beneath) {
        let outer = (take(&mut self.beneath), take(&mut self.bodies), take(&mut self.any_schema));
        let (judged, own) = (judge(self), take(&mut self.beneath));
        (self.beneath, self.bodies, self.any_schema) = outer;
        (judged, own)
    }

    /// Judges SQL that the engine runs of its own accord. Its functions may live in any schema, as `auth.uid()` does.
    fn check_own_sql(&mut self, sql: &str, path: &[String]) -> Result<()> {
        self.any_schema = true;
        let judged = self.check_body(sql, path);
        self.any_schema = false;
        judged
    }

    /// Sums up the current statement.
    pub(super) fn unspoken(&mut self) -> Result<Unspoken> {
        let (mut seen, mut policies) = (BTreeSet::new(), None);
        // Policies lead to further tables, and often back to their own.
        while policies.is_none()
            && let Some(name) = self.beneath.secured.difference(&seen).next().cloned()
        {
            policies = match self.check_policies(&name) {
                Ok(()) => (seen.len() > MAX_SECURED_TABLES).then_some(Rule::DataRules),
                Err(Denial::Refused(refusal)) => Some(refusal.rule),
                Err(failure) => return Err(failure),
            };
            seen.insert(name);
        }
        Ok(Unspoken { partitions: self.beneath.divided, policies })
    }

    /// The table stays open even if this fails, as policies often go by a hidden column.
    fn check_policies(&mut self, name: &Name) -> Result<()> {
        let table = self.lookup(name)?.ok_or_else(|| self.unknown(name))?;
        let verdict = self.open(&table)?;
        for sql in &table.row_policies {
            let tokens = Tokens::new(sql, &self.policy.dialect)?;
            let has_whole_row = (0..tokens.len()).any(|at| tokens.phrase(at, ". *").is_some());
            if verdict.is_named_in(sql, self) || (verdict.needs_splice() && has_whole_row) {
                return Err(super::strict::refusal(&verdict, "").into());
            }
            self.check_own_sql(sql, &[])?;
        }
        Ok(())
    }

    /// Refuses a write for which a stored function would fill a column from guarded data. With `given`, every
    /// column but those of these loose names may take its default.
    pub(super) fn check_fillers(&mut self, table: &Table, given: Option<&[String]>) -> Result<()> {
        let takes_default =
            |column: &Column| given.is_some_and(|given| !given.contains(&loose(&column.name)));
        let mut names: Vec<String> = Vec::new();
        for column in &table.columns {
            let sql = column.generated.as_ref().or(column.default.as_ref().filter(|_| takes_default(column)));
            if let Some(tokens) = sql.and_then(|sql| Tokens::new(sql, &self.policy.dialect).ok()) {
                names.extend(calls(&tokens).map(|at| tokens.name(at).into()));
            }
        }
        self.learn_routines(names.clone())?;
        for routines in names.iter().filter_map(|name| self.memory.routines.get(name)) {
            routines.iter().try_for_each(|routine| self.check_filler(table, routine))?;
        }
        Ok(())
    }

    fn check_filler(&mut self, table: &Table, routine: &Routine) -> Result<()> {
        let is_vouched_for = routine.pure || self.policy.rules.trusts(&routine.name);
        let Some(body) = routine.body.as_ref().filter(|_| !is_vouched_for) else { return Ok(()) };
        match self.check_own_sql(body, &routine.search_path) {
            Err(Denial::Refused(inner)) => {
                let message = format!(
                    "the function `{}` fills a column of `{}`, and reads guarded data or cannot be judged",
                    routine.name.name, table.name.name
                );
                Err(inner.rule.refuse(message, "the operator can list it under `trusted`").into())
            }
            judged => judged,
        }
    }
}

/// The loose names of the columns that a statement's only INSERT lists.
pub(super) fn listed_columns(tokens: &Tokens<'_>) -> Vec<String> {
    let inserts: Vec<_> = (0..tokens.len()).filter(|at| tokens.is(*at, "INSERT")).collect();
    let [insert] = inserts[..] else { return Vec::new() };
    let open = tokens.phrase(insert, "INSERT INTO").and_then(|at| tokens.chain(at)).map(|table| table.end());
    let list = open.filter(|open| tokens.is(*open, "(") && !tokens.starts_query(*open));
    let inside = list.into_iter().flat_map(|open| tokens.level(open + 1));
    inside
        .filter(|at| tokens.follows(*at, &["(", ","]) && tokens.is_any(at + 1, &[",", ")"]))
        .map(|at| tokens.loose(at))
        .collect()
}

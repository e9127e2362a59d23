//! The tables that a write changes: its targets, and those that foreign keys, views, triggers and
//! routines carry it into.

use std::collections::HashSet;

use sqldock_plugin_api::{Constraint, Detail, Name, Table, TableKind};

use super::{Guard, Result, beneath::listed_columns};
use crate::{
    Access, Change, Denial, Judged, Rule, Verb,
    names::loose,
    sql::{Kind, Tokens},
};

/// What a statement can do besides what its text says.
#[derive(Default)]
pub struct Reach {
    pub tables: Vec<Reached>,
    /// What makes a routine that it calls destructive, if anything does.
    pub destructive: Option<&'static str>,
    /// Whether a routine or trigger does something that no rollback undoes.
    pub irreversible: bool,
}

/// A table that a write can change.
pub struct Reached {
    pub table: Table,
    pub route: Route,
    pub effect: Effect,
}

/// The last step on the way to a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Route {
    Named,
    View,
    ForeignKey,
    Trigger,
    Routine,
}

/// What happens to a table's rows.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Effect {
    Insert,
    Delete,
    /// The columns with these loose names change.
    Update(Vec<String>),
    /// These columns become NULL.
    SetNull(Vec<String>),
}

impl Effect {
    pub(super) fn event(&self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Delete => "DELETE",
            Self::Update(_) | Self::SetNull(_) => "UPDATE",
        }
    }

    /// Whether rows may go to another partition, which is a DELETE and an INSERT to the triggers.
    pub(super) fn moves_rows_of(&self, table: &Table) -> bool {
        let others = table.ancestors.iter().chain(&table.descendants).filter(|relative| relative.partition);
        let own = table.partition_columns.iter().filter(|_| table.kind == TableKind::Partitioned);
        others.flat_map(|relative| &relative.partition_columns).chain(own).any(|column| self.assigns(column))
    }

    /// Whether it takes away what this key points at.
    pub(super) fn disturbs(&self, key: &Constraint) -> bool {
        *self == Self::Delete || key.referenced_columns.iter().any(|column| self.assigns(column))
    }

    fn assigns(&self, column: &str) -> bool {
        matches!(self, Self::Update(columns) | Self::SetNull(columns)
            if columns.iter().any(|assigned| assigned == "*" || loose(assigned) == loose(column)))
    }
}

/// A search for what a write reaches.
#[derive(Default)]
pub(super) struct Search {
    pub found: Reach,
    pub pending: Vec<(Name, Effect, Route)>,
    /// The bodies that have been read, each with its schema.
    pub bodies: HashSet<(String, String)>,
}

impl Search {
    pub fn add(&mut self, tokens: &Tokens<'_>, change: &Change, name: &Name, route: Route) {
        let update = || Effect::Update(assigned_columns(tokens));
        let effects = match change.verb {
            Verb::Insert => vec![Effect::Insert],
            Verb::Upsert => vec![Effect::Insert, update()],
            Verb::Update => vec![update()],
            Verb::Delete => vec![Effect::Delete],
            Verb::Replace | Verb::Merge => vec![Effect::Insert, update(), Effect::Delete],
        };
        self.pending.extend(effects.into_iter().map(|effect| (name.clone(), effect, route)));
    }
}

impl Guard<'_> {
    /// Everything that the statement can change. It is refused if that would get round a data rule.
    pub fn reach(&mut self, judged: &Judged<'_>) -> Result<Reach> {
        let mut search = Search::default();
        for change in &judged.changes {
            for name in &change.tables {
                let name = match self.policy.rules.is_empty() {
                    true => name.clone(),
                    false => self.resolve(name)?.map_or_else(|| name.clone(), |table| table.name.clone()),
                };
                search.add(&judged.tokens, change, &name, Route::Named);
            }
        }
        // A definition names routines without running them.
        if judged.needs < Access::Admin || ["CALL", "SELECT"].contains(&judged.command) {
            self.follow_calls(&judged.tokens, "", Route::Routine, &mut search)?;
        }
        let mut seen = HashSet::new();
        while let Some(step) = search.pending.pop() {
            if !seen.insert(step.clone()) {
                continue;
            }
            let (name, effect, route) = step;
            let Some(table) = self.fetch(&name, Detail::Full)? else { continue };
            follow_keys(&table, &effect, &mut search);
            let parts = table
                .descendants
                .iter()
                .filter(|part| part.reacts && (part.partition || effect != Effect::Insert));
            search.pending.extend(parts.map(|part| (part.name.clone(), effect.clone(), route)));
            let fired = self.follow_triggers(&table, &effect, &mut search)?;
            if table.kind == TableKind::View && !fired {
                self.follow_view(&table, &effect, &mut search);
            }
            search.found.tables.push(Reached { table, route, effect });
        }
        if !self.policy.rules.is_empty() {
            self.check_cascades(&search.found.tables)?;
            let names_default = (0..judged.tokens.len()).any(|at| judged.tokens.is(at, "DEFAULT"));
            let listed = listed_columns(&judged.tokens);
            for Reached { table, effect, route } in &search.found.tables {
                match effect {
                    Effect::Delete => {}
                    Effect::Insert if *route == Route::Named && !names_default => {
                        self.check_fillers(table, Some(&listed))?
                    }
                    _ => self
                        .check_fillers(table, (names_default || *effect == Effect::Insert).then_some(&[]))?,
                }
            }
        }
        if self.policy.rules.has_column_rules() {
            search.found.tables.iter().try_for_each(|reached| self.check_referrers(reached))?;
        }
        Ok(search.found)
    }

    fn follow_view(&self, view: &Table, effect: &Effect, search: &mut Search) {
        let definition = view.definition.as_deref().unwrap_or_default();
        let Ok(tokens) = Tokens::new(definition, &self.policy.dialect) else { return };
        let starts_relation = |at: usize| {
            let before = (0..at).rfind(|at| !tokens.is(*at, "("));
            before.is_some_and(|before| tokens.is_any(before, &["FROM", "JOIN", "ONLY"]))
        };
        let bases = tokens.chains().filter(|chain| starts_relation(chain.first));
        search.pending.extend(bases.map(|base| (tokens.table_name(base), effect.clone(), Route::View)));
    }

    fn check_cascades(&mut self, reached: &[Reached]) -> Result<()> {
        let by_key = |reached: &Reached| reached.route == Route::ForeignKey;
        let is_target = |name: &Name| reached.iter().any(|other| !by_key(other) && other.table.name == *name);
        for child in reached.iter().filter(|child| by_key(child) && !is_target(&child.table.name)) {
            let rule = match self.judge_relation(&child.table.clone().into()) {
                Ok(verdict) if !verdict.needs_splice() => continue,
                Ok(_) => Rule::HiddenColumns,
                Err(Denial::Refused(refusal)) => refusal.rule,
                Err(failure) => return Err(failure),
            };
            let message = "a foreign key would carry this change into a guarded table";
            return Err(rule
                .refuse(message, "this change needs a connection without these data rules")
                .into());
        }
        Ok(())
    }
}

fn follow_keys(table: &Table, effect: &Effect, search: &mut Search) {
    for key in table.referenced_by.iter().filter(|key| effect.disturbs(key)) {
        let action = if *effect == Effect::Delete { &key.on_delete } else { &key.on_update }.as_deref();
        let next = match (action, effect) {
            (None, _) => continue,
            (Some("CASCADE"), Effect::Delete) => Effect::Delete,
            (Some("SET NULL"), _) => Effect::SetNull(key.columns.clone()),
            _ => Effect::Update(key.columns.iter().map(|column| loose(column)).collect()),
        };
        search.pending.extend(key.other.clone().map(|child| (child, next, Route::ForeignKey)));
    }
}

/// The loose names on the left of each assignment, and perhaps a few more.
fn assigned_columns(tokens: &Tokens<'_>) -> Vec<String> {
    let assigns = |at: usize| tokens.kind(at) == Kind::Operator && tokens.text(at).starts_with('=');
    let mut names = Vec::new();
    for at in (0..tokens.len()).filter(|at| tokens.follows(*at, &["SET", ",", "UPDATE"])) {
        let end = tokens.chain(at).map_or_else(|| tokens.after(at), |chain| chain.end());
        if assigns(end) {
            names.extend((at..end).map(|at| tokens.loose(at)));
        }
    }
    // The row id is another name for the key.
    if names.iter().any(|name| tokens.dialect.row_id_names.contains(name)) {
        names.push("*".into());
    }
    names
}

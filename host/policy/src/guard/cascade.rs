//! The tables that a write changes: its targets, and those that foreign keys carry it into.

use std::collections::HashSet;

use sqldock_plugin_api::{Detail, Name, Table};

use super::{Guard, Result};
use crate::{
    Denial, Judged, Rule, Verb,
    names::loose,
    sql::{Kind, Tokens},
};

/// A table that a write can change.
pub struct Reached {
    pub table: Table,
    /// Whether a foreign key leads there. If not, the statement names it.
    pub by_cascade: bool,
    /// Whether it can lose rows.
    pub deletes: bool,
}

/// What happens to a table's rows.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Effect {
    Delete,
    /// These columns change.
    Update(Vec<String>),
}

impl Guard<'_> {
    /// Every table that the statement's own changes can reach. Triggers are not followed.
    pub fn reach(&mut self, judged: &Judged<'_>) -> Result<Vec<Reached>> {
        let update = Effect::Update(assigned_columns(&judged.tokens));
        let mut pending = Vec::new();
        for change in &judged.changes {
            let effects = match change.verb {
                Verb::Insert => vec![Effect::Update(Vec::new())],
                Verb::Upsert | Verb::Update => vec![update.clone()],
                Verb::Delete => vec![Effect::Delete],
                Verb::Replace | Verb::Merge => vec![update.clone(), Effect::Delete],
            };
            for name in &change.tables {
                let name = match self.policy.rules.is_empty() {
                    true => name.clone(),
                    false => self.resolve(name)?.map_or_else(|| name.clone(), |table| table.name.clone()),
                };
                pending.extend(effects.iter().map(|effect| (name.clone(), effect.clone(), false)));
            }
        }
        let (mut seen, mut reached) = (HashSet::<(Name, Effect, bool)>::new(), Vec::new());
        while let Some(step) = pending.pop() {
            if !seen.insert(step.clone()) {
                continue;
            }
            let (name, effect, by_cascade) = step;
            let Some(table) = self.fetch(&name, Detail::Full)? else { continue };
            for key in &table.referenced_by {
                let action = match &effect {
                    Effect::Delete => key.on_delete.as_deref(),
                    Effect::Update(columns) => key.on_update.as_deref().filter(|_| {
                        key.referenced_columns.iter().any(|column| {
                            columns.iter().any(|assigned| assigned == "*" || *assigned == loose(column))
                        })
                    }),
                };
                let next = match (action, &effect) {
                    (None, _) => continue,
                    (Some("CASCADE"), Effect::Delete) => Effect::Delete,
                    _ => Effect::Update(key.columns.iter().map(|column| loose(column)).collect()),
                };
                pending.extend(key.other.clone().map(|child| (child, next, true)));
            }
            reached.push(Reached { table, by_cascade, deletes: effect == Effect::Delete });
        }
        Ok(reached)
    }

    pub(super) fn check_cascades(&mut self, judged: &Judged<'_>) -> Result<()> {
        let reached = self.reach(judged)?;
        let is_target =
            |name: &Name| reached.iter().any(|other| !other.by_cascade && other.table.name == *name);
        for child in reached.iter().filter(|child| child.by_cascade && !is_target(&child.table.name)) {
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

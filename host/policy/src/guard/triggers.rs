//! Reads the triggers and routines that a write runs, for what they change and what they could expose.

use sqldock_plugin_api::{Name, Table, TableKind, Trigger};

use super::{
    Guard, Result,
    cascade::{Effect, Route, Search},
    columns::guarded_names,
    partitions::place_name,
};
use crate::{Change, Denial, Rule, access::calls, names::loose, sql::Tokens};

impl Guard<'_> {
    /// Follows the triggers that an effect fires, and says whether there are any.
    pub(super) fn follow_triggers(
        &mut self,
        table: &Table,
        effect: &Effect,
        search: &mut Search,
    ) -> Result<bool> {
        let moves = effect.moves_rows_of(table);
        let fires = |trigger: &&Trigger| moves || trigger.events.iter().any(|event| event == effect.event());
        let fired: Vec<_> = table.triggers.iter().filter(fires).collect();
        for trigger in &fired {
            // Two tables may share a routine, and each has its own guarded columns.
            search.bodies.clear();
            self.follow_body(&trigger.definition, &table.name.schema, Route::Trigger, search)?;
            let rules = &self.policy.rules;
            if rules.is_empty() || rules.trusts(&Name::new(&table.name.schema, &trigger.name)) {
                continue;
            }
            match self.check_trigger(table, trigger, search) {
                Err(Denial::Refused(inner)) => {
                    let message = format!(
                        "this change fires the trigger `{}`, which touches guarded data or cannot be judged",
                        trigger.name
                    );
                    return Err(inner
                        .rule
                        .refuse(message, "the operator can list it under `trusted`")
                        .into());
                }
                other => other?,
            }
        }
        Ok(!fired.is_empty() && table.kind == TableKind::View)
    }

    fn check_trigger(&mut self, table: &Table, trigger: &Trigger, search: &Search) -> Result<()> {
        let verdict = self.judge_for_reading(&table.clone().into())?;
        let mut guarded = guarded_names(table, &verdict.treatments);
        if verdict.guarded().any(|(column, _)| column.primary_key) {
            guarded.extend(self.policy.dialect.row_id_names.iter().cloned());
        }
        // One part's trigger may stand for its siblings', and the whole has the rules of them all.
        for whole in table.ancestors.iter().filter(|_| self.policy.dialect.only_tables) {
            if let Some(whole) = self.lookup(&whole.name)? {
                guarded.extend(guarded_names(&whole, &self.treatments(&whole)?));
            }
        }
        for (_, body) in &search.bodies {
            let tokens = Tokens::new(body, &self.policy.dialect)?;
            let whole_row = |at| {
                tokens.is_any(at, &["NEW", "OLD"])
                    && !tokens.follows(at, &["RETURN"])
                    && (!tokens.is(at + 1, ".") || tokens.is(at + 2, "*"))
            };
            // A stock function is told its columns in strings.
            let call = (0..tokens.len())
                .find(|at| tokens.any_phrase(*at, &["EXECUTE FUNCTION", "EXECUTE PROCEDURE"]).is_some());
            let argument = |at| {
                tokens.string(at).filter(|_| call.is_some_and(|call| call < at)).map(|text| loose(&text))
            };
            let name = |at| if tokens.is_name(at) { Some(tokens.loose(at)) } else { argument(at) };
            let is_exposing = |at| whole_row(at) || name(at).is_some_and(|name| guarded.contains(&name));
            if (!guarded.is_empty() && (0..tokens.len()).any(is_exposing))
                || (verdict.beneath.divided.is_some() && place_name(&tokens).is_some())
            {
                return Err(Rule::HiddenColumns.refuse("", "").into());
            }
        }
        self.check_body(&trigger.definition, std::slice::from_ref(&table.name.schema))
    }

    /// Follows the routines that some SQL may call. If the SQL is a body, `schema` is where that lives.
    pub(super) fn follow_calls(
        &mut self,
        tokens: &Tokens<'_>,
        schema: &str,
        route: Route,
        search: &mut Search,
    ) -> Result<()> {
        let called = calls(tokens)
            .filter(|at| !tokens.follows(*at, &["INTO"]) && !tokens.is_any(*at, &["VALUES", "IN"]))
            .chain(
                tokens.chains().filter(|name| tokens.follows(name.first, &["CALL"])).map(|name| name.last),
            );
        let mut names: Vec<String> = called.map(|at| tokens.name(at).into()).collect();
        names.sort();
        names.dedup();
        if names.is_empty() {
            return Ok(());
        }
        for routine in self.catalog.routines(&names)? {
            let home = loose(&routine.name.schema);
            let in_reach = !routine.needs_schema
                || loose(schema) == home
                || (0..tokens.len()).any(|at| tokens.is(at + 1, ".") && tokens.loose(at) == home);
            if let Some(body) = routine.body.filter(|_| in_reach && !routine.pure) {
                self.follow_body(&body, &routine.name.schema, route, search)?;
            }
        }
        Ok(())
    }

    fn follow_body(&mut self, body: &str, schema: &str, route: Route, search: &mut Search) -> Result<()> {
        let policy = self.policy;
        let fresh = search.bodies.insert((schema.into(), body.into()));
        let Some(tokens) = fresh.then(|| Tokens::new(body, &policy.dialect).ok()).flatten() else {
            return Ok(());
        };
        search.found.irreversible |= calls(&tokens).any(|at| tokens.loose(at) == "setval");
        for at in 0..tokens.len() {
            let mut destroys =
                tokens.is_any(at, &["TRUNCATE", "DROP"]) && !tokens.is_any(at + 1, &["(", ";", "TEMPORARY"]);
            let writes = tokens.is_any(at, &["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"])
                && !tokens.is_any(at + 1, &["(", "ON", "OF"])
                && !tokens.follows(at, &["FOR", "KEY", "OR", "BEFORE", "AFTER", "OF", "ON"])
                && tokens.phrase(at, "UPDATE SET").is_none();
            if writes {
                let last = tokens.level(at).take_while(|at| !tokens.is(*at, ";")).last().unwrap_or(at);
                let statement = Tokens::new(tokens.source(at..tokens.after(last)), &policy.dialect)?;
                let change = Change::at(&statement, 0);
                destroys |= change.destructive().is_some();
                for name in &change.tables {
                    // An unqualified name may mean a table beside the trigger, or one on the search path.
                    let beside = Name::new(schema, &name.name);
                    let is_beside = name.schema.is_empty() && self.lookup(&beside)?.is_some();
                    search.add(&statement, &change, if is_beside { &beside } else { name }, route);
                }
            }
            if destroys && route == Route::Routine {
                search.found.destructive = Some("a routine that drops, empties or rewrites a whole table");
            }
        }
        self.follow_calls(&tokens, schema, route, search)
    }
}

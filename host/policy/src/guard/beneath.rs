//! What the engine does with guarded data on its own while it runs a statement, and could let slip.

use sqldock_plugin_api::Table;

use super::{Guard, Result, relations::Verdict};
use crate::{Denial, Rule, access::calls, sql::Tokens};

/// Each is the rule on the guarded data, if there is any.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Beneath {
    /// It decides which partition holds a row, so no partition may be named.
    pub divided: Option<Rule>,
    /// A row policy reads it, which a plan or an error would show.
    pub policed: Option<Rule>,
}

impl Beneath {
    pub fn add(&mut self, other: Self) {
        *self = Self { divided: self.divided.or(other.divided), policed: self.policed.or(other.policed) };
    }
}

impl Guard<'_> {
    /// Judges something by itself, and also gives what lies beneath that alone.
    pub(super) fn apart<T>(&mut self, judge: impl FnOnce(&mut Self) -> T) -> (T, Beneath) {
        let outer = (std::mem::take(&mut self.beneath), std::mem::take(&mut self.bodies));
        let (judged, own) = (judge(self), self.beneath);
        (self.beneath, self.bodies) = outer;
        (judged, own)
    }

    /// What a table's row policies reach. The table itself stays open, as policies often go by a hidden column.
    pub(super) fn policed(&mut self, verdict: &Verdict) -> Result<Beneath> {
        let table = &verdict.table;
        if table.row_policies.is_empty() {
            return Ok(Beneath::default());
        }
        if self.views.contains(&table.name)
            || table.row_policies.iter().any(|sql| verdict.is_named_in(sql, self))
        {
            return Ok(Beneath { divided: None, policed: Some(Rule::DataRules) });
        }
        self.views.push(table.name.clone());
        let (judged, mut beneath) =
            self.apart(|guard| table.row_policies.iter().try_for_each(|sql| guard.check_body(sql, &[])));
        self.views.pop();
        match judged {
            Err(Denial::Refused(refusal)) => beneath.policed = Some(refusal.rule),
            judged => judged?,
        }
        Ok(beneath)
    }

    /// Refuses a write for which a stored function would fill a column from guarded data.
    pub(super) fn check_fillers(&mut self, table: &Table, with_defaults: bool) -> Result<()> {
        for column in &table.columns {
            let sql = column.generated.as_ref().or(column.default.as_ref().filter(|_| with_defaults));
            let Some(tokens) = sql.and_then(|sql| Tokens::new(sql, &self.policy.dialect).ok()) else {
                continue;
            };
            let names: Vec<String> = calls(&tokens).map(|at| tokens.name(at).into()).collect();
            self.learn_routines(names.clone())?;
            for routines in names.iter().filter_map(|name| self.memory.routines.get(name)) {
                for routine in routines
                    .iter()
                    .filter(|routine| !routine.pure && !self.policy.rules.trusts(&routine.name))
                {
                    match routine
                        .body
                        .as_ref()
                        .map_or(Ok(()), |body| self.check_body(body, &routine.search_path))
                    {
                        Err(Denial::Refused(inner)) => {
                            let message = format!(
                                "the function `{}` fills a column of `{}`, and reads guarded data or cannot be judged",
                                routine.name.name, table.name.name
                            );
                            return Err(inner
                                .rule
                                .refuse(message, "the operator can list it under `trusted`")
                                .into());
                        }
                        judged => judged?,
                    }
                }
            }
        }
        Ok(())
    }
}

//! A second layer, on an engine that says what a statement is and reads before it runs.

use sqldock_plugin_api::{Class, Estimate};

use super::{Guard, Result};
use crate::{Access, Approved, Rule, sql::Tokens};

impl Guard<'_> {
    /// Refuses a statement in which the engine sees more than the policy did.
    pub fn confirm(&mut self, approved: &Approved<'_>, estimate: &Estimate) -> Result<()> {
        let needs = match estimate.class {
            Class::Read => Some(Access::ReadOnly),
            Class::Write => Some(Access::ReadWrite),
            Class::Admin => Some(Access::Admin),
            _ => None,
        };
        if needs.is_none_or(|needs| needs > approved.needs) {
            let message = format!(
                "the engine takes this for a statement of type `{:.40}`, which is not allowed here",
                estimate.statement_type
            );
            return Err(Rule::Access.refuse(message, "send one plain statement").into());
        }
        let rules = &self.policy.rules;
        if rules.is_empty() {
            return Ok(());
        }
        let refuse =
            |why: &str| Err(Rule::DataRules.refuse(why, "read fewer tables, by their plain names").into());
        let walked = self.walk(&Tokens::new(approved.original, &self.policy.dialect)?, 0, false)?;
        // What the operator trusts may read anything.
        if walked.is_opaque() || estimate.routines.iter().any(|routine| rules.trusts(routine)) {
            return Ok(());
        }
        if estimate.more_tables {
            return refuse("the statement reads more tables than the engine will list");
        }
        // The message must not name them, since they may be closed.
        let is_judged = |table| walked.relations().any(|judged| judged == table);
        if !estimate.routines.is_empty() || !estimate.tables.iter().all(is_judged) {
            return refuse(
                "the engine would read a table or run a routine that the data rules did not judge",
            );
        }
        Ok(())
    }
}

//! What stands between the built-in rules and the database: the policy hook, a person's approval, and the
//! record of a write's intent.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sqldock_policy::Judged;

use crate::{
    call::Call,
    config::Approval,
    database::Database,
    failure::{Cause, Failure, Result},
    hook,
    render::printable,
    service::Service,
};

/// What each line of the SQL in a prompt starts with.
pub const SQL_MARK: &str = "  | ";
/// A batch's parameters are shown and sent up to this many sets.
const PREVIEWED_SETS: usize = 50;

/// A request for a person's approval.
#[derive(Clone, Debug, PartialEq)]
pub struct Ask {
    /// Binds the approval to this caller, database and action.
    pub fingerprint: String,
    pub connection: String,
    pub prompt: String,
    /// Its tool, verb, tables and reason, under the names that the hook knows them by.
    pub about: Value,
}

/// Something that is about to be done with a database.
#[derive(Default)]
pub struct Action<'a> {
    pub statement: Option<&'a Judged<'a>>,
    /// What it is, if not its statement's verb: `schema`, `privileges`, `export` or `explain`.
    pub kind: Option<&'static str>,
    /// The tables that it is about as the caller named them, if it has no statement of the caller's.
    pub tables: &'a [&'a str],
    /// The values to bind or, for a batch, one array of them for each run.
    pub params: &'a [Value],
    pub is_batch: bool,
    /// Anything else that the person must see, and that an approval must be bound to.
    pub detail: Option<&'a dyn Fn() -> Result<String>>,
    /// Whether it changes the database. A dry run does not.
    pub commits: bool,
    pub destructive: Option<&'static str>,
    /// Finds out what it would change, in words.
    pub preview: Option<&'a dyn Fn() -> Result<String>>,
}

/// One call's way through.
pub struct Gate<'a> {
    pub service: &'a Service,
    pub call: &'a Call,
    pub tool: &'static str,
    /// The approval that this call must use up, whatever the rules say now.
    pub redeeming: Option<&'a str>,
}

impl Gate<'_> {
    /// Whether a read has anything to pass here.
    pub fn watches_reads(&self) -> bool {
        self.service.hook.url.is_some() || self.redeeming.is_some()
    }

    /// Lets through an action that the built-in rules have allowed, or says why not.
    pub fn pass(&self, database: &Database, action: &Action<'_>) -> Result<()> {
        let by_hook = if self.watches_reads() {
            hook::ask(&self.service.hook, &self.hook_request(database, action))?
        } else {
            None
        };
        self.call.renew();
        let by_setting = match database.approval {
            Approval::Always if action.commits => {
                Some("every write on this connection needs approval".to_owned())
            }
            Approval::Destructive if action.commits => {
                action.destructive.map(|what| format!("it is destructive: {what}"))
            }
            _ => None,
        };
        let (reason, redeeming) = (by_hook.or(by_setting), self.redeeming);
        if reason.is_some() || redeeming.is_some() {
            let detail = action.detail.map(|detail| detail()).transpose()?;
            let principal = self.call.record().principal.clone();
            let sql = action.statement.map(Judged::sql);
            let bound = json!([
                principal,
                database.name,
                database.place,
                self.tool,
                sql,
                action.tables,
                action.params,
                detail,
                action.commits
            ]);
            let fingerprint = hex::encode(Sha256::digest(bound.to_string()));
            match self.service.approvals.redeem(&principal, &fingerprint, redeeming)? {
                Some(id) => self.call.record().approval = Some(id),
                None => {
                    let (reason, mut about) =
                        (reason.unwrap_or_default(), self.hook_request(database, action));
                    let prompt = self.prompt(database, action, &reason, detail)?;
                    let [tool, verb, tables] =
                        ["functionName", "statementType", "tableNames"].map(|key| about[key].take());
                    let about = json!({"functionName": tool, "statementType": verb, "tableNames": tables, "message": reason, "summary": {"sql": sql}});
                    return Err(Failure::new(
                        Cause::NeedsApproval(Box::new(Ask {
                            fingerprint,
                            connection: database.name.clone(),
                            prompt,
                            about,
                        })),
                        "",
                    ));
                }
            }
        }
        if action.commits { self.record_intent() } else { Ok(()) }
    }

    /// A write that the audit log cannot take does not run.
    fn record_intent(&self) -> Result<()> {
        let record = self.call.record().clone();
        self.service.audit.intent(&record).map_err(|error| {
            Failure::refused("audit", format!("the audit log cannot be written ({error}), so nothing ran"))
        })
    }

    /// easy-mysql-mcp's request, with a few more facts in its metadata.
    fn hook_request(&self, database: &Database, action: &Action<'_>) -> Value {
        let verb = action.statement.map(|statement| statement.command.to_lowercase());
        let record = self.call.record();
        json!({
            "functionName": self.tool,
            "sql": action.statement.map(Judged::sql),
            "statementType": action.kind.map(str::to_owned).or(verb),
            "tableNames": action.statement.filter(|_| action.tables.is_empty()).map_or_else(|| json!(action.tables), |statement| json!(statement.table_names())),
            "paramsPreview": previewed(action),
            "metadata": {
                "database": database.place.rsplit('/').next(),
                "mode": (["readonly", "readwrite", "advanced"][database.policy.access as usize]),
                "timestamp": format!("{:.3}", jiff::Timestamp::now()),
                "connection": database.name,
                "principal": record.principal,
                "dryRun": record.dry_run == Some(true),
            },
        })
    }

    fn prompt(
        &self,
        database: &Database,
        action: &Action<'_>,
        reason: &str,
        detail: Option<String>,
    ) -> Result<String> {
        let mut lines = vec![
            format!("{} on {} ({} {})", self.tool, database.name, database.engine, database.place),
            format!("Held because {reason}."),
        ];
        lines.extend((!action.tables.is_empty()).then(|| format!("Tables: {}", action.tables.join(", "))));
        // Each line of the SQL is marked, so that none can pass for one of ours.
        lines.extend(
            action
                .statement
                .iter()
                .flat_map(|statement| statement.sql().split('\n'))
                .map(|line| format!("{SQL_MARK}{}", line.trim_end_matches('\r'))),
        );
        let (shown, all) = (previewed(action), action.params.len());
        let rest =
            if shown.len() < all { format!(" and {} more sets", all - shown.len()) } else { String::new() };
        lines.extend((all > 0).then(|| format!("Parameters: {}{rest}", json!(shown))));
        lines.extend(detail);
        lines.extend(
            action
                .preview
                .map(|preview| preview())
                .transpose()?
                .map(|preview| format!("Preview: {preview}.")),
        );
        Ok(lines.iter().map(|line| printable(line, usize::MAX)).collect::<Vec<_>>().join("\n"))
    }
}

fn previewed<'a>(action: &Action<'a>) -> &'a [Value] {
    action.params.get(..PREVIEWED_SETS).filter(|_| action.is_batch).unwrap_or(action.params)
}

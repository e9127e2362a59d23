//! easy-mysql-mcp's tools: its names, arguments and reply fields, on the same operations as the native ones.

mod approvals;
mod reads;
mod writes;

pub use approvals::held_reply;

use super::{Argument, Kind, Needs, Tool, query::SQL, write::TRANSACTION};

const TABLE: Argument = Argument::required("tableName", Kind::Text);
const FILE: Argument = Argument::required("filePath", Kind::Text).help("Inside the files folder");
const APPROVAL: Argument = Argument::required("approvalId", Kind::Text);

const MANUAL: &str = "# MySQL tools

- Look around with `list_tables`, `list_views`, `describe_table` and `describe_index`, and then use `mysql_query`.
- Send one statement in each call. No variable or transaction lasts until the next.
- `mysql_execute` takes INSERT, UPDATE, DELETE and REPLACE. Put values in `params`, with `?` for each.
- `mysql_schema_execute` takes changes to tables, views, indexes and triggers.
- A tool that is not listed is turned off, and only the operator can change that.
- A result that was cut ends with a `_truncated` item. Narrow the query, or page with ORDER BY and LIMIT.
- Decimals, dates, and integers past 2^53 are strings. `\\x` starts bytes in hex.
- On `approval_required`, nothing has run. Show the user the command, and do as the reply's `instructions` say.";

const fn tool(
    name: &'static str,
    description: &'static str,
    needs: Needs,
    arguments: &'static [Argument],
    handler: super::Handler,
) -> Tool {
    Tool { name, description, needs, arguments, handler }
}

pub const TOOLS: &[Tool] = &[
    tool("mysql_manual", "How to use these tools.", Needs::Nothing, &[], |_| Ok(MANUAL.into())),
    tool("mysql_query", "Run one SELECT, SHOW, DESCRIBE or EXPLAIN.", Needs::Nothing, &[SQL], reads::query),
    tool(
        "mysql_execute",
        "Run one INSERT, UPDATE, DELETE or REPLACE.",
        Needs::Writing,
        &[SQL, super::query::PARAMS],
        writes::execute,
    ),
    tool(
        "mysql_batch_execute",
        "Run one such statement for each set of parameters.",
        Needs::Writing,
        &[SQL, Argument::required("paramsList", Kind::ValueSets), TRANSACTION],
        writes::batch,
    ),
    tool(
        "mysql_import_csv",
        "Add a CSV file's rows to a table.",
        Needs::Writing,
        &[TABLE, FILE, TRANSACTION],
        writes::import,
    ),
    tool(
        "mysql_export_csv",
        "Write a table to a new CSV file.",
        Needs::FilesOrSaysSo,
        &[TABLE, FILE],
        writes::export,
    ),
    tool(
        "mysql_schema_execute",
        "Create, alter or drop a table, view, index or trigger.",
        Needs::Admin,
        &[SQL],
        writes::change_schema,
    ),
    tool("explain_query", "Show a SELECT's plan.", Needs::Nothing, &[SQL], reads::explain),
    tool("list_tables", "List the tables, with estimated rows.", Needs::Nothing, &[], reads::tables),
    tool("list_views", "List the views, with their text.", Needs::Nothing, &[], reads::views),
    tool(
        "describe_table",
        "Show the columns of some tables.",
        Needs::Nothing,
        &[Argument::required("tables", Kind::Texts)],
        reads::columns,
    ),
    tool(
        "describe_index",
        "Show a table's indexes.",
        Needs::Nothing,
        &[Argument::required("table", Kind::Text)],
        reads::indexes,
    ),
    tool("list_triggers", "List the triggers.", Needs::Nothing, &[], reads::triggers),
    tool("get_current_privileges", "Show the user and its grants.", Needs::Nothing, &[], reads::privileges),
    tool(
        "mysql_run_approved_command",
        "Run a held command that the user has approved. It runs once.",
        Needs::Hook { read_only: false },
        &[APPROVAL],
        approvals::run,
    ),
    tool(
        "mysql_list_pending_approvals",
        "List your held commands.",
        Needs::Hook { read_only: true },
        &[],
        approvals::list,
    ),
    tool(
        "mysql_cancel_approval",
        "Withdraw a held command.",
        Needs::Hook { read_only: false },
        &[APPROVAL],
        approvals::cancel,
    ),
];

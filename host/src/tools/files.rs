//! The tools that move data through files: `data_import` and `data_export`.

use serde_json::Value;
use sqldock_plugin_api::Cell;
use sqldock_policy::Access;

use super::{
    Argument, CONNECTION, Context, Kind, Needs, SCHEMA, Tool,
    query::select_all,
    write::{TRANSACTION, totals_reply},
};
use crate::{
    failure::{Failure, Result},
    files::{Conventions, Folder, Source},
    ops::{
        Scope,
        export::{self, Export},
        import, query,
    },
    render::counted,
};

const PATH: Argument = Argument::required("path", Kind::Text).help("Inside the files folder");

pub const DATA_IMPORT: Tool = Tool {
    name: "data_import",
    description: "Add a CSV file's rows to a table. Its header names the columns. An error says when another argument is needed.",
    needs: Needs::WritingAndFiles,
    arguments: &[
        Argument::required("table", Kind::Text),
        PATH,
        SCHEMA,
        TRANSACTION,
        Argument::optional("encoding", Kind::Text),
        Argument::optional("delimiter", Kind::Text),
        Argument::optional("decimal_mark", Kind::Choice(&[".", ","])),
        Argument::optional("date_order", Kind::Choice(&["dmy", "mdy", "ymd"])),
        Argument::optional("years_from", Kind::Count(1)).help("First year that two digits can mean"),
        Argument::optional("nulls", Kind::Texts).help("Cell texts that mean NULL"),
        CONNECTION,
    ],
    handler: |context| {
        let (database, arguments) = (context.database()?, &context.arguments);
        let conventions = Conventions {
            encoding: arguments.text("encoding"),
            delimiter: arguments.text("delimiter"),
            decimal_mark: arguments.text("decimal_mark"),
            date_order: arguments.text("date_order"),
            years_from: arguments.count("years_from"),
            nulls: arguments.items("nulls").iter().filter_map(Value::as_str).collect(),
        };
        let source = Source { folder: folder(context)?, path: arguments.needed("path"), conventions };
        let scope = Scope::named(arguments.text("transaction"));
        let totals = import::run(
            &context.gate,
            database,
            arguments.needed("table"),
            arguments.text("schema"),
            &source,
            scope,
        )?;
        totals_reply(context, database, &totals)
    },
};

pub const DATA_EXPORT: Tool = Tool {
    name: "data_export",
    description: "Write all rows of a table, or of a read query, to a .csv or .jsonl file.",
    needs: Needs::Files,
    arguments: &[
        Argument::optional("sql", Kind::Sql),
        Argument::optional("params", Kind::Values),
        Argument::optional("table", Kind::Text),
        SCHEMA,
        PATH,
        Argument::optional("overwrite", Kind::Flag),
        CONNECTION,
    ],
    handler: export,
};

pub fn folder<'a>(context: &Context<'a>) -> Result<&'a Folder> {
    context.service.files.as_ref().ok_or_else(|| {
        Failure::refused("files_dir", "no files folder is set").hint("the operator can set DB_FILES_DIR")
    })
}

fn export(context: &Context<'_>) -> Result<String> {
    let (database, arguments) = (context.database()?, &context.arguments);
    let (sql, columns) = match (arguments.text("sql"), arguments.text("table")) {
        (Some(sql), None) => (sql.to_owned(), Vec::new()),
        (None, Some(table)) => {
            select_all(context, database, table).map(|(sql, found)| (sql, found.table.columns))?
        }
        _ => return Err(Failure::arguments("give either `sql` or `table`")),
    };
    let judged = query::judge(context.call, database, &sql, Access::ReadOnly)?;
    let destination =
        folder(context)?.destination(arguments.needed("path"), arguments.flag("overwrite") == Some(true))?;
    let export = Export {
        judged: &judged,
        params: &context.params(database)?,
        columns: &columns,
        tables: &[],
        destination: &destination,
    };
    let exported = export::run(&context.gate, database, &export)?;
    let [rows, columns, bytes] =
        [exported.rows as usize, exported.columns, exported.bytes].map(|count| Cell::Int(count as i64));
    let fields =
        [("path", Cell::text(&destination.shown)), ("rows", rows), ("columns", columns), ("bytes", bytes)];
    context.record_reply(Some(database), &fields, &format!("{} exported", counted(exported.rows, "row")))
}

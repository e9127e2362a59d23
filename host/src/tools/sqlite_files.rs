//! node-sqlite-mcp's tools, which take a database file in each call.

use std::{
    path::{Component, Path},
    sync::Arc,
};

use sqldock_plugin_api::Detail;

use super::{
    Argument, Context, Kind, Needs, Tool,
    query::{SQL, read},
};
use crate::{
    config::Format,
    database::Database,
    failure::{Failure, Result},
    ops::catalog,
    render::Style,
};

const PATH: Argument = Argument::required("path", Kind::Text).help("Absolute path of the SQLite file");

pub const TOOLS: &[Tool] = &[
    Tool {
        name: "list_tables",
        description: "List a SQLite file's tables and views.",
        needs: Needs::Nothing,
        arguments: &[PATH],
        handler: |context| {
            let sql = "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' ORDER BY type, name";
            reply(context, &*open(context)?, sql)
        },
    },
    Tool {
        name: "describe_table",
        description: "Show the columns of a table or a view.",
        needs: Needs::Nothing,
        arguments: &[PATH, Argument::required("table", Kind::Text)],
        handler: |context| {
            let (database, name) = (open(context)?, context.arguments.needed("table"));
            let found = database
                .read(context.call, |link| catalog::find(link, &database, name, None, Detail::Summary))?;
            let sql = format!(
                "SELECT name, type, iif(\"notnull\", 'true', 'false') AS not_null, dflt_value AS default_value, \
                 iif(pk, 'true', 'false') AS primary_key FROM pragma_table_info({})",
                database.policy.dialect.literal(&found.table.name.name)
            );
            reply(context, &database, &sql)
        },
    },
    Tool {
        name: "query",
        description: "Run one read-only SQL statement. The result is TSV, in which NULL is empty.",
        needs: Needs::Nothing,
        arguments: &[PATH, SQL],
        handler: |context| reply(context, &*open(context)?, context.arguments.needed("sql")),
    },
];

fn reply(context: &Context<'_>, database: &Database, sql: &str) -> Result<String> {
    read(
        context,
        database,
        sql,
        &[],
        Style { format: Format::BareTsv, ..context.style(None, usize::MAX) },
        None,
    )
}

/// The call's file, if it is in an allowed folder once links are followed.
fn open(context: &Context<'_>) -> Result<Arc<Database>> {
    let given = context.arguments.needed("path");
    let is_allowed = |path: &Path| context.service.allow_dirs.iter().any(|folder| path.starts_with(folder));
    let path = std::path::absolute(given).unwrap_or_default();
    // Whether a file exists elsewhere must not show.
    let would_be_allowed = || {
        !path.components().any(|part| part == Component::ParentDir)
            && !path.is_symlink()
            && path
                .parent()
                .and_then(|folder| folder.canonicalize().ok())
                .is_some_and(|folder| is_allowed(&folder))
    };
    match path.canonicalize() {
        Ok(real) if is_allowed(&real) => {
            let database = context.database()?.sibling(&real)?;
            context.call.record().connection = Some(database.place.clone());
            Ok(database)
        }
        Err(_) if would_be_allowed() => {
            Err(Failure::arguments(format!("could not open `{given}`: file not found")))
        }
        _ => {
            let folders: Vec<_> =
                context.service.allow_dirs.iter().map(|folder| folder.display().to_string()).collect();
            Err(Failure::refused("allow_dirs", format!("`{given}` is no file in an allowed folder"))
                .hint(format!("those are {}", folders.join(", "))))
        }
    }
}

//! The tools that list what a database has.

use sqldock_plugin_api::{Cell, Sink, Table, TableKind};

use super::{Argument, CONNECTION, Context, Kind, Needs, SCHEMA, Tool};
use crate::{
    config::Format,
    database::Database,
    failure::Result,
    ops::{catalog, search},
    render::Page,
};

const LIMIT: Argument = Argument::optional("limit", Kind::Count(1));
pub const OFFSET: Argument = Argument::optional("offset", Kind::Count(0));
const DEFAULT_LIMIT: usize = 500;
/// Far down a ranking, a hit is not worth its tokens.
const DEFAULT_RANKED: usize = 50;

pub const SCHEMAS_LIST: Tool = Tool {
    name: "schemas_list",
    description: "List schemas.",
    needs: Needs::Nothing,
    arguments: &[Argument::optional("include_system", Kind::Flag), OFFSET, CONNECTION],
    handler: |context| {
        let database = context.cleared_database("schema", &[])?;
        let schemas = catalog::schemas(context.call, database)?;
        let wanted = schemas
            .iter()
            .filter(|schema| !schema.system || context.arguments.flag("include_system") == Some(true));
        let rows = wanted.map(|schema| [Cell::text(&schema.name), optional(&schema.comment)]);
        listing(context, Some(database), "schemas", ["name", "comment"], rows.collect())
    },
};

pub const TABLES_LIST: Tool = Tool {
    name: "tables_list",
    description: "List tables and views. pattern is words to rank by, or LIKE.",
    needs: Needs::Nothing,
    arguments: &[
        Argument::optional("pattern", Kind::Text),
        SCHEMA,
        Argument::optional("include_views", Kind::Flag),
        LIMIT,
        OFFSET,
        CONNECTION,
    ],
    handler: |context| {
        let (database, arguments) = (context.cleared_database("schema", &[])?, &context.arguments);

        // A size in bytes is seldom worth an assistant's tokens.
        let sizes = context.service.format == Format::Json;
        let tables = found_tables(context, database, sizes)?;
        let is_view = |kind| matches!(kind, TableKind::View | TableKind::MaterializedView);
        let wanted = tables
            .iter()
            .filter(|table| !is_view(table.kind) || arguments.flag("include_views") != Some(false));
        let rows = wanted.map(|table| {
            let [schema, name, kind] =
                [&table.name.schema, &table.name.name, kind_name(table.kind)].map(Cell::text);
            [
                schema,
                name,
                kind,
                count(table.estimated_rows),
                count(table.total_bytes.filter(|_| sizes)),
                optional(&table.comment),
            ]
        });
        listing(
            context,
            Some(database),
            "tables",
            ["schema", "name", "kind", "estimated_rows", "total_bytes", "comment"],
            rows.collect(),
        )
    },
};

pub const COLUMNS_SEARCH: Tool = Tool {
    name: "columns_search",
    description: "Find columns in all tables by words in names and comments.",
    needs: Needs::Nothing,
    arguments: &[Argument::required("pattern", Kind::Text), SCHEMA, LIMIT, OFFSET, CONNECTION],
    handler: |context| {
        let (database, arguments) = (context.cleared_database("schema", &[])?, &context.arguments);
        let columns =
            search::columns(context.call, database, arguments.text("schema"), arguments.needed("pattern"))?;
        let rows = columns.iter().map(|(table, column)| {
            let [schema, table, name, type_name] =
                [&table.name.schema, &table.name.name, &column.name, &column.type_name].map(Cell::text);
            [schema, table, name, type_name, optional(&column.comment)]
        });
        listing(
            context,
            Some(database),
            "columns",
            ["schema", "table", "column", "type", "comment"],
            rows.collect(),
        )
    },
};

/// `tables_list` as completion needs it: the qualified names, in a JSON array.
pub const TABLE_NAMES: Tool = Tool {
    handler: |context| {
        let tables = found_tables(context, context.cleared_database("schema", &[])?, false)?;
        Ok(tables.iter().map(|table| table.name.to_string()).collect::<serde_json::Value>().to_string())
    },
    ..TABLES_LIST
};

fn found_tables(context: &Context<'_>, database: &Database, sizes: bool) -> Result<Vec<Table>> {
    let schema = context.arguments.text("schema");
    match context.arguments.text("pattern") {
        Some(pattern) => search::tables(context.call, database, schema, pattern, sizes),
        None => catalog::tables(context.call, database, schema, sizes),
    }
}

pub fn kind_name(kind: TableKind) -> &'static str {
    match kind {
        TableKind::Table => "table",
        TableKind::Partitioned => "partitioned table",
        TableKind::View => "view",
        TableKind::MaterializedView => "materialized view",
        TableKind::Virtual => "virtual table",
        TableKind::Sequence => "sequence",
        TableKind::System => "system table",
        _ => "foreign table",
    }
}

pub fn optional(text: &Option<String>) -> Cell<'_> {
    text.as_ref().map_or(Cell::Null, Cell::text)
}

fn count(value: Option<u64>) -> Cell<'static> {
    value.and_then(|value| i64::try_from(value).ok()).map_or(Cell::Null, Cell::Int)
}

/// The page of `rows` that the call's `offset` and `limit` pick.
pub fn listing_page<'a, const N: usize>(
    context: &Context<'a>,
    database: Option<&'a Database>,
    key: &'static str,
    names: [&str; N],
    rows: &[[Cell<'_>; N]],
) -> Page<'a> {
    let is_ranked = context.arguments.text("pattern").is_some_and(|pattern| !search::has_wildcard(pattern));
    let style = context.style(
        database,
        context.arguments.count("limit").unwrap_or(if is_ranked { DEFAULT_RANKED } else { DEFAULT_LIMIT }),
    );
    let rest = rows.get(context.arguments.count("offset").unwrap_or(0)..).unwrap_or_default();
    // In TSV, a column that would only hold NULLs is not worth its tokens.
    let says_something = |column: &usize| {
        style.format == Format::Json || rows.is_empty() || rows.iter().any(|row| row[*column] != Cell::Null)
    };
    let columns: Vec<_> = (0..N).filter(says_something).collect();
    let mut page = Page::new(style, Some(key));
    page.columns(&columns.iter().map(|column| names[*column]).collect::<Vec<_>>());
    let _ = rest.iter().all(|row| page.row(&columns.iter().map(|column| row[*column]).collect::<Vec<_>>()));
    page.field("total", rows.len());
    if page.rows() < rows.len() {
        page.note(format!("{} in all", rows.len()));
    }
    page
}

pub fn listing<'a, const N: usize>(
    context: &Context<'a>,
    database: Option<&'a Database>,
    key: &'static str,
    names: [&str; N],
    rows: Vec<[Cell<'_>; N]>,
) -> Result<String> {
    let page = listing_page(context, database, key, names, &rows);
    let next = context.arguments.count("offset").unwrap_or(0).saturating_add(page.rows());
    context.reply(page, &[], &format!("go on with offset={next}"))
}

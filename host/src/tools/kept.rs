//! Keeps a read's result, and `result_page`, which reads on in it.

use std::sync::Arc;

use serde_json::Value;
use sqldock_plugin_api::{Cell, Mode, RunOptions, Sink};

use super::{Argument, Context, Kind, Needs, Tool, catalog::OFFSET, query::cleared};
use crate::{
    config::Format,
    database::Database,
    failure::{Failure, Result},
    kept::{Kept, LIFE, MAX_RESULT_BYTES},
    ops::{Params, query},
    render::{Page, Style, counted},
    spelling::advice,
};

pub const RESULT_PAGE: Tool = Tool {
    name: "result_page",
    description: "Page a kept result. With column, read that cell of row offset from character start.",
    needs: Needs::Nothing,
    arguments: &[
        Argument::required("id", Kind::Text),
        OFFSET,
        Argument::optional("column", Kind::Text),
        Argument::optional("start", Kind::Count(0)),
    ],
    handler: |context| {
        let (arguments, owner) = (&context.arguments, context.call.record().principal.clone());
        let (id, offset) = (arguments.needed("id"), arguments.count("offset").unwrap_or(0));
        let (kept, connection) = context.service.kept.get(&owner, id)?;
        let style = context.style(Some(context.service.database(Some(&connection))?), usize::MAX);
        context.call.record().connection = Some(connection);
        match arguments.text("column") {
            Some(column) => cell(context, &kept, offset, column, style),
            None => page(context, &kept, id, offset, style),
        }
    },
};

/// Runs a read to its end or to the size limit, keeps it, and gives its first page.
pub fn keep(
    context: &Context<'_>,
    database: &Database,
    params: &[Value],
    style: Style<'_>,
) -> Result<String> {
    super::find(RESULT_PAGE.name, &context.service.tools)?;
    let (call, judged) = (context.call, cleared(context, database, context.arguments.needed("sql"), params)?);
    let options =
        RunOptions { column_types: style.format == Format::Json, ..query::options(call, Mode::Read) };
    let (mut kept, outcome) =
        query::read(call, database, &judged, &Params::new(params).cells(), options, Kept::default)?;
    kept.types = outcome.column_types;
    let (kept, owner) = (Arc::new(kept), call.record().principal.clone());
    let id = context.service.kept.put(&owner, &database.name, kept.clone())?;
    page(context, &kept, &id, 0, style)
}

fn page(context: &Context<'_>, kept: &Kept, id: &str, offset: usize, style: Style<'_>) -> Result<String> {
    let mut page = Page::new(style, None);
    page.for_cut_cells = ": result_page reads one whole";
    page.columns(&kept.columns.iter().map(String::as_str).collect::<Vec<_>>());
    let _ = kept.rows_from(offset).all(|row| page.row(&row));
    page.note(format!("{} kept as {id} for {} minutes", counted(kept.rows(), "row"), LIFE.as_secs() / 60));
    if kept.is_partial {
        page.note(format!(
            "truncated: the query has more than the {} MiB that can be kept",
            MAX_RESULT_BYTES >> 20
        ));
    }
    page.field("id", id);
    page.field("total", kept.rows());
    page.field("kept_whole", !kept.is_partial);
    let next = offset.saturating_add(page.rows());
    context.reply(page, &kept.types, &format!("go on with result_page offset={next}"))
}

/// As much of one cell as a reply can hold. Bytes count as their hex digits.
fn cell(
    context: &Context<'_>,
    kept: &Kept,
    row: usize,
    column: &str,
    mut style: Style<'_>,
) -> Result<String> {
    let at = kept.columns.iter().position(|name| name == column).ok_or_else(|| {
        Failure::arguments(format!("the result has no column `{column}`"))
            .hint(advice(column, kept.columns.iter().map(String::as_str)))
    })?;
    let cells = kept.rows_from(row).next().ok_or_else(|| {
        Failure::arguments(format!(
            "the result has {}, and `offset` counts from 0",
            counted(kept.rows(), "row")
        ))
    })?;
    let start = context.arguments.count("start").unwrap_or(0);
    let rest = match cells.get(at).copied().unwrap_or(Cell::Null) {
        Cell::Text(bytes) if let Ok(text) = str::from_utf8(bytes.into()) => {
            Cell::text(text.char_indices().nth(start).map_or("", |(at, _)| &text[at..]))
        }
        Cell::Text(bytes) | Cell::Bytes(bytes) => {
            Cell::bytes(bytes.as_slice().get(start / 2..).unwrap_or_default())
        }
        whole => whole,
    };
    // An escape takes several bytes, so it may need a few tries.
    style.budget.max_cell_chars = style.budget.max_result_bytes / 5 * 4 / 2 * 2;
    loop {
        let mut page = Page::new(style, None);
        page.for_cut_cells = ": add that to start, and go on";
        page.columns(&[column]);
        if page.row(&[rest]) || style.budget.max_cell_chars <= 16 {
            return context.reply(page, &[], "");
        }
        style.budget.max_cell_chars = style.budget.max_cell_chars / 4 * 2;
    }
}

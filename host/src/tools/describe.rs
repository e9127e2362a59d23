//! `table_describe`: everything about some tables, as one list of facts or as JSON.

use serde_json::{Value, json};
use sqldock_plugin_api::{Cell, Column, Constraint, ConstraintKind, Detail, Sink, Table};
use sqldock_policy::Redacted;

use super::{Argument, CONNECTION, Context, Kind, Needs, SCHEMA, Tool, catalog::kind_name};
use crate::{
    config::Format,
    failure::{Failure, Result},
    ops::{catalog, joins},
    render::{Page, counted, fit},
};

pub const TABLE_DESCRIBE: Tool = Tool {
    name: "table_describe",
    description: "Show columns, keys and indexes. For several tables, also how they join.",
    needs: Needs::Nothing,
    arguments: &[
        Argument::optional("table", Kind::Text),
        Argument::optional("tables", Kind::Texts),
        SCHEMA,
        CONNECTION,
    ],
    handler: describe,
};

fn describe(context: &Context<'_>) -> Result<String> {
    let arguments = &context.arguments;
    let names: Vec<_> = arguments
        .text("table")
        .into_iter()
        .chain(arguments.items("tables").iter().filter_map(Value::as_str))
        .collect();
    // The row budget counts tables here, since half a table's columns would mislead.
    let most = context.call.budget.max_rows;
    if names.is_empty() || names.len() > most {
        return Err(Failure::arguments(format!("give `table`, or from 1 to {most} `tables` (max_rows)")));
    }
    let database = context.cleared_database("schema", &names)?;
    let (found, (joins, all_join)) = database.read(context.call, |link| {
        let find = |name: &&str| catalog::find(link, database, name, arguments.text("schema"), Detail::Full);
        let found = names.iter().map(find).collect::<Result<Vec<_>>>()?;
        let joins = joins::between(link, &found.iter().map(|found| &found.table).collect::<Vec<_>>());
        Ok((found, joins))
    })?;
    let mut style = context.style(Some(database), usize::MAX);
    if style.format == Format::Json {
        let mut document = json!({"connection": database.name});
        match (&found[..], document.as_object_mut()) {
            ([one], Some(fields)) if arguments.get("tables").is_none() => {
                fields.extend(document_of(one).as_object().cloned().unwrap_or_default())
            }
            _ => {
                (document["tables"], document["joins"]) =
                    (found.iter().map(document_of).collect(), joins.into())
            }
        }
        return Ok(fit(document, &style.budget));
    }
    style.budget.max_rows = usize::MAX;
    let mut page = Page::new(style, Some("facts"));
    page.columns(&["item", "name", "type", "detail"]);
    if !all_join {
        page.note("no foreign keys were found that connect them all");
    }
    let joins = joins.into_iter().map(|condition| ["join".into(), String::new(), String::new(), condition]);
    let _ = found.iter().flat_map(facts).chain(joins).all(|fact| page.row(&fact.each_ref().map(Cell::text)));
    context.reply(page, &[], "describe fewer tables, or use columns_search")
}

/// The parts that are there, with commas between them.
fn joined<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn when(condition: bool, words: &str) -> Option<String> {
    condition.then(|| words.to_owned())
}

fn constraint_type(constraint: &Constraint) -> &'static str {
    match constraint.kind {
        ConstraintKind::PrimaryKey => "primary key",
        ConstraintKind::Unique => "unique",
        ConstraintKind::ForeignKey => "foreign key",
        _ => "check",
    }
}

/// A constraint in SQL's words. With `inbound`, it is another table's key to `table`.
fn definition(table: &Table, constraint: &Constraint, inbound: bool) -> String {
    let columns = format!("({})", constraint.columns.join(", "));
    let Some(other) = &constraint.other else { return constraint.definition.clone().unwrap_or(columns) };
    let (from, to) = if inbound { (format!("{other} {columns}"), &table.name) } else { (columns, other) };
    let action = |event, action: &Option<String>| {
        action.as_ref().map(|action| format!(" ON {event} {action}")).unwrap_or_default()
    };
    let actions = action("DELETE", &constraint.on_delete) + &action("UPDATE", &constraint.on_update);
    format!("{from} REFERENCES {to} ({}){actions}", constraint.referenced_columns.join(", "))
}

fn facts(described: &Redacted) -> Vec<[String; 4]> {
    let table = &described.table;
    let comment = |comment: &Option<String>| comment.as_ref().map(|comment| format!("comment: {comment}"));
    let fact = |item: &str, name: &str, kind: &str, detail: String| {
        [item.to_owned(), name.to_owned(), kind.to_owned(), detail]
    };
    let partitions = table.descendants.iter().filter(|child| child.partition).count();
    let about = joined([
        table.estimated_rows.map(|rows| format!("about {}", counted(rows, "row"))),
        (partitions > 0).then(|| counted(partitions, "partition")),
        table.ancestors.first().map(|parent| {
            format!("{} {}", if parent.partition { "part of" } else { "shares rows with" }, parent.name)
        }),
        when(table.no_rollback, "no transactions"),
        (described.hidden_columns > 0).then(|| counted(described.hidden_columns, "hidden column")),
        (described.withheld > 0)
            .then(|| format!("{} withheld by the data rules", counted(described.withheld, "item"))),
        comment(&table.comment),
    ]);
    let column = |column: &Column| {
        let detail = joined([
            when(column.not_null, "not null"),
            when(column.identity, "identity"),
            when(column.invisible, "not in *"),
            when(column.unreadable, "not granted"),
            when(described.masked_columns.contains(&column.name), "masked"),
            column.default.as_ref().map(|default| format!("default {default}")),
            column.generated.as_ref().map(|sql| format!("generated as {sql}")),
            comment(&column.comment),
        ]);
        fact("column", &column.name, &column.type_name, detail)
    };
    let mut facts = vec![fact(kind_name(table.kind), &table.name.to_string(), "", about)];
    facts.extend(table.columns.iter().flat_map(Column::with_fields).map(column));
    facts.extend(table.facts.iter().map(|(name, value)| fact(name, "", "", value.clone())));
    facts.extend(
        table
            .constraints
            .iter()
            .map(|key| fact(constraint_type(key), &key.name, "", definition(table, key, false))),
    );
    // A key's own index says nothing more.
    let is_key = |name: &str| {
        table.constraints.iter().any(|key| key.kind == ConstraintKind::Unique && key.name == name)
    };
    let indexes = table.indexes.iter().filter(|index| !index.primary && !is_key(&index.name));
    facts.extend(indexes.map(|index| {
        fact("index", &index.name, if index.unique { "unique" } else { "" }, index.definition.clone())
    }));
    facts.extend(
        table
            .referenced_by
            .iter()
            .map(|key| fact("referenced by", &key.name, "", definition(table, key, true))),
    );
    facts.extend(
        table.triggers.iter().map(|trigger| fact("trigger", &trigger.name, "", trigger.definition.clone())),
    );
    facts.extend(table.definition.iter().map(|text| fact("definition", "", "", text.clone())));
    facts
}

fn document_of(described: &Redacted) -> Value {
    let table = &described.table;
    let column = |(index, column): (usize, &Column)| {
        let mut fields = json!({
            "position": index + 1, "name": column.name, "type": column.type_name, "nullable": !column.not_null,
            "default": column.default, "identity": column.identity, "generated": column.generated, "comment": column.comment,
        });
        if described.masked_columns.contains(&column.name) {
            fields["masked"] = true.into();
        }
        fields
    };
    let constraint = |key: &Constraint| json!({"name": key.name, "type": constraint_type(key), "columns": key.columns, "definition": definition(table, key, false)});
    let referrer = |key: &Constraint| json!({"table": key.other.as_ref().map(ToString::to_string), "name": key.name, "columns": key.columns, "definition": definition(table, key, true)});
    let primary_key = table.constraints.iter().find(|key| key.kind == ConstraintKind::PrimaryKey);
    let mut document = json!({
        "schema": table.name.schema, "name": table.name.name, "kind": kind_name(table.kind), "comment": table.comment,
        "estimated_rows": table.estimated_rows,
        "columns": table.columns.iter().flat_map(Column::with_fields).enumerate().map(column).collect::<Value>(),
        "primary_key": primary_key.map(|key| format!("PRIMARY KEY {}", definition(table, key, false))),
        "constraints": table.constraints.iter().map(constraint).collect::<Value>(),
        "indexes": table.indexes,
        "referenced_by": table.referenced_by.iter().map(referrer).collect::<Value>(),
        "triggers": table.triggers,
    });
    for (name, value) in &table.facts {
        document[name] = value.as_str().into();
    }
    if let Some(text) = &table.definition {
        document["view_definition"] = text.as_str().into();
    }
    if described.hidden_columns + described.withheld > 0 {
        (document["hidden_columns"], document["redacted_items"]) =
            (described.hidden_columns.into(), described.withheld.into());
    }
    document
}
